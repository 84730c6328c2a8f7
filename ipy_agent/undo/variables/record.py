"""All that one turn did to the variables, and putting it back."""

from __future__ import annotations

import functools
import re
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ipy_agent import data
from ipy_agent.core.events import Difference
from ipy_agent.core.introspection import ABSENT, members
from ipy_agent.core.text import shorten
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.effects import Effects, effects_of
from ipy_agent.kernel.shell import Shell
from ipy_agent.undo.journal import Reverted
from ipy_agent.undo.variables import forecast
from ipy_agent.undo.variables.budget import Change, keep_within
from ipy_agent.undo.variables.comparison import Comparison, Doubt
from ipy_agent.undo.variables.graph import THOROUGH, Graph, Walker
from ipy_agent.undo.variables.library_savers import Buffered
from ipy_agent.undo.variables.savers import CACHE, State, is_users, strong, users_modules
from ipy_agent.undo.variables.snapshot import LET_GO, Snapshot, open_things

# Undo takes at most a third of the free memory, which leaves a step room for two copies of what it works on.
FREE_MEMORY_SHARE = 3


class VariableKeeper:
    """The source of a session's records, which share one budget."""

    def __init__(self, shell: Shell, limit: Callable[[], int]) -> None:
        self.shell, self._limit = shell, limit
        self.records: weakref.WeakSet[VariableRecord] = weakref.WeakSet()
        cell_history.listeners.add(self)

    def record(self) -> VariableRecord:
        for earlier in self.records:
            earlier.reached.clear()  # Only a record that takes more steps needs it.
        return VariableRecord(self)

    def variables(self) -> dict[str, Any]:
        return data.user_variables(self.shell)

    def room(self) -> int:
        """What one step's snapshot may take. Most of it is given back when the step ends."""
        return min(self._limit(), data.free_memory() // FREE_MEMORY_SHARE)

    def after_users_cell(self) -> None:
        """What the user has rebound or deleted can no longer be undone, so nothing need be kept for it."""
        namespace, changes = self.shell.user_ns, self._changes()
        latest = {name: change for name, change in changes if name.isidentifier()}
        gone = {name for name, change in latest.items() if change.identity != id(namespace.get(name, ABSENT))}
        for name, change in changes:
            if name in gone:
                change.conflict = True
                change.release()
        for record in self.records:
            record.weigh_additions(cell_history.cells[-1].source)
        self.settle()

    def settle(self) -> None:
        """Keep within the budget."""
        keep_within(self._limit(), self._changes(), self.shell.user_ns)
        for record in self.records:
            record.drop_unwanted()

    def _changes(self) -> list[tuple[str, Change]]:
        """The oldest first."""
        found = [entry for record in self.records for entry in record.changes.items()]
        return sorted(found, key=lambda entry: entry[1].made)


class VariableRecord:
    """The steps of a turn, merged: the first state of everything that changed, and a fingerprint of its last."""

    def __init__(self, keeper: VariableKeeper) -> None:
        self._keeper, self._namespace = keeper, keeper.shell.user_ns
        self.changes: dict[str, Change] = {}  # by label
        self.reached: dict[str, set[int]] = {}  # the keys of all that is in each changed variable
        self.not_restored: dict[str, str] = {}  # of an inverse: what the undo that made it had to leave
        self._earlier: dict[int, State] = {}  # of the objects that changed in place, by key
        self._doubts: dict[str, Doubt] = {}
        self._older_cached: set[int] = set()  # the ids of what cached properties held before the turn
        self._misses: dict[int, int] | None = None  # of the user's cached functions, before the turn
        self._stepped = time.monotonic()
        keeper.records.add(self)

    # Recording

    @contextmanager
    def step(self, code: str, extra: Mapping[str, object] = {}) -> Iterator[list[data.Change]]:
        """Wraps one run of the agent's Python, which also sees `extra`. The list is filled when it ends."""
        changes: list[data.Change] = []
        snapshot = None
        with self._noting_failure():
            snapshot = self._snapshot(code, extra)
        del extra
        try:
            yield changes
        finally:
            try:
                with self._noting_failure(interrupts_too=True):
                    if snapshot:
                        self._finish_step(snapshot, changes)
            finally:
                del snapshot  # The step's traceback may keep this frame alive.

    @contextmanager
    def _noting_failure(self, *, interrupts_too: bool = False) -> Iterator[None]:
        """A fault in recording must not fail the step. A panic in polars is no `Exception`."""
        try:
            yield
        except BaseException as error:
            is_interrupt = isinstance(error, KeyboardInterrupt)
            if interrupts_too or not is_interrupt:
                sentence = (
                    f"A step's changes to variables could not be recorded ({type(error).__name__}), so they stay."
                )
                self._doubts[""] = Doubt(sentence, likely=True)
            if is_interrupt:
                raise

    def _snapshot(self, code: str, extra: Mapping[str, object]) -> Snapshot | None:
        """None if the code plainly changes nothing."""
        effects = effects_of(code, {**self._namespace, **extra} if extra else self._namespace)
        if effects.plain and not (effects.binds or effects.shallow or effects.deep):
            return None
        if self._misses is None:
            self._misses = self._cache_misses()
        if cell_history.users_cells(self._stepped):  # In a panel turn, the user may work between two steps.
            for name in self._left_now():
                self.changes[name].conflict = True
        self._stepped = time.monotonic()
        room = functools.cache(self._keeper.room)
        return Snapshot(effects, self._namespace, self._keeper.variables(), extra, lambda size: size <= room())

    def _finish_step(self, snapshot: Snapshot, changes: list[data.Change]) -> None:
        step = Comparison(snapshot, self._keeper.variables())
        changes += step.changes()
        created = self._created()
        for name, doubt in step.doubts.items():
            if name not in created and (doubt.likely or name not in self._doubts):
                self._doubts[name] = doubt
        if not step.found:
            return
        self._note_cached_values(snapshot.states)
        self._merge(step)
        # A variable that an earlier step changed needs a new fingerprint if this one changed something in it.
        # A tensor and an array can share memory and no key.
        any_may = "torch" in sys.modules and any(isinstance(state.saver, Buffered) for state in step.earlier.values())
        stale = (name for name, keys in self.reached.items() if any_may or not keys.isdisjoint(step.earlier))
        self._mark({name: snapshot.value(name) for name in {*step.found, *stale}}, step.now)

    def _note_cached_values(self, states: dict[int, State]) -> None:
        """What an object cached after an earlier step changed it is not from before the turn."""
        recent = {id(value) for key in self._earlier.keys() & states.keys() for value in states[key].cached}
        self._older_cached |= {id(value) for state in states.values() for value in state.cached} - recent

    def _merge(self, step: Comparison) -> None:
        for key, state in step.earlier.items():
            first = self._earlier.setdefault(key, state)
            first.saver.settle(first, None if first is state else state)
        for name, found in step.found.items():
            change = self.changes.setdefault(name, Change(found.before, created=found.before is ABSENT))
            change.rebound |= found.rebound
            change.uncertain |= found.uncertain
            change.keys |= found.keys
            if not change.created:
                change.lost = change.lost or found.lost
            if change.lost or change.conflict:
                change.release()

    def _mark(self, values: dict[str, Any], now: Walker) -> None:
        """Note how these variables are left, and what it costs to keep what they were."""
        graphs: dict[tuple[int, frozenset[int]], tuple[Graph, Graph]] = {}  # Aliases share theirs.
        for name, value in values.items():
            change = self.changes[name]
            change.identity, change.made = id(value), time.monotonic()
            if change.created and value is ABSENT and not change.keys:  # The turn made it and deleted it again.
                del self.changes[name]
                self.reached.pop(name, None)
                continue
            if change.lost or change.conflict:
                continue
            alike = id(value), frozenset(change.keys)
            if change.rebound or alike not in graphs:
                changed = self._changed_objects(change)
                kept = [change.before, *changed] if change.rebound and not change.created else changed
                present = now.walk([value, *changed], marking=True)
                past = Walker(self._namespace, THOROUGH, present.states | self._earlier if kept else None)
                graphs[alike] = present, past.walk(kept)
            present, former = graphs[alike]
            change.after, self.reached[name] = present.fingerprint, set(present.states)
            change.weigh(former, self._earlier)
            if open_things(former) - present.states.keys():  # Only this record would keep them open.
                change.give_up(LET_GO)
        self._keeper.settle()

    def _changed_objects(self, change: Change) -> list[Any]:
        return [self._earlier[key].obj for key in sorted(change.keys)]

    def weigh_additions(self, users_cell: str) -> None:
        for name, change in self.changes.items():
            if name in users_cell and (inner := change.keys - {change.identity}):
                change.weigh_additions([self._earlier[key].obj for key in inner], self._namespace)

    def drop_unwanted(self) -> None:
        """Free the states that no change needs any more."""
        wanted = _keys_of(self.changes.values())
        if len(wanted) < len(self._earlier):
            self._earlier = {key: state for key, state in self._earlier.items() if key in wanted}

    def _created(self) -> set[str]:
        return {name for name, change in self.changes.items() if change.created}

    # Reporting

    def beyond_undo(self, code: str) -> str:
        """A sentence if the code plainly does something that could not be restored, or else nothing."""
        try:
            effects, room = effects_of(code, self._namespace), functools.cache(self._keeper.room)
            return forecast.beyond_undo(effects, self._namespace, self._created(), room)
        except Exception:
            return ""  # The step itself reports what it could not protect.

    def notes(self) -> list[str]:
        """What the turn changed, or may well have changed, beyond undo."""
        return list(self._losses(only_likely=True).values())

    def _losses(self, *, only_likely: bool) -> dict[str, str]:
        found = {name: doubt.sentence for name, doubt in self._doubts.items() if doubt.likely or not only_likely}
        for name, change in list(self.changes.items()):
            if change.lost and not (only_likely and change.uncertain):
                found[name] = f"{_quoted(name)} cannot be restored: it {change.lost}."
        return dict(sorted(found.items()))

    def differences(self) -> list[Difference]:
        changes = sorted(self.changes.items())
        return [change.difference(name) for name, change in changes if name.isidentifier() and not change.uncertain]

    def uncertain(self) -> list[Difference]:
        if not any(change.uncertain for change in self.changes.values()):
            return []
        left = self._left_now()
        changes = ((name, change) for name, change in sorted(self.changes.items()) if name not in left)
        return [change.difference(name) for name, change in changes if change.uncertain and not change.lost]

    def remains(self) -> list[str]:
        return list(self.remains_by_name().values())

    def remains_by_name(self) -> dict[str, str]:
        """What an undo would leave changed, of what was there before the turn."""
        return self._remains(self._left_now())

    def _remains(self, left: dict[str, str]) -> dict[str, str]:
        older = {name: sentence for name, sentence in left.items() if not self.changes[name].created}
        return older | self._losses(only_likely=True)

    # Finding what the user has changed since

    def _value(self, label: str) -> Any:
        """What the name is bound to now. Any other label stands for one object for good."""
        return self._namespace.get(label, ABSENT) if label.isidentifier() else self.changes[label].before

    def _left_now(self) -> dict[str, str]:
        now = Walker(self._namespace, THOROUGH)
        return self._left(self._graphs(now), now)

    def _graphs(self, now: Walker) -> dict[str, Graph]:
        """Of each variable that can be restored, as it is now."""
        return {
            name: now.walk([self._value(name), *self._changed_objects(change)], marking=True)
            for name, change in self.changes.items()
            if not change.lost
        }

    def _left(self, graphs: dict[str, Graph], now: Walker) -> dict[str, str]:
        """A sentence for each variable that undo must leave alone."""
        effects = functools.cache(lambda source: effects_of(source, self._namespace))
        reasons = {name: why for name, graph in graphs.items() if (why := self._conflict(name, graph, effects))}
        waiting = list(reasons)
        while waiting:  # A variable stays whole, so whatever it shares with others stays too.
            name = waiting.pop()
            staying = now.walk([self._value(name)]).states
            for other in graphs:
                if other not in reasons and not self.changes[other].keys.isdisjoint(staying):
                    reasons[other] = f"it shares data with {_quoted(name)}"
                    waiting.append(other)
        return {name: f"{_quoted(name)} was left as it is, because {why}." for name, why in sorted(reasons.items())}

    def _conflict(self, name: str, graph: Graph, effects: Callable[[str], Effects]) -> str:
        """Why the variable is no longer as the turn left it, or else nothing."""
        change = self.changes[name]
        value_is_gone = not change.created and strong(change.before) is ABSENT
        part_is_gone = any(self._earlier[key].has_lost_a_part() for key in change.keys)
        if change.conflict or value_is_gone or part_is_gone or graph.fingerprint != change.after:
            return "it has been changed since"
        runs = cell_history.users_cells(change.made, naming=name)
        # A repeated `import` or `n = 5` binds the very same object, so only the cell tells.
        if change.rebound and any(run.succeeded and name in effects(run.source).binds for run in runs):
            return "a cell of yours has set it since"
        if not change.after.exact and any(effects(run.source).may_change(name) for run in runs):
            return "it is too large to check, and a cell of yours may have changed it since"
        return ""

    # Undoing

    def revert(self, *, uncertain: bool = False) -> Reverted:
        """This empties the record: its memory passes to the inverse."""
        now = Walker(self._namespace, THOROUGH)
        graphs = self._graphs(now)
        wanted = {name: change for name, change in self.changes.items() if uncertain or not change.uncertain}
        left = {name: sentence for name, sentence in self._left(graphs, now).items() if name in wanted}
        changes = {name: change for name, change in wanted.items() if not change.lost and name not in left}
        for name in self._created() - self._namespace.keys():
            left.pop(name, None)  # The user has removed it already.

        inverse = self._inverse(changes, now)
        values = {name: strong(change.before) for name, change in changes.items()}
        for name in self._write_back(changes, values):
            left[name] = f"{_quoted(name)} came back only in part: something in it refused to be changed."
        self._forget_derived(graphs[name] for name, change in changes.items() if change.keys)
        for state in inverse._earlier.values():
            state.saver.settle(state)

        done = sorted(name for name in changes.keys() - left.keys() if not name.startswith("what "))
        removed = [name for name in done if changes[name].created]
        restored = [_plain(name) for name in done if name not in removed]
        sentences = [left[name] for name in sorted(left)] + list(self._losses(only_likely=False).values())
        notes = self._clear_caches() + self._readers_of(removed)

        inverse.not_restored = self._remains(left)
        self.changes, self._earlier, self._doubts, self.reached = {}, {}, {}, {}
        inverse._misses = self._cache_misses()
        inverse._mark(values, Walker(self._namespace, THOROUGH))
        inverse.reached.clear()
        return Reverted(inverse, restored, removed, sentences, notes)

    def _inverse(self, changes: dict[str, Change], now: Walker) -> VariableRecord:
        """A record of all that taking back these changes will overwrite."""
        inverse = VariableRecord(self._keeper)
        for key in _keys_of(changes.values()):
            state = inverse._earlier[key] = now.state(self._earlier[key].obj)
            if isinstance(state.saver, Buffered):
                state.saver.keep_like(state, self._earlier[key])
        for name, change in changes.items():
            value = self._value(name)
            inverse.changes[name] = Change(value, value is ABSENT, rebound=change.rebound, keys=set(change.keys))
        return inverse

    def _write_back(self, changes: dict[str, Change], values: dict[str, Any]) -> list[str]:
        """Restore the objects, and then the names. Returns the variables in which something refused."""
        keys = _keys_of(changes.values())
        # Where objects share memory, the state that was saved first must be written last.
        states = [state for key, state in reversed(self._earlier.items()) if key in keys]
        # Sets and dicts come after all else, since their items must be as they were before they are hashed again.
        states.sort(key=lambda state: state.saver.hashes_items)
        refused = {id(state.obj) for state in states if not _try_to_restore(state)}
        for name, change in changes.items():
            if change.created:
                self._namespace.pop(name, None)
            elif change.rebound:
                self._namespace[name] = values[name]
        return [name for name, change in changes.items() if not refused.isdisjoint(change.keys)]

    def _forget_derived(self, graphs: Iterable[Graph]) -> None:
        """Drop what objects have worked out from contents that have now gone back."""
        for graph in graphs:
            for state in graph.states.values():
                if type(state.obj) is state.saver.cls:
                    state.saver.forget(state.obj, self._older_cached)

    def _caches(self) -> dict[str, Any]:
        """The user's functions and methods that have `functools.cache`."""
        found = self._keeper.variables()
        for name, module in users_modules().items():
            found |= {f"{name}.{inner}": value for inner, value in list(vars(module).items())}
        for name, cls in list(found.items()):
            if issubclass(type(cls), type):
                found |= {f"{name}.{inner}": value for inner, value in members(cls).items()}
        return {name: value for name, value in found.items() if type(value) is CACHE and is_users(value.__module__)}

    def _cache_misses(self) -> dict[int, int]:
        return {id(cache): cache.cache_info().misses for cache in self._caches().values()}

    def _clear_caches(self) -> list[str]:
        """What has been cached since the turn began may come from data that has now gone back."""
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


def _keys_of(changes: Iterable[Change]) -> set[int]:
    return {key for change in changes for key in change.keys}


def _try_to_restore(state: State) -> bool:
    try:
        state.saver.restore(state)
    except Exception:
        return False
    return True


def _plain(label: str) -> str:
    """Without the address that keeps it apart from others of its name."""
    return re.sub(r" at 0x\w+$", "", label)


def _quoted(label: str) -> str:
    return f"`{label}`" if label.isidentifier() else label[0].upper() + _plain(label)[1:]
