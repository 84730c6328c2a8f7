// Reaching a notebook that is open in another tab of this browser. Changing its file would part it from the page.
// Each tab holds a lock for each notebook that it has open, which the browser releases however the tab ends.

const ANSWER_MS = 8000; // less than the kernel waits

/** Serves `own` operations to other tabs. Returns a function that extends a kernel's operations to those tabs. */
export function linkTabs(tracker, own, server) {
  if (!navigator.locks) return (offered) => offered; // over plain HTTP from another machine
  const prefix = `ipy_agent ${server} `;
  const channel = new BroadcastChannel(prefix);
  const waiting = new Map();
  const isHere = (path) => !path || tracker.find((open) => open.context.path === path);

  const announce = (panel) => {
    const left = new Promise((leave) => {
      panel.disposed.connect(leave);
      const renamed = () => {
        panel.context.pathChanged.disconnect(renamed);
        leave();
        if (!panel.isDisposed) announce(panel);
      };
      panel.context.pathChanged.connect(renamed);
    });
    navigator.locks.request(prefix + panel.context.path, { mode: "shared" }, () => left);
  };
  tracker.forEach(announce);
  tracker.widgetAdded.connect((_, panel) => announce(panel));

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
      setTimeout(resolve, ANSWER_MS, { error: `Not confirmed: the browser tab with ${request.path} does not answer.` });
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
