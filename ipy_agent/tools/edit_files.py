"""The tools that change files: write_file, edit_file and delete_file."""

import difflib
import functools
import os
import stat
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action
from ipy_agent.core.fileio import cause_of, remove_path, state_fault, write_atomically
from ipy_agent.core.text import count, diff, encodable, size, tally
from ipy_agent.notebook.ipynb import require_valid
from ipy_agent.safety.paths import MAX_ENTRIES, entries_below
from ipy_agent.safety.secrets import MASK, unmasked
from ipy_agent.tools.base import Context, Output, Steps
from ipy_agent.tools.jupytext import with_pair_named
from ipy_agent.tools.text_files import (
    TextFile,
    encoding_of,
    fingerprint,
    is_code,
    locate,
    require_existing,
    require_file,
    shown,
)

_MAX_LINES_COMPARED = 20_000  # in the search for the line that is nearest to a missed `old_str`
_MAX_NAMED = 20  # of a folder's contents, in the question before it is deleted


def write_file(context: Context, /, path: str, content: str, encoding: str = "") -> Steps:
    """Create a file, or replace all of one. Parent folders are made. For a small change use edit_file."""
    target = locate(path)
    seen, file = _open_for_change(context, target, encoding)
    text = unmasked(content.replace("\r\n", "\n"), file.text, context.mask) if MASK in content else content
    return (yield from _save(context, target, seen, file, text, "content"))


def edit_file(
    context: Context, /, path: str, old_str: str, new_str: str, replace_all: bool = False, encoding: str = ""
) -> Steps:
    """Replace exact text in a file. `old_str` must match once, unless `replace_all`; if empty, it creates the file."""
    target = locate(path)
    if old_str:
        _require_readable(context, target)
    seen, file = _open_for_change(context, target, encoding)
    mask = functools.cache(context.mask)  # Masking a large file is slow, and two steps below may need it.
    if old := old_str.removeprefix("\ufeff").replace("\r\n", "\n"):
        text = _replaced(target, file, old, new_str, replace_all, mask)
    elif file.text:
        raise ToolError(f"{shown(target)} exists. Give the text to replace as old_str, or use write_file.")
    else:
        text = new_str
    if MASK in text:
        text = unmasked(text.replace("\r\n", "\n"), file.text, mask)
    return (yield from _save(context, target, seen, file, text, "new_str"))


def _require_readable(context: Context, target: Path) -> None:
    """An edit that misses quotes the nearest line, so it is refused where the model may not read the file."""
    if target not in context.seen_files and context.paths.concern(target, writing=False):
        raise ToolError(f"Read {shown(target)} with read_file first.")
    require_file(target)
    if not (context.values or is_code(target)):
        raise ToolError(f"{shown(target)} may hold data values, which are not shared. Change it with code.")


def _replaced(target: Path, file: TextFile, old: str, new: str, every: bool, mask: Callable[[str], str]) -> str:
    """The file's text with `new` in place of `old`. If `old` holds a mask, the whole text is masked."""
    text = mask(file.text) if MASK in old else file.text
    if old not in text and unicodedata.normalize("NFD", old) in text:
        # Text from macOS may hold its accents as separate characters, which a model does not type.
        old, new = (unicodedata.normalize("NFD", part) for part in (old, new))
    if old not in text:
        doubt = f" {file.doubt}".rstrip()
        raise ToolError(f"old_str was not found in {shown(target)}.{doubt}{nearest_line(old, text, mask)}")
    if not every and text.find(old) != text.rfind(old):
        matches = max(text.count(old), 2)  # `count` misses matches that overlap.
        raise ToolError(f"old_str is in {shown(target)} {matches} times. Add the lines around it, or set replace_all.")
    if old == new:
        raise ToolError("old_str and new_str are the same, so nothing would change.")
    return text.replace(old, new)


def _open_for_change(context: Context, target: Path, encoding: str) -> tuple[object, TextFile]:
    """The file's fingerprint, which is None if it does not exist yet, and its contents."""
    if not target.is_dir():
        context.notebook.require_closed(target)
    if not target.exists():
        return None, TextFile(target.name, encoding=encoding_of(b"", encoding))
    require_file(target)
    if not target.stat().st_mode & 0o222 or not os.access(target, os.W_OK):
        raise ToolError(f"{shown(target)} is read-only. Ask the user whether it should be changed.")
    return context.seen_files.require_unchanged(target), TextFile.load(target, encoding)


def _save(context: Context, target: Path, seen: object, file: TextFile, text: str, editable: str) -> Steps:
    data = file.bytes_for(text)
    if target.suffix == ".ipynb" and not _is_faulty_notebook(file):
        require_valid(data, target.name)
    changes = diff(file.text, text.removeprefix("\ufeff").replace("\r\n", "\n"))
    verb = "Create" if seen is None else "Edit"
    yield Action("edit", f"{verb} {shown(target)}", encodable(changes), "diff", (target,), editable=editable)
    if fingerprint(target) != seen or locate(str(target)) != target:
        raise ToolError(f"{shown(target)} changed while the user was deciding. Read it again.")
    write_atomically(target, data)
    context.seen_files.note(target)
    output = Output.plain(f"{'Created' if seen is None else 'Saved'} {shown(target)}.", tally(changes))
    return with_pair_named(output.noting(file.doubt), target)


def _is_faulty_notebook(file: TextFile) -> bool:
    """A notebook that is already invalid may be saved invalid, since mending it can take several edits."""
    try:
        require_valid(file.stored.encode("utf-8", "replace"), file.name)
    except ToolError:
        return bool(file.stored.strip())
    return False


def nearest_line(old: str, text: str, mask: Callable[[str], str]) -> str:
    """Advice after a miss, quoting the line that is most like the first line of `old` that is not in the file."""
    lines = mask("\n".join(text.split("\n", _MAX_LINES_COMPARED)[:_MAX_LINES_COMPARED])).split("\n")
    present = set(lines)
    wanted = [line for line in old.split("\n") if line.strip()]
    culprit = next((line for line in wanted if line not in present), wanted[0] if wanted else "")
    starts = [line[:200] for line in lines]
    if not (close := difflib.get_close_matches(culprit[:200], starts, n=1, cutoff=0.5)):
        return " Read it, and copy the text exactly."
    number = starts.index(close[0])
    line = lines[number][:500]
    unseen = ", ".join(f"U+{ord(c):04X}" for c in sorted(set(line) - set(old)) if c != "\t" and not c.isprintable())
    note = f" Mind its blank or invisible characters: {unseen}." if unseen else ""
    return f" Copy it exactly, spaces included.{note} The nearest is line {number + 1}:\n{line}"


def delete_file(context: Context, /, path: str) -> Steps:
    """Delete a file or a folder. The user can get it back."""
    target = locate(path, follow=False)
    require_existing(target)
    if any(kept.is_relative_to(target) for kept in (context.paths.workspace, Path.cwd(), Path.home())):
        raise ToolError(f"{target} is or holds the workspace, the current folder or the home folder. It stays.")
    context.notebook.require_closed(target)
    is_folder = stat.S_ISDIR(target.lstat().st_mode)
    if not is_folder and not target.is_symlink():
        require_file(target)
        context.seen_files.require_unchanged(target)
    inside = list(entries_below(target))
    byte_count = sum(item.stat(follow_symlinks=False).st_size for item in inside) if inside else target.lstat().st_size
    extent = size(byte_count) + (f" in {count(len(inside), 'item')}" if is_folder else "")
    with _naming_trash_faults(target):
        recoverable = context.trash.can_hold(target, byte_count if len(inside) < MAX_ENTRIES else 1 << 62)
    guarded = context.paths.guarded_below(target) if is_folder else []
    yield Action(
        "delete",
        f"Delete {shown(target)}{'/' if is_folder else ''} ({extent})",
        _names_in(guarded, inside),
        paths=(target, *guarded),
        warning="" if recoverable else "This is too large to keep a copy of: it cannot be undone.",
    )
    if recoverable:
        with _naming_trash_faults(target):
            # Only the user is told where the copy is. A model that hears of it tries to delete the copy too.
            kept = f"Kept for a week at {context.trash.put(target)}"
        return replace(Output.plain(f"Deleted {shown(target)}."), findings=(kept,))
    remove_path(target)
    return Output.plain(f"Deleted {shown(target)} for good.")


def _names_in(guarded: list[Path], inside: list[os.DirEntry[str]]) -> str:
    paths = list(dict.fromkeys([*guarded, *map(Path, inside[:_MAX_NAMED])]))[:_MAX_NAMED]
    lines = [shown(path) + ("/" if path.is_dir() else "") for path in paths]
    if len(inside) > len(paths):
        lines.append(f"and {len(inside) - len(paths):,} more")
    return "\n".join(lines)


@contextmanager
def _naming_trash_faults(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = state_fault() or f"{cause_of(error)}: {error.filename}."
        raise ToolError(f"{shown(target)} could not be moved to the trash. {cause} Tell the user.") from None
