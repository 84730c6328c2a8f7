// The open notebooks, each with its views and its link to a kernel, and keeping a turn's unsaved work across a reload.

import { operations } from "./cells.js";
import { Link } from "./link.js";
import { Prompts } from "./prompts.js";
import { hasChosenACell } from "./scrolling.js";

/** One document, however many views show it. */
class Notebook {
  link = null; // while it has a kernel
  prompts = null; // likewise
  hasUnsavedTurn = false;

  constructor(context, tracker) {
    Object.assign(this, { context, tracker });
  }

  get name() {
    return this.context.path.split("/").pop();
  }

  /** JupyterLab's NotebookPanels. */
  get views() {
    return this.tracker.filter((view) => view.context === this.context && !view.isDisposed);
  }

  /** The view that the user is in, or else one that they can see. */
  get view() {
    const { views } = this;
    const visible = views.filter((view) => view.isVisible);
    return visible.find((view) => view === this.tracker.currentWidget) ?? visible[0] ?? views[0];
  }
}

export class Notebooks {
  outputs = new Set(); // our outputs in cells, each with a `refresh()`
  #all = new Map(); // by context
  #observers = [];
  #isDue = false;

  /** `acrossTabs` comes from tabs.js. */
  constructor(tracker, serverRoot, acrossTabs) {
    Object.assign(this, { tracker, serverRoot, acrossTabs });
    tracker.currentChanged.connect(this.changed);
    addEventListener("pagehide", () => this.all.forEach(keepUnsaved));
  }

  get all() {
    return [...this.#all.values()];
  }

  /** The notebook that the user was last in. */
  get front() {
    return this.#all.get(this.tracker.currentWidget?.context);
  }

  /** `observer` brings a part of the page up to date. It is called soon after anything has changed. */
  observe(observer) {
    this.#observers.push(observer);
  }

  changed = () => {
    if (this.#isDue) return;
    this.#isDue = true;
    queueMicrotask(() => {
      this.#isDue = false;
      this.outputs.forEach((output) => output.refresh());
      this.#observers.forEach((observer) => observer());
    });
  };

  /** Returns the view's notebook. */
  add(view) {
    const { context } = view;
    const notebook = this.#all.get(context) ?? this.#open(context);
    // A running prompt's output may have been reaching the notebook through this view.
    view.disposed.connect(() => queueMicrotask(() => notebook.views.length && notebook.link?.greet()));
    view.disposed.connect(this.changed);
    return notebook;
  }

  #open(context) {
    const notebook = new Notebook(context, this.tracker);
    const ready = context.ready.then(() => restoreUnsaved(notebook));
    const attach = () => {
      const kernel = context.sessionContext.session?.kernel;
      if (kernel === notebook.link?.kernel) return;
      notebook.link = notebook.prompts = null;
      if (kernel) {
        const link = notebook.link = new Link(kernel, context, { changed: this.changed, lost: () => prompts.lost() });
        const prompts = notebook.prompts = new Prompts(notebook, link);
        const offered = operations(this.tracker, notebook, this.serverRoot);
        ready.then(() => link.serve(this.acrossTabs(offered)));
      }
      this.changed();
    };
    this.#all.set(context, notebook);
    context.sessionContext.kernelChanged.connect(attach);
    context.pathChanged.connect(this.changed);
    context.saveState.connect((_, state) => state === "completed" && (notebook.hasUnsavedTurn = context.model.dirty));
    context.disposed.connect(() => {
      this.#all.delete(context);
      this.changed();
    });
    attach();
    return notebook;
  }
}

const unsavedKey = ({ context }) => `ipy-agent:unsaved:${context.path}`;

/**
 * A reload brings back the notebook as last saved, while the kernel keeps what the turn did. So the cells, with what the
 * user has typed in them, wait in the tab's storage. That holds about 5 MB, so outputs are dropped if they must be.
 */
function keepUnsaved(notebook) {
  const { model, contentsModel, isReady } = notebook.context;
  const hasTurn = notebook.hasUnsavedTurn || notebook.prompts?.isBusy || notebook.link?.state.busy_chat;
  if (!isReady || model.collaborative || !model.dirty || !hasTurn) return;
  const cells = [...model.cells].map((cell) => ({ ...cell.toJSON(), id: cell.id }));
  const active = notebook.view?.content.activeCellIndex;
  const outputsOfAgent = cells.map((cell) => (cell.metadata.ipy_agent ? cell : { ...cell, outputs: undefined }));
  for (const kept of [cells, outputsOfAgent, cells.map((cell) => ({ ...cell, outputs: undefined }))]) {
    try {
      return sessionStorage.setItem(
        unsavedKey(notebook),
        JSON.stringify({ saved: contentsModel.last_modified, kept, active }),
      );
    } catch {
      // This copy is too large for the storage. The next one is smaller.
    }
  }
}

function restoreUnsaved(notebook) {
  const { model, contentsModel } = notebook.context;
  const { saved, kept, active } = JSON.parse(sessionStorage.getItem(unsavedKey(notebook))) ?? {};
  sessionStorage.removeItem(unsavedKey(notebook));
  if (!kept || saved !== contentsModel?.last_modified) return; // The file has changed since, and is the newer.
  const onDisk = new Map([...model.cells].map((cell) => [cell.id, cell.toJSON()]));
  const cells = kept.map((cell) => {
    if (cell.cell_type !== "code" || cell.outputs) return cell;
    const old = onDisk.get(cell.id);
    if (old?.outputs && old.execution_count === cell.execution_count) {
      return { ...cell, outputs: old.outputs, metadata: { ...cell.metadata, trusted: old.metadata.trusted } };
    }
    return { ...cell, outputs: [] };
  });
  const shared = model.sharedModel;
  const isSame = (one, other) => one.id === other?.id && one.cell_type === other.cell_type && !one.attachments;
  cells.forEach((cell, index) => {
    // The cells that are in their place are kept, since JupyterLab may be in the middle of drawing them.
    const at = shared.cells.findIndex((other) => other.getId() === cell.id);
    if (at === index && isSame(cell, { ...onDisk.get(cell.id), id: cell.id })) return refill(model.cells.get(at), cell);
    if (at >= 0) shared.deleteCell(at);
    shared.insertCell(index, cell);
  });
  shared.deleteCellRange(cells.length, shared.cells.length);
  shared.clearUndoHistory();
  if (notebook.view) selectOnceDrawn(notebook.view, active);
  model.dirty = notebook.hasUnsavedTurn = true;
}

/** If the selected cell is not drawn yet, JupyterLab takes the keyboard when it is, wherever the user is typing by then. */
async function selectOnceDrawn(view, index) {
  const cell = view.content.widgets[index];
  await cell?.ready;
  if (cell && !cell.isDisposed && !hasChosenACell(view)) {
    view.content.activeCellIndex = view.content.widgets.indexOf(cell);
  }
}

function refill(model, cell) {
  if (JSON.stringify({ ...model.toJSON(), id: cell.id }) === JSON.stringify(cell)) return;
  model.sharedModel.setSource(cell.source);
  model.outputs?.clear();
  model.sharedModel.setMetadata(cell.metadata);
  if (!model.outputs) return;
  model.trusted = Boolean(cell.metadata.trusted);
  model.outputs.fromJSON(cell.outputs);
  model.executionCount = cell.execution_count;
}
