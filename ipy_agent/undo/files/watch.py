"""Finding what one step changed, by looking before it and after it."""

from __future__ import annotations

import os
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ipy_agent.undo.files import limits, remarks
from ipy_agent.undo.files.listing import Listing, Tick, hidden_by
from ipy_agent.undo.files.mirror import Mirror
from ipy_agent.undo.files.scope import NOISE, REPOSITORIES, Scope, in_repository, located, parents
from ipy_agent.undo.files.state import Change, Source, State, differs, is_a, same_contents
from ipy_agent.undo.files.system import TICK_NS, born


@dataclass
class Findings:
    changes: dict[str, Change] = field(default_factory=dict)
    gaps: list[tuple[str, str]] = field(default_factory=list)  # a path and a remark
    vanished: dict[Hashable, Source | None] = field(default_factory=dict)  # contents that no path has any more


class Watch:
    def __init__(self, mirror: Mirror, scope: Scope, paths: Sequence[Path] | None, tick: Tick) -> None:
        self._mirror, self._scope = mirror, scope
        mirror.prepare()
        given = {form for path in paths or () for form in (located(path), os.path.realpath(path))}
        given = {path for path in given if not scope.ignores(path) and NOISE.isdisjoint(path.split(os.sep))}
        self._refused = {path for path in given if in_repository(path) or os.path.basename(path) in REPOSITORIES}
        given -= self._refused
        self._named = given | {above for path in given for above in parents(path) if not os.path.lexists(above)}
        self._roots = {located(path) for path in paths or ()} & given
        self._whole = paths is None
        self._listing, self._before = self._see(tick, None)
        if not self._whole and any(state.names for state in self._before.values()):
            self._whole = True  # A write to a file with hard links shows under its other names too.
            self._listing, self._before = self._see(tick, None)
        uncopied = [(path, s.stamp) for path, s in self._before.items() if not s.source and s.kind == "file"]
        uncopied.sort(key=lambda item: item[1].size <= limits.COPY_BYTES)
        self._holds = {path: mirror.store.hold(path, stamp) for path, stamp in uncopied[: limits.HELD_FILES]}
        self._started = time.time_ns() - TICK_NS

    def _see(self, tick: Tick, earlier: Listing | None) -> tuple[Listing, dict[str, State]]:
        listing = Listing()
        roots = [path for path in self._roots if os.path.isdir(path) and not os.path.islink(path)]
        if self._whole and os.path.isdir(self._scope.workspace):
            roots.append(self._scope.workspace)
        listing.walk(roots, self._scope, tick, earlier)
        listing.add(self._named)
        if self._whole:
            listing.add([self._scope.workspace])
            return listing, self._mirror.scan(listing, tick, self._named)
        return listing, self._mirror.look(listing, tick)

    def prefers_copies(self, trashed: str) -> bool:
        """A file in the trash is not safe from a write under another of its names, so use copies if all are there."""
        inside = {path: s for path, s in self._before.items() if path == trashed or path.startswith(trashed + os.sep)}
        if not any(state.names for state in inside.values()) or not self._listing.blind_spots().isdisjoint(inside):
            return False
        holds = [self._holds.get(path) for path, s in inside.items() if s.kind in ("file", "sealed") and not s.source]
        return all(hold and self._mirror.store.keep(hold, self._mirror.size) for hold in holds)

    def finish(self, tick: Tick, trashed: set[str]) -> Findings:
        before, earlier = self._before, self._listing
        listing, after = self._see(tick, earlier)
        found = Findings(gaps=[(path, remarks.SEALED) for path in self._refused - trashed])
        for spots, remark in (
            (earlier.beyond_limits | listing.beyond_limits, remarks.BEYOND_LIMITS),
            (earlier.unreadable | listing.unreadable, remarks.UNREADABLE),
            (listing.of_programs, remarks.OF_PROGRAMS),
        ):
            found.gaps += [(path, remark) for path in spots if not hidden_by(trashed, path)]
        unseen_before, unseen_after = earlier.blind_spots(), listing.blind_spots()
        touched = [path for path, state in after.items() if before.get(path) is not state]
        touched += before.keys() - after.keys()
        inodes = {before[path].stamp.inode for path in touched if path in before}
        for path in touched:
            old, new = before.get(path), after.get(path)
            unknown = (not old and hidden_by(unseen_before, path)) or (not new and hidden_by(unseen_after, path))
            if unknown or hidden_by(trashed, path):
                continue
            if new and not old and new.stamp.inode not in inodes and self._is_older_than_step(path, new):
                found.gaps.append((path, remarks.MOVED_IN))
            elif differs(old, new):
                found.changes[path] = Change(old, new)
            elif old and new and (doubt := _doubt(old, new)):
                found.gaps.append((path, doubt))
        present = {after[path].identity for path in touched if path in after}
        for path, (old, new) in found.changes.items():
            if old and old.kind == "file" and old.identity not in present and not same_contents(old, new):
                found.vanished[old.identity] = old.source or self._holds.get(path) or found.vanished.get(old.identity)
            if is_a("sealed", old) and is_a("sealed", new):
                found.gaps.append((path, remarks.SEALED))
        return found

    def _is_older_than_step(self, path: str, state: State) -> bool:
        """Then it was moved in from outside, and to remove it would take the user's only copy."""
        if state.kind != "file" or state.stamp.links > 1 or state.stamp.modified >= self._started:
            return False
        birth = born(path)
        return birth is not None and birth * 1e9 < self._started


def _doubt(old: State, new: State) -> str:
    """For a path that looks as it did."""
    if old.kind == "sealed" and old.detail != new.detail:
        return remarks.SEALED
    unread = old.kind == "file" and not (old.detail and new.detail)
    if unread and old.stamp.changed != new.stamp.changed and old.stamp._replace(changed=new.stamp.changed) == new.stamp:
        return remarks.MAYBE_REWRITTEN
    return ""
