// Reading, changing and running a notebook's cells, as the kernel asks. `panel` is always JupyterLab's NotebookPanel.

import { insertCell, scrollToCell } from "./scrolling.js";

export const PANEL_MIME = "application/vnd.ipy-agent.panel+json";
const MAX_IDS_ABOVE = 20;

const isAgents = (cell) => cell?.getMetadata("ipy_agent")?.author === "agent";

/** Give the agent's cells the class by which style.css draws their violet edge. */
export function markAgentCells(panel) {
  const mark = () => {
    for (const cell of panel.content.widgets) {
      cell.toggleClass("ipy-agent-cell", isAgents(cell.model));
    }
  };
  panel.context.ready.then(() => {
    panel.model.cells.changed.connect(() => queueMicrotask(mark));
    mark();
  });
}

/**
 * One function for each request that the kernel can make. `context` is the kernel's own notebook. With no `kernel` and
 * no `context`, `read` and `put` still work on a notebook that is named by its path, which is all that other tabs ask.
 */
export function operations(kernel, context, tracker, serverRoot) {
  const queued = kernel ? watchQueue(kernel) : () => [];

  function panelFor(path) {
    const panel = tracker.find((open) => (path ? open.context.path === path : open.context === context));
    if (!panel?.context.isReady) throw new Error("The notebook is not open in the page any more.");
    return panel;
  }

  /** Throw unless the cell has the `expected` source (null: it is absent). `before` is what undo needs of it. */
  function check(panel, id, expected) {
    const cells = panel.model.sharedModel.cells;
    const index = cells.findIndex((cell) => cell.getId() === id);
    if (index < 0 && expected !== null) throw new Error(`Cell ${id} has been deleted.`);
    if (index >= 0 && cells[index].getSource() !== expected) throw new Error(`Cell ${id} has been changed.`);
    return { index, before: { cell: cells[index]?.toJSON() ?? null, above: idsAbove(cells, id), queued: queued(id) } };
  }

  return {
    /** Describe the page as a turn begins. `prompt` is the id of the cell that holds the prompt, if there is one. */
    hello({ prompt }) {
      const others = tracker.filter((open) => open.context !== context).map((open) => open.context.path);
      const active = insertionPoint(panelFor());
      const above = idsAbove(panelFor().model.sharedModel.cells, prompt);
      return { client: kernel.clientId, path: context.path, root: serverRoot, others, active, above };
    },

    /** All cells. `outputs` is true, or lists the cells whose outputs are wanted whole. The rest are outlined. */
    read({ path, outputs }) {
      return panelFor(path).model.sharedModel.cells.map((cell) => {
        const json = { ...cell.toJSON(), id: cell.getId(), attachments: undefined, queued: queued(cell.getId()) };
        return outputs === true || outputs.includes(json.id) ? json : { ...json, outputs: json.outputs?.map(outline) };
      });
    },

    /**
     * Insert, change or (with no `cell`) delete a cell. A new cell goes below the first of `above` that exists.
     * `again` marks a change that is repeated after a reload. It keeps any outputs that were saved from the same run.
     */
    put({ path, id, expected, cell, above, show, again }) {
      const panel = panelFor(path);
      const notebook = panel.model.sharedModel;
      let { index, before } = check(panel, id, expected);
      if (index >= 0) {
        const present = notebook.cells[index];
        const guard = cell ? "editable" : "deletable";
        if (present.getMetadata(guard) === false) throw new Error(`The user has marked cell ${id} as not ${guard}.`);
        const isSaved = again && cell?.outputs && present.execution_count === cell.execution_count;
        if (!cell) notebook.deleteCell(index);
        else if (!isSaved) update(panel.model.cells.get(index), cell);
      } else {
        const ids = notebook.cells.map((other) => other.getId());
        const anchor = above.find((other) => ids.includes(other));
        index = anchor ? ids.indexOf(anchor) + 1 : above.length ? ids.length : 0;
        insertCell(panel, index, { ...cell, id });
      }
      if (cell && show) scrollToCell(panel, id);
      // After an undo or an --answered marker the outputs still match the source, so the cell must not look edited.
      // Reflect.set does not throw on older JupyterLab versions, where isDirty has no setter.
      if (cell && !show) Reflect.set(panel.model.cells.get(index), "isDirty", false);
      return before;
    },

    /**
     * Start to run a cell, by sending an empty request for it. The kernel runs the code under that request's header,
     * so JupyterLab puts the outputs in the cell as it would for the user.
     */
    begin({ id, expected }) {
      const panel = panelFor();
      const { index, before } = check(panel, id, expected);
      const cell = panel.content.widgets[index];
      cell.model.clearExecution();
      cell.model.trusted = true;
      cell.outputHidden = false;
      setRunning(cell, true);
      const future = kernel.requestExecute({ code: "", silent: true, stop_on_error: false }, false);
      future.done.catch(() => {});
      cell.outputArea.future = future;
      scrollToCell(panel, id);
      return { ...before, header: future.msg.header };
    },

    /** Mark a cell as finished. Returns whether its outputs reached it. */
    end({ id, count }) {
      const panel = panelFor();
      const cell = panel.content.widgets.find((other) => other.model.id === id);
      if (!cell) return false;
      cell.model.executionCount = count;
      setRunning(cell, false);
      scrollToCell(panel, id);
      return !cell.outputArea.future?.isDisposed;
    },
  };
}

/**
 * The id of the cell below which a turn from the chat panel adds cells: the selected cell, or the last of the agent's
 * cells under it. If the selected cell shows the chat panel, it is the last cell that is not empty.
 */
function insertionPoint(panel) {
  const cells = panel.content.widgets.map((cell) => cell.model);
  let index = panel.content.activeCellIndex;
  if (panelOutputs(cells[index]).length) index = cells.findLastIndex((cell) => cell.sharedModel.getSource().trim());
  while (isAgents(cells[index + 1])) index += 1;
  return cells[index]?.id;
}

/** The outputs of a cell's model that show the chat panel. */
export function panelOutputs(cell) {
  const all = Array.from({ length: cell?.outputs?.length ?? 0 }, (_, index) => cell.outputs.get(index));
  return all.filter((output) => output.data[PANEL_MIME]);
}

/** Add a code cell without running it, for the chat panel's "Insert as cell". */
export function addCodeCell(panel, source) {
  const above = insertionPoint(panel);
  const index = panel.content.widgets.findIndex((cell) => cell.model.id === above) + 1;
  const metadata = { trusted: true, ipy_agent: { version: 1, author: "agent" } };
  insertCell(panel, index, { cell_type: "code", source, metadata });
  requestAnimationFrame(() => panel.content.scrollToItem(index, "auto").catch(() => {}));
}

/** The ids of the cells above this one, nearest first. */
function idsAbove(cells, id) {
  const index = Math.max(cells.findIndex((cell) => cell.getId() === id), 0);
  return cells.slice(Math.max(index - MAX_IDS_ABOVE, 0), index).map((cell) => cell.getId()).reverse();
}

function update(model, cell) {
  const present = model.sharedModel;
  if (present.getSource() !== cell.source) present.setSource(cell.source);
  if (cell.outputs) {
    // With the shared model's setOutputs, JupyterLab would join the new text to the stream that it has just removed.
    model.outputs.fromJSON(cell.outputs);
    present.execution_count = cell.execution_count;
  }
}

function setRunning(cell, running) {
  if ("executionState" in cell.model) cell.model.executionState = running ? "running" : "idle";
  else cell.setPrompt(running ? "*" : `${cell.model.executionCount ?? ""}`); // before JupyterLab 4.3
}

/** An output without its contents: only its kind, its error's name and its MIME types. */
function outline({ output_type, ename, data }) {
  return { output_type, ename, data: data && Object.fromEntries(Object.keys(data).map((kind) => [kind, ""])) };
}

/** Track the cells that are queued to run, as by Run All. Returns a function from a cell's id to its requests' ids. */
function watchQueue(kernel) {
  const waiting = new Set();
  const requests = new Map(); // message ids, by cell id
  const queued = (id) => requests.get(id)?.filter((request) => waiting.has(request)) ?? [];
  kernel.anyMessage.connect((_, { msg, direction }) => {
    if (direction === "recv") waiting.delete(msg.parent_header.msg_id);
    else if (msg.header.msg_type === "execute_request" && msg.metadata.cellId) {
      waiting.add(msg.header.msg_id);
      requests.set(msg.metadata.cellId, [...queued(msg.metadata.cellId), msg.header.msg_id]);
    }
  });
  return queued;
}
