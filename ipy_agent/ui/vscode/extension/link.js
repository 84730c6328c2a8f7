// This window's end of the link to its kernels. notebook/vscode_link.py is the other end, and describes it.

const { Buffer } = require("node:buffer");
const crypto = require("node:crypto");
const fs = require("node:fs");
const net = require("node:net");
const os = require("node:os");
const path = require("node:path");
const process = require("node:process");

const PROTOCOL = 1;
const MAX_REQUEST = 500_000_000; // bytes
const MAX_GREETING = 200; // bytes in a line from someone who has not yet given the secret
const GREETING_MS = 60_000;

/** The folder that `state_folder` in core/fileio.py names. */
function stateFolder() {
  const { XDG_STATE_HOME = "", LOCALAPPDATA } = process.env;
  const usual = { win32: LOCALAPPDATA, darwin: path.join(os.homedir(), "Library", "Application Support") };
  const parent = path.isAbsolute(XDG_STATE_HOME) ? XDG_STATE_HOME : usual[process.platform];
  return path.join(parent ?? path.join(os.homedir(), ".local", "state"), "ipy_agent");
}

/** Serve `operations` until the result is disposed of. Each gets its arguments, and a signal that the kernel has left. */
exports.listen = async (operations) => {
  const secret = crypto.randomBytes(32).toString("hex");
  const server = net.createServer((socket) => serve(socket, secret, operations).catch(() => socket.destroy()));
  await new Promise((resolve, reject) => server.once("error", reject).listen(0, "127.0.0.1", resolve));
  const folder = path.join(stateFolder(), "vscode");
  fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
  removeDead(folder);
  const file = path.join(folder, `${crypto.randomUUID()}.json`);
  const entry = { protocol: PROTOCOL, host: os.hostname(), pid: process.pid, port: server.address().port, secret };
  fs.writeFileSync(file, JSON.stringify(entry), { mode: 0o600, flag: "wx" });
  return {
    dispose() {
      server.close();
      fs.rmSync(file, { force: true });
    },
  };
};

/** Remove what crashed windows have left. Other machines may share this folder. */
function removeDead(folder) {
  for (const file of fs.readdirSync(folder).map((name) => path.join(folder, name))) {
    try {
      const { host, pid } = JSON.parse(fs.readFileSync(file, "utf8"));
      if (host === os.hostname()) process.kill(pid, 0); // Signal 0 only asks whether the process exists.
    } catch (error) {
      if (error.code === "ESRCH") fs.rmSync(file, { force: true });
    }
  }
}

async function serve(socket, secret, operations) {
  const abandoned = new AbortController();
  const sign = (text) => crypto.createHmac("sha256", secret).update(text).digest();
  const nextLine = lineReader(socket);
  socket.on("error", () => {}).on("close", () => abandoned.abort()).setTimeout(GREETING_MS, () => socket.destroy());
  socket.write(`${sign(await nextLine(MAX_GREETING)).toString("hex")}\n`);
  if (!crypto.timingSafeEqual(sign(await nextLine(MAX_GREETING)), sign(secret))) throw new Error("Wrong secret.");
  socket.setTimeout(0);
  const request = JSON.parse(await nextLine(MAX_REQUEST));
  nextLine(0).catch(() => socket.destroy()); // Only a socket that is being read notices that the kernel has left.
  let reply;
  try {
    reply = JSON.stringify({ value: await operations[request.operation](request.arguments, abandoned.signal) });
  } catch (error) {
    reply = JSON.stringify({ error: error.message });
  }
  socket.end(`${reply}\n`);
}

/** A function that gives the socket's next line, and throws if that exceeds `limit` or never comes. */
function lineReader(socket) {
  const chunks = socket[Symbol.asyncIterator]();
  let unread = Buffer.alloc(0);
  return async (limit) => {
    const pieces = [];
    for (let size = 0; !unread.includes("\n");) {
      pieces.push(unread);
      if ((size += unread.length) > limit) throw new Error("The line is too long.");
      if (!(unread = (await chunks.next()).value)) throw new Error("The connection has ended.");
    }
    const end = unread.indexOf("\n");
    pieces.push(unread.subarray(0, end));
    unread = unread.subarray(end + 1);
    return Buffer.concat(pieces).toString();
  };
}
