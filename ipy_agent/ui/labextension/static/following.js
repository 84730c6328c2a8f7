// Keeping the agent's work in view, unless the user is busy with something of their own.

const QUIET_MS = 5000;
const lastTouched = new WeakMap();

export function watchReader(panel) {
  const touched = (event) => {
    const runsCell = event.key === "Enter" && (event.shiftKey || event.ctrlKey || event.metaKey);
    const answering = event.target.closest?.(".jp-Stdin");
    lastTouched.set(panel, runsCell || answering ? -Infinity : performance.now());
  };
  for (const kind of ["keydown", "wheel", "touchmove"]) {
    // On the window, because JupyterLab keeps its shortcuts from going further.
    const listener = (event) => panel.node.contains(event.target) && touched(event);
    window.addEventListener(kind, listener, { capture: true, passive: true });
    panel.disposed.connect(() => window.removeEventListener(kind, listener, { capture: true }));
  }
}

export function insertDrawn(panel, index, cell) {
  panel.model.sharedModel.insertCell(index, cell);
  keepDrawn(panel.content, panel.content.widgets[index]);
}

/** JupyterLab 4.2 measures a new cell when idle and then hides it, even in plain view, with any input() in it. */
function keepDrawn(notebook, cell) {
  if (notebook.notebookConfig.windowingMode !== "full") return;
  const redraw = (_, inViewport) => {
    if (inViewport) return;
    cell.inViewportChanged.disconnect(redraw);
    requestAnimationFrame(() => {
      const index = notebook.widgets.indexOf(cell);
      if (index < 0) return;
      notebook.viewModel.resetAfterIndex(index - 1); // Or the list sees no change, and draws nothing.
      notebook.update();
    });
  };
  cell.inViewportChanged.connect(redraw);
}

export function follow(panel, id) {
  requestAnimationFrame(() => {
    if (performance.now() - (lastTouched.get(panel) ?? -Infinity) < QUIET_MS || !panel.isVisible) return;
    if (panel.node.querySelector(".ipa-chat:focus-within")) return; // The user is in a panel that is not docked.
    const index = panel.content.widgets.findIndex((cell) => cell.model.id === id);
    if (index >= 0) panel.content.scrollToItem(index, "auto").catch(() => {});
  });
}
