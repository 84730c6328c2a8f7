"""What the panel's text box offers after `/` (commands) and after `@` (variables and files)."""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from ipy_agent.core.text import visible
from ipy_agent.data import user_variables
from ipy_agent.kernel.shell import Shell
from ipy_agent.slash_commands import COMMANDS

_MAX_OFFERED = 30
_MAX_LISTED = 20_000  # entries of one folder

Offer = tuple[str, str]  # the text to insert, and a short description


def commands() -> list[Offer]:
    return [(f"/{name}", command.help) for name, command in COMMANDS.items() if name != "panel"]


def mentions(shell: Shell, start: str) -> list[Offer]:
    """Variables, newest first, then the files of the folder that `start` names."""
    variables = [
        (f"@{name}", type(value).__name__)
        for name, value in reversed(user_variables(shell).items())
        if _begins(name, start, "_") and type(value) is not ModuleType
    ]
    return list(itertools.islice(itertools.chain(variables, _files(start)), _MAX_OFFERED))


def _files(start: str) -> Iterator[Offer]:
    folder, slash, begun = start.rpartition("/")
    with suppress(OSError, ValueError, RuntimeError), os.scandir(Path(folder + slash).expanduser()) as listing:
        entries = [entry for entry in itertools.islice(listing, _MAX_LISTED) if _begins(entry.name, begun, ".")]
        for entry in sorted(entries, key=lambda entry: entry.name.lower()):
            path, is_folder = folder + slash + entry.name, entry.is_dir()
            if '"' in path or "\n" in path or visible(path) != path:
                continue  # An @mention cannot spell this name.
            quote = "" if all(letter.isalnum() or letter in "_~./-" for letter in path) else '"'
            yield (f"@{quote}{path}/", "folder") if is_folder else (f"@{quote}{path}{quote}", "file")


def _begins(name: str, start: str, hidden: str) -> bool:
    """Names that begin with `hidden` are offered only once the user has typed something."""
    return name.lower().startswith(start.lower()) and (bool(start) or not name.startswith(hidden))
