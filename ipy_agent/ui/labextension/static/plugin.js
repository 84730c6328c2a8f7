import { addAnswerButtons } from "./approval.js";
import { connect } from "./bridge.js";
import { markAgentCells, operations } from "./cells.js";
import { watchReader } from "./following.js";

export async function createPlugins(shared) {
  const { INotebookTracker } = await shared("@jupyterlab/notebook");
  const { PageConfig } = await shared("@jupyterlab/coreutils");

  function activate(app, tracker) {
    const style = Object.assign(document.createElement("link"), { rel: "stylesheet" });
    style.href = new URL("style.css", import.meta.url);
    document.head.append(style);

    const connected = new WeakSet();
    const watch = (panel) => {
      markAgentCells(panel);
      watchReader(panel);
      const session = panel.sessionContext;
      const attach = () => {
        const kernel = session.session?.kernel;
        if (!kernel || connected.has(kernel)) return;
        connected.add(kernel);
        addAnswerButtons(kernel);
        connect(kernel, operations(kernel, panel.context, tracker, PageConfig.getOption("serverRoot")));
      };
      session.kernelChanged.connect(attach);
      attach();
    };
    tracker.forEach(watch);
    tracker.widgetAdded.connect((_, panel) => watch(panel));
  }

  return [{ id: "ipy-agent:bridge", autoStart: true, requires: [INotebookTracker], activate }];
}
