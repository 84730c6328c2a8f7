"""Restoring files. A plan for every path is made before anything is touched, and then carried out."""

from __future__ import annotations

import errno
import glob
import importlib.util
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ipy_agent.core.fileio import draft_beside, draft_name, remove_path
from ipy_agent.core.text import compare, is_json, lines_of
from ipy_agent.undo.files import filesystem, warnings
from ipy_agent.undo.files.copies import InMemory, OnDisk
from ipy_agent.undo.files.filesystem import is_real_folder, parents, stamp_at, stamp_of, within
from ipy_agent.undo.files.snapshot import (
    CACHES,
    TEXT_BYTES,
    Listing,
    Mirror,
    PathChange,
    PathState,
    Workspace,
    differs,
    is_a,
    same_contents,
    same_contents_and_mode,
)
from ipy_agent.undo.files.trash import TrashBatch

# For each path, its changes in order. There are several where someone else changed it between two steps.
Edits = dict[str, list[PathChange]]
# These errors mean that the files are no longer as planned. Any other, such as a full disk, is worth another try.
_FINAL_ERRORS = (errno.EBUSY, errno.ENOTDIR, errno.ENOENT)


class _Conflict(Exception):
    """The file has changed since the turn, in a way that cannot be merged."""


class RestorePlan:
    """What each path should become (`targets`), and the reason for each one that must stay as it is (`left`).

    Making a plan changes nothing in the workspace, so it also serves as a dry run. `blocked` gives the paths that are
    already known to stay, with their reasons.
    """

    def __init__(self, edits: Edits, mirror: Mirror, batch: TrashBatch, blocked: Mapping[str, str]) -> None:
        self.targets: dict[str, PathState | None] = {}
        self.moves: dict[str, str] = {}  # for each path that gets its file back by a move, where that file is now
        self.left = {path: blocked[path] for path in edits if path in blocked}
        self.paths = linked_paths(edits)
        self.mapped = filesystem.mapped_here()
        snapshot = mirror.snapshot_paths(self.paths)
        self.now = {path: state for path in snapshot.listing.stamps if (state := snapshot.state(path))}
        self.mirror, self.batch = mirror, batch
        self._locked, self._holders = filesystem.locked_here(), filesystem.holders(edits.keys())
        self._originals = {path: changes[0].before for path, changes in edits.items()}
        for path in edits.keys() - self.left.keys():
            if within(snapshot.listing.unreadable, path):
                self.left[path] = warnings.UNREADABLE
                continue
            target = self.now.get(path)
            try:
                for change in reversed(edits[path]):
                    target = _without(change, target, path)
            except _Conflict:
                is_large = path in self.now and self.now[path].stamp.size > TEXT_BYTES
                self.left[path] = warnings.TOO_LARGE_TO_MERGE if is_large else warnings.CONFLICT
            else:
                if differs(self.now.get(path), target) or self._lacks_a_link(path, target):
                    self.targets[path] = target
        self._gather_names()
        while self._drop_the_impossible():
            pass

    def carry_out(self) -> Restored:
        """Whatever is removed or overwritten goes to the trash first."""
        return _Restorer(self).run()

    def needs_no_copy(self, path: str) -> bool:
        """Whether the contents that `path` should get are already in the workspace."""
        return path not in self.targets or path in self.moves or _same_file(self.now.get(path), self.targets[path])

    def _lacks_a_link(self, path: str, target: PathState | None) -> bool:
        """Whether `path` should be a hard link to another path, and is not."""
        names = target.names if target else ()
        return any(name not in self.now or self.now[name].stamp.inode != self.now[path].stamp.inode for name in names)

    def _gather_names(self) -> None:
        """Give each target all of its hard links. Different steps may each have recorded only some of them."""
        groups: dict[Hashable, dict[str, PathState]] = defaultdict(dict)
        for path, target in self.targets.items():
            if target and target.kind == "file":
                groups[target.stamp.version][path] = target
        for group in groups.values():
            if seen := {name for names in {target.names for target in group.values()} for name in names}:
                names = tuple(sorted(seen | group.keys()))
                self.targets |= {path: replace(target, names=names) for path, target in group.items()}

    def _drop_the_impossible(self) -> bool:
        """Move the targets that cannot be reached to `left`. True if any moved, since that can rule out others."""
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
        """Find the targets whose file is now at another path, and can simply be moved back."""
        changing = [path for path, target in self.targets.items() if not _same_file(self.now.get(path), target)]
        offered: dict[Hashable, list[str]] = defaultdict(list)
        for path in sorted(changing):
            if (state := self.now.get(path)) and state.kind in ("file", "opaque"):
                offered[state.identity].append(path)
        self.moves = {}
        for path in sorted(changing):
            target = self.targets[path]
            found = offered.get(target.identity) if target else None
            if found and same_contents(self.now[found[-1]], target):
                self.moves[path] = found.pop()

    def _cannot_arrive(self, path: str) -> str:
        """Why the target of `path` cannot be put there, or ""."""
        if (target := self.targets[path]) is None:
            return ""
        above = os.path.dirname(path)
        has_folder = is_a("folder", self.targets[above]) if above in self.targets else is_real_folder(above)
        # If `path` exists, so will its folder: undo removes only empty ones.
        if not has_folder and path not in self.now:
            return warnings.NO_FOLDER
        if target.kind in ("folder", "link") or self.needs_no_copy(path):
            return ""
        if target.kind == "opaque":
            return warnings.OPAQUE
        if target.contents and target.contents.intact():
            return ""
        siblings = (self.targets.get(name, self.now.get(name)) for name in target.names if self.needs_no_copy(name))
        return (
            ""
            if any(same_contents_and_mode(sibling, target) for sibling in siblings)
            else warnings.lost(target.stamp.size)
        )

    def _cannot_go(self, path: str, stranded: set[Hashable]) -> str:
        """Why what is at `path` now cannot be removed or replaced, or "".

        `stranded` are the identities of moved files that cannot go back to their old paths, and so must not be deleted.
        """
        state, target = self.now.get(path), self.targets[path]
        if state is None or state.kind in ("folder", "link") or _same_file(state, target):
            return ""
        if state.kind == "opaque":
            return warnings.OPAQUE
        if state.stamp.number in self._locked:
            return warnings.in_use("this kernel")
        for holder in self._holders.get(path, ()):
            # The kernel's own handle is no obstacle if it only reads, or if the turn made the file: undo then removes
            # the variable that holds the handle.
            if not holder.is_kernel or (holder.writes and target and not self.follows_a_mapping(path)):
                return warnings.in_use(holder.name)
        if target is None and state.identity in stranded:
            return warnings.ONLY_COPY
        return "" if self.batch.can_hold(state.stamp.device, state.stamp.size) else warnings.TOO_LARGE_FOR_TRASH

    def follows_a_mapping(self, path: str) -> bool:
        """Whether an array is mapped from the file, and can get its old values back by a write in place."""
        state, target = self.now.get(path), self.targets[path]
        if not (state and target and state.stamp.inode == target.stamp.inode and state.stamp.number in self.mapped):
            return False
        return self.mapped[state.stamp.number] < target.stamp.size  # Reading past a file's end would kill the kernel.


def linked_paths(edits: Edits) -> set[str]:
    """The edited paths, and their hard links."""
    states = (state for changes in edits.values() for old, new, _ in changes for state in (old, new) if state)
    return {name for names in {state.names for state in states} for name in names} | edits.keys()


def _same_file(one: PathState | None, other: PathState | None) -> bool:
    return bool(one and other and one.identity == other.identity and same_contents(one, other))


def _without(change: PathChange, now: PathState | None, path: str) -> PathState | None:
    """What `path` should become if `change` is taken back and all later changes stay."""
    before, after, _ = change
    if same_contents_and_mode(now, after):
        return before
    if same_contents_and_mode(now, before):
        return now
    if not (now and before and after and now.kind == before.kind == after.kind and now.kind in ("file", "folder")):
        raise _Conflict
    if same_contents(now, after):
        result = before
    elif same_contents(before, after) or same_contents(before, now):
        result = now
    else:
        base, old, new = after.text(), before.text(), now.text()
        if base is None or old is None or new is None or (data := _merge(base, old, new)) is None:
            raise _Conflict
        if path.endswith((".ipynb", ".json")) and is_json(new) and not is_json(data):
            raise _Conflict
        merged = InMemory(data)
        result = PathState("file", now.stamp._replace(size=len(data)), merged.digest, "", merged, now.names)
    mode = before.stamp.mode if now.mode == after.mode else now.stamp.mode
    return replace(result, stamp=result.stamp._replace(mode=mode))


class _Hunk(NamedTuple):
    start: int
    stop: int
    lines: tuple[str, ...]

    @property
    def in_place(self) -> bool:
        return self.stop - self.start == len(self.lines)


def _merge(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """Apply both sets of changes to `base`. None if they overlap, or meet where their order is in doubt."""
    # Latin-1 maps bytes to characters one to one, so any encoding and any line ending comes through as it was.
    lines, *versions = (lines_of(data.decode("latin-1")) for data in (base, one, other))
    hunks = {
        _Hunk(start, stop, tuple(version[new_start:new_stop]))
        for version in versions
        for kind, start, stop, new_start, new_stop in compare(lines, version)
        if kind != "equal" and (start < stop or new_start < new_stop)
    }
    merged: list[str] = []
    previous = _Hunk(0, 0, ())
    for hunk in sorted(hunks):
        if hunk.start < previous.stop or (hunk.start == previous.stop and not (hunk.in_place or previous.in_place)):
            return None
        merged += [*lines[previous.stop : hunk.start], *hunk.lines]
        previous = hunk
    merged += lines[previous.stop :]
    if not all(line.endswith(("\n", "\r")) for line in merged[:-1]):
        return None
    return "".join(merged).encode("latin-1")


@dataclass
class Restored:
    """What came of carrying out a plan."""

    made: Edits = field(default_factory=dict)  # the changes that it made, which /redo takes back
    left: dict[str, str] = field(default_factory=dict)  # the reason for each path that did not come back
    can_retry: bool = False
    unlinked: list[str] = field(default_factory=list)  # restored, but no longer joined to a hard link outside the scan


class _Restorer:
    """Carries out a plan. A path that fails is reported, and the rest go on."""

    def __init__(self, plan: RestorePlan) -> None:
        self._plan, self._mirror, self._batch = plan, plan.mirror, plan.batch
        self._now = dict(plan.now)
        self._pending = set(plan.targets)
        self._staged: dict[str, str] = {}  # the temporary name of each file that is being moved, by its last path
        self._outcome = Restored(left=plan.left)

    def run(self) -> Restored:
        plan = self._plan
        inward = sorted(plan.targets, key=lambda path: (path.count(os.sep), path))
        folders = [path for path in inward if is_a("folder", plan.targets[path])]
        try:
            self._each(inward, self._unlock)
            self._each(plan.moves.values(), self._stage)
            self._each(reversed(inward), self._clear)
            self._each(folders, self._make_folder)
            self._each(sorted(inward, key=lambda path: not plan.needs_no_copy(path)), self._place)
            self._each(reversed(folders), self._set_mode)
        except KeyboardInterrupt:
            plan.left |= dict.fromkeys(self._pending - plan.left.keys(), warnings.INTERRUPTED)
            self._outcome.can_retry = True
        finally:
            self._unstage()
        after = self._mirror.snapshot_paths(plan.paths)
        for path in plan.targets:
            if differs(old := plan.now.get(path), new := after.state(path)):
                self._outcome.made[path] = [PathChange(old, new)]
                drop_bytecode(path)
        return self._outcome

    def _each(self, paths: Iterable[str], action: Callable[[str], None]) -> None:
        for path in paths:
            if path in self._pending and path not in self._plan.left:
                try:
                    action(path)
                except OSError as error:
                    self._plan.left[path] = warnings.failure(error)
                    self._outcome.can_retry |= error.errno not in _FINAL_ERRORS

    def _check(self, path: str) -> None:
        """Raise if `path` is no longer as the plan found it. Planning takes time, so call this just before acting."""
        if not is_real_folder(os.path.dirname(path)):
            raise OSError(errno.ENOTDIR, "the folder above is gone, or is now a link or a file")
        expected, stamp = self._now.get(path), stamp_at(path)
        if expected is None or stamp is None:
            unchanged = expected is None and stamp is None
        elif expected.kind == "file":
            unchanged = stamp.version == expected.stamp.version
        else:
            unchanged = stamp.inode == expected.stamp.inode
        if not unchanged:
            raise OSError(errno.EBUSY, "something else is there now")

    @contextmanager
    def _into_trash(self, path: str, *, stays: bool = False) -> Iterator[None]:
        """Put a copy of `path` in the trash before the caller replaces it or, with `stays`, writes into it."""
        if (state := self._now.get(path)) is None:
            yield
            return
        if os.name == "nt" and state.kind == "file" and not os.access(path, os.W_OK):
            os.chmod(path, 0o666)  # Windows neither removes nor replaces a read-only file.
        place = self._batch.keep(path, can_link=not stays and state.stamp.links == 1)
        if state.kind == "file" and not (state.contents and state.contents.intact()):
            self._plan.now[path] = replace(state, contents=OnDisk(place, stamp_of(os.lstat(place))))
        try:
            yield
        except OSError:
            if not stays:
                with suppress(OSError):
                    os.unlink(place)
            raise

    def _unlock(self, path: str) -> None:
        """Make a read-only folder writable for now. `_set_mode` gives it its final mode."""
        if (state := self._now.get(path)) and state.kind == "folder" and state.mode & 0o700 != 0o700:
            self._check(path)
            os.chmod(path, state.mode | 0o700)

    def _stage(self, path: str) -> None:
        """Move a file that is to be moved back to a temporary name first.

        Two files may have swapped places, or a file's old path may be inside a folder of the file's present name.
        """
        self._check(path)
        lasting = next(above for above in parents(path) if above not in self._plan.targets)
        self._staged[path] = os.path.join(lasting, draft_name())
        os.rename(path, self._staged[path])
        del self._now[path]

    def _unstage(self) -> None:
        """Return each file that is still under its temporary name to where it came from, and report it."""
        for path, waiting in self._staged.items():
            if not os.path.lexists(waiting):
                continue
            with suppress(OSError):
                if not os.path.lexists(path) and os.path.realpath(path) == path:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    os.rename(waiting, path)
            self._plan.left[waiting if os.path.lexists(waiting) else path] = warnings.ONLY_COPY

    def _clear(self, path: str) -> None:
        """Remove what is at `path` if nothing should be there, or if a rename could not replace it."""
        state, target = self._now.get(path), self._plan.targets[path]
        if state and (target is None or (state.kind != target.kind and {state.kind, target.kind} - {"file", "link"})):
            self._check(path)
            if state.kind != "folder":
                with self._into_trash(path):
                    os.unlink(path)
            elif not _remove_folder(path):
                os.chmod(path, state.mode)
                self._plan.left[path] = warnings.NOT_EMPTY
                return
            del self._now[path]
        if target is None:
            self._pending.remove(path)

    def _make_folder(self, path: str) -> None:
        self._check(path)
        if path not in self._now and (target := self._plan.targets[path]):
            os.mkdir(path, target.mode | 0o700)

    def _set_mode(self, path: str) -> None:
        if (target := self._plan.targets[path]) and is_real_folder(path):
            os.chmod(path, target.mode)
        self._pending.remove(path)

    def _place(self, path: str) -> None:
        """Restore the file or link that should be at `path`."""
        target = self._plan.targets[path]
        if target is None or target.kind == "folder":
            return
        # A sibling is another hard link of the target that already has the right contents.
        siblings = (
            name
            for name in target.names
            if name not in self._pending and same_contents_and_mode(self._now.get(name), target)
        )
        sibling = next(siblings, None)
        if not (sibling and (stamp := stamp_at(path)) and stamp.inode == stamp_of(os.lstat(sibling)).inode):
            self._check(path)
            self._put(path, target, sibling)
        if target.kind == "file":
            self._mirror.note_restored(stamp_of(os.lstat(path)), target)
        self._now[path] = target
        self._pending.remove(path)

    def _put(self, path: str, target: PathState, sibling: str | None) -> None:
        """Choose the way to restore `path` that keeps its hard links and memory maps, and copies least."""
        plan, now = self._plan, self._now.get(path)
        same_inode = now is not None and now.stamp.inode == target.stamp.inode
        lacks_names = 0 < len(target.names) < target.stamp.links
        has_unseen_links = now and same_inode and 0 < len(now.names) < now.stamp.links <= target.stamp.links
        if target.kind == "link":
            with self._replacing(path) as draft:
                os.symlink(target.link, draft)
        elif sibling:
            with self._replacing(path) as draft:
                os.link(sibling, draft)
            if waiting := self._staged.get(plan.moves.get(path, "")):
                os.unlink(waiting)
        elif origin := plan.moves.get(path):
            if origin not in self._staged or not os.path.lexists(self._staged[origin]):
                raise OSError(errno.EBUSY, "it could not be moved")
            with self._into_trash(path):
                os.replace(self._staged[origin], path)
            if target.kind == "file" and plan.now[origin].mode != target.mode:
                os.chmod(path, target.mode)
        elif now and same_contents(now, target) and (same_inode or now.stamp.links == 1):
            os.chmod(path, target.mode)
        elif has_unseen_links or plan.follows_a_mapping(path):
            with self._into_trash(path, stays=True):
                _write_in_place(path, target, plan.now[path])
        else:
            trashed = self._links_in_trash.get((target.stamp.version, target.stamp.mode)) if lacks_names else None
            with self._replacing(path) as draft:
                if trashed:
                    os.link(trashed, draft)
                else:
                    _write_draft(draft, target, path if is_a("file", now) else None)
            if now and same_inode and now.stamp.number in plan.mapped:
                plan.left[path] = warnings.STILL_MAPPED
            elif lacks_names and not trashed:
                self._outcome.unlinked.append(path)

    @cached_property
    def _links_in_trash(self) -> dict[Hashable, str]:
        """The files in the trash, by version and mode.

        If another hard link of a file was deleted earlier, the file is linked to that, and the two stay one file when
        the deletion is undone too.
        """
        listing, trash = Listing(), str(self._batch.trash.folder)
        listing.walk([trash], Workspace(trash), lambda: None)
        return {(stamp.version, stamp.mode): path for path, stamp in listing.files().items()}

    @contextmanager
    def _replacing(self, path: str) -> Iterator[str]:
        """Yield a draft for the caller to fill, and rename it over `path`, which never writes through a link there."""
        with draft_beside(path) as draft:
            yield str(draft)
            with self._into_trash(path):
                os.replace(draft, path)


def _write_draft(draft: str, target: PathState, replaced: str | None) -> None:
    """Write the contents, owner and mode of `target` to a new file. `replaced` is the file that it will replace."""
    with filesystem.open_private(draft) as stream:
        _write_contents(target, stream, sparse=True)
    if replaced:
        with suppress(OSError):
            shutil.copystat(replaced, draft)  # for its access lists and extended attributes
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(draft, target.stamp.user, target.stamp.group)
    os.chmod(draft, target.mode)
    # Editors, make and autoreload notice a rewrite only if it is newer.
    os.utime(draft, ns=(time.time_ns(), time.time_ns() if replaced else target.stamp.modified))


def _write_in_place(path: str, target: PathState, now: PathState) -> None:
    """Write into the existing file, since after a rename a memory map or an unseen hard link would not follow."""
    with open(path, "r+b", opener=lambda name, flags: os.open(name, flags | filesystem.SAFE_OPEN_FLAGS)) as stream:
        if stamp_of(os.fstat(stream.fileno())).inode != now.stamp.inode:
            raise OSError(errno.EBUSY, "it was replaced just now")
        try:
            _write_contents(target, stream, sparse=False)
        except BaseException:
            _write_contents(now, stream, sparse=False)
            raise
    os.chmod(path, target.mode)


def _write_contents(state: PathState, stream: BinaryIO, *, sparse: bool) -> None:
    """Write the saved contents over `stream`. With `sparse`, runs of zeros become holes."""
    if state.contents is None or not state.contents.intact():
        raise OSError(errno.ENOENT, "its copy is gone")
    stream.seek(0)
    for chunk in state.contents.chunks():
        if sparse and chunk == bytes(len(chunk)):
            stream.seek(len(chunk), os.SEEK_CUR)
        else:
            stream.write(chunk)
    stream.truncate()
    stream.flush()
    os.fsync(stream.fileno())


def _remove_folder(path: str) -> bool:
    """Remove a folder that holds nothing but caches. False if it holds more."""
    names = os.listdir(path)
    if not CACHES.issuperset(names):
        return False
    for cache in names:
        remove_path(Path(path, cache))
    os.rmdir(path)
    return True


def drop_bytecode(path: str) -> None:
    """Delete a module's .pyc files, which Python would trust if the restored source had the same size and second."""
    if path.endswith(".py"):
        cache = Path(importlib.util.cache_from_source(path)).parent
        with suppress(OSError):
            for compiled in cache.glob(f"{glob.escape(Path(path).stem)}.*.pyc"):
                compiled.unlink()
