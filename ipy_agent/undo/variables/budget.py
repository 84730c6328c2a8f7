"""What undo keeps of one variable, what that weighs, and what goes when `undo_memory_mb` is used up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ipy_agent.core.events import Difference
from ipy_agent.core.introspection import ABSENT
from ipy_agent.undo.variables.graph import GLANCE, UNKNOWN, Effort, Fingerprint, Graph, Walker
from ipy_agent.undo.variables.library_savers import Buffered
from ipy_agent.undo.variables.savers import State
from ipy_agent.undo.variables.snapshot import NOT_KEPT

_LARGE_BYTES = 1_000_000
_AFTER_A_CELL = Effort(objects=200, items=1_000, data=0)  # The user waits for this.


@dataclass(eq=False)
class Change:
    """Of one variable. It refers to nothing that the turn made, so that what the user deletes is really freed."""

    before: Any  # what the name was bound to
    created: bool
    identity: int = 0  # the id of the value that the turn left
    after: Fingerprint = UNKNOWN  # of that value
    rebound: bool = False
    keys: set[int] = field(default_factory=set)  # of the objects in it that changed in place
    lost: str = ""  # why it cannot be restored
    conflict: bool = False  # someone else has changed it since
    uncertain: bool = False  # another thread may have made it
    made: float = 0  # by `time.monotonic`
    # The bytes that it keeps alive. Large objects are listed by key, since they are free while a variable holds them.
    small: int = 0
    large: dict[int, int] = field(default_factory=dict)
    added: dict[int, int] = field(default_factory=dict)  # large ones that the user has put in since

    def release(self) -> None:
        """Free all that it keeps."""
        self.before = ABSENT if self.created else NOT_KEPT
        self.keys, self.small, self.large, self.added = set(), 0, {}, {}

    def give_up(self, why: str) -> None:
        """A variable that the turn created can still be removed."""
        if not self.created:
            self.lost = self.lost or why
        self.release()

    def weigh(self, former: Graph, earlier: Mapping[int, State]) -> None:
        """`former` is all that it refers to, with the `earlier` states of what changed."""
        self.large = {
            key: state.size
            for key, state in former.states.items()
            # The earlier state of a changed list is a copy, and so never free.
            if state.size >= _LARGE_BYTES and (key not in self.keys or isinstance(state.saver, Buffered))
        }
        self.small = former.size - sum(self.large.values())
        for state in (earlier[key] for key in self.keys):
            if isinstance(state.saver, Buffered):  # Its copy goes under a key of its own, which aliases share.
                self.large[id(state)] = sum(piece.nbytes for piece in (state.kept or {}).values())

    def weigh_additions(self, parts: list[Any], namespace: dict[str, Any]) -> None:
        """The user may fill a changed part of the variable and then drop that part, which stays alive here."""
        states = Walker(namespace, _AFTER_A_CELL).walk(parts).states
        self.added = {key: state.size for key, state in states.items() if state.size >= _LARGE_BYTES}

    def difference(self, name: str) -> Difference:
        if self.identity == id(ABSENT):
            return Difference(name, "deleted", kind="removed")
        if self.created:
            return Difference(name, "created", kind="added")
        return Difference(name, "replaced" if self.rebound else "changed in place")


def keep_within(limit: int, named_changes: list[tuple[str, Change]], namespace: dict[str, Any]) -> None:
    """Give up what could never fit, and then the oldest, which come first in `named_changes`."""
    changes = [change for _, change in named_changes]
    if _bytes_held(changes) <= limit:
        return
    glance = Walker(namespace, GLANCE)
    holders = {name for name, change in named_changes if change.large or change.added}
    free = {key for name in holders for key in glance.walk([namespace.get(name)]).states}
    too_large = [change for change in changes if _bytes_held([change], free) > limit]
    for change in too_large + changes:
        if _bytes_held(changes, free) <= limit:
            return
        if _bytes_held([change], free):
            change.give_up("did not fit in undo's memory")


def _bytes_held(changes: list[Change], free: Iterable[int] = ()) -> int:
    large = {key: size for change in changes for key, size in (change.added | change.large).items()}
    return sum(change.small for change in changes) + sum(large[key] for key in large.keys() - free)
