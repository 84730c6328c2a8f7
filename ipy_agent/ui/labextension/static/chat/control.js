// Sending a message to notebook/page_link.py. A kernel reads its control channel even while a cell runs.

export const CHANNEL = "ipy_agent";
export const KERNEL_GONE = ["restarting", "autorestarting", "dead"]; // statuses in which its state is lost
const PIECE = 1_000_000; // characters in one message, because Jupyter's server drops a socket that carries over 10 MB

/** `message.to` names the listener in the kernel. */
export function sendToKernel(kernel, message) {
  if (kernel.isDisposed || kernel.status === "dead") return;
  // Surrogates are escaped, so that a cut between two pieces cannot split a character.
  const text = JSON.stringify(message).replace(/[\ud800-\udfff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16)}`);
  for (let index = 0; index * PIECE < text.length; index += 1) {
    const end = (index + 1) * PIECE;
    const content = { client: kernel.clientId, index, piece: text.slice(end - PIECE, end), last: end >= text.length };
    const header = {
      msg_id: crypto.getRandomValues(new Uint32Array(4)).join("-"),
      msg_type: CHANNEL,
      session: kernel.clientId,
      username: kernel.username,
      date: new Date().toISOString(),
      version: "5.3",
    };
    const request = { channel: "control", header, parent_header: {}, metadata: {}, content, buffers: [] };
    kernel.sendControlMessage(request).dispose(); // No reply will come.
  }
}
