// Scrolling to the agent's cells as it works, unless the user is typing or scrolling, and keeping new cells drawn.

import { sourceOfLink } from "./answers.js";

const QUIET_MS = 5000; // how long the notebook stays put after the user has typed or scrolled
const lastTouched = new WeakMap(); // when the user last typed or scrolled, by notebook panel
const entered = new WeakSet(); // the panels in whose cells the user has clicked or typed

/** Whether the user has typed or scrolled in the notebook in the last few seconds. */
export const isTyping = (panel) => performance.now() - (lastTouched.get(panel) ?? -Infinity) < QUIET_MS;

/** A notebook that has just been opened has its first cell selected, which says nothing of where the user is. */
export const hasChosenACell = (panel) => panel.content.activeCellIndex > 0 || entered.has(panel);

export function watchUserActivity(panel) {
  const touched = (event) => {
    const inCell = event.target.closest?.(".jp-Cell") && !event.ctrlKey && !event.metaKey;
    if (inCell && (event.type === "mousedown" || event.key?.length === 1)) entered.add(panel);
    const startsTyping = event.type === "mousedown" && event.target.closest?.(".cm-content");
    if ((event.type === "mousedown" && !startsTyping) || ["Shift", "Control", "Meta", "Alt"].includes(event.key)) {
      return;
    }
    const runsCell = event.key === "Enter" && (event.shiftKey || event.ctrlKey || event.metaKey);
    const answering = event.target.closest?.(".jp-Stdin, .ipa-sheet");
    // Running a cell or answering a question hands the view back to the agent.
    lastTouched.set(panel, runsCell || answering ? -Infinity : performance.now());
  };
  for (const kind of ["keydown", "mousedown", "wheel", "touchmove"]) {
    // The listeners are on the window, because JupyterLab stops a shortcut's event before it reaches the notebook.
    const listener = (event) => panel.node.contains(event.target) && touched(event);
    window.addEventListener(kind, listener, { capture: true, passive: true });
    panel.disposed.connect(() => window.removeEventListener(kind, listener, { capture: true }));
  }
}

export function insertCell(panel, index, cell) {
  panel.model.sharedModel.insertCell(index, cell);
  keepDrawn(panel.content, panel.content.widgets[index]);
}

/** JupyterLab 4.2 measures a new cell in an idle moment and then hides it, even if it is in view. Draw it again. */
function keepDrawn(notebook, cell) {
  if (notebook.notebookConfig.windowingMode !== "full") return;
  const redraw = (_, inViewport) => {
    if (inViewport) return;
    cell.inViewportChanged.disconnect(redraw);
    requestAnimationFrame(() => {
      const index = notebook.widgets.indexOf(cell);
      if (index < 0) return;
      notebook.viewModel.resetAfterIndex(index - 1); // Without this the notebook sees no change, and draws nothing.
      notebook.update();
    });
  };
  cell.inViewportChanged.connect(redraw);
}

/** Scroll to a cell, unless the user is busy. `insist` scrolls anyway, for when the user has asked. */
export function scrollToCell(panel, id, { insist = false, align = "auto" } = {}) {
  requestAnimationFrame(() => {
    const inChat = panel.node.querySelector(".ipa-chat:focus-within"); // one that is not docked
    if (!panel.isVisible || (!insist && (inChat || isTyping(panel)))) return;
    const index = panel.content.widgets.findIndex((cell) => cell.model.id === id);
    if (index >= 0) panel.content.scrollToItem(index, align).catch(() => {});
  });
}

/** A click on a link to a cell, in an output or in the chat, selects that cell of the notebook in front. */
export function followCellLinks(front) {
  addEventListener("click", (event) => {
    const link = event.target.closest?.("a.ipa-cell-link");
    if (!link) return;
    event.preventDefault();
    event.stopPropagation();
    const panel = front();
    const id = panel && link.dataset.figure ? sourceOfLink(panel, link) : link.hash.replace("#cell-id=", "");
    const index = panel?.content.widgets.findIndex((cell) => cell.model.id === id) ?? -1;
    if (index < 0) return;
    panel.content.deselectAll();
    panel.content.activeCellIndex = index;
    scrollToCell(panel, id, { insist: true, align: "start" });
  }, { capture: true });
}
