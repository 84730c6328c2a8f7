// The JupyterLab plugin, which entry.js loads. It connects each open notebook and its kernel to the other modules.

import { addAnswerButtons } from "./approval.js";
import { linkTabs, serveKernel } from "./bridge.js";
import { markAgentCells, operations } from "./cells.js";
import { hostPanels } from "./dock.js";
import { watchUserActivity } from "./scrolling.js";

/** `shared(name)` loads one of the packages that JupyterLab shares with its extensions. */
export async function createPlugins(shared) {
  const { INotebookTracker } = await shared("@jupyterlab/notebook");
  const { PageConfig } = await shared("@jupyterlab/coreutils");
  const { IRenderMimeRegistry } = await shared("@jupyterlab/rendermime");
  const { Widget } = await shared("@lumino/widgets");

  function activate(app, tracker, rendermime) {
    const style = Object.assign(document.createElement("link"), { rel: "stylesheet" });
    style.href = new URL("style.css", import.meta.url);
    document.head.append(style);
    hostPanels(app, tracker, rendermime, Widget);

    const acrossTabs = linkTabs(tracker, operations(null, null, tracker), PageConfig.getBaseUrl());

    const connected = new WeakSet();
    const watch = (panel) => {
      markAgentCells(panel);
      watchUserActivity(panel);
      const session = panel.sessionContext;
      const attach = () => {
        const kernel = session.session?.kernel;
        if (!kernel || connected.has(kernel)) return;
        connected.add(kernel);
        addAnswerButtons(kernel);
        const offered = operations(kernel, panel.context, tracker, PageConfig.getOption("serverRoot"));
        serveKernel(kernel, acrossTabs(offered));
      };
      session.kernelChanged.connect(attach);
      attach();
    };
    tracker.forEach(watch);
    tracker.widgetAdded.connect((_, panel) => watch(panel));
  }

  return [{ id: "ipy-agent:bridge", autoStart: true, requires: [INotebookTracker, IRenderMimeRegistry], activate }];
}
