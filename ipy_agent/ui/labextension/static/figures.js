// Whether cells still give an answer's figures. core/figures.py and notebook/answers.py read outputs in the same way, and
// a test holds the two together.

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

/**
 * The texts of the figures that none of their cells gives any more. `numbersOf(id)` is null for a cell that tells
 * nothing, as it has not run or is running. Its figures are then out of date only if they were `before`.
 */
export function outOfDate(figures, numbersOf, before) {
  const shown = [...new Set(figures.map((figure) => figure.cell_id))].flatMap((id) => numbersOf(id) ?? []);
  return figures.filter(({ text, cell_id, low = 0, high = 0 }) => {
    if (shown.some((number) => low <= number && number <= high)) return false;
    return numbersOf(cell_id) ? true : before.includes(text);
  }).map((figure) => figure.text);
}
