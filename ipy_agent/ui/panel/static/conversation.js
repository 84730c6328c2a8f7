// The scrolling middle of the panel: the conversation's entries, the open question, and the welcome of an empty chat.

import { button, icon, iconButton, make } from "./dom.js";

const NEAR_THE_END = 40; // pixels. Within this of the bottom, the log keeps scrolling as it grows.
const APPROVE_DELAY_MS = 400; // so that a double click cannot approve the next question unread
const KEY_PROVIDERS = { anthropic: "Anthropic", openai: "OpenAI", gemini: "Gemini", groq: "Groq" };

/**
 * The entries that the kernel has rendered, between the elements `above` and `below`.
 * `page` has `typeset(node)` and, where cells can be added, `insertCell(source)`.
 */
export function createLog(page, above, below) {
  const entries = new Map();
  const list = make(".entries", { role: "log", "aria-label": "Conversation" });
  const trimmed = make("small", {}, "The oldest messages have left the screen. The conversation still has them.");
  const content = make(".content", {}, above, trimmed, list, ...below);
  const scroller = make(".scroller", { tabindex: "0", role: "group", "aria-label": "Scrolling area" }, content);
  const jump = iconButton("down", "Jump to the latest", toEnd);
  let following = true;
  let lastTop = 0;

  function toEnd() {
    following = jump.hidden = true;
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
  }

  scroller.addEventListener("scroll", () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END) following = true;
    else if (scrollTop < lastTop) following = false;
    lastTop = scrollTop;
    jump.hidden = following;
  }, { passive: true });
  const resized = new ResizeObserver(() => following && toEnd());
  resized.observe(content);
  resized.observe(scroller);
  jump.hidden = true;

  list.addEventListener("click", ({ target }) => {
    const details = target.closest("summary")?.parentElement;
    if (!details) return;
    details.closest(".ipa-entry").dataset.unfolded = !details.open; // `put` restores this when it redraws the entry.
    following = false;
    requestAnimationFrame(() => scroller.dispatchEvent(new Event("scroll")));
  });

  function put(id, html) {
    if (!entries.has(id)) entries.set(id, { node: list.appendChild(make(".entry")) });
    const entry = entries.get(id);
    const { node } = entry;
    const hadFocus = node.contains(document.activeElement);
    node.innerHTML = entry.html = html;
    const details = node.querySelector("details");
    if (details && node.dataset.unfolded) details.open = node.dataset.unfolded === "true";
    if (hadFocus) node.querySelector("summary")?.focus({ preventScroll: true });
    for (const block of node.querySelectorAll(".ipa-answer .highlight")) block.prepend(codeButtons(block, page));
    for (const output of node.querySelectorAll(".ipa-running .ipa-output")) output.scrollTop = output.scrollHeight;
    if (node.querySelector(".mathjax_process")) page.typeset(node);
  }

  function drop(id) {
    entries.get(id)?.node.remove();
    entries.delete(id);
  }

  function replace(all) {
    // A page that loads in mid-turn gets the newest entries first. They are dropped, so that the order is right.
    if (![...entries.keys()].every((id, index) => all[index]?.[0] === id)) [...entries.keys()].forEach(drop);
    for (const [id, html] of all) if (entries.get(id)?.html !== html) put(id, html);
  }

  return {
    element: make(".log", {}, scroller, jump),
    put,
    drop,
    replace,
    toEnd,
    restoreScroll: () => following ? toEnd() : scroller.scrollTo(0, lastTop),
    update(state) {
      list.setAttribute("aria-busy", Boolean(state.busy));
      trimmed.hidden = !state.trimmed;
    },
    html: () => [...entries.values()].map((entry) => entry.html).join("\n"),
  };
}

function codeButtons(block, page) {
  const code = block.querySelector("pre");
  const action = (label, done, act) => {
    const element = button(".quiet", label, async () => {
      await act(code.textContent);
      element.textContent = done;
      setTimeout(() => element.textContent = label, 1500);
    });
    return element;
  };
  const copy = (text) => {
    if (navigator.clipboard) return navigator.clipboard.writeText(text);
    getSelection().selectAllChildren(code); // A page served over plain HTTP has no clipboard.
    document.execCommand("copy");
  };
  const insert = page.insertCell && action("Insert as cell", "Inserted", page.insertCell);
  return make(".code-buttons", {}, action("Copy", "Copied", copy), insert);
}

/** The card that asks for approval, or for a key. */
export function createQuestion(send, focusTextBox) {
  const element = make(".question", { role: "group", "aria-label": "The agent asks" });
  let shownId = null;

  function approvalControls(question, answer) {
    const instead = make("input.field", {
      "aria-label": "What to do instead",
      placeholder: "Or say what to do instead",
      onkeydown(event) {
        if (event.key === "Enter" && !event.isComposing && instead.value.trim()) answer("decline", instead.value);
      },
    });
    const scope = question.always.replaceAll("`", "");
    const tooltip = `Allow ${scope} from now on, in this kernel`;
    const approve = button(".button.primary", "Approve", () => answer("approve"));
    const always = question.always && button(".button", "Always", () => answer("always"), tooltip);
    for (const choice of [approve, always].filter(Boolean)) {
      choice.disabled = true;
      setTimeout(() => choice.disabled = false, APPROVE_DELAY_MS);
    }
    const decline = button(".button", "Decline", () => answer("decline", instead.value));
    const hint = always && make("small.covers", {}, `Always covers ${scope}`);
    return [make(".choices", {}, approve, always, decline, hint), ...question.takes_advice ? [instead] : []];
  }

  function keyControls(answer) {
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
    if ((question?.id ?? null) === shownId) return;
    shownId = question?.id ?? null;
    if (element.contains(document.activeElement)) focusTextBox();
    element.replaceChildren();
    if (!question) return;
    const answer = (choice, text = "") => {
      send({ kind: "answer", id: question.id, choice, text });
      focusTextBox();
    };
    const body = make("", { role: "alert" });
    body.innerHTML = question.html;
    const controls = question.secret ? keyControls(answer) : approvalControls(question, answer);
    element.append(body, make(".reply", {}, ...controls));
    if (question.secret && hasFocus) element.querySelector("input").focus();
  }

  return { element, update };
}

/** What an empty chat shows: prompts that fit the data or, if no model can be used, ways to set a key. */
export function createWelcome(say) {
  const element = make(".welcome");
  const offer = (label, text) => button(".offer", label, () => say(text));
  let shown = "";

  const greeting = (suggestions) => [
    icon("spark"),
    make("h2", {}, "What shall we look at?"),
    make("p", {}, "The agent works in this kernel, with your variables, and leaves ordinary cells behind."),
    ...suggestions.map((prompt) => offer(prompt, prompt)),
  ];

  function keyHelp(problem) {
    const pieces = problem.split("`"); // Every second piece is code.
    return [
      make("h2", {}, "Connect a model"),
      ...Object.entries(KEY_PROVIDERS).map(([name, label]) => offer(`Set a key for ${label}`, `/setkey ${name}`)),
      make("p.problem", {}, ...pieces.map((piece, index) => index % 2 ? make("code", {}, piece) : piece)),
    ];
  }

  function update({ fresh, problem, question, suggestions = [] }) {
    element.hidden = Boolean(question) || (!fresh && !problem);
    const wanted = JSON.stringify([problem, suggestions]);
    if (wanted === shown) return;
    shown = wanted;
    element.replaceChildren(...problem ? keyHelp(problem) : greeting(suggestions));
  }

  return { element, update };
}
