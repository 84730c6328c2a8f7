"""A turn's net changes, as the user reads them."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from ipy_agent.core.diff import diff, tally
from ipy_agent.core.events import Difference
from ipy_agent.core.text import clip
from ipy_agent.undo.files import limits
from ipy_agent.undo.files.scope import Scope
from ipy_agent.undo.files.state import Change, State, differs, is_a, same_contents


def summarise(net: dict[str, Change], scope: Scope, shows_diff: Callable[[Path], bool]) -> list[Difference]:
    net = {path: change for path, change in sorted(net.items()) if differs(*change)}
    gone = {old.identity: path for path, (old, new) in net.items() if old and old.kind != "folder" and not new}
    origins = {}
    for path, (old, new) in net.items():
        if new and not old and new.identity in gone and same_contents(new, net[gone[new.identity]].before):
            origins[path] = gone.pop(new.identity)
    implied = set(origins.values())
    for path in net:  # A folder that came or went with its files needs no line of its own.
        if (above := net.get(os.path.dirname(path))) and None in above:
            implied.add(os.path.dirname(path))
    differences, room = [], limits.DIFFS
    for path, (old, new) in net.items():
        if path in implied:
            continue
        name = scope.name(path) + "/" * is_a("folder", new or old)
        if path in origins:
            differences.append(Difference(name, f"moved from {scope.name(origins[path])}"))
            continue
        changes = _diff(old, new) if room and shows_diff(Path(path)) else ""
        room -= bool(changes)
        differences.append(
            Difference(
                name,
                _what(old, new, changes),
                clip(changes, limits.DIFF_CHARACTERS),
                "added" if not old else "changed" if new else "removed",
            )
        )
    return differences


def _diff(old: State | None, new: State | None) -> str:
    before, after = (state.text() if state else b"" for state in (old, new))
    if before is None or after is None:
        return ""
    return diff(before.decode("utf-8-sig", "replace"), after.decode("utf-8-sig", "replace"))


def _what(old: State | None, new: State | None, changes: str) -> str:
    if old is None or new is None:
        return "created" if new else "deleted"
    if new.kind == "link":
        return f"now links to {new.detail!r}"
    if old.kind != new.kind:
        return "replaced"
    if not same_contents(old, new):
        return tally(changes) if changes else "changed"
    return f"mode {old.mode:o} → {new.mode:o}" if old.mode != new.mode else "hard link changed"
