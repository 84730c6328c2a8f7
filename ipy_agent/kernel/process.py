"""Running a shell command that can never hang the kernel or outlive a stop."""

import codecs
import os
import secrets
import select
import shutil
import signal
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

_JOB_VARIABLE = "IPY_AGENT_JOB"
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Finished:
    output: str
    exit_code: int | None  # None after a timeout


def run(command: str, environment: Mapping[str, str], timeout: float, frontend: Frontend) -> Finished:
    if os.name != "posix":
        raise ToolError("Commands run on Linux and macOS only. Use run_python.")
    output = BoundedText()
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def received(data: bytes) -> None:
        text = decoder.decode(data)
        output.add(text)
        frontend.show(ToolOutput(text))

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
        finished = _follow(process, time.monotonic() + timeout, received, frontend.tick)
    finally:
        if not finished:
            kill_tree(process, _JOB_VARIABLE, job)
        # A job sent to the background still holds the pipe, and would die if we closed it.
        threading.Thread(target=_discard, args=[process.stdout], name="ipy_agent drain", daemon=True).start()
    return Finished(str(output), process.returncode if finished else None)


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


def kill_tree(process: subprocess.Popen[bytes], variable: str, mark: str) -> None:
    """`process` leads a group, and was started with `variable` set to `mark`."""
    import psutil

    if os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    # Children that left the group still carry the mark.
    for other in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if other.environ().get(variable) == mark:
                other.kill()
    process.wait()


def _discard(pipe: IO[bytes]) -> None:
    with pipe:
        while pipe.read(_CHUNK):
            pass
