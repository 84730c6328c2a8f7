"""Running a shell command with the kernel's Python, so that it can neither hang the kernel nor outlive a stop."""

import codecs
import os
import secrets
import select
import shlex
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import TICK, Frontend, ToolOutput
from ipy_agent.core.text import BoundedText
from ipy_agent.kernel.orphans import kill_tree, watched

_JOB_VARIABLE = "IPY_AGENT_JOB"
_CHUNK = 1 << 16
_KEPT = 2_000_000  # characters of output, from its start and its end. The limit also bounds the search for secrets.
_SHOWN = 8000  # characters passed on in one tick. Views show fewer, so half of a cut secret is never on screen.

# With these, no program waits for a person or prints colours.
_UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "AWS_PAGER": "",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "PIP_NO_INPUT": "1",
    "PYTHONUNBUFFERED": "1",
    "MPLBACKEND": "Agg",  # The kernel's inline backend cannot draw in a script.
    "TERM": "dumb",
    "NO_COLOR": "1",
}
# ipykernel forces colours for its own `!` commands; the others would aim pip at another environment.
_MISLEADING = ("CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR", "VIRTUAL_ENV", "PIP_PYTHON", "UV_PYTHON")

_PIP = """\
if ! {python} -c 'import pip' 2>/dev/null; then
  echo "This Python ("{python}") has no pip. Add it with: python -m ensurepip" >&2
  exit 1
fi
exec {python} -m pip "$@"
"""


@dataclass(frozen=True)
class Finished:
    output: str
    exit_code: int | None  # None after a timeout


class _CommandOutput:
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
    output = _CommandOutput(frontend)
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
            finished = _follow(process, time.monotonic() + timeout, output)
    finally:
        if not finished:
            kill_tree(process, _JOB_VARIABLE, job)
        output.show()
        # A job sent to the background still holds the pipe, and would die if we closed it.
        threading.Thread(target=_discard, args=[process.stdout], name="ipy_agent drain", daemon=True).start()
    return Finished(str(output.kept), process.returncode if finished else None)


def _follow(process: subprocess.Popen[bytes], deadline: float, output: _CommandOutput) -> bool:
    """Pass output on until the shell exits. False if time runs out first."""
    pipe = process.stdout
    assert pipe is not None
    readable = select.poll()  # select.select fails in a kernel that has over a thousand files open.
    readable.register(pipe, select.POLLIN)

    def read(wait: float) -> bytes | None:
        return pipe.read(_CHUNK) if readable.poll(wait * 1000) else None

    while process.poll() is None:
        output.tick()
        if time.monotonic() > deadline:
            return False
        if data := read(TICK):
            output.add(data)
        elif data is not None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(TICK)
    for _ in range(32):  # Enough to empty the pipe, but bounded, since a background job may go on writing.
        if not (data := read(0)):
            break
        output.add(data)
    return True


def _discard(pipe: IO[bytes]) -> None:
    with pipe:
        while pipe.read(_CHUNK):
            pass


def for_commands(python: str, shims: Path, hidden: Collection[str]) -> dict[str, str]:
    """The environment of the agent's commands, less the variables in `hidden`.

    `shims` is a private folder for the scripts that make `python` and `pip` mean the interpreter `python`.
    """
    _write_shims(python, shims)
    environment = {name: value for name, value in os.environ.items() if name not in (*hidden, *_MISLEADING)}
    programs = Path(python).parent
    environment["PATH"] = os.pathsep.join([str(shims), str(programs), os.environ.get("PATH", os.defpath)])
    if (programs.parent / "pyvenv.cfg").exists():
        environment["VIRTUAL_ENV"] = str(programs.parent)
    elif (programs.parent / "conda-meta").exists():
        environment["CONDA_PREFIX"] = str(programs.parent)
    return environment | _UNATTENDED


def _write_shims(python: str, folder: Path) -> None:
    if folder.exists():
        return
    folder.mkdir(mode=0o700, parents=True)
    quoted = shlex.quote(python)
    scripts = dict.fromkeys(["python", "python3"], f'exec {quoted} "$@"\n')
    scripts |= dict.fromkeys(["pip", "pip3", f"pip3.{sys.version_info.minor}"], _PIP.format(python=quoted))
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}", "utf-8")
        (folder / name).chmod(0o700)
