// What the chat panel (ui/panel/static) gets from the application: a place in the side bar, new cells, and an output
// that shows the live chat while there is one, and otherwise the transcript that is written into it at each save.

import { insertDrawn } from "./following.js";

const MIME = "application/vnd.ipy-agent.panel+json";
const OPENING_WIDTH = "400px";

const chats = new Map(); // the live ones, by id
const outputs = new Set(); // the renderers on the page

export function hostPanels(app, tracker, rendermime, Widget) {
  class PanelOutput extends Widget {
    renderModel(model) {
      this.model = model;
      outputs.add(this);
      const chat = chats.get(model.data[MIME]?.id);
      if (chat && chat === this.chat) return Promise.resolve();
      this.empty();
      this.chat = chat;
      if (chat) {
        this.leave = chat.seat(this.node);
        return Promise.resolve();
      }
      this.transcript = rendermime.createRenderer("text/html"); // It cleans what an untrusted notebook holds.
      this.transcript.addClass("ipy-agent-transcript");
      Object.assign(this.transcript.node.style, { maxHeight: "540px", overflow: "auto" });
      this.node.append(this.transcript.node);
      return this.transcript.renderModel(model).then(() => rendermime.latexTypesetter?.typeset(this.node));
    }

    empty() {
      this.leave?.();
      this.transcript?.dispose();
      this.leave = this.transcript = null;
      this.node.replaceChildren();
    }

    dispose() {
      outputs.delete(this);
      this.empty();
      super.dispose();
    }
  }
  rendermime.addFactory({ safe: true, mimeTypes: [MIME], createRenderer: () => new PanelOutput() }, -10);

  globalThis.ipyAgentDock = {
    /** `chat` has `seat(node)` and `html()`. */
    adopt(id, kernel, chat) {
      const panel = tracker.find((open) => open.sessionContext.session?.kernel === kernel);
      if (!panel) return null;
      const dock = createDock(app, panel, Widget);
      const redraw = () =>
        outputs.forEach((output) => output.model.data[MIME]?.id === id && output.renderModel(output.model));
      const saving = (_, state) => state === "started" && writeTranscript(panel, id, chat.html());
      const release = () => {
        if (!chats.delete(id)) return;
        panel.context.saveState.disconnect(saving);
        if (!panel.isDisposed) writeTranscript(panel, id, chat.html());
        dock.dispose();
        redraw();
      };
      chats.set(id, chat);
      panel.context.saveState.connect(saving);
      panel.disposed.connect(release);
      takeOverRequests(kernel);
      redraw();
      return {
        dock,
        release,
        insertCell: (source) => insertCell(panel, source),
        markUnsaved() {
          if (panel.model) panel.model.dirty = true;
        },
      };
    },
  };
}

/** The cell that new ones follow: below the selected cell and the agent's work under it, or else at the end. */
export function landingCell(panel) {
  const cells = panel.content.widgets.map((cell) => cell.model);
  let index = panel.content.activeCellIndex;
  if (panelOutputs(cells[index]).length) index = cells.findLastIndex((cell) => cell.sharedModel.getSource().trim());
  while (cells[index + 1]?.getMetadata("ipy_agent")?.author === "agent") index += 1;
  return cells[index]?.id;
}

function panelOutputs(cell) {
  const all = Array.from({ length: cell?.outputs?.length ?? 0 }, (_, index) => cell.outputs.get(index));
  return all.filter((output) => output.data[MIME]);
}

function insertCell(panel, source) {
  const landing = landingCell(panel);
  const index = panel.content.widgets.findIndex((cell) => cell.model.id === landing) + 1;
  const metadata = { trusted: true, ipy_agent: { version: 1, author: "agent" } };
  insertDrawn(panel, index, { cell_type: "code", source, metadata });
  requestAnimationFrame(() => panel.content.scrollToItem(index, "auto").catch(() => {}));
}

/** The widget's own entry is left out, so that no reader of the file finds a broken widget. */
function writeTranscript(panel, id, html) {
  for (const output of [...panel.model?.cells ?? []].flatMap(panelOutputs)) {
    const { [MIME]: ours, "text/plain": plain, "text/html": before } = output.data;
    if (ours.id !== id) continue;
    output.setData({ data: { [MIME]: ours, "text/plain": plain, "text/html": html || before } });
  }
}

/** A turn addresses the page by an id that a reload changes. This tab goes on answering to its earlier ones. */
function takeOverRequests(kernel) {
  const key = `ipy-agent:clients:${kernel.id}`;
  const earlier = JSON.parse(sessionStorage.getItem(key)) ?? [];
  sessionStorage.removeItem(key); // It is stored only between loads, so a duplicated tab does not inherit it.
  addEventListener("pagehide", () => sessionStorage.setItem(key, JSON.stringify([...earlier, kernel.clientId])));
  kernel.anyMessage.connect((_, { msg: { content } }) => {
    if (content.comm_id === "ipy_agent" && earlier.includes(content.data.client)) content.data.client = kernel.clientId;
  });
}

function createDock(app, panel, Widget) {
  const key = () => `ipy-agent:docked:${panel.context.path}`;
  let side = null;

  function dispose() {
    const closing = side;
    side = null;
    closing?.dispose();
  }

  return {
    wasOpen: Boolean(sessionStorage.getItem(key())),
    dispose,
    open(element, closedByUser) {
      sessionStorage.setItem(key(), "yes");
      if (!side) {
        const widget = side = new Widget();
        widget.id = `ipy-agent-dock-${panel.id}`;
        widget.addClass("ipy-agent-dock");
        widget.title.label = "Agent";
        widget.title.caption = `Agent: ${panel.title.label}`;
        widget.node.append(element);
        widget.disposed.connect(() => side === widget && closedByUser());
        app.shell.add(widget, "right", { rank: 0 });
        widen(app.shell.rightHandler?.panel ?? widget); // Notebook 7 does not size its side bar by what is in it.
      }
      if (!side.isVisible) app.shell.activateById(side.id);
    },
    close() {
      sessionStorage.removeItem(key());
      if (side?.isVisible) app.shell.collapseRight();
      dispose();
    },
  };
}

/** A side bar opens as wide as it must. After that the user may make it narrower. */
function widen(widget) {
  const demand = (width) => {
    widget.node.style.minWidth = width;
    widget.parent?.fit();
  };
  demand(`min(${OPENING_WIDTH}, 45vw)`);
  setTimeout(demand, 1000, "");
}
