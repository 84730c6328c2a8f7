"""Running a shell command that can never hang the kernel or outlive a stop."""

import codecs
import os
import secrets
import select
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import TICK, Frontend, ToolOutput
from ipy_agent.core.text import BoundedText
from ipy_agent.kernel.orphans import kill_tree, watched

_JOB_VARIABLE = "IPY_AGENT_JOB"
_CHUNK = 1 << 16
_KEPT = 2_000_000  # characters, from the start and the end. All of them are searched for secrets.
_SHOWN = 8000  # characters in one tick. Views show fewer, so a secret that this cuts in two stays out of sight.


@dataclass(frozen=True)
class Finished:
    output: str
    exit_code: int | None  # None after a timeout


class _Output:
    """A command can print faster than anyone reads, so only the end of each tick's text is shown."""

    def __init__(self, frontend: Frontend) -> None:
        self.kept = BoundedText(_KEPT)
        self._frontend = frontend
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unshown, self._shown_at = "", 0.0

    def add(self, data: bytes) -> None:
        text = self._decoder.decode(data)
        self.kept.add(text)
        self._unshown = (self._unshown + text[-_SHOWN:])[-_SHOWN:]

    def tick(self) -> None:
        if time.monotonic() - self._shown_at >= TICK:
            self.show()
            self._frontend.tick()

    def show(self) -> None:
        text, self._unshown, self._shown_at = self._unshown, "", time.monotonic()
        if text:
            self._frontend.show(ToolOutput(text))


def run(command: str, environment: Mapping[str, str], timeout: float, frontend: Frontend) -> Finished:
    if os.name != "posix":
        raise ToolError("Commands run on Linux and macOS only. Use run_python.")
    output = _Output(frontend)
    job = secrets.token_hex(8)
    process = subprocess.Popen(
        [shutil.which("bash") or "/bin/sh", "-c", command],
        env={**environment, _JOB_VARIABLE: job},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        start_new_session=True,  # Its own process group, and no terminal to ask a password on.
    )
    finished = False
    try:
        with watched(process, _JOB_VARIABLE, job):
            finished = _follow(process, time.monotonic() + timeout, output.add, output.tick)
    finally:
        if not finished:
            kill_tree(process, _JOB_VARIABLE, job)
        output.show()
        # A job sent to the background still holds the pipe, and would die if we closed it.
        threading.Thread(target=_discard, args=[process.stdout], name="ipy_agent drain", daemon=True).start()
    return Finished(str(output.kept), process.returncode if finished else None)


def _follow(
    process: subprocess.Popen[bytes],
    deadline: float,
    received: Callable[[bytes], None],
    tick: Callable[[], None],
) -> bool:
    """Pass output on until the shell exits. False if time runs out first."""
    pipe = process.stdout
    assert pipe is not None
    readable = select.poll()  # select.select fails in a kernel that has over a thousand files open.
    readable.register(pipe, select.POLLIN)

    def read(wait: float) -> bytes | None:
        return pipe.read(_CHUNK) if readable.poll(wait * 1000) else None

    while process.poll() is None:
        tick()
        if time.monotonic() > deadline:
            return False
        if data := read(TICK):
            received(data)
        elif data is not None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(TICK)
    for _ in range(32):  # More than a pipe holds, yet a background job cannot keep us here.
        if not (data := read(0)):
            break
        received(data)
    return True


def _discard(pipe: IO[bytes]) -> None:
    with pipe:
        while pipe.read(_CHUNK):
            pass
