// The panel's header: the model and mode menus, the context and cost so far, three buttons, and the checklist.

import { iconButton, make } from "./dom.js";

const TODO_MARKS = { pending: "○", in_progress: "◐", done: "✓" };

/** In a closed list, an arrow or a letter would choose at once, and so give the agent more freedom by a slip. */
function openInsteadOfChanging(event) {
  const moves = /^(Arrow|Page|Home|End|\S$)/.test(event.key) && !event.ctrlKey && !event.metaKey && !event.altKey;
  if (!moves) return;
  event.preventDefault();
  event.target.showPicker?.();
}

export function createHeader(say, undoLast, toggleDock) {
  const chooser = (label, command) =>
    make(`select.${command}`, {
      "aria-label": label,
      onchange: ({ target }) => say(`/${command} ${target.value}`),
      onkeydown: openInsteadOfChanging,
    });
  const model = chooser("Model", "model");
  const mode = chooser("Mode", "mode");
  const context = make("span.context", { role: "meter", "aria-label": "Context used" });
  const cost = make("span", { title: "Cost of this conversation" });
  const undo = iconButton("undo", "Undo", undoLast, "Undo the last turn");
  const reset = iconButton("plus", "New conversation", () => say("/reset"));
  const dock = iconButton("dock", "Dock", toggleDock);
  const progress = make("summary");
  const items = make("ul");
  const checklist = make("details.checklist", {}, progress, items);
  const row = make(".bar", {}, model, mode, make(".usage", {}, context, cost), make(".tools", {}, undo, reset, dock));

  /** The options are replaced only if they changed, since that would close an open menu. */
  function fill(select, options, chosen) {
    const wanted = JSON.stringify(options);
    if (select.dataset.options !== wanted) {
      select.dataset.options = wanted;
      select.replaceChildren(...options.map(([value, text, title]) => make("option", { value, title }, text)));
    }
    select.value = chosen;
    select.title = select.selectedOptions[0]?.title ?? "";
  }

  function showChecklist(todos) {
    checklist.hidden = !todos.length;
    const done = todos.filter((todo) => todo.status === "done").length;
    const current = todos.find((todo) => todo.status === "in_progress")?.text ?? "Checklist";
    progress.replaceChildren(make("b", {}, `${done}/${todos.length}`), make("span.title", {}, current));
    checklist.style.setProperty("--done", done / (todos.length || 1));
    items.replaceChildren(...todos.map(({ text, status }) => {
      const mark = make("span", { role: "img", "aria-label": status.replace("_", " ") }, TODO_MARKS[status]);
      return make(`li.${status}`, {}, mark, text);
    }));
  }

  function update(state) {
    const models = [...new Set([...state.models ?? [], state.model ?? ""])];
    const shortName = (name) => name.slice(name.indexOf(":") + 1) || "No model";
    fill(model, models.map((name) => [name, shortName(name), name]), state.model ?? "");
    fill(mode, Object.entries(state.modes ?? {}).map(([name, does]) => [name, name, `The agent ${does}`]), state.mode);
    const percent = Math.round(100 * (state.context_used ?? 0));
    context.hidden = typeof state.context_used !== "number";
    context.textContent = `${percent}%`;
    context.title = `${percent}% of the model's context is used`;
    context.setAttribute("aria-valuenow", percent);
    context.style.setProperty("--used", `${percent}%`);
    cost.textContent = state.cost ?? "";
    undo.disabled = !state.undoable || state.busy;
    reset.disabled = state.fresh || state.busy || !state.connected;
    model.hidden = mode.hidden = !state.modes;
    model.disabled = mode.disabled = !state.connected;
    dock.hidden = !state.canDock;
    const [label, title] = !state.docked
      ? ["Dock", "Dock beside the notebook"]
      : state.inline
      ? ["Undock", "Put back in the notebook"]
      : ["Hide the chat", "Hide the chat"];
    dock.title = title;
    dock.setAttribute("aria-label", label);
    showChecklist(state.todos ?? []);
  }

  return { element: make("header.header", {}, row, checklist), update };
}
