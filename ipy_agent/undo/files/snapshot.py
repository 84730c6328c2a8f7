"""Looking at the workspace before and after a step, with a copy of each file that the step might change.

Paths are strings in the modules for files: a Path for each entry would take longer than the scan itself.
"""

from __future__ import annotations

import glob
import heapq
import math
import os
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from ipy_agent.core.fileio import DRAFT_PREFIX
from ipy_agent.core.text import encodable
from ipy_agent.undo.files.copies import Contents, Copy, Stamp, Store, stamp_at, stamp_fields
from ipy_agent.undo.files.open_files import locked_here

COPY_BYTES = 250_000_000  # A larger file is copied only for a step that plainly overwrites or removes it.
SMALL_BYTES = 1_000_000  # Files up to this size are copied first, and larger ones by size.
TEXT_BYTES = 2_000_000  # the largest text that is merged or shown as a diff
ENTRIES = 50_000  # files and folders in one scan
CROWDED = 200  # A folder with more entries waits until the others have been scanned.
SCAN_SECONDS = 2.0
COPY_SECONDS = 4.0  # for the files that are new to a scan
CATCH_UP_SECONDS = 0.1  # for the files that earlier scans had no time for

CACHES = frozenset({"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".DS_Store"})
REPOSITORIES = frozenset({".git", ".hg", ".svn", ".jj"})
_NOISE = CACHES | {".ipynb_checkpoints", ".virtual_documents"}
_PASSING = (DRAFT_PREFIX, ".~", ".nfs0", ".jupyter_ystore.db")  # Jupyter's own files, and drafts of a save
_SEALED = REPOSITORIES | {"node_modules", "site-packages", ".tox", ".nox", ".pixi"}
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
# Not .git itself or the time of its index, which `git status` changes.
_GIT_SIGNS = ("HEAD", "logs/HEAD", "config", "packed-refs", "objects", "refs", "refs/heads", "refs/tags")
_TICK_NS = 20_000_000  # File times advance in ticks of up to 10 ms, or 16 ms on Windows.
_COARSE_TICK_NS = 2_000_000_000
_WINDOWS = sys.platform == "win32"

Tick = Callable[[], None]
# "sealed" is what undo does not look into: a repository, an environment, a socket.
Kind = Literal["file", "link", "folder", "sealed"]


def parents(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def within(folders: Collection[str], path: str) -> bool:
    """Whether `path` is one of `folders`, or lies under one."""
    return bool(folders) and (path in folders or any(above in folders for above in parents(path)))


def located(path: str | Path) -> str:
    """Absolute, with every link followed but the last."""
    folder, name = os.path.split(path)
    return os.path.realpath(path) if name in ("", ".", "..") else os.path.join(os.path.realpath(folder), name)


def is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


def is_noise(path: str) -> bool:
    return not _NOISE.isdisjoint(path.split(os.sep)) or os.path.basename(path).startswith(_PASSING)


def in_repository(path: str) -> bool:
    return not REPOSITORIES.isdisjoint(path.split(os.sep))


@dataclass
class Workspace:
    """Which paths undo looks at, and what it calls them."""

    root: str
    ignored: set[str] = field(default_factory=set)  # each with all that is under it
    home: str = field(default_factory=lambda: os.path.realpath(os.path.expanduser("~")))

    def ignores(self, path: str) -> bool:
        return within(self.ignored, path)

    def holds(self, path: str) -> bool:
        return within([self.root], path)

    def name(self, path: str) -> str:
        return encodable(os.path.relpath(path, self.root) if self.holds(path) else path)


@dataclass(frozen=True, slots=True)
class State:
    """What stood at one path at one moment. None stands for nothing there."""

    kind: Kind
    stamp: Stamp
    identity: Hashable  # the stamp's version, or that of the file which this one was restored from
    link: str = ""  # where a link leads
    contents: Contents | None = None
    names: tuple[str, ...] = ()  # all the known paths of a file that has hard links

    @property
    def mode(self) -> int:
        return stat.S_IMODE(self.stamp.mode)

    @property
    def digest(self) -> str:
        return self.contents.digest if self.contents else ""

    def text(self) -> bytes | None:
        """None unless the bytes are at hand, and are text of a modest size."""
        with suppress(OSError):
            if self.contents and self.stamp.size <= TEXT_BYTES and self.contents.intact():
                data = b"".join(self.contents.chunks())
                return None if b"\0" in data else data
        return None


class Change(NamedTuple):
    before: State | None
    after: State | None
    certain: bool = True  # that the agent made it


def is_a(kind: Kind, state: State | None) -> bool:
    return state is not None and state.kind == kind


def same_contents(one: State | None, other: State | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.kind != other.kind:
        return False
    if one.kind == "sealed":
        return one.stamp.inode == other.stamp.inode
    if one.kind != "file":
        return one.link == other.link
    if one.stamp.size == other.stamp.size and one.digest and other.digest:
        return one.digest == other.digest
    return one.identity == other.identity


def alike(one: State | None, other: State | None) -> bool:
    if one is None or other is None:
        return one is other
    return same_contents(one, other) and (one.mode == other.mode or one.kind == "sealed")


def differs(one: State | None, other: State | None) -> bool:
    """Stricter than `not alike`: making or breaking a hard link counts too."""
    if one and other and one.kind == "file" and alike(one, other):
        old, new = one.stamp, other.stamp
        reused = old.version != new.version and old.links != new.links  # A new file may get a deleted one's inode.
        return (old.inode != new.inode or reused) and max(old.links, new.links) > 1
    return not alike(one, other)


@dataclass
class Listing:
    """What is there, found within limits and without opening any file."""

    last: dict[str, Stamp] = field(default_factory=dict)  # from the scan before, whose objects are reused
    stamps: dict[str, Stamp] = field(default_factory=dict)
    entered: set[str] = field(default_factory=set)
    # Paths of which nothing more is known:
    sealed: dict[str, str] = field(default_factory=dict)  # with a few facts that a commit or an installation alters
    beyond_limits: set[str] = field(default_factory=set)
    unreadable: set[str] = field(default_factory=set)
    of_programs: set[str] = field(default_factory=set)

    def blind_spots(self) -> set[str]:
        return self.sealed.keys() | self.beyond_limits | self.unreadable | self.of_programs

    def add(self, paths: Iterable[str]) -> None:
        """Single paths. One that lies behind a link is not there."""
        real: dict[str, bool] = {}
        for path in paths:
            parent, name = os.path.split(path)
            if parent not in real:
                real[parent] = os.path.realpath(parent) == parent
            try:
                if real[parent] and (stamp := stamp_at(path)):
                    self.stamps[path] = stamp
                    if stat.S_ISDIR(stamp.mode) and (name in _SEALED or _is_environment(path)):
                        self.sealed[path] = _signs_of_change(path)
            except OSError:
                self.unreadable.add(path)

    def walk(self, roots: Iterable[str], workspace: Workspace, tick: Tick, earlier: Listing | None = None) -> None:
        """After a step, go where the `earlier` walk went however long it takes, and then into what is new.

        The folder with the fewest rivals goes first, so a tree of data cannot crowd out the source code beside it.
        """
        deadline, room = time.monotonic() + SCAN_SECONDS, ENTRIES * (2 if earlier else 1)
        known, unknown = (earlier.entered, earlier.beyond_limits) if earlier else (set(), set())
        waiting = sorted((root not in known, 1, root, True) for root in roots)
        while waiting:
            tick()
            is_new, rivals, folder, has_waited = heapq.heappop(waiting)
            free = room - len(self.stamps)
            if folder in self.entered:
                continue
            if folder in unknown or free <= 0 or (is_new and time.monotonic() > deadline):
                self.beyond_limits.add(folder)
                continue
            try:
                with _entries(folder, (free if has_waited else CROWDED) + 1) as entries:
                    if len(entries) > CROWDED and not has_waited:
                        heapq.heappush(waiting, (is_new, rivals * CROWDED**2, folder, True))
                    elif len(entries) > free:
                        self.beyond_limits.add(folder)
                    elif folder != workspace.root and not _ENVIRONMENT_MARKS.isdisjoint(entries):
                        self.sealed[folder] = _signs_of_change(folder)
                    else:
                        for inner in self._enter(folder, entries, workspace):
                            heapq.heappush(waiting, (inner not in known, rivals * len(entries), inner, False))
            except OSError:
                self.unreadable.add(folder)

    def _enter(self, folder: str, entries: dict[str, os.DirEntry[str]], workspace: Workspace) -> list[str]:
        prefix, folders, stamps, ignored = os.path.join(folder, ""), [], self.stamps, workspace.ignored
        last, is_folder = self.last.get, stat.S_ISDIR
        self.entered.add(folder)
        for name, entry in entries.items():
            path = prefix + name
            if name in _NOISE or (name[0] == "." and name.startswith(_PASSING)) or path in ignored:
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
            if name in _SEALED or (_WINDOWS and os.path.realpath(path) != path):  # a junction
                self.sealed[path] = _signs_of_change(path)
            elif folder == workspace.home and (name.startswith(".") or name in ("Library", "AppData", "snap")):
                self.of_programs.add(path)  # Other programs write there all the time.
            else:
                folders.append(path)
        return folders

    def add_repository_above(self, folder: str) -> None:
        if found := next(filter(os.path.exists, (os.path.join(above, ".git") for above in parents(folder))), None):
            self.sealed[found] = _signs_of_change(found)

    def files(self) -> dict[str, Stamp]:
        return _files_without({}, self.stamps)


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


def _is_environment(folder: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, mark)) for mark in _ENVIRONMENT_MARKS)


def _signs_of_change(sealed: str) -> str:
    signs: list[int] = []
    if os.path.basename(sealed) == ".git":
        places = list(_GIT_SIGNS)
        with suppress(OSError):
            if os.path.isfile(sealed):
                with open(sealed, "rb") as pointer:
                    elsewhere = os.fsdecode(pointer.read(4096).removeprefix(b"gitdir:").strip().replace(b"\0", b""))
                sealed = os.path.join(os.path.dirname(sealed), elsewhere)
            signs.append(os.path.getsize(os.path.join(sealed, "index")))
    else:
        places = ["", "conda-meta", "Lib/site-packages", *sorted(glob.glob("lib/py*/site-packages", root_dir=sealed))]
    for place in places:
        with suppress(OSError):
            signs.append(os.lstat(os.path.join(sealed, place)).st_mtime_ns)
    return repr(signs)


class Snapshot:
    """A listing with its copies. States are made on demand, since a step changes few of the files."""

    def __init__(self, listing: Listing, copies: dict[str, Copy], mirror: Mirror) -> None:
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

    def state(self, path: str) -> State | None:
        if (stamp := self.listing.stamps.get(path)) is None:
            return None
        if stat.S_ISREG(stamp.mode):
            names = self.hard_links.get(stamp.inode, ())
            return State("file", stamp, self._mirror.identity(stamp), "", self.copies.get(path), names)
        if path in self._links:
            return State("link", stamp, stamp.version, self._links[path])
        is_folder = stat.S_ISDIR(stamp.mode) and path not in self.listing.sealed
        return State("folder" if is_folder else "sealed", stamp, stamp.inode)


class Mirror:
    """Copies of the workspace's files, each made once and reused by later snapshots until the file changes."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.size = 0
        self.scanned: dict[str, Stamp] = {}
        self._copies: dict[str, Copy] = {}  # of the files as last scanned
        self._origins: dict[Hashable, Hashable] = {}

    @property
    def allowance(self) -> int:
        """The other half is for the turns, which a large workspace would otherwise crowd out."""
        return self.store.budget() // 2

    def copies_of(self, stamps: dict[str, Stamp]) -> dict[str, Copy]:
        scanned, copies = self.scanned, self._copies
        return {path: copies[path] for path, stamp in stamps.items() if path in copies and scanned[path] == stamp}

    def identity(self, stamp: Stamp) -> Hashable:
        return self._origins.get(version := stamp.version, version)

    def restored(self, stamp: Stamp, original: State) -> None:
        """Let a new file pass for the one whose bytes it has, in the records of other turns too."""
        self._origins[stamp.version] = original.identity

    def prepare(self) -> None:
        """Call before a scan, since this may make folders in the workspace."""
        with suppress(OSError):
            # A pack stays while one of its files is unchanged, so the mirror can grow past its allowance.
            if self.store.open() or self.size > self.allowance * 1.5:
                self.forget()
        self.store.find_room(0)

    def forget(self) -> None:
        self._copies, self.scanned, self.size = {}, {}, 0

    def snapshot(self, listing: Listing, first: list[str], tick: Tick, *, whole: bool) -> Snapshot:
        """`first` are copied before the others, at any size. Only a `whole` workspace is remembered."""
        copies, listing.last = self.copies_of(listing.stamps), {}
        for path in {path for path, copy in copies.items() if copy.size > COPY_BYTES}.difference(first):
            del copies[path]
        missing = _files_without(copies, listing.stamps)
        passed_over = {path: stamp for path, stamp in missing.items() if self.scanned.get(path) == stamp}
        fresh = {path: stamp for path, stamp in missing.items() if path not in passed_over}
        _settle(fresh.values())
        if whole:
            self._copies, self.scanned = copies, listing.stamps  # What has gone is freed before more is copied.
        self._copy(copies, {path: missing[path] for path in first if path in missing}, self.allowance, math.inf, tick)
        for group, seconds in ((fresh, COPY_SECONDS), (passed_over, CATCH_UP_SECONDS)):
            if modest := _smallest_first(group, copies):
                self._copy(copies, modest, self.allowance - _size_of(copies), seconds, tick)
        if whole:
            self.size = _size_of(copies)
        return Snapshot(listing, copies, self)

    def look(self, paths: Iterable[str]) -> Snapshot:
        """A few paths as they are now, with their hard links. No turn's record is dropped to make room for this."""
        listing = Listing()
        listing.add(sorted(paths))
        if linked := {stamp.inode for stamp in listing.files().values() if stamp.links > 1}:
            listing.add(path for path, stamp in self.scanned.items() if stamp.inode in linked)
        _drop_other_spellings(listing)
        copies = self.copies_of(listing.stamps)
        missing = _smallest_first(listing.files(), copies)
        _settle(missing.values())
        copies.update(self.store.copy(fitting(missing, self.allowance).items(), _until(COPY_SECONDS), evict=False))
        return Snapshot(listing, copies, self)

    def _copy(self, copies: dict[str, Copy], files: dict[str, Stamp], room: int, seconds: float, tick: Tick) -> None:
        copies.update(self.store.copy(fitting(files, room).items(), _until(seconds, tick)))


def _until(seconds: float, tick: Tick = lambda: None) -> Callable[[], bool]:
    def in_time() -> bool:
        tick()
        return time.monotonic() < deadline

    deadline = time.monotonic() + seconds
    return in_time


def _files_without(copies: dict[str, Copy], stamps: dict[str, Stamp]) -> dict[str, Stamp]:
    return {path: stamp for path, stamp in stamps.items() if path not in copies and stat.S_ISREG(stamp.mode)}


def fitting(files: dict[str, Stamp], room: int) -> dict[str, Stamp]:
    """The files that can be copied into `room` bytes, taken in order."""
    chosen, locked = {}, locked_here() if files else set()
    for path, stamp in files.items():
        if stamp.size <= room and stamp.number not in locked:
            chosen[path] = stamp
            room -= stamp.size
    return chosen


def _smallest_first(files: dict[str, Stamp], copies: dict[str, Copy]) -> dict[str, Stamp]:
    paths = [path for path, stamp in files.items() if stamp.size <= COPY_BYTES and path not in copies]
    paths.sort(key=lambda path: max(files[path].size, SMALL_BYTES))
    return {path: files[path] for path in paths}


def _size_of(copies: dict[str, Copy]) -> int:
    """Large copies do not count: they go with the first step that does not overwrite them."""
    return sum(pack.size for pack in {copy.pack for copy in copies.values() if copy.size <= COPY_BYTES})


def _settle(stamps: Iterable[Stamp]) -> None:
    """Wait out the tick in which these were made. After that, no write can leave one of them as it is."""
    if moment := max((stamp.modified if _WINDOWS else stamp.changed for stamp in stamps), default=0):
        tick = _TICK_NS if moment % 1_000_000_000 else _COARSE_TICK_NS
        time.sleep(max(min(moment + tick - time.time_ns(), tick), 0) / 1e9)


def _drop_other_spellings(listing: Listing) -> None:
    """Where case does not count, a file that was renamed from a to A answers to both."""
    spellings = defaultdict(list)
    for path in listing.stamps:
        spellings[path.casefold()].append(path)
    absent: set[str] = set()
    for path in sorted(path for paths in spellings.values() if len(paths) > 1 for path in paths):
        folder, name = os.path.split(path)
        if folder in absent or name not in os.listdir(folder):
            absent.add(path)
            del listing.stamps[path]
