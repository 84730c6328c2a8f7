"""The variables as they are before a step. `comparison.py` then finds what the step did to them.

What the code may change is *protected*: the state of every object in it is saved. What does not fit is only
*watched*, by a fingerprint, so that a change can be named. Code that is not plain also gets a glance at the rest.

A *key* is the id of an object whose state is saved. A *label* is a variable's name, or words for what has none.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ipy_agent import data
from ipy_agent.core.introspection import ABSENT, class_attribute
from ipy_agent.core.text import size
from ipy_agent.kernel.effects import Effects
from ipy_agent.undo.variables import savers
from ipy_agent.undo.variables.graph import GLANCE, THOROUGH, UNKNOWN, Effort, Fingerprint, Graph, Walker, saver_of
from ipy_agent.undo.variables.library_savers import Array, Buffered, Frame, owner_of
from ipy_agent.undo.variables.reach import Reach, other_workers, written_by
from ipy_agent.undo.variables.savers import State, Weak, strong

NOT_KEPT: Any = object()
TOO_MANY = f"holds more than undo follows in a step ({THOROUGH.objects:,} objects, {THOROUGH.items:,} items)"
LET_GO = "held something open, such as a file or a cursor, which had to be let go"
SPARE_BYTES = 8_000_000  # copied just in case: variables that the code does not name, and copy-on-write frames
SPARE_OBJECTS = 10_000  # looked at, in all the variables that the code does not name
ALWAYS_FITS = 100_000  # bytes


@dataclass
class Watched:
    """One variable before the step."""

    identity: int  # the id of its value
    value: Any = NOT_KEPT  # a `Weak` if it holds something open
    keys: set[int] = field(default_factory=set)  # of the objects in it, if it is protected
    why_not: str = ""  # why it is not protected
    effort: Effort | None = None  # for its fingerprint, if it has one
    fingerprint: Fingerprint = UNKNOWN
    noun: str = ""  # for the first thing in it that can change unseen, such as "an iterator"
    outline: data.Outline | None = None

    def is_value(self, obj: object) -> bool:
        """An id may pass to a new object, unless the old one is held."""
        return id(obj) == self.identity and (self.value is NOT_KEPT or strong(self.value) is obj)


class Snapshot:
    def __init__(
        self,
        effects: Effects,
        namespace: dict[str, Any],
        variables: dict[str, Any],
        extra: Mapping[str, object],
        room_for: Callable[[int], bool],
    ) -> None:
        """`extra` is what the code sees besides the variables. `room_for` says whether so many bytes may be kept."""
        self.effects, self.namespace, self._room_for = effects, namespace, room_for
        self.names = set(variables)
        self.watched: dict[str, Watched] = {}  # by label
        self.states: dict[int, State] = {}  # by key
        self.samples: dict[int, int] = {}  # checksums of the memory that is left to copy-on-write, by key
        self._bytes_taken = 0

        workers = other_workers(namespace, tasks=effects.awaits)
        self.others_may_run = bool(workers) or effects.awaits
        self.written_by_others = written_by(workers, variables, namespace) if workers else set()

        # The walkers refer to all that they have seen, so they must not outlive this call.
        walker, glance = Walker(namespace, THOROUGH), Walker(namespace, GLANCE)
        borrowed = _borrowed(effects, extra)
        effects.deep |= borrowed.keys()
        reach = Reach(effects, variables | borrowed, walker)
        self.named = reach.graphs.keys() | effects.shallow | effects.binds  # what the code may change
        self.written = effects.written()  # what it visibly changes
        self._nameless = {label: root for label, root in reach.roots.items() if label not in variables}

        # What is visibly written to has the first claim on the room.
        for label in sorted(self.named & reach.roots.keys(), key=lambda label: (label not in self.written, label)):
            self._take(label, reach.roots[label], reach.graphs.get(label), walker, glance)
        if not effects.plain or any(watched.effort for watched in self.watched.values()):
            self._glance_at({label: root for label, root in reach.roots.items() if label not in self.watched}, glance)
        for label, watched in self.watched.items():
            if watched.effort:
                marker = walker if watched.effort is THOROUGH else glance
                watched.fingerprint = self.fingerprint(reach.roots[label], marker)
        self._keep_contents(reach.roots, walker, glance)
        self._let_go_of_open_things()

    def value(self, label: str) -> Any:
        """What the label stands for now."""
        return self._nameless.get(label, self.namespace.get(label, ABSENT))

    def fingerprint(self, obj: object, walker: Walker) -> Fingerprint:
        """It leaves out what `obj` shares with a protected variable, since a change to that can be undone."""
        return walker.walk([obj], marking=True, skipping=self.states).fingerprint

    def _take(self, label: str, obj: Any, deep: Graph | None, walker: Walker, glance: Walker) -> None:
        """Protect a variable that the code may change, or else watch it. `deep` is given if anything inside may."""
        watched = self.watched[label] = Watched(id(obj))
        # `held` is what keeping the variable would keep alive, and `changeable` what may change in place.
        held = deep or (glance.walk([obj]) if label in self.effects.binds else Graph())
        changeable = deep
        if deep is None and label in self.effects.shallow:
            state = walker.state(obj)
            changeable = Graph({id(obj): state}, complete=state.stride == 1)
        top = held.states.get(id(obj))

        self._keep_value(label, obj, held)
        if changeable:
            watched.noun = _first_opaque(changeable, obj)
            if not watched.why_not and not changeable.complete:
                watched.why_not, watched.effort = TOO_MANY, GLANCE
            elif watched.why_not:
                watched.effort = THOROUGH if label in self.written else GLANCE
            else:
                self._protect(watched, changeable)
        elif watched.value is NOT_KEPT:
            watched.effort = GLANCE  # A new value may get the id of this one, once it is freed.
        if label.isidentifier():
            is_opaque = bool(top and top.saver.noun)
            watched.outline = data.outline(obj, holding=watched.value is obj and not is_opaque)

    def _keep_value(self, label: str, obj: Any, held: Graph) -> None:
        """Refer to the value, unless that would change what the step does or take too much memory."""
        watched, top = self.watched[label], held.states.get(id(obj))
        needed = held.size - sum(self.states[key].size for key in held.states.keys() & self.states.keys())
        if self._may_be_resized(label, obj, held):
            watched.why_not = "was resized"
        elif label in self.effects.binds and top and (top.saver.is_open(obj) or open_things(held)):
            watched.why_not, watched.value = LET_GO, _weakly(obj)
        elif needed > ALWAYS_FITS and not self._room_for(self._bytes_taken + needed):
            watched.why_not = f"is too large for undo's memory ({size(held.size)})"
        else:
            watched.value = obj
            self._bytes_taken += needed

    def _may_be_resized(self, label: str, obj: Any, held: Graph) -> bool:
        """Whether the code resizes this array under any name, or an array inside this variable."""
        if any(is_resized(self.effects, name, obj) and self.value(name) is obj for name in self.written):
            return True
        resizes_a_part = any(
            use.name == label and use.method == "resize" and not use.direct for use in self.effects.uses
        )
        return resizes_a_part and any(isinstance(state.saver, Array) for state in held.states.values())

    def _protect(self, watched: Watched, graph: Graph) -> None:
        """An object that is saved already keeps the state that it has."""
        if len(graph.states) > len(self.states):  # The quicker way round for a large graph.
            self.states = graph.states | self.states
        else:
            self.states.update((key, graph.states[key]) for key in graph.states.keys() - self.states.keys())
        watched.keys = set(graph.states)

    def _glance_at(self, others: dict[str, Any], glance: Walker) -> None:
        """A callback may change what no code in sight names. The newest variables come first, and modules last."""
        objects_left, bytes_left = SPARE_OBJECTS, SPARE_BYTES
        modules_first = sorted(others.items(), key=lambda item: item[0] not in self._nameless)
        for label, obj in reversed(modules_first):
            watched = self.watched[label] = Watched(id(obj), obj, why_not="was changed by code that does not name it")
            if objects_left <= 0:
                continue
            graph = glance.walk([obj])
            objects_left -= len(graph.states)
            if graph.complete and graph.size <= bytes_left:
                bytes_left -= graph.size
                watched.why_not = ""
                self._protect(watched, graph)
            else:
                watched.effort = GLANCE

    def _keep_contents(self, roots: dict[str, Any], walker: Walker, glance: Walker) -> None:
        """Copy the memory of arrays, except where pandas can be relied on to copy before it writes."""
        buffers = {key: state for key, state in self.states.items() if state.size and isinstance(state.saver, Buffered)}
        may_bypass_pandas = self.effects.anything or (self.effects.raw and self.effects.writes)
        if not may_bypass_pandas and sum(state.size for state in buffers.values()) > SPARE_BYTES:
            for key in self._shield_frames(buffers, roots, walker, glance):
                self.samples[key] = buffers[key].saver.checksum(buffers[key], whole=False)
        for key in buffers.keys() - self.samples.keys():
            buffers[key].saver.keep(buffers[key])

    def _shield_frames(
        self, buffers: dict[int, State], roots: dict[str, Any], walker: Walker, glance: Walker
    ) -> set[int]:
        """Have pandas copy the columns that it writes to. Returns the keys of the arrays that are safe that way."""
        frames = [(state, state.saver) for state in self.states.values() if isinstance(state.saver, Frame)]
        if not frames:
            return set()
        # A write to a frame over the user's own array must reach that array, so such a frame gets no shield.
        named = [root for label, root in roots.items() if label in self.named]
        exposed = {id(owner_of(root)) for root in roots.values()}
        exposed.update(walker.walk(named, past_frames=False).states)
        exposed.update(key for root in roots.values() for key in glance.walk([root], past_frames=False).states)
        shielded: set[int] = set()
        for frame, saver in frames:
            columns = _memory_in(frame.items, self.states) & buffers.keys()
            if exposed.isdisjoint(columns) and saver.shield(frame):
                shielded |= columns
            else:
                exposed |= columns
        return shielded - exposed

    def _let_go_of_open_things(self) -> None:
        """Refer to files and the like only weakly, so that they close when the step drops them."""
        opaque = ((key, state) for key, state in self.states.items() if state.saver.noun)
        found = {key: _weakly(state.obj) for key, state in opaque if state.saver.is_open(state.obj)}
        if not (weak := {key: reference for key, reference in found.items() if reference is not NOT_KEPT}):
            return
        for key, state in self.states.items():
            if key in weak:
                state.obj, state.leads_to = weak[key], ()
            state.items = tuple(weak.get(id(part), part) for part in state.items)
            state.attributes = tuple(weak.get(id(part), part) for part in state.attributes)
        for watched in self.watched.values():
            watched.value = weak.get(id(watched.value), watched.value)


def is_resized(effects: Effects, name: str, obj: object) -> bool:
    """numpy refuses to resize an array to which anything else refers, so we must not."""
    is_array = type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None)
    return is_array and any(use.name == name and use.method == "resize" and use.direct for use in effects.uses)


def open_things(graph: Graph) -> set[int]:
    """The keys of what must not outlive the user's own references to it: what is open, or has a `__del__`."""
    suspects = {
        saver
        for saver in {state.saver for state in graph.states.values()}
        if isinstance(saver, savers.File | savers.Connection | savers.Iterator)
        or class_attribute(saver.cls, "__del__") is not ABSENT
    }
    if not suspects:
        return set()
    found = ((key, state.saver, strong(state.obj)) for key, state in graph.states.items() if state.saver in suspects)
    return {key for key, saver, obj in found if obj is not ABSENT and (not saver.noun or saver.is_open(obj))}


def _borrowed(effects: Effects, extra: Mapping[str, object]) -> dict[str, object]:
    """By label, what `run_python` has bound and may now change, since it may be part of a variable."""
    return {
        f"what `{name}` stood for at {id(value):#x}": value
        for name, value in extra.items()
        if effects.may_change(name) or not effects.plain
        if (saver := saver_of(type(value))) and not saver.noun
    }


def _first_opaque(graph: Graph, top: object) -> str:
    """Nothing more can happen to a closed file, and nearly any object may hold a logger or a lock."""
    for state in (state for state in graph.states.values() if state.saver.noun):
        is_closed = isinstance(state.saver, savers.File) and state.saver.is_closed(state.obj)
        if not is_closed and (state.obj is top or not isinstance(state.saver, savers.Fixture)):
            return state.saver.noun
    return ""


def _weakly(obj: object) -> Any:
    try:
        return Weak(obj)
    except TypeError:
        return NOT_KEPT


def _memory_in(parts: tuple[Any, ...], states: dict[int, State]) -> set[int]:
    """The keys of the arrays that make up columns, but not of what their cells hold."""
    found: set[int] = set()
    waiting = list(parts)
    while waiting:
        key = id(owner_of(waiting.pop()))
        if key in states and key not in found:
            found.add(key)
            waiting += states[key].items + states[key].attributes
    return found
