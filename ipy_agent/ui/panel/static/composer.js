// The text box, its buttons, and the messages that wait above it.

import { createCompleter } from "./completer.js";
import { iconButton, make } from "./dom.js";

const SETS_KEY = /^(%agent )?(--\S+ \S+ )*\/set\W?k/;
const RECALLED = 200;

export function createComposer(state, send, say) {
  const box = make("textarea.box", { "aria-label": "Message", rows: "1" });
  const completer = createCompleter(box, send, () => state.commands ?? []);
  const queue = make("ul.queue", { "aria-label": "Queued" });
  const refusal = make("p.refusal", { role: "alert" });
  const sendButton = iconButton("send", "Send", submit, "Send (Enter)");
  const stopButton = iconButton("stop", "Stop", stop);
  const sent = [];
  let recalled = 0; // how far back Up has gone
  let draft = "";

  function focus() {
    box.focus({ preventScroll: true });
  }

  function stop() {
    send({ kind: "stop" });
    focus();
  }

  function fit() {
    sendButton.classList.toggle("ipa-idle", !box.value);
    if (CSS.supports("field-sizing", "content")) return;
    box.style.height = "auto";
    box.style.height = `${box.scrollHeight}px`;
  }

  function write(text) {
    box.value = text;
    completer.close();
    fit();
  }

  function submit() {
    const text = box.value.trim().replace(/^%%?agent\s+/, ""); // as copied from a hint, or typed by habit
    focus();
    if (!text || !state.connected) return;
    if (text.length > state.longest) {
      refusal.textContent =
        `This is over ${state.longest.toLocaleString()} characters. Put it in a file, and name that.`;
      return;
    }
    if (text !== sent[0] && !SETS_KEY.test(text)) sent.unshift(text);
    sent.length = Math.min(sent.length, RECALLED);
    recalled = 0;
    refusal.textContent = "";
    write("");
    say(text);
  }

  /** Up and Down walk through what was sent, unless they have text of the user's to move through. */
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
    fit();
  });
  box.addEventListener("keydown", (event) => {
    if (event.isComposing || event.keyCode === 229) return; // The key belongs to an input method.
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

  fit();
  const field = make(".composing", {}, box, stopButton, sendButton);
  return {
    element: make("footer.composer", {}, completer.element, queue, refusal, field),
    update,
    focus,
    offer: completer.receive,
    takeBack({ text, reason }) {
      refusal.textContent = reason;
      write([SETS_KEY.test(text) ? "" : text, box.value].filter(Boolean).join("\n"));
    },
  };
}
