// Reading, changing and running a notebook's cells, as the kernel asks. `panel` is always JupyterLab's NotebookPanel.

import { withoutMark } from "./figures.js";
import { setRunning } from "./prompts.js";
import { hasChosenACell, insertCell, scrollToCell } from "./scrolling.js";

export const PANEL_MIME = "application/vnd.ipy-agent.panel+json";
const MAX_IDS_ABOVE = 20;
const SHORT_ID = 8; // characters of a cell's id in a mention

export const isAgents = (cell) => cell?.getMetadata("ipy_agent")?.author === "agent";

/**
 * One function for each request that the kernel can make. `own` is the kernel's own notebook, from notebooks.js. Without
 * it, `read` and `put` still work on a notebook that is named by its path, which is all that other tabs ask.
 */
export function operations(tracker, own, serverRoot) {
  const { link, prompts, context } = own ?? {};
  const queued = link ? watchQueue(link) : () => [];

  function panelFor(path) {
    const panel = path ? tracker.find((open) => open.context.path === path) : own.view;
    if (!panel?.context.isReady) throw new Error("The notebook is not open in the page any more.");
    return panel;
  }

  /** Throw unless the cell has the `expected` source (null: it is absent). `before` is what undo needs of it. */
  function check(panel, id, expected) {
    const cells = panel.model.sharedModel.cells;
    const index = cells.findIndex((cell) => cell.getId() === id);
    if (index < 0 && expected !== null) throw new Error(`Cell ${id} has been deleted.`);
    if (index >= 0 && (expected === null || withoutMark(cells[index].getSource()) !== withoutMark(expected))) {
      throw new Error(`Cell ${id} has been changed.`);
    }
    return { index, before: { cell: cells[index]?.toJSON() ?? null, above: idsAbove(cells, id), queued: queued(id) } };
  }

  const offered = {
    /** Describe the page as a turn begins. `prompt` is the id of the cell that holds the prompt, if there is one. */
    hello({ prompt }) {
      const others = tracker.filter((open) => open.context !== context).map((open) => open.context.path);
      const active = insertionPoint(panelFor());
      const { cells } = panelFor().model.sharedModel;
      const above = cells.some((cell) => cell.getId() === prompt) ? idsAbove(cells, prompt) : undefined;
      const { content } = panelFor();
      const chosen = content.widgets.filter((cell) => hasChosenACell(panelFor()) && content.isSelectedOrActive(cell));
      const selected = chosen.filter((cell) => !panelOutputs(cell.model).length).map((cell) => cell.model.id);
      return { path: context.path, root: serverRoot, others, active, above, selected };
    },

    ping() {},

    /** All cells. `outputs` is true, or lists the cells whose outputs are wanted whole. The rest are outlined. */
    read({ path, outputs }) {
      return panelFor(path).model.sharedModel.cells.map((cell) => {
        const json = { ...cell.toJSON(), id: cell.getId(), attachments: undefined, queued: queued(cell.getId()) };
        const isWanted = outputs === true || outputs.some((start) => json.id.startsWith(start));
        return isWanted ? json : { ...json, outputs: json.outputs?.map(outline) };
      });
    },

    /**
     * Insert, change, `move` or (with no `cell`) delete a cell. It goes below the first of `above` that exists.
     * `again` marks a change that an earlier page may have made. It keeps any outputs that were saved from the same run.
     */
    put({ path, id, expected, cell, above, move, show, again }) {
      const panel = panelFor(path);
      const notebook = panel.model.sharedModel;
      const found = notebook.cells.find((other) => other.getId() === id);
      if (again && cell && !cell.outputs && found?.getSource() === cell.source && cell.source !== expected) {
        const old = expected === null ? null : { ...found.toJSON(), source: expected };
        return { cell: old, above: idsAbove(notebook.cells, id), queued: [] };
      }
      let { index, before } = check(panel, id, expected);
      if (own && !path) own.hasUnsavedTurn = true;
      if (move) {
        const to = placeBelow(above, notebook.cells.filter((other) => other !== found));
        if (to !== index) panel.content.moveCell(index, to);
        if (show) scrollToCell(panel, id);
        return { ...before, cell: { source: expected } };
      }
      if (index >= 0) {
        const present = notebook.cells[index];
        const guard = cell ? "editable" : "deletable";
        if (present.getMetadata(guard) === false) throw new Error(`The user has marked cell ${id} as not ${guard}.`);
        const isSaved = again && cell?.outputs && present.execution_count === cell.execution_count;
        if (!cell) notebook.deleteCell(index);
        else if (!isSaved) update(panel.model.cells.get(index), cell);
      } else {
        index = placeBelow(above, notebook.cells);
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
      const future = link.kernel.requestExecute({ code: "", silent: true, stop_on_error: false }, false);
      future.done.catch(() => {});
      cell.outputArea.future = future;
      prompts.begin(id, future.msg.header);
      own.hasUnsavedTurn = true;
      scrollToCell(panel, id);
      return { ...before, header: future.msg.header };
    },

    /** Mark a cell as finished. `cell` has its outputs, if this page may have missed some. */
    end({ id, count, cell }) {
      const panel = panelFor();
      const finished = panel.content.widgets.find((other) => other.model.id === id);
      prompts.end(id);
      if (!finished) return;
      if (cell && finished.model.sharedModel.getSource() === cell.source) update(finished.model, cell);
      finished.model.executionCount = count;
      setRunning(finished, false);
      scrollToCell(panel, id);
    },

    log(request) {
      own.hasUnsavedTurn = true;
      prompts.replaceLog(request);
    },

    /** Bring this page up to date with a turn that is running, or that ended while no page was there. */
    restore({ changes, running }) {
      for (const change of changes) {
        try {
          offered.put({ ...change, again: true });
        } catch {
          // The change was saved already, or the user has changed the cell since.
        }
      }
      running.forEach((run) => prompts.follow(run));
    },
  };
  return offered;
}

/**
 * The id of the cell below which a turn from the chat adds cells: the last selected cell, or the last of the agent's
 * cells under it. If the user has chosen none, or it shows the chat, it is the last cell that is not empty.
 */
function insertionPoint(panel) {
  const cells = panel.content.widgets.map((cell) => cell.model);
  let index = panel.content.widgets.findLastIndex((cell) => panel.content.isSelectedOrActive(cell));
  if (!hasChosenACell(panel) || panelOutputs(cells[index]).length) {
    index = cells.findLastIndex((cell) => cell.sharedModel.getSource().trim());
  }
  while (isAgents(cells[index + 1])) index += 1;
  return cells[index]?.id;
}

/** The selected cells as the chat attaches them. */
export function selectedCells(panel) {
  const { widgets } = panel.content;
  return widgets.filter((cell) => panel.content.isSelectedOrActive(cell)).map((cell) => {
    const start = cell.model.sharedModel.getSource().trim().split("\n", 1)[0].slice(0, 80);
    return { name: `Cell ${widgets.indexOf(cell) + 1}: ${start}`, mention: mentionOf(panel, cell) };
  });
}

/** The words that attach a cell to a prompt. */
export function mentionOf(panel, cell) {
  const start = cell.model.id.slice(0, SHORT_ID);
  const isUnique = panel.content.widgets.filter((other) => other.model.id.startsWith(start)).length === 1;
  return `@cell:${isUnique ? start : cell.model.id}`;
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

/** The index below the first of the ids `above` that is among `cells`. With none given it is the top, else the end. */
function placeBelow(above, cells) {
  const ids = cells.map((cell) => cell.getId());
  const anchor = above.find((other) => ids.includes(other));
  return anchor ? ids.indexOf(anchor) + 1 : above.length ? ids.length : 0;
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
    if (!model.trusted) { // The outputs come from this kernel, or from this page before an undo.
      model.outputs.clear();
      model.trusted = cell.metadata?.trusted ?? !cell.metadata;
    }
    // With the shared model's setOutputs, JupyterLab would join the new text to the stream that it has just removed.
    model.outputs.fromJSON(cell.outputs);
    present.execution_count = cell.execution_count;
  }
}

/** An output without its contents: only its kind, its error's name and its MIME types. */
function outline({ output_type, ename, data }) {
  return { output_type, ename, data: data && Object.fromEntries(Object.keys(data).map((kind) => [kind, ""])) };
}

/**
 * Track the cells that are queued to run, as by Run All. Returns a function from a cell's id to its requests' ids.
 * Also makes Jupyter's Interrupt stop a turn from the chat, unless one of the user's own cells is running.
 */
function watchQueue(link) {
  const { kernel } = link;
  const [waiting, unfinished] = [new Set(), new Set()]; // message ids
  const requests = new Map(); // message ids, by cell id
  const queued = (id) => requests.get(id)?.filter((request) => waiting.has(request)) ?? [];
  kernel.anyMessage.connect((_, { msg, direction }) => {
    if (direction === "recv") {
      waiting.delete(msg.parent_header.msg_id);
      if (msg.header.msg_type === "execute_reply") unfinished.delete(msg.parent_header.msg_id);
    } else if (msg.header.msg_type === "execute_request" && msg.metadata.cellId) {
      waiting.add(msg.header.msg_id);
      unfinished.add(msg.header.msg_id);
      requests.set(msg.metadata.cellId, [...queued(msg.metadata.cellId), msg.header.msg_id]);
    }
  });
  kernel.statusChanged.connect((_, status) =>
    status.endsWith("starting") && [waiting, unfinished].map((ids) => ids.clear())
  );

  const interrupt = kernel.interrupt.bind(kernel);
  kernel.interrupt = () => {
    const usersCellRuns = [...unfinished].some((request) => !waiting.has(request));
    if (!link.state.stoppable_chat || usersCellRuns) return interrupt();
    link.send(link.state.stoppable_chat, { kind: "stop", live: true });
    return Promise.resolve();
  };
  return queued;
}
