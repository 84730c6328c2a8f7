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
from typing import IO, Literal

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import TICK, Frontend, ToolOutput
from ipy_agent.core.text import BoundedText
from ipy_agent.kernel.orphans import kill_tree, watched

ShellKind = Literal["bash", "cmd"]
SHELL: ShellKind = "cmd" if sys.platform == "win32" else "bash"

_JOB_VARIABLE = "IPY_AGENT_JOB"
_CHUNK = 1 << 16
_MAX_FOR_CMD = 8000  # characters. cmd.exe takes 8,191, with its own name and switches.
_SUSPENDED = 0x4  # a flag of CreateProcess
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
_ON_WINDOWS = {
    "PYTHONIOENCODING": "utf-8",  # Or printing a letter outside the system's code page is an error.
    "NoDefaultCurrentDirectoryInExePath": "1",  # Or a git.bat in a cloned folder runs in place of git.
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
    """Collects a command's output. Only the end of each tick's text is shown, since it may come too fast to read."""

    def __init__(self, frontend: Frontend) -> None:
        self.kept = BoundedText(_KEPT)
        self._frontend = frontend
        self._decoder = codecs.getincrementaldecoder("utf-8")("strict" if SHELL == "cmd" else "replace")
        self._unshown, self._shown_at = "", 0.0

    def add(self, data: bytes) -> None:
        text = "".join(map(self._line, data.splitlines(True))) if SHELL == "cmd" else self._decoder.decode(data)
        self.kept.add(text)
        self._unshown = (self._unshown + text[-_SHOWN:])[-_SHOWN:]

    def _line(self, data: bytes) -> str:
        """On Windows, Python and git print UTF-8, while cmd.exe and the system's programs use the OEM code page."""
        try:
            return self._decoder.decode(data)
        except UnicodeDecodeError as error:
            self._decoder.reset()
            return error.object.decode("oem", "replace")

    def tick(self) -> None:
        if time.monotonic() - self._shown_at >= TICK:
            self.show()
            self._frontend.tick()

    def show(self) -> None:
        text, self._unshown, self._shown_at = self._unshown, "", time.monotonic()
        if text:
            self._frontend.show(ToolOutput(text))


def require_runnable(command: str) -> None:
    """Raise ToolError where cmd.exe would, without failing, do something other than what `command` says."""
    if SHELL != "cmd":
        return
    if len(command.strip().splitlines()) > 1 or len(command) > _MAX_FOR_CMD:
        raise ToolError(
            f"cmd.exe takes one line of at most {_MAX_FOR_CMD:,} characters. "
            "Join commands with &&, or write a script and run that."
        )
    if Path.cwd().drive.startswith("\\\\"):  # It would start in C:\Windows instead.
        raise ToolError(
            "cmd.exe cannot start in a network folder. Use run_python, or ask the user to open it by a drive letter."
        )


def run(command: str, environment: Mapping[str, str], timeout: float, frontend: Frontend) -> Finished:
    output = _CommandOutput(frontend)
    job = secrets.token_hex(8)
    process = _start(command, {**environment, _JOB_VARIABLE: job})
    finished = False
    try:
        with watched(process, _JOB_VARIABLE, job):
            if sys.platform == "win32":
                import psutil

                psutil.Process(process.pid).resume()
            finished = _follow(process, time.monotonic() + timeout, output)
    finally:
        if not finished:
            kill_tree(process, _JOB_VARIABLE, job)
        output.show()
        # A job sent to the background still holds the pipe, and would die if we closed it.
        threading.Thread(target=_discard, args=[process.stdout], name="ipy_agent drain", daemon=True).start()
    return Finished(str(output.kept), process.returncode if finished else None)


def _start(command: str, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Start the shell. On Windows it starts suspended, so that it has no child before it is watched."""
    line: str | list[str]
    if sys.platform == "win32":
        require_runnable(command)
        # With /s, cmd.exe takes all between the outer quotes as typed. /d leaves out the registry's AutoRun command.
        line = f'"{Path(os.environ["SYSTEMROOT"], "System32", "cmd.exe")}" /d /s /c "{command.strip()}"'
        flags = subprocess.CREATE_NO_WINDOW | _SUSPENDED
    else:
        line, flags = [shutil.which("bash") or "/bin/sh", "-c", command], 0
    return subprocess.Popen(
        line,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        start_new_session=True,  # Its own process group, and no terminal to ask a password on.
        creationflags=flags,
    )


def _is_readable(pipe: IO[bytes], wait: float) -> bool:
    if sys.platform == "win32":
        from ipy_agent.kernel.windows import is_readable

        return is_readable(pipe, wait)
    readable = select.poll()  # select.select fails in a kernel that has over a thousand files open.
    readable.register(pipe, select.POLLIN)
    return bool(readable.poll(wait * 1000))


def _follow(process: subprocess.Popen[bytes], deadline: float, output: _CommandOutput) -> bool:
    """Pass output on until the shell exits. False if time runs out first."""
    pipe = process.stdout
    assert pipe is not None

    def read(wait: float) -> bytes | None:
        return pipe.read(_CHUNK) if _is_readable(pipe, wait) else None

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
    folders, prefix = [shims, programs], programs.parent
    if SHELL == "cmd":
        environment |= _ON_WINDOWS
        if programs.name.lower() != "scripts":  # Outside a venv, python.exe is at the top of its installation.
            folders, prefix = [*folders, programs / "Scripts", programs / "Library" / "bin"], programs
    environment["PATH"] = os.pathsep.join([*map(str, folders), os.environ.get("PATH", os.defpath)])
    if (prefix / "pyvenv.cfg").exists():
        environment["VIRTUAL_ENV"] = str(prefix)
    elif (prefix / "conda-meta").exists():
        environment["CONDA_PREFIX"] = str(prefix)
    return environment | _UNATTENDED


def _write_shims(python: str, folder: Path) -> None:
    if folder.exists():
        return
    folder.mkdir(mode=0o700, parents=True)
    if SHELL == "cmd":  # python.exe itself is next on the PATH.
        for name, words in {"python3": "", "pip": "-m pip", "pip3": "-m pip"}.items():
            (folder / f"{name}.cmd").write_text(f"@python.exe {words} %*\n", "ascii")
        return
    quoted = shlex.quote(python)
    scripts = dict.fromkeys(["python", "python3"], f'exec {quoted} "$@"\n')
    scripts |= dict.fromkeys(["pip", "pip3", f"pip3.{sys.version_info.minor}"], _PIP.format(python=quoted))
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}", "utf-8")
        (folder / name).chmod(0o700)
