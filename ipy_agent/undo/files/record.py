"""All that one turn did to files."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ipy_agent.core.events import Difference
from ipy_agent.undo.files import remarks
from ipy_agent.undo.files.foresight import foresee
from ipy_agent.undo.files.listing import Tick, hidden_by
from ipy_agent.undo.files.mirror import Mirror
from ipy_agent.undo.files.plan import Edits
from ipy_agent.undo.files.restore import restore
from ipy_agent.undo.files.scope import Scope, located
from ipy_agent.undo.files.state import Change, alike, differs, is_a
from ipy_agent.undo.files.store import Hold
from ipy_agent.undo.files.summary import summarise
from ipy_agent.undo.files.trashed import Trashed
from ipy_agent.undo.files.watch import Findings, Watch
from ipy_agent.undo.record import Reverted
from ipy_agent.undo.trash import watching_trash


class FileRecord:
    def __init__(self, mirror: Mirror, scope: Scope, shows_diff: Callable[[Path], bool]) -> None:
        self._mirror, self._scope, self._shows_diff = mirror, scope, shows_diff
        self._parts: list[Edits | Trashed] = []
        self._gaps: dict[tuple[str, str], None] = {}  # what the steps did not see
        self._losses: dict[str, str] = {}  # what they saw, and could not keep

    def ignore(self, paths: Collection[Path]) -> None:
        """Never record or restore these, or anything under them."""
        self._scope.ignored |= {os.path.realpath(path) for path in paths}

    def beyond_undo(self, paths: Sequence[Path], *, by_file_tool: bool = False) -> str:
        """Why a change to these could not be undone, or "". A file tool's paths are covered wherever they lie."""
        return foresee(paths, self._mirror, self._scope, by_file_tool)

    @contextmanager
    def step(self, paths: Sequence[Path] | None, tick: Tick) -> Iterator[None]:
        """Record one action, which can change only `paths`, or anything in the workspace if that is None."""
        watch = Watch(self._mirror, self._scope, paths, tick)
        with watching_trash() as puts:
            try:
                yield
            finally:
                self._finish(watch, [Trashed(located(path), str(place)) for path, place in puts], tick)

    def _finish(self, watch: Watch, trashed: list[Trashed], tick: Tick) -> None:
        trashed = [item for item in trashed if not watch.prefers_copies(item.path)]
        gap, gone = (self._scope.workspace, remarks.UNRECORDED), {item.path for item in trashed}
        if first_gap := gap not in self._gaps:
            self._gaps[gap] = None
        for item in trashed:
            self._add_trashed(item)
        found = None
        try:
            found = watch.finish(tick, gone)
        finally:
            # The action has happened, so an interrupt waits for the record. A second one does not.
            self._add(found or watch.finish(lambda: None, gone))
            if first_gap:
                del self._gaps[gap]

    def _add_trashed(self, item: Trashed) -> None:
        """Unless the order matters, the edits stay in one part, where each file comes back wholly or not at all."""
        last = self._parts[-1] if self._parts else None
        if isinstance(last, dict) and not item.bears_on(last):
            self._parts.insert(-1, item)
        else:
            self._parts.append(item)

    def _add(self, found: Findings) -> None:
        self._gaps |= dict.fromkeys(found.gaps)
        if not self._parts or not isinstance(edits := self._parts[-1], dict):
            self._parts.append(edits := {})
        for path, change in found.changes.items():
            changes = edits.setdefault(path, [])
            if changes and alike(changes[-1].after, change.before):
                change = Change(changes.pop().before, change.after)
            old, new = change
            if differs(old, new) or (old and new and old.names != new.names):
                changes.append(change)
            if not changes:
                del edits[path]
        if found.vanished:
            self._rescue(found)

    def _rescue(self, found: Findings) -> None:
        """Give what has just vanished to the states that lack a copy of it, such as one from before it was moved."""
        for edits in (part for part in self._parts if isinstance(part, dict)):
            for path, changes in edits.items():
                for index, (old, new) in enumerate(changes):
                    if old and old.kind == "file" and not old.source and old.identity in found.vanished:
                        source = found.vanished[old.identity]
                        if isinstance(source, Hold) and not self._mirror.store.keep(source, self._mirror.size):
                            source = None
                        if source:
                            changes[index] = Change(replace(old, source=source), new)
                        else:
                            self._losses[path] = remarks.lost(old.stamp.size)

    def notes(self) -> list[str]:
        """What the steps did not cover, or changed beyond recovery."""
        sealed = {path: change for path, change in self._net().items() if any(is_a("sealed", s) for s in change)}
        moved = {old.identity for old, _ in sealed.values() if old} & {n.identity for _, n in sealed.values() if n}
        unmoved = [
            (path, remarks.SEALED) for path, c in sealed.items() if any(s and s.identity not in moved for s in c)
        ]
        return self._say([*self._losses.items(), *unmoved, *self._gaps])

    def differences(self) -> list[Difference]:
        return summarise(self._net(), self._scope, self._shows_diff)

    def _net(self) -> dict[str, Change]:
        net: dict[str, Change] = {}
        for part in self._parts:
            if isinstance(part, dict):
                steps = {path: Change(changes[0].before, changes[-1].after) for path, changes in part.items()}
            elif part.fetched is None:
                steps = {path: Change(None, None) for path in net if hidden_by({part.path}, path)}
                steps[part.path] = Change(part.state(self._mirror), None)
            else:
                steps = {part.path: Change(None, part.state(self._mirror))}
            for path, change in steps.items():
                net[path] = Change(net.get(path, change).before, change.after)
        return {path: change for path, change in net.items() if not self._scope.ignores(path)}

    def uncertain(self) -> list[Difference]:
        return []

    def remains(self) -> list[str]:
        return self._say(list(self._losses.items()))

    def revert(self, *, uncertain: bool = False) -> Reverted:
        inverse = FileRecord(self._mirror, self._scope, self._shows_diff)
        left: dict[str, str] = {}
        try:
            for part in reversed(self._parts):
                left |= self._revert_part(part, inverse)
        except KeyboardInterrupt:
            # Raising would lose the inverse of what is already done.
            left[self._scope.workspace] = remarks.INTERRUPTED
        changed = sorted(path for path, change in inverse._net().items() if differs(*change) and path not in left)
        implied = {os.path.dirname(path) for path in changed}
        restored = [self._scope.name(path) for path in changed if path not in implied]
        return Reverted(inverse, restored, left=self._say([*left.items(), *self._gaps]))

    def _revert_part(self, part: Edits | Trashed, inverse: FileRecord) -> dict[str, str]:
        if isinstance(part, dict):
            made, left = restore({path: part[path] for path in part if not self._scope.ignores(path)}, self._mirror)
            inverse._parts.append(made)
            return left
        if not self._scope.ignores(part.path):
            outcome = part.reverse(self._mirror, self._scope)
            if isinstance(outcome, str):
                return {part.path: outcome}
            inverse._parts.append(outcome)
        return {}

    def _say(self, pairs: list[tuple[str, str]]) -> list[str]:
        return remarks.sentences((pair for pair in pairs if not self._scope.ignores(pair[0])), self._scope)
