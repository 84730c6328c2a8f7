// The output under a prompt: keeping it flowing after a reload or a second run, folding it when the turn ends, and
// saying so when the kernel dies. ui/live_prompt.py is the kernel's side.

import { button, make } from "./chat/dom.js";

const TURN_MIME = "application/vnd.ipy-agent.turn+json";
const CALLS_THE_AGENT = /^[ \t]*%%?agent(?!\S)/m;
const KERNEL_DIED = "The kernel stopped in the middle of this turn, and its variables are gone.";
const SAVED_EARLY = "This turn had not ended when the notebook was saved.";
const SETTLING_MS = 5000; // how long a kernel that is free may take to send a turn's last output

const ours = (output) => output.metadata?.ipy_agent;

export function setRunning(cell, running) {
  if ("executionState" in cell.model) cell.model.executionState = running ? "running" : "idle";
  else cell.setPrompt(running ? "*" : `${cell.model.executionCount ?? ""}`); // before JupyterLab 4.3
}

/** A request that the kernel is running, or will run, for a cell. */
class Run {
  future = null; // the stand-in that takes its messages, if its own future is gone

  constructor(header, source) {
    Object.assign(this, { header, source }, Promise.withResolvers());
    this.promise.catch(() => {});
  }

  /** Something that a cell's output area takes for the request's future. */
  standIn(kernel) {
    const { promise: done, resolve, reject } = Promise.withResolvers();
    this.promise.then(resolve, reject);
    done.catch(() => {});
    const future = {
      msg: { header: this.header },
      done,
      isDisposed: false,
      registerMessageHook() {},
      removeMessageHook() {},
      sendInputReply: (content, parent) => kernel.sendInputReply(content, parent),
      dispose() {
        future.isDisposed = true;
        reject(new Error("Canceled future")); // JupyterLab reports no error that starts with this word.
      },
    };
    return this.future = future;
  }
}

export class Prompts {
  #runs = new Map(); // by cell id: the prompts, and the agent's cell while it runs

  constructor(notebook, link) {
    Object.assign(this, { notebook, link });
    const { kernel } = link;
    const requestExecute = kernel.requestExecute;
    kernel.requestExecute = (content, disposeOnDone, metadata) => {
      const running = this.#runs.get(metadata?.cellId);
      if (running?.source === content.code) { // A second run of a prompt that has not ended joins the first.
        link.greet();
        return running.standIn(kernel);
      }
      const future = requestExecute(content, disposeOnDone, metadata);
      this.#runs.delete(metadata?.cellId);
      if (metadata?.cellId && CALLS_THE_AGENT.test(content.code)) {
        this.#runs.set(metadata.cellId, new Run(future.msg.header, content.code));
      }
      return future;
    };
    kernel.iopubMessage.connect((_, message) => this.#hear(message));
    kernel.anyMessage.connect((_, { msg, direction }) => {
      if (direction === "recv" && msg.channel !== "iopub") this.#hear(msg);
    });
    // A kernel answers this only between cells, so no prompt is running by then.
    kernel.info.then(() => setTimeout(() => this.#markUnfinished(SAVED_EARLY, { running: false }), SETTLING_MS));
  }

  get isBusy() {
    return this.#runs.size > 0;
  }

  /** The agent's cell has started under this request. */
  begin(id, header) {
    this.#runs.set(id, new Run(header));
  }

  end(id) {
    this.#runs.delete(id);
  }

  /** Show a cell as running, and give it the request's outputs from now on. A prompt brings those that it has so far. */
  follow({ id, header, source, count, log, outputs = [] }) {
    const cell = this.#cell(id);
    if (!cell || (this.#runs.has(id) && this.#runs.get(id).header.msg_id !== header.msg_id)) return;
    if (!this.#runs.has(id)) this.#runs.set(id, new Run(header, source));
    const run = Object.assign(this.#runs.get(id), { count });
    const area = cell.outputArea;
    const kept = othersOutputs(cell.model, log);
    if (area.future?.msg.header.msg_id !== header.msg_id || area.future.isDisposed) {
      area.future = run.standIn(this.link.kernel);
    } else if (!log) return;
    cell.model.outputs.fromJSON(kept);
    for (const content of outputs) area.future.onIOPub({ header: { msg_type: "display_data" }, content });
    setRunning(cell, true);
  }

  /** Replace a turn's log. `error` is why it failed, for a page that was not there to get the traceback. */
  replaceLog({ id, request, log, outputs, error }) {
    const [cell, run] = [this.#cell(id), this.#runs.get(id)];
    if (!cell || (run && run.header.msg_id !== request)) return;
    const displays = outputs.map(({ data, metadata }) => ({ output_type: "display_data", data, metadata }));
    const failure = error && !run ? [{ output_type: "stream", name: "stderr", text: error }] : [];
    cell.model.outputs.fromJSON([...displays, ...othersOutputs(cell.model, log), ...failure]);
  }

  /** The kernel has died, was restarted or was shut down. */
  lost() {
    if (!this.notebook.view) return;
    this.#markUnfinished(KERNEL_DIED, { running: true });
    for (const [id, run] of this.#runs) {
      run.reject(new Error("Canceled future"));
      if (this.#cell(id)) setRunning(this.#cell(id), false);
    }
    this.#runs.clear();
  }

  #cell(id) {
    return this.notebook.view?.content.widgets.find((cell) => cell.model.id === id && cell.outputArea);
  }

  #hear(message) {
    for (const [id, run] of this.#runs) {
      if (run.header.msg_id !== message.parent_header.msg_id) continue;
      const future = run.future?.isDisposed ? null : run.future;
      if (message.channel === "iopub") future?.onIOPub?.(message);
      else if (message.channel === "stdin") future?.onStdin?.(message);
      else run.reply = message;
      run.isIdle ||= message.content.execution_state === "idle";
      // The reply goes only to the page that sent the request.
      if (!run.isIdle || !(run.reply || run.header.session !== this.link.kernel.clientId)) return;
      this.#runs.delete(id);
      const reply = run.reply ?? { content: { status: "ok", execution_count: run.count }, header: {}, metadata: {} };
      const cell = future && this.#cell(id);
      if (cell) {
        cell.model.executionCount = reply.content.execution_count ?? null;
        setRunning(cell, false);
      }
      return run.resolve(reply);
    }
  }

  /** Stop the spinners of the turns that are `running` in this page, or else of those that are not, and say why. */
  #markUnfinished(why, { running }) {
    for (const cell of this.notebook.view?.content.widgets ?? []) {
      if (!cell.outputArea || this.#runs.has(cell.model.id) !== running) continue;
      const all = Array.from({ length: cell.model.outputs.length }, (_, index) => cell.model.outputs.get(index));
      if (!all.some((output) => (running ? ours(output) : ours(output)?.open))) continue;
      const plain = (text) => ({ output_type: "display_data", data: { "text/plain": text }, metadata: {} });
      const outputs = cell.model.outputs.toJSON().map((output) => {
        return ours(output)?.open ? plain(String(output.data["text/plain"]).replace(/^●/, "■")) : output;
      });
      const text = `${why} To go on with the conversation, run %agent /resume.`;
      const notice = plain(text);
      Object.assign(notice.data, { [TURN_MIME]: { version: 1, stopped: true }, "text/html": `<p>⚠ ${text}</p>` });
      cell.model.outputs.fromJSON([...outputs, notice]);
    }
  }
}

/** The outputs that are not part of this `log`. The cell becomes trusted, so an untrusted one loses them. */
function othersOutputs(model, log) {
  const kept = model.trusted ? model.outputs.toJSON().filter((output) => !log || ours(output)?.log !== log) : [];
  if (!model.trusted) model.outputs.clear();
  model.trusted = true;
  return kept;
}

/**
 * Draw the one line of a finished turn, with a button that the saved HTML must not hold: Undo while it is the last turn,
 * or Resume if the kernel died in it. `chat()` opens the notebook's chat and returns it.
 */
export function drawTurns(view, notebook, notebooks, Widget, chat) {
  const { rendermime } = view.content;
  class TurnOutput extends Widget {
    renderModel(model) {
      const { id, stopped } = model.data[TURN_MIME] ?? {};
      const action = stopped
        ? button(".button", "Resume", () => chat().say("/resume"), "Bring the conversation back")
        : button(".button", "Undo", () => chat().undo(id), "Take back this turn's cells, files and variables");
      this.refresh = () => {
        const { undoable = [], busy_chat: isBusy } = notebook.link?.state ?? {};
        action.hidden = Boolean(isBusy || (stopped ? undoable.length : !id || id !== undoable.at(-1)));
      };
      this.html?.dispose();
      this.html = rendermime.createRenderer("text/html"); // It sanitises an untrusted notebook's HTML.
      this.addClass("ipy-agent-turn");
      this.node.replaceChildren(this.html.node, make(".ui", {}, action));
      this.refresh();
      notebooks.outputs.add(this);
      return this.html.renderModel(model);
    }

    dispose() {
      notebooks.outputs.delete(this);
      this.html?.dispose();
      super.dispose();
    }
  }
  rendermime.addFactory({ safe: true, mimeTypes: [TURN_MIME], createRenderer: () => new TurnOutput() }, -10);
}
