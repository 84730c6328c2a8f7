// Stands in for Microsoft's Jupyter extension, and keeps to what its source does: a request carries the cell's URI, a queued
// cell is read when its turn comes and skipped if it is gone, and messages for other requests are ignored. It has no widgets.
// It also lets a test act as the user, through VS Code's own commands.

const { spawn } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");
const vscode = require("vscode");

const { NotebookCellOutput: Output, NotebookCellOutputItem: Item } = vscode;
const kernels = new Map(); // by notebook
const runs = new Map(); // the promise of each notebook's latest run

function kernelOf(notebook) {
  if (!kernels.has(notebook)) {
    const command = [path.join(__dirname, "kernel_pipe.py"), notebook.uri.fsPath];
    const child = spawn(process.env.STAND_IN_PYTHON, command, { stdio: ["pipe", "pipe", "inherit"] });
    kernels.set(notebook, { child, lines: readline.createInterface(child.stdout)[Symbol.asyncIterator]() });
  }
  return kernels.get(notebook);
}

function itemsOf({ data }) {
  return Object.entries(data).sort(([one], [other]) => (one === "text/plain") - (other === "text/plain")).map(
    ([mime, value]) =>
      mime.endsWith("json") ? Item.json(value, mime) : new Item(Buffer.from(value, mime === "image/png" ? "base64" : "utf8"), mime),
  );
}

async function runCell(controller, cell) {
  const { child, lines } = kernelOf(cell.notebook);
  const execution = controller.createNotebookCellExecution(cell);
  const displays = new Map();
  let success = true;
  execution.start(Date.now());
  await execution.clearOutput();
  const metadata = { cellId: cell.document.uri.toString(), ...cell.metadata.metadata };
  child.stdin.write(`${JSON.stringify({ code: cell.document.getText(), metadata })}\n`);
  for (let content = {}, outputType; content.execution_state !== "idle";) {
    [outputType, content] = JSON.parse((await lines.next()).value);
    if (outputType === "execute_input") {
      execution.executionOrder = content.execution_count;
    } else if (outputType === "stream") {
      await execution.appendOutput(new Output([Item[content.name](content.text)], { outputType }));
    } else if (outputType === "error") {
      success = false;
      const item = Item.error({ name: content.ename, message: content.evalue, stack: content.traceback.join("\n") });
      await execution.appendOutput(new Output([item], { outputType }));
    } else if (outputType === "update_display_data" && displays.has(content.transient.display_id)) {
      await execution.replaceOutputItems(itemsOf(content), displays.get(content.transient.display_id));
    } else if (outputType === "display_data" || outputType === "execute_result") {
      const output = new Output(itemsOf(content), { outputType, executionCount: content.execution_count });
      displays.set(content.transient?.display_id, output);
      await execution.appendOutput(output);
    }
  }
  execution.end(success, Date.now());
  return success;
}

const actions = {
  async open(notebook) {
    await vscode.window.showNotebookDocument(notebook, { viewColumn: 1, preview: false });
    await vscode.commands.executeCommand("notebook.selectKernel", { id: "stand-in", extension: "tests.stand-in" });
    kernelOf(notebook);
  },
  run(notebook, { start, end }) {
    const ranges = [{ start, end: end ?? notebook.cellCount }];
    return vscode.commands.executeCommand("notebook.cell.execute", { ranges, document: notebook.uri });
  },
  runAll: (notebook) => vscode.commands.executeCommand("notebook.execute", notebook.uri),
  type(notebook, { index = notebook.cellCount, text, replaces = 0 }) {
    const edit = new vscode.WorkspaceEdit();
    const cell = new vscode.NotebookCellData(vscode.NotebookCellKind.Code, text, "python");
    edit.set(notebook.uri, [vscode.NotebookEdit.replaceCells(new vscode.NotebookRange(index, index + replaces), [cell])]);
    return vscode.workspace.applyEdit(edit);
  },
  async save(notebook) {
    await runs.get(notebook);
    await notebook.save();
  },
  look: (notebook) =>
    notebook.getCells().map((cell) => cell.outputs.flatMap((o) => o.items).map((i) => Buffer.from(i.data).toString()).join("")),
  reveal: (_, { index }) => vscode.window.activeNotebookEditor.revealRange(new vscode.NotebookRange(index, index + 1), 3),
};

exports.activate = () => {
  const controller = vscode.notebooks.createNotebookController("stand-in", "jupyter-notebook", "Python (stand-in)");
  controller.supportsExecutionOrder = true;
  controller.executeHandler = (cells, notebook) => {
    const run = Promise.resolve(runs.get(notebook)).then(async () => {
      for (const cell of cells) if (!cell.document.isClosed && !await runCell(controller, cell)) return;
    });
    runs.set(notebook, run);
    return run;
  };

  // A test writes N.order into the window's folder, and waits for N.done.
  const folder = `${vscode.workspace.workspaceFolders[0].uri.fsPath}.orders`;
  setInterval(() => {
    for (const name of fs.readdirSync(folder).filter((name) => name.endsWith(".order"))) {
      const order = path.join(folder, name);
      const { action, file, ...details } = JSON.parse(fs.readFileSync(order));
      fs.rmSync(order);
      Promise.resolve(vscode.workspace.openNotebookDocument(vscode.Uri.file(file)))
        .then((notebook) => actions[action](notebook, details))
        .then((value) => ({ value }), (error) => ({ error: error.stack }))
        .then((result) => {
          fs.writeFileSync(`${order}.part`, JSON.stringify(result));
          fs.renameSync(`${order}.part`, order.replace(/order$/, "done"));
        });
    }
  }, 50);
};
