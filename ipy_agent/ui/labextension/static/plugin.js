// The JupyterLab plugin, which entry.js loads. It adds the commands, and connects each notebook to the other modules.
// The toolbar buttons and the shortcut are in ../schemas, so that users can change them in Jupyter's settings.

import { watchAnswers } from "./answers.js";
import { markCells } from "./cell_marks.js";
import { mentionOf, operations, selectedCells } from "./cells.js";
import { ICON_PATHS } from "./chat/dom.js";
import { Dock } from "./dock.js";
import { Notebooks } from "./notebooks.js";
import { drawTurns } from "./prompts.js";
import { placeQuestions } from "./questions.js";
import { followCellLinks, watchUserActivity } from "./scrolling.js";
import { linkTabs } from "./tabs.js";

const STYLE_SHEETS = ["chat/base", "chat/composer", "chat/conversation", "chat/header", "chat/question", "style"];
const [OPEN, ASK] = ["ipy-agent:open", "ipy-agent:ask"];

/** `shared(name)` loads one of the packages that JupyterLab shares with its extensions. */
export async function createPlugins(shared) {
  const { ICommandPalette } = await shared("@jupyterlab/apputils");
  const { PageConfig } = await shared("@jupyterlab/coreutils");
  const { INotebookTracker } = await shared("@jupyterlab/notebook");
  const { IRenderMimeRegistry } = await shared("@jupyterlab/rendermime");
  const { LabIcon } = await shared("@jupyterlab/ui-components");
  const { Widget } = await shared("@lumino/widgets");

  function activate(app, tracker, rendermime, palette) {
    for (const name of STYLE_SHEETS) {
      const href = new URL(`${name}.css`, import.meta.url);
      document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));
    }
    const path = `<path fill="#8b5cf6" d="${ICON_PATHS.spark}"/>`;
    const svgstr = `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 16 16">${path}</svg>`;
    const icon = new LabIcon({ name: "ipy-agent:spark", svgstr });

    const acrossTabs = linkTabs(tracker, operations(tracker), PageConfig.getBaseUrl());
    const notebooks = new Notebooks(tracker, PageConfig.getOption("serverRoot"), acrossTabs);
    app.shell.layoutModified?.connect(notebooks.changed);
    followCellLinks(() => notebooks.front?.view);
    const dock = new Dock(app, notebooks, rendermime, Widget, icon);
    const shortcut = () => {
      const keys = app.commands.keyBindings.find((binding) => binding.command === OPEN)?.keys;
      return keys ? app.commands.constructor.formatKeystroke(keys[0]) : "";
    };
    const focusQuestion = placeQuestions(app, notebooks, dock, Widget, shortcut);

    // A toolbar button takes the keyboard after its click, so the chat takes it a moment later.
    const focus = (chat) => setTimeout(chat.focus);
    const isEnabled = () => Boolean(notebooks.front);
    app.commands.addCommand(OPEN, {
      label: ({ toolbar }) => (toolbar ? "Agent" : "Open the Agent Chat"),
      caption: "Talk to the agent, or answer its question",
      icon,
      isEnabled,
      execute: ({ toolbar }) => (!toolbar && focusQuestion()) || focus(dock.show(notebooks.front)),
    });
    app.commands.addCommand(ASK, {
      label: "Ask agent",
      caption: "Ask agent",
      icon,
      isEnabled,
      execute() {
        const chat = dock.show(notebooks.front);
        chat.attachCells(selectedCells(notebooks.front.view));
        focus(chat);
      },
    });
    for (const command of [OPEN, ASK]) palette?.addItem({ command, category: "Agent" });

    const markers = new Set();
    notebooks.observe(() => markers.forEach((markAll) => markAll()));
    const watch = (view) => {
      const notebook = notebooks.add(view);
      const command = (name, cell) => dock.show(notebook).say(`/${name} ${mentionOf(view, cell)}`);
      const markAll = markCells(view, notebook, Widget, command);
      markers.add(markAll);
      view.disposed.connect(() => markers.delete(markAll));
      watchUserActivity(view);
      watchAnswers(view, (check) => dock.chatsOf(notebook).forEach((chat) => chat.checkAnswers(check)));
      drawTurns(view, notebook, notebooks, Widget, () => dock.show(notebook));
      dock.drawPanels(view, notebook);
    };
    tracker.forEach(watch);
    tracker.widgetAdded.connect((_, view) => watch(view));
  }

  const requires = [INotebookTracker, IRenderMimeRegistry];
  return [{ id: "ipy-agent:plugin", autoStart: true, requires, optional: [ICommandPalette], activate }];
}
