// The page's end of the link to one kernel. The other end is notebook/page_link.py.

import { CHANNEL, KERNEL_GONE, sendToKernel } from "./chat/control.js";

export const PROTOCOL = 2;
const KERNELS = "ipy-agent:kernels";
const REMEMBERED = 30; // kernels, closed pages for each, and replies

/**
 * The browser remembers the kernels that have ipy_agent loaded, and which of their pages it has closed. No other kernel
 * is ever sent a message of ours, which it would log as an error.
 */
function remembered(kernelId, change) {
  const kernels = new Map(JSON.parse(localStorage.getItem(KERNELS)));
  if (!change) return kernels.get(kernelId);
  const closedPages = change(kernels.get(kernelId));
  kernels.delete(kernelId);
  if (closedPages) kernels.set(kernelId, closedPages.slice(-REMEMBERED));
  localStorage.setItem(KERNELS, JSON.stringify([...kernels].slice(-REMEMBERED)));
}

export class Link {
  state = {}; // mirrors the kernel's
  listeners = new Map(); // by the name that a message is addressed to
  #operations = null;
  #replies = new Map(); // by request id, so that a request that comes again is carried out once
  #closedPages;

  /** `changed()` is called when `state` changes, and `lost()` when the kernel has ended. */
  constructor(kernel, context, { changed, lost }) {
    Object.assign(this, { kernel, context, changed });
    // This is read once: a page that is closed later is replaced by the one that opens after it, not by this one.
    this.#closedPages = (remembered(kernel.id) ?? []).filter(([path]) => path === context.path).map(([, id]) => id);
    this.isLoaded = Boolean(remembered(kernel.id));

    // Each cell that is run carries the protocol's version, so the kernel knows at once that this page will answer.
    const requestExecute = kernel.requestExecute.bind(kernel);
    kernel.requestExecute = (content, disposeOnDone, metadata) =>
      requestExecute(content, disposeOnDone, { ...metadata, ipy_agent_page: PROTOCOL });

    kernel.iopubMessage.connect((_, { header, content }) => {
      if (header.msg_type === "comm_msg" && content.comm_id === CHANNEL) this.#receive(content.data);
    });
    kernel.connectionStatusChanged.connect((_, status) => status === "connected" && this.greet());
    kernel.statusChanged.connect((_, status) => {
      if (!KERNEL_GONE.includes(status)) return;
      this.#reset();
      lost();
    });
    const { id, clientId } = kernel;
    const closed = () => remembered(id, (pages) => pages && [...pages, [context.path, clientId]]);
    addEventListener("pagehide", closed);
    kernel.disposed.connect(() => {
      removeEventListener("pagehide", closed);
      closed();
      this.state = {};
      lost();
    });
  }

  /** Start to answer the kernel's requests. `operations` holds one function for each kind. */
  serve(operations) {
    this.#operations = operations;
    this.greet();
  }

  send(to, message) {
    sendToKernel(this.kernel, { to, ...message });
  }

  /** With `fresh`, the kernel sends its whole state, and the output of each prompt that is running. */
  greet(fresh = true) {
    if (!this.isLoaded || !this.#operations) return;
    this.send("link", { kind: "hello", path: this.context.path, gone: this.#closedPages, fresh });
    if (fresh) this.listeners.forEach((listener) => listener({ kind: "reconnected" }));
  }

  #reset() {
    remembered(this.kernel.id, () => null);
    this.isLoaded = false;
    this.state = {};
    this.changed();
  }

  #receive(message) {
    if (!this.isLoaded) {
      this.isLoaded = true;
      remembered(this.kernel.id, (pages) => pages ?? []);
      this.greet();
    }
    if (message.to !== "link") this.listeners.get(message.to)?.(message);
    else if (message.kind === "roll call") this.greet(false);
    else if (message.kind === "closed") this.#reset();
    else if (message.kind === "state") {
      Object.assign(this.state, message.state);
      this.changed();
    } else if (message.client === this.kernel.clientId && this.#operations) this.#answer(message);
  }

  async #answer({ id, operation, arguments: given, again }) {
    const carryOut = async () => {
      try {
        return { value: (await this.#operations[operation]({ ...given, again })) ?? null };
      } catch (error) {
        return { error: error.message };
      }
    };
    const reply = this.#replies.get(id) ?? carryOut();
    if (operation !== "read") this.#replies.set(id, reply);
    if (this.#replies.size > REMEMBERED) this.#replies.delete(this.#replies.keys().next().value);
    this.send("link", { kind: "reply", id, ...await reply });
  }
}
