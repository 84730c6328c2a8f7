// What the kernel may ask of the page.

import { follow, insertDrawn } from "./following.js";

const NEIGHBOURS = 20;

export function markAgentCells(panel) {
  const mark = () => {
    for (const cell of panel.content.widgets) {
      cell.toggleClass("ipy-agent-cell", cell.model?.getMetadata("ipy_agent")?.author === "agent");
    }
  };
  panel.context.ready.then(() => {
    panel.model.cells.changed.connect(() => queueMicrotask(mark));
    mark();
  });
}

/** With no `kernel` and no `context`, `read` and `put` still work on a notebook that is named by its path. */
export function operations(kernel, context, tracker, serverRoot) {
  const queued = kernel ? watchQueue(kernel) : () => [];

  function panelFor(path) {
    const panel = tracker.find((open) => (path ? open.context.path === path : open.context === context));
    if (!panel?.context.isReady) throw new Error("The notebook is not open in the page any more.");
    return panel;
  }

  /** The cell as it is now, with the cells above it, provided that its source is the expected one. */
  function check(panel, id, expected) {
    const cells = panel.model.sharedModel.cells;
    const index = cells.findIndex((cell) => cell.getId() === id);
    if (index < 0 && expected !== null) throw new Error(`Cell ${id} has been deleted.`);
    if (index >= 0 && cells[index].getSource() !== expected) throw new Error(`Cell ${id} has been changed.`);
    return { index, before: { cell: cells[index]?.toJSON() ?? null, above: idsAbove(cells, id), queued: queued(id) } };
  }

  return {
    hello({ prompt }) {
      const others = tracker.filter((open) => open.context !== context).map((open) => open.context.path);
      const active = panelFor().content.activeCell?.model.id;
      const above = idsAbove(panelFor().model.sharedModel.cells, prompt);
      return { client: kernel.clientId, path: context.path, root: serverRoot, others, active, above };
    },

    read({ path, outputs }) {
      return panelFor(path).model.sharedModel.cells.map((cell) => {
        const json = { ...cell.toJSON(), id: cell.getId(), attachments: undefined, queued: queued(cell.getId()) };
        return outputs === true || outputs.includes(json.id) ? json : { ...json, outputs: json.outputs?.map(sketch) };
      });
    },

    /**
     * Insert, change or (with no `cell`) delete. `above` lists where a new cell may go, best first.
     * `again` repeats a change after a reload, and leaves alone outputs that were saved from the same run.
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
        insertDrawn(panel, index, { ...cell, id });
      }
      if (cell && show) follow(panel, id);
      // A marker or an undo leaves source and outputs in step. Older versions have no setter, and no need of one.
      if (cell && !show) Reflect.set(panel.model.cells.get(index), "isDirty", false);
      return before;
    },

    /** Give the cell a request of its own. The kernel answers in its name, so outputs arrive natively. */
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
      follow(panel, id);
      return { ...before, header: future.msg.header };
    },

    end({ id, count }) {
      const panel = panelFor();
      const cell = panel.content.widgets.find((other) => other.model.id === id);
      if (!cell) return false;
      cell.model.executionCount = count;
      setRunning(cell, false);
      follow(panel, id);
      return !cell.outputArea.future?.isDisposed;
    },
  };
}

/** Nearest first. */
function idsAbove(cells, id) {
  const index = Math.max(cells.findIndex((cell) => cell.getId() === id), 0);
  return cells.slice(Math.max(index - NEIGHBOURS, 0), index).map((cell) => cell.getId()).reverse();
}

function update(model, cell) {
  const present = model.sharedModel;
  if (present.getSource() !== cell.source) present.setSource(cell.source);
  if (cell.outputs) {
    // Not the shared model's setOutputs: JupyterLab would join the new text to the stream that it has just removed.
    model.outputs.fromJSON(cell.outputs);
    present.execution_count = cell.execution_count;
  }
}

function setRunning(cell, running) {
  if ("executionState" in cell.model) cell.model.executionState = running ? "running" : "idle";
  else cell.setPrompt(running ? "*" : `${cell.model.executionCount ?? ""}`); // before JupyterLab 4.3
}

/** Enough of an output for an outline. */
function sketch({ output_type, ename, data }) {
  return { output_type, ename, data: data && Object.fromEntries(Object.keys(data).map((kind) => [kind, ""])) };
}

/** Returns a function from a cell's id to the requests to run it that the kernel has not begun. */
function watchQueue(kernel) {
  const waiting = new Set();
  const requests = new Map(); // by cell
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
