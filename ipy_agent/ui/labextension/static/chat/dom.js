// Helpers that make elements. They insert text as text. Only HTML that the kernel rendered goes through `innerHTML`.

export const ICON_PATHS = {
  send: "M8 13V3M3.5 7.5 8 3l4.5 4.5",
  stop: "M5 5h6v6H5z",
  undo: "M5.5 3 2.5 6l3 3M2.5 6h7a3.5 3.5 0 0 1 0 7H7",
  plus: "M8 3v10M3 8h10",
  dock: "M2 3h12v10H2zM10 3v10",
  down: "M8 3v10M3.5 8.5 8 13l4.5-4.5",
  close: "m4.5 4.5 7 7m0-7-7 7",
  spark: "M8 1.5 9.6 6.4 14.5 8 9.6 9.6 8 14.5 6.4 9.6 1.5 8l4.9-1.6z",
};

/** `make("p.note", { title: "…", onclick() {} }, "text", child)`. Each class gets the prefix "ipa-". */
export function make(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.map((name) => `ipa-${name}`));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

export function icon(name) {
  const holder = make("span.icon", { "aria-hidden": "true" });
  holder.innerHTML = `<svg viewBox="0 0 16 16"><path d="${ICON_PATHS[name]}"/></svg>`;
  return holder;
}

export function button(classes, label, onclick, title = "") {
  return make(`button${classes}`, { type: "button", onclick, ...(title && { title }) }, label);
}

export function iconButton(name, label, onclick, title = label) {
  const element = button(`.tool.${name}`, icon(name), onclick, title);
  element.setAttribute("aria-label", label);
  return element;
}
