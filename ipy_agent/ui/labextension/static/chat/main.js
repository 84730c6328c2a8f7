// The chat: its parts put together, and its messages to and from ui/panel/__init__.py.

import { createComposer } from "./composer.js";
import { createLog } from "./conversation.js";
import { make } from "./dom.js";
import { createHeader } from "./header.js";
import { createCard } from "./question.js";
import { createWelcome } from "./welcome.js";

// If these events reached the notebook, it would select the cell, take the focus or run a shortcut.
const KEPT_FROM_THE_NOTEBOOK = ["keydown", "keyup", "mousedown", "dblclick", "focusin", "focusout", "contextmenu"];

/** The line beside the spinner at the end of the conversation. */
function activityOf(state) {
  if (state.closed || state.unavailable || state.asking) return "";
  if (!state.connected) return "Connecting to the kernel…";
  if (state.held && state.stopping) return "Stopped. Tidying up once your cell has finished…";
  if (state.held) return "Waiting for your cell…";
  return state.stopping ? "Stopping…" : state.activity ?? "";
}

/**
 * `host` is what the page can do for it: `typeset(node)` and, with our extension, `connect()`, `toggleDock()`,
 * `insertCell(source)`, `save()`, `leave()`, `entryChanged()` and `draftKey()`.
 */
export function createChat(host) {
  const state = { canDock: Boolean(host.toggleDock), canConnect: Boolean(host.connect) };
  let toKernel = null;
  const unsent = []; // what the user asked for before the kernel had answered
  let ownCard = null; // Without our extension, the chat makes its question's card itself.

  const send = (message) => state.connected && toKernel(message);

  function ask(message) {
    if (state.connected) send(message);
    else {
      unsent.push(message);
      host.connect?.();
    }
    log.toEnd();
    composer.focus();
  }

  const say = (text, files = []) => ask({ kind: "send", text, files });
  const undo = (turn) => ask({ kind: "undo", turn });
  const header = createHeader(say, () => undo(state.undoable), () => {
    host.toggleDock();
    queueMicrotask(composer.focus);
  });
  const composer = createComposer(state, send, say, host.draftKey);
  const welcome = createWelcome(say, host.connect);
  const slot = make("");
  const activity = make(".activity", { role: "status" });
  const log = createLog({ ...host, say }, [welcome.element, slot, activity]);
  const attributes = {
    "aria-label": "Agent chat",
    // Turn JupyterLab's shortcuts off on the focused element itself. They are matched from there outwards, and
    // Notebook 7 matches them before the chat can stop the event.
    onfocusin: ({ target }) => target.setAttribute("data-lm-suppress-shortcuts", "true"),
    onkeydown(event) {
      const withControl = (event.ctrlKey || event.metaKey) && !event.shiftKey && !event.altKey && event.key;
      if (event.defaultPrevented || event.isComposing) return;
      if (withControl === "s" && host.save) host.save();
      else if (withControl === "k") (slot.querySelector("[data-first]") ?? composer).focus();
      else if (event.key === "Escape") host.leave ? host.leave() : event.target.blur();
      else return;
      event.preventDefault();
    },
  };
  const element = make("section.ui.chat", attributes, header.element, log.element, composer.element);
  for (const kind of KEPT_FROM_THE_NOTEBOOK) element.addEventListener(kind, (event) => event.stopPropagation());
  composer.takeDropsOn(element);

  function update(changes) {
    Object.assign(state, changes);
    for (const part of [header, composer, welcome, log]) part.update(state);
    if (activity.textContent !== activityOf(state)) activity.textContent = activityOf(state);
    if ("question" in changes && changes.question?.id !== ownCard?.id) showOwnCard(changes.question);
  }

  function showOwnCard(question) {
    const hadFocus = element.contains(document.activeElement);
    ownCard?.remove();
    const card = question && createCard(question, { send, leave: composer.focus });
    ownCard = card && { id: question.id, remove: card.remove };
    showCard(card?.element);
    if (card && hadFocus) element.scrollIntoView({ block: "nearest" });
    if (question?.secret && hadFocus) card.focus();
  }

  function showCard(card) {
    slot.replaceChildren(...card ? [card] : []);
    update({ asking: Boolean(card) });
    if (card) log.toEnd();
  }

  function disconnect(changes) {
    const texts = unsent.splice(0).filter((message) => message.text).map((message) => message.text);
    composer.takeBack({ texts, reason: "" });
    update({ connected: false, busy: false, question: null, queue: [], undoable: "", ...changes });
  }

  const handlers = { // one for each kind of message
    all(message) {
      log.replace(message.entries);
      update({ earlier: "", ...message.state, connected: true, closed: false, unavailable: "" });
      unsent.splice(0).forEach(send);
    },
    entry({ id, html, dropped }) {
      log.put(id, html);
      dropped.forEach(log.drop);
      host.entryChanged?.();
    },
    state: (message) => update(message.state),
    offers: composer.offer,
    returned: composer.takeBack,
    reconnected: () => toKernel({ kind: "hello" }),
    closed: () => state.closed || disconnect({ closed: true, cutShort: state.busy }),
    unavailable: ({ text }) => disconnect({ unavailable: text }),
  };

  update({});
  return {
    element,
    say,
    undo,
    update,
    showCard,
    html: log.html,
    checkAnswers: log.checkAnswers,
    restoreScroll: log.restoreScroll,
    focus: composer.focus,
    attachCells: composer.attachCells,
    receive: (message) => handlers[message.kind](message),
    /** Connect to a kernel's chat. `sender` takes each message there. */
    attach(sender) {
      toKernel = sender;
      handlers.reconnected();
    },
  };
}
