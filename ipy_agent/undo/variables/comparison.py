"""What a step did to the variables: its snapshot, compared with how they are now."""

from __future__ import annotations

import re
import types
from dataclasses import dataclass, field
from typing import Any

from ipy_agent import data
from ipy_agent.core.introspection import ABSENT
from ipy_agent.undo.variables import savers
from ipy_agent.undo.variables.graph import GLANCE, THOROUGH, Walker
from ipy_agent.undo.variables.library_savers import Array, Frame, owner_of, sharing_memory
from ipy_agent.undo.variables.savers import State, strong
from ipy_agent.undo.variables.snapshot import LET_GO, NOT_KEPT, SPARE_OBJECTS, Snapshot, Watched

_SETTINGS = re.compile(r"options|rcParams|environ|path|getcontext|filters")  # These have a record of their own.


@dataclass
class Found:
    """What the step did to one variable."""

    before: Any  # what the name was bound to
    rebound: bool = False
    keys: set[int] = field(default_factory=set)  # of the objects in it that changed in place
    lost: str = ""  # why it cannot be restored
    uncertain: bool = False  # another thread may have done it

    @property
    def changed(self) -> bool:
        return self.rebound or bool(self.keys or self.lost)


@dataclass(frozen=True)
class Doubt:
    """The step may have changed a variable in a way that undo can neither see nor take back."""

    sentence: str
    likely: bool  # that something changed


class Comparison:
    def __init__(self, snapshot: Snapshot, variables: dict[str, Any]) -> None:
        self.snapshot = snapshot
        self.now = Walker(snapshot.namespace, THOROUGH)
        self.earlier: dict[int, State] = {}  # of the objects that changed and can be restored, by key
        self.found: dict[str, Found] = {}  # by label
        self.doubts: dict[str, Doubt] = {}  # by label
        self._spoiled: set[int] = set()  # the keys of the objects that changed past restoring
        self._moved: set[int] = set()  # the keys of the opaque ones that were seen to change

        self._compare_states()
        not_ours = snapshot.written_by_others - snapshot.written
        for key in self._changed_keys_in(not_ours):
            del self.earlier[key]
        self._explained = self._changed_keys_in(snapshot.named)  # The step's own code accounts for these.
        self._explained |= sharing_memory(self.earlier, self._explained)
        for label, watched in (snapshot.watched | self._created(variables)).items():
            if label not in not_ours:
                self._compare_variable(label, watched)
        if self.earlier:
            settled = {label for label, watched in snapshot.watched.items() if not watched.effort}
            unchecked = variables.keys() - settled - self.found.keys() - not_ours
            self._find_holders({name: variables[name] for name in unchecked})

    def _compare_states(self) -> None:
        samples = self.snapshot.samples
        for key, old in self.snapshot.states.items():
            if (obj := strong(old.obj)) is ABSENT:
                continue
            try:
                now = self.now.state(obj)
                if key in samples and old.saver.checksum(now, whole=False) != samples[key]:
                    self._spoiled.add(key)  # Something wrote behind the back of copy-on-write.
                elif old.saver.was_written(old) or not old.same(now):
                    if old.saver.noun:
                        self._moved.add(key)
                    else:
                        self.earlier[key] = old
            except Exception:
                self._spoiled.add(key)

    def _changed_keys_in(self, labels: set[str]) -> set[int]:
        watched = self.snapshot.watched
        return {key for label in labels & watched.keys() for key in watched[label].keys & self.earlier.keys()}

    def _created(self, variables: dict[str, Any]) -> dict[str, Watched]:
        """Plain code makes only the names that it visibly binds, so any other is another thread's."""
        names, effects = variables.keys() - self.snapshot.names, self.snapshot.effects
        if effects.plain:
            names &= effects.binds
        return {name: Watched(id(ABSENT), ABSENT) for name in names}

    def _compare_variable(self, label: str, watched: Watched) -> None:
        rebound = not watched.is_value(self.snapshot.value(label))
        found = Found(watched.value, rebound, watched.keys & self.earlier.keys())
        found.lost = self._why_lost(label, watched, found)
        if found.changed:
            found.uncertain = self._may_be_anothers(label, found)
            self.found[label] = found
        # A variable that comes back may still hold something that does not, such as an iterator.
        if not found.lost and (doubt := self._doubt(label, watched)):
            self.doubts[label] = doubt

    def _why_lost(self, label: str, watched: Watched, found: Found) -> str:
        if not watched.keys.isdisjoint(self._spoiled):
            return "was written to in a way that undo does not follow"
        if self._fingerprint_differs(label, watched) or (found.rebound and watched.value is NOT_KEPT):
            return watched.why_not
        was_bound = watched.value is not ABSENT
        value_is_gone = found.rebound and was_bound and strong(watched.value) is ABSENT
        if value_is_gone or any(self.earlier[key].has_lost_a_part() for key in found.keys):
            return LET_GO
        return ""

    def _fingerprint_differs(self, label: str, watched: Watched) -> bool:
        obj = self.snapshot.value(label) if watched.value is NOT_KEPT else strong(watched.value)
        if not watched.effort or id(obj) != watched.identity:
            return False
        walker = self.now if watched.effort is THOROUGH else Walker(self.snapshot.namespace, GLANCE)
        return self.snapshot.fingerprint(obj, walker) != watched.fingerprint

    def _may_be_anothers(self, label: str, found: Found) -> bool:
        """Whether another thread or task may have made the change."""
        snapshot = self.snapshot
        if label in snapshot.written_by_others:
            return True
        if label in snapshot.named or snapshot.effects.anything or not snapshot.others_may_run:
            return False
        return found.rebound or bool(found.lost or found.keys - self._explained)

    def _doubt(self, label: str, watched: Watched) -> Doubt | None:
        snapshot = self.snapshot
        if label in snapshot.written_by_others:
            return None
        if nouns := [snapshot.states[key].saver.noun for key in self._moved & watched.keys]:
            return Doubt(f"`{label}` is or holds {nouns[0]}, and what was done to that stays.", likely=True)
        if label not in snapshot.named or not label.isidentifier():
            return None
        uses = [use for use in snapshot.effects.uses if use.name == label and use.how != "binds"]
        if watched.noun:
            is_stream = watched.noun in (savers.Iterator.noun, savers.File.noun)  # Any use moves it on.
            likely = is_stream or any(use.at_once and use.how != "advances" for use in uses)
            return Doubt(f"`{label}` is or holds {watched.noun}, and whatever was done to that stays.", likely)
        if watched.effort and not watched.fingerprint.exact:
            likely = any(use.how == "writes" for use in uses)
            return Doubt(f"`{label}` {watched.why_not}, so any change to it in place stays.", likely)
        is_library = type(watched.value) is types.ModuleType and not savers.is_users_module(watched.value)
        is_setting = any(map(_SETTINGS.fullmatch, snapshot.effects.words))
        if is_library and not is_setting and any(use.how == "writes" and use.at_once for use in uses):
            return Doubt(f"What was set in the module `{label}` stays.", likely=True)
        return None

    def _find_holders(self, others: dict[str, Any]) -> None:
        """Add the aliases of what changed, and the containers that hold it."""
        glance, objects_left = Walker(self.snapshot.namespace, GLANCE), SPARE_OBJECTS
        for name, obj in others.items():
            reached = glance.walk([obj]).states.keys() if objects_left > 0 else {id(obj), id(owner_of(obj))}
            objects_left -= len(reached)
            if keys := reached & self.earlier.keys():
                is_uncertain = any(found.uncertain and found.keys & keys for found in self.found.values())
                self.found[name] = Found(obj, keys=keys, uncertain=is_uncertain)

    def changes(self) -> list[data.Change]:
        """For the user and the model alike: in the order of the variables, and then the deleted ones."""
        namespace = self.snapshot.namespace
        names = [*namespace, *self.snapshot.names - namespace.keys()]
        below_frames = {key for key, state in self.earlier.items() if not isinstance(state.saver, Frame)}
        return [self._change(name, below_frames) for name in names if name in self.found]

    def _change(self, name: str, below_frames: set[int]) -> data.Change:
        found, value = self.found[name], self.snapshot.value(name)
        if found.before is ABSENT:
            return data.Change(name, None, data.fact_of(value))
        outline = self._outline_before(name)
        if value is ABSENT:
            return data.Change(name, outline.fact, None)
        if found.lost:  # Its old contents are not there to compare with.
            outline = data.Outline(outline.fact)
        in_place = bool(found.keys) or not found.rebound
        return data.change_of(name, outline, value, in_place, lambda column: self._was_written(column, below_frames))

    def _outline_before(self, name: str) -> data.Outline:
        """The variable's own, or else that of an alias. With neither, its outside has not changed."""
        watched, before = self.snapshot.watched, self.found[name].before
        if name in watched and (own := watched[name].outline):
            return own
        of_aliases = (other.outline for other in watched.values() if other.identity == id(before))
        return next(filter(None, of_aliases), None) or data.outline(before)

    def _was_written(self, column: Any, changed: set[int]) -> bool:
        """Whether the step wrote to a column's own memory, or to an object in one of its cells."""
        if not changed:
            return False
        array = getattr(column, "_ndarray", column)
        owner = id(owner_of(array))  # Several columns may share it.
        state = self.earlier.get(owner)
        if state and isinstance(state.saver, Array) and state.saver.overwrote(state, array):
            return True
        return not (changed - {owner}).isdisjoint(self.now.walk([column]).states)
