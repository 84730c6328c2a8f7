// The list that `/` and `@` open above the text box.

import { make } from "./dom.js";

const COMMAND_BEGUN = /^\/[a-z]*$/;
const MENTION_BEGUN = /(?<![\p{L}\p{N}_@/])@(?:"([^"\n]*)|([\p{L}\p{N}_~./-]*))$/u;
const PAUSE_MS = 60;

export function createCompleter(box, send, commands) {
  const id = `ipa-offers-${Math.random().toString(36).slice(2)}`;
  const element = make("ul.offers", { id, role: "listbox", "aria-label": "Completions", hidden: "" });
  let offers = [];
  let chosen = 0;
  let timer;
  box.setAttribute("aria-controls", id);
  box.setAttribute("aria-autocomplete", "list");

  /** The command or mention that ends at the caret. */
  function begun() {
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
    const from = box.selectionStart - (begun()?.typed.length ?? 0);
    box.setRangeText(text.endsWith("/") ? text : `${text} `, from, box.selectionStart, "end");
    box.dispatchEvent(new Event("input"));
  }

  box.addEventListener("blur", close);
  box.addEventListener("click", close);
  box.addEventListener("input", () => {
    const word = begun();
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
      if (timer && begun()?.start === message.start) show(message.offers);
    },
    /** Returns whether the key was for the list. */
    handle({ key, shiftKey }) {
      const word = offers.length && begun();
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
