"""A file or folder that went into the trash whole, and comes back whole, with no copy and at any size."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ipy_agent.undo.files import remarks
from ipy_agent.undo.files.listing import Listing
from ipy_agent.undo.files.mirror import Mirror
from ipy_agent.undo.files.plan import Edits, is_real_folder
from ipy_agent.undo.files.scope import Scope, parents
from ipy_agent.undo.files.state import Stamp, State, stamp_at
from ipy_agent.undo.trash import relocate


@dataclass(frozen=True)
class _InTrash:
    path: str
    stamp: Stamp

    def intact(self) -> bool:
        with suppress(OSError):
            return (stamp := stamp_at(self.path)) is not None and stamp.version == self.stamp.version
        return False


@dataclass(frozen=True)
class Trashed:
    path: str
    place: str
    fetched: int | None = None  # Set once it is back at `path`: a fingerprint, to tell whether it has changed since.

    def bears_on(self, edits: Edits) -> bool:
        """Whether they changed this, a folder above it, something in it, or another name of something in it."""
        groups = {state.names for changes in edits.values() for change in changes for state in change if state}
        paths = {name for names in groups for name in names} | edits.keys()
        return not paths.isdisjoint((self.path, *parents(self.path))) or any(self.path in parents(p) for p in paths)

    def state(self, mirror: Mirror) -> State | None:
        """What was deleted, for the summary."""
        where = self.place if self.fetched is None else self.path
        if (stamp := stamp_at(where)) is None:
            return None
        if os.path.islink(where):
            return State("link", stamp, stamp.version, os.readlink(where))
        if os.path.isdir(where):
            return State("folder", stamp, stamp.inode)
        return State("file", stamp, mirror.identity(stamp), source=_InTrash(where, stamp))

    def reverse(self, mirror: Mirror, scope: Scope) -> Trashed | str:
        """The inverse, or a remark on why nothing was done."""
        elsewhere = f" What was deleted is at {self.place}" * (self.fetched is None)
        try:
            if not is_real_folder(os.path.dirname(self.path)):
                return remarks.NO_FOLDER + elsewhere
            if self.fetched is not None:
                if self.fetched != self._fingerprint(mirror, scope):
                    return remarks.CONFLICT
                os.makedirs(os.path.dirname(self.place), 0o700, exist_ok=True)
                relocate(Path(self.path), Path(self.place))
                return Trashed(self.path, self.place)
            if not os.path.lexists(self.place):
                return "Could not put back {}: it is no longer in the trash."
            if os.path.lexists(self.path):
                return "Left {} alone: something else is there now." + elsewhere
            relocate(Path(self.place), Path(self.path))
        except OSError as error:
            return remarks.failure(error) + elsewhere
        return Trashed(self.path, self.place, self._fingerprint(mirror, scope))

    def _fingerprint(self, mirror: Mirror, scope: Scope) -> int:
        listing = Listing()
        listing.add([self.path])
        if is_real_folder(self.path):
            listing.walk([self.path], scope, lambda: None)
        return hash(frozenset((path, stamp.mode, _mark(path, stamp, mirror)) for path, stamp in listing.stamps.items()))


def _mark(path: str, stamp: Stamp, mirror: Mirror) -> object:
    if os.path.islink(path):
        return os.readlink(path)
    return None if os.path.isdir(path) else mirror.identity(stamp)
