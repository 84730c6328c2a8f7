// The text box with its Send and Stop buttons, the queued messages above it, and the completions for `/` and `@`.

import { iconButton, make } from "./dom.js";

const SETS_KEY = /^(%agent )?(--\S+ \S+ )*\/set\W?k/; // /setkey, even misspelt. Such a line is never recalled.
const MAX_RECALLED = 200;
const COMMAND_BEGUN = /^\/[a-z]*$/;
const MENTION_BEGUN = /(?<![\p{L}\p{N}_@/])@(?:"([^"\n]*)|([\p{L}\p{N}_~./-]*))$/u;
const PAUSE_MS = 60; // in typing, before the kernel is asked for completions

/** `send` passes any message to the kernel, and `say` sends a prompt or a command. */
export function createComposer(state, send, say) {
  const box = make("textarea.box", { "aria-label": "Message", rows: "1" });
  const completer = createCompleter(box, send, () => state.commands ?? []);
  const queue = make("ul.queue", { "aria-label": "Queued" });
  const refusal = make("p.refusal", { role: "alert" });
  const sendButton = iconButton("send", "Send", submit, "Send (Enter)");
  const stopButton = iconButton("stop", "Stop", stop);
  const sent = []; // newest first
  let recalled = 0; // how many messages back the Up key has gone
  let draft = ""; // what the box held before that

  function focus() {
    box.focus({ preventScroll: true });
  }

  function stop() {
    send({ kind: "stop" });
    focus();
  }

  function fitToText() {
    sendButton.classList.toggle("ipa-idle", !box.value);
    if (CSS.supports("field-sizing", "content")) return;
    box.style.height = "auto";
    box.style.height = `${box.scrollHeight}px`;
  }

  function write(text) {
    box.value = text;
    completer.close();
    fitToText();
  }

  function submit() {
    const text = box.value.trim().replace(/^%%?agent\s+/, ""); // The prefix may be pasted, or typed by habit.
    focus();
    if (!text || !state.connected) return;
    if (text.length > state.longest) {
      refusal.textContent =
        `This is over ${state.longest.toLocaleString()} characters. Put it in a file, and name that.`;
      return;
    }
    if (text !== sent[0] && !SETS_KEY.test(text)) sent.unshift(text);
    sent.length = Math.min(sent.length, MAX_RECALLED);
    recalled = 0;
    refusal.textContent = "";
    write("");
    say(text);
  }

  /** Show an older (1) or newer (-1) message. Returns false if the arrow key should move the caret instead. */
  function recall(step) {
    const untouched = recalled ? box.value === sent[recalled - 1] : !box.value || box.selectionEnd === 0;
    const beyond = step > 0 ? box.value.slice(0, box.selectionStart) : box.value.slice(box.selectionEnd);
    const target = recalled + step;
    if (!untouched || beyond.includes("\n") || target < 0 || target > sent.length) return false;
    if (!recalled) draft = box.value;
    recalled = target;
    write(recalled ? sent[recalled - 1] : draft);
    return true;
  }

  box.addEventListener("input", () => {
    recalled = 0;
    fitToText();
  });
  box.addEventListener("keydown", (event) => {
    if (event.isComposing || event.keyCode === 229) return; // An input method, as for Japanese, is using the key.
    const step = !event.shiftKey && { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (completer.handle(event) || (step && recall(step))) event.preventDefault();
    else if (event.key === "Enter" && !event.shiftKey) {
      event.preventDefault();
      submit();
    }
  });

  function update() {
    stopButton.hidden = !state.busy;
    box.disabled = sendButton.disabled = Boolean(state.closed);
    if (state.closed) box.placeholder = "Closed. Run %agent /panel again.";
    else box.placeholder = state.busy ? "Add to this turn" : "Ask, or type / or @";
    queue.replaceChildren(...(state.queue ?? []).map(({ id, text }) => {
      const withdraw = iconButton("close", "Withdraw", () => {
        send({ kind: "withdraw", id });
        focus();
      });
      return make("li", {}, make("small", {}, "Queued"), make("span.title", {}, text), withdraw);
    }));
  }

  fitToText();
  const field = make(".composing", {}, box, stopButton, sendButton);
  return {
    element: make("footer.composer", {}, completer.element, queue, refusal, field),
    update,
    focus,
    offer: completer.receive,
    /** Put a message that the kernel refused, or did not get to, back in the box. */
    takeBack({ text, reason }) {
      refusal.textContent = reason;
      write([SETS_KEY.test(text) ? "" : text, box.value].filter(Boolean).join("\n"));
    },
  };
}

/** The list that `/` and `@` open above the text box. `commands()` gives the slash commands. */
function createCompleter(box, send, commands) {
  const id = `ipa-offers-${Math.random().toString(36).slice(2)}`;
  const element = make("ul.offers", { id, role: "listbox", "aria-label": "Completions", hidden: "" });
  let offers = [];
  let chosen = 0;
  let timer;
  box.setAttribute("aria-controls", id);
  box.setAttribute("aria-autocomplete", "list");

  /** The command or mention being typed. Only a mention has a `start`, which is the text after its @. */
  function wordAtCaret() {
    const before = box.value.slice(Math.max(box.selectionStart - 600, 0), box.selectionStart);
    const match = COMMAND_BEGUN.exec(before) ?? MENTION_BEGUN.exec(before);
    return match && { typed: match[0], start: match[1] ?? match[2] };
  }

  function show(list, index = 0) {
    [offers, chosen] = [list, index];
    element.hidden = !list.length;
    element.replaceChildren(...list.map(([text, about], position) => {
      const onmousedown = (event) => {
        event.preventDefault();
        accept(text);
      };
      const attributes = { id: `${id}-${position}`, role: "option", "aria-selected": position === index, onmousedown };
      return make("li", attributes, make("b", {}, text), " ", make("span.title", {}, about));
    }));
    const row = element.children[index];
    if (!row) return box.removeAttribute("aria-activedescendant");
    box.setAttribute("aria-activedescendant", row.id);
    element.scrollTop = row.offsetTop - element.clientHeight / 2;
  }

  function close() {
    clearTimeout(timer);
    timer = null;
    show([]);
  }

  function accept(text) {
    const from = box.selectionStart - (wordAtCaret()?.typed.length ?? 0);
    box.setRangeText(text.endsWith("/") ? text : `${text} `, from, box.selectionStart, "end");
    box.dispatchEvent(new Event("input"));
  }

  box.addEventListener("blur", close);
  box.addEventListener("click", close);
  box.addEventListener("input", () => {
    const word = wordAtCaret();
    if (!word) return (timer || offers.length) && close();
    const fitting = (list) => list.filter(([text]) => text.toLowerCase().startsWith(word.typed.toLowerCase()));
    if (word.start === undefined) {
      const exactFirst = ([a], [b]) => (b === word.typed) - (a === word.typed);
      return show(fitting(commands()).sort(exactFirst));
    }
    show(fitting(offers));
    clearTimeout(timer);
    timer = setTimeout(() => send({ kind: "complete", start: word.start }), PAUSE_MS);
  });

  return {
    element,
    close,
    receive(message) {
      if (timer && wordAtCaret()?.start === message.start) show(message.offers);
    },
    /** Handle a key press. Returns whether the list used it. */
    handle({ key, shiftKey }) {
      const word = offers.length && wordAtCaret();
      if (!word || shiftKey) return false;
      const step = { ArrowDown: 1, ArrowUp: -1 }[key];
      if (step) show(offers, (chosen + step + offers.length) % offers.length);
      else if (key === "Escape") close();
      else if (key === "Tab" || (key === "Enter" && offers[chosen][0] !== word.typed)) accept(offers[chosen][0]);
      else return false;
      return true;
    },
  };
}
