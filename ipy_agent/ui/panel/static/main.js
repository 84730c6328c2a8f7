// The chat panel's side in the page: its parts put together, its connection to the kernel, and its place in the page.

import { createComposer } from "./composer.js";
import { createLog, createQuestion, createWelcome } from "./conversation.js";
import { button, make } from "./dom.js";
import { createHeader } from "./header.js";

// If these events reached the notebook, it would select the cell, take the focus or run a shortcut.
const KEPT_FROM_THE_NOTEBOOK = ["keydown", "keyup", "mousedown", "dblclick", "focusin", "focusout", "contextmenu"];
const KERNEL_GONE = ["restarting", "autorestarting", "dead"];

/** The line beside the spinner at the end of the conversation. */
function activityOf(state) {
  if (state.closed || state.question) return "";
  if (!state.connected) return "Connecting to the kernel…";
  if (state.held && state.stopping) return "Stopped. Tidying up once your cell has finished…";
  if (state.held) return "Waiting for your cell…";
  return state.stopping ? "Stopping…" : state.activity ?? "";
}

function createChat(model) {
  const state = {};
  const link = connectToKernel(model, (message) => handlers[message.kind](message));
  const page = { typeset: (node) => model.widget_manager?.rendermime?.latexTypesetter?.typeset(node) };
  let notebook = null; // what labextension/static/dock.js offers, if the page has that extension

  function say(text) {
    link.send({ kind: "send", text });
    log.toEnd();
    composer.focus();
  }

  const header = createHeader(say, () => {
    placement.toggle();
    composer.focus();
  });
  const composer = createComposer(state, link.send, say);
  const welcome = createWelcome(say);
  const question = createQuestion(link.send, composer.focus);
  const activity = make(".activity", { role: "status" });
  const log = createLog(page, welcome.element, [question.element, activity]);
  const attributes = {
    "aria-label": "Agent chat",
    // Turn JupyterLab's shortcuts off on the focused element itself. They are matched from there outwards, and
    // Notebook 7 matches them before the chat can stop the event.
    onfocusin: ({ target }) => target.setAttribute("data-lm-suppress-shortcuts", "true"),
  };
  const element = make("section.chat", attributes, header.element, log.element, composer.element);
  for (const kind of KEPT_FROM_THE_NOTEBOOK) element.addEventListener(kind, (event) => event.stopPropagation());
  const placement = createPlacement(element, (docked) => {
    update({ docked });
    log.restoreScroll();
  });

  function update(changes) {
    Object.assign(state, changes);
    if (state.closed) Object.assign(state, { busy: false, question: null, queue: [] });
    const hasFocus = element.contains(document.activeElement);
    for (const part of [header, composer, welcome, question, log]) part.update(state, hasFocus);
    if (activity.textContent !== activityOf(state)) activity.textContent = activityOf(state);
    if (changes.question) placement.reveal();
  }

  const handlers = { // one for each kind of message from the kernel
    all(message) {
      const first = !state.connected;
      if (first) {
        notebook = globalThis.ipyAgentDock?.adopt(link.id, link.kernel, { showIn: placement.showIn, html: log.html });
        page.insertCell = notebook?.insertCell;
      }
      log.replace(message.entries);
      update({ ...message.state, connected: true, canDock: Boolean(notebook) });
      if (first && notebook) placement.useDock(notebook.dock, state.busy);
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
  return placement;
}

/** Connect to ui/panel/__init__.py. `receive` gets each of its messages, and a `closed` if the kernel goes away. */
function connectToKernel(model, receive) {
  const id = model.get("panel_id");
  const kernel = globalThis._JUPYTERLAB && model.widget_manager?.kernel;
  if (!kernel) { // Outside JupyterLab and Notebook 7, there are only the widget's own messages.
    model.on("msg:custom", receive);
    return { id, send: (content) => model.send(content) };
  }

  // A kernel reads its control channel even while a cell runs, so Stop and answers never wait for the cell.
  function send(content) {
    const header = {
      msg_id: crypto.getRandomValues(new Uint32Array(4)).join("-"),
      msg_type: `ipy_agent_${id}`,
      session: kernel.clientId,
      username: kernel.username,
      date: new Date().toISOString(),
      version: "5.3",
    };
    kernel.sendControlMessage({ channel: "control", header, parent_header: {}, metadata: {}, content, buffers: [] });
  }

  // Listen to the kernel itself. The widget's model drops all messages if loading this module took over two seconds.
  let closed = false;
  const listen = (signal, slot) => signal.connect((_, value) => closed || slot(value));
  const deliver = (message) => {
    closed = message.kind === "closed";
    receive(message);
  };
  listen(kernel.iopubMessage, ({ content }) => {
    if (content.comm_id === id && content.data?.method === "custom") deliver(content.data.content);
  });
  listen(kernel.statusChanged, (status) => KERNEL_GONE.includes(status) && deliver({ kind: "closed" }));
  listen(kernel.disposed, () => deliver({ kind: "closed" }));
  listen(kernel.connectionStatusChanged, (status) => status === "connected" && send({ kind: "hello" }));
  return { id, send, kernel };
}

/**
 * Where the chat's one `element` is: in the dock, or in the newest output that shows the panel. Every other such output
 * gets a placeholder. `onMove(docked)` is called after each move.
 */
function createPlacement(element, onMove) {
  let outputs = [];
  let dock = null;
  let docked = false;

  function arrange() {
    const chosen = docked ? null : outputs.at(-1);
    for (const output of outputs) {
      if (output !== chosen) output.replaceChildren(placeholder(output));
      else if (element.parentNode !== output) output.replaceChildren(element);
    }
    onMove(docked);
  }

  function placeholder(output) {
    const bring = () => {
      outputs = [...outputs.filter((other) => other !== output), output];
      setDocked(false);
    };
    const text = docked ? "The chat is docked beside the notebook." : "The chat is shown in another cell.";
    const reveal = docked && button(".quiet", "Show", () => setDocked(true));
    return make(".placeholder", {}, text, reveal, button(".quiet", "Bring it here", bring));
  }

  const undocked = () => setDocked(false);

  function setDocked(wanted) {
    docked = wanted;
    if (docked) dock.open(element, undocked);
    else dock?.close();
    arrange();
  }

  return {
    /** Add an output that shows the panel. Returns a function that removes it. */
    showIn(output) {
      outputs.push(output);
      arrange();
      return () => {
        outputs = outputs.filter((other) => other !== output);
        arrange();
      };
    },
    /** Dock at once if the chat was docked before a reload, or if a turn is running and no output shows it. */
    useDock(given, busy) {
      dock = given;
      if (dock.wasOpen || (busy && !outputs.length)) setDocked(true);
    },
    reveal() {
      if (docked) dock.open(element, undocked);
      else if (element.contains(document.activeElement)) element.scrollIntoView({ block: "nearest" });
    },
    toggle: () => setDocked(!docked),
  };
}

// anywidget's entry point. The chat belongs to the widget's model and not to a view, so it outlives a cell's output.
export default function () {
  let placement;
  return {
    initialize({ model }) {
      placement = createChat(model);
    },
    render: ({ el }) => placement.showIn(el),
  };
}
