"""Scanning the workspace before and after a step, with a copy of each file that the step might change."""

from __future__ import annotations

import glob
import heapq
import math
import os
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from ipy_agent.core.fileio import DRAFT_PREFIX
from ipy_agent.core.text import encodable
from ipy_agent.undo.files.copies import Contents, CopyStore, PackedCopy
from ipy_agent.undo.files.filesystem import Stamp, locked_here, parents, stamp_at, stamp_fields, within

COPY_BYTES = 250_000_000  # A larger file is copied only for a step that plainly overwrites or removes it.
SMALL_BYTES = 1_000_000  # Files up to this size are copied first, in the scan's order. Larger ones follow, by size.
TEXT_BYTES = 2_000_000  # the largest text that is merged or shown as a diff
ENTRIES = 50_000  # the most files and folders in one scan
CROWDED = 200  # A folder with more entries waits until the others have been scanned.
SCAN_SECONDS = 2.0
COPY_SECONDS = 4.0  # time for copying the files that are new or changed since the last scan
CATCH_UP_SECONDS = 0.1  # time for copying the files that earlier scans had no time for

CACHES = frozenset({"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".DS_Store"})
REPOSITORIES = frozenset({".git", ".hg", ".svn", ".jj"})
_NOISE = CACHES | {".ipynb_checkpoints", ".virtual_documents"}
_TEMPORARY_PREFIXES = (DRAFT_PREFIX, ".~", ".nfs0", ".jupyter_ystore.db")  # Jupyter's own files, and half-written saves
_OPAQUE_FOLDERS = REPOSITORIES | {"node_modules", "site-packages", ".tox", ".nox", ".pixi"}
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
# The places in .git whose time a commit, a checkout or a fetch changes. The folder itself and the time of its index are
# left out, since a mere `git status` changes those.
_GIT_PLACES = ("HEAD", "logs/HEAD", "config", "packed-refs", "objects", "refs", "refs/heads", "refs/tags")
_TICK_NS = 20_000_000  # File times advance in ticks of up to 10 ms, or 16 ms on Windows.
_COARSE_TICK_NS = 2_000_000_000
_WINDOWS = sys.platform == "win32"

Tick = Callable[[], None]  # called often during long work, so that the front end can show progress or interrupt
# An "opaque" path is one that undo does not look into: a repository, an environment, a socket.
PathKind = Literal["file", "link", "folder", "opaque"]


def is_noise(path: str) -> bool:
    """Whether the path is a cache or a temporary file, which undo neither records nor reports."""
    return not _NOISE.isdisjoint(path.split(os.sep)) or os.path.basename(path).startswith(_TEMPORARY_PREFIXES)


def in_repository(path: str) -> bool:
    return not REPOSITORIES.isdisjoint(path.split(os.sep))


@dataclass
class Workspace:
    """The folder that undo scans, the paths that it must ignore, and how paths are shown to the user."""

    root: str
    ignored: set[str] = field(default_factory=set)  # files, and folders with all that is in them
    home: str = field(default_factory=lambda: os.path.realpath(os.path.expanduser("~")))

    def ignores(self, path: str) -> bool:
        return within(self.ignored, path)

    def holds(self, path: str) -> bool:
        return within([self.root], path)

    def name(self, path: str) -> str:
        return encodable(os.path.relpath(path, self.root) if self.holds(path) else path)


@dataclass(frozen=True, slots=True)
class PathState:
    """What was at one path at one moment. Where a state is None, nothing was there."""

    kind: PathKind
    stamp: Stamp
    identity: Hashable  # the same for a file after a move, and for a file and the one that undo restored it from
    link: str = ""  # where a link leads
    contents: Contents | None = None
    names: tuple[str, ...] = ()  # if the file has hard links, all of its paths that were seen

    @property
    def mode(self) -> int:
        return stat.S_IMODE(self.stamp.mode)

    @property
    def digest(self) -> str:
        return self.contents.digest if self.contents else ""

    def text(self) -> bytes | None:
        """The contents, or None if there is no copy, or the file is binary or too large to merge."""
        with suppress(OSError):
            if self.contents and self.stamp.size <= TEXT_BYTES and self.contents.intact():
                data = b"".join(self.contents.chunks())
                return None if b"\0" in data else data
        return None


class PathChange(NamedTuple):
    before: PathState | None
    after: PathState | None
    certain: bool = True  # False if someone other than the agent may have made the change


def is_a(kind: PathKind, state: PathState | None) -> bool:
    return state is not None and state.kind == kind


def same_contents(one: PathState | None, other: PathState | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.kind != other.kind:
        return False
    if one.kind == "opaque":
        return one.stamp.inode == other.stamp.inode
    if one.kind != "file":
        return one.link == other.link
    if one.stamp.size == other.stamp.size and one.digest and other.digest:
        return one.digest == other.digest
    return one.identity == other.identity


def same_contents_and_mode(one: PathState | None, other: PathState | None) -> bool:
    if one is None or other is None:
        return one is other
    return same_contents(one, other) and (one.mode == other.mode or one.kind == "opaque")


def differs(one: PathState | None, other: PathState | None) -> bool:
    """Whether the contents or the mode differ, or a hard link was made or broken."""
    if one and other and one.kind == "file" and same_contents_and_mode(one, other):
        old, new = one.stamp, other.stamp
        reused = old.version != new.version and old.links != new.links  # A new file may get a deleted one's inode.
        return (old.inode != new.inode or reused) and max(old.links, new.links) > 1
    return not same_contents_and_mode(one, other)


@dataclass
class Listing:
    """The stamps of the paths that a scan found, and the places that it could not see into. No file is opened."""

    last: dict[str, Stamp] = field(default_factory=dict)  # the stamps of the last scan, reused to save memory
    stamps: dict[str, Stamp] = field(default_factory=dict)
    entered: set[str] = field(default_factory=set)
    # Paths that the scan did not see into:
    # each with a signature that a commit or an installation changes
    opaque: dict[str, str] = field(default_factory=dict)
    beyond_limits: set[str] = field(default_factory=set)
    unreadable: set[str] = field(default_factory=set)
    app_folders: set[str] = field(default_factory=set)

    def blind_spots(self) -> set[str]:
        return self.opaque.keys() | self.beyond_limits | self.unreadable | self.app_folders

    def add(self, paths: Iterable[str]) -> None:
        """Add these paths, but not what is in them. A path that leads through a symbolic link counts as absent."""
        real: dict[str, bool] = {}
        for path in paths:
            parent, name = os.path.split(path)
            if parent not in real:
                real[parent] = os.path.realpath(parent) == parent
            try:
                if real[parent] and (stamp := stamp_at(path)):
                    self.stamps[path] = stamp
                    if stat.S_ISDIR(stamp.mode) and (name in _OPAQUE_FOLDERS or _is_environment(path)):
                        self.opaque[path] = _signature(path)
            except OSError:
                self.unreadable.add(path)

    def walk(self, roots: Iterable[str], workspace: Workspace, tick: Tick, earlier: Listing | None = None) -> None:
        """Add all that is under `roots`, within the limits on entries and time.

        The scan after a step is given the `earlier` one. It first visits the same folders, however long that takes, so
        that the two can be compared. Then it visits the new ones.

        A folder's `crowding` is the product of the numbers of entries in the folders above it. The least crowded folder
        goes first, so a large tree of data cannot use up the limits before the source code beside it is seen.
        """
        deadline, room = time.monotonic() + SCAN_SECONDS, ENTRIES * (2 if earlier else 1)
        known, unknown = (earlier.entered, earlier.beyond_limits) if earlier else (set(), set())
        waiting = sorted((root not in known, 1, root, True) for root in roots)
        while waiting:
            tick()
            is_new, crowding, folder, has_waited = heapq.heappop(waiting)
            free = room - len(self.stamps)
            if folder in self.entered:
                continue
            if folder in unknown or free <= 0 or (is_new and time.monotonic() > deadline):
                self.beyond_limits.add(folder)
                continue
            try:
                with _entries(folder, (free if has_waited else CROWDED) + 1) as entries:
                    if len(entries) > CROWDED and not has_waited:
                        heapq.heappush(waiting, (is_new, crowding * CROWDED**2, folder, True))
                    elif len(entries) > free:
                        self.beyond_limits.add(folder)
                    elif folder != workspace.root and not _ENVIRONMENT_MARKS.isdisjoint(entries):
                        self.opaque[folder] = _signature(folder)
                    else:
                        for inner in self._enter(folder, entries, workspace):
                            heapq.heappush(waiting, (inner not in known, crowding * len(entries), inner, False))
            except OSError:
                self.unreadable.add(folder)

    def _enter(self, folder: str, entries: dict[str, os.DirEntry[str]], workspace: Workspace) -> list[str]:
        """Add the entries of one folder, and return the folders among them that should be scanned next."""
        prefix, folders, stamps, ignored = os.path.join(folder, ""), [], self.stamps, workspace.ignored
        last, is_folder = self.last.get, stat.S_ISDIR
        self.entered.add(folder)
        for name, entry in entries.items():
            path = prefix + name
            if name in _NOISE or (name[0] == "." and name.startswith(_TEMPORARY_PREFIXES)) or path in ignored:
                continue
            try:
                # On Windows a directory entry's stat has no inode.
                facts = stamp_fields(os.lstat(path) if _WINDOWS else entry.stat(follow_symlinks=False))
            except FileNotFoundError:
                continue
            except OSError:
                self.unreadable.add(path)
                continue
            stamp = last(path)
            stamps[path] = stamp if stamp is not None and stamp == facts else tuple.__new__(Stamp, facts)
            if not is_folder(facts[0]) and name != ".git":  # In a submodule or a worktree, .git is a file.
                continue
            # A Windows junction is a link that looks like a folder.
            if name in _OPAQUE_FOLDERS or (_WINDOWS and os.path.realpath(path) != path):
                self.opaque[path] = _signature(path)
            elif folder == workspace.home and (name.startswith(".") or name in ("Library", "AppData", "snap")):
                self.app_folders.add(path)  # Other programs write there all the time.
            else:
                folders.append(path)
        return folders

    def add_repository_above(self, folder: str) -> None:
        """Watch the git repository that `folder` is inside of, so that a commit there is reported."""
        if found := next(filter(os.path.exists, (os.path.join(above, ".git") for above in parents(folder))), None):
            self.opaque[found] = _signature(found)

    def files(self) -> dict[str, Stamp]:
        """The stamps of the regular files."""
        return _files_without({}, self.stamps)


@contextmanager
def _entries(folder: str, limit: int) -> Iterator[dict[str, os.DirEntry[str]]]:
    """Up to `limit` entries by name. Scanning through a descriptor spares each `stat` a look-up of the whole path."""
    handle = folder if _WINDOWS else os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        with os.scandir(handle) as stream:
            yield {entry.name: entry for entry in islice(stream, limit)}
    finally:
        if isinstance(handle, int):
            os.close(handle)


def _is_environment(folder: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, mark)) for mark in _ENVIRONMENT_MARKS)


def _signature(opaque: str) -> str:
    """A signature of a repository or an environment, which a commit or an installation changes."""
    signs: list[int] = []
    if os.path.basename(opaque) == ".git":
        places = list(_GIT_PLACES)
        with suppress(OSError):
            if os.path.isfile(opaque):
                with open(opaque, "rb") as pointer:
                    elsewhere = os.fsdecode(pointer.read(4096).removeprefix(b"gitdir:").strip().replace(b"\0", b""))
                opaque = os.path.join(os.path.dirname(opaque), elsewhere)
            signs.append(os.path.getsize(os.path.join(opaque, "index")))
    else:
        places = ["", "conda-meta", "Lib/site-packages", *sorted(glob.glob("lib/py*/site-packages", root_dir=opaque))]
    for place in places:
        with suppress(OSError):
            signs.append(os.lstat(os.path.join(opaque, place)).st_mtime_ns)
    return repr(signs)


class FileSnapshot:
    """A listing with copies of its files. A path's state is built on demand, since a step changes few of them."""

    def __init__(self, listing: Listing, copies: dict[str, PackedCopy], mirror: Mirror) -> None:
        self.listing, self.copies, self._mirror = listing, copies, mirror
        self._links: dict[str, str] = {}
        names = defaultdict(list)
        for path, stamp in listing.stamps.items():
            if stamp.links == 1 and path in copies:  # an ordinary file, as most are
                continue
            if stat.S_ISLNK(stamp.mode):
                with suppress(OSError):
                    self._links[path] = os.readlink(path)
            elif stamp.links > 1 and stat.S_ISREG(stamp.mode):
                names[stamp.inode].append(path)
        self.hard_links = {inode: tuple(sorted(paths)) for inode, paths in names.items()}

    def uncopied(self) -> dict[str, Stamp]:
        return _files_without(self.copies, self.listing.stamps)

    def state(self, path: str) -> PathState | None:
        if (stamp := self.listing.stamps.get(path)) is None:
            return None
        if stat.S_ISREG(stamp.mode):
            names = self.hard_links.get(stamp.inode, ())
            return PathState("file", stamp, self._mirror.identity(stamp), "", self.copies.get(path), names)
        if path in self._links:
            return PathState("link", stamp, stamp.version, self._links[path])
        is_folder = stat.S_ISDIR(stamp.mode) and path not in self.listing.opaque
        return PathState("folder" if is_folder else "opaque", stamp, stamp.inode)


class Mirror:
    """Copies of the workspace's files, each made once and reused by later snapshots until the file changes."""

    def __init__(self, store: CopyStore) -> None:
        self.store = store
        self.size = 0
        self.scanned: dict[str, Stamp] = {}
        self._copies: dict[str, PackedCopy] = {}  # of the files as last scanned
        self._origins: dict[Hashable, Hashable] = {}

    @property
    def allowance(self) -> int:
        """The bytes that the mirror may take: half the budget, so that a large workspace leaves room for the turns."""
        return self.store.budget() // 2

    def copies_of(self, stamps: dict[str, Stamp]) -> dict[str, PackedCopy]:
        """The copies that are still up to date for the files with these stamps."""
        scanned, copies = self.scanned, self._copies
        return {path: copies[path] for path, stamp in stamps.items() if path in copies and scanned[path] == stamp}

    def identity(self, stamp: Stamp) -> Hashable:
        return self._origins.get(version := stamp.version, version)

    def note_restored(self, stamp: Stamp, original: PathState) -> None:
        """Give a restored file the identity of its original, so that the records of other turns recognise it."""
        self._origins[stamp.version] = original.identity

    def prepare(self) -> None:
        """Open the store. Call this before a scan, since the store's folder may be inside the workspace."""
        with suppress(OSError):
            # A pack stays while one of its files is unchanged, so the mirror can grow past its allowance.
            if self.store.open() or self.size > self.allowance * 1.5:
                self.forget()
        self.store.find_room(0)

    def forget(self) -> None:
        self._copies, self.scanned, self.size = {}, {}, 0

    def snapshot(self, listing: Listing, first: list[str], tick: Tick, *, whole: bool) -> FileSnapshot:
        """Copy the files of `listing` that have no up-to-date copy.

        Those in `first` are copied before the others, at any size and with no time limit. If the listing is of the
        `whole` workspace, its copies are kept for later snapshots.
        """
        if _WINDOWS:
            _drop_other_spellings(listing)
        copies, listing.last = self.copies_of(listing.stamps), {}
        for path in {path for path, copy in copies.items() if copy.size > COPY_BYTES}.difference(first):
            del copies[path]
        missing = _files_without(copies, listing.stamps)
        passed_over = {path: stamp for path, stamp in missing.items() if self.scanned.get(path) == stamp}
        fresh = {path: stamp for path, stamp in missing.items() if path not in passed_over}
        _wait_for_next_tick(fresh.values())
        if whole:
            self._copies, self.scanned = copies, listing.stamps  # This frees outdated copies before more are made.
        copies |= self._copy({path: missing[path] for path in first if path in missing}, self.allowance, math.inf, tick)
        for group, seconds in ((fresh, COPY_SECONDS), (passed_over, CATCH_UP_SECONDS)):
            if ordinary := _smallest_first(group, copies):
                copies |= self._copy(ordinary, self.allowance - _size_of(copies), seconds, tick)
        if whole:
            self.size = _size_of(copies)
        return FileSnapshot(listing, copies, self)

    def snapshot_paths(self, paths: Iterable[str]) -> FileSnapshot:
        """A snapshot of a few paths and their hard links. No turn's record is dropped to make room for it."""
        listing = Listing()
        listing.add(sorted(paths))
        if linked := {stamp.inode for stamp in listing.files().values() if stamp.links > 1}:
            listing.add(path for path, stamp in self.scanned.items() if stamp.inode in linked)
        _drop_other_spellings(listing)
        copies = self.copies_of(listing.stamps)
        missing = _smallest_first(listing.files(), copies)
        _wait_for_next_tick(missing.values())
        copies |= self._copy(missing, self.allowance, COPY_SECONDS, lambda: None, evict=False)
        return FileSnapshot(listing, copies, self)

    def _copy(
        self, files: dict[str, Stamp], room: int, seconds: float, tick: Tick, evict: bool = True
    ) -> dict[str, PackedCopy]:
        def in_time() -> bool:
            tick()
            return time.monotonic() < deadline

        chosen, deadline = copyable(files, room), time.monotonic() + seconds
        return dict(self.store.copy(chosen.items(), in_time, evict=evict))


def _files_without(copies: dict[str, PackedCopy], stamps: dict[str, Stamp]) -> dict[str, Stamp]:
    return {path: stamp for path, stamp in stamps.items() if path not in copies and stat.S_ISREG(stamp.mode)}


def copyable(files: dict[str, Stamp], room: int) -> dict[str, Stamp]:
    """The files that fit into `room` bytes, taken in order. Files that this process has locked are left out."""
    chosen, locked = {}, locked_here() if files else set()
    for path, stamp in files.items():
        if stamp.size <= room and stamp.number not in locked:
            chosen[path] = stamp
            room -= stamp.size
    return chosen


def _smallest_first(files: dict[str, Stamp], copies: dict[str, PackedCopy]) -> dict[str, Stamp]:
    paths = [path for path, stamp in files.items() if stamp.size <= COPY_BYTES and path not in copies]
    paths.sort(key=lambda path: max(files[path].size, SMALL_BYTES))
    return {path: files[path] for path in paths}


def _size_of(copies: dict[str, PackedCopy]) -> int:
    """The bytes of the packs in use. Very large copies do not count, since the next snapshot drops them."""
    return sum(pack.size for pack in {copy.pack for copy in copies.values() if copy.size <= COPY_BYTES})


def _wait_for_next_tick(stamps: Iterable[Stamp]) -> None:
    """Wait until the file system's clock has moved past these stamps.

    A write in the same tick of that clock could leave a file's stamp as it is, and so go unnoticed.
    """
    if moment := max((stamp.modified if _WINDOWS else stamp.changed for stamp in stamps), default=0):
        tick = _TICK_NS if moment % 1_000_000_000 else _COARSE_TICK_NS
        time.sleep(max(min(moment + tick - time.time_ns(), tick), 0) / 1e9)


def _drop_other_spellings(listing: Listing) -> None:
    """Drop paths that exist only because the file system ignores case, such as `a` after it was renamed to `A`."""
    spellings = defaultdict(list)
    for path in listing.stamps:
        spellings[path.casefold()].append(path)
    absent: set[str] = set()
    for path in sorted(path for paths in spellings.values() if len(paths) > 1 for path in paths):
        folder, name = os.path.split(path)
        if folder in absent or name not in os.listdir(folder):
            absent.add(path)
            del listing.stamps[path]
