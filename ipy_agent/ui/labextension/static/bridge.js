// Taking the kernel's requests (see notebook/jupyterlab.py) to the tab that has the notebook, and the replies back.
// Requests come as comm messages. Replies use the stdin channel, the only one that a kernel reads while a cell runs.

const PROTOCOL = 1;
const CHANNEL = "ipy_agent";
const PIECE = 1_000_000; // characters in one message, because Jupyter's server drops a socket that carries over 10 MB
const OTHER_TAB_MS = 8000; // how long another tab may take to reply, which is less than the kernel waits

/** Answer this kernel's requests with `operations`, which holds one function for each kind of request. */
export function serveKernel(kernel, operations) {
  // Each cell that is run carries the protocol's version, so the kernel knows at once that this page will answer.
  const requestExecute = kernel.requestExecute.bind(kernel);
  kernel.requestExecute = (content, disposeOnDone, metadata) =>
    requestExecute(content, disposeOnDone, { ...metadata, ipy_agent_page: PROTOCOL });

  let turnOfAnotherTab = null;
  kernel.iopubMessage.connect((_, message) => {
    if (message.header.msg_type !== "comm_msg" || message.content.comm_id !== CHANNEL) return;
    const request = message.content.data;
    if (request.client === kernel.clientId) {
      answer(request, message);
    } else if (request.client) {
      if (request.operation === "hello") turnOfAnotherTab = request.turn;
    } else if (request.turn !== turnOfAnotherTab) {
      // A request to nobody means that the turn has lost its page. A reloaded page takes over; a second tab does not.
      answer(request, message);
    }
  });

  async function answer(request, message) {
    let reply;
    try {
      reply = { value: (await operations[request.operation](request.arguments)) ?? null };
    } catch (error) {
      reply = { error: error.message };
    }
    // Surrogates are escaped, so that a cut between two pieces cannot split a character.
    const text = JSON.stringify(reply).replace(/[\ud800-\udfff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16)}`);
    for (let start = 0; start < text.length; start += PIECE) {
      const last = start + PIECE >= text.length;
      const value = `${CHANNEL}:${request.id}:${Number(last)}:${text.slice(start, start + PIECE)}`;
      kernel.sendInputReply({ status: "ok", value }, message.parent_header);
    }
  }
}

/** A turn addresses its page by an id that changes at each reload. Make this tab answer to its earlier ids too. */
export function answerToEarlierIds(kernel) {
  const key = `ipy-agent:clients:${kernel.id}`;
  const earlier = JSON.parse(sessionStorage.getItem(key)) ?? [];
  sessionStorage.removeItem(key); // The ids are stored only during a reload, so a duplicated tab does not inherit them.
  addEventListener("pagehide", () => sessionStorage.setItem(key, JSON.stringify([...earlier, kernel.clientId])));
  kernel.anyMessage.connect((_, { msg: { content } }) => {
    if (content.comm_id === CHANNEL && earlier.includes(content.data.client)) content.data.client = kernel.clientId;
  });
}

/**
 * Let the agent reach a notebook that is open in another tab of this browser, where a change to its file would conflict
 * with the page. This tab serves the others with its `own` operations. The function returned wraps a kernel's
 * operations so that they ask another tab when they must.
 */
export function linkTabs(tracker, own, server) {
  if (!navigator.locks) return (offered) => offered; // Browsers have no locks on a plain HTTP page of another machine.
  const prefix = `ipy_agent ${server} `;
  const channel = new BroadcastChannel(prefix);
  const waiting = new Map(); // the function that takes each request's reply, by id
  const isHere = (path) => !path || tracker.find((open) => open.context.path === path);

  // A tab holds one lock for each notebook that it has open. The browser releases it however the tab ends.
  const holdLock = (panel) => {
    const closedOrRenamed = new Promise((release) => {
      panel.disposed.connect(release);
      const renamed = () => {
        panel.context.pathChanged.disconnect(renamed);
        release();
        if (!panel.isDisposed) holdLock(panel);
      };
      panel.context.pathChanged.connect(renamed);
    });
    navigator.locks.request(prefix + panel.context.path, { mode: "shared" }, () => closedOrRenamed);
  };
  tracker.forEach(holdLock);
  tracker.widgetAdded.connect((_, panel) => holdLock(panel));

  channel.onmessage = ({ data: { id, operation, request, reply } }) => {
    if (reply) return waiting.get(id)?.(reply);
    if (!["read", "put"].includes(operation) || !request.path || !isHere(request.path)) return;
    try {
      channel.postMessage({ id, reply: { value: own[operation](request) } });
    } catch (error) {
      channel.postMessage({ id, reply: { error: error.message } });
    }
  };

  async function askOtherTab(operation, request) {
    if (!(await openPaths()).includes(request.path)) throw new Error("The notebook is not open in the page any more.");
    const id = crypto.randomUUID();
    const reply = await new Promise((resolve) => {
      waiting.set(id, resolve);
      setTimeout(resolve, OTHER_TAB_MS, {
        error: `Not confirmed: the browser tab with ${request.path} does not answer.`,
      });
      channel.postMessage({ id, operation, request });
    });
    waiting.delete(id);
    if ("error" in reply) throw new Error(reply.error);
    return reply.value;
  }

  async function openPaths() {
    const names = (await navigator.locks.query()).held.map((lock) => lock.name);
    return names.filter((name) => name.startsWith(prefix)).map((name) => name.slice(prefix.length));
  }

  return (offered) => ({
    ...offered,
    async hello(request) {
      const elsewhere = (await openPaths()).filter((path) => !isHere(path));
      const hello = offered.hello(request);
      return { ...hello, others: [...hello.others, ...elsewhere] };
    },
    read: (request) => (isHere(request.path) ? offered.read(request) : askOtherTab("read", request)),
    put: (request) => (isHere(request.path) ? offered.put(request) : askOtherTab("put", request)),
  });
}
