// Buttons beside the input box in which a %%agent cell asks for approval. A button only types into that box.

const SEARCH_TRIES = 40;
const SEARCH_PAUSE_MS = 50;

export function addAnswerButtons(kernel) {
  let question = null; // `prompt` and `buttons`, which ui/cell_output.py sends with the output that shows the question
  kernel.anyMessage.connect((_, { msg: { header, content } }) => {
    // The output and the request for input travel on different channels, so either may arrive first.
    const announced = content.transient?.ipy_agent_question;
    if (announced) question = announced;
    if (announced || (header.msg_type === "input_request" && content.prompt === question?.prompt)) {
      addOnceDrawn(question, SEARCH_TRIES);
    }
  });
}

function addOnceDrawn(question, tries) {
  const box = [...document.querySelectorAll(".jp-Stdin")].find((box) =>
    box.querySelector(".jp-Stdin-prompt").textContent.trim() === question.prompt.trim() &&
    !box.querySelector(".ipy-agent-answers")
  );
  if (box) addButtons(box, question.buttons);
  else if (tries) setTimeout(addOnceDrawn, SEARCH_PAUSE_MS, question, tries - 1);
}

function addButtons(box, buttons) {
  const input = box.querySelector("input");
  const row = Object.assign(document.createElement("div"), { className: "ipy-agent-answers" });
  for (const [label, line] of Object.entries(buttons)) {
    const button = Object.assign(document.createElement("button"), { textContent: label, type: "button" });
    button.addEventListener("click", () => {
      input.value = line;
      input.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", keyCode: 13, bubbles: true }));
    });
    row.append(button);
  }
  box.append(row);
  // JupyterLab keeps an answered box in the page for a moment. Its buttons must not pass for the next question's.
  input.addEventListener("keydown", (event) => event.key === "Enter" && row.replaceChildren());
  if (document.activeElement === input) row.scrollIntoView({ block: "nearest" });
}
