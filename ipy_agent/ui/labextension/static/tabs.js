// Reaching a notebook that is open in another tab of this browser, whose page would conflict with a change on disk.

const OTHER_TAB_MS = 8000; // how long another tab may take to reply

/**
 * This tab serves the others with its `own` operations. The function returned wraps a kernel's operations so that they
 * ask another tab when they must.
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
