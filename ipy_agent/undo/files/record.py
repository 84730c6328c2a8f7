"""All that one turn did to files, recorded step by step, with each change tied to the agent or marked as uncertain."""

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
from ipy_agent.undo.files.copies import HELD_FILES, Contents, Hold, Kept, Store, stamp_at
from ipy_agent.undo.files.named_paths import NamedPaths
from ipy_agent.undo.files.open_files import holders
from ipy_agent.undo.files.restore import Edits, Plan, Restored, drop_bytecode, linked_paths, restore
from ipy_agent.undo.files.snapshot import (
    Change,
    Listing,
    Mirror,
    Snapshot,
    State,
    Tick,
    Workspace,
    alike,
    differs,
    in_repository,
    is_a,
    is_noise,
    is_real_folder,
    located,
    parents,
    same_contents,
    within,
)
from ipy_agent.undo.files.trash import Bundle, Trash, relocate, watching_trash
from ipy_agent.undo.journal import Reverted

_MAX_DIFFS = 100
_DIFF_CHARACTERS = 20_000
_DATABASE_SIDE_FILES = ("-wal", "-shm", "-journal", ".wal")


class FileKeeper:
    """What the file records of one session and workspace share. It does nothing on disk until the first step.

    Copies go in `state`, and take at most `budget()` bytes. `make_room()` drops the oldest turn's record, and is
    False if there is none. `shows_diff` is False for a file whose contents must not be displayed.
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
        self.mirror = Mirror(Store(Path(self._state, "undo"), budget, make_room))
        self.trash = Trash(Path(self._state, "trash"))
        self.shows_diff = shows_diff

    def record(self) -> FileRecord:
        return FileRecord(self, Workspace(self._workspace, {self._state}))  # A home folder holds the state folder.

    def close(self) -> None:
        self.mirror.forget()
        self.mirror.store.close()


@dataclass
class FileRecord:
    keeper: FileKeeper
    workspace: Workspace
    _parts: list[Edits | _Trashed] = field(default_factory=list)
    # Paths with reasons:
    _unseen: dict[tuple[str, str], None] = field(default_factory=dict)  # where the steps did not look
    _beyond: dict[tuple[str, str], None] = field(default_factory=dict)  # changed, in a way that was not recorded
    _lost: dict[str, str] = field(default_factory=dict)  # overwritten, with no copy
    _barred: dict[str, str] = field(default_factory=dict)  # the agent's, but never to be put back
    _others: dict[str, str] = field(default_factory=dict)  # changed during a step, by someone else
    # On the record that an undo leaves for /redo: each file that it left, with the reason and what it once was.
    _stayed: dict[str, tuple[str, State]] = field(default_factory=dict)

    def another(self) -> FileRecord:
        """An empty record that covers the same paths."""
        return FileRecord(self.keeper, self.workspace)

    def ignore(self, paths: Collection[Path]) -> None:
        """Never record or restore these, or anything under them."""
        self.workspace.ignored |= {os.path.realpath(path) for path in paths}

    def beyond_undo(self, named: NamedPaths) -> str:
        """Why a step that does what `named` says could not be undone, or ""."""
        paths = {path for path in named.overwritten if not is_noise(path)}
        reasons = list(warnings.before_overwriting(paths, self.keeper.mirror, self.workspace))
        if not named.complete:  # The gate has asked about a file tool's path, but cannot see what code writes.
            outside = [path for path in paths if not self.workspace.holds(path)]
            reasons += [(path, "This changes {}, outside the workspace.") for path in outside if _is_stored(path)]
        return " ".join(warnings.sentences(reasons, self.workspace))

    @contextmanager
    def step(self, named: NamedPaths, tick: Tick) -> Iterator[None]:
        """Record one action. The caller may add to `named` until the action ends."""
        step = _Step(self.keeper.mirror, self.workspace, named, tick)
        with watching_trash() as puts:
            try:
                yield
            finally:
                self._finish(step, [_Trashed(located(path), str(place)) for path, place in puts], tick)

    def _finish(self, step: _Step, trashed: list[_Trashed], tick: Tick) -> None:
        gap, gone = (self.workspace.root, warnings.UNRECORDED), {item.path for item in trashed}
        is_first_gap = gap not in self._beyond
        self._beyond[gap] = None
        for item in trashed:
            # Unless the order matters, the edits stay in one part, where each file comes back wholly or not at all.
            last = self._parts[-1] if self._parts else None
            independent = isinstance(last, dict) and not item.bears_on(last)
            self._parts.insert(len(self._parts) - independent, item)
        found = None
        try:
            found = step.finish(tick, gone)
        finally:
            # The action has happened, so an interrupt waits for the record. A second one does not.
            self._add(found or step.finish(lambda: None, gone))
            if is_first_gap:
                del self._beyond[gap]

    def _add(self, found: _Findings) -> None:
        self._unseen |= dict.fromkeys(found.unseen)
        self._beyond |= dict.fromkeys(found.beyond)
        self._barred |= found.barred
        self._others |= found.others
        if not self._parts or not isinstance(edits := self._parts[-1], dict):
            self._parts.append(edits := {})
        for path, change in found.changes.items():
            changes = edits.setdefault(path, [])
            if changes and changes[-1].certain == change.certain and alike(changes[-1].after, change.before):
                change = change._replace(before=changes.pop().before)
            old, new, _ = change
            if differs(old, new) or (old and new and old.names != new.names):
                changes.append(change)
            if not changes:
                del edits[path]
        if found.vanished:
            self._rescue(found.vanished)

    def _rescue(self, vanished: dict[Hashable, Contents | None]) -> None:
        """Give what has just vanished to the states that lack a copy of it, such as one from before it was moved."""
        mirror = self.keeper.mirror
        for path, changes in self._all_edits():
            for index, change in enumerate(changes):
                if (old := change.before) and old.kind == "file" and not old.contents and old.identity in vanished:
                    contents = vanished[old.identity]
                    if contents and (not isinstance(contents, Hold) or mirror.store.keep(contents, mirror.size)):
                        changes[index] = change._replace(before=replace(old, contents=contents))
                    else:
                        self._lost[path] = warnings.lost(old.stamp.size)

    def _all_edits(self) -> Iterator[tuple[str, list[Change]]]:
        return (item for part in self._parts if isinstance(part, dict) for item in part.items())

    def _net(self, *, certain: bool = True) -> dict[str, Change]:
        """What the certain changes add up to, or else the uncertain ones."""
        net: dict[str, Change] = {}
        for part in self._parts:
            if isinstance(part, dict):
                chosen = {path: [c for c in changes if c.certain == certain] for path, changes in part.items()}
                steps = {path: Change(each[0].before, each[-1].after) for path, each in chosen.items() if each}
            elif not certain:
                continue
            elif part.fetched is None:
                steps = {path: Change(None, None) for path in net if within([part.path], path)}
                steps[part.path] = Change(part.state(self.keeper.mirror), None)
            else:
                steps = {part.path: Change(None, part.state(self.keeper.mirror))}
            for path, change in steps.items():
                net[path] = Change(net.get(path, change).before, change.after)
        return {
            path: change
            for path, change in sorted(net.items())
            if differs(change.before, change.after) and not self.workspace.ignores(path)
        }

    def notes(self) -> list[str]:
        """What the steps did not cover, or changed beyond recovery."""
        sealed = {path: c for path, c in self._net().items() if is_a("sealed", c.before) or is_a("sealed", c.after)}
        moved = {c.before.identity for c in sealed.values() if c.before}
        moved &= {c.after.identity for c in sealed.values() if c.after}
        unmoved = [
            (path, warnings.SEALED)
            for path, (old, new, _) in sealed.items()
            if any(state and state.identity not in moved for state in (old, new))
        ]
        return self._say([*self._lost.items(), *unmoved, *self._beyond, *self._unseen])

    def differences(self) -> list[Difference]:
        return _describe(self._net(), self.workspace, self.keeper.shows_diff)

    def uncertain(self) -> list[Difference]:
        return _describe(self._net(certain=False), self.workspace, self.keeper.shows_diff)

    def created(self) -> set[str]:
        return {path for path, change in self._net().items() if change.before is None}

    def remains(self) -> list[str]:
        return self._say(self._reasons_to_stay())

    def remains_by_path(self) -> dict[str, str]:
        return {path: sentence for path, reason in self._reasons_to_stay() for sentence in self._say([(path, reason)])}

    def not_restored(self) -> dict[str, str]:
        """A sentence for each older file that the undo left, unless the user has put it back since."""
        now = self.keeper.mirror.look(self._stayed)
        return {
            path: sentence
            for path, (reason, original) in self._stayed.items()
            if not same_contents(now.state(path), original)
            for sentence in self._say([(path, reason)])
        }

    def _reasons_to_stay(self) -> list[tuple[str, str]]:
        """Only the last part can be planned: each earlier one depends on what putting back the later ones leaves."""
        left, later = self._lost | self._barred, set[str]()
        for part in reversed(self._parts):
            if isinstance(part, _Trashed):
                if not (within(later, part.path) or any(within([part.path], path) for path in later)):
                    left[part.path] = part.obstacle(self.keeper.mirror, self.workspace)
                later.add(part.path)
            else:
                edits = {path: changes for path, changes in part.items() if not within(later, path)}
                left |= Plan(edits, self.keeper.mirror, self._bundle(), self._barred).left
                later |= part.keys()
        agents = self._net()
        return [(path, reason) for path, reason in left.items() if reason and path in agents]

    def revert(self, *, uncertain: bool = False) -> Reverted:
        inverse, rest, bundle = self.another(), self.another(), self._bundle()
        originals = {path: change.before for path, change in self._net().items() if change.before}
        left: dict[str, str] = {}
        unlinked: list[tuple[str, str]] = []
        can_retry = False
        for part in reversed(self._parts):
            if isinstance(part, dict):
                edits = {path: [c for c in changes if c.certain or uncertain] for path, changes in part.items()}
                edits = {path: changes for path, changes in edits.items() if changes and not self._ignores(path)}
                done = restore(Plan(edits, self.keeper.mirror, bundle, self._barred), self.keeper.mirror, bundle)
                inverse._parts.append(done.made)
                agreed = {path: [c._replace(certain=True) for c in edits[path]] for path in done.left if path in edits}
                rest._parts.insert(0, agreed)
            else:
                done = self._reverse(part, inverse, bundle)
                if done.left:
                    rest._parts.insert(0, part)
            left |= done.left
            unlinked += [(path, warnings.UNLINKED) for path in done.unlinked]
            can_retry |= done.can_retry
        rest._barred = self._barred
        inverse._stayed = {path: (left[path], originals[path]) for path in left.keys() & originals.keys()}
        self._keep_originals(left.keys() | (set() if uncertain else self._net(certain=False).keys()), bundle)
        reverted = Reverted(inverse, left=self._say([*left.items(), *self._beyond]), rest=rest if can_retry else None)
        changed = {path: change for path, change in inverse._net().items() if path not in left}
        implied = {os.path.dirname(path) for path in changed}
        for path, change in changed.items():
            if path not in implied:
                (reverted.restored if change.after else reverted.removed).append(self.workspace.name(path))
        reverted.notes = bundle.notes() + self._say([*unlinked, *self._others.items(), *self._unseen])
        return reverted

    def _reverse(self, part: _Trashed, inverse: FileRecord, bundle: Bundle) -> Restored:
        if self._ignores(part.path):
            return Restored({}, {}, False)
        if obstacle := part.obstacle(self.keeper.mirror, self.workspace):
            return Restored({}, {part.path: obstacle}, False)
        try:
            inverse._parts.append(part.reverse(self.keeper.mirror, self.workspace, bundle))
        except OSError as error:
            return Restored({}, {part.path: warnings.failure(error) + part.whereabouts}, True)
        return Restored({}, {}, False)

    def _keep_originals(self, paths: set[str], bundle: Bundle) -> None:
        """This record holds the only copy of what a file was before the turn, and is about to be dropped."""
        for path, changes in self._all_edits():
            old = changes[0].before
            if path in paths and old and old.contents and old.contents.intact():
                paths.remove(path)
                with suppress(OSError):
                    bundle.keep_original(path, old.contents.chunks())

    def _bundle(self) -> Bundle:
        return Bundle(self.keeper.trash, self.workspace.root)

    def _ignores(self, path: str) -> bool:
        return self.workspace.ignores(path)

    def _say(self, reasons: list[tuple[str, str]]) -> list[str]:
        return warnings.sentences((pair for pair in reasons if not self._ignores(pair[0])), self.workspace)


def _is_stored(path: str) -> bool:
    return os.path.isfile(path) or os.path.isdir(path)


@dataclass
class _Findings:
    changes: dict[str, Change] = field(default_factory=dict)
    vanished: dict[Hashable, Contents | None] = field(default_factory=dict)  # contents that no path has any more
    # Paths with reasons, as in FileRecord:
    unseen: list[tuple[str, str]] = field(default_factory=list)
    beyond: list[tuple[str, str]] = field(default_factory=list)
    barred: dict[str, str] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)


class _Step:
    """Finds what one step changed, by looking before it and after it."""

    def __init__(self, mirror: Mirror, workspace: Workspace, named: NamedPaths, tick: Tick) -> None:
        self._mirror, self._workspace, self._named = mirror, workspace, named
        mirror.prepare()
        self._overwritten = self._covered(named.overwritten)
        self._refused = {path for path in named.overwritten if in_repository(path)}
        self._asked = self._overwritten | self._covered(filter(workspace.holds, named.mentioned))
        self._asked |= {above for path in self._asked for above in parents(path) if not os.path.lexists(above)}
        self._whole = not named.complete
        self._before = self._look(tick, None)
        if not self._whole and self._before.hard_links:
            self._whole = True  # A write to a file with hard links shows under its other names too.
            self._before = self._look(tick, None)
        uncopied = list(self._before.uncopied().items())
        uncopied.sort(key=lambda item: (not within(self._overwritten, item[0]), -item[1].size))
        self._holds = {path: mirror.store.hold(path, stamp) for path, stamp in uncopied[:HELD_FILES]}

    def _covered(self, paths: Iterable[str]) -> set[str]:
        return {path for path in paths if not (is_noise(path) or in_repository(path) or self._workspace.ignores(path))}

    def _look(self, tick: Tick, earlier: Snapshot | None) -> Snapshot:
        listing, root = Listing(self._mirror.scanned), self._workspace.root
        walked = earlier.listing if earlier else None
        listing.add(self._asked)
        listing.sealed.pop(root, None)  # A workspace may itself be an environment.
        named_folders = {path for path in self._overwritten - listing.sealed.keys() if is_real_folder(path)}
        if named_folders:
            listing.walk(named_folders, self._workspace, tick, walked)
        stamps = listing.stamps
        first = [path for path in stamps if within(self._overwritten, path)]
        first += [p for p in self._asked if p in stamps and stamps[p].size <= snapshot.COPY_BYTES]
        if earlier:  # Now a large file is worth a copy only to tell whether it came out the same.
            sizes = {path: stamp.size for path in first if (stamp := earlier.listing.stamps.get(path))}
            first = [p for p in first if stamps[p].size <= snapshot.COPY_BYTES or stamps[p].size == sizes.get(p)]
        if self._whole and os.path.isdir(root):
            listing.walk([root], self._workspace, tick, walked)
            listing.add_repository_above(root)
        return self._mirror.snapshot(listing, first, tick, whole=self._whole)

    def finish(self, tick: Tick, trashed: set[str]) -> _Findings:
        before, after = self._before, self._look(tick, self._before)
        earlier, listing, found = before.listing, after.listing, _Findings()
        for spots, reason in (
            (earlier.beyond_limits | listing.beyond_limits, warnings.BEYOND_LIMITS),
            (earlier.unreadable | listing.unreadable, warnings.UNREADABLE),
            (listing.of_programs, warnings.OF_PROGRAMS),
        ):
            found.unseen += [(path, reason) for path in spots if not within(trashed, path)]
        altered = {path for path, signs in listing.sealed.items() if earlier.sealed.get(path, signs) != signs}
        found.beyond += [(path, warnings.SEALED) for path in (altered | self._refused) - trashed]
        unseen_before, unseen_after = earlier.blind_spots(), listing.blind_spots()
        touched = [path for path, stamp in listing.stamps.items() if earlier.stamps.get(path) != stamp]
        touched += [path for path in earlier.stamps if path not in listing.stamps]
        for path in touched:
            old, new = before.state(path), after.state(path)
            unknown = (not old and _hidden(unseen_before, path)) or (not new and _hidden(unseen_after, path))
            if (unknown and path not in self._asked) or within(trashed, path):
                continue
            if differs(old, new):
                found.changes[path] = Change(old, new)
            elif old and new and _may_be_rewritten(old, new):
                found.beyond.append((path, warnings.MAYBE_REWRITTEN))
        self._attribute(found)
        present = {state.identity for path in touched if (state := after.state(path))}
        for path, (old, new, _) in found.changes.items():
            if old and old.kind == "file" and old.identity not in present and not same_contents(old, new):
                found.vanished[old.identity] = old.contents or self._holds.get(path) or found.vanished.get(old.identity)
            if is_a("sealed", old) and is_a("sealed", new):
                found.beyond.append((path, warnings.SEALED))
        return found

    def _attribute(self, found: _Findings) -> None:
        """Decide whose each change is: the agent's, plainly someone else's, or uncertain."""
        changes = found.changes
        agents = self._named_among(changes)
        open_in = holders({path for path, change in changes.items() if is_a("file", change.after)})
        for path, change in list(changes.items()):
            writers = [holder for holder in open_in.get(path, ()) if holder.writes]
            writer = next((holder for holder in writers if not holder.is_kernel), None)
            if _saved_in_jupyter(path, change):
                found.others[path] = warnings.SAVED_BY_USER
                del changes[path]
            elif writer and path in agents:
                found.barred[path] = warnings.in_use(writer.name)
            elif writer:
                found.others[path] = warnings.in_use(writer.name)
                del changes[path]
        for path in changes.keys() - agents:
            changes[path] = changes[path]._replace(certain=False)

    def _named_among(self, changes: dict[str, Change]) -> set[str]:
        named = self._named
        paths = named.overwritten | named.mentioned
        agents = {path for path in changes if path in paths or _database_of(path) in paths}
        for pattern in named.patterns:
            depth = pattern.count(os.sep)
            agents |= {path for path in fnmatch.filter(changes, pattern) if path.count(os.sep) == depth}
        replaced = {path for path in named.overwritten if not within([path], self._workspace.root)}
        agents |= {path for path in changes if within(replaced, path)}
        # Merely naming a folder accounts for what is in it only if the folder itself came or went.
        came_or_went = {path for path, (old, new, _) in changes.items() if is_a("folder", old) != is_a("folder", new)}
        for _ in range(2):  # A move leads from one folder to another.
            folders = came_or_went & (agents | {above for path in agents for above in parents(path)})
            whole = folders & paths
            agents |= folders | {path for path in changes if within(whole, path)}
            versions = {version for path in agents for version in _versions(changes[path])}
            agents |= {path for path, change in changes.items() if not versions.isdisjoint(_versions(change))}
        return agents


def _hidden(blind_spots: set[str], path: str) -> bool:
    return within(blind_spots, os.path.dirname(path)) or (path in blind_spots and not os.path.isdir(path))


def _versions(change: Change) -> list[Hashable]:
    """What both ends of a move share, and so do a file's hard links."""
    return [state.identity for state in (change.before, change.after) if state and state.kind != "folder"]


def _database_of(path: str) -> str:
    return next((path.removesuffix(end) for end in _DATABASE_SIDE_FILES if path.endswith(end)), "")


def _saved_in_jupyter(path: str, change: Change) -> bool:
    """Saving from JupyterLab makes a checkpoint, which is a copy with the same date."""
    old, state, _ = change
    if old and state and old.stamp.modified == state.stamp.modified:  # The checkpoint is from an earlier save.
        return False
    folder, name = os.path.split(path)
    stem, extension = os.path.splitext(name)
    with suppress(OSError):
        if state and (copy := stamp_at(os.path.join(folder, ".ipynb_checkpoints", f"{stem}-checkpoint{extension}"))):
            return (copy.size, copy.modified) == (state.stamp.size, state.stamp.modified)
    return False


def _may_be_rewritten(old: State, new: State) -> bool:
    unread = old.kind == "file" and not (old.contents and new.contents)
    return unread and old.stamp._replace(changed=new.stamp.changed) == new.stamp


@dataclass(frozen=True)
class _Trashed:
    """A file or folder that `delete_file` put into the trash whole. It comes back with no copy, at any size."""

    path: str
    place: str
    fetched: int | None = None  # Set once it is back at `path`: a fingerprint, to tell whether it has changed since.

    @property
    def whereabouts(self) -> str:
        return f" What was deleted is at `{self.place}`" if self.fetched is None else ""

    def bears_on(self, edits: Edits) -> bool:
        """Whether they changed this, a folder above it, something in it, or a hard link to something in it."""
        paths = linked_paths(edits)
        return within(paths, self.path) or any(within([self.path], path) for path in paths)

    def state(self, mirror: Mirror) -> State | None:
        """What was deleted, for the summary."""
        where = self.place if self.fetched is None else self.path
        if (stamp := stamp_at(where)) is None:
            return None
        if os.path.islink(where):
            return State("link", stamp, stamp.version, os.readlink(where))
        if os.path.isdir(where):
            return State("folder", stamp, stamp.inode)
        return State("file", stamp, mirror.identity(stamp), contents=Kept(where, stamp))

    def obstacle(self, mirror: Mirror, workspace: Workspace) -> str:
        """Why this cannot be reversed, or ""."""
        if not is_real_folder(os.path.dirname(self.path)):
            return warnings.NO_FOLDER + self.whereabouts
        if self.fetched is not None:
            return "" if self.fetched == self._fingerprint(mirror, workspace) else warnings.CONFLICT
        if not os.path.lexists(self.place):
            return warnings.NOT_IN_TRASH
        return warnings.OCCUPIED + self.whereabouts if os.path.lexists(self.path) else ""

    def reverse(self, mirror: Mirror, workspace: Workspace, bundle: Bundle) -> _Trashed:
        if self.fetched is not None:
            return _Trashed(self.path, bundle.take(self.path))
        relocate(Path(self.place), Path(self.path))
        drop_bytecode(self.path)
        return _Trashed(self.path, self.place, self._fingerprint(mirror, workspace))

    def _fingerprint(self, mirror: Mirror, workspace: Workspace) -> int:
        listing = Listing()
        listing.add([self.path])
        listing.walk(filter(is_real_folder, [self.path]), workspace, lambda: None)
        snapshot = Snapshot(listing, {}, mirror)
        states = [(path, state) for path in listing.stamps if (state := snapshot.state(path))]
        return hash(frozenset((path, s.mode, s.identity if s.kind == "file" else s.link) for path, s in states))


def _describe(net: dict[str, Change], workspace: Workspace, shows_diff: Callable[[Path], bool]) -> list[Difference]:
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


def _diff(old: State | None, new: State | None) -> str:
    before, after = (state.text() if state else b"" for state in (old, new))
    if before is None or after is None:
        return ""
    return diff(before.decode("utf-8-sig", "replace"), after.decode("utf-8-sig", "replace"))


def _what_changed(old: State, new: State, lines: str) -> str:
    if new.kind == "link":
        return f"now links to {new.link!r}"
    if old.kind != new.kind:
        return "replaced"
    if not same_contents(old, new):
        return tally(lines) if lines else "changed"
    return f"mode {old.mode:o} → {new.mode:o}" if old.mode != new.mode else "hard link changed"
