"""The variables before a step, and what the step turns out to have done to them.

What the code may change is *protected*: the state of everything in it is saved. What does not fit is only
*watched*, by a fingerprint, so that a change can be named. Code that is not plain also gets a glance at the rest.
"""

from __future__ import annotations

import re
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ipy_agent import data
from ipy_agent.core.static import ABSENT, class_attribute
from ipy_agent.core.text import size
from ipy_agent.kernel.analysis.effects import Effects
from ipy_agent.undo.variables import savers
from ipy_agent.undo.variables.graph import GLANCE, THOROUGH, Effort, Fingerprint, Graph, Walker, saver_of
from ipy_agent.undo.variables.library_savers import Array, Buffered, Frame, owner_of
from ipy_agent.undo.variables.reach import Reach, other_workers, written_by
from ipy_agent.undo.variables.savers import State, Weak, strong

NOT_KEPT: Any = object()
TOO_MANY = f"holds more than undo follows in a step ({THOROUGH.objects:,} objects, {THOROUGH.items:,} items)"
LET_GO = "held something open, such as a file or a cursor, which had to be let go"
SPARE_BYTES = 8_000_000  # copied just in case: variables that the code does not name, and copy-on-write frames
SPARE_OBJECTS = 10_000  # looked at, in all the variables that the code does not name
ALWAYS_FITS = 100_000  # bytes
_SETTINGS = re.compile(r"options|rcParams|environ|path|getcontext|filters")  # These have a record of their own.


@dataclass
class Watched:
    identity: int
    value: Any = NOT_KEPT
    keys: set[int] = field(default_factory=set)  # of its states
    why_not: str = ""  # set unless it is protected
    mark: tuple[Effort, Fingerprint] | None = None
    noun: str = ""  # for the first thing in it that can change unseen
    outline: data.Outline | None = None


@dataclass
class Found:
    """What the step did to one variable."""

    before: Any  # what the name was bound to
    rebound: bool = False
    keys: set[int] = field(default_factory=set)  # of the objects in it that changed in place
    lost: str = ""  # why it cannot be restored
    uncertain: bool = False  # another thread may have done it


@dataclass(frozen=True)
class Doubt:
    sentence: str
    likely: bool  # that something changed


@dataclass
class Outcome:
    now: Walker
    earlier: dict[int, State] = field(default_factory=dict)  # of the objects that changed and can be restored
    found: dict[str, Found] = field(default_factory=dict)
    doubts: dict[str, Doubt] = field(default_factory=dict)


def is_resized(effects: Effects, name: str, obj: object) -> bool:
    """numpy refuses to resize an array to which anything else refers, so we must not."""
    is_array = type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None)
    return is_array and any(use.name == name and use.method == "resize" and use.direct for use in effects.uses)


def open_things(graph: Graph) -> set[int]:
    """The keys of what must not outlive the user's own references to it."""
    kinds = (savers.File, savers.Connection, savers.Iterator)
    distinct = {state.saver for state in graph.states.values()}
    closing = {saver for saver in distinct if class_attribute(saver.cls, "__del__") is not ABSENT}
    if not (suspects := closing | {saver for saver in distinct if isinstance(saver, kinds)}):
        return set()
    found = ((key, state.saver, strong(state.obj)) for key, state in graph.states.items() if state.saver in suspects)
    return {key for key, saver, obj in found if obj is not ABSENT and (not saver.noun or saver.is_open(obj))}


def weakly(obj: object) -> Any:
    try:
        return Weak(obj)
    except TypeError:
        return NOT_KEPT


class Snapshot:
    def __init__(
        self,
        effects: Effects,
        namespace: dict[str, Any],
        variables: Callable[[], dict[str, Any]],
        extra: Mapping[str, object],
        room_for: Callable[[int], bool],
    ) -> None:
        """`extra` is what the code sees besides the variables."""
        self.effects, self._namespace, self._variables, self._room_for = effects, namespace, variables, room_for
        self.watched: dict[str, Watched] = {}
        self.states: dict[int, State] = {}
        self._samples: dict[int, int] = {}  # checksums of the memory that copy-on-write protects
        self._taken = 0
        own = variables()
        self._names, workers = set(own), other_workers(namespace, tasks=effects.awaits)
        self._not_alone = bool(workers) or effects.awaits
        self._theirs = written_by(workers, own, namespace) if workers else set()

        # What run_python has bound may be part of a variable.
        changed = {name: value for name, value in extra.items() if effects.may_change(name) or not effects.plain}
        borrowed = {
            f"what `{name}` stood for at {id(value):#x}": value
            for name, value in changed.items()
            if (saver := saver_of(type(value))) and not saver.noun
        }
        effects.deep |= borrowed.keys()
        walker, glance = Walker(namespace, THOROUGH), Walker(namespace, GLANCE)
        reach = Reach(effects, own | borrowed, walker)
        self._named = reach.graphs.keys() | effects.shallow | effects.binds
        self._written = effects.written()
        self.nameless = {label: root for label, root in reach.roots.items() if label not in own}
        for name in sorted(self._named & reach.roots.keys(), key=lambda name: (name not in self._written, name)):
            self._take(name, reach.roots[name], reach.graphs.get(name), walker, glance)
        if not effects.plain or any(watched.mark for watched in self.watched.values()):
            self._glance_at({label: root for label, root in reach.roots.items() if label not in self.watched}, glance)
        self._keep_contents(reach.roots, walker, glance)
        self._let_go_of_open_things()

    def value(self, label: str) -> Any:
        return self.nameless.get(label, self._namespace.get(label, ABSENT))

    def _take(self, name: str, obj: Any, graph: Graph | None, walker: Walker, glance: Walker) -> None:
        """`graph` is given if the code may change anything inside."""
        effects, watched = self.effects, self.watched.setdefault(name, Watched(id(obj)))
        whole = graph or (glance.walk([obj]) if name in effects.binds else Graph())
        needed = whole.size - sum(self.states[key].size for key in whole.states.keys() & self.states.keys())
        top = whole.states.get(id(obj))
        if graph is None and name in effects.shallow:
            state = walker.state(obj)
            graph = Graph({id(obj): state}, complete=state.stride == 1)
        if any(is_resized(effects, other, obj) and self.value(other) is obj for other in self._written):
            watched.why_not = "was resized"
        elif name in effects.binds and top and (top.saver.is_open(obj) or open_things(whole)):
            watched.why_not = LET_GO
            watched.value = weakly(obj)
        elif needed > ALWAYS_FITS and not self._room_for(self._taken + needed):
            watched.why_not = f"is too large for undo's memory ({size(whole.size)})"
        else:
            self._taken += needed
            watched.value = obj
            if graph and not graph.complete:
                watched.why_not = TOO_MANY
            elif graph:
                self._protect(watched, graph)
        if graph:
            nouns = (state.saver for state in graph.states.values() if state.saver.noun)
            watched.noun = next((saver.noun for saver in nouns if not isinstance(saver, savers.Fixture)), "")
            watched.noun = watched.noun or (top.saver.noun if top else "")
        if graph and watched.why_not:
            effort = THOROUGH if name in self._written and watched.why_not != TOO_MANY else GLANCE
            marker = walker if effort is THOROUGH else glance
            watched.mark = (effort, marker.walk([obj], marking=True).fingerprint)
        if name.isidentifier():
            watched.outline = data.outline(obj, holding=watched.value is obj and not (top and top.saver.noun))

    def _protect(self, watched: Watched, graph: Graph) -> None:
        self.states = graph.states | self.states if len(graph.states) > len(self.states) else self.states
        for key in graph.states.keys() - self.states.keys():
            self.states[key] = graph.states[key]
        watched.keys = set(graph.states)

    def _glance_at(self, others: dict[str, Any], glance: Walker) -> None:
        """A callback may change what no code in sight names."""
        objects, spare = SPARE_OBJECTS, SPARE_BYTES
        for label, obj in reversed(others.items()):
            watched = self.watched[label] = Watched(id(obj), obj, why_not="was changed by code that does not name it")
            if objects > 0:
                graph = glance.walk([obj])
                objects -= len(graph.states)
                if graph.complete and graph.size <= spare:
                    spare, watched.why_not = spare - graph.size, ""
                    self._protect(watched, graph)
                else:
                    watched.mark = (GLANCE, glance.walk([obj], marking=True).fingerprint)

    def _keep_contents(self, roots: dict[str, Any], walker: Walker, glance: Walker) -> None:
        """Copy the memory of arrays, except where pandas can be relied on to copy before it writes."""
        buffers = {key: state for key, state in self.states.items() if state.size and isinstance(state.saver, Buffered)}
        frames = [state for state in self.states.values() if isinstance(state.saver, Frame)]
        sure = not (self.effects.raw and self.effects.writes) and not self.effects.anything
        if sure and frames and sum(state.size for state in buffers.values()) > SPARE_BYTES:
            # A write to a frame over the user's own array must reach that array.
            named = [root for label, root in roots.items() if label in self._named]
            exposed = {id(owner_of(root)) for root in roots.values()}
            exposed.update(walker.walk(named, past_frames=False).states)
            exposed.update(key for root in roots.values() for key in glance.walk([root], past_frames=False).states)
            for frame in frames:
                columns = _memory_in(frame.items, self.states) & buffers.keys()
                if isinstance(frame.saver, Frame) and exposed.isdisjoint(columns) and frame.saver.shield(frame):
                    self._samples |= {key: buffers[key].saver.checksum(buffers[key], whole=False) for key in columns}
                else:
                    exposed |= columns
            self._samples = {key: sample for key, sample in self._samples.items() if key not in exposed}
        for key in buffers.keys() - self._samples.keys():
            buffers[key].saver.keep(buffers[key])

    def _let_go_of_open_things(self) -> None:
        opaque = ((key, state) for key, state in self.states.items() if state.saver.noun)
        found = {key: weakly(state.obj) for key, state in opaque if state.saver.is_open(state.obj)}
        if not (weak := {key: reference for key, reference in found.items() if reference is not NOT_KEPT}):
            return
        for key, state in self.states.items():
            if key in weak:
                state.obj, state.leads_to = weak[key], ()
            state.items, state.attributes = (
                tuple(weak.get(id(part), part) for part in parts) for parts in (state.items, state.attributes)
            )
        for watched in self.watched.values():
            watched.value = weak.get(id(watched.value), watched.value)

    def compare(self) -> Outcome:
        outcome = Outcome(Walker(self._namespace, THOROUGH))
        spoiled, moved = self._compare_states(outcome)
        theirs = self._theirs - self._written
        for name in theirs & self.watched.keys():
            for key in self.watched[name].keys:
                outcome.earlier.pop(key, None)
        agents = {
            key
            for name in self._named & self.watched.keys()
            for key in self.watched[name].keys & outcome.earlier.keys()
        }
        own = self._variables()
        for name in (
            own.keys() - self._names if not self.effects.plain else (self.effects.binds - self._names) & own.keys()
        ):
            self.watched[name] = Watched(id(ABSENT), ABSENT)
        for name, watched in self.watched.items():
            found = Found(
                watched.value, id(self.value(name)) != watched.identity, watched.keys & outcome.earlier.keys()
            )
            if not watched.keys.isdisjoint(spoiled):
                found.lost = "was written to in a way that undo does not follow"
            elif self._has_changed(watched, name, outcome) or (found.rebound and strong(watched.value) is NOT_KEPT):
                found.lost = watched.why_not
            elif (found.rebound and watched.identity != id(ABSENT) and strong(watched.value) is ABSENT) or any(
                strong(part) is ABSENT for key in found.keys for part in _weak_parts(outcome.earlier[key])
            ):
                found.lost = LET_GO
            if name not in theirs and (found.rebound or found.keys or found.lost):
                unexplained = name not in self._named and (found.rebound or bool(found.lost or found.keys - agents))
                found.uncertain = name in self._theirs or (
                    unexplained and self._not_alone and not self.effects.anything
                )
                outcome.found[name] = found
            elif doubt := self._doubt(name, watched, moved):
                outcome.doubts[name] = doubt
            if found.keys and not found.lost and (doubt := self._doubt(name, watched, moved)):
                outcome.doubts[name] = doubt
        if outcome.earlier:
            self._find_holders({name: own[name] for name in own.keys() - self.watched.keys() - theirs}, outcome)
        return outcome

    def _compare_states(self, outcome: Outcome) -> tuple[set[int], set[int]]:
        """The keys of the objects that changed past restoring, and of the opaque ones that were seen to change."""
        spoiled, moved = set(), set()
        for key, old in self.states.items():
            if (obj := strong(old.obj)) is ABSENT:
                continue
            try:
                now = outcome.now.state(obj)
                if key in self._samples and old.saver.checksum(now, whole=False) != self._samples[key]:
                    spoiled.add(key)
                elif old.saver.was_written(old) or not old.same(now):
                    if old.saver.noun:
                        moved.add(key)
                    else:
                        outcome.earlier[key] = old
            except Exception:
                spoiled.add(key)
        return spoiled, moved

    def _has_changed(self, watched: Watched, name: str, outcome: Outcome) -> bool:
        """Of a variable that is only watched."""
        obj = self.value(name) if watched.value is NOT_KEPT else strong(watched.value)
        if not watched.mark or id(obj) != watched.identity:
            return False
        effort, before = watched.mark
        walker = outcome.now if effort is THOROUGH else Walker(self._namespace, GLANCE)
        return walker.walk([obj], marking=True).fingerprint != before

    def _doubt(self, name: str, watched: Watched, moved: set[int]) -> Doubt | None:
        if name in self._theirs:
            return None
        uses = [use for use in self.effects.uses if use.name == name and use.how != "binds"]
        plainly = any(use.at_once and use.how != "advances" for use in uses)
        if nouns := [self.states[key].saver.noun for key in moved & watched.keys]:
            return Doubt(f"`{name}` is or holds {nouns[0]}, and what was done to that stays.", likely=True)
        if name not in self._named or not name.isidentifier():
            return None
        if watched.noun:
            likely = plainly or watched.noun in (savers.Iterator.noun, savers.File.noun)
            return Doubt(f"`{name}` is or holds {watched.noun}, and whatever was done to that stays.", likely)
        if watched.mark and not watched.mark[1].exact:
            likely = any(use.how == "writes" for use in uses)
            return Doubt(f"`{name}` {watched.why_not}, so any change to it in place stays.", likely)
        is_library = type(watched.value) is types.ModuleType and not savers.is_users_module(watched.value)
        is_setting = any(map(_SETTINGS.fullmatch, self.effects.words))
        if is_library and not is_setting and any(use.how == "writes" and use.at_once for use in uses):
            return Doubt(f"What was set in the module `{name}` stays.", likely=True)
        return None

    def _find_holders(self, others: dict[str, Any], outcome: Outcome) -> None:
        """Aliases of what changed, and containers that hold it."""
        glance, objects = Walker(self._namespace, GLANCE), SPARE_OBJECTS
        for name, obj in others.items():
            reached = glance.walk([obj]).states.keys() if objects > 0 else {id(obj), id(owner_of(obj))}
            objects -= len(reached)
            if keys := reached & outcome.earlier.keys():
                is_uncertain = any(found.uncertain and found.keys & keys for found in outcome.found.values())
                outcome.found[name] = Found(obj, keys=keys, uncertain=is_uncertain)

    def changes(self, outcome: Outcome) -> list[data.Change]:
        """For the user and the model alike."""
        inside = {key for key, state in outcome.earlier.items() if not isinstance(state.saver, Frame)}

        def was_written(column: Any) -> bool:
            if not inside:
                return False
            array = getattr(column, "_ndarray", column)
            owner = outcome.earlier.get(id(owner_of(array)))
            if owner and isinstance(owner.saver, Array) and owner.saver.overwrote(owner, array):
                return True
            return not (inside - {id(owner_of(array))}).isdisjoint(outcome.now.walk([column]).states)

        changes = []
        for name in (
            name for name in [*self._namespace, *self._names - self._namespace.keys()] if name in outcome.found
        ):
            found, value = outcome.found[name], self.value(name)
            outline = self.watched[name].outline if name in self.watched else None
            same = (other.outline for other in self.watched.values() if other.identity == id(found.before))
            if found.before is ABSENT:
                changes.append(data.Change(name, None, data.fact_of(value)))
            elif value is ABSENT:
                changes.append(data.Change(name, (outline or data.outline(found.before)).fact, None))
            else:
                outline = outline or next(filter(None, same), None) or data.outline(found.before)
                in_place = bool(found.keys or (found.lost and not found.rebound))
                if found.lost:
                    outline = data.Outline(outline.fact)
                changes.append(data.change_of(name, outline, value, in_place, was_written))
        return changes


def _weak_parts(state: State) -> list[Any]:
    return [part for part in state.items + state.attributes if type(part) is Weak]


def _memory_in(parts: tuple[Any, ...], states: dict[int, State]) -> set[int]:
    """The keys of the arrays that make up columns, but not of what their cells hold."""
    found: set[int] = set()
    waiting = list(parts)
    while waiting:
        if (state := states.get(key := id(owner_of(waiting.pop())))) and key not in found:
            found.add(key)
            waiting += state.items + state.attributes
    return found
