"""From the name that the model gives to the file that it means, and back."""

import difflib
import itertools
import os
import re
import unicodedata
from pathlib import Path

from ipy_agent.core.errors import ToolError
from ipy_agent.core.text import encodable
from ipy_agent.safety.paths import resolve

_MAX_NEIGHBOURS = 5000
_MAX_PATH, _MAX_DEPTH = 4096, 200


def locate(name: str, *, follow: bool = True) -> Path:
    """With `follow` off, a link at the end of the path stands for itself."""
    if "\0" in name:
        raise ToolError("A path cannot hold a NUL character.")
    if len(name) > _MAX_PATH or name.count("/") > _MAX_DEPTH:
        raise ToolError(f"A path may have {_MAX_PATH:,} characters and {_MAX_DEPTH} folders. Check it.")
    # Path.expanduser raises on a name such as Excel's `~$book.xlsx`.
    path = _as_stored(Path(os.path.expanduser(name)).absolute())  # noqa: PTH111
    return resolve(path) if follow or path.name in ("", "..") else resolve(path.parent) / path.name


def shown(path: Path) -> str:
    here = Path.cwd()
    return encodable(str(path.relative_to(here) if path.is_relative_to(here) else path))


def require_file(path: Path) -> None:
    if path.is_dir():
        raise ToolError(f"{shown(path)} is a folder. Use list_files.")
    require_existing(path)
    if path.is_symlink() and not path.exists():
        raise ToolError(f"{shown(path)} is a link that leads to no file.")
    if not path.is_file():
        raise ToolError(f"{shown(path)} is a device, pipe or socket, not a file.")


def require_existing(path: Path) -> None:
    if not os.path.lexists(path):
        alike = ", ".join(difflib.get_close_matches(path.name, _neighbours(path), cutoff=0.7))
        hint = f"Similar names: {alike}" if alike else "Use list_files to see what does."
        raise ToolError(f"{shown(path)} does not exist. {hint}")


def _neighbours(path: Path) -> list[str]:
    try:
        with os.scandir(path.parent) as entries:
            return [entry.name for entry in itertools.islice(entries, _MAX_NEIGHBOURS)]
    except OSError:
        return []


def _as_stored(path: Path) -> Path:
    """Find names that look the same but differ in bytes: macOS accents, odd spaces, or not UTF-8 at all."""

    def looks(name: str) -> str:
        return re.sub(r"\s", " ", unicodedata.normalize("NFC", encodable(name)))

    if os.path.lexists(path) or path.parent == path:
        return path
    path = _as_stored(path.parent) / path.name
    twins = [name for name in _neighbours(path) if looks(name) == looks(path.name)]
    return path.with_name(twins[0]) if len(twins) == 1 else path
