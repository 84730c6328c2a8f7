// The card that asks for approval, or for a key.

import { button, make } from "./dom.js";

const SETTLE_MS = 400; // so that a double click cannot approve the next question unread

export function createQuestion(send, done) {
  const element = make(".question", { role: "group", "aria-label": "The agent asks" });
  let shown = null;

  function approval(question, answer) {
    const instead = make("input.field", {
      "aria-label": "What to do instead",
      placeholder: "Or say what to do instead",
      onkeydown(event) {
        if (event.key === "Enter" && !event.isComposing && instead.value.trim()) answer("decline", instead.value);
      },
    });
    const covers = `Allow ${question.always.replaceAll("`", "")} from now on, in this kernel`;
    const approve = button(".button.primary", "Approve", () => answer("approve"));
    const always = question.always && button(".button", "Always", () => answer("always"), covers);
    for (const choice of [approve, always].filter(Boolean)) {
      choice.disabled = true;
      setTimeout(() => choice.disabled = false, SETTLE_MS);
    }
    const decline = button(".button", "Decline", () => answer("decline", instead.value));
    const hint = always && make("small.covers", {}, `Always covers ${question.always.replaceAll("`", "")}`);
    return [make(".choices", {}, approve, always, decline, hint), ...question.takes_advice ? [instead] : []];
  }

  function secret(answer) {
    const key = make("input.field", {
      type: "password",
      autocomplete: "off",
      "aria-label": "API key",
      placeholder: "Paste the key",
      onkeydown: (event) => event.key === "Enter" && answer("approve", key.value),
    });
    const save = button(".button.primary", "Save", () => answer("approve", key.value));
    const cancel = button(".button", "Cancel", () => answer("decline"));
    return [key, make(".choices", {}, save, cancel, make("small.covers", {}, "It is never kept in the notebook"))];
  }

  function update({ question }, hasFocus) {
    element.hidden = !question;
    if ((question?.id ?? null) === shown) return;
    shown = question?.id ?? null;
    if (element.contains(document.activeElement)) done();
    element.replaceChildren();
    if (!question) return;
    const answer = (choice, text = "") => {
      send({ kind: "answer", id: question.id, choice, text });
      done();
    };
    const body = make(".subject", { role: "alert" });
    body.innerHTML = question.html;
    element.append(body, make(".reply", {}, ...question.secret ? secret(answer) : approval(question, answer)));
    if (question.secret && hasFocus) element.querySelector("input").focus();
  }

  return { element, update };
}
