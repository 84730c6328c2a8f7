"""list_files and search_files."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import pathspec

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action
from ipy_agent.core.text import count, size
from ipy_agent.core.tool import Output, Steps
from ipy_agent.safety.paths import holds_secrets, resolve
from ipy_agent.tools.context import Context
from ipy_agent.tools.naming import locate, require_existing, shown
from ipy_agent.tools.scanning import MAX_SCAN_BYTES, lines_in, open_text
from ipy_agent.tools.walking import walk
from ipy_agent.tools.withholding import is_code

MAX_LISTED = 300
MAX_MATCHES = 200
SEARCH_SECONDS = 20
_MAX_LINE = 1_000_000
_SHOWN_OF_A_LINE = 200


def list_files(context: Context, /, path: str = ".") -> Steps:
    """List a folder and what is below it, nearest first. Folders end in /."""
    folder = locate(path)
    yield Action("read", f"List {shown(folder)}", paths=(folder,))
    require_existing(folder)
    if not folder.is_dir():
        raise ToolError(f"{shown(folder)} is a file. Use read_file.")
    ignored: list[Path] = []
    entries = list(islice(walk(folder, context.paths.workspace, ignored), MAX_LISTED + 1))
    lines = sorted(_listed(entry, folder) for entry in entries[:MAX_LISTED])
    if len(entries) > MAX_LISTED:
        lines.append(f"[Only the nearest {MAX_LISTED} are shown. List a subfolder, or use run_command.]")
    if ignored:
        lines.append(_left_out(ignored))
    return Output.plain("\n".join(lines) or "[The folder is empty.]", count(len(entries[:MAX_LISTED]), "item"))


def _left_out(ignored: list[Path]) -> str:
    # Data is often ignored by git, and the model must not conclude that there is none.
    return f"[Ignore files leave out {count(len(ignored), 'item')}. Give the path of one, or use run_command.]"


def _listed(entry: os.DirEntry[str], folder: Path) -> str:
    name = Path(entry).relative_to(folder).as_posix()
    with suppress(OSError):
        if entry.is_dir():
            return f"{name}/"
        if (byte_count := entry.stat().st_size) >= 1_000_000:
            return f"{name}  ({size(byte_count)})"
    return name


def search_files(context: Context, /, pattern: str, path: str = ".", glob: str = "") -> Steps:
    """Search the contents of files with a regular expression. `glob` narrows it by name, such as *.py."""
    import regex  # Unlike re, it can be stopped in the middle of a runaway match.

    start = locate(path)
    yield Action("read", f"Search {shown(start)} for {pattern}", paths=(start,))
    require_existing(start)
    try:
        expression = regex.compile(normalize("NFC", pattern))
    except regex.error as error:
        raise ToolError(f"The pattern is not a regular expression: {error}. Escape special characters.") from None
    deadline = time.monotonic() + SEARCH_SECONDS
    matches: list[str] = []
    notes: list[str] = []
    try:
        for file in _searchable(context, start, glob, notes, deadline):
            if not (context.values or is_code(resolve(file))):
                notes[:] = dict.fromkeys([*notes, "[Only source code is searched: data values are not shared.]"])
                continue
            try:
                stream = open_text(file)
            except (ToolError, OSError):
                continue
            with stream:
                for number, line in enumerate(lines_in(stream, _MAX_LINE, context.frontend.tick), 1):
                    line = normalize("NFC", line)
                    if found := expression.search(line, timeout=_remaining(deadline, most=1)):
                        matches.append(f"{shown(file)}:{number}: {_around(context.mask(line), found.start())}")
                        if len(matches) == MAX_MATCHES:
                            break
            if len(matches) == MAX_MATCHES:
                notes.insert(0, f"[Stopped at {MAX_MATCHES} matches. Narrow the pattern, path or glob.]")
                break
    except TimeoutError:
        notes.insert(0, "[Stopped: the search is too slow. Simplify the pattern, or narrow the path or glob.]")
    lines = [*(matches or ["No matches."]), *notes[:10]]
    text = "\n".join(lines)
    return Output(text, f"{len(matches)} found", bare=None if context.values else text)


def _around(line: str, position: int) -> str:
    start = max(min(position, len(line)) - _SHOWN_OF_A_LINE // 2, 0)
    return line[start : start + _SHOWN_OF_A_LINE].rstrip()


def _remaining(deadline: float, most: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return min(left, most)


def _searchable(context: Context, start: Path, glob: str, notes: list[str], deadline: float) -> Iterator[Path]:
    """The user agreed to `start`, if asked, and not to where its links lead or to the secrets under it."""
    if start.is_file():
        yield start
        return
    wanted = pathspec.GitIgnoreSpec.from_lines([glob.lower() or "*"])
    ignored: list[Path] = []
    any_wanted = False
    for entry in walk(start, context.paths.workspace, ignored):
        context.frontend.tick()
        _remaining(deadline, most=1)
        file = Path(entry)
        if not entry.is_file() or not wanted.match_file(str(file.relative_to(start)).lower()):
            continue
        any_wanted = True
        real = resolve(file) if entry.is_symlink() else file
        if (
            holds_secrets(real)
            or context.paths.is_private(real)
            or (not real.is_relative_to(start) and context.paths.concern(real, writing=False))
        ):
            notes.append(f"[Not searched, since reading it needs approval: {shown(file)}]")
        elif entry.stat().st_size > MAX_SCAN_BYTES:
            notes.append(f"[Not searched, over {size(MAX_SCAN_BYTES)}: {shown(file)}]")
        else:
            yield file
    if glob and not any_wanted:
        notes.append(f"[No file's name matches {glob}. Give one pattern, such as *.py or src/**/*.csv.]")
    if ignored:
        notes.append(_left_out(ignored))
