// Buttons beside the box in which the magic asks for approval. They only type into that box.

const QUESTION = "Allow? [y]es, [n]o";

export function addAnswerButtons(kernel) {
  kernel.anyMessage.connect((_, { msg }) => {
    if (msg.header.msg_type === "input_request" && msg.content.prompt.startsWith(QUESTION)) decorate(40);
  });
}

function decorate(tries) {
  const prompt = [...document.querySelectorAll(".jp-Stdin-prompt")].find(
    (node) => node.textContent.startsWith(QUESTION) && !node.closest(".jp-Stdin").querySelector(".ipy-agent-answers"),
  );
  if (!prompt) {
    if (tries) setTimeout(decorate, 50, tries - 1);
    return;
  }
  const box = prompt.closest(".jp-Stdin");
  const input = box.querySelector("input");
  const row = Object.assign(document.createElement("div"), { className: "ipy-agent-answers" });
  const answers = { Approve: "y", ...(prompt.textContent.includes("[a]lways") && { Always: "a" }), Decline: "n" };
  for (const [label, answer] of Object.entries(answers)) {
    const button = Object.assign(document.createElement("button"), { textContent: label, type: "button" });
    button.addEventListener("click", () => {
      input.value = answer;
      input.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", keyCode: 13, bubbles: true }));
    });
    row.append(button);
  }
  box.append(row);
  // JupyterLab keeps an answered box for a moment, unseen. Its buttons must not look like the next question's.
  input.addEventListener("keydown", (event) => event.key === "Enter" && row.replaceChildren());
  if (document.activeElement === input) row.scrollIntoView({ block: "nearest" });
}
