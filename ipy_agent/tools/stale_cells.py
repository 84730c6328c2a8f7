"""Which of the kernel's cells are stale, told from IPython's history, the user's modules and the files that they name.

A cell's execution count leads to the source that ran. So this holds for cells that ran before the agent was loaded,
and after an undo, which brings the counts back.
"""

import ast
import difflib
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ipy_agent.core import magic_syntax
from ipy_agent.kernel.analysis import imports_in, names_in, parse_cell
from ipy_agent.kernel.cell_history import CellRun, cell_history
from ipy_agent.kernel.outputs import error_name
from ipy_agent.kernel.user_modules import user_modules
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.in_place import Mutator, changed_by_calls, mutators_in, overwrites
from ipy_agent.notebook.stale import Dependencies, LastRun
from ipy_agent.tools.base import Context
from ipy_agent.undo.files.named_paths import files_named

_ALIKE = 0.6  # Two sources that share this much of their words count as versions of one cell.
_MAX_COMPARED = 400  # words
_MAX_REMEMBERED = 5000
_CLOCK_TICK = 0.02  # seconds by which a file's time may lag behind the clock
_named_files: dict[tuple[int, str], tuple[frozenset[str], frozenset[str]]] = {}  # by execution count and source


def counts_in_this_kernel(context: Context, cells: Sequence[Cell]) -> dict[str, int]:
    """The execution count of each code cell that has run in this kernel, by id.

    A cell's own count is checked against the history, since it may come from the kernel that saved the notebook.
    """
    return _counts(context, cells, *_history_and_runs(context))


def _history_and_runs(context: Context) -> tuple[list[str], dict[int, CellRun]]:
    """Copies of the sources that ran and of the runs that we watched, both by execution count."""
    runs = {run.count: run for run in list(cell_history.runs) if run.count is not None}
    return list(context.shell.history_manager.input_hist_raw), runs


def _counts(context: Context, cells: Sequence[Cell], history: list[str], runs: dict[int, CellRun]) -> dict[str, int]:
    by_source = {source.strip(): count for count, source in enumerate(history)}
    counts = {}
    for cell in cells:
        # A command of ours is commented out once it has run, which is no edit to run again.
        if cell.cell_type != "code" or not cell.source.strip() or magic_syntax.is_or_was_ours(cell.source):
            continue
        count = cell.execution_count or 0
        ran_in_this_cell = count in runs and runs[count].cell_id == cell.id
        if 0 < count < len(history) and (ran_in_this_cell or _is_version_of(cell.source, history[count])):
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
    """The cells' dependencies as they will be after the calls that come first in this reply."""
    return context.frontend.on_main(lambda: _Evidence(context, cells).dependencies())


class _Evidence:
    """Works out each cell's `LastRun` from the history, the modules and the files. Use it on the main thread."""

    def __init__(self, context: Context, cells: Sequence[Cell]) -> None:
        self._shell, self._shares_values = context.shell, context.values
        self._history, self._runs = _history_and_runs(context)
        self._first_planned = len(self._history)  # the execution count of the first run that is still to come
        self._counts = _counts(context, cells, self._history, self._runs)
        self._cells = [cell for cell in as_planned(context, cells) if cell.id in self._counts]
        is_complete = len(cell_history.runs) != cell_history.runs.maxlen
        self._watched_since = cell_history.started if is_complete else cell_history.runs[0].started
        for action in context.pending:
            if action.cell_id in self._counts and action.code:
                self._counts[action.cell_id] = len(self._history)
                self._history.append(action.code)
        self._mutators: dict[str, Mutator] = {}  # of the cells above the one that is being judged
        self._superseded: dict[str, list[int]] = defaultdict(list)  # earlier counts, by cell id
        self._unclaimed: dict[str, list[int]] = defaultdict(list)  # counts of no known cell, by each name written
        for count in set(range(1, len(self._history))) - set(self._counts.values()):
            if count in self._runs and self._runs[count].cell_id in self._counts:
                self._superseded[self._runs[count].cell_id].append(count)
            else:
                for name in (names := names_in(self._history[count])).defines | names.mutates:
                    self._unclaimed[name].append(count)
        self._about_to_change = {path for action in context.pending if action.effect == "edit" for path in action.paths}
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
            self._learn_functions(cell.source)
            left = self._left_by_earlier_runs(cell, defined_at)
            outdated = (
                ("it has been edited" if edited else "")
                or self._changed_module(reached, count)
                or self._changed_file(inputs, count, position)
                or (f"it ran on the {min(left)} that its earlier run had changed" if left else "")
                or self._failed_after_working(cell)
            )
            same = frozenset(name for name in imports if not self._changed_module([imports[name]], count))
            runs[cell.id] = LastRun(count, outdated, inputs, outputs, same, left | self._changes(cell.source))
            imported = {name: origin for name, origin in imported.items() if name not in names.defines}
            imported.update(imports)
            defined_at |= dict.fromkeys(names.defines, count)
            for name in imports:  # Importing again makes nothing afresh.
                defined_at.pop(name, None)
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

    def _changed_file(self, inputs: frozenset[str], count: int, position: int) -> str:
        for path in sorted(inputs):
            with suppress(OSError):
                found = os.stat(path)  # noqa: PTH116
                changed = math.inf if Path(path) in self._about_to_change else max(found.st_mtime, found.st_ctime)
                # What a later cell writes, as to a database, comes after this cell in a run from the top too.
                if changed > self._ended(count) and not self._ran_below(position, changed):
                    # The name may be made of values, as in f"{customer}.csv".
                    return f"{Path(path).name if self._shares_values else 'a file that it reads'} has changed"
        return ""

    def _ran_below(self, position: int, moment: float) -> bool:
        """Whether a cell below the one at `position` was running at that moment."""
        runs = (self._runs.get(self._counts[cell.id]) for cell in self._cells[position + 1 :])
        return any(run.started - _CLOCK_TICK <= moment <= run.started + run.seconds for run in runs if run)

    def _changes(self, source: str) -> frozenset[str]:
        return changed_by_calls(source, self._mutators)

    def _learn_functions(self, source: str) -> None:
        for name in names_in(source).defines:
            self._mutators.pop(name, None)
        self._mutators |= mutators_in(source)
        for alias, (origin, member) in imports_in(source).items():
            if not member:
                prefix = origin if origin.startswith(f"{alias}.") else alias
                self._mutators |= {f"{prefix}.{name}": found for name, found in _mutators_of(origin).items()}
            elif member == "*":
                self._mutators |= _mutators_of(origin)
            elif found := _mutators_of(origin).get(member):
                self._mutators[alias] = found
            else:
                self._mutators |= {f"{alias}.{name}": each for name, each in _mutators_of(f"{origin}.{member}").items()}

    def _left_by_earlier_runs(self, cell: Cell, defined_at: dict[str, int]) -> frozenset[str]:
        """The variables from above that still show an earlier run of this cell, which a run from the top would lack.

        Such as `df`, if `df = df[df.month == 4]` once said 3. A plain repeat of the same run does not count.
        """
        names, count, left = names_in(cell.source), self._counts[cell.id], set[str]()
        afresh = names.defines - names.uses
        own = [count, *self._superseded[cell.id]]
        unclaimed = {
            at for name in names.uses for at in self._unclaimed[name] if defined_at.get(name, count) < at < count
        }
        for at in [*own, *unclaimed]:
            earlier = self._history[at]
            before = names_in(earlier)
            written = (before.defines | before.mutates | self._changes(earlier)) - afresh
            written = frozenset(name for name in written if defined_at.get(name, math.inf) < at <= count)
            if not written or (at in self._runs and not self._runs[at].succeeded):
                continue
            has_new_input = at < count and any(at < defined_at.get(name, 0) < count for name in names.uses - written)
            is_own = at in own or _is_version_of(cell.source, earlier)
            if is_own and (has_new_input or _differs(cell.source, earlier)):
                left |= {name for name in written if not overwrites(cell.source, earlier, name)}
        return frozenset(left)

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


def _mutators_of(module: str) -> dict[str, Mutator]:
    """The mutators in one of the user's modules. Their globals are left out, since those are not the notebook's."""
    with suppress(KeyError, OSError):
        source = user_modules.watched[module].file.read_text("utf-8", "replace")
        return {name: replace(found, globals=frozenset()) for name, found in mutators_in(source).items()}
    return {}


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
