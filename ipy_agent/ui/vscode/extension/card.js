// Runs in the question's tab. `ipy-agent setup --vscode` packs chat/ from the JupyterLab extension.

import { createCard } from "./chat/question.js";

const editor = acquireVsCodeApi();

addEventListener("message", ({ data: question }) => {
  const card = createCard(question, { send: (answer) => editor.postMessage(answer), leave() {} });
  document.querySelector("main").replaceChildren(card.element);
  if (question.secret) card.focus();
}, { once: true });
editor.postMessage({ kind: "ready" });
