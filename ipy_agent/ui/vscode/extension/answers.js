// Marking the agent's answers as out of date when cells have run. The check is JupyterLab's, in figures.js.

const vscode = require("vscode");
const { agentsMark, idsOf, sourceOf } = require("./cells.js");
const { toJson } = require("./outputs.js");

const hasNumber = (cell) => cell.executionSummary?.executionOrder;

/** Whether a change to a notebook ends a run, or removes a cell. The agent's runs arrive as replaced cells. */
exports.changesOutputs = ({ cellChanges, contentChanges }) =>
  cellChanges.some((change) => change.executionSummary?.success !== undefined) ||
  contentChanges.some((change) => [...change.addedCells, ...change.removedCells].some(hasNumber));

exports.markAnswers = async (notebook) => {
  const { nextMark, outOfDate, readOutputs } = await import("./figures.mjs");
  const ids = await idsOf(notebook);
  const cells = notebook.getCells();
  const toCheck = cells.map((cell, index) => {
    let known = null;
    const shown = () => known ??= readOutputs(cell.outputs.map((output) => toJson(output, true)));
    const { executionOrder, success } = cell.executionSummary ?? {};
    return {
      id: ids[index],
      ours: agentsMark(cell),
      code: () => (cell.kind === vscode.NotebookCellKind.Code ? sourceOf(cell) : ""),
      numbers: () => shown().numbers,
      // A cell that has just started has its number, and no outputs yet.
      hasRun: () => executionOrder && (cell.outputs.length || success) && !shown().hasFailed,
    };
  });

  const edit = new vscode.WorkspaceEdit();
  for (const cell of cells.filter((cell) => cell.kind === vscode.NotebookCellKind.Markup)) {
    const check = (figures, before) => outOfDate(figures, toCheck, before, ids[cell.index]);
    const next = nextMark(agentsMark(cell), sourceOf(cell), check);
    if (!next?.ours) continue;
    const lines = next.present.split("\n").length - 1;
    const metadata = { ...cell.metadata, metadata: { ...cell.metadata.metadata, ipy_agent: next.ours } };
    edit.replace(cell.document.uri, new vscode.Range(0, 0, lines, 0), next.line);
    edit.set(notebook.uri, [vscode.NotebookEdit.updateCellMetadata(cell.index, metadata)]);
  }
  if (edit.size) await vscode.workspace.applyEdit(edit);
};
