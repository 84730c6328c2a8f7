"""What undo keeps of each changed variable, how much memory that takes, and what goes when `undo_memory_mb` is full."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ipy_agent.core.events import Difference
from ipy_agent.core.introspection import ABSENT
from ipy_agent.undo.variables.graph import QUICK, UNKNOWN, Fingerprint, Graph, Walker, WalkLimits
from ipy_agent.undo.variables.library_savers import BufferSaver
from ipy_agent.undo.variables.savers import ObjectState
from ipy_agent.undo.variables.snapshot import NOT_KEPT

_LARGE_BYTES = 1_000_000
_AFTER_A_CELL = WalkLimits(objects=200, items=1_000, data=0)  # small, since this walk delays each of the user's cells


@dataclass(eq=False)
class VariableChange:
    """What a step or a turn did to one variable.

    It refers to nothing that the turn made, so that what the user deletes later is really freed.
    """

    before: Any  # what the name was bound to
    rebound: bool = False
    ids: set[int] = field(default_factory=set)  # of the objects in it that changed in place
    why_lost: str = ""  # why it cannot be restored
    uncertain: bool = False  # Another thread may have made the change.
    conflict: bool = False  # Someone else has changed the variable since.
    identity: int = 0  # the id of the value that the turn left
    after: Fingerprint = UNKNOWN  # of that value
    made: float = 0  # when, by `time.monotonic`
    # Bytes that the change keeps alive. Large objects are listed by id: they cost nothing while a variable has them.
    small: int = 0
    large: dict[int, int] = field(default_factory=dict)
    added: dict[int, int] = field(default_factory=dict)  # large objects that the user has put in since

    def __post_init__(self) -> None:
        self.created = self.before is ABSENT

    def release(self) -> None:
        """Drop the old value and the old states, and so free their memory."""
        self.before = ABSENT if self.created else NOT_KEPT
        self.ids, self.small, self.large, self.added = set(), 0, {}, {}

    def give_up(self, why: str) -> None:
        """Release the change, and note why it cannot be restored. A new variable can still be removed."""
        if not self.created:
            self.why_lost = self.why_lost or why
        self.release()

    def weigh(self, former: Graph, earlier: Mapping[int, ObjectState]) -> None:
        """Work out the bytes kept alive. `former` is the variable's old graph, with the `earlier` states in it."""
        self.large = {
            key: state.size
            for key, state in former.states.items()
            # The saved state of a changed container is a copy, so it always counts, among the small.
            if state.size >= _LARGE_BYTES and (key not in self.ids or isinstance(state.saver, BufferSaver))
        }
        self.small = former.size - sum(self.large.values())
        for state in (earlier[key] for key in self.ids):
            # An array's copy is listed under the id of its state, so that aliases count it once.
            if isinstance(state.saver, BufferSaver):
                self.large[id(state)] = sum(piece.nbytes for piece in (state.contents or {}).values())

    def weigh_additions(self, parts: list[Any], namespace: dict[str, Any]) -> None:
        """Count what the user has since put into the changed `parts`, which undo keeps alive even once deleted."""
        states = Walker(namespace, _AFTER_A_CELL).walk(parts).states
        self.added = {key: state.size for key, state in states.items() if state.size >= _LARGE_BYTES}

    def difference(self, name: str) -> Difference:
        if self.identity == id(ABSENT):
            return Difference(name, "deleted", kind="removed")
        if self.created:
            return Difference(name, "created", kind="added")
        return Difference(name, "replaced" if self.rebound else "changed in place")


def keep_within(limit: int, named_changes: list[tuple[str, VariableChange]], namespace: dict[str, Any]) -> None:
    """Give up changes until the rest fit: first those too large by themselves, then in order, the oldest first."""
    changes = [change for _, change in named_changes]
    if _bytes_held(changes) <= limit:
        return
    quick = Walker(namespace, QUICK)
    holders = {name for name, change in named_changes if change.large or change.added}
    free = {key for name in holders for key in quick.walk([namespace.get(name)]).states}
    too_large = [change for change in changes if _bytes_held([change], free) > limit]
    for change in too_large + changes:
        if _bytes_held(changes, free) <= limit:
            return
        if _bytes_held([change], free):
            change.give_up("did not fit in undo's memory")


def _bytes_held(changes: list[VariableChange], free: Iterable[int] = ()) -> int:
    large = {key: size for change in changes for key, size in (change.added | change.large).items()}
    return sum(change.small for change in changes) + sum(large[key] for key in large.keys() - free)
