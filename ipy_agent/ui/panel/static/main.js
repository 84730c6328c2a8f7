// The chat, put together. It is made with the model and not with a view, so that it outlives its cell's output.

import { createComposer } from "./composer.js";
import { make } from "./dom.js";
import { createHeader } from "./header.js";
import { openLink } from "./link.js";
import { createLog } from "./log.js";
import { createQuestion } from "./question.js";
import { createSeating } from "./seating.js";
import { createWelcome } from "./welcome.js";

// A notebook takes these for its own: it would select the cell, take the focus or run a shortcut.
const KEPT_FROM_THE_NOTEBOOK = ["keydown", "keyup", "mousedown", "dblclick", "focusin", "focusout", "contextmenu"];

function activityOf(state) {
  if (state.closed || state.question) return "";
  if (!state.connected) return "Connecting to the kernel…";
  if (state.held) return state.stopping ? "Stopped. Tidying up once your cell has finished…" : "Waiting for your cell…";
  return state.stopping ? "Stopping…" : state.activity ?? "";
}

function createChat(model) {
  const state = {};
  const link = openLink(model, (message) => handlers[message.kind](message));
  const page = { typeset: (node) => model.widget_manager?.rendermime?.latexTypesetter?.typeset(node) };
  let notebook = null; // what labextension/static/dock.js lets us do

  function say(text) {
    link.send({ kind: "send", text });
    log.toEnd();
    composer.focus();
  }

  const header = createHeader(say, () => {
    seating.toggle();
    composer.focus();
  });
  const composer = createComposer(state, link.send, say);
  const welcome = createWelcome(say);
  const question = createQuestion(link.send, composer.focus);
  const activity = make(".activity", { role: "status" });
  const log = createLog(page, welcome.element, [question.element, activity]);
  const attributes = {
    "aria-label": "Agent chat",
    // On the focused element itself: shortcuts are matched from there outwards, and Notebook 7 does that first.
    onfocusin: ({ target }) => target.setAttribute("data-lm-suppress-shortcuts", "true"),
  };
  const element = make("section.chat", attributes, header.element, log.element, composer.element);
  for (const kind of KEPT_FROM_THE_NOTEBOOK) element.addEventListener(kind, (event) => event.stopPropagation());
  const seating = createSeating(element, (docked) => {
    update({ docked });
    log.moved();
  });

  function update(changes) {
    Object.assign(state, changes);
    if (state.closed) Object.assign(state, { busy: false, question: null, queue: [] });
    const hasFocus = element.contains(document.activeElement);
    for (const part of [header, composer, welcome, question, log]) part.update(state, hasFocus);
    if (activity.textContent !== activityOf(state)) activity.textContent = activityOf(state);
    if (changes.question) seating.reveal();
  }

  const handlers = {
    all(message) {
      const first = !state.connected;
      if (first) {
        notebook = globalThis.ipyAgentDock?.adopt(link.id, link.kernel, { seat: seating.seat, html: log.html });
        page.insertCell = notebook?.insertCell;
      }
      log.replace(message.entries);
      update({ ...message.state, connected: true, canDock: Boolean(notebook) });
      if (first && notebook) seating.useDock(notebook.dock, state.busy);
    },
    entry({ id, html, dropped }) {
      log.put(id, html);
      dropped.forEach(log.drop);
      notebook?.markUnsaved();
    },
    state: (message) => update(message.state),
    offers: composer.offer,
    refused: composer.takeBack,
    closed() {
      update({ closed: true });
      notebook?.release();
    },
  };

  update({});
  link.send({ kind: "hello" });
  return seating;
}

export default function () {
  let seating;
  return {
    initialize({ model }) {
      seating = createChat(model);
    },
    render: ({ el }) => seating.seat(el),
  };
}
