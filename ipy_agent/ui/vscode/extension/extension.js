// The extension's entry point. It serves the requests of notebook/vscode.py, and marks answers that are out of date.

const vscode = require("vscode");
const { changesOutputs, markAnswers } = require("./answers.js");
const cells = require("./cells.js");
const { listen } = require("./link.js");
const { ask, input } = require("./questions.js");

exports.activate = async (context) => {
  let focused = vscode.window.state.focused ? Date.now() : 0;
  let lastChange = Promise.resolve();

  /** A change checks a cell and then edits it, so no other request may come between the two. */
  const inOrder = (operation) => (request, abandoned) => {
    const result = lastChange.then(() => abandoned.aborted || operation(request));
    lastChange = result.catch(() => {});
    return result;
  };

  context.subscriptions.push(
    vscode.window.onDidChangeWindowState((state) => state.focused && (focused = Date.now())),
    vscode.workspace.onDidChangeNotebookDocument((change) => {
      if (changesOutputs(change)) inOrder(markAnswers)(change.notebook, { aborted: false }).catch(console.error);
    }),
    await listen({
      async find(request) {
        const place = await cells.find(request);
        return place && { ...place, focused };
      },
      hello: inOrder(cells.hello),
      read: inOrder(cells.read),
      put: inOrder(cells.put),
      ask: (request, abandoned) => ask(context.extensionUri, request, abandoned),
      input,
    }),
  );
};
