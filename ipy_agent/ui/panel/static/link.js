// The way to and from the kernel.

const KERNEL_GONE = ["restarting", "autorestarting", "dead"];

/** Calls `receive` with each of the kernel's messages, and with `closed` if the kernel goes away. */
export function openLink(model, receive) {
  const id = model.get("panel_id");
  const kernel = globalThis._JUPYTERLAB && model.widget_manager?.kernel;
  if (!kernel) {
    model.on("msg:custom", receive);
    return { id, send: (content) => model.send(content) };
  }

  // The control channel is read while a cell runs, so Stop and answers never wait for one.
  function send(content) {
    const header = {
      msg_id: crypto.getRandomValues(new Uint32Array(4)).join("-"),
      msg_type: `ipy_agent_${id}`,
      session: kernel.clientId,
      username: kernel.username,
      date: new Date().toISOString(),
      version: "5.3",
    };
    kernel.sendControlMessage({ channel: "control", header, parent_header: {}, metadata: {}, content, buffers: [] });
  }

  // Not through the model, which drops every message if a busy page took over two seconds to load this module.
  let closed = false;
  const listen = (signal, slot) => signal.connect((_, value) => closed || slot(value));
  const deliver = (message) => {
    closed = message.kind === "closed";
    receive(message);
  };
  listen(kernel.iopubMessage, ({ content }) => {
    if (content.comm_id === id && content.data?.method === "custom") deliver(content.data.content);
  });
  listen(kernel.statusChanged, (status) => KERNEL_GONE.includes(status) && deliver({ kind: "closed" }));
  listen(kernel.disposed, () => deliver({ kind: "closed" }));
  listen(kernel.connectionStatusChanged, (status) => status === "connected" && send({ kind: "hello" }));
  return { id, send, kernel };
}
