// The card that asks for approval, or for a key. A cell's turn and the chat's share it. ui/question_card.py fills it.

import { button, make } from "./dom.js";

const APPROVE_DELAY_MS = 400; // so that a double click cannot approve the next question unread
const UNSENT_ANSWER = "ipy-agent:answer";

/**
 * `send(answer)` goes to the kernel, and `leave()` gives the keyboard back. With our extension, `showCell(id)` scrolls
 * to a cell, and `shortcut` names the keys that reach the card.
 */
export function createCard(question, { send, leave, showCell, shortcut }) {
  const element = make(".question", {
    role: "group",
    "aria-label": "The agent asks",
    onkeydown(event) {
      if (event.key !== "Escape") return;
      event.preventDefault();
      leave();
    },
  });

  function answer(choice, details = {}) {
    if (!element.isConnected) return;
    send({ kind: "answer", id: question.id, choice, ...details });
    if (element.contains(document.activeElement)) leave();
  }

  const { parts, first } = question.secret
    ? keyParts(question, answer)
    : approvalParts(question, answer, showCell, shortcut);
  first.dataset.first = "";
  element.append(...parts);
  return {
    element,
    focus: () => (first.disabled ? element.querySelector(".ipa-rows") : first).focus(),
    remove() {
      if (element.contains(document.activeElement)) leave();
      element.remove();
    },
  };
}

/** An answer gives the keyboard back, and the key must not then add a line where it has gone. */
function onEnter(act) {
  return (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    act();
  };
}

function keyParts(question, answer) {
  const save = () => answer("approve", { text: key.value });
  const key = make("input.field", {
    type: "password",
    autocomplete: "off",
    "aria-label": question.asks_for,
    placeholder: question.asks_for,
    onkeydown: onEnter(save),
  });
  const buttons = [button(".button.primary", "Save", save), button(".button", "Cancel", () => answer("decline"))];
  const choices = make(".choices", {}, ...buttons, make("small", {}, "It is never kept in the notebook"));
  return { parts: [make(".asked", { role: "alert" }, question.title), make(".reply", {}, key, choices)], first: key };
}

function approvalParts(question, answer, showCell, shortcut) {
  // What the user has ticked and typed outlasts a reload.
  const stored = JSON.parse(sessionStorage.getItem(UNSENT_ANSWER));
  const draft = stored?.id === question.id ? stored : { id: question.id, left_out: [], amended: {}, text: "" };
  const asked = question.rows.filter((row) => !row.remark).length;
  let isArmed = false;

  const instead = make("input.field", {
    "aria-label": "What to do instead",
    placeholder: "Or say what to do instead",
    value: draft.text,
    oninput: () => change({ text: instead.value }),
    onkeydown: onEnter(() => instead.value.trim() && decline.click()),
  });
  const approving = (classes, label, choice, title) =>
    button(classes, label, () => answer(choice, { left_out: draft.left_out, amended: draft.amended }), title);
  const scope = question.always.replaceAll("`", "");
  const approve = approving(".button.primary", "Approve", "approve");
  const lasting = !scope ? [] : [
    approving(".button", "For the rest of this turn", "turn", `Approve, and allow ${scope} until this turn ends`),
    approving(".button", "Always", "always", `Approve, and allow ${scope} from now on, in this kernel`),
  ];
  const decline = button(".button", "Decline", () => answer("decline", { text: instead.value }));

  function change(changes) {
    Object.assign(draft, changes);
    if (changes) sessionStorage.setItem(UNSENT_ANSWER, JSON.stringify(draft));
    const chosen = asked - draft.left_out.length;
    approve.textContent = asked === 1 ? "Approve" : chosen === asked ? "Approve all" : `Approve ${chosen} of ${asked}`;
    // Words in the field decline. An approval would drop them unread.
    for (const choice of [approve, ...lasting]) choice.disabled = !isArmed || !chosen || Boolean(draft.text.trim());
    decline.classList.toggle("ipa-primary", Boolean(draft.text.trim()));
  }

  function rowOf(row, index) {
    const title = make("span.step", {}, question.rows.length > 1 && `${index + 1}. `, row.title);
    if (row.remark) return make("li.unasked", {}, make(".row-head", {}, title, make("small", {}, row.remark)));
    const tick = asked > 1 && make("input", {
      type: "checkbox",
      ...(!draft.left_out.includes(index) && { checked: "" }),
      onchange: () =>
        change({ left_out: [...draft.left_out.filter((other) => other !== index), ...tick.checked ? [] : [index]] }),
    });
    const code = make(".code");
    code.innerHTML = row.html;
    title.classList.toggle("ipa-repeats", row.title_repeats_code);
    const editor = make("textarea.editor", {
      "aria-label": `Code of step ${index + 1}`,
      spellcheck: "false",
      oninput() {
        const { [index]: _, ...others } = draft.amended;
        // A text box turns every line end into \n, which alone is no edit.
        const isSame = editor.value === row.editable.replace(/\r\n?/g, "\n");
        change({ amended: isSame ? others : { ...others, [index]: editor.value } });
      },
    });
    const setEditing = (editing) => {
      if (editing) editor.value = draft.amended[index] ?? row.editable;
      editor.rows = Math.min(editor.value.split("\n").length + 1, 20);
      [editor.hidden, code.hidden, edit.textContent] = [!editing, editing, editing ? "Drop my edit" : "Edit"];
    };
    const edit = button(".quiet", "Edit", () => {
      const { [index]: _, ...others } = draft.amended;
      change({ amended: others });
      setEditing(editor.hidden);
      if (!editor.hidden) editor.focus();
    });
    setEditing(index in draft.amended);
    const show = row.cell && showCell && button(".quiet", "Show cell", () => showCell(row.cell));
    const head = make(
      ".row-head",
      {},
      make(tick ? "label" : "span", {}, tick, title),
      show,
      row.editable !== null && edit,
    );
    return make("li", {}, head, row.warning && make(".warning", {}, `⚠ ${row.warning}`), code, editor);
  }

  const rows = make("ol.rows", { tabindex: "0", "aria-label": "What would run" }, ...question.rows.map(rowOf));
  const hints = [
    scope && `“This turn” and “Always” cover ${scope}.`,
    shortcut && `${shortcut} brings the keyboard here.`,
  ];
  const choices = make(".choices", {}, approve, ...lasting, decline, question.takes_advice && instead);
  const reply = make(".reply", {}, choices, make("small", {}, hints.filter(Boolean).join(" ")));
  const heading = make(question.rows.length > 1 ? ".asked" : ".sr-only", { role: "alert" }, question.title);
  change();
  setTimeout(() => {
    isArmed = true;
    change();
    if (document.activeElement === rows && !approve.disabled) approve.focus();
  }, APPROVE_DELAY_MS);
  return { parts: [heading, rows, reply], first: approve };
}
