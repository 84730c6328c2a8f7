"""Which of the kernel's cells are stale, told from IPython's history, the user's modules and the files that they name.

A cell's execution count leads to the source that ran. So this holds for cells that ran before the agent was loaded,
and after an undo, which brings the counts back.
"""

import ast
import difflib
import math
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ipy_agent.core import magic_syntax
from ipy_agent.kernel.analysis import imports_in, names_in, parse_cell
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.outputs import error_name
from ipy_agent.kernel.user_modules import user_modules
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.stale import Dependencies, LastRun
from ipy_agent.tools.base import Context
from ipy_agent.undo.files.named_paths import files_named

_ALIKE = 0.6  # of their words, from which two sources count as versions of one cell
_MAX_COMPARED = 400  # words
_MAX_REMEMBERED = 5000
_CLOCK_TICK = 0.02  # seconds by which a file's time may lag behind the clock
_named_files: dict[tuple[int, str], tuple[frozenset[str], frozenset[str]]] = {}  # by execution count and source


def counts_in_this_kernel(context: Context, cells: Sequence[Cell]) -> dict[str, int]:
    """By id, for the code cells that have run here. A count alone may come from the kernel that saved the notebook."""
    history = list(context.shell.history_manager.input_hist_raw)
    by_source = {source.strip(): count for count, source in enumerate(history)}
    by_count = {run.count: run.cell_id for run in list(cell_history.runs)}
    counts = {}
    for cell in cells:
        if cell.cell_type != "code" or not cell.source.strip() or magic_syntax.is_ours(cell.source):
            continue
        count = cell.execution_count or 0
        if 0 < count < len(history) and (by_count.get(count) == cell.id or _is_version_of(cell.source, history[count])):
            counts[cell.id] = count
        # Its output may have been cleared. Without a live page, it may have run since the file was saved.
        if cell.source.strip() in by_source and not (cell.id in counts and context.notebook.has_order):
            counts[cell.id] = max(by_source[cell.source.strip()], counts.get(cell.id, 0))
    return counts


def as_planned(context: Context, cells: Sequence[Cell]) -> list[Cell]:
    """The cells as they will be after the calls that come first in this reply."""
    sources = {action.cell_id: action.new_source for action in context.pending if action.cell_id}
    return [
        replace(cell, source=sources[cell.id] or "") if cell.id in sources else cell
        for cell in cells
        if sources.get(cell.id, "") is not None
    ]


def dependencies(context: Context, cells: Sequence[Cell]) -> Dependencies:
    """As they will be after the calls that come first in this reply."""
    return context.frontend.on_main(lambda: _Evidence(context, cells).dependencies())


class _Evidence:
    def __init__(self, context: Context, cells: Sequence[Cell]) -> None:
        self._shell = context.shell
        self._history = list(self._shell.history_manager.input_hist_raw)
        self._counts = counts_in_this_kernel(context, cells)
        self._cells = [cell for cell in as_planned(context, cells) if cell.id in self._counts]
        self._runs = {run.count: run for run in list(cell_history.runs)}
        is_complete = len(cell_history.runs) != cell_history.runs.maxlen
        self._watched_since = cell_history.started if is_complete else cell_history.runs[0].started
        for action in context.pending:
            if action.cell_id in self._counts and action.code:
                self._counts[action.cell_id] = len(self._history)
                self._history.append(action.code)
        self._about_to_change = {path for action in context.pending if action.effect == "edit" for path in action.paths}
        self._first_planned = len(self._shell.history_manager.input_hist_raw)
        user_modules.notice_imports()
        edited = set(user_modules.edited(self._about_to_change))
        self._reloaded = {
            name: math.inf if name in edited else known.reloaded for name, known in user_modules.watched.items()
        }

    def dependencies(self) -> Dependencies:
        runs: dict[str, LastRun] = {}
        imported: dict[str, tuple[str, str]] = {}
        defined_at: dict[str, int] = {}
        for position, cell in enumerate(self._cells):
            count, names = self._counts[cell.id], names_in(cell.source)
            inputs, outputs = self._files(count, cell.source)
            imports = imports_in(cell.source)
            reached = {*imports.values(), *(imported[name] for name in names.uses & imported.keys())}
            edited = _differs(cell.source, self._history[count])
            outdated = (
                ("it has been edited" if edited else "")
                or self._changed_module(reached, count)
                or self._changed_file(inputs, count, self._cells[position + 1 :])
                or self._ran_on_its_own_result(cell, defined_at)
                or self._failed_after_working(cell)
            )
            same = frozenset(name for name in imports if not self._changed_module([imports[name]], count))
            runs[cell.id] = LastRun(count, outdated, inputs, outputs, same)
            imported = {name: origin for name, origin in imported.items() if name not in names.defines}
            imported.update(imports)
            defined_at |= dict.fromkeys(names.defines, count)
        return Dependencies(self._cells, runs)

    def _ended(self, count: int) -> float:
        """When that run ended, by `time.time`, or the latest time at which it can have."""
        if count >= self._first_planned:
            return math.inf
        run = self._runs.get(count)
        return run.started + run.seconds if run else self._watched_since

    def _changed_module(self, imports: Iterable[tuple[str, str]], count: int) -> str:
        for origin, member in imports:
            for name, reloaded in self._reloaded.items():
                is_reached = name in (origin, f"{origin}.{member}") or (not member and name.startswith(f"{origin}."))
                if is_reached and reloaded > self._ended(count):
                    return f"{user_modules.watched[name].file.name} has changed"
        return ""

    def _changed_file(self, inputs: frozenset[str], count: int, below: Sequence[Cell]) -> str:
        for path in sorted(inputs):
            with suppress(OSError):
                found = os.stat(path)  # noqa: PTH116
                changed = math.inf if Path(path) in self._about_to_change else max(found.st_mtime, found.st_ctime)
                # What a later cell writes, as to a database, comes after this cell in a run from the top too.
                if changed > self._ended(count) and not any(self._was_running(cell, changed) for cell in below):
                    return f"{Path(path).name} has changed"
        return ""

    def _was_running(self, cell: Cell, moment: float) -> bool:
        run = self._runs.get(self._counts[cell.id])
        return bool(run and run.started - _CLOCK_TICK <= moment <= run.started + run.seconds)

    def _ran_on_its_own_result(self, cell: Cell, defined_at: dict[str, int]) -> str:
        """Such as `df = df[df.month == 4]`, run on the `df` that it left when it said 3."""
        names, count = names_in(cell.source), self._counts[cell.id]
        others = set(self._counts.values())
        for name in sorted(names.uses & names.defines & defined_at.keys()):
            for between in range(defined_at[name] + 1, count):
                earlier = self._history[between]
                if between in others or name not in earlier or name not in names_in(earlier).defines:
                    continue
                worked = between not in self._runs or self._runs[between].succeeded
                if worked and _differs(cell.source, earlier) and _is_version_of(cell.source, earlier):
                    return f"it ran on the {name} that its earlier version had changed"
        return ""

    def _failed_after_working(self, cell: Cell) -> str:
        if self._counts[cell.id] >= self._first_planned or not error_name(cell.outputs):
            return ""
        own = (run for run in self._runs.values() if (run.cell_id, run.source) == (cell.id, cell.source))
        return "it failed" if any(run.succeeded for run in own) else ""

    def _files(self, count: int, source: str) -> tuple[frozenset[str], frozenset[str]]:
        """The files that the cell reads and those that it writes. They are remembered, since variables name them."""
        if (count, source) not in _named_files:
            if len(_named_files) > _MAX_REMEMBERED:
                _named_files.clear()
            _named_files[count, source] = files_named(source, self._shell.user_ns, Path.cwd())
        return _named_files[count, source]


def _differs(source: str, other: str) -> bool:
    """Whether two sources differ in more than their comments and layout."""
    if source.strip() == other.strip():
        return False
    trees = parse_cell(source), parse_cell(other)
    with suppress(RecursionError):
        return not (trees[0] and trees[1]) or ast.dump(trees[0]) != ast.dump(trees[1])
    return True


def _is_version_of(source: str, earlier: str) -> bool:
    if source.strip() == earlier.strip():
        return True
    if (defines := names_in(source).defines) and defines == names_in(earlier).defines:
        return True
    ours, theirs = (re.findall(r"\w+", text[:20_000])[:_MAX_COMPARED] for text in (source, earlier))
    return difflib.SequenceMatcher(None, ours, theirs).ratio() >= _ALIKE
