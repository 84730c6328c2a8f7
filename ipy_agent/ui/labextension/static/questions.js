// Where a question shows. It is in the chat that asked it, if that is in view, and else in a sheet at the foot of its
// notebook, which no scrolling can hide. Other notebooks, and the dock, say that it waits.

import { button, make } from "./chat/dom.js";
import { createCard } from "./chat/question.js";
import { isTyping, scrollToCell } from "./scrolling.js";

const TALLEST = 0.62; // the sheet's share of the notebook's height

/** `shortcut()` gives the keys that reach a question. Returns a function that puts the keyboard in the one in view. */
export function placeQuestions(app, notebooks, dock, Widget, shortcut) {
  const cards = new Map(); // by notebook: the open question's `id` and `card`, and the `chat` that shows it
  const sheets = new WeakMap(); // by view

  function open(notebook, question) {
    const { link } = notebook;
    const showCell = (id) => scrollToCell(notebook.view, id, { insist: true, align: "start" });
    const card = createCard(question, {
      send: (answer) => link.send("question", answer),
      leave() {
        if (shown.cameFrom?.isConnected) shown.cameFrom.focus({ preventScroll: true });
        else if (shown.chat) shown.chat.focus();
        else notebook.view?.content.activate();
      },
      showCell,
      shortcut: shortcut(),
    });
    const changed = question.rows.find((row) => row.cell);
    // The sheet takes a frame or two to get its room.
    if (changed) setTimeout(() => notebook.view && scrollToCell(notebook.view, changed.cell, { align: "start" }), 100);
    const shown = { id: question.id, card, chat: null, wantsKeyboard: question.secret, cameFrom: null };
    return shown;
  }

  function place(notebook) {
    const question = notebook.link?.state.question;
    if (cards.has(notebook) && cards.get(notebook).id !== question?.id) close(notebook);
    if (!question || !notebook.view) return;
    if (!cards.has(notebook)) cards.set(notebook, open(notebook, question));
    const shown = cards.get(notebook);
    const chat = dock.chatInView(notebook, question.chat);
    if (shown.chat !== chat) {
      shown.chat?.showCard(null);
      chat?.showCard(shown.card.element);
      shown.chat = chat;
    }
    const holder = !chat && sheetOf(notebook.view).holder;
    if (holder && shown.card.element.parentNode !== holder) holder.append(shown.card.element);
    // Only a key's field takes the keyboard, lest the key be pasted into a cell, and never from someone typing.
    const isFree = chat?.element.contains(document.activeElement) || !isTyping(notebook.view);
    if (shown.wantsKeyboard && notebook === notebooks.front && isFree) shown.card.focus();
    shown.wantsKeyboard = false;
  }

  function close(notebook) {
    const { card, chat } = cards.get(notebook);
    card.remove();
    chat?.showCard(null);
    cards.delete(notebook);
  }

  function sheetOf(view) {
    if (!sheets.has(view)) sheets.set(view, createSheet(view, Widget));
    return sheets.get(view);
  }

  function showWaiting(holder, waiting) {
    const names = JSON.stringify(waiting.map((notebook) => notebook.context.path));
    if (holder.dataset.names === names) return;
    holder.dataset.names = names;
    holder.replaceChildren(...waiting.map((notebook) => {
      const show = button(".quiet", "Show", () => app.shell.activateById(notebook.view.id));
      return make(".elsewhere", { role: "status" }, make("span", {}, `${notebook.name} waits for your answer.`), show);
    }));
  }

  notebooks.observe(() => {
    for (const notebook of cards.keys()) if (!notebooks.all.includes(notebook)) close(notebook);
    notebooks.all.forEach(place);
    const hidden = [...cards].filter(([notebook, { chat }]) => !chat && !notebook.view?.isVisible).map(([one]) => one);
    showWaiting(dock.waiting, hidden);
    for (const notebook of notebooks.all) {
      for (const view of notebook.views) {
        const waits = String(cards.has(notebook));
        if ((view.title.dataset.agentwaits ?? "false") !== waits) {
          view.title.dataset = { ...view.title.dataset, agentwaits: waits };
        }
        const told = view.isVisible && !dock.isOpen ? hidden : [];
        if (told.length || sheets.has(view)) showWaiting(sheetOf(view).waiting, told);
      }
    }
  });

  return function focusQuestion() {
    const shown = cards.get(notebooks.front);
    if (!shown) return false;
    if (!shown.card.element.contains(document.activeElement)) shown.cameFrom = document.activeElement;
    shown.card.focus();
    return true;
  };
}

/** The sheet takes its room from the notebook, and so covers no cell. */
function createSheet(view, Widget) {
  const [waiting, holder] = [make(""), make(".holder")];
  // JupyterLab would give the keyboard back to the notebook after a click.
  const inner = make(".ui.sheet", { onmousedown: (event) => event.stopPropagation() }, waiting, holder);
  const widget = new Widget();
  widget.node.append(inner);
  view.layout.addWidget(widget);
  const resized = new ResizeObserver(() => {
    if (!view.isVisible) return;
    inner.style.maxHeight = `${Math.round(view.node.clientHeight * TALLEST)}px`;
    const height = `${inner.offsetHeight}px`;
    if (widget.node.style.minHeight === height) return;
    widget.node.style.minHeight = height;
    view.fit();
    // The notebook has just become shorter, perhaps where the user is typing.
    requestAnimationFrame(() => {
      if (view.content.mode !== "edit" || !isTyping(view) || !view.content.node.contains(document.activeElement)) {
        return;
      }
      getSelection().focusNode?.parentElement?.scrollIntoView({ block: "nearest" });
    });
  });
  resized.observe(inner);
  resized.observe(view.node);
  view.disposed.connect(() => resized.disconnect());
  return { waiting, holder };
}
