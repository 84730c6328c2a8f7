"""The tools that read files: read_file, list_files and search_files."""

import functools
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated
from unicodedata import normalize

import pathspec
from pydantic import Field

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action
from ipy_agent.core.fileio import cause_of
from ipy_agent.core.text import as_on_screen, count, lines_of, size, some
from ipy_agent.kernel.outputs import prepare_image
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.ipynb import NotebookFile
from ipy_agent.safety.paths import holds_secrets, resolve
from ipy_agent.safety.secrets import without_private_keys
from ipy_agent.tools.base import Context, Output, Steps
from ipy_agent.tools.data_files import is_stored, profile
from ipy_agent.tools.read_cells import may_share_source, read_notebook
from ipy_agent.tools.text_files import (
    BLOCK,
    MAX_LINE,
    MAX_SCAN_BYTES,
    TextScan,
    codec_named,
    doubt_about,
    is_code,
    locate,
    require_existing,
    require_file,
    shown,
    with_lf,
)

_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"}
_MAX_COUNTED_BYTES = 10_000_000  # The lines of a larger file are not counted: its end is read directly.


def read_file(
    context: Context,
    /,
    path: str,
    offset: Annotated[int, Field(ge=0)] | None = None,
    limit: Annotated[int, Field(ge=1)] | None = None,
    encoding: str = "",
) -> Steps:
    """Read a text file, look at an image, or profile a data file (CSV, Excel, Parquet, JSONL, SQLite, DuckDB).
    For raw lines, `offset` is the first, from 1, and `limit` their number.
    In all file tools, `encoding` overrules a guess."""
    target = locate(path)
    if target.suffix == ".ipynb":
        return (yield from read_notebook(context, path=path))
    yield Action("read", f"Read {shown(target)}", paths=(target,))
    require_file(target)
    if tables := profile(context, target, encoding, wants_lines=offset is not None or limit is not None):
        return tables
    if context.values or is_code(target):
        output = _read(context, target, offset or 1, limit, encoding)
        return output if context.values else replace(output, schema_text=output.text)
    return _withheld(target)


def _withheld(path: Path) -> Output:
    text = (
        f"[{path.name} ({size(path.stat().st_size)}) may hold data values, so only the user can see it. "
        "Load it in a cell, and use inspect_variable.]"
    )
    return Output.plain(text, "values withheld")


def _read(context: Context, target: Path, first: int, limit: int | None, encoding: str) -> Output:
    byte_count = target.stat().st_size
    if target.suffix.lower() in _IMAGE_SUFFIXES:
        if byte_count > MAX_SCAN_BYTES:
            raise ToolError(f"This image is over {size(MAX_SCAN_BYTES)}. Make a smaller copy.")
        return Output(f"[image {target.name}]", size(byte_count), (prepare_image(target.read_bytes()),))
    context.seen_files.note(target)  # Before the read, so that a change made during it counts as unseen.
    scan = TextScan(target, context.frontend.tick, encoding)
    longest = context.room // 2
    # A long line is masked before it is cut, since half a secret would not be recognised later.
    lines = (context.mask(line) if len(line) > longest else line for line in scan.lines(first))
    head, more = _fitting(lines, context.room, longest, limit)
    tail: list[str] = []
    gap = ""
    if more and limit:
        gap = f"[More follows. Go on with offset={first + len(head)}.]"
    elif more:
        head, _ = _fitting(head, context.room * 3 // 4)
        tail, gap = _ending(scan, byte_count, first + len(head), context.room // 4)
    empty = "[The file is empty.]" if first == 1 else f"[The file has fewer than {first:,} lines.]"
    text = "".join([*head, gap, *tail])
    summary = count(len(head) + len(tail), "line")
    return Output(text or empty, summary).noting(_doubt(scan))


def _fitting(
    lines: Iterable[str], budget: int, longest: int = MAX_LINE, limit: int | None = None
) -> tuple[list[str], bool]:
    """As many lines as fit, each cut to `longest`, and whether more may follow."""
    taken: list[str] = []
    for line in lines:
        left_out = len(line.removesuffix("\n")) - longest
        shown = f"{line[:longest]}[… at least {left_out:,} more characters; use run_python]\n" if left_out > 0 else line
        budget -= len(shown)
        if budget < 0 or len(taken) == limit:
            return taken, True
        taken.append(shown)
        if len(line) >= MAX_LINE:  # Reading on would mean finding the end of this huge line.
            return taken, True
    return taken, False


def _ending(scan: TextScan, byte_count: int, first: int, budget: int) -> tuple[list[str], str]:
    """The last lines that fit, none of them before line `first`, and the remark that goes above them."""
    counted = byte_count <= _MAX_COUNTED_BYTES
    last_blocks: deque[str] = deque(maxlen=2)
    line_count = 0
    for block in scan.blocks(0 if counted else byte_count - 8 * BLOCK):
        last_blocks.append(block)
        line_count += block.count("\n") + (not block.endswith("\n"))
    tail = _fitting(reversed(lines_of("".join(last_blocks)[-budget - 1 :])), budget)[0]
    if not counted:
        return tail[::-1], f"[… much of {size(byte_count)} left out. Go on with offset={first}.]\n"
    tail = tail[: max(line_count - first + 1, 0)]
    last = line_count - len(tail)
    gap = f"[… lines {first:,} to {last:,} left out. Read them with offset={first}.]\n"
    return tail[::-1], gap if last >= first else ""


def _doubt(scan: TextScan) -> str:
    """A note that the file's encoding may have been misjudged, or ""."""
    if scan.guessed:
        return doubt_about(scan.encoding)
    if scan.garbled:
        return f"It holds \ufffd, which may stand for bytes that are not {scan.encoding}. `encoding` can name another."
    return ""


# list_files and search_files

MAX_LISTED = 300
MAX_MATCHES = 200
SEARCH_SECONDS = 20
_LINE_SECONDS, _BLOCK_SECONDS = 1, 0.1  # for one match against a line, and against a block of lines
_GLOB_ADVICE = "Give one pattern, such as *.py or src/**/*.csv."
_NOT_TEXT = "Not searched, since not text"
_ONLY_CODE = "[Only source code is searched: data values are not shared.]"
_MAX_NAMED = 10  # files in one remark
_MAX_PATTERN = 10_000
_SHOWN_OF_A_LINE = 200
# A pattern with `\A`, `\Z`, a look-around, a flag or a possessive repeat can match differently in a block of lines.
_NEEDS_ITS_LINE_ALONE = re.compile(r"\\[AZzGK]|\((?!\?(:|P<|i\)))[?*]|[*+?}]\+")


def list_files(context: Context, /, path: str = ".") -> Steps:
    """List a folder and what is below it, nearest first. Folders end in /."""
    folder = locate(path)
    yield Action("read", f"List {shown(folder)}", paths=(folder,))
    require_existing(folder)
    if not folder.is_dir():
        raise ToolError(f"{shown(folder)} is a file. Use read_file.")
    ignored: list[Path] = []
    entries = list(islice(_walk(folder, context.paths.workspace, ignored), MAX_LISTED + 1))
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


def search_files(context: Context, /, pattern: str, path: str = ".", glob: str = "", encoding: str = "") -> Steps:
    """Search the lines of files with a regular expression. `glob` narrows it by name, such as *.py."""
    start = locate(path)
    yield Action("read", f"Search {shown(start)} for {pattern}", paths=(start,))
    require_existing(start)
    search = _Search(context, pattern, encoding and codec_named(encoding))
    matches: list[str] = []
    try:
        for match in search.matches(start, glob):
            matches.append(match)
            if len(matches) == MAX_MATCHES:
                search.notes.insert(0, f"[Stopped at {MAX_MATCHES} matches. Narrow the pattern, path or glob.]")
                break
    except TimeoutError:
        search.notes.insert(0, "[Stopped: the search is too slow. Simplify the pattern, or narrow the path or glob.]")
    if matches:
        search.remarks.pop(_NOT_TEXT, None)  # Binary files are only worth naming when nothing was found.
    elif "\\n" in pattern or "\n" in pattern:
        search.notes.append("[Each line is searched alone, without its line end.]")
    remarks = [f"[{remark}: {some(names, _MAX_NAMED)}]" for remark, names in search.remarks.items()]
    text = "\n".join([*(matches or ["No matches."]), *search.notes, *remarks])
    return Output(text, f"{len(matches)} found", schema_text=None if context.values else text)


class _Search:
    """One call of search_files. It collects notes on what was not searched, so that "No matches" cannot mislead."""

    def __init__(self, context: Context, pattern: str, encoding: str) -> None:
        import regex  # Unlike `re`, it takes a timeout, which stops a runaway match.

        if len(pattern) > _MAX_PATTERN:
            raise ToolError(f"A pattern may have {_MAX_PATTERN:,} characters. Split it, or use run_python.")
        try:
            self._expression = regex.compile(normalize("NFC", pattern), regex.MULTILINE)
        except (regex.error, RecursionError) as error:
            raise ToolError(f"The pattern is not a regular expression: {error}. Escape special characters.") from None
        self._by_block = not _NEEDS_ITS_LINE_ALONE.search(pattern)
        self._context, self._encoding = context, encoding
        self._deadline = time.monotonic() + SEARCH_SECONDS
        self.notes: list[str] = []
        self.remarks: dict[str, list[str]] = {}  # each remark, with the files that it is about

    def matches(self, start: Path, glob: str) -> Iterator[str]:
        if not start.is_dir():
            require_file(start)
        for file in self._files(start, glob) if start.is_dir() else [start]:
            real = resolve(file)
            is_searched = self._context.values or is_code(real)
            if not is_searched and _ONLY_CODE not in self.notes:
                self.notes.append(_ONLY_CODE)
            try:
                if real.suffix == ".ipynb" and (cells := _cells_of(real)) is not None:
                    yield from self._in_notebook(file, cells)
                elif is_searched and is_stored(real):
                    # Opening and closing a database would drop the locks that the kernel holds on it.
                    self._remark(_NOT_TEXT, file)
                elif is_searched:
                    yield from self._in_file(file, named=file == start)
            except TimeoutError:
                raise
            except OSError as error:
                self._remark(f"Not searched ({cause_of(error)})", file)
            except ToolError:
                if file == start:
                    raise
                self._remark(_NOT_TEXT, file)

    def _files(self, start: Path, glob: str) -> Iterator[Path]:
        """The files to search. Approving `start` covers neither the secret files in it nor links that lead out."""
        rules = self._context.paths
        try:
            wanted = pathspec.GitIgnoreSpec.from_lines([glob.lower() or "*"])
        except ValueError:
            raise ToolError(f"`glob` is not a pattern of names. {_GLOB_ADVICE}") from None
        ignored: list[Path] = []
        any_wanted = False
        for entry in _walk(start, rules.workspace, ignored):
            self._context.frontend.tick()
            self._seconds_left()
            file = Path(entry)
            try:
                facts = entry.stat()
            except OSError as error:
                self._remark(f"Not searched ({cause_of(error)})", file)
                continue
            if entry.is_dir() and entry.is_symlink():
                self._remark("Not searched, since it links to a folder; give it as `path`", file)
            elif entry.is_dir() and not os.access(entry, os.R_OK | os.X_OK):
                self._remark("Not searched (Permission denied)", file)
            if not entry.is_file() or not wanted.match_file(str(file.relative_to(start)).lower()):
                continue
            any_wanted = True
            real = resolve(file) if entry.is_symlink() else file
            if (
                holds_secrets(real)
                or rules.is_private(real)
                or (not real.is_relative_to(start) and rules.concern(real, writing=False))
            ):
                self._remark("Not searched, since reading it needs approval", file)
            elif facts.st_size > MAX_SCAN_BYTES:
                self._remark(f"Not searched, over {size(MAX_SCAN_BYTES)}", file)
            else:
                yield file
        if glob and not any_wanted:
            self.notes.append(f"[No file's name matches {glob}. {_GLOB_ADVICE}]")
        if ignored:
            self.notes.append(_left_out(ignored))

    def _in_file(self, file: Path, *, named: bool) -> Iterator[str]:
        """In a folder, `encoding` replaces only a guess, so that the UTF-8 files beside it are still read right."""
        tick = self._context.frontend.tick
        scan = TextScan(file, tick, self._encoding if named else "")
        if scan.guessed and self._encoding:
            with suppress(ToolError):  # If the given encoding cannot be this file's, the guess stands.
                scan = TextScan(file, tick, self._encoding)
        if scan.guessed:
            self._remark(f"Not valid UTF-8, and {scan.encoding} is a guess that `encoding` overrules", file)
        for number, line in self._in_text(scan.blocks()):
            yield f"{shown(file)}:{number}: {line}"
        if scan.garbled and not scan.guessed:
            self._remark(f"May hold bytes that are not {scan.encoding}; give it as `path`, with `encoding`", file)
        if scan.cut:
            self._remark(f"Only the first {MAX_LINE:,} characters of each line were searched", file)

    def _in_notebook(self, file: Path, cells: list[Cell]) -> Iterator[str]:
        values = self._context.values
        for cell in cells:
            source = cell.source if may_share_source(self._context, cell) else ""
            for part, text in (("line", source), ("output line", _output_text(cell) if values else "")):
                for number, line in self._in_text([without_private_keys(with_lf(text))]):
                    yield f"{shown(file)}: cell {cell.id}, {part} {number}: {line}"

    def _in_text(self, blocks: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Each matching line's number, and the part of it around the match."""
        number = 1
        for block in blocks:
            block, counted = normalize("NFC", block), 0
            for start, line, column in self._in_block(block):
                number, counted = number + block.count("\n", counted, start), start
                yield number, _around(self._context.mask(line), column)
            number += block.count("\n", counted)

    def _in_block(self, block: str) -> Iterator[tuple[int, str, int]]:
        """Each matching line's start in `block`, its text, and the column of the match."""
        start = 0
        while (start := self._next_candidate(block, start)) < len(block):
            end = block.find("\n", start)
            line = block[start:end] if end >= 0 else block[start:]
            if found := self._expression.search(line, timeout=min(self._seconds_left(), _LINE_SECONDS)):
                yield start, line, found.start()
            start += len(line) + 1

    def _next_candidate(self, block: str, start: int) -> int:
        """Where the next line starts that may match. One search of a block is far quicker than one of each line."""
        if not self._by_block or start >= len(block):
            return start
        # A pattern such as [^;]*x runs on from line to line, and is quicker on each line alone.
        try:
            found = self._expression.search(block, start, timeout=min(self._seconds_left(), _BLOCK_SECONDS))
        except TimeoutError:
            self._by_block = False
            return start
        if not found:
            return len(block)
        self._by_block = found[0].count("\n") < 10
        return block.rfind("\n", 0, found.start()) + 1

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def _remark(self, remark: str, file: Path) -> None:
        self.remarks.setdefault(remark, []).append(shown(file))


def _cells_of(notebook: Path) -> list[Cell] | None:
    """None for a damaged notebook, such as one with a merge conflict, which is searched as the text that it is."""
    try:
        return NotebookFile.load(notebook).cells
    except ToolError:
        return None


def _output_text(cell: Cell) -> str:
    """The text of a cell's stored outputs, without their images and markup."""
    texts = []
    for output in cell.outputs:
        data = output.get("data", {})
        error = f"{output['ename']}: {output.get('evalue')}" if "ename" in output else ""
        text = output.get("text") or data.get("text/markdown") or data.get("text/plain") or error
        texts.append("".join(text).removesuffix("\n"))
    return as_on_screen("\n".join(texts))


def _around(line: str, position: int) -> str:
    start = max(min(position, len(line)) - _SHOWN_OF_A_LINE // 2, 0)
    return line[start : start + _SHOWN_OF_A_LINE].rstrip()


# Walking a folder, leaving out what .gitignore and .ignore files name

_NOISE = {".git", ".hg", ".ipynb_checkpoints", "__pycache__", ".DS_Store"}
_NOT_ENTERED = {"node_modules", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}

_Rules = tuple[tuple[Path, pathspec.GitIgnoreSpec], ...]


def _walk(start: Path, workspace: Path, ignored: list[Path]) -> Iterator[os.DirEntry[str]]:
    """The entries below `start`, shallowest first. What ignore files leave out is added to `ignored` instead.

    Links are not followed. `start` itself is entered even if it is ignored, since the model asked for it by name.
    """
    inherited: _Rules = ()
    for parent in reversed(start.parents):
        if parent.is_relative_to(workspace):
            inherited += _rules_in(parent)
    queue = deque([(start, () if _ignored(start, True, inherited) else inherited)])
    while queue:
        folder, rules = queue.popleft()
        rules += _rules_in(folder)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            if folder == start:
                raise
            continue
        for entry in entries:
            path, is_folder = Path(entry), entry.is_dir(follow_symlinks=False)
            if entry.name in _NOISE:
                continue
            if _ignored(path, is_folder, rules):
                ignored.append(path)
                continue
            yield entry
            if is_folder and entry.name not in _NOT_ENTERED and not os.path.lexists(path / "pyvenv.cfg"):
                queue.append((path, rules))


def not_ignored(paths: Iterable[Path], workspace: Path) -> Iterator[Path]:
    """Those of `paths` that no ignore file in the workspace leaves out, by their own name or a folder's."""
    rules_in = functools.cache(_rules_in)
    for path in paths:
        rules: _Rules = ()
        for step in reversed([part for part in (path, *path.parents) if workspace in part.parents]):
            rules += rules_in(step.parent)
            if _ignored(step, step.is_dir(), rules):
                break
        else:
            yield path


def _rules_in(folder: Path) -> _Rules:
    rules = []
    for name in (".gitignore", ".ignore"):
        with suppress(OSError, ValueError):
            if (folder / name).is_file():
                lines = (folder / name).read_text("utf-8-sig", "replace").splitlines()
                rules.append((folder, pathspec.GitIgnoreSpec.from_lines(lines)))
    return tuple(rules)


def _ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    for base, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(base).as_posix() + ("/" if is_folder else "")).include
        if verdict is not None:
            return verdict
    return False
