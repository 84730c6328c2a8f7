// The page's end of kernel/notebook/page.py. Requests come as comm messages. Replies go back over the
// stdin channel, the only one that a kernel reads while a cell is running.

const PROTOCOL = 1;
const CHANNEL = "ipy_agent";
const PIECE = 1_000_000; // Jupyter's server drops a socket that carries a message over 10 MB.

export function connect(kernel, operations) {
  // Every request says that this page can answer, so the kernel never has to wait to find out.
  const requestExecute = kernel.requestExecute.bind(kernel);
  kernel.requestExecute = (content, disposeOnDone, metadata) =>
    requestExecute(content, disposeOnDone, { ...metadata, ipy_agent_page: PROTOCOL });

  let othersTurn = null;
  kernel.iopubMessage.connect((_, message) => {
    if (message.header.msg_type !== "comm_msg" || message.content.comm_id !== CHANNEL) return;
    const request = message.content.data;
    if (request.client === kernel.clientId) {
      answer(request, message);
    } else if (request.client) {
      if (request.operation === "hello") othersTurn = request.turn;
    } else if (request.turn !== othersTurn) {
      // The turn's page is gone. One loaded since may take its place; a second tab may not.
      answer(request, message);
    }
  });

  async function answer(request, message) {
    let reply;
    try {
      reply = { value: (await operations[request.operation](request.arguments)) ?? null };
    } catch (error) {
      reply = { error: error.message };
    }
    // With surrogates spelt out, a cut between pieces cannot split a character.
    const text = JSON.stringify(reply).replace(/[\ud800-\udfff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16)}`);
    for (let start = 0; start < text.length; start += PIECE) {
      const last = start + PIECE >= text.length;
      const value = `${CHANNEL}:${request.id}:${Number(last)}:${text.slice(start, start + PIECE)}`;
      kernel.sendInputReply({ status: "ok", value }, message.parent_header);
    }
  }
}
