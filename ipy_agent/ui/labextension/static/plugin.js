import { addAnswerButtons } from "./approval.js";
import { connect } from "./bridge.js";
import { markAgentCells, operations } from "./cells.js";
import { hostPanels, landingCell } from "./dock.js";
import { watchReader } from "./following.js";
import { linkTabs } from "./tabs.js";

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
      watchReader(panel);
      const session = panel.sessionContext;
      const attach = () => {
        const kernel = session.session?.kernel;
        if (!kernel || connected.has(kernel)) return;
        connected.add(kernel);
        addAnswerButtons(kernel);
        const offered = operations(kernel, panel.context, tracker, PageConfig.getOption("serverRoot"));
        const shown = () => tracker.find((open) => open.context === panel.context);
        const hello = (request) => ({ ...offered.hello(request), active: landingCell(shown()) });
        connect(kernel, acrossTabs({ ...offered, hello }));
      };
      session.kernelChanged.connect(attach);
      attach();
    };
    tracker.forEach(watch);
    tracker.widgetAdded.connect((_, panel) => watch(panel));
  }

  return [{ id: "ipy-agent:bridge", autoStart: true, requires: [INotebookTracker, IRenderMimeRegistry], activate }];
}
