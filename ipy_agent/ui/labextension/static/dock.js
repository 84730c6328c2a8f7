// The chat in JupyterLab: the one dock, which follows the notebook in front, loading the agent into a kernel, and the
// output of `%agent /panel`. That shows the live chat while there is one, and else the transcript that a save wrote.

import { addCodeCell, PANEL_MIME, panelOutputs } from "./cells.js";
import { button, make } from "./chat/dom.js";
import { createChat } from "./chat/main.js";
import { createPlacement } from "./chat/placement.js";
import { PROTOCOL } from "./link.js";

const OPENING_WIDTH = "400px";
const WAS_OPEN = "ipy-agent:dock";
const LOADING_CODE = `__import__("ipy_agent.ui.magic", fromlist=["_"]).load_for_page(${PROTOCOL})`;
const CONTROL_ANSWER_MS = 3000; // after which a kernel that was thought to have the agent is asked to load it

export class Dock {
  waiting = make(""); // for questions.js, which names the notebooks that wait for an answer
  #name = make(".notebook-name");
  #holder = make(".docked");
  #empty = make("p.nothing", {}, "Open a notebook to talk to the agent.");
  #chats = new Map(); // for each notebook, a Map of its HostedChats: by id, and the default agent's under ""
  #widened = false;

  constructor(app, notebooks, rendermime, Widget, icon) {
    Object.assign(this, { app, notebooks, rendermime, Widget });
    const side = this.side = new Widget({ node: make(".ui", {}, this.#name, this.waiting, this.#holder) });
    side.id = "ipy-agent-dock";
    side.addClass("ipy-agent-dock");
    Object.assign(side.title, { icon, caption: "Agent chat" });
    side.onAfterShow = side.onAfterHide = side.onAfterAttach = notebooks.changed;
    app.shell.add(side, "right", { rank: 0 });
    const wasOpen = sessionStorage.getItem(WAS_OPEN);
    addEventListener("pagehide", () => sessionStorage.setItem(WAS_OPEN, this.isOpen ? "yes" : ""));
    app.restored.then(() => wasOpen && this.open());
    notebooks.observe(() => this.#refresh());
  }

  get isOpen() {
    return this.side.isVisible;
  }

  open() {
    if (!this.isOpen) this.app.shell.activateById(this.side.id);
    this.#refresh();
  }

  /** Open the dock on a notebook's chat, which loads the agent if it must, and return the chat. */
  show(notebook) {
    if (notebook !== this.notebooks.front) this.app.shell.activateById(notebook.view.id);
    const hosted = this.#hosted(notebook, "");
    notebook.docked = hosted;
    this.open();
    hosted.connect();
    return hosted.chat;
  }

  chatsOf(notebook) {
    return [...this.#chats.get(notebook)?.values() ?? []].map((hosted) => hosted.chat);
  }

  /** The chat with this id, if the user can see it. */
  chatInView(notebook, id) {
    const hosted = [...this.#chats.get(notebook)?.values() ?? []].find((one) => id && one.id === id);
    return hosted && (hosted.isDocked || (hosted.isInView && notebook.view.isVisible)) ? hosted.chat : null;
  }

  /** Draw this view's `%agent /panel` outputs. They belong to its own kernel, even in a copy of another notebook. */
  drawPanels(view, notebook) {
    const { notebooks } = this;
    const { rendermime } = view.content;
    const live = (id) => {
      const state = notebook.link?.state ?? {};
      return state[`chat ${id}`] ? this.#hosted(notebook, id === state.default_chat ? "" : id) : null;
    };
    const openChat = () => this.show(notebook).focus();

    class PanelOutput extends this.Widget {
      renderModel(model) {
        this.model = model;
        notebooks.outputs.add(this);
        this.refresh(true);
        return Promise.resolve();
      }

      refresh(hasNewData = false) {
        const hosted = live(this.model.data[PANEL_MIME]?.id);
        if (hosted === this.hosted && (hosted || !hasNewData)) return;
        this.empty();
        this.hosted = hosted;
        if (hosted) {
          this.removeChat = hosted.placement.showIn(this.node);
          notebooks.changed();
          return;
        }
        this.transcript = rendermime.createRenderer("text/html"); // It sanitises an untrusted notebook's HTML.
        this.transcript.addClass("ipy-agent-transcript");
        this.node.append(this.transcript.node, make(".ui", {}, button(".button", "Open the chat", openChat)));
        this.transcript.renderModel(this.model).then(() => rendermime.latexTypesetter?.typeset(this.node));
      }

      empty() {
        this.removeChat?.();
        this.transcript?.dispose();
        this.removeChat = this.transcript = null;
        this.node.replaceChildren();
      }

      dispose() {
        notebooks.outputs.delete(this);
        this.empty();
        super.dispose();
      }
    }
    rendermime.addFactory({ safe: true, mimeTypes: [PANEL_MIME], createRenderer: () => new PanelOutput() }, -10);
  }

  #hosted(notebook, id) {
    if (!this.#chats.has(notebook)) this.#chats.set(notebook, new Map());
    const chats = this.#chats.get(notebook);
    if (!chats.has(id)) chats.set(id, new HostedChat(this, notebook, id));
    return chats.get(id);
  }

  #refresh() {
    const { front, all } = this.notebooks;
    for (const notebook of this.#chats.keys()) if (!all.includes(notebook)) this.#chats.delete(notebook);

    // A page that opens in the middle of a chat's turn shows that chat, with its Stop button.
    const { busy_chat: busy, default_chat: usual } = front?.link?.state ?? {};
    if (busy && !this.#chats.get(front)?.has(busy === usual ? "" : busy)) {
      front.docked = this.#hosted(front, busy === usual ? "" : busy);
      if (![...front.context.model.cells].flatMap(panelOutputs).length) return this.open();
    }

    const shown = this.isOpen && front ? front.docked ??= this.#hosted(front, "") : null;
    for (const chats of this.#chats.values()) chats.forEach((hosted) => hosted.refresh(hosted === shown));
    this.#name.textContent = this.#name.title = shown ? front.name : "";
    if (!this.isOpen) return;
    const element = shown?.chat.element ?? this.#empty;
    if (element.parentNode !== this.#holder || this.#holder.childElementCount > 1) {
      this.#holder.replaceChildren(element);
      shown?.chat.restoreScroll();
    }
    if (!this.#widened) widen(this.app.shell.rightHandler?.panel ?? this.side); // Notebook 7 sizes its own panel.
    this.#widened = true;
  }
}

/** One chat of one notebook. It outlasts the kernel, so that its draft and its transcript do. */
class HostedChat {
  id = ""; // the kernel's id for it, while it is connected
  isDocked = false;
  isInView = false;
  #link = null;
  #hasTried = false; // to load the agent, in this kernel
  #isLoading = false;

  /** `wanted` is the chat's id, or "" for that of the kernel's default agent. */
  constructor(dock, notebook, wanted) {
    Object.assign(this, { notebook, wanted });
    const setDocked = (docked) => {
      notebook.docked = this;
      if (docked) dock.open();
      else dock.app.shell.collapseRight();
      dock.notebooks.changed();
    };
    this.chat = createChat({
      draftKey: () => `ipy-agent:draft:${notebook.context.path}:${wanted}`,
      connect: () => this.connect(),
      toggleDock: () => setDocked(!this.isDocked),
      typeset: (node) => dock.rendermime.latexTypesetter?.typeset(node),
      insertCell: (source) => addCodeCell(notebook.view, source),
      save: () => dock.app.commands.execute("docmanager:save"),
      leave: () => dock.app.shell.activateById(notebook.view.id),
      entryChanged: () => this.placement.isInline() && (notebook.context.model.dirty = true),
    });
    this.placement = createPlacement(this.chat, setDocked);
    new IntersectionObserver((entries) => {
      this.isInView = entries.at(-1).intersectionRatio > 0.8;
      dock.notebooks.changed();
    }, { threshold: [0.8] }).observe(this.chat.element);
    notebook.context.saveState.connect((_, state) => state === "started" && this.#writeTranscript());
  }

  /** Follow the kernel's state, and the dock's. */
  refresh(isDocked) {
    const { link } = this.notebook;
    const id = this.wanted || link?.state.default_chat;
    const live = link?.state[`chat ${id}`] ? id : "";
    if (this.id && (live !== this.id || link !== this.#link)) {
      this.#writeTranscript();
      this.#link.listeners.delete(this.id);
      this.id = "";
      this.chat.receive({ kind: "closed" });
    }
    if (live && !this.id) {
      [this.id, this.#link, this.#hasTried] = [live, link, true];
      link.listeners.set(live, this.chat.receive);
      this.chat.attach((message) => link.send(live, { ...message, live: true }));
    }
    if (isDocked !== this.isDocked) this.placement.setDocked(this.isDocked = isDocked);
    this.chat.update({ docked: isDocked, inline: this.placement.isInline() });
    if (isDocked && link && !this.#hasTried) this.connect();
  }

  /** Have the kernel load the agent and open its chat. `refresh` connects to it once it is there. */
  async connect() {
    const { link, context } = this.notebook;
    if (this.id || this.#isLoading || this.wanted) return;
    const fail = (text) => this.chat.receive({ kind: "unavailable", text });
    this.#hasTried = Boolean(link);
    if (!link && context.sessionContext.isReady) return fail("This notebook has no kernel. Choose one, and try again.");
    this.chat.update({ unavailable: "", closed: false });
    if (!link) return;
    this.#isLoading = true;
    try {
      const language = (await link.kernel.spec)?.language ?? "python";
      if (language.toLowerCase() !== "python") {
        return fail(`The agent needs a Python kernel, and this one is ${language}.`);
      }
      link.listeners.set("agent", (message) => message.kind === "failed" && fail(message.text));
      if (link.isLoaded) { // This way works while a cell runs.
        link.send("agent", { kind: "open" });
        await new Promise((resolve) => setTimeout(resolve, CONTROL_ANSWER_MS));
      }
      if (!this.id) await load(link.kernel).catch((error) => fail(error.message));
    } finally {
      this.#isLoading = false;
    }
  }

  /** A save puts the transcript in the chat's outputs, in place of the live chat. */
  #writeTranscript() {
    for (const output of [...this.notebook.context.model?.cells ?? []].flatMap(panelOutputs)) {
      const { [PANEL_MIME]: ours, "text/plain": plain, "text/html": before } = output.data;
      if (ours.id !== this.id) continue;
      output.setData({ data: { [PANEL_MIME]: ours, "text/plain": plain, "text/html": this.chat.html() || before } });
    }
  }
}

/** Load the agent with no cell, no number and no line in the history. Throws words for the user if that fails. */
async function load(kernel) {
  let content;
  do { // A cell that fails aborts the requests behind it.
    const request = { code: LOADING_CODE, silent: true, store_history: false, stop_on_error: false };
    ({ content } = await kernel.requestExecute(request).done.catch(() => {
      throw new Error("The kernel stopped before the agent was loaded.");
    }));
  } while (content.status === "aborted");
  if (content.status === "ok") return;
  if (content.ename === "ModuleNotFoundError" && content.evalue.endsWith("'ipy_agent'")) {
    throw new Error(
      "This kernel lacks the package ipy-agent. In a cell, run `%pip install PATH`, with the path of your clone of it. " +
        "The package of that name on PyPI is someone else's.",
    );
  }
  if (content.ename === "AttributeError") {
    throw new Error("This kernel has an older ipy-agent than the page. Upgrade it there, and restart the kernel.");
  }
  throw new Error(content.ename === "AgentError" ? content.evalue : `${content.ename}: ${content.evalue}`);
}

/** Open the side bar wide enough, by setting a minimum width for one second. The user may then make it narrower. */
function widen(widget) {
  const demand = (width) => {
    widget.node.style.minWidth = width;
    widget.parent?.fit();
  };
  demand(`min(${OPENING_WIDTH}, 45vw)`);
  setTimeout(demand, 1000, "");
}
