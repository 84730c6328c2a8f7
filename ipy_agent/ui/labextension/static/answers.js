// The agent's answers in the notebook: each figure leads to its cell, and an answer says when it is out of date.
// It needs no kernel, so it also works where the agent has not been loaded. notebook/answers.py has the metadata.

import { make } from "./chat/dom.js";
import { figuresIn, nextMark, outOfDate, presentSource, readOutputs, withoutMark, writtenAs } from "./figures.js";

const PAUSE_MS = 300; // between a change and the check
const NOT_PROSE = "a, pre, mjx-container, .ipa-figure";
const known = new WeakMap(); // for each cell's model, what it shows, or null once it has changed

const markdownOf = (cell) => (cell.type === "markdown" ? cell.sharedModel.getSource() : "");
const figuresOf = (cell) => figuresIn(cell.getMetadata("ipy_agent"), markdownOf(cell));
export const isMarked = (cell) => withoutMark(markdownOf(cell)) !== markdownOf(cell);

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

function drawn(figure) {
  const { text, source, cell_id } = figure;
  if (source !== "cell") return make("span.figure.unchecked", { title: "No output gives this figure" }, text);
  const attributes = { href: `#cell-id=${cell_id}`, "data-figure": JSON.stringify(figure) };
  return make("a.figure.cell-link", { ...attributes, title: "Go to the cell that gave this" }, text);
}

/** The id of the cell that a figure's link leads to. */
export function sourceOfLink(view, link) {
  const answer = view.content.widgets.find((cell) => cell.node.contains(link));
  return presentSource(JSON.parse(link.dataset.figure), [...view.model.cells].map(toCheck), answer?.model.id);
}

function textNodes(root) {
  const [walker, nodes] = [document.createTreeWalker(root, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

/** What figures.js needs of a cell's model. Only a source cell's outputs are read. */
const toCheck = (cell) => ({
  id: cell.id,
  ours: cell.sharedModel.getMetadata("ipy_agent"),
  code: () => (cell.type === "code" ? cell.sharedModel.getSource() : ""),
  numbers: () => (cell.executionState === "running" ? [] : shownBy(cell).numbers),
  hasRun: () => cell.executionState !== "running" && cell.executionCount !== null && !shownBy(cell).hasFailed,
});

function shownBy(cell) {
  if (!known.has(cell)) cell.sharedModel.changed.connect(() => known.set(cell, null));
  if (!known.get(cell)) known.set(cell, readOutputs(cell.outputs.toJSON()));
  return known.get(cell);
}

/** Mark the view's answers as cells run. `checkChats` gets the same check, for the answers that are in a chat. */
export function watchAnswers(view, checkChats) {
  let timer = null;

  function checkAll() {
    timer = null;
    if (view.isDisposed) return;
    let cells = null;
    const check = (figures, before, answerId) =>
      outOfDate(figures, cells ??= [...view.model.cells].map(toCheck), before, answerId);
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

function mark(cell, check) {
  const checkIt = (figures, before) => check(figures, before, cell.id);
  const next = cell.type === "markdown" && nextMark(cell.getMetadata("ipy_agent"), markdownOf(cell), checkIt);
  if (!next) return;
  const { present, line, ours } = next;
  if (ours) {
    cell.setMetadata("ipy_agent", ours);
    cell.sharedModel.updateSource(0, present.length, line);
  } else if (present.startsWith(line) && present !== line) { // Two people's pages have both written it.
    cell.sharedModel.updateSource(line.length, present.length, "");
  }
}
