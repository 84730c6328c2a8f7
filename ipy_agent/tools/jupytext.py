"""Saying when a changed file is one half of a Jupytext pair, since only Jupytext can update the other half."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path

from ipy_agent.core.text import joined
from ipy_agent.notebook.ipynb import MAX_BYTES
from ipy_agent.tools.base import Output
from ipy_agent.tools.text_files import shown

# The `formats` setting, both in a notebook's JSON metadata and in the YAML header of its text half.
_OWN_FORMATS = re.compile(rb"""jupytext"?:\s.{0,1000}?\bformats"?:\s*["']?([^"'\r\n]{1,500})""", re.DOTALL)
_SETTINGS = ("jupytext.toml", ".jupytext.toml", "pyproject.toml")


def with_pair_named(output: Output, path: Path) -> Output:
    """`output`, with a remark for the model and the user if Jupytext pairs `path` with another file."""
    if not (others := [shown(other) for other in _other_halves(path)]):
        return output
    return output.reporting(
        f"Jupytext pairs {shown(path)} with {joined(others)}, which was not changed. "
        "Running `jupytext --sync` on the changed file updates it."
    )


def _other_halves(path: Path) -> list[Path]:
    found = []
    for pairing in _pairings(path):
        forms = [_folder_and_ending(entry) for entry in pairing.split(",")[:10]]
        for folder, ending in forms:
            above, inside, below = f"{path.parent.as_posix()}/".rpartition(f"/{folder}/" if folder else "/")
            if inside and path.name.endswith(ending):
                stem = path.name.removesuffix(ending)
                found += [Path(f"{above}/{other}/{below}{stem}{end}") for other, end in forms]
    others = []
    for other in found:
        with suppress(OSError, ValueError):
            if other.is_file() and not other.samefile(path):
                others.append(other.resolve())
    return list(dict.fromkeys(others))


def _folder_and_ending(entry: str) -> tuple[str, str]:
    """`scripts//py:percent` is a file in `scripts` whose name ends in `.py`."""
    folder, _, ending = entry.strip().partition(":")[0].rpartition("/")
    return folder.strip("/"), ending if "." in ending else f".{ending}"


def _pairings(path: Path) -> list[str]:
    """Lists of formats such as `ipynb,py:percent`: the pair's own, or else those of the project's settings."""
    for file in dict.fromkeys([path, path.with_suffix(".ipynb")]):
        if found := _OWN_FORMATS.search(_contents(file)):
            return [found[1].decode("utf-8", "replace")]
    for file in (folder / name for folder in path.parents for name in _SETTINGS):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            settings = tomllib.loads(_contents(file).decode())
            formats = (settings["tool"]["jupytext"] if file.name == "pyproject.toml" else settings)["formats"]
            if isinstance(formats, str):
                return [formats]
            if isinstance(formats, dict):
                formats = [formats]
            tables = [table for table in formats if isinstance(table, dict)]
            return [",".join(f"{key}/{form}" for key, form in table.items()) for table in tables] or [",".join(formats)]
    return []


def _contents(file: Path) -> bytes:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= MAX_BYTES:
            return file.read_bytes()
    return b""
