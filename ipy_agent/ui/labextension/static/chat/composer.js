// The text box with Send and Stop, what is queued or attached above it, and the completions for `/` and `@`.

import { button, iconButton, make } from "./dom.js";

const SETS_KEY = /^(%agent )?(--\S+ \S+ )*\/set\W?k/; // /setkey, even misspelt. Such a line is never recalled.
const MAX_RECALLED = 200;
const IS_A_COMMAND = /^\/[a-z]+(\s|$)/;
const COMMAND_BEGUN = /^\/[a-z]*$/;
const MENTION_BEGUN = /(?<![\p{L}\p{N}_@/])@(?:"([^"\n]*)|([\p{L}\p{N}_~./-]*))$/u;
const PAUSE_MS = 60; // in typing, before the kernel is asked for completions

/** `send` passes any message to the kernel, and `say` sends a prompt or a command. The draft is kept at `draftKey()`. */
export function createComposer(state, send, say, draftKey) {
  const box = make("textarea.box", { "aria-label": "Message", rows: "1" });
  const completer = createCompleter(box, send, () => state.commands ?? []);
  const queue = make("ul.queue", { "aria-label": "Queued" });
  const chips = make("ul.chips", { "aria-label": "Attached" });
  const refusal = make("p.refusal", { role: "alert" });
  const sendButton = iconButton("send", "Send", submit, "Send (Enter)");
  const stopButton = iconButton("stop", "Stop", stop);
  const sent = []; // newest first
  let recalled = 0; // how many messages back the Up key has gone
  let draft = ""; // what the box held before that
  const stored = JSON.parse(draftKey ? sessionStorage.getItem(draftKey()) : null) ?? {};
  let notSent = stored.notSent ?? []; // the messages that came back while the box was in use
  let attached = stored.cells ?? []; // each has a `name`, and a cell's `mention` or a `file`
  let shown = ""; // what the lists above the box hold
  box.value = stored.text ?? "";

  function keepDraft() {
    if (!draftKey) return;
    const text = SETS_KEY.test(box.value.trimStart()) ? "" : box.value;
    const cells = attached.filter((item) => item.mention);
    sessionStorage.setItem(draftKey(), JSON.stringify({ text, notSent, cells }));
  }
  addEventListener("pagehide", keepDraft);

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

  async function submit() {
    const text = box.value.trim().replace(/^%%?agent\s+/, ""); // The prefix may be pasted, or typed by habit.
    const going = IS_A_COMMAND.test(text) && !text.startsWith("/fix") ? [] : attached;
    focus();
    if (!(text || going.some((item) => item.file)) || !(state.connected || state.canConnect)) return;
    if (text.length > state.limits?.characters) {
      const most = state.limits.characters.toLocaleString();
      refusal.textContent = `This is over ${most} characters. Put it in a file, and name that.`;
      return;
    }
    if (text !== sent[0] && !SETS_KEY.test(text)) sent.unshift(text);
    sent.length = Math.min(sent.length, MAX_RECALLED);
    recalled = 0;
    refusal.textContent = "";
    write("");
    attached = attached.filter((item) => !going.includes(item));
    update();
    const mentions = going.filter((item) => item.mention).map((item) => item.mention).join(" ");
    const files = going.filter((item) => item.file).map(async ({ name, file }) => ({ name, data: await file }));
    say(`${text}\n${mentions}`.trim(), files.length ? await Promise.all(files) : []);
  }

  function attachFiles(files) {
    const { files: most = 10, bytes: mostBytes = 50e6 } = state.limits ?? {};
    refusal.textContent = "";
    for (const file of files) {
      const others = attached.filter((item) => item.file);
      if (others.length >= most || others.reduce((sum, item) => sum + item.size, file.size) > mostBytes) {
        const limit = `${most} files and ${mostBytes / 1e6} MB`;
        refusal.textContent =
          `${file.name} is not attached: a message takes ${limit}. Upload it in Jupyter, and use @.`;
        continue;
      }
      const item = { name: file.name, size: file.size, file: asBase64(file) };
      attached.push(item);
      item.file.catch(() => {
        refusal.textContent = `${file.name} cannot be read. If it is a folder, attach the files in it.`;
        attached = attached.filter((other) => other !== item);
        update();
      });
    }
    update();
    focus();
  }

  box.addEventListener("paste", (event) => {
    // Cells copied from a spreadsheet come as text and as a picture of them. The text is what was meant.
    const { files, types } = event.clipboardData;
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attachFiles(files);
  });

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
    box.disabled = sendButton.disabled = Boolean(state.closed) && !state.canConnect;
    if (box.disabled) box.placeholder = "Closed. Run %agent /panel again.";
    else if (attached.some((item) => item.mention)) box.placeholder = "Ask about it, or say what to change";
    else box.placeholder = state.busy ? "Add to this turn" : "Ask, or type / or @";
    const listed = [state.queue, notSent, attached.map((item) => item.name)];
    if (JSON.stringify(listed) === shown) return; // New buttons would lose a click, or the keyboard.
    shown = JSON.stringify(listed);
    const remover = (label, remove) =>
      iconButton("close", label, () => {
        remove();
        update();
        focus();
      });
    const row = (kind, text, ...buttons) =>
      make("li", {}, make("small", {}, kind), make("span.title", {}, text), ...buttons);
    queue.replaceChildren(
      ...(state.queue ?? []).map(({ id, text }) =>
        row("Queued", text, remover("Withdraw", () => send({ kind: "withdraw", id })))
      ),
      ...notSent.map((text, index) => {
        const drop = () => notSent = notSent.toSpliced(index, 1);
        const edit = button(".quiet", "Edit", () => {
          notSent = notSent.toSpliced(index, 1, ...box.value.trim() ? [box.value] : []);
          write(text);
          update();
          focus();
        });
        return row("Not sent", text, edit, remover("Discard", drop));
      }),
    );
    chips.replaceChildren(...attached.map((item) => {
      const remove = remover(`Remove ${item.name}`, () => attached = attached.filter((other) => other !== item));
      return make("li", {}, make("span.title", { title: item.name }, item.name), remove);
    }));
  }

  fitToText();
  const field = make(".composing", {}, box, stopButton, sendButton);
  return {
    element: make("footer.composer", {}, completer.element, queue, chips, refusal, field),
    update,
    focus,
    offer: completer.receive,
    /** Give back the messages that the kernel refused, or did not get to. The first goes in the box, if that is free. */
    takeBack({ texts, reason }) {
      const kept = texts.filter((text) => !SETS_KEY.test(text));
      refusal.textContent = reason;
      if (!box.value && kept.length) write(kept.shift());
      notSent = [...notSent, ...kept];
      update();
    },
    attachCells(cells) {
      attached = [...attached.filter((item) => !cells.some((cell) => cell.mention === item.mention)), ...cells];
      update();
    },
    takeDropsOn(element) {
      element.addEventListener(
        "dragover",
        (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
      );
      element.addEventListener("drop", (event) => {
        if (!event.dataTransfer.files.length) return;
        event.preventDefault();
        event.stopPropagation();
        attachFiles(event.dataTransfer.files);
      });
    },
  };
}

function asBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onerror: reject });
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.readAsDataURL(file);
  });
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
