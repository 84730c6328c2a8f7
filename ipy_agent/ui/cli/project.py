"""The project's Python, which is not ours when this program is installed as a global tool."""

import os
import shutil
import sys
from pathlib import Path

_TOOL_MARKS = ("uv-receipt.toml", "pipx_metadata.json")


def active_python(workspace: Path) -> str:
    ours = Path(sys.prefix)
    if python := _python_in(os.environ.get("VIRTUAL_ENV")):
        return python
    if ours.resolve().parent in (workspace, Path.cwd()):  # as `.venv/bin/ipy-agent`, with nothing activated
        return sys.executable
    if python := _python_in(os.environ.get("CONDA_PREFIX")):
        return python
    # uvx puts the environment that it made for us first on PATH.
    is_tool = ours.parent.name.startswith("archive-v") or any((ours / mark).exists() for mark in _TOOL_MARKS)
    for folder in map(Path, os.get_exec_path()):
        if not folder.is_absolute() or (is_tool and folder.resolve().parent == ours.resolve()):
            continue
        if python := shutil.which("python", path=folder) or shutil.which("python3", path=folder):
            return python
    return sys.executable


def _python_in(prefix: str | None) -> str | None:
    return shutil.which(str(Path(prefix, "bin", "python").absolute())) if prefix else None
