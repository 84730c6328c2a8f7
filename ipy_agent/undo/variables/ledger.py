"""What a record keeps for each variable and each object that changed."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from ipy_agent.undo.variables.budget import Scope
from ipy_agent.undo.variables.graph import GLANCE, THOROUGH, walk
from ipy_agent.undo.variables.marks import Mark, Marker
from ipy_agent.undo.variables.outcome import Outcome
from ipy_agent.undo.variables.reader import Reader
from ipy_agent.undo.variables.snapshot import ABSENT, NOT_KEPT, Snapshot, Variable
from ipy_agent.undo.variables.state import State


@dataclass
class Change:
    """It refers to nothing that the turn made, so that what the user deletes later is really freed."""

    before: Any  # what the name was bound to
    after: Mark
    rebound: bool = False
    deleted: bool = False
    keys: set[int] = field(default_factory=set)  # of the objects in it that changed in place
    sizes: dict[int, int] = field(default_factory=dict)  # of what lives only for its sake
    lost: str = ""  # why it cannot be restored
    conflict: bool = False  # someone else changed it between two steps
    made: float = field(default_factory=time.monotonic)

    def lose(self, why: str) -> None:
        self.lost, self.before, self.keys = why, NOT_KEPT, set()

    def what(self) -> str:
        if self.deleted:
            return "deleted"
        if self.before is ABSENT:
            return "created"
        return "replaced" if self.rebound else "changed in place"


@dataclass
class Earlier:
    state: State
    after: int  # the checksum of the object as the turn left it


class Ledger:
    """The steps of a turn, merged: the first state of everything that changed, and a mark of its last."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.changes: dict[str, Change] = {}
        self.earlier: dict[int, Earlier] = {}
        self.held = 0
        scope.budget.records.add(self)

    def created(self, name: str) -> bool:
        return name in self.changes and self.changes[name].before is ABSENT

    def value(self, name: str) -> Any:
        """What the name is bound to now. Any other label stands for one object for good."""
        return self.scope.namespace.get(name, ABSENT) if name.isidentifier() else self.changes[name].before

    def losses(self) -> list[str]:
        changes = sorted(self.changes.items())
        return [f"`{name}` cannot be restored: it {change.lost}." for name, change in changes if change.lost]

    def add(self, snapshot: Snapshot, outcome: Outcome) -> None:
        names = sorted(outcome.rebound | outcome.in_place | outcome.lost.keys())
        if not names:
            return
        now = Marker(snapshot.reader)
        hopeless = {name for name in outcome.lost if not self.created(name)}
        marks = {name: now.mark(snapshot.value(name), GLANCE if name in hopeless else None) for name in names}
        for key, state in outcome.earlier.items():
            first = self.earlier[key].state if key in self.earlier else state
            self.earlier[key] = Earlier(first, now.of_object(state.obj))
        as_before = now.across(outcome.earlier, outcome.earlier)
        for name in names:
            variable = snapshot.variables.get(name) or Variable(id(ABSENT), ABSENT)
            if change := self.changes.get(name):
                change.conflict |= not _is_as_left(variable, change.after, as_before)
            else:
                change = self.changes[name] = Change(variable.value, marks[name])
            change.after, change.deleted = marks[name], snapshot.value(name) is ABSENT
            change.rebound |= name in outcome.rebound
            change.keys |= outcome.earlier.keys() & variable.keys
            if name in hopeless:
                change.lose(outcome.lost[name])
            if change.deleted and change.before is ABSENT:
                del self.changes[name]
        self.weigh(snapshot.reader, names, outcome.alive.union(*now.reached.values()))
        self._fit()

    def weigh(self, reader: Reader, names: list[str], alive: set[int]) -> None:
        """Count what is kept only for undo, and what a frame will have to copy because undo shares it."""
        states = {key: earlier.state for key, earlier in self.earlier.items()}
        free_of_charge, effort = alive - states.keys(), THOROUGH
        for change in (self.changes[name] for name in names if name in self.changes):
            roots = [change.before, *(states[key].obj for key in change.keys & states.keys())]
            graph = walk(reader, roots, effort if effort.objects > GLANCE.objects else GLANCE, states, free_of_charge)
            change.sizes, effort = graph.sizes, effort.less(graph)
        self._recount()

    def _recount(self) -> None:
        kept = [change for change in self.changes.values() if not change.lost]
        wanted = set[int]().union(*(change.keys for change in kept))
        self.earlier = {key: earlier for key, earlier in self.earlier.items() if key in wanted}
        self.held = sum({key: size for change in kept for key, size in change.sizes.items()}.values())

    def _fit(self) -> None:
        """Older turns give way, but not to something that would not fit even then."""
        budget = self.scope.budget
        self._shed(budget.limit())
        budget.settle()
        self._shed(budget.limit() - (budget.held() - self.held))

    def _shed(self, room: int) -> None:
        if self.held <= room:
            return
        for change in sorted(self.changes.values(), key=lambda change: -sum(change.sizes.values())):
            if self.held > room and not change.lost and change.before is not ABSENT:
                change.lose("did not fit in undo's memory")
                self._recount()


def _is_as_left(variable: Variable, after: Mark, as_before: Marker) -> bool:
    """Whether the step found the variable as the step before had left it."""
    if variable.mark and variable.mark.effort == after.effort:
        return variable.mark.checksum == after.checksum
    return variable.value is not NOT_KEPT and as_before.matches(variable.value, after)
