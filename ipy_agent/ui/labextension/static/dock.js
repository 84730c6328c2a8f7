// What JupyterLab does for the chat panel (ui/panel/static): it docks it in the side bar, and draws its cell output.
// That output shows the live chat while there is one, and otherwise the transcript that each save writes into it.

import { answerToEarlierIds } from "./bridge.js";
import { addCodeCell, PANEL_MIME, panelOutputs } from "./cells.js";

const OPENING_WIDTH = "400px";

const chats = new Map(); // the live chats, by id
const outputs = new Set(); // every PanelOutput in the page

export function hostPanels(app, tracker, rendermime, Widget) {
  class PanelOutput extends Widget {
    renderModel(model) {
      this.model = model;
      outputs.add(this);
      const chat = chats.get(model.data[PANEL_MIME]?.id);
      if (chat && chat === this.chat) return Promise.resolve();
      this.empty();
      this.chat = chat;
      if (chat) {
        this.removeChat = chat.showIn(this.node);
        return Promise.resolve();
      }
      this.transcript = rendermime.createRenderer("text/html"); // It sanitises an untrusted notebook's HTML.
      this.transcript.addClass("ipy-agent-transcript");
      Object.assign(this.transcript.node.style, { maxHeight: "540px", overflow: "auto" });
      this.node.append(this.transcript.node);
      return this.transcript.renderModel(model).then(() => rendermime.latexTypesetter?.typeset(this.node));
    }

    empty() {
      this.removeChat?.();
      this.transcript?.dispose();
      this.removeChat = this.transcript = null;
      this.node.replaceChildren();
    }

    dispose() {
      outputs.delete(this);
      this.empty();
      super.dispose();
    }
  }
  rendermime.addFactory({ safe: true, mimeTypes: [PANEL_MIME], createRenderer: () => new PanelOutput() }, -10);

  globalThis.ipyAgentDock = {
    /** A chat calls this once it is connected. `chat` has `showIn(node)` and `html()`. Returns what it may use. */
    adopt(id, kernel, chat) {
      const panel = tracker.find((open) => open.sessionContext.session?.kernel === kernel);
      if (!panel) return null;
      const dock = createDock(app, panel, Widget);
      const redraw = () =>
        outputs.forEach((output) => output.model.data[PANEL_MIME]?.id === id && output.renderModel(output.model));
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
      answerToEarlierIds(kernel);
      redraw();
      return {
        dock,
        release,
        insertCell: (source) => addCodeCell(panel, source),
        markUnsaved() {
          if (panel.model) panel.model.dirty = true;
        },
      };
    },
  };
}

/** Put the transcript in the chat's outputs. The widget's MIME entry is dropped, so the file holds no dead widget. */
function writeTranscript(panel, id, html) {
  for (const output of [...panel.model?.cells ?? []].flatMap(panelOutputs)) {
    const { [PANEL_MIME]: ours, "text/plain": plain, "text/html": before } = output.data;
    if (ours.id !== id) continue;
    output.setData({ data: { [PANEL_MIME]: ours, "text/plain": plain, "text/html": html || before } });
  }
}

/** The chat's place in the right side bar. Whether it is open is remembered across a reload. */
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

/** Open the side bar wide enough, by setting a minimum width for one second. The user may then make it narrower. */
function widen(widget) {
  const demand = (width) => {
    widget.node.style.minWidth = width;
    widget.parent?.fit();
  };
  demand(`min(${OPENING_WIDTH}, 45vw)`);
  setTimeout(demand, 1000, "");
}
