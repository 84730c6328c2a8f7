"""Starting a second kernel, running one cell at a time in it, and leaving nothing of it behind.

nbclient does not fit inside the user's kernel: it takes over the SIGINT handler and does not give it back, keeps all
outputs in memory, loses a dead kernel's exit code, and leaves detached child processes running. Nor does
jupyter_client's blocking client, which in version 7 patches asyncio for good. So we use the kernel's sockets.
"""

import ast
import os
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ipy_agent.core.errors import AgentError, install_hint
from ipy_agent.core.events import TICK
from ipy_agent.core.fileio import temporary_lease
from ipy_agent.core.text import as_on_screen, shorten
from ipy_agent.kernel.orphans import kill_tree, watched
from ipy_agent.notebook.verify.launcher import WRITES_LOG

_START_SECONDS = 120
_EXIT_SECONDS = 3
_QUIET_SECONDS = 10
_MARK = "IPY_AGENT_VERIFYING"
_MAX_SOCKET_PATH = 90

KernelMessage = dict[str, Any]


class KernelDied(Exception):
    """The kernel has ended or does not answer. The message says how."""


class FreshKernel:
    def __init__(self, process: "subprocess.Popen[bytes]", connection: Any, tick: Callable[[], None]) -> None:
        self._process, self._session, self._tick = process, connection.session, tick
        self._shell, self._iopub = connection.connect_shell(), connection.connect_iopub()
        self._control = connection.connect_control()

    def execute(self, code: str, receive: Callable[[KernelMessage], None]) -> KernelMessage:
        """The content of the kernel's reply. `receive` gets what the code publishes."""
        reply = self._wait_for_reply(self._request(code), receive)
        if any(payload.get("source") == "ask_exit" for payload in reply.get("payload", [])):
            raise KernelDied("was told to exit")
        return reply

    def evaluate(self, expression: str) -> str:
        """The value of an expression that gives a string, or "" if it fails. It is not entered in the history."""
        request = self._request("", silent=True, store_history=False, user_expressions={"it": expression})
        with suppress(KernelDied, KeyError, SyntaxError, ValueError):  # The notebook may change how values are shown.
            reply = self._wait_for_reply(request, lambda _: None)
            return str(ast.literal_eval(reply["user_expressions"]["it"]["data"]["text/plain"]))
        return ""

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            # Ask until a status message arrives on IOPub, which shows that outputs will get through.
            self._session.send(self._shell, "kernel_info_request", {})
            for _ in range(10):
                if self._next(self._iopub):
                    return
        raise KernelDied(f"did not answer in {_START_SECONDS} seconds")

    def shut_down(self) -> None:
        """Give the kernel a moment to flush its files and run its exit handlers."""
        self._session.send(self._control, "shutdown_request", {"restart": False})
        deadline = time.monotonic() + _EXIT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            self._tick()
            time.sleep(TICK / 2)

    def _request(self, code: str, **options: object) -> str:
        """Ask the kernel to run `code`, and return the request's id."""
        content = {"code": code, "silent": False, "store_history": True, "allow_stdin": False, "stop_on_error": False}
        return str(self._session.send(self._shell, "execute_request", content | options)["header"]["msg_id"])

    def _wait_for_reply(self, request: str, receive: Callable[[KernelMessage], None]) -> KernelMessage:
        reply, idle, last_message_at = None, False, time.monotonic()
        shell, iopub = self._shell, self._iopub
        # Under a flood of outputs the kernel may drop its "idle" message, so a long silence also ends the cell.
        while reply is None or not (idle or time.monotonic() - last_message_at > _QUIET_SECONDS):
            channel = shell if idle or shell.poll(0) else iopub
            message = self._next(channel)
            if message is None or message["parent_header"].get("msg_id") != request:
                continue
            if channel is shell:
                reply = dict(message["content"])
            else:
                idle = message["content"].get("execution_state") == "idle"
                receive(message)
            last_message_at = time.monotonic()
        return reply

    def _next(self, channel: Any) -> KernelMessage | None:
        self._tick()
        if channel.poll(int(1000 * TICK / 2)):
            return dict(self._session.recv(channel)[1])
        if (code := self._process.poll()) is None:
            return None
        raise KernelDied(f"got signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}")


@contextmanager
def fresh_kernel(
    python: str, folder: Path, environment: Mapping[str, str], tick: Callable[[], None], written: set[str]
) -> Iterator[FreshKernel]:
    """Start a kernel in `folder`, and kill it afterwards. `written` then gets the paths that its Python changed."""
    try:
        import zmq
        from jupyter_client.connect import ConnectionFileMixin
        from jupyter_client.launcher import launch_kernel
    except ImportError:
        raise AgentError(f"Verifying needs jupyter_client: {install_hint('verify')}.") from None
    if not folder.is_dir():
        raise AgentError(f"A fresh kernel cannot start in {folder}, which is not a folder.")
    if not shutil.which(python):
        raise AgentError(f"A fresh kernel cannot start, because there is no Python at {python}.")

    with ExitStack() as stack:
        lease = temporary_lease()
        stack.callback(lease.end)
        private = Path(lease.folder)
        client: Any = ConnectionFileMixin(connection_file=str(private / "kernel.json"))
        client.context = zmq.Context()
        stack.callback(client.context.destroy, linger=0)
        client.session.key = secrets.token_hex(16).encode()
        if os.name == "posix" and len(os.fsencode(private)) < _MAX_SOCKET_PATH:
            client.transport, client.ip = "ipc", str(private / "s")  # Other users cannot listen to the outputs.
        client.write_connection_file()
        log, mark = private / "log", secrets.token_hex(8)
        script = Path(__file__).with_name("launcher.py")
        command = [python, str(script), "-f", client.connection_file, "--HistoryManager.hist_file=:memory:"]
        # With this model name, a cell that runs the `ipy-agent` program reaches no model either.
        variables = {**environment, _MARK: mark, "IPY_AGENT_MODEL": "none-while-verifying"}
        variables[WRITES_LOG] = str(private / "writes")
        stack.callback(lambda: written.update(_paths_in(private / "writes")))
        with log.open("wb") as errors:
            process = launch_kernel(command, None, subprocess.DEVNULL, errors.fileno(), variables, cwd=str(folder))
            stack.callback(kill_tree, process, _MARK, mark)
            stack.enter_context(watched(process, _MARK, mark))
        kernel = FreshKernel(process, client, tick)
        try:
            kernel.wait_until_ready()
        except KernelDied as death:
            last_line = as_on_screen(log.read_text("utf-8", "replace")).strip().rpartition("\n")[2]
            raise AgentError(
                f"A fresh kernel did not start ({shorten(last_line, 300) or death}). Check that {python} has ipykernel."
            ) from None
        yield kernel
        kernel.shut_down()


def _paths_in(log: Path) -> set[str]:
    with suppress(OSError):
        paths = map(os.fsdecode, filter(None, log.read_bytes().split(b"\0")))
        return {form for path in paths for form in (path, os.path.realpath(path))}
    return set()
