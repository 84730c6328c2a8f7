"""Recording what each step of a turn did to files, deciding whose each change is, and taking the changes back.

A change is *certain* if the step names its path, and so is the agent's. Undo asks before it takes back any other.
"""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ipy_agent.core.events import Difference
from ipy_agent.core.text import clip, diff, tally
from ipy_agent.undo.files import snapshot, warnings
from ipy_agent.undo.files.copies import HELD_FILES, Contents, CopyStore, HeldOpen, OnDisk
from ipy_agent.undo.files.filesystem import holders, is_real_folder, parents, resolve_parent, stamp_at, within
from ipy_agent.undo.files.named_paths import NamedPaths
from ipy_agent.undo.files.restore import Edits, Restored, RestorePlan, drop_bytecode, linked_paths
from ipy_agent.undo.files.snapshot import (
    FileSnapshot,
    Listing,
    Mirror,
    PathChange,
    PathState,
    Tick,
    Workspace,
    differs,
    in_repository,
    is_a,
    is_noise,
    same_contents,
    same_contents_and_mode,
)
from ipy_agent.undo.files.trash import Trash, TrashBatch, relocate, watching_trash
from ipy_agent.undo.journal import Reverted

_MAX_DIFFS = 100
_DIFF_CHARACTERS = 20_000
_DATABASE_SIDE_FILES = ("-wal", "-shm", "-journal", ".wal")


class FileKeeper:
    """Makes the file records of one session and workspace, which share its copies and its trash.

    Nothing is written to disk until the first step. Copies go in the folder `state`, and take at most `budget()` bytes.
    `make_room()` drops the oldest turn's record, and returns False if there is none. `shows_diff` returns False for a
    file whose contents must not be displayed.
    """

    def __init__(
        self,
        workspace: Path,
        state: Path,
        budget: Callable[[], int],
        make_room: Callable[[], bool],
        shows_diff: Callable[[Path], bool],
    ) -> None:
        self._workspace, self._state = os.path.realpath(workspace), os.path.realpath(state)
        self.mirror = Mirror(CopyStore(Path(self._state, "undo"), budget, make_room))
        self.trash = Trash(Path(self._state, "trash"))
        self.shows_diff = shows_diff

    def record(self) -> FileRecord:
        # The workspace may be the home folder, with the state folder in it.
        return FileRecord(self, Workspace(self._workspace, {self._state}))

    def close(self) -> None:
        self.mirror.forget()
        self.mirror.store.close()


@dataclass
class _Caveats:
    """The paths that undo will not restore, each with a reason from `warnings`. The first two are ordered sets."""

    unseen: dict[tuple[str, str], None] = field(default_factory=dict)  # not scanned
    unrecorded: dict[tuple[str, str], None] = field(default_factory=dict)  # changed, but it is not known how
    lost: dict[str, str] = field(default_factory=dict)  # overwritten, with no copy
    blocked: dict[str, str] = field(default_factory=dict)  # changed by the agent while another process was writing
    others: dict[str, str] = field(default_factory=dict)  # changed during a step, by someone else


@dataclass
class FileRecord:
    """All that one turn did to files. It is a `Record`, as `journal.py` describes."""

    keeper: FileKeeper
    workspace: Workspace
    _parts: list[Edits | _Trashed] = field(default_factory=list)  # in order; undo goes through them backwards
    _caveats: _Caveats = field(default_factory=_Caveats)
    # Only on the record for /redo: each file that the undo left, with the reason and its state before the turn.
    _stayed: dict[str, tuple[str, PathState]] = field(default_factory=dict)

    def another(self) -> FileRecord:
        """An empty record that covers the same paths."""
        return FileRecord(self.keeper, self.workspace)

    def ignore(self, paths: Collection[Path]) -> None:
        """Never record or restore these, or anything under them."""
        self.workspace.ignored |= {os.path.realpath(path) for path in paths}

    def beyond_undo(self, named: NamedPaths) -> str:
        """Why a step that does what `named` says could not be undone, or ""."""
        return warnings.before_step(named, self.keeper.mirror, self.workspace)

    @contextmanager
    def step(self, named: NamedPaths, tick: Tick) -> Iterator[None]:
        """Record the action that runs inside the block. The caller may add to `named` until the block ends."""
        step = _FileStep(self.keeper.mirror, self.workspace, self._caveats, named, tick)
        with watching_trash() as puts:
            try:
                yield
            finally:
                self._finish(step, [_Trashed(resolve_parent(path), str(place)) for path, place in puts], tick)

    def _finish(self, step: _FileStep, trashed: list[_Trashed], tick: Tick) -> None:
        gap, gone = (self.workspace.root, warnings.UNRECORDED), {item.path for item in trashed}
        is_first_gap = gap not in self._caveats.unrecorded
        self._caveats.unrecorded[gap] = None  # This stays in the report only if the recording below is cut short.
        for item in trashed:
            # An unrelated deletion goes before the latest edits, so that later edits join those in one part. Each file
            # then comes back wholly or not at all.
            last = self._parts[-1] if self._parts else None
            if isinstance(last, dict) and not item.overlaps(last):
                self._parts.insert(-1, item)
            else:
                self._parts.append(item)
        found = None
        try:
            found = step.finish(tick, gone)
        finally:
            # The action has already happened, so after an interrupt the scan is made again. A second interrupt stops
            # it.
            self._add(found or step.finish(lambda: None, gone))
            if is_first_gap:
                del self._caveats.unrecorded[gap]

    def _add(self, found: _StepChanges) -> None:
        """Merge a step's changes into the latest edits. Consecutive changes to one path become one."""
        if not self._parts or not isinstance(edits := self._parts[-1], dict):
            self._parts.append(edits := {})
        for path, change in found.changes.items():
            changes = edits.setdefault(path, [])
            if (
                changes
                and changes[-1].certain == change.certain
                and same_contents_and_mode(changes[-1].after, change.before)
            ):
                change = change._replace(before=changes.pop().before)
            old, new, _ = change
            if differs(old, new) or (old and new and old.names != new.names):
                changes.append(change)
            if not changes:
                del edits[path]
        if found.vanished:
            self._keep_vanished(found.vanished)

    def _keep_vanished(self, vanished: dict[Hashable, Contents | None]) -> None:
        """Attach the contents of files that a step has deleted or replaced to the recorded states that have no copy.

        A large file may have been moved in one step and deleted in a later one. If it cannot be kept, it is noted as
        lost.
        """
        mirror = self.keeper.mirror
        for path, changes in self._all_edits():
            for index, change in enumerate(changes):
                if (old := change.before) and old.kind == "file" and not old.contents and old.identity in vanished:
                    contents = vanished[old.identity]
                    if contents and (not isinstance(contents, HeldOpen) or mirror.store.keep(contents, mirror.size)):
                        changes[index] = change._replace(before=replace(old, contents=contents))
                    else:
                        self._caveats.lost[path] = warnings.lost(old.stamp.size)

    def _all_edits(self) -> Iterator[tuple[str, list[PathChange]]]:
        return (item for part in self._parts if isinstance(part, dict) for item in part.items())

    def _net(self, *, certain: bool = True) -> dict[str, PathChange]:
        """Each path's overall change in the turn, counting either the certain changes or the uncertain ones."""
        net: dict[str, PathChange] = {}
        for part in self._parts:
            if isinstance(part, dict):
                chosen = {path: [c for c in changes if c.certain == certain] for path, changes in part.items()}
                steps = {path: PathChange(each[0].before, each[-1].after) for path, each in chosen.items() if each}
            elif not certain:
                continue
            elif part.fetched is None:
                steps = {path: PathChange(None, None) for path in net if within([part.path], path)}
                steps[part.path] = PathChange(part.state(self.keeper.mirror), None)
            else:
                steps = {part.path: PathChange(None, part.state(self.keeper.mirror))}
            for path, change in steps.items():
                net[path] = PathChange(net.get(path, change).before, change.after)
        return {
            path: change
            for path, change in sorted(net.items())
            if differs(change.before, change.after) and not self.workspace.ignores(path)
        }

    def notes(self) -> list[str]:
        """Sentences on what the steps did not cover, or changed beyond recovery."""
        opaque = {path: c for path, c in self._net().items() if is_a("opaque", c.before) or is_a("opaque", c.after)}
        moved = {c.before.identity for c in opaque.values() if c.before}
        moved &= {c.after.identity for c in opaque.values() if c.after}
        unmoved = [
            (path, warnings.OPAQUE)
            for path, (old, new, _) in opaque.items()
            if any(state and state.identity not in moved for state in (old, new))
        ]
        return self._sentences(
            [*self._caveats.lost.items(), *unmoved, *self._caveats.unrecorded, *self._caveats.unseen]
        )

    def differences(self) -> list[Difference]:
        return _describe(self._net(), self.workspace, self.keeper.shows_diff)

    def uncertain(self) -> list[Difference]:
        return _describe(self._net(certain=False), self.workspace, self.keeper.shows_diff)

    def created(self) -> set[str]:
        return {path for path, change in self._net().items() if change.before is None}

    def remains_by_path(self) -> dict[str, str]:
        """A dry run: a sentence for each file that the agent changed and `revert` would have to leave."""
        return {
            path: sentence for path, reason in self._reasons_to_stay() for sentence in self._sentences([(path, reason)])
        }

    def not_restored(self) -> dict[str, str]:
        """On the record for /redo: a sentence for each file that the undo left, and the user has not put back since."""
        now = self.keeper.mirror.snapshot_paths(self._stayed)
        return {
            path: sentence
            for path, (reason, original) in self._stayed.items()
            if not same_contents(now.state(path), original)
            for sentence in self._sentences([(path, reason)])
        }

    def _reasons_to_stay(self) -> list[tuple[str, str]]:
        """Why undo would leave each path. Only the last part that changed a path is judged, as it is undone first."""
        left, later = self._caveats.lost | self._caveats.blocked, set[str]()
        for part in reversed(self._parts):
            if isinstance(part, _Trashed):
                if not (within(later, part.path) or any(within([part.path], path) for path in later)):
                    left[part.path] = part.obstacle(self.keeper.mirror, self.workspace)
                later.add(part.path)
            else:
                edits = {path: changes for path, changes in part.items() if not within(later, path)}
                left |= RestorePlan(edits, self.keeper.mirror, self._new_batch(), self._caveats.blocked).left
                later |= part.keys()
        agents = self._net()
        return [(path, reason) for path, reason in left.items() if reason and path in agents]

    def revert(self, *, uncertain: bool = False) -> Reverted:
        inverse, rest, batch = self.another(), self.another(), self._new_batch()
        originals = {path: change.before for path, change in self._net().items() if change.before}
        left: dict[str, str] = {}
        unlinked: list[tuple[str, str]] = []
        can_retry = False
        for part in reversed(self._parts):
            if isinstance(part, dict):
                edits = {path: [c for c in changes if c.certain or uncertain] for path, changes in part.items()}
                edits = {
                    path: changes for path, changes in edits.items() if changes and not self.workspace.ignores(path)
                }
                done = RestorePlan(edits, self.keeper.mirror, batch, self._caveats.blocked).carry_out()
                inverse._parts.append(done.made)
                agreed = {path: [c._replace(certain=True) for c in edits[path]] for path in done.left if path in edits}
                rest._parts.insert(0, agreed)
            else:
                done = self._reverse(part, inverse, batch)
                if done.left:
                    rest._parts.insert(0, part)
            left |= done.left
            unlinked += [(path, warnings.UNLINKED) for path in done.unlinked]
            can_retry |= done.can_retry
        rest._caveats.blocked = self._caveats.blocked
        inverse._stayed = {path: (left[path], originals[path]) for path in left.keys() & originals.keys()}
        self._keep_originals(left.keys() | (set() if uncertain else self._net(certain=False).keys()), batch)
        reverted = Reverted(
            inverse, left=self._sentences([*left.items(), *self._caveats.unrecorded]), rest=rest if can_retry else None
        )
        changed = {path: change for path, change in inverse._net().items() if path not in left}
        implied = {os.path.dirname(path) for path in changed}  # A folder needs no mention beside its files.
        for path, change in changed.items():
            if path not in implied:
                (reverted.restored if change.after else reverted.removed).append(self.workspace.name(path))
        reverted.notes = batch.notes() + self._sentences(
            [*unlinked, *self._caveats.others.items(), *self._caveats.unseen]
        )
        return reverted

    def _reverse(self, part: _Trashed, inverse: FileRecord, batch: TrashBatch) -> Restored:
        """Take a deletion back from the trash or, for /redo, make it again."""
        if self.workspace.ignores(part.path):
            return Restored()
        if obstacle := part.obstacle(self.keeper.mirror, self.workspace):
            return Restored(left={part.path: obstacle})
        try:
            inverse._parts.append(part.reverse(self.keeper.mirror, self.workspace, batch))
        except OSError as error:
            return Restored(left={part.path: warnings.failure(error) + part.whereabouts}, can_retry=True)
        return Restored()

    def _keep_originals(self, paths: set[str], batch: TrashBatch) -> None:
        """Put the earlier versions of `paths` in the trash, since their only copies go when this record is dropped."""
        for path, changes in self._all_edits():
            old = changes[0].before
            if path in paths and old and old.contents and old.contents.intact():
                paths.remove(path)
                with suppress(OSError):
                    batch.keep_original(path, old.contents.chunks())

    def _new_batch(self) -> TrashBatch:
        return TrashBatch(self.keeper.trash, self.workspace.root)

    def _sentences(self, reasons: list[tuple[str, str]]) -> list[str]:
        return warnings.sentences((pair for pair in reasons if not self.workspace.ignores(pair[0])), self.workspace)


@dataclass
class _StepChanges:
    changes: dict[str, PathChange] = field(default_factory=dict)
    # by identity, the contents that no path has any more
    vanished: dict[Hashable, Contents | None] = field(default_factory=dict)


class _FileStep:
    """Finds what one step changed, by comparing snapshots from before and after it."""

    def __init__(self, mirror: Mirror, workspace: Workspace, caveats: _Caveats, named: NamedPaths, tick: Tick) -> None:
        self._mirror, self._workspace, self._caveats, self._named = mirror, workspace, caveats, named
        mirror.prepare()
        self._overwritten = self._covered(named.overwritten)
        self._in_repository = {path for path in named.overwritten if in_repository(path)}
        # These paths are looked at whatever the scan's limits, with the folders that the step must make for them.
        self._named_paths = self._overwritten | self._covered(filter(workspace.holds, named.mentioned))
        self._named_paths |= {
            above for path in self._named_paths for above in parents(path) if not os.path.lexists(above)
        }
        self._whole = not named.complete
        self._before = self._snapshot(tick, None)
        if not self._whole and self._before.hard_links:
            self._whole = True  # A write to a file with hard links shows under its other names too.
            self._before = self._snapshot(tick, None)
        # A file with no copy is held open, so that it at least survives being deleted or replaced.
        uncopied = list(self._before.uncopied().items())
        uncopied.sort(key=lambda item: (not within(self._overwritten, item[0]), -item[1].size))
        self._holds = {path: mirror.store.hold(path, stamp) for path, stamp in uncopied[:HELD_FILES]}

    def _covered(self, paths: Iterable[str]) -> set[str]:
        return {path for path in paths if not (is_noise(path) or in_repository(path) or self._workspace.ignores(path))}

    def _snapshot(self, tick: Tick, earlier: FileSnapshot | None) -> FileSnapshot:
        """Take the snapshot before the step or, given that one as `earlier`, the snapshot after it."""
        listing, root = Listing(self._mirror.scanned), self._workspace.root
        walked = earlier.listing if earlier else None
        listing.add(self._named_paths)
        listing.opaque.pop(root, None)  # A workspace may itself be an environment.
        named_folders = {path for path in self._overwritten - listing.opaque.keys() if is_real_folder(path)}
        if named_folders:
            listing.walk(named_folders, self._workspace, tick, walked)
        stamps = listing.stamps
        first = [path for path in stamps if within(self._overwritten, path)]
        first += [p for p in self._named_paths if p in stamps and stamps[p].size <= snapshot.COPY_BYTES]
        if earlier:  # After the step, copy a large file only to compare it, if its size is the same.
            sizes = {path: stamp.size for path in first if (stamp := earlier.listing.stamps.get(path))}
            first = [p for p in first if stamps[p].size <= snapshot.COPY_BYTES or stamps[p].size == sizes.get(p)]
        if self._whole and os.path.isdir(root):
            listing.walk([root], self._workspace, tick, walked)
            listing.add_repository_above(root)
        return self._mirror.snapshot(listing, first, tick, whole=self._whole)

    def finish(self, tick: Tick, trashed: set[str]) -> _StepChanges:
        """Compare the snapshots, apart from the `trashed` paths, and add to the caveats. It is safe to call twice."""
        before, after = self._before, self._snapshot(tick, self._before)
        earlier, listing, found = before.listing, after.listing, _StepChanges()
        for spots, reason in (
            (earlier.beyond_limits | listing.beyond_limits, warnings.BEYOND_LIMITS),
            (earlier.unreadable | listing.unreadable, warnings.UNREADABLE),
            (listing.app_folders, warnings.APP_FOLDERS),
        ):
            self._caveats.unseen |= {(path, reason): None for path in spots if not within(trashed, path)}
        altered = {path for path, signs in listing.opaque.items() if earlier.opaque.get(path, signs) != signs}
        self._caveats.unrecorded |= {
            (path, warnings.OPAQUE): None for path in (altered | self._in_repository) - trashed
        }
        unseen_before, unseen_after = earlier.blind_spots(), listing.blind_spots()
        touched = [path for path, stamp in listing.stamps.items() if earlier.stamps.get(path) != stamp]
        touched += [path for path in earlier.stamps if path not in listing.stamps]
        for path in touched:
            old, new = before.state(path), after.state(path)
            unknown = (not old and _hidden(unseen_before, path)) or (not new and _hidden(unseen_after, path))
            if (unknown and path not in self._named_paths) or within(trashed, path):
                continue
            if differs(old, new):
                found.changes[path] = PathChange(old, new)
            elif old and new and _may_be_rewritten(old, new):
                self._caveats.unrecorded[path, warnings.MAYBE_REWRITTEN] = None
        self._attribute(found.changes)
        present = {state.identity for path in touched if (state := after.state(path))}
        for path, (old, new, _) in found.changes.items():
            if old and old.kind == "file" and old.identity not in present and not same_contents(old, new):
                found.vanished[old.identity] = old.contents or self._holds.get(path) or found.vanished.get(old.identity)
            if is_a("opaque", old) and is_a("opaque", new):
                self._caveats.unrecorded[path, warnings.OPAQUE] = None
        return found

    def _attribute(self, changes: dict[str, PathChange]) -> None:
        """Drop the changes that are plainly someone else's, and mark those that the step does not name as uncertain."""
        agents = self._named_among(changes)
        open_in = holders({path for path, change in changes.items() if is_a("file", change.after)})
        for path, change in list(changes.items()):
            writers = [holder for holder in open_in.get(path, ()) if holder.writes]
            writer = next((holder for holder in writers if not holder.is_kernel), None)
            if _saved_in_jupyter(path, change):
                self._caveats.others[path] = warnings.SAVED_BY_USER
                del changes[path]
            elif writer and path in agents:
                self._caveats.blocked[path] = warnings.in_use(writer.name)
            elif writer:
                self._caveats.others[path] = warnings.in_use(writer.name)
                del changes[path]
        for path in changes.keys() - agents:
            changes[path] = changes[path]._replace(certain=False)

    def _named_among(self, changes: dict[str, PathChange]) -> set[str]:
        """The changed paths that the step names, with the other ends of their moves and their hard links."""
        named = self._named
        paths = named.overwritten | named.mentioned
        agents = {path for path in changes if path in paths or _database_of(path) in paths}
        for pattern in named.patterns:
            depth = pattern.count(os.sep)
            agents |= {path for path in fnmatch.filter(changes, pattern) if path.count(os.sep) == depth}
        replaced = {path for path in named.overwritten if not within([path], self._workspace.root)}
        agents |= {path for path in changes if within(replaced, path)}
        # Naming a folder makes its contents the agent's only if the folder itself was created or removed.
        came_or_went = {path for path, (old, new, _) in changes.items() if is_a("folder", old) != is_a("folder", new)}
        for _ in range(2):  # The second pass covers the folder that a move, found in the first, led to.
            folders = came_or_went & (agents | {above for path in agents for above in parents(path)})
            whole = folders & paths
            agents |= folders | {path for path in changes if within(whole, path)}
            versions = {version for path in agents for version in _versions(changes[path])}
            agents |= {path for path, change in changes.items() if not versions.isdisjoint(_versions(change))}
        return agents


def _hidden(blind_spots: set[str], path: str) -> bool:
    """Whether a scan may have missed `path`, so that its absence proves nothing."""
    return within(blind_spots, os.path.dirname(path)) or (path in blind_spots and not os.path.isdir(path))


def _versions(change: PathChange) -> list[Hashable]:
    """The identities in a change. Both ends of a move share one, and so do a file's hard links."""
    return [state.identity for state in (change.before, change.after) if state and state.kind != "folder"]


def _database_of(path: str) -> str:
    """The database that a journal or write-ahead log belongs to, or ""."""
    return next((path.removesuffix(end) for end in _DATABASE_SIDE_FILES if path.endswith(end)), "")


def _saved_in_jupyter(path: str, change: PathChange) -> bool:
    """Whether the user saved the file from JupyterLab, which also writes a checkpoint of the same size and date."""
    old, state, _ = change
    if old and state and old.stamp.modified == state.stamp.modified:  # The checkpoint is from an earlier save.
        return False
    folder, name = os.path.split(path)
    stem, extension = os.path.splitext(name)
    with suppress(OSError):
        if state and (copy := stamp_at(os.path.join(folder, ".ipynb_checkpoints", f"{stem}-checkpoint{extension}"))):
            return (copy.size, copy.modified) == (state.stamp.size, state.stamp.modified)
    return False


def _may_be_rewritten(old: PathState, new: PathState) -> bool:
    """Whether a file with no copy differs only in its ctime, as after a write whose mtime was set back."""
    unread = old.kind == "file" and not (old.contents and new.contents)
    return unread and old.stamp._replace(changed=new.stamp.changed) == new.stamp


@dataclass(frozen=True)
class _Trashed:
    """A file or folder that `delete_file` moved to the trash. It is moved back, so it needs no copy at any size."""

    path: str
    place: str
    fetched: int | None = None  # set once it is back at `path`: a fingerprint that shows whether it has changed since

    @property
    def whereabouts(self) -> str:
        return f" What was deleted is at `{self.place}`" if self.fetched is None else ""

    def overlaps(self, edits: Edits) -> bool:
        """Whether `edits` changed this path, a folder above it, something in it, or a hard link to something in it."""
        paths = linked_paths(edits)
        return within(paths, self.path) or any(within([self.path], path) for path in paths)

    def state(self, mirror: Mirror) -> PathState | None:
        """What was deleted, for the summary."""
        where = self.place if self.fetched is None else self.path
        if (stamp := stamp_at(where)) is None:
            return None
        if os.path.islink(where):
            return PathState("link", stamp, stamp.version, os.readlink(where))
        if os.path.isdir(where):
            return PathState("folder", stamp, stamp.inode)
        return PathState("file", stamp, mirror.identity(stamp), contents=OnDisk(where, stamp))

    def obstacle(self, mirror: Mirror, workspace: Workspace) -> str:
        """Why this cannot be reversed, or ""."""
        if not is_real_folder(os.path.dirname(self.path)):
            return warnings.NO_FOLDER + self.whereabouts
        if self.fetched is not None:
            return "" if self.fetched == self._fingerprint(mirror, workspace) else warnings.CONFLICT
        if not os.path.lexists(self.place):
            return warnings.NOT_IN_TRASH
        return warnings.OCCUPIED + self.whereabouts if os.path.lexists(self.path) else ""

    def reverse(self, mirror: Mirror, workspace: Workspace, batch: TrashBatch) -> _Trashed:
        if self.fetched is not None:
            return _Trashed(self.path, batch.take(self.path))
        relocate(Path(self.place), Path(self.path))
        drop_bytecode(self.path)
        return _Trashed(self.path, self.place, self._fingerprint(mirror, workspace))

    def _fingerprint(self, mirror: Mirror, workspace: Workspace) -> int:
        listing = Listing()
        listing.add([self.path])
        listing.walk(filter(is_real_folder, [self.path]), workspace, lambda: None)
        now = FileSnapshot(listing, {}, mirror)
        states = [(path, state) for path in listing.stamps if (state := now.state(path))]
        return hash(frozenset((path, s.mode, s.identity if s.kind == "file" else s.link) for path, s in states))


def _describe(net: dict[str, PathChange], workspace: Workspace, shows_diff: Callable[[Path], bool]) -> list[Difference]:
    """The lines of the turn's summary, with a diff for each text file."""
    gone = {old.identity: path for path, (old, new, _) in net.items() if old and old.kind != "folder" and not new}
    origins = {}
    for path, (old, new, _) in net.items():
        if new and not old and new.identity in gone and same_contents(new, net[gone[new.identity]].before):
            origins[path] = gone.pop(new.identity)
    implied = set(origins.values())
    for path in net:  # A folder that came or went with its files needs no line of its own.
        if (above := net.get(os.path.dirname(path))) and not (above.before and above.after):
            implied.add(os.path.dirname(path))
    differences, diffs_left = [], _MAX_DIFFS
    for path, (old, new, _) in net.items():
        if path in implied:
            continue
        name = workspace.name(path) + ("/" if is_a("folder", new or old) else "")
        if path in origins:
            differences.append(Difference(name, f"moved from {workspace.name(origins[path])}"))
            continue
        lines = _diff(old, new) if diffs_left and shows_diff(Path(path)) else ""
        diffs_left -= bool(lines)
        shown = clip(lines, _DIFF_CHARACTERS)
        if old is None:
            differences.append(Difference(name, "created", shown, "added"))
        elif new is None:
            differences.append(Difference(name, "deleted", shown, "removed"))
        else:
            differences.append(Difference(name, _what_changed(old, new, lines), shown))
    return differences


def _diff(old: PathState | None, new: PathState | None) -> str:
    before, after = (state.text() if state else b"" for state in (old, new))
    if before is None or after is None:
        return ""
    return diff(before.decode("utf-8-sig", "replace"), after.decode("utf-8-sig", "replace"))


def _what_changed(old: PathState, new: PathState, lines: str) -> str:
    if new.kind == "link":
        return f"now links to {new.link!r}"
    if old.kind != new.kind:
        return "replaced"
    if not same_contents(old, new):
        return tally(lines) if lines else "changed"
    return f"mode {old.mode:o} → {new.mode:o}" if old.mode != new.mode else "hard link changed"
