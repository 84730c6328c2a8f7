"""Deciding what each path should become, and what has to be left alone, before anything is touched."""

from __future__ import annotations

import json
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from ipy_agent.undo.files import remarks
from ipy_agent.undo.files.listing import Listing, hidden_by
from ipy_agent.undo.files.merge import merge
from ipy_agent.undo.files.mirror import Mirror
from ipy_agent.undo.files.scope import SEALED, is_environment
from ipy_agent.undo.files.state import Change, State, alike, differs, is_a, same_contents
from ipy_agent.undo.files.system import being_written_here, locked_here

# For each path, its changes in order. There are several where the user changed it between two steps.
Edits = dict[str, list[Change]]


class _Conflict(Exception):
    pass


def look(mirror: Mirror, paths: Iterable[str]) -> tuple[dict[str, State], set[str]]:
    """The present states, and the paths that cannot be seen."""
    listing = Listing()
    listing.add(sorted(paths))
    if linked := {stamp.inode for stamp in listing.stamps.values() if stamp.links > 1 and stat.S_ISREG(stamp.mode)}:
        listing.add(path for path, state in mirror.last.items() if state.stamp.inode in linked)
    spellings = Counter(path.casefold() for path in listing.stamps)
    absent: set[str] = set()
    for path in list(listing.stamps):
        folder, name = os.path.split(path)
        # Where case does not count, a file renamed from a to A answers to both.
        if spellings[path.casefold()] > 1 and (folder in absent or name not in os.listdir(folder)):
            absent.add(path)
            del listing.stamps[path]
        elif os.path.isdir(path) and (name in SEALED or is_environment(path)):
            listing.sealed.add(path)
    return mirror.look(listing, lambda: None), listing.unreadable


class Plan:
    def __init__(self, edits: Edits, mirror: Mirror) -> None:
        self._mirror = mirror
        self.targets: dict[str, State | None] = {}
        self.moves: dict[str, str] = {}  # to a path, from the one that has its file now
        self.left: dict[str, str] = {}
        groups = {state.names for changes in edits.values() for change in changes for state in change if state}
        self.paths = {name for names in groups for name in names} | edits.keys()
        self.now, unreadable = look(mirror, self.paths)
        self._originals = {path: changes[0].before for path, changes in edits.items()}
        self._locked, self._being_written = locked_here(), being_written_here() if edits else set()
        for path, changes in edits.items():
            target = self.now.get(path)
            try:
                if hidden_by(unreadable, path):
                    self.left[path] = remarks.UNREADABLE
                    continue
                for change in reversed(changes):
                    target = self._without(change, target, path)
            except _Conflict:
                self.left[path] = remarks.CONFLICT
            except OSError as error:
                self.left[path] = remarks.failure(error)
            else:
                if differs(self.now.get(path), target) or self._lacks_a_link(path, target):
                    self.targets[path] = target
        self._gather_names()
        while self._drop_the_impossible():
            pass

    def _gather_names(self) -> None:
        """A file's names may have been recorded in different steps, each of which saw only some of them."""
        groups: dict[Hashable, dict[str, State]] = defaultdict(dict)
        for path, target in self.targets.items():
            if target and target.kind == "file":
                groups[target.stamp.version][path] = target
        for group in groups.values():
            if seen := {name for names in {target.names for target in group.values()} for name in names}:
                names = tuple(sorted(seen | group.keys()))
                self.targets |= {path: replace(target, names=names) for path, target in group.items()}

    def needs_no_copy(self, path: str) -> bool:
        return path not in self.targets or path in self.moves or _same_file(self.now.get(path), self.targets[path])

    def _lacks_a_link(self, path: str, target: State | None) -> bool:
        names = target.names if target else ()
        return any(name not in self.now or self.now[name].stamp.inode != self.now[path].stamp.inode for name in names)

    def _without(self, change: Change, now: State | None, path: str) -> State | None:
        before, after = change
        if alike(now, after):
            return before
        if alike(now, before):
            return now
        if not (now and before and after and now.kind == before.kind == after.kind and now.kind in ("file", "folder")):
            raise _Conflict
        if same_contents(now, after):
            result = before
        elif same_contents(before, after) or same_contents(before, now):
            result = now
        else:
            result = self._merged(before, after, now, path)
        mode = before.stamp.mode if now.mode == after.mode else now.stamp.mode
        return replace(result, stamp=result.stamp._replace(mode=mode))

    def _merged(self, before: State, after: State, now: State, path: str) -> State:
        base, old, new = after.text(), before.text(), now.text()
        if base is None or old is None or new is None or (data := merge(base, old, new)) is None:
            raise _Conflict
        if path.endswith((".ipynb", ".json")) and _is_json(new) and not _is_json(data):
            raise _Conflict
        copy = self._mirror.store.put(iter([data]), len(data))
        return State("file", now.stamp._replace(size=len(data)), copy.digest, copy.digest, copy, now.names)

    def _drop_the_impossible(self) -> bool:
        """One path that is left alone can rule out others, so this is repeated until nothing more drops."""
        self._pair_moves()
        leaving = set(self.moves.values())
        stranded = {state.identity for path in self.left if (state := self._originals[path]) and state.kind == "file"}
        stranded -= {state.identity for path in self.left if (state := self.now.get(path))}
        dropped = False
        for path in sorted(self.targets):
            reason = self._cannot_arrive(path) or ("" if path in leaving else self._cannot_go(path, stranded))
            if reason:
                self.left[path], dropped = reason, True
                del self.targets[path]
        return dropped

    def _pair_moves(self) -> None:
        changing = [path for path, target in self.targets.items() if not _same_file(self.now.get(path), target)]
        offered: dict[Hashable, list[str]] = defaultdict(list)
        for path in changing:
            if (state := self.now.get(path)) and state.kind in ("file", "sealed"):
                offered[state.identity].append(path)
        self.moves = {}
        for path in changing:
            target = self.targets[path]
            found = offered.get(target.identity) if target else None
            if found and same_contents(self.now[found[-1]], target):
                self.moves[path] = found.pop()

    def _cannot_arrive(self, path: str) -> str:
        if (target := self.targets[path]) is None:
            return ""
        above = os.path.dirname(path)
        has_folder = is_a("folder", self.targets[above]) if above in self.targets else is_real_folder(above)
        if not has_folder and path not in self.now:  # A folder that still holds something is never removed.
            return remarks.NO_FOLDER
        if target.kind in ("folder", "link") or self.needs_no_copy(path):
            return ""
        if target.kind == "sealed":
            return remarks.SEALED
        if target.source and target.source.intact():
            return ""
        twins = (self.targets.get(name, self.now.get(name)) for name in target.names if self.needs_no_copy(name))
        return "" if any(alike(twin, target) for twin in twins) else remarks.lost(target.stamp.size)

    def _cannot_go(self, path: str, stranded: set[Hashable]) -> str:
        state, target = self.now.get(path), self.targets[path]
        if state is None or state.kind in ("folder", "link") or _same_file(state, target):
            return ""
        if state.kind == "sealed":
            return remarks.SEALED
        if state.stamp.number in self._locked or (target and path in self._being_written):
            return remarks.IN_USE
        if target is None and state.identity in stranded:
            return remarks.ONLY_COPY
        if state.source is None:
            store = self._mirror.store
            hold = store.hold(path, state.stamp)
            kept = hold if hold and store.keep(hold, self._mirror.size) else store.copy(path, state.stamp)
            if kept is None:
                return remarks.CANNOT_KEEP
            self.now[path] = replace(state, source=kept)
        return ""


def is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


def _same_file(one: State | None, other: State | None) -> bool:
    return bool(one and other and one.identity == other.identity and same_contents(one, other))


def _is_json(data: bytes) -> bool:
    try:
        json.loads(data)
    except (ValueError, RecursionError):
        return False
    return True
