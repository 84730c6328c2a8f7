"""Finding what is there, nearest first and within limits, without opening any file."""

from __future__ import annotations

import os
import stat
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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
                with _entries(folder, room - len(self.stamps) + 1) as entries:
                    if len(self.stamps) + len(entries) > room:
                        self.beyond_limits.add(folder)
                    elif folder != scope.workspace and not ENVIRONMENT_MARKS.isdisjoint(entries):
                        self.sealed.add(folder)
                    else:
                        for inner in self._enter(folder, entries, scope):
                            (first if inner in known else later).append(inner)
            except OSError:
                self.unreadable.add(folder)

    def _enter(self, folder: str, entries: dict[str, os.DirEntry[str]], scope: Scope) -> list[str]:
        at_home, prefix, folders = folder == scope.home, os.path.join(folder, ""), []
        self.entered.add(folder)
        for name, entry in entries.items():
            path = prefix + name
            if name in NOISE or (name[0] == "." and name.startswith(PASSING)) or path in scope.ignored:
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


@contextmanager
def _entries(folder: str, limit: int) -> Iterator[dict[str, os.DirEntry[str]]]:
    """Through a descriptor, each stat is spared the look-up of the whole path."""
    handle = folder if _WINDOWS else os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        with os.scandir(handle) as stream:
            yield {entry.name: entry for entry in islice(stream, limit)}
    finally:
        if isinstance(handle, int):
            os.close(handle)


def hidden_by(spots: set[str], path: str) -> bool:
    return bool(spots) and not spots.isdisjoint((path, *parents(path)))
