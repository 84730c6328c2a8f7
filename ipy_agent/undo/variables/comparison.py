"""Finding what a step did to the variables, by comparing its snapshot with how they are now."""

from __future__ import annotations

import functools
import re
import types
from dataclasses import dataclass
from typing import Any

from ipy_agent import data
from ipy_agent.core.introspection import ABSENT
from ipy_agent.undo.variables import savers
from ipy_agent.undo.variables.budget import VariableChange
from ipy_agent.undo.variables.graph import QUICK, THOROUGH, Walker
from ipy_agent.undo.variables.library_savers import ArraySaver, FrameSaver, owner_of, sharing_memory
from ipy_agent.undo.variables.savers import ObjectState, dereference
from ipy_agent.undo.variables.snapshot import LET_GO, NOT_KEPT, SPARE_OBJECTS, SavedVariable, VariableSnapshot

_SETTINGS = re.compile(r"options|rcParams|environ|path|getcontext|filters")  # `global_state.py` restores these.


@dataclass(frozen=True)
class PossibleLoss:
    """The step may have changed a variable in a way that undo can neither see nor take back."""

    sentence: str
    likely: bool  # If so, the user is told when the turn ends. Otherwise only the report of an undo says it.


class StepComparison:
    """Compares a snapshot with the variables after the step. The results are `found`, `earlier` and the losses."""

    def __init__(self, snapshot: VariableSnapshot, variables: dict[str, Any]) -> None:
        self.snapshot = snapshot
        self.now = Walker(snapshot.namespace, THOROUGH)
        self.earlier: dict[int, ObjectState] = {}  # by id, the old states of the changed objects that can be restored
        self.found: dict[str, VariableChange] = {}  # by name
        self.possible_losses: dict[str, PossibleLoss] = {}  # by name
        self._unrestorable: set[int] = set()  # the ids of the objects that changed in a way that cannot be restored
        self._opaque_changed: set[int] = set()  # the ids of the iterators, files and the like that were seen to change
        self._changed_outside: dict[int, str] = {}  # by id, what `Saver.outside_change` has said

        self._compare_states()
        not_ours = snapshot.written_by_others - snapshot.written
        for key in self._changed_ids_in(not_ours):
            del self.earlier[key]
        self._explained = self._changed_ids_in(snapshot.named)  # The step's own code accounts for these.
        self._explained |= sharing_memory(self.earlier, self._explained)
        for name, saved in (snapshot.saved | self._created(variables)).items():
            if name not in not_ours:
                self._compare_variable(name, saved)
        if self.earlier:
            settled = {name for name, saved in snapshot.saved.items() if not saved.limits}
            unchecked = variables.keys() - settled - self.found.keys() - not_ours
            self._find_holders({name: variables[name] for name in unchecked})

    def _compare_states(self) -> None:
        samples = self.snapshot.samples
        for key, old in self.snapshot.states.items():
            if (obj := dereference(old.obj)) is ABSENT:
                continue
            try:
                now = self.now.state(obj)
                if what := old.saver.outside_change(old, now):
                    self._changed_outside[key] = what
                if key in samples and old.saver.checksum(now, whole=False) != samples[key]:
                    self._unrestorable.add(key)  # A write bypassed copy-on-write, and there is no copy.
                elif old.saver.was_written(old) or not old.same(now):
                    if old.saver.opaque_name:
                        self._opaque_changed.add(key)
                    else:
                        self.earlier[key] = old
            except Exception:
                self._unrestorable.add(key)

    def _changed_ids_in(self, names: set[str]) -> set[int]:
        saved = self.snapshot.saved
        return {key for name in names & saved.keys() for key in saved[name].ids & self.earlier.keys()}

    def _created(self, variables: dict[str, Any]) -> dict[str, SavedVariable]:
        """The new variables. Plain code makes only the names that it visibly binds: any other is another thread's."""
        names, effects = variables.keys() - self.snapshot.names, self.snapshot.effects
        if effects.plain:
            names &= effects.binds
        return {name: SavedVariable(id(ABSENT), ABSENT) for name in names}

    def _compare_variable(self, name: str, saved: SavedVariable) -> None:
        rebound = not saved.is_value(self.snapshot.value(name))
        found = VariableChange(saved.value, rebound, saved.ids & self.earlier.keys())
        found.why_lost = self._why_lost(name, saved, found)
        if found.rebound or found.ids or found.why_lost:
            found.uncertain = self._may_be_anothers(name, found)
            self.found[name] = found
        # A variable that comes back may still hold something that does not, such as an iterator.
        if not found.why_lost and (loss := self._possible_loss(name, saved)):
            self.possible_losses[name] = loss

    def _why_lost(self, name: str, saved: SavedVariable, found: VariableChange) -> str:
        if not saved.ids.isdisjoint(self._unrestorable):
            return "was written to in a way that undo does not follow"
        if self._fingerprint_differs(name, saved) or (found.rebound and saved.value is NOT_KEPT):
            return saved.why_not
        was_bound = saved.value is not ABSENT
        value_is_gone = found.rebound and was_bound and dereference(saved.value) is ABSENT
        if value_is_gone or any(self.earlier[key].has_lost_a_part() for key in found.ids):
            return LET_GO
        return ""

    def _fingerprint_differs(self, name: str, saved: SavedVariable) -> bool:
        obj = self.snapshot.value(name) if saved.value is NOT_KEPT else dereference(saved.value)
        if not saved.limits or id(obj) != saved.identity:
            return False
        walker = self.now if saved.limits is THOROUGH else Walker(self.snapshot.namespace, QUICK)
        return self.snapshot.fingerprint(obj, walker) != saved.fingerprint

    def _may_be_anothers(self, name: str, found: VariableChange) -> bool:
        """Whether another thread or task may have made the change."""
        snapshot = self.snapshot
        if name in snapshot.written_by_others:
            return True
        if name in snapshot.named or snapshot.effects.anything or not snapshot.others_may_run:
            return False
        return found.rebound or bool(found.why_lost or found.ids - self._explained)

    def _possible_loss(self, name: str, saved: SavedVariable) -> PossibleLoss | None:
        snapshot = self.snapshot
        if name in snapshot.written_by_others:
            return None
        if keys := self._changed_outside.keys() & saved.ids:
            return PossibleLoss(f"`{name}` is or holds {self._changed_outside[min(keys)]}.", likely=True)
        if nouns := [snapshot.states[key].saver.opaque_name for key in self._opaque_changed & saved.ids]:
            return PossibleLoss(f"`{name}` is or holds {nouns[0]}, and what was done to that stays.", likely=True)
        if name not in snapshot.named or not name.isidentifier():
            return None
        uses = [use for use in snapshot.effects.uses if use.name == name and use.how != "binds"]
        if saved.opaque:
            is_stream = isinstance(saved.opaque, savers.IteratorSaver | savers.FileSaver)  # Any use advances it.
            likely = is_stream or any(use.at_once and use.how != "advances" for use in uses)
            return PossibleLoss(
                f"`{name}` is or holds {saved.opaque.opaque_name}, and whatever was done to that stays.", likely
            )
        if saved.limits and not saved.fingerprint.exact:
            likely = any(use.how == "writes" for use in uses)
            return PossibleLoss(f"`{name}` {saved.why_not}, so any change to it in place stays.", likely)
        is_library = type(saved.value) is types.ModuleType and not savers.is_users_module(saved.value)
        is_setting = any(map(_SETTINGS.fullmatch, snapshot.effects.words))
        if is_library and not is_setting and any(use.how == "writes" and use.at_once for use in uses):
            return PossibleLoss(f"What was set in the module `{name}` stays.", likely=True)
        return None

    def _find_holders(self, others: dict[str, Any]) -> None:
        """Report as changed the other variables that are, or hold, an object that changed."""
        quick, objects_left = Walker(self.snapshot.namespace, QUICK), SPARE_OBJECTS
        for name, obj in others.items():
            reachable = quick.walk([obj]).states.keys() if objects_left > 0 else {id(obj), id(owner_of(obj))}
            objects_left -= len(reachable)
            if ids := reachable & self.earlier.keys():
                is_uncertain = any(found.uncertain and found.ids & ids for found in self.found.values())
                self.found[name] = VariableChange(obj, ids=ids, uncertain=is_uncertain)

    def changes(self, code: str) -> list[data.Change]:
        """The changes to tell the user and the model: in the order of the variables, and then the deleted ones."""
        namespace = self.snapshot.namespace
        names = [*namespace, *self.snapshot.names - namespace.keys()]
        below_frames = {key for key, state in self.earlier.items() if not isinstance(state.saver, FrameSaver)}
        was_written, joins = functools.partial(self._was_written, changed=below_frames), data.joins_in(code)
        changes = (self._change(name, was_written) for name in names if name in self.found)
        return [self._after_join(one, joins[one.name], was_written) if one.name in joins else one for one in changes]

    def _after_join(self, change: data.Change, origin: data.RowOrigin, was_written: data.WasWritten) -> data.Change:
        left = self.snapshot.value(origin.name)
        if origin.as_before and (found := self.found.get(origin.name)):
            if found.created:
                return change
            before = self._outline_before(origin.name)
        else:
            before = data.outline(left)
        return data.after_join(change, origin, before, self.snapshot.value(change.name), was_written)

    def _change(self, name: str, was_written: data.WasWritten) -> data.Change:
        found, value = self.found[name], self.snapshot.value(name)
        if found.created:
            return data.Change(name, None, data.summarize(value))
        outline = self._outline_before(name)
        if value is ABSENT:
            return data.Change(name, outline.summary, None)
        if found.why_lost:  # Its old contents are not there to compare with.
            outline = data.Outline(outline.summary)
        in_place = bool(found.ids) or not found.rebound
        return data.change_of(name, outline, value, in_place, was_written)

    def _outline_before(self, name: str) -> data.Outline:
        """The variable's outline from before the step, or an alias's. If neither has one, its shape has not changed."""
        saved, before = self.snapshot.saved, self.found[name].before
        if name in saved and (own := saved[name].outline):
            return own
        of_aliases = (other.outline for other in saved.values() if other.identity == id(before))
        return next(filter(None, of_aliases), None) or data.outline(before)

    def _was_written(self, column: Any, changed: set[int]) -> bool:
        """Whether the step wrote to a column's own memory, or to an object in one of its cells."""
        if not changed:
            return False
        array = getattr(column, "_ndarray", column)
        owner = id(owner_of(array))  # Several columns may share it.
        state = self.earlier.get(owner)
        if state and isinstance(state.saver, ArraySaver) and state.saver.overwrote(state, array):
            return True
        return not (changed - {owner}).isdisjoint(self.now.walk([column]).states)
