// The chat as an anywidget (ui/panel/widget.py), for pages that lack our extension.

import { KERNEL_GONE, sendToKernel } from "./control.js";
import { createChat } from "./main.js";
import { createPlacement } from "./placement.js";

function connectWidget(model, chat) {
  const kernel = globalThis._JUPYTERLAB && model.widget_manager?.kernel;
  if (!kernel) { // Outside JupyterLab and Notebook 7, there are only the widget's own messages.
    model.on("msg:custom", chat.receive);
    return chat.attach((content) => model.send(content));
  }
  // Listen to the kernel itself. The widget's model drops all messages if loading this module took over two seconds.
  const id = model.get("panel_id");
  let closed = false;
  const listen = (signal, slot) => signal.connect((_, value) => closed || slot(value));
  const deliver = (message) => {
    closed = message.kind === "closed";
    chat.receive(message);
  };
  listen(kernel.iopubMessage, ({ content }) => {
    if (content.data?.method === "custom" && content.data.content.chat === id) deliver(content.data.content);
  });
  listen(kernel.statusChanged, (status) => KERNEL_GONE.includes(status) && deliver({ kind: "closed" }));
  listen(kernel.disposed, () => deliver({ kind: "closed" }));
  listen(kernel.connectionStatusChanged, (status) => status === "connected" && deliver({ kind: "reconnected" }));
  chat.attach((content) => sendToKernel(kernel, { to: id, ...content })); // Stop must not wait behind a cell.
}

// anywidget's entry point. The chat belongs to the widget's model and not to a view, so it outlives a cell's output.
export default function () {
  let placement;
  return {
    initialize({ model }) {
      const chat = createChat({ typeset: (node) => model.widget_manager?.rendermime?.latexTypesetter?.typeset(node) });
      placement = createPlacement(chat);
      connectWidget(model, chat);
    },
    render: ({ el }) => placement.showIn(el),
  };
}
