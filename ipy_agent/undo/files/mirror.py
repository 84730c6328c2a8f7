"""Turning a listing into states, with copies that are made once and reused until the file changes."""

from __future__ import annotations

import os
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import replace

from ipy_agent.undo.files import limits
from ipy_agent.undo.files.listing import Listing, Tick
from ipy_agent.undo.files.scope import signs_of_change
from ipy_agent.undo.files.state import Stamp, State
from ipy_agent.undo.files.store import Store, on_disk
from ipy_agent.undo.files.system import locked_here, settle


class Mirror:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.size = 0  # of the copies of the workspace as last scanned
        self.last: dict[str, State] = {}
        self._origins: dict[Hashable, Hashable] = {}

    @property
    def allowance(self) -> int:
        """The other half is for the turns, which a large workspace would otherwise crowd out."""
        return self.store.budget() // 2

    def identity(self, stamp: Stamp) -> Hashable:
        return self._origins.get(version := stamp.version, version)

    def restored(self, stamp: Stamp, original: State) -> None:
        """Let a new file pass for the one whose bytes it has, in the records of other turns too."""
        self._origins[stamp.version] = original.identity

    def prepare(self) -> None:
        """Call before a scan, since this may make folders in the workspace."""
        with suppress(OSError):
            if self.store.open() or self.size > self.store.budget():
                self.forget()
        self.store.find_room(0)

    def forget(self) -> None:
        self.last, self.size = {}, 0

    def scan(self, listing: Listing, tick: Tick, named: Collection[str]) -> dict[str, State]:
        """The states of a whole workspace. They are remembered, so the next scan reads only what has changed."""
        states, fresh = self._states(listing)
        self.last = states
        self.size = sum([on_disk(state.stamp.size) for state in states.values() if state.source])
        uncopied = [path for path, state in states.items() if not state.source and path not in fresh]
        self.size += self._copy(states, list(named), self.store.budget(), limits.COPY_SECONDS, tick)
        self.size += self._copy(states, list(fresh), self.allowance - self.size, limits.COPY_SECONDS, tick)
        self.size += self._copy(states, uncopied, self.allowance - self.size, limits.CATCH_UP_SECONDS, tick)
        return _with_names(states)

    def look(self, listing: Listing, tick: Tick) -> dict[str, State]:
        """The states of a few paths."""
        states, _ = self._states(listing)
        self._copy(states, list(states), self.store.budget(), limits.COPY_SECONDS, tick)
        return _with_names(states)

    def _states(self, listing: Listing) -> tuple[dict[str, State], dict[str, Stamp]]:
        states, fresh, last = {}, {}, self.last
        for path, stamp in listing.stamps.items():
            if (known := last.get(path)) and known.stamp == stamp and known.kind == "file":
                states[path] = known
            elif stat.S_ISREG(stamp.mode):
                states[path], fresh[path] = State("file", stamp, self.identity(stamp)), stamp
            elif stat.S_ISLNK(stamp.mode):
                with suppress(OSError):
                    states[path] = State("link", stamp, stamp.version, os.readlink(path))
            elif not stat.S_ISDIR(stamp.mode):
                states[path] = State("sealed", stamp, stamp.inode)
            elif path in listing.sealed:
                states[path] = State("sealed", stamp, stamp.inode, signs_of_change(path))
            else:
                states[path] = State("folder", stamp, stamp.inode)
        settle(fresh.values())
        return states, fresh

    def _copy(self, states: dict[str, State], paths: list[str], room: int, seconds: float, tick: Tick) -> int:
        largest = min(limits.COPY_BYTES, room - room % on_disk(1))
        wanted = [p for p in paths if (s := states.get(p)) and s.kind == "file" and s.stamp.size <= largest]
        wanted = [path for path in wanted if not states[path].source]
        wanted.sort(key=lambda path: states[path].stamp.size > limits.SMALL_BYTES)
        locked = locked_here() if wanted else set()
        deadline, spent = time.monotonic() + seconds, 0
        for path in wanted:
            if time.monotonic() > deadline:
                break
            tick()
            state = states[path]
            cost = on_disk(state.stamp.size)
            if spent + cost > room or state.stamp.number in locked:
                continue
            if copy := self.store.copy(path, state.stamp):
                state.detail, state.source = copy.digest, copy
                spent += cost
        return spent


def _with_names(states: dict[str, State]) -> dict[str, State]:
    groups = defaultdict(list)
    for path, state in states.items():
        if state.stamp.links > 1 and state.kind == "file":
            groups[state.stamp.inode].append(path)
    for paths in groups.values():
        names = tuple(paths)
        for path in paths:
            states[path] = replace(states[path], names=names)
    return states
