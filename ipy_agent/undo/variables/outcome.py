"""What a step did, found by comparing the variables with their snapshot."""

from __future__ import annotations

import types
from dataclasses import dataclass, field

from ipy_agent.undo.variables.marks import Marker
from ipy_agent.undo.variables.opaque import FILE, ITERATOR
from ipy_agent.undo.variables.snapshot import ABSENT, NOT_KEPT, Snapshot, Variable
from ipy_agent.undo.variables.state import State

_CONTAINER_MUTATORS = {"append", "extend", "insert", "update", "setdefault", "pop", "remove", "clear"}


@dataclass(frozen=True)
class Doubt:
    sentence: str
    likely: bool  # enough to be worth a word at the end of the turn


@dataclass
class Outcome:
    earlier: dict[int, State] = field(default_factory=dict)  # of the objects that changed and can be restored
    rebound: set[str] = field(default_factory=set)  # also bound and deleted
    in_place: set[str] = field(default_factory=set)
    lost: dict[str, str] = field(default_factory=dict)  # changed for good, and why
    doubts: dict[str, Doubt] = field(default_factory=dict)
    alive: set[int] = field(default_factory=set)  # keys of objects that the unchanged variables hold


def compare(snapshot: Snapshot) -> Outcome:
    outcome = Outcome()
    spoiled: set[int] = set()
    moved: dict[int, str] = {}
    for key, old in snapshot.states.items():
        try:
            now = snapshot.reader.outline(old.obj, old.length)
            if old.data is not None and not old.copied:
                if old.part.digest(now, whole=False) != snapshot.samples[key]:
                    spoiled.add(key)
            elif old.copied and not old.part.same_data(old, now):
                outcome.earlier[key] = old
            if not old.same_outline(now):
                if old.part.noun:
                    moved[key] = old.part.noun
                else:
                    outcome.earlier[key] = old
        except Exception:
            spoiled.add(key)

    as_before = Marker(snapshot.reader, outcome.earlier)
    for name, variable in snapshot.variables.items():
        now_bound = snapshot.value(name)
        if id(now_bound) != variable.identity:
            outcome.rebound.add(name)
        if variable.mark:
            _compare_watched(name, variable, snapshot, as_before, outcome)
        elif not variable.keys.isdisjoint(spoiled):
            outcome.lost[name] = "was written to through its underlying array"
        elif not outcome.earlier.keys().isdisjoint(variable.keys):
            outcome.in_place.add(name)
        elif name not in outcome.rebound:
            outcome.alive |= variable.keys
        if noun := next((noun for key, noun in moved.items() if key in variable.keys), ""):
            outcome.doubts[name] = Doubt(f"`{name}` is or holds {noun}, and what was done to that stays.", True)
        elif variable.noun and snapshot.touches(name):
            likely = snapshot.hint.writes or variable.noun in (ITERATOR.noun, FILE.noun)
            sentence = f"`{name}` is or holds {variable.noun}, and whatever was done to that stays."
            outcome.doubts.setdefault(name, Doubt(sentence, likely))
    for use in snapshot.uses:
        changes = use.how == "writes" or (not use.direct and use.method in _CONTAINER_MUTATORS)
        if changes and issubclass(type(snapshot.value(use.name)), types.ModuleType):
            outcome.doubts[f"module {use.name}"] = Doubt(f"What was set in the module `{use.name}` stays.", True)
    known = snapshot.variables.keys() | snapshot.other_names
    outcome.rebound |= {name for name in snapshot.scope.names() if name not in known} & snapshot.scope.namespace.keys()
    return outcome


def _compare_watched(name: str, variable: Variable, snapshot: Snapshot, as_before: Marker, outcome: Outcome) -> None:
    assert variable.mark
    obj = variable.value
    if obj is NOT_KEPT:
        obj = ABSENT if name in outcome.rebound else snapshot.value(name)
    if obj is ABSENT or not as_before.matches(obj, variable.mark):
        outcome.lost[name] = variable.why_watched
    elif not variable.mark.exact and snapshot.touches(name):
        sentence = f"`{name}` {variable.why_watched}, so any change to it in place stays."
        outcome.doubts[name] = Doubt(sentence, likely=snapshot.hint.writes)
