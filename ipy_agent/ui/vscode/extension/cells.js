// Reading and changing a notebook's cells, as the kernel asks. `read` and `put` mean what they do in JupyterLab's cells.js.

const crypto = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const vscode = require("vscode");
const { toEditor, toJson } = require("./outputs.js");

const { NotebookCellKind: Kind, NotebookEdit, NotebookRange } = vscode;
const MAX_IDS_ABOVE = 20;
const ID_WAIT_MS = 3000; // less than GLANCE_SECONDS in notebook/vscode.py
const SHOWS_THE_CHAT = /^\s*%agent\s+\/panel\s*$|\.panel\(\)\s*$/m;

const ids = new WeakMap(); // by cell

const jupyterNotebooks = () => vscode.workspace.notebookDocuments.filter((n) => n.notebookType === "jupyter-notebook");
const withUri = (uri) => jupyterNotebooks().find((notebook) => notebook.uri.toString() === uri);
const isSaved = (notebook) => ["file", "vscode-remote"].includes(notebook.uri.scheme);
const savesIds = ({ metadata }) => metadata.nbformat > 4 || metadata.nbformat_minor >= 5;
const editorOf = (notebook) => vscode.window.visibleNotebookEditors.find((editor) => editor.notebook === notebook);
const sourceOf = (cell) => cell.document.getText().replaceAll("\r\n", "\n");
const agentsMark = (cell) => cell?.metadata.metadata?.ipy_agent;

/** The notebook at `path`, or else the kernel's own. */
function notebookFor({ notebook, path }) {
  const found = path ? jupyterNotebooks().find((open) => isSaved(open) && open.uri.fsPath === path) : withUri(notebook);
  if (!found) throw new Error("The notebook is not open in VS Code any more.");
  return found;
}

/** The id of each cell. A pasted copy, or a cell of a notebook older than format 4.5, gets one that is not saved. */
async function idsOf(notebook) {
  // VS Code gives a cell its id a moment after adding it. Links to an id made up meanwhile would break on reopening.
  const awaitsId = (cell) => !ids.has(cell) && cell.metadata.id === undefined;
  const end = Date.now() + ID_WAIT_MS;
  while (savesIds(notebook) && notebook.getCells().some(awaitsId) && Date.now() < end) await sleep(10);

  const cells = notebook.getCells();
  const taken = new Set(cells.map((cell) => ids.get(cell)));
  return cells.map((cell) => {
    if (!ids.has(cell)) {
      const saved = cell.metadata.id ?? agentsMark(cell)?.id;
      ids.set(cell, typeof saved === "string" && !taken.has(saved) ? saved : crypto.randomBytes(4).toString("hex"));
      taken.add(ids.get(cell));
    }
    return ids.get(cell);
  });
}

Object.assign(exports, { agentsMark, idsOf, sourceOf });

/** Where this window has the `cell` with that URI, or else the `notebook`. It `matches` with that `source` or `id`. */
exports.find = async ({ cell: uri, source, notebook, id }) => {
  if (!uri) return withUri(notebook) && { matches: !id || (await idsOf(withUri(notebook))).includes(id) };
  const cell = jupyterNotebooks().flatMap((open) => open.getCells()).find((c) => c.document.uri.toString() === uri);
  return cell && {
    notebook: cell.notebook.uri.toString(),
    id: (await idsOf(cell.notebook))[cell.index],
    matches: sourceOf(cell).trim() === source.trim(),
  };
};

/** Describe the window as a turn begins. A turn from the chat adds its cells below the `active` one. */
exports.hello = async (request) => {
  const notebook = notebookFor(request);
  const all = await idsOf(notebook);
  const cells = notebook.getCells();
  const selected = (editorOf(notebook)?.selections ?? []).flatMap((range) => notebook.getCells(range))
    .filter((cell) => !SHOWS_THE_CHAT.test(sourceOf(cell)));
  let active = (selected.at(-1) ?? cells.findLast((cell) => sourceOf(cell).trim()))?.index;
  while (agentsMark(cells[active + 1])?.author === "agent") active += 1;
  return {
    path: notebook.uri.fsPath,
    is_saved: isSaved(notebook),
    others: jupyterNotebooks().filter((open) => open !== notebook && isSaved(open)).map((open) => open.uri.fsPath),
    ids: Object.fromEntries(cells.map((cell) => [cell.document.uri.toString(), all[cell.index]])),
    active: all[active],
    selected: selected.map((cell) => all[cell.index]),
  };
};

/** All cells. `outputs` is true, or lists the cells whose outputs are wanted whole. The rest are outlined. */
exports.read = async (request) => {
  const notebook = notebookFor(request);
  return (await idsOf(notebook)).map((id, index) => {
    const isWanted = request.outputs === true || request.outputs.some((start) => id.startsWith(start));
    return { ...cellJson(notebook.cellAt(index), isWanted), id, attachments: undefined };
  });
};

/**
 * Insert, change, `move` or (with no `cell`) delete a cell, if its source is `expected` (null: it is absent). It goes
 * below the first of `above` that exists. Returns what undo needs of the cell as it was.
 */
exports.put = async (request) => {
  const { id, expected, cell, above, move, show, may_run, is_run } = request;
  const { withoutMark } = await import("./figures.mjs");
  const notebook = notebookFor(request);
  const all = await idsOf(notebook);
  const index = all.indexOf(id);
  const present = index < 0 ? null : notebook.cellAt(index);
  if (!present && expected !== null) throw new Error(`Cell ${id} has been deleted.`);
  if (present && (expected === null || withoutMark(sourceOf(present)) !== withoutMark(expected))) {
    throw new Error(`Cell ${id} has been changed.`);
  }
  const guard = cell ? "editable" : "deletable";
  if (!move && !is_run && present?.metadata.metadata?.[guard] === false) {
    throw new Error(`The user has marked cell ${id} as not ${guard}.`);
  }
  const before = {
    cell: move ? { source: expected } : present && cellJson(present, true),
    above: all.slice(Math.max(index - MAX_IDS_ABOVE, 0), Math.max(index, 0)).reverse(),
  };

  // An extension that does not own the kernel sets outputs by replacing the cell. That also takes it out of Run All's
  // queue, which would otherwise run a new source that nobody has approved.
  const edit = new vscode.WorkspaceEdit();
  const isRunning = !request.path && id === request.running;
  const keepsCell = present && cell && !move && (isRunning || (may_run && !cell.outputs));
  const to = present && !move ? index : placeBelow(above, all.filter((other) => other !== id));
  if (keepsCell) {
    edit.replace(present.document.uri, new vscode.Range(0, 0, present.document.lineCount, 0), cell.source);
  } else {
    const data = cell ? [cellData(notebook, id, cell, present)] : [];
    edit.set(notebook.uri, replacement(index, to, data));
  }
  if (!await vscode.workspace.applyEdit(edit)) {
    throw new Error("VS Code refused the change. The notebook may be read-only, or was being edited. Read it again.");
  }
  if (cell && !keepsCell) keepId(notebook, id, to);
  if (cell && show) follow(notebook, to);
  return before;
};

/** The edits that take out the cell at `from`, unless that is negative, and leave `data` at `to`. */
function replacement(from, to, data) {
  if (from < 0) return [NotebookEdit.insertCells(to, data)];
  const old = new NotebookRange(from, from + 1);
  if (from === to) return [NotebookEdit.replaceCells(old, data)];
  // VS Code counts each edit's position in the notebook as it was before them all.
  if (from < to) return [NotebookEdit.insertCells(to + 1, data), NotebookEdit.deleteCells(old)];
  return [NotebookEdit.deleteCells(old), NotebookEdit.insertCells(to, data)];
}

/** A cell that is new to VS Code keeps its id, even if that is not saved with it. */
function keepId(notebook, id, index) {
  const added = notebook.getCells().filter((cell) => !ids.has(cell));
  const cell = added.find((cell) => cell.metadata.id === id) ?? added.find((cell) => cell.index === index);
  if (cell) ids.set(cell, id);
}

/** Scroll to a cell, unless the user has scrolled away from it. */
function follow(notebook, index) {
  const editor = editorOf(notebook);
  if (editor?.visibleRanges.some((range) => range.start <= index && index <= range.end + 1)) {
    editor.revealRange(new NotebookRange(index, index + 1));
  }
}

/** The index below the first of the ids `above` that is among `all`. With none given it is the top, else the end. */
function placeBelow(above, all) {
  const anchor = above.find((other) => all.includes(other));
  return anchor ? all.indexOf(anchor) + 1 : above.length ? all.length : 0;
}

function cellJson(cell, isWhole) {
  const { metadata = {}, attachments } = cell.metadata;
  const { languageId } = cell.document;
  const cell_type = cell.kind === Kind.Markup ? "markdown" : languageId === "raw" ? "raw" : "code";
  const json = { cell_type, source: sourceOf(cell), metadata, attachments, languageId };
  if (cell_type !== "code") return json;
  const outputs = cell.outputs.map((output) => toJson(output, isWhole));
  return { ...json, outputs, execution_count: cell.executionSummary?.executionOrder ?? null };
}

/** The cell that takes the place of `present`, if there is one, and keeps of it whatever `json` leaves out. */
function cellData(notebook, id, json, present) {
  const kind = present?.kind ?? (json.cell_type === "markdown" ? Kind.Markup : Kind.Code);
  const language = present?.document.languageId ?? json.languageId ?? json.cell_type.replace("code", "python");
  const data = new vscode.NotebookCellData(kind, json.source, language);
  const { trusted: _, ...metadata } = json.metadata ?? {}; // JupyterLab's mark, which it never saves
  data.metadata = { ...(present?.metadata ?? { metadata, attachments: json.attachments }) };
  if (savesIds(notebook)) data.metadata.id = id;
  if (kind === Kind.Markup) return data;
  if (json.outputs) {
    const count = json.execution_count;
    const success = !json.outputs.some((output) => output.output_type === "error");
    data.outputs = json.outputs.map(toEditor);
    data.executionSummary = count ? { executionOrder: count, success } : undefined;
  } else if (present) {
    data.outputs = present.outputs.map((output) => new vscode.NotebookCellOutput(output.items, output.metadata));
    data.executionSummary = present.executionSummary;
  }
  data.metadata.execution_count = data.executionSummary?.executionOrder ?? null;
  return data;
}
