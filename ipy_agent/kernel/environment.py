"""The environment of the agent's commands: the kernel's own Python, and nothing that waits for a person."""

import os
import shlex
import sys
from collections.abc import Collection
from pathlib import Path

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


def for_commands(python: str, shims: Path, hidden: Collection[str]) -> dict[str, str]:
    """`shims` is a private folder for the scripts that make `python` and `pip` mean this interpreter."""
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
