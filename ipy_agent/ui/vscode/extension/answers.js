// Marking the agent's answers as out of date when cells have run. The check is JupyterLab's, in figures.js.

const vscode = require("vscode");
const { agentsMark, idsOf, sourceOf } = require("./cells.js");
const { toJson } = require("./outputs.js");

/** Whether a change to a notebook ends a run. The agent's runs and undo arrive as replaced cells. */
exports.endsARun = ({ cellChanges, contentChanges }) =>
  cellChanges.some((change) => change.executionSummary?.success !== undefined) ||
  contentChanges.some((change) => change.addedCells.some((cell) => cell.executionSummary?.executionOrder));

exports.markAnswers = async (notebook) => {
  const { nextMark, numbersIn, outOfDate, shownText } = await import("./figures.mjs");
  const [cells, ids, known] = [notebook.getCells(), idsOf(notebook), new Map()];

  function numbersOf(id) {
    const cell = cells[ids.indexOf(id)];
    // A cell that has just started has its number, and no outputs yet.
    if (!cell?.executionSummary?.executionOrder || !(cell.outputs.length || cell.executionSummary.success)) return null;
    if (!known.has(id)) known.set(id, numbersIn(shownText(cell.outputs.map((output) => toJson(output, true)))));
    return known.get(id);
  }

  const edit = new vscode.WorkspaceEdit();
  for (const cell of cells.filter((cell) => cell.kind === vscode.NotebookCellKind.Markup)) {
    const next = nextMark(agentsMark(cell), sourceOf(cell), (figures, before) => outOfDate(figures, numbersOf, before));
    if (!next?.ours) continue;
    const lines = next.present.split("\n").length - 1;
    const metadata = { ...cell.metadata, metadata: { ...cell.metadata.metadata, ipy_agent: next.ours } };
    edit.replace(cell.document.uri, new vscode.Range(0, 0, lines, 0), next.line);
    edit.set(notebook.uri, [vscode.NotebookEdit.updateCellMetadata(cell.index, metadata)]);
  }
  if (edit.size) await vscode.workspace.applyEdit(edit);
};
