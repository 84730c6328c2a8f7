// What the extension adds to cells: the edge of the agent's, plain text in a prompt, "Fix with agent" under a
// traceback, "Refresh answer", and the diff of a change that the agent proposes or has made. None of it is saved.

import { isMarked, linkFigures } from "./answers.js";
import { isAgents } from "./cells.js";
import { button, icon, iconButton, make } from "./chat/dom.js";

const IS_A_PROMPT = /^(\s*#.*\n)*\s*(%%agent(?!\S)|%agent(?!\S).*\s*$)/;

/** `command(name, cell)` runs a slash command on a cell. Returns a function that brings all the cells up to date. */
export function markCells(view, notebook, Widget, command) {
  const watched = new WeakMap(); // for each cell, the widgets that were added to it, by kind
  const dismissed = new Set();

  /** Give a cell the element that `create` makes, or none if `key` is false. It is made again when `key` changes. */
  function attach(cell, kind, key, create) {
    const added = watched.get(cell);
    if ((added[kind]?.key ?? false) === (key || false) || cell.isPlaceholder()) return;
    added[kind]?.dispose();
    added[kind] = key ? Object.assign(new Widget({ node: create() }), { key }) : null;
    const { layout } = cell;
    const belowInput = layout.widgets.findIndex((part) => part.hasClass("jp-Cell-inputWrapper")) + 1;
    if (key) layout.insertWidget(kind === "diff" ? belowInput : layout.widgets.length, added[kind]);
  }

  function mark(cell) {
    if (cell.isDisposed || !cell.model?.sharedModel) return;
    const { id, outputs } = cell.model;
    const isPrompt = Boolean(outputs) && IS_A_PROMPT.test(cell.model.sharedModel.getSource().slice(0, 5000));
    cell.toggleClass("ipy-agent-cell", isAgents(cell.model));
    cell.toggleClass("ipy-agent-prompt", isPrompt);

    const canFix = !isPrompt && hasFailed(outputs) && ["python", ""].includes(view.model.defaultKernelLanguage);
    const offer = (label, name) => () => {
      const action = button(".button", label, () => command(name, cell));
      action.prepend(icon("spark"));
      return make(".ui.under-cell", {}, action);
    };
    attach(cell, "fix", canFix, offer("Fix with agent", "fix"));
    attach(cell, "refresh", isMarked(cell.model), offer("Refresh answer", "refresh"));

    const { question, edits, undoable } = notebook.link?.state ?? {};
    const proposed = question?.rows.filter((row) => row.cell === id).map((row) => row.html).join("");
    const made = undoable?.includes(edits?.[id]?.turn) && !dismissed.has(edits[id].turn + id) && edits[id];
    attach(cell, "diff", proposed || made?.html && made.turn + made.html, () => {
      if (proposed) return diffBox("The agent proposes this change", proposed, { open: "" });
      const box = diffBox("Changed by the agent", made.html);
      box.append(iconButton("close", "Dismiss the change", () => dismissed.add(made.turn + id) && mark(cell)));
      return box;
    });
  }

  function markAll() {
    for (const cell of view.content.widgets) {
      if (!watched.has(cell)) {
        watched.set(cell, {});
        const again = () => queueMicrotask(() => mark(cell));
        cell.model.sharedModel.changed.connect(again, cell);
        cell.ready.then(again).then(() => cell.isDisposed || linkFigures(cell));
      }
      mark(cell);
    }
  }

  view.context.ready.then(() => {
    view.model?.cells.changed.connect(() => queueMicrotask(() => view.isDisposed || markAll()), view);
    if (!view.isDisposed) markAll();
  });
  return markAll;
}

function hasFailed(outputs) {
  // Only the last few are looked at, since a cell may have thousands and this runs for each new one.
  const last = [1, 2, 3, 4, 5].map((back) => outputs && outputs.length >= back && outputs.get(outputs.length - back));
  return last.some((output) => output?.type === "error" && output.toJSON().ename !== "KeyboardInterrupt");
}

function diffBox(title, html, attributes = {}) {
  const body = make("");
  body.innerHTML = html;
  return make(".ui.under-cell.cell-diff", {}, make("details", attributes, make("summary", {}, title), body));
}
