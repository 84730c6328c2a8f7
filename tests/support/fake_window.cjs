// The extension's real link.js in front of a notebook in memory, for tests that need no editor. Run by Deno.
// Its argument: the `prompt` cell's source, when it had the `focused`, and the operation at which it `exits` or `hangs`.

const { listen } = require("../../ipy_agent/ui/vscode/extension/link.js");

const { prompt, focused, exits, hangs } = JSON.parse(Deno.args[0]);
const cells = [{ id: "prompt", cell_type: "code", source: prompt }];

function step(name) {
  console.log(JSON.stringify(name));
  if (name === exits) Deno.exit();
  if (name === hangs) return new Promise(() => {});
}

listen({
  find: ({ source, id }) => ({ notebook: "file:///a.ipynb", id: "prompt", matches: Boolean(id) || source === prompt, focused }),
  hello: () => ({ path: "a.ipynb", is_saved: false, others: [], ids: {} }),
  read: async () => await step("read") ?? cells,
  async put({ id, cell }) {
    await step(cell.execution_count ? "put outputs" : `put ${cell.source}`);
    const index = cells.findIndex((other) => other.id === id);
    const before = cells[index] ?? null;
    cells[index < 0 ? cells.length : index] = { ...before, ...cell, id };
    return { cell: before, above: [] };
  },
  ask(_, abandoned) {
    abandoned.addEventListener("abort", () => step("abandoned"));
    return step("ask") ?? null;
  },
  echo: (request) => request,
}).then(() => step("ready"));
