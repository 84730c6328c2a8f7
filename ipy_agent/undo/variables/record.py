"""All that one turn did to the variables, the memory that this takes, and putting it back."""

from __future__ import annotations

import functools
import re
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ipy_agent import data
from ipy_agent.core.events import Difference
from ipy_agent.core.static import ABSENT, members
from ipy_agent.core.text import shorten
from ipy_agent.kernel.activity import activity
from ipy_agent.kernel.analysis.effects import effects_of
from ipy_agent.kernel.shell import Shell
from ipy_agent.undo.record import Reverted
from ipy_agent.undo.variables import forecast
from ipy_agent.undo.variables.graph import GLANCE, THOROUGH, UNKNOWN, Fingerprint, Graph, Walker
from ipy_agent.undo.variables.library_savers import Buffered
from ipy_agent.undo.variables.savers import CACHE, State, is_users, strong, users_modules
from ipy_agent.undo.variables.snapshot import LET_GO, NOT_KEPT, Doubt, Outcome, Snapshot, open_things

# Undo takes at most a third of the free memory, which leaves a step room for two copies of what it works on.
FREE_MEMORY_SHARE = 3
_LARGE_BYTES = 1_000_000


@dataclass(eq=False)
class Change:
    """Of one variable. It refers to nothing that the turn made, so that what the user deletes is really freed."""

    before: Any  # what the name was bound to
    created: bool
    identity: int = 0  # of the value that the turn left
    after: Fingerprint = UNKNOWN
    rebound: bool = False
    keys: set[int] = field(default_factory=set)  # of the objects in it that changed in place
    lost: str = ""  # why it cannot be restored
    conflict: bool = False  # someone else has changed it since
    uncertain: bool = False
    small: int = 0  # bytes that it keeps alive, apart from
    large: dict[int, int] = field(default_factory=dict)  # these, by key, which are free while a variable holds them
    made: float = 0

    def release(self) -> None:
        self.before, self.keys, self.small, self.large = ABSENT if self.created else NOT_KEPT, set(), 0, {}

    def difference(self, name: str) -> Difference:
        if self.identity == id(ABSENT):
            return Difference(name, "deleted", kind="removed")
        if self.created:
            return Difference(name, "created", kind="added")
        return Difference(name, "replaced" if self.rebound else "changed in place")


class VariableKeeper:
    """The source of a session's records, which share one budget."""

    def __init__(self, shell: Shell, limit: Callable[[], int]) -> None:
        self.shell, self._limit = shell, limit
        self.records: weakref.WeakSet[VariableRecord] = weakref.WeakSet()
        activity.listeners.add(self)

    def record(self) -> VariableRecord:
        for earlier in self.records:
            earlier.reached.clear()
        return VariableRecord(self)

    def variables(self) -> dict[str, Any]:
        return data.user_variables(self.shell)

    def room(self) -> int:
        """What one step's snapshot may take. Most of it is given back when the step ends."""
        return min(self._limit(), data.free_memory() // FREE_MEMORY_SHARE)

    def after_users_cell(self) -> None:
        """What the user has rebound or deleted can no longer be undone, so nothing need be kept for it."""
        latest = dict(self._changes())
        gone = {name for name, change in latest.items() if name.isidentifier() and change.identity != self._id(name)}
        for name, change in self._changes():
            if name in gone:
                change.conflict = True
                change.release()
        self.settle()

    def settle(self) -> None:
        """Keep within the budget. What could never fit goes first, and then the oldest."""
        changes, limit = self._changes(), self._limit()
        if _held(changes, ()) > limit:
            namespace = self.shell.user_ns
            glance = Walker(namespace, GLANCE)
            holders = {name for name, change in changes if change.large}
            alive = {key for name in holders for key in glance.walk([namespace.get(name)]).states}
            changes.sort(key=lambda entry: _held([entry], alive) <= limit)
            for _, change in changes:
                if _held(changes, alive) > limit and (change.small or change.large.keys() - alive):
                    change.lost = "" if change.created else change.lost or "did not fit in undo's memory"
                    change.release()
        for record in self.records:
            record.drop_unwanted()

    def _id(self, name: str) -> int:
        return id(self.shell.user_ns.get(name, ABSENT))

    def _changes(self) -> list[tuple[str, Change]]:
        """The oldest first."""
        found = [entry for record in self.records for entry in record.changes.items()]
        return sorted(found, key=lambda entry: entry[1].made)


def _held(changes: list[tuple[str, Change]], alive: Iterable[int]) -> int:
    large = {key: size for _, change in changes for key, size in change.large.items()}
    return sum(change.small for _, change in changes) + sum(large[key] for key in large.keys() - alive)


class VariableRecord:
    """The steps of a turn, merged: the first state of everything that changed, and a fingerprint of its last."""

    def __init__(self, keeper: VariableKeeper) -> None:
        self._keeper, self._namespace = keeper, keeper.shell.user_ns
        self.changes: dict[str, Change] = {}
        self.reached: dict[str, set[int]] = {}  # the keys of all that is in each changed variable
        self.not_restored: dict[str, str] = {}  # of an inverse: what the undo that made it had to leave
        self._earlier: dict[int, State] = {}
        self._doubts: dict[str, Doubt] = {}
        self._older_cached: set[int] = set()  # what cached properties held before the turn
        self._misses: dict[int, int] | None = None  # of the user's cached functions, before the turn
        self._stepped = time.monotonic()
        keeper.records.add(self)

    @contextmanager
    def step(self, code: str, extra: Mapping[str, object] = {}) -> Iterator[list[data.Change]]:
        """Wraps one run of the agent's Python, which also sees `extra`. The list is filled when it ends."""
        told: list[data.Change] = []
        snapshot = None
        try:
            snapshot = self._snapshot(code, extra)
        except Exception as error:
            self._failed(error)
        del extra
        try:
            yield told
        finally:
            try:
                if snapshot:
                    outcome = snapshot.compare()
                    told += snapshot.changes(outcome)
                    self._add(snapshot, outcome)
            except Exception as error:
                self._failed(error)
            except KeyboardInterrupt as error:
                self._failed(error)
                raise
            finally:
                snapshot = outcome = None  # type: ignore[assignment]  # The step's traceback may keep this frame alive.

    def _snapshot(self, code: str, extra: Mapping[str, object]) -> Snapshot | None:
        effects = effects_of(code, {**self._namespace, **extra} if extra else self._namespace)
        if effects.plain and not (effects.binds or effects.shallow or effects.deep):
            return None
        if self._misses is None:
            self._misses = {id(cache): cache.cache_info().misses for cache in self._caches().values()}
        if activity.users_cells(self._stepped):  # In a panel turn, the user may work between two steps.
            for name in self._conflicts(Walker(self._namespace, THOROUGH))[0]:
                self.changes[name].conflict = True
        self._stepped = time.monotonic()
        room = functools.cache(self._keeper.room)
        return Snapshot(effects, self._namespace, self._keeper.variables, extra, lambda size: size <= room())

    def _failed(self, error: BaseException) -> None:
        sentence = f"A step's changes to variables could not be recorded ({type(error).__name__}), so they stay."
        self._doubts[""] = Doubt(sentence, likely=True)

    def _add(self, snapshot: Snapshot, outcome: Outcome) -> None:
        for name, doubt in outcome.doubts.items():
            if name not in self._created() and (doubt.likely or name not in self._doubts):
                self._doubts[name] = doubt
        if not outcome.found:
            return
        later = {
            id(value) for key in self._earlier.keys() & snapshot.states.keys() for value in snapshot.states[key].cached
        }
        self._older_cached |= {id(value) for state in snapshot.states.values() for value in state.cached} - later
        for key, state in outcome.earlier.items():
            first = self._earlier.setdefault(key, state)
            first.saver.settle(first, None if first is state else state)
        for name, found in outcome.found.items():
            change = self.changes.setdefault(name, Change(found.before, found.before is ABSENT))
            change.rebound |= found.rebound
            change.uncertain |= found.uncertain
            change.keys |= found.keys
            if not change.created:
                change.lost = change.lost or found.lost
            if change.lost or change.conflict:
                change.release()
        stale = (name for name, keys in self.reached.items() if not keys.isdisjoint(outcome.earlier))
        self._mark({name: snapshot.value(name) for name in {*outcome.found, *stale}}, outcome.now)

    def _mark(self, values: dict[str, Any], now: Walker) -> None:
        """Note how these variables are left, and what it costs to keep what they were."""
        graphs: dict[tuple[int, frozenset[int]], tuple[Graph, Graph]] = {}
        for name, value in values.items():
            change = self.changes[name]
            change.identity, change.made = id(value), time.monotonic()
            if change.created and value is ABSENT and not change.keys:
                del self.changes[name]
                self.reached.pop(name, None)
            elif not change.lost and not change.conflict:
                changed = self._changed_objects(change)
                is_alias = not change.rebound and (id(value), frozenset(change.keys)) in graphs
                if not is_alias:
                    kept = [change.before] * (change.rebound and not change.created) + changed
                    present = now.walk([value, *changed], marking=True)
                    past = Walker(self._namespace, THOROUGH, present.states | self._earlier if kept else None)
                    graphs[id(value), frozenset(change.keys)] = present, past.walk(kept)
                present, former = graphs[id(value), frozenset(change.keys)]
                change.after, self.reached[name] = present.fingerprint, set(present.states)
                self._weigh(change, former)
                if open_things(former) - present.states.keys():
                    change.lost = "" if change.created else LET_GO
                    change.release()
        self._keeper.settle()

    def _weigh(self, change: Change, former: Graph) -> None:
        states = former.states.items()
        change.large = {
            key: state.size
            for key, state in states
            if state.size >= _LARGE_BYTES and (key not in change.keys or isinstance(state.saver, Buffered))
        }
        buffers = (self._earlier[key] for key in change.keys if isinstance(self._earlier[key].saver, Buffered))
        for state in buffers:  # Under a key of their own, so that aliases count them once.
            change.large[id(state)] = sum(piece.nbytes for piece in (state.kept or {}).values())
        change.small = former.size - sum(size for key, size in change.large.items() if key in former.states)

    def _changed_objects(self, change: Change) -> list[Any]:
        return [self._earlier[key].obj for key in sorted(change.keys)]

    def drop_unwanted(self) -> None:
        wanted = set[int]().union(*(change.keys for change in self.changes.values()))
        if len(wanted) < len(self._earlier):
            self._earlier = {key: state for key, state in self._earlier.items() if key in wanted}

    def _created(self) -> set[str]:
        return {name for name, change in self.changes.items() if change.created}

    def beyond_undo(self, code: str) -> str:
        """A sentence if the code plainly does something that could not be restored, or else nothing."""
        try:
            effects, room = effects_of(code, self._namespace), functools.cache(self._keeper.room)
            return forecast.beyond_undo(effects, self._namespace, self._created(), room)
        except Exception:
            return ""  # The step itself reports what it could not protect.

    def notes(self) -> list[str]:
        """What the turn changed, or may well have changed, beyond undo."""
        return list(self._losses(likely=True).values())

    def _losses(self, *, likely: bool) -> dict[str, str]:
        found = {name: doubt.sentence for name, doubt in self._doubts.items() if doubt.likely or not likely}
        for name, change in list(self.changes.items()):
            if change.lost and not (likely and change.uncertain):
                found[name] = f"{_quoted(name)} cannot be restored: it {change.lost}."
        return dict(sorted(found.items()))

    def differences(self) -> list[Difference]:
        changes = sorted(self.changes.items())
        return [change.difference(name) for name, change in changes if name.isidentifier() and not change.uncertain]

    def uncertain(self) -> list[Difference]:
        if not any(change.uncertain for change in self.changes.values()):
            return []
        left = self._conflicts(Walker(self._namespace, THOROUGH))[0]
        changes = ((name, change) for name, change in sorted(self.changes.items()) if name not in left)
        return [change.difference(name) for name, change in changes if change.uncertain and not change.lost]

    def remains(self) -> list[str]:
        return list(self.remains_by_name().values())

    def remains_by_name(self) -> dict[str, str]:
        """Of what was there before the turn."""
        return self._remains(self._conflicts(Walker(self._namespace, THOROUGH))[0])

    def _remains(self, left: dict[str, str]) -> dict[str, str]:
        older = {name: sentence for name, sentence in left.items() if not self.changes[name].created}
        return older | self._losses(likely=True)

    def _value(self, name: str) -> Any:
        """What the name is bound to now. Any other label stands for one object for good."""
        return self._namespace.get(name, ABSENT) if name.isidentifier() else self.changes[name].before

    def _conflicts(self, now: Walker) -> tuple[dict[str, str], dict[str, Graph]]:
        """A sentence for each variable that someone else has changed since, and each variable's graph."""
        changes = {name: change for name, change in self.changes.items() if not change.lost}
        effects = functools.cache(lambda source: effects_of(source, self._namespace))
        left, graphs = {}, {}
        for name, change in changes.items():
            graphs[name] = now.walk([self._value(name), *self._changed_objects(change)], marking=True)
            runs = activity.users_cells(change.made, naming=name)
            parts = (part for key in change.keys for part in self._earlier[key].items + self._earlier[key].attributes)
            is_gone = any(strong(part) is ABSENT for part in [*parts, *[change.before] * (not change.created)])
            if change.conflict or is_gone or graphs[name].fingerprint != change.after:
                left[name] = "it has been changed since"
            elif change.rebound and any(run.succeeded and name in effects(run.source).binds for run in runs):
                # A repeated `import` or `n = 5` binds the very same object, so only the cell tells.
                left[name] = "a cell of yours has set it since"
            elif not change.after.exact and any(effects(run.source).may_change(name) for run in runs):
                left[name] = "it is too large to check, and a cell of yours may have changed it since"
        waiting = list(left)
        while waiting:  # A variable stays whole, so whatever it shares with others stays too.
            name = waiting.pop()
            staying = now.walk([self._value(name)]).states
            for other, change in changes.items():
                if other not in left and not change.keys.isdisjoint(staying):
                    left[other] = f"it shares data with {_quoted(name)}"
                    waiting.append(other)
        return {
            name: f"{_quoted(name)} was left as it is, because {why}." for name, why in sorted(left.items())
        }, graphs

    def revert(self, *, uncertain: bool = False) -> Reverted:
        """This empties the record: its memory passes to the inverse."""
        namespace, now = self._namespace, Walker(self._namespace, THOROUGH)
        left, graphs = self._conflicts(now)
        wanted = {name: change for name, change in self.changes.items() if uncertain or not change.uncertain}
        changes = {name: change for name, change in wanted.items() if not change.lost and name not in left}
        left = {
            name: left[name]
            for name in left.keys() & wanted.keys()
            if not (wanted[name].created and name not in namespace)
        }
        inverse, keys = VariableRecord(self._keeper), set[int]().union(*(change.keys for change in changes.values()))
        for key in keys:
            state = inverse._earlier[key] = now.state(self._earlier[key].obj)
            if isinstance(state.saver, Buffered):
                state.saver.keep_like(state, self._earlier[key])
        for name, change in changes.items():
            value = self._value(name)
            inverse.changes[name] = Change(value, value is ABSENT, rebound=change.rebound, keys=set(change.keys))

        # The earliest state of shared memory is written last. Keys must be as they were before they are hashed again.
        states = [state for key, state in reversed(self._earlier.items()) if key in keys]
        failed = {id(state.obj) for state in sorted(states, key=lambda s: s.saver.hashes_items) if not _write(state)}
        values = {name: strong(change.before) for name, change in changes.items()}
        for name, change in changes.items():
            if change.created:
                namespace.pop(name, None)
            elif change.rebound:
                namespace[name] = values[name]
            if not failed.isdisjoint(change.keys):
                left[name] = f"{_quoted(name)} came back only in part: something in it refused to be changed."
        for state in (state for name in changes if changes[name].keys for state in graphs[name].states.values()):
            if type(state.obj) is state.saver.cls:
                state.saver.forget(state.obj, self._older_cached)
        for state in inverse._earlier.values():
            state.saver.settle(state)

        done = sorted(name for name in changes.keys() - left.keys() if not name.startswith("what "))
        removed = [name for name in done if changes[name].created]
        notes = self._clear_caches() + self._readers_of(removed)
        sentences = [*dict(sorted(left.items())).values(), *self._losses(likely=False).values()]
        restored = [_plain(name) for name in done if name not in removed]
        inverse.not_restored = self._remains(left)
        self.changes, self._earlier, self._doubts, self.reached = {}, {}, {}, {}
        inverse._misses = {id(cache): cache.cache_info().misses for cache in self._caches().values()}
        inverse._mark(values, Walker(namespace, THOROUGH))
        inverse.reached.clear()
        return Reverted(inverse, restored, removed, sentences, notes)

    def _caches(self) -> dict[str, Any]:
        """The user's functions and methods that have `functools.cache`."""
        found = self._keeper.variables()
        for name, module in users_modules().items():
            found |= {f"{name}.{inner}": value for inner, value in list(vars(module).items())}
        for name, cls in list(found.items()):
            if issubclass(type(cls), type):
                found |= {f"{name}.{inner}": value for inner, value in members(cls).items()}
        return {name: value for name, value in found.items() if type(value) is CACHE and is_users(value.__module__)}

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
        readers: dict[str, list[str]] = {}
        for name in removed:
            for run in activity.users_cells(self.changes[name].made, naming=name):
                if name in effects_of(run.source, self._namespace).reads:
                    readers.setdefault(run.source, []).append(f"`{name}`")
        return [
            f"Your cell “{shorten(source.strip().splitlines()[0], 50)}” reads {', '.join(dict.fromkeys(names))}, "
            "which is now gone."
            for source, names in readers.items()
        ]


def _write(state: State) -> bool:
    try:
        state.saver.restore(state)
    except Exception:
        return False
    return True


def _plain(label: str) -> str:
    return re.sub(r" at 0x\w+$", "", label)


def _quoted(label: str) -> str:
    return f"`{label}`" if label.isidentifier() else _plain(label).capitalize()[:1] + _plain(label)[1:]
