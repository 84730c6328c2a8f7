// The scrolling middle of the chat, which holds the conversation's entries.

import { button, iconButton, make } from "./dom.js";

const NEAR_THE_END = 40; // pixels. Within this of the bottom, the log keeps scrolling as it grows.

/**
 * The entries that the kernel has rendered, and under them the elements in `below`.
 * `page` has `typeset(node)`, `say(text)` and, where cells can be added, `insertCell(source)`.
 */
export function createLog(page, below) {
  const entries = new Map();
  const list = make(".entries", { role: "log", "aria-label": "Conversation" });
  const trimmed = make("small", {}, "The oldest messages have left the screen. The conversation still has them.");
  const content = make(".content", {}, trimmed, list, ...below);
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
    entry.figures = [...node.querySelectorAll("[data-figure]")].map((link) => JSON.parse(link.dataset.figure));
    entry.gone = [];
    entry.mark = null;
  }

  /** `check(figures, before)` gives those that are out of date. */
  function checkAnswers(check) {
    for (const entry of entries.values()) {
      const gone = entry.figures.length ? [...new Set(check(entry.figures, entry.gone))] : [];
      if (String(gone) === String(entry.gone)) continue;
      entry.gone = gone;
      entry.node.querySelector(".ipa-out-of-date")?.remove();
      entry.mark = gone.length ? make("p", {}, `⚠ Out of date: the cells no longer give ${gone.join(", ")}.`) : null;
      const cells = new Set(entry.figures.map((figure) => `@cell:${figure.cell_id}`));
      const refresh = () => page.say(`/refresh ${gone.join(", ")} ${[...cells].join(" ")}`);
      if (entry.mark) {
        entry.node.append(make(".out-of-date", {}, entry.mark, button(".button", "Refresh answer", refresh)));
      }
    }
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
    checkAnswers,
    toEnd,
    restoreScroll: () => following ? toEnd() : scroller.scrollTo(0, lastTop),
    update(state) {
      list.setAttribute("aria-busy", Boolean(state.busy));
      trimmed.hidden = !state.trimmed;
    },
    html: () => [...entries.values()].map((entry) => entry.html + (entry.mark?.outerHTML ?? "")).join("\n"),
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
