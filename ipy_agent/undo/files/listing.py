"""Finding what is there, nearest first and within limits, without opening any file."""

from __future__ import annotations

import os
import stat
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from ipy_agent.undo.files import limits
from ipy_agent.undo.files.scope import (
    ENVIRONMENT_MARKS,
    NOISE,
    PASSING,
    SEALED,
    Scope,
    belongs_to_programs,
    parents,
)
from ipy_agent.undo.files.state import Stamp, stamp_at, stamp_of

Tick = Callable[[], None]
_WINDOWS = sys.platform == "win32"  # There a directory entry's stat has no inode.


@dataclass
class Listing:
    stamps: dict[str, Stamp] = field(default_factory=dict)
    entered: set[str] = field(default_factory=set)
    # Folders and files of which nothing more is known:
    sealed: set[str] = field(default_factory=set)
    beyond_limits: set[str] = field(default_factory=set)
    unreadable: set[str] = field(default_factory=set)
    of_programs: set[str] = field(default_factory=set)

    def blind_spots(self) -> set[str]:
        return self.sealed | self.beyond_limits | self.unreadable | self.of_programs

    def add(self, paths: Iterable[str]) -> None:
        """Single paths. One that lies behind a link is not there."""
        real: dict[str, bool] = {}
        for path in paths:
            parent = os.path.dirname(path)
            if parent not in real:
                real[parent] = os.path.realpath(parent) == parent
            try:
                if real[parent] and (stamp := stamp_at(path)):
                    self.stamps[path] = stamp
            except OSError:
                self.unreadable.add(path)

    def walk(self, roots: Iterable[str], scope: Scope, tick: Tick, earlier: Listing | None = None) -> None:
        """After a step, go where the `earlier` walk went however long it takes, and then into what is new."""
        deadline, room = time.monotonic() + limits.SCAN_SECONDS, limits.ENTRIES * (2 if earlier else 1)
        known, unknown = (earlier.entered, earlier.beyond_limits) if earlier else (set(), set())
        first, later = deque(roots), deque[str]()
        while first or later:
            tick()
            folder = (first or later).popleft()
            in_time = folder in known or time.monotonic() < deadline
            if folder in unknown or not in_time or len(self.stamps) >= room:
                self.beyond_limits.add(folder)
                continue
            try:
                with os.scandir(folder) as stream:
                    entries = list(islice(stream, room - len(self.stamps) + 1))
            except OSError:
                self.unreadable.add(folder)
                continue
            if len(self.stamps) + len(entries) > room:
                self.beyond_limits.add(folder)
            elif folder != scope.workspace and any(entry.name in ENVIRONMENT_MARKS for entry in entries):
                self.sealed.add(folder)
            else:
                for inner in self._enter(folder, entries, scope):
                    (first if inner in known else later).append(inner)

    def _enter(self, folder: str, entries: list[os.DirEntry[str]], scope: Scope) -> list[str]:
        self.entered.add(folder)
        at_home, folders = folder == scope.home, []
        for entry in entries:
            name, path = entry.name, entry.path
            if name in NOISE or name.startswith(PASSING) or path in scope.ignored:
                continue
            try:
                stamp = stamp_of(os.lstat(path) if _WINDOWS else entry.stat(follow_symlinks=False))
            except FileNotFoundError:
                continue
            except OSError:
                self.unreadable.add(path)
                continue
            self.stamps[path] = stamp
            if not stat.S_ISDIR(stamp.mode):
                continue
            if name in SEALED or (_WINDOWS and os.path.realpath(path) != path):  # a junction
                self.sealed.add(path)
            elif at_home and belongs_to_programs(name):
                self.of_programs.add(path)
            else:
                folders.append(path)
        return sorted(folders)


def hidden_by(spots: set[str], path: str) -> bool:
    return bool(spots) and not spots.isdisjoint((path, *parents(path)))
