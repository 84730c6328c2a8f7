// Asking the user: the agent's question as a card beside the notebook, and input() as a box.

const path = require("node:path");
const vscode = require("vscode");

/** Resolves to the card's answer, or to null if its tab is closed. The tab closes when the kernel stops waiting. */
exports.ask = (extensionUri, { question, notebook }, abandoned) => {
  const title = `Agent asks: ${path.posix.basename(vscode.Uri.parse(notebook).path)}`;
  // Only a key's field takes the keyboard, lest the key be pasted into a cell. Someone typing must approve nothing.
  const place = { viewColumn: vscode.ViewColumn.Beside, preserveFocus: !question.secret };
  const options = { enableScripts: true, retainContextWhenHidden: true, localResourceRoots: [extensionUri] };
  const panel = vscode.window.createWebviewPanel("ipy-agent.question", title, place, options);
  const { webview } = panel;
  const [url, own] = [(name) => webview.asWebviewUri(vscode.Uri.joinPath(extensionUri, name)), webview.cspSource];
  abandoned.addEventListener("abort", () => panel.dispose());
  return new Promise((resolve) => {
    panel.onDidDispose(() => resolve(null));
    webview.onDidReceiveMessage((message) => {
      if (message.kind === "ready") return webview.postMessage(question);
      resolve(message);
      panel.dispose();
    });
    webview.html = `<!DOCTYPE html>
      <meta charset="utf-8">
      <meta http-equiv="Content-Security-Policy"
        content="default-src 'none'; script-src ${own}; style-src ${own} 'unsafe-inline'">
      <link rel="stylesheet" href="${url("chat/base.css")}">
      <link rel="stylesheet" href="${url("chat/question.css")}">
      <style>.ipa-question { max-height: calc(100vh - 24px); margin-top: 12px } code { background: none }</style>
      <body><main class="ipa-ui"></main><script type="module" src="${url("card.js")}"></script></body>`;
  });
};

exports.input = async ({ prompt, password }, abandoned) => {
  const box = new vscode.CancellationTokenSource();
  abandoned.addEventListener("abort", () => box.cancel());
  return await vscode.window.showInputBox({ prompt, password, ignoreFocusOut: true }, box.token) ?? "";
};
