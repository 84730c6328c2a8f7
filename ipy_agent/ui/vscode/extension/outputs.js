// Outputs as notebook files hold them, and as VS Code does. Its serializer for .ipynb reads the metadata that is set here.

const { Buffer } = require("node:buffer");
const { NotebookCellOutput: Output, NotebookCellOutputItem: Item } = require("vscode");

const STDOUT = "application/vnd.code.notebook.stdout";
const STDERR = "application/vnd.code.notebook.stderr";
const ERROR = "application/vnd.code.notebook.error";
// VS Code shows the first item that it can draw.
const RICHEST_FIRST = [
  /^application\/vnd\./,
  /^text\/html/,
  /^image\//,
  /^text\/(latex|markdown)/,
  /^(?!text\/plain)/,
  /./,
];

const isJson = (mime) => /[/+]json$/.test(mime);
const encodingOf = (mime) => (mime.startsWith("image/") && mime !== "image/svg+xml" ? "base64" : "utf8");
const rank = (item) => RICHEST_FIRST.findIndex((pattern) => pattern.test(item.mime));
const textOf = (item) => Buffer.from(item.data).toString(encodingOf(item.mime));

exports.toEditor = (output) => {
  const outputType = output.output_type;
  if (outputType === "stream") {
    return new Output([output.name === "stderr" ? Item.stderr(output.text) : Item.stdout(output.text)], { outputType });
  }
  if (outputType === "error") {
    const item = Item.error({ name: output.ename, message: output.evalue, stack: output.traceback.join("\n") });
    return new Output([item], { outputType, originalError: output });
  }
  const items = Object.entries(output.data).map(([mime, value]) => {
    const text = isJson(mime) || typeof value !== "string" ? JSON.stringify(value) : value;
    return new Item(Buffer.from(text, encodingOf(mime)), mime);
  });
  const metadata = { outputType, metadata: output.metadata ?? {}, executionCount: output.execution_count };
  return new Output(items.sort((one, other) => rank(one) - rank(other)), metadata);
};

/** Without `isWhole`, only the output's kind, its error's name and its MIME types. */
exports.toJson = ({ items, metadata = {} }, isWhole) => {
  const mime = items[0]?.mime;
  if (mime === STDOUT || mime === STDERR) {
    const text = isWhole ? items.map(textOf).join("") : "";
    return { output_type: "stream", name: mime === STDERR ? "stderr" : "stdout", text };
  }
  if (mime === ERROR) {
    const { name, message = "", stack = "" } = JSON.parse(textOf(items[0]));
    const traceback = metadata.originalError?.traceback ?? stack.split("\n");
    return { output_type: "error", ename: name, ...(isWhole && { evalue: message, traceback }) };
  }
  const data = Object.fromEntries(items.map((item) => [item.mime, isWhole ? valueOf(item) : ""]));
  const display = { output_type: "display_data", data, metadata: metadata.metadata ?? {} };
  if (metadata.outputType !== "execute_result") return display;
  return { ...display, output_type: "execute_result", execution_count: metadata.executionCount ?? null };
};

function valueOf(item) {
  try {
    return isJson(item.mime) ? JSON.parse(textOf(item)) : textOf(item);
  } catch {
    return textOf(item); // One damaged output must not keep the notebook from being read.
  }
}
