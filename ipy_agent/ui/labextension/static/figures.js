// Whether cells still give an answer's figures. core/figures.py and notebook/answers.py read outputs in the same way, and
// a test holds the two together. The VS Code extension uses this file too, so it imports nothing.

const VERSION = 1;
const MAX_FIGURES = 500;
const MAX_NAMED = 10;
const MARK = /^(?:> ⚠ \*\*Out of date:\*\* [^\n]*\n\n)+/;
const INSIDE_A_FIGURE = /[*`]|<\/?span>|\\(?=[$%])|(?<!\w)_+|_+(?!\w)/g; // as in **1.2** million
const MAX_OUTPUT = 200_000; // characters at each end of a cell's outputs
const SHOWN_TYPES = ["text/plain", "text/markdown", "text/latex", "text/html"];
const MARKUP = /<(style|script|svg)\b.*?(?:<\/\1>|$)|<[^<>]*>|&#?\w+;/gis;
const COLOUR = new RegExp(`${String.fromCharCode(27)}\\[[\\d;]*m`, "g");
const NUMBER =
  /(?<![A-Za-z\d])(\d{1,40}(?:[.,'’\u00a0\u202f]\d{1,40}){0,200}|(?<!\.)\.\d{1,40})(?:[eE]([+-]?\d{1,3})|(k|K|M|B|bn|T)(?![A-Za-z]))?/g;
const ENGLISH = /^(?:[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d+)?|\d+|\d*\.\d+)$/;
const CONTINENTAL = /^(?:[1-9]\d{0,2}(?:\.\d{3})+,\d+|[1-9]\d{0,2}(?:\.\d{3}){2,}|\d+,\d+)$/;
const SCALES = { k: 1e3, K: 1e3, M: 1e6, B: 1e9, bn: 1e9, T: 1e12 };

const joined = (text) => [text ?? ""].flat().join("");

/** What a reader sees of outputs, less errors, warnings and pictures. */
export function shownText(outputs) {
  const parts = outputs.flatMap(({ name, text, data = {} }) => {
    if (Object.keys(data).some((kind) => kind.startsWith("application/vnd.ipy-agent."))) return [];
    const shown = SHOWN_TYPES.map((kind) => {
      const part = joined(data[kind]);
      return kind === "text/html" || /^<[^\n]*>$/.test(part) ? part.replace(MARKUP, " ") : part;
    });
    return name === "stdout" ? [joined(text), ...shown] : shown;
  });
  const text = parts.join("\n").replace(COLOUR, "");
  return text.length <= 2 * MAX_OUTPUT ? text : `${text.slice(0, MAX_OUTPUT)}\n${text.slice(-MAX_OUTPUT)}`;
}

/** Every way to read each number. */
export function numbersIn(text) {
  const found = new Set();
  for (const [, written, power, scale] of text.matchAll(NUMBER)) {
    const digits = written.replace(/['’\u00a0\u202f]/g, "");
    const readings = written.includes(",") ? written.split(",").filter((piece) => ENGLISH.test(piece)) : [];
    if (ENGLISH.test(digits)) readings.push(digits.replaceAll(",", ""));
    if (CONTINENTAL.test(digits)) readings.push(digits.replaceAll(".", "").replace(",", "."));
    for (const reading of readings) {
      found.add(Number(`${reading}e${power ?? 0}`));
      if (scale) found.add(Number(reading) * SCALES[scale]);
    }
  }
  return [...found];
}

export const readOutputs = (outputs) => ({
  numbers: numbersIn(shownText(outputs)),
  hasFailed: outputs.some((output) => output.output_type === "error"),
});

/** A source cell with its copies and the parts split off it. If it is gone, any cell above may have its code. */
function standingFor(id, answerId, cells) {
  const own = cells.filter((cell) => cell.id === id || cell.ours?.id === id);
  const end = cells.findIndex((cell) => cell.id === answerId);
  return (own.length ? own : cells.slice(0, end < 0 ? undefined : end)).filter((cell) => {
    const first = cell.code().match(/^[ \t]*[^#\s].*/m)?.[0];
    return first && !/^\s*%%?agent(?!\S)/.test(first);
  });
}

/**
 * The texts of the figures that none of their cells gives any more. Each of the notebook's `cells` has an `id`, `ours`
 * from its metadata, and the functions `code`, `numbers` and `hasRun`. One that has not run to its end tells nothing,
 * so its figures are out of date only if they were `before`.
 */
export function outOfDate(figures, cells, before, answerId) {
  const ids = [...new Set(figures.map((figure) => figure.cell_id))];
  const sources = new Map(ids.map((id) => [id, standingFor(id, answerId, cells)]));
  const shown = [...new Set([...sources.values()].flat())].flatMap((cell) => cell.numbers());
  return figures.filter(({ text, cell_id, low = 0, high = 0 }) => {
    if (shown.some((number) => low <= number && number <= high)) return false;
    return before.includes(text) || sources.get(cell_id).every((cell) => cell.hasRun());
  }).map((figure) => figure.text);
}

/** The id of the cell that gives a figure now that cells have been split, merged or replaced. */
export function presentSource({ cell_id, low = 0, high = 0 }, cells, answerId) {
  const gives = (cell) => cell.numbers().some((number) => low <= number && number <= high);
  const giving = standingFor(cell_id, answerId, cells).filter(gives).map((cell) => cell.id);
  return giving.includes(cell_id) ? cell_id : giving.at(-1) ?? cell_id;
}

/** The mark is ours, so an answer that gains or loses it has not been edited. */
export const withoutMark = (source) => source.replace(MARK, "");

/** Finds any of these texts, but not as a part of a longer number. */
export function writtenAs(texts) {
  const choices = texts.toSorted((one, other) => other.length - one.length);
  const escaped = choices.map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return new RegExp(`(?<![\\dA-Za-z])(?<!\\d[.,])(${escaped.join("|")})(?![.,]?\\d)`);
}

/** The figures that an answer still states. `ours` is our part of its cell's metadata. */
export function figuresIn(ours, source) {
  const { version, items } = ours?.figures ?? {};
  if (version !== VERSION || !Array.isArray(items)) return [];
  const read = withoutMark(source).replaceAll("{,}", ",").replace(INSIDE_A_FIGURE, "");
  const isStated = (figure) => typeof figure?.text === "string" && figure.text && writtenAs([figure.text]).test(read);
  return items.slice(0, MAX_FIGURES).filter(isStated);
}

/**
 * The mark that is `present` at the top of an answer, and the `line` that belongs there. It is part of the Markdown, so
 * that it shows wherever the saved file is read. `ours` is the new metadata, and is absent if the same figures are out
 * of date as before: the user may then have deleted the line. Null for a cell that is no answer.
 */
export function nextMark(ours, source, check) {
  if (ours?.figures?.version !== VERSION) return null;
  const { out_of_date: stored, ...figures } = ours.figures;
  const before = Array.isArray(stored) ? stored : [];
  const gone = check(figuresIn(ours, source).filter((figure) => figure.source === "cell"), before);
  const more = gone.length > MAX_NAMED ? ` and ${gone.length - MAX_NAMED} more` : "";
  const named = gone.slice(0, MAX_NAMED).join(", ").replace(/[^\p{L}\p{N}.,%'’×^+−-]+/gu, " ");
  const line = gone.length ? `> ⚠ **Out of date:** the cells no longer give ${named}${more}.\n\n` : "";
  const next = { ...ours, figures: gone.length ? { ...figures, out_of_date: gone } : figures };
  return { present: source.match(MARK)?.[0] ?? "", line, ours: String(gone) === String(before) ? null : next };
}
