"""A real kernel, driven as a notebook front end drives one."""

import os
import queue
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from tests.support.addresses import refusing_url

REPLY_SECONDS = 90  # how long the reply may lag behind the end of a cell's outputs


@dataclass
class Ran:
    """What one cell left on the screen, with display updates applied."""

    outputs: list = field(default_factory=list)
    questions: list = field(default_factory=list)  # for each input(): the request, and the text shown by then
    messages: list = field(default_factory=list)  # all that the kernel published for this cell
    reply: dict = field(default_factory=dict)

    @property
    def ok(self):
        return self.reply["status"] == "ok"

    @property
    def error(self):
        return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(self.reply.get("traceback", [])))

    @property
    def text(self):
        return "\n".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in self.outputs)

    @property
    def html(self):
        return "\n".join(o.get("data", {}).get("text/html", "") for o in self.outputs)

    def take(self, message):
        self.messages.append(message)
        kind, content = message["msg_type"], message["content"]
        if kind == "update_display_data":
            for output in self.outputs:
                if output.get("transient", {}).get("display_id") == content["transient"]["display_id"]:
                    output["data"] = content["data"]
        elif kind in ("stream", "display_data", "execute_result", "error"):
            self.outputs.append({"output_type": kind, **content})


class Kernel:
    def __init__(self, folder, env=None, python=sys.executable, flags=(), *, socket_folder=None, output=None):
        """With `socket_folder`, it listens on Unix sockets there instead of TCP. `output` is its stdout and stderr."""
        self.manager = KernelManager()
        if socket_folder:
            self.manager.transport, self.manager.ip = "ipc", str(socket_folder / "s")
        argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}", *flags]
        self.manager._kernel_spec = KernelSpec(argv=argv, language="python")
        # ipykernel does not watch file descriptors when it sees that pytest is running.
        inherited = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        inherited.setdefault("IPY_AGENT_OLLAMA_URL", refusing_url())
        self.manager.start_kernel(cwd=str(folder), env=inherited | (env or {}), stdout=output, stderr=output)
        self.client = self.manager.client()
        self.client.start_channels(hb=False)
        try:
            self.client.wait_for_ready(timeout=60)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def run(self, code, answers=None, interrupt_when=None, timeout=90):
        """Run a cell to its end.

        `answers` are the replies to its input() calls: each is text, a function that returns it, or None for no reply.
        Without `answers`, input is not allowed, as under nbclient. `interrupt_when` is polled with the `Ran` so far,
        and the kernel is interrupted the first time that it returns true.
        """
        ran, pending = Ran(), list(answers or [])
        request = self.client.execute(code, allow_stdin=answers is not None, stop_on_error=False)
        deadline = time.monotonic() + timeout
        while True:
            assert time.monotonic() < deadline, f"The cell hangs. So far:\n{ran.text}"
            if interrupt_when and interrupt_when(ran):
                self.manager.interrupt_kernel()
                interrupt_when = None
            try:
                message = self.client.get_iopub_msg(timeout=0.03)
            except queue.Empty:
                with suppress(queue.Empty):
                    ran.questions.append((self.client.get_stdin_msg(timeout=0)["content"], ran.text))
                    assert pending, f"An unexpected question:\n{ran.text}"
                    answer = pending.pop(0)
                    if answer is not None:
                        self.client.input(answer() if callable(answer) else answer)
                continue
            if message["parent_header"].get("msg_id") == request:
                if message["content"].get("execution_state") == "idle":
                    break
                ran.take(message)
        while (reply := self.client.get_shell_msg(timeout=REPLY_SECONDS))["parent_header"]["msg_id"] != request:
            pass
        ran.reply = reply["content"]
        return ran

    def value(self, expression):
        """The value of an expression in the kernel. Its repr must be a literal."""
        ran = self.run(f"print(repr(({expression})))")
        assert ran.ok, ran.error
        return eval(ran.text)


def eventually(condition, seconds=30, pause=lambda: time.sleep(0.02)):
    """Poll `condition` until it returns something true, or the time is up. Returns its last value."""
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        pause()
    return found


def has_ended(pid, seconds=30):
    """Wait for a process to end. A zombie counts as ended, since a container may have no init process to reap it."""

    def gone():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return eventually(gone, seconds)
