"""Recording what each step of a turn did to the variables, and taking the changes back."""

from __future__ import annotations

import functools
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ipy_agent import data
from ipy_agent.core.events import Difference
from ipy_agent.core.introspection import ABSENT, members
from ipy_agent.core.text import capitalised, shorten
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.effects import Effects, effects_of
from ipy_agent.kernel.shell import Shell
from ipy_agent.undo.journal import Reverted
from ipy_agent.undo.variables import warnings
from ipy_agent.undo.variables.budget import VariableChange, keep_within
from ipy_agent.undo.variables.cluster_savers import DROPPED, is_cancelled
from ipy_agent.undo.variables.comparison import PossibleLoss, StepComparison
from ipy_agent.undo.variables.graph import THOROUGH, Graph, Walker
from ipy_agent.undo.variables.library_savers import BufferSaver
from ipy_agent.undo.variables.savers import CACHED_FUNCTION, ObjectState, dereference, is_users, users_modules
from ipy_agent.undo.variables.snapshot import LET_GO, ObjectName, VariableSnapshot, open_things

# Undo takes at most a third of the free memory, which leaves a step room for two copies of what it works on.
FREE_MEMORY_SHARE = 3


class VariableKeeper:
    """Makes the variable records of one session, which share one memory budget of `limit()` bytes."""

    def __init__(self, shell: Shell, limit: Callable[[], int]) -> None:
        self.shell, self._limit = shell, limit
        self.records: weakref.WeakSet[VariableRecord] = weakref.WeakSet()
        cell_history.listeners.add(self)

    def record(self) -> VariableRecord:
        for earlier in self.records:
            earlier.reachable.clear()  # That record's turn is over, and only its steps needed this.
        return VariableRecord(self)

    def variables(self) -> dict[str, Any]:
        return data.user_variables(self.shell)

    def room(self) -> int:
        """The bytes that one step's snapshot may take. Most of them are freed when the step ends."""
        return min(self._limit(), data.free_memory() // FREE_MEMORY_SHARE)

    def after_users_cell(self) -> None:
        """Free what is kept for variables that the user has just rebound or deleted, which undo will leave alone."""
        namespace, changes = self.shell.user_ns, self._changes()
        latest = {name: change for name, change in changes if name.isidentifier()}
        gone = {name for name, change in latest.items() if change.identity != id(namespace.get(name, ABSENT))}
        for name, change in changes:
            if name in gone:
                change.conflict = True
                change.release()
        for record in self.records:
            record.weigh_additions(cell_history.cells[-1].source)
        self.enforce_budget()

    def enforce_budget(self) -> None:
        keep_within(self._limit(), self._changes(), self.shell.user_ns)
        for record in self.records:
            record.drop_unwanted()

    def _changes(self) -> list[tuple[str, VariableChange]]:
        """The changes in all records with their names, the oldest first."""
        found = [entry for record in self.records for entry in record.changes.items()]
        return sorted(found, key=lambda entry: entry[1].made)


class VariableRecord:
    """All that one turn did to variables. It is a `Record`, as `journal.py` describes.

    It holds the first state of every object that changed, and a fingerprint of each variable as the turn left it.
    """

    def __init__(self, keeper: VariableKeeper) -> None:
        self._keeper, self._namespace = keeper, keeper.shell.user_ns
        self.changes: dict[str, VariableChange] = {}  # by name
        self.reachable: dict[str, set[int]] = {}  # the ids of all the objects in each changed variable
        self.not_restored: dict[str, str] = {}  # only on the record for /redo: what the undo left, by name
        self._earlier: dict[int, ObjectState] = {}  # by id, the first states of the objects that changed in place
        self._possible_losses: dict[str, PossibleLoss] = {}
        self._older_cached: set[int] = set()  # the ids of what cached properties held before the turn
        self._misses: dict[int, int] | None = None  # by id, each cached function's misses before the turn
        self._stepped = time.monotonic()
        keeper.records.add(self)

    # Recording

    @contextmanager
    def step(self, code: str, scratch: Mapping[str, object] = {}) -> Iterator[list[data.Change]]:
        """Record the code that runs inside the block, and fill the yielded list with its changes at the end.

        `scratch` is what `run_python` has bound, which the code sees besides the variables.
        """
        changes: list[data.Change] = []
        snapshot = None
        with self._noting_failure():
            snapshot = self._snapshot(code, scratch)
        del scratch
        try:
            yield changes
        finally:
            try:
                with self._noting_failure(interrupts_too=True):
                    if snapshot:
                        self._finish_step(snapshot, code, changes)
            finally:
                del snapshot  # The step's traceback may keep this frame alive, and with it all that was saved.

    @contextmanager
    def _noting_failure(self, *, interrupts_too: bool = False) -> Iterator[None]:
        """Turn a fault in recording into a note, so that the step goes on. A panic in polars is no `Exception`."""
        try:
            yield
        except BaseException as error:
            is_interrupt = isinstance(error, KeyboardInterrupt)
            if interrupts_too or not is_interrupt:
                sentence = (
                    f"A step's changes to variables could not be recorded ({type(error).__name__}), so they stay."
                )
                self._possible_losses[""] = PossibleLoss(sentence, likely=True)
            if is_interrupt:
                raise

    def _snapshot(self, code: str, scratch: Mapping[str, object]) -> VariableSnapshot | None:
        """Save what the code may change. None if it plainly changes nothing."""
        effects = effects_of(code, {**self._namespace, **scratch} if scratch else self._namespace)
        if effects.plain and not (effects.binds or effects.shallow or effects.deep):
            return None
        if self._misses is None:
            self._misses = self._cache_misses()
        if cell_history.users_cells(self._stepped):  # In a panel turn, the user may work between two steps.
            for name in self._conflicts_now():
                self.changes[name].conflict = True
        self._stepped = time.monotonic()
        room = functools.cache(self._keeper.room)
        return VariableSnapshot(
            effects, self._namespace, self._keeper.variables(), scratch, lambda size: size <= room()
        )

    def _finish_step(self, snapshot: VariableSnapshot, code: str, changes: list[data.Change]) -> None:
        step = StepComparison(snapshot, self._keeper.variables())
        changes += step.changes(code)
        created = self._created()
        for name, loss in step.possible_losses.items():
            if name not in created and (loss.likely or name not in self._possible_losses):
                self._possible_losses[name] = loss
        if not step.found:
            return
        self._note_cached_values(snapshot.states)
        self._merge(step)
        # A variable that an earlier step changed needs a new fingerprint if this one changed something in it.
        # With torch, any variable may be affected: a tensor and an array can share memory and no object.
        any_may = "torch" in sys.modules and any(
            isinstance(state.saver, BufferSaver) for state in step.earlier.values()
        )
        stale = (name for name, ids in self.reachable.items() if any_may or not ids.isdisjoint(step.earlier))
        self._note_results({name: snapshot.value(name) for name in {*step.found, *stale}}, step.now)

    def _note_cached_values(self, states: dict[int, ObjectState]) -> None:
        """Note the cached values that date from before the turn: those of objects that no earlier step has changed."""
        recent = {id(value) for key in self._earlier.keys() & states.keys() for value in states[key].cached}
        self._older_cached |= {id(value) for state in states.values() for value in state.cached} - recent

    def _merge(self, step: StepComparison) -> None:
        for key, state in step.earlier.items():
            first = self._earlier.setdefault(key, state)
            first.saver.finalize(first, None if first is state else state)
        for name, found in step.found.items():
            change = self.changes.setdefault(name, found)
            change.rebound |= found.rebound
            change.uncertain |= found.uncertain
            change.ids |= found.ids
            if not change.created:
                change.why_lost = change.why_lost or found.why_lost
            if change.why_lost or change.conflict:
                change.release()

    def _note_results(self, values: dict[str, Any], now: Walker) -> None:
        """Fingerprint these variables as they are now, and work out the memory that their old values take."""
        graphs: dict[tuple[int, frozenset[int]], tuple[Graph, Graph]] = {}  # cached, so that aliases are walked once
        for name, value in values.items():
            change = self.changes[name]
            change.identity, change.made = id(value), time.monotonic()
            if change.created and value is ABSENT and not change.ids:  # The turn made it and deleted it again.
                del self.changes[name]
                self.reachable.pop(name, None)
                continue
            if change.why_lost or change.conflict:
                continue
            alike = id(value), frozenset(change.ids)
            if change.rebound or alike not in graphs:
                changed = self._changed_objects(change)
                kept = [change.before, *changed] if change.rebound and not change.created else changed
                present = now.walk([value, *changed], with_fingerprint=True)
                past = Walker(self._namespace, THOROUGH, present.states | self._earlier if kept else None)
                graphs[alike] = present, past.walk(kept)
            present, former = graphs[alike]
            change.after, self.reachable[name] = present.fingerprint, set(present.states)
            change.weigh(former, self._earlier)
            # The old value holds open files or the like, which only this record would keep open.
            if open_things(former) - present.states.keys():
                change.give_up(LET_GO)
        self._keeper.enforce_budget()

    def _changed_objects(self, change: VariableChange) -> list[Any]:
        return [self._earlier[key].obj for key in sorted(change.ids)]

    def weigh_additions(self, users_cell: str) -> None:
        for name, change in self.changes.items():
            if name in users_cell and (inner := change.ids - {change.identity}):
                change.weigh_additions([self._earlier[key].obj for key in inner], self._namespace)

    def drop_unwanted(self) -> None:
        """Free the states that no change needs any more."""
        wanted = _ids_of(self.changes.values())
        if len(wanted) < len(self._earlier):
            self._earlier = {key: state for key, state in self._earlier.items() if key in wanted}

    def _created(self) -> set[str]:
        return {name for name, change in self.changes.items() if change.created}

    # Reporting

    def beyond_undo(self, code: str) -> str:
        """A warning if the code plainly does something that could not be restored, or ""."""
        try:
            effects, room = effects_of(code, self._namespace), functools.cache(self._keeper.room)
            return warnings.beyond_undo(effects, self._namespace, self._created(), room)
        except Exception:
            return ""  # The step itself reports what it could not protect.

    def notes(self) -> list[str]:
        """A sentence for each variable that the turn changed, or probably changed, in a way that cannot be undone."""
        return list(self._losses(only_likely=True).values())

    def _losses(self, *, only_likely: bool) -> dict[str, str]:
        found = {name: loss.sentence for name, loss in self._possible_losses.items() if loss.likely or not only_likely}
        for name, change in list(self.changes.items()):
            if change.why_lost and not (only_likely and change.uncertain):
                found[name] = f"{_quoted(name)} cannot be restored: it {change.why_lost}."
        return dict(sorted(found.items()))

    def differences(self) -> list[Difference]:
        changes = sorted(self.changes.items())
        return [change.difference(name) for name, change in changes if name.isidentifier() and not change.uncertain]

    def uncertain(self) -> list[Difference]:
        if not any(change.uncertain for change in self.changes.values()):
            return []
        left = self._conflicts_now()
        changes = ((name, change) for name, change in sorted(self.changes.items()) if name not in left)
        return [change.difference(name) for name, change in changes if change.uncertain and not change.why_lost]

    def remains_by_name(self) -> dict[str, str]:
        """A dry run: a sentence for each variable from before the turn that `revert` would leave changed."""
        return self._remains(self._conflicts_now())

    def _remains(self, left: dict[str, str]) -> dict[str, str]:
        older = {name: sentence for name, sentence in left.items() if not self.changes[name].created}
        return older | self._losses(only_likely=True)

    # Finding what the user has changed since

    def _value(self, name: str) -> Any:
        """What the name is bound to now. A name that is no variable's always stands for the same object."""
        return self._namespace.get(name, ABSENT) if name.isidentifier() else self.changes[name].before

    def _conflicts_now(self) -> dict[str, str]:
        now = Walker(self._namespace, THOROUGH)
        return self._conflicts(self._graphs(now), now)

    def _graphs(self, now: Walker) -> dict[str, Graph]:
        """The present graph of each variable that can be restored."""
        return {
            name: now.walk([self._value(name), *self._changed_objects(change)], with_fingerprint=True)
            for name, change in self.changes.items()
            if not change.why_lost
        }

    def _conflicts(self, graphs: dict[str, Graph], now: Walker) -> dict[str, str]:
        """A sentence for each variable that undo must leave alone."""
        effects = functools.cache(lambda source: effects_of(source, self._namespace))
        reasons = {name: why for name, graph in graphs.items() if (why := self._conflict(name, graph, effects))}
        waiting = list(reasons)
        # A variable that is left alone must not change at all, so those that share its objects stay too.
        while waiting:
            name = waiting.pop()
            staying = now.walk([self._value(name)]).states
            for other in graphs:
                if other not in reasons and not self.changes[other].ids.isdisjoint(staying):
                    reasons[other] = f"it shares data with {_quoted(name)}"
                    waiting.append(other)
        return {name: f"{_quoted(name)} was left as it is, because {why}." for name, why in sorted(reasons.items())}

    def _conflict(self, name: str, graph: Graph, effects: Callable[[str], Effects]) -> str:
        """Why the variable is no longer as the turn left it, or ""."""
        change = self.changes[name]
        value_is_gone = not change.created and dereference(change.before) is ABSENT
        part_is_gone = any(self._earlier[key].has_lost_a_part() for key in change.ids)
        if change.conflict or value_is_gone or part_is_gone or graph.fingerprint != change.after:
            return "it has been changed since"
        runs = cell_history.users_cells(change.made, naming=name)
        # A repeated `import` or `n = 5` binds the very same object, so only the cell's source shows it.
        if change.rebound and any(run.succeeded and name in effects(run.source).binds for run in runs):
            return "a cell of yours has set it since"
        if not change.after.exact and any(effects(run.source).may_change(name) for run in runs):
            return "it is too large to check, and a cell of yours may have changed it since"
        return ""

    # Undoing

    def revert(self, *, uncertain: bool = False) -> Reverted:
        """Take the turn's changes back. This empties the record, so that the one for /redo has room in the budget."""
        now = Walker(self._namespace, THOROUGH)
        graphs = self._graphs(now)
        wanted = {name: change for name, change in self.changes.items() if uncertain or not change.uncertain}
        left = {name: sentence for name, sentence in self._conflicts(graphs, now).items() if name in wanted}
        changes = {name: change for name, change in wanted.items() if not change.why_lost and name not in left}
        for name in self._created() - self._namespace.keys():
            left.pop(name, None)  # The user has removed it already.

        inverse = self._inverse(changes, now)
        values = {name: dereference(change.before) for name, change in changes.items()}
        for name in self._write_back(changes, values):
            left[name] = f"{_quoted(name)} came back only in part: something in it refused to be changed."
        for name, value in values.items():
            if name not in self._possible_losses and is_cancelled(value):  # This happened after the step.
                left[name] = f"{_quoted(name)} came back, but as {DROPPED}."
        self._drop_derived(graphs[name] for name, change in changes.items() if change.ids)
        for state in inverse._earlier.values():
            state.saver.finalize(state)

        done = sorted(name for name in changes if name not in left and getattr(name, "is_reported", True))
        removed = [name for name in done if changes[name].created]
        restored = [_shown(name) for name in done if name not in removed]
        sentences = [left[name] for name in sorted(left)] + list(self._losses(only_likely=False).values())
        notes = self._clear_caches() + self._readers_of(removed)

        inverse.not_restored = self._remains(left)
        self.changes, self._earlier, self._possible_losses, self.reachable = {}, {}, {}, {}
        inverse._misses = self._cache_misses()
        inverse._note_results(values, Walker(self._namespace, THOROUGH))
        inverse.reachable.clear()
        return Reverted(inverse, restored, removed, sentences, notes)

    def _inverse(self, changes: dict[str, VariableChange], now: Walker) -> VariableRecord:
        """The record for /redo, which saves all that taking back these changes will overwrite."""
        inverse = VariableRecord(self._keeper)
        for key in _ids_of(changes.values()):
            state = inverse._earlier[key] = now.state(self._earlier[key].obj)
            if isinstance(state.saver, BufferSaver):
                state.saver.keep_like(state, self._earlier[key])
        for name, change in changes.items():
            inverse.changes[name] = VariableChange(self._value(name), change.rebound, set(change.ids))
        return inverse

    def _write_back(self, changes: dict[str, VariableChange], values: dict[str, Any]) -> list[str]:
        """Restore the objects, and then the names. Returns the variables in which an object could not be restored."""
        ids = _ids_of(changes.values())
        # Where objects share memory, the state that was saved first must be written last.
        states = [state for key, state in reversed(self._earlier.items()) if key in ids]
        # Sets and dicts come after all else, since their items must be as they were before they are hashed again.
        states.sort(key=lambda state: state.saver.hashes_items)
        refused = {id(state.obj) for state in states if not _try_to_restore(state)}
        for name, change in changes.items():
            if change.created:
                self._namespace.pop(name, None)
            elif change.rebound:
                self._namespace[name] = values[name]
        return [name for name, change in changes.items() if not refused.isdisjoint(change.ids)]

    def _drop_derived(self, graphs: Iterable[Graph]) -> None:
        """Drop the cached attributes that objects may have computed from the undone contents."""
        for graph in graphs:
            for state in graph.states.values():
                if type(state.obj) is state.saver.cls:
                    state.saver.drop_derived(state.obj, self._older_cached)

    def _caches(self) -> dict[str, Any]:
        """The user's functions and methods that have `functools.cache`."""
        found = self._keeper.variables()
        for name, module in users_modules().items():
            found |= {f"{name}.{inner}": value for inner, value in list(vars(module).items())}
        for name, cls in list(found.items()):
            if issubclass(type(cls), type):
                found |= {f"{name}.{inner}": value for inner, value in members(cls).items()}
        return {
            name: value
            for name, value in found.items()
            if type(value) is CACHED_FUNCTION and is_users(value.__module__)
        }

    def _cache_misses(self) -> dict[int, int]:
        return {id(cache): cache.cache_info().misses for cache in self._caches().values()}

    def _clear_caches(self) -> list[str]:
        """Clear each `functools.cache` that was filled since the turn began, perhaps from data that is now undone."""
        if self._misses is None:
            return []
        notes = []
        for name, cache in self._caches().items():
            if cache.cache_info().currsize and cache.cache_info().misses != self._misses.get(id(cache)):
                cache.cache_clear()
                notes.append(f"The cache of `{name}` was cleared.")
        return notes

    def _readers_of(self, removed: list[str]) -> list[str]:
        """A sentence for each later cell of the user's that reads a variable that undo has removed."""
        readers: dict[str, list[str]] = {}
        for name in removed:
            for run in cell_history.users_cells(self.changes[name].made, naming=name):
                if name in effects_of(run.source, self._namespace).reads:
                    readers.setdefault(run.source, []).append(f"`{name}`")
        return [
            f"Your cell “{shorten(source.strip().splitlines()[0], 50)}” reads {', '.join(dict.fromkeys(names))}, "
            "which is now gone."
            for source, names in readers.items()
        ]


def _ids_of(changes: Iterable[VariableChange]) -> set[int]:
    return {key for change in changes for key in change.ids}


def _try_to_restore(state: ObjectState) -> bool:
    try:
        state.saver.restore(state)
    except Exception:
        return False
    return True


def _shown(name: str) -> str:
    return name.shown if isinstance(name, ObjectName) else name


def _quoted(name: str) -> str:
    """The name as the subject of a sentence."""
    return f"`{name}`" if name.isidentifier() else capitalised(_shown(name))
