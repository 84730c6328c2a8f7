// The agent's answers in the notebook: each figure leads to its cell, and an answer says when it is out of date.
// It needs no kernel, so it also works where the agent has not been loaded. notebook/answers.py has the metadata.

import { make } from "./chat/dom.js";
import { numbersIn, outOfDate, shownText } from "./figures.js";

const VERSION = 1;
const MAX_FIGURES = 500;
const MAX_NAMED = 10;
const PAUSE_MS = 300; // between a change and the check
const MARK = /^(?:> ⚠ \*\*Out of date:\*\* [^\n]*\n\n)+/;
const INSIDE_A_FIGURE = /[*`]|<\/?span>|\\(?=[$%])|(?<!\w)_+|_+(?!\w)/g; // as in **1.2** million
const NOT_PROSE = "a, pre, mjx-container, .ipa-figure";

/** The mark is ours, so an answer that gains or loses it has not been edited. */
export const withoutMark = (source) => source.replace(MARK, "");
export const isMarked = (cell) => cell.type === "markdown" && MARK.test(cell.sharedModel.getSource());

/** Finds any of these texts, but not as a part of a longer number. */
function writtenAs(texts) {
  const choices = texts.toSorted((one, other) => other.length - one.length);
  const escaped = choices.map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return new RegExp(`(?<![\\dA-Za-z])(?<!\\d[.,])(${escaped.join("|")})(?![.,]?\\d)`);
}

/** The figures that an answer's cell still states. */
function figuresOf(cell) {
  const { version, items } = cell.type === "markdown" && cell.getMetadata("ipy_agent")?.figures || {};
  if (version !== VERSION || !Array.isArray(items)) return [];
  const source = withoutMark(cell.sharedModel.getSource()).replaceAll("{,}", ",").replace(INSIDE_A_FIGURE, "");
  const isStated = (figure) => typeof figure?.text === "string" && figure.text && writtenAs([figure.text]).test(source);
  return items.slice(0, MAX_FIGURES).filter(isStated);
}

/** Draw an answer's figures as links, now and whenever JupyterLab renders the cell again. */
export function linkFigures(cell) {
  if (!figuresOf(cell.model).length) return;
  const link = () => {
    const figures = new Map(figuresOf(cell.model).filter((each) => each.source !== "other").map((f) => [f.text, f]));
    if (cell.isDisposed || !figures.size) return;
    const pattern = writtenAs([...figures.keys()]);
    for (const text of textNodes(cell.renderer.node)) {
      const pieces = text.data.split(pattern);
      const mayBeMaths = /\$.*\$|\\[([]/s.test(text.data); // MathJax has yet to typeset it.
      if (pieces.length === 1 || mayBeMaths || text.parentElement.closest(NOT_PROSE)) continue;
      text.replaceWith(...pieces.map((piece, index) => (index % 2 ? drawn(figures.get(piece)) : piece)));
    }
  };
  const observer = new MutationObserver(link);
  observer.observe(cell.renderer.node, { childList: true, subtree: true });
  cell.disposed.connect(() => observer.disconnect());
  link();
}

function drawn({ text, source, cell_id }) {
  if (source !== "cell") return make("span.figure.unchecked", { title: "No output gives this figure" }, text);
  return make("a.figure.cell-link", { href: `#cell-id=${cell_id}`, title: "Go to the cell that gave this" }, text);
}

function textNodes(root) {
  const [walker, nodes] = [document.createTreeWalker(root, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

/** Mark the view's answers as cells run. `checkChats` gets the same check, for the answers that are in a chat. */
export function watchAnswers(view, checkChats) {
  const known = new WeakMap(); // for each cell's model, the numbers that it shows, or null once it has changed
  let timer = null;

  function numbersShownBy(cell) {
    const isRunning = cell?.executionState === "running";
    if (!cell?.outputs || isRunning || cell.executionCount === null) return null;
    if (!known.has(cell)) cell.sharedModel.changed.connect(() => known.set(cell, null));
    if (!known.get(cell)) known.set(cell, numbersIn(shownText(cell.outputs.toJSON())));
    return known.get(cell);
  }

  function checkAll() {
    timer = null;
    if (view.isDisposed) return;
    const cells = new Map([...view.model.cells].map((cell) => [cell.id, cell]));
    const check = (figures, before) => outOfDate(figures, (id) => numbersShownBy(cells.get(id)), before);
    for (const cell of view.content.widgets) {
      const isBeingEdited = !cell.rendered && cell === view.content.activeCell;
      if (cell.model.getMetadata("ipy_agent")?.figures && !isBeingEdited) mark(cell.model, check);
    }
    checkChats(check);
  }

  const soon = () => timer ??= setTimeout(checkAll, PAUSE_MS);
  view.context.ready.then(() => {
    view.model?.contentChanged.connect(soon, view);
    view.content.stateChanged.connect(soon, view);
    view.context.sessionContext.statusChanged.connect(soon, view);
    soon();
  });
}

/** The mark is a line of the Markdown, so that it shows wherever the saved file is read. The user may delete it. */
function mark(cell, check) {
  const ours = cell.getMetadata("ipy_agent");
  const before = Array.isArray(ours.figures.out_of_date) ? ours.figures.out_of_date : [];
  const gone = check(figuresOf(cell).filter((figure) => figure.source === "cell"), before);
  const present = cell.sharedModel.getSource().match(MARK)?.[0] ?? "";
  const more = gone.length > MAX_NAMED ? ` and ${gone.length - MAX_NAMED} more` : "";
  const named = gone.slice(0, MAX_NAMED).join(", ").replace(/[^\p{L}\p{N}.,%'’×^+−-]+/gu, " ");
  const line = gone.length ? `> ⚠ **Out of date:** the cells no longer give ${named}${more}.\n\n` : "";
  if (String(gone) !== String(before)) {
    const { out_of_date: _, ...figures } = ours.figures;
    cell.setMetadata("ipy_agent", { ...ours, figures: gone.length ? { ...figures, out_of_date: gone } : figures });
    cell.sharedModel.updateSource(0, present.length, line);
  } else if (present.startsWith(line) && present !== line) { // Two people's pages have both written it.
    cell.sharedModel.updateSource(line.length, present.length, "");
  }
}
