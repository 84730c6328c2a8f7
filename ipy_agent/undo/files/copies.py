"""The earlier contents of files, kept within a budget. Each is freed with the last snapshot or record that needs it."""

from __future__ import annotations

import errno
import functools
import hashlib
import os
import shutil
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from ipy_agent.core.fileio import Lease

HELD_FILES = 200
SPARE_DISK_BYTES = 200_000_000
CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_PACK_BYTES = _CHUNK = 1 << 20
_PACK_FILES = 1000
_LOCAL = {"apfs", "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}


class Stamp(NamedTuple):
    """A file's `stat`, which differs after any change. Programs can set the time of modification, but not of change."""

    mode: int
    device: int
    number: int
    size: int
    modified: int
    changed: int
    links: int
    user: int
    group: int

    @property
    def inode(self) -> tuple[int, int]:
        return self.device, self.number

    @property
    def version(self) -> tuple[int, ...]:
        """Survives a move and a change of mode, but not a write."""
        return self[1:5]


stamp_fields = attrgetter(
    "st_mode", "st_dev", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns", "st_nlink", "st_uid", "st_gid"
)


def stamp_of(facts: os.stat_result) -> Stamp:
    return tuple.__new__(Stamp, stamp_fields(facts))  # Twice as fast as Stamp(...).


def stamp_at(path: str) -> Stamp | None:
    try:
        return stamp_of(os.lstat(path))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
            return None
        raise


def open_private(path: str) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


class Contents(Protocol):
    """A file's bytes as they were at one moment."""

    @property
    def digest(self) -> str:
        """Empty where the file is too large to be worth reading for it."""

    def intact(self) -> bool: ...

    def chunks(self) -> Iterator[bytes]: ...


@dataclass(frozen=True)
class InMemory:
    data: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def intact(self) -> bool:
        return True

    def chunks(self) -> Iterator[bytes]:
        yield self.data


class Kept:
    """A file that nobody is expected to write to, such as one in the trash."""

    digest = ""

    def __init__(self, path: str, stamp: Stamp) -> None:
        self.path, self.stamp = path, stamp

    def intact(self) -> bool:
        with suppress(OSError):
            return stamp_of(os.stat(self.path)).version == self.stamp.version
        return False

    def chunks(self) -> Iterator[bytes]:
        return _chunks(self.path, 0, self.stamp.size)


class Hold(Kept):
    """An open descriptor, which keeps a file's bytes through its deletion, though not through a write.

    A hard link would too, but gzip and xz refuse files that have one, and it makes git and backups read them anew.
    """

    def __init__(self, path: str, stamp: Stamp) -> None:
        self._descriptor = os.open(path, getattr(os, "O_PATH", os.O_RDONLY) | CAREFULLY)  # O_PATH leaves locks alone.
        super().__init__(f"/dev/fd/{self._descriptor}", stamp)
        self.release = weakref.finalize(self, _close, self._descriptor)
        self.counted = False

    def intact(self) -> bool:
        with suppress(OSError):
            return self.release.alive and stamp_of(os.fstat(self._descriptor)).version == self.stamp.version
        return False

    def size_on_disk(self) -> int:
        return os.fstat(self._descriptor).st_blocks * 512


@dataclass(eq=False)
class Pack:
    """One file of the store, which holds many small copies: making a file for each takes ten times as long."""

    path: str
    size: int


class Copy:
    __slots__ = ("_digest", "_offset", "pack", "size")

    def __init__(self, pack: Pack, offset: int, size: int) -> None:
        self.pack, self._offset, self.size, self._digest = pack, offset, size, ""

    @property
    def digest(self) -> str:
        if not self._digest:
            with suppress(OSError):
                checksum = hashlib.sha256()
                for chunk in self.chunks():
                    checksum.update(chunk)
                self._digest = checksum.hexdigest()
        return self._digest

    def intact(self) -> bool:
        return os.path.exists(self.pack.path)

    def chunks(self) -> Iterator[bytes]:
        return _chunks(self.pack.path, self._offset, self.size)


class Store:
    """`make_room()` drops the oldest turn's record, and is False if there is none."""

    def __init__(self, folder: Path, budget: Callable[[], int], make_room: Callable[[], bool]) -> None:
        self.budget = budget
        self.used = 0
        self._folder, self._make_room = folder, make_room
        self._lease: Lease | None = None
        self._numbers = count()
        self._holds: weakref.WeakSet[Hold] = weakref.WeakSet()

    def open(self) -> bool:
        """True if the store starts empty, as it does again if someone has cleared its folder away."""
        if self._lease and os.path.isdir(self._lease.folder):
            return False
        self._lease = Lease(self._folder)
        return True

    def close(self) -> None:
        for hold in list(self._holds):
            hold.release()
        if self._lease:
            self._lease.end()

    def free_disk(self) -> int:
        """Zero where the store cannot be written."""
        nearest = next(filter(os.path.exists, (self._folder, *self._folder.parents)))
        with suppress(OSError):
            if nearest.is_dir() and os.access(nearest, os.W_OK):
                return max(shutil.disk_usage(nearest).free - SPARE_DISK_BYTES, 0)
        return 0

    def find_room(self, size: int) -> bool:
        while size <= self.budget() < self.used + size and self._make_room():
            pass
        return self.used + size <= self.budget()

    def copy(
        self, files: Iterable[tuple[str, Stamp]], go_on: Callable[[], bool], *, evict: bool = True
    ) -> Iterator[tuple[str, Copy]]:
        """Passes over what has no room, cannot be read or is being written. With `evict`, old turns make room."""
        for batch in _batches(files):
            if self._lease is None or not go_on():
                return
            size = sum([stamp.size for _, stamp in batch])
            if size < self.free_disk() and (self.find_room(size) if evict else self.used + size <= self.budget()):
                pack = Pack(os.path.join(self._lease.folder, str(next(self._numbers))), size)
                self._charge(pack, size, pack.path)
                with suppress(OSError):
                    yield from _fill(pack, batch)

    def hold(self, path: str, stamp: Stamp) -> Hold | None:
        """This costs nothing while the file has a name. Call `keep` once it has none."""
        allowed = os.sysconf("SC_OPEN_MAX") // 4 if hasattr(os, "sysconf") else 0
        with suppress(OSError):
            if len(self._holds) < min(HELD_FILES, allowed) and is_local(stamp.device) and os.access(path, os.R_OK):
                self._holds.add(hold := Hold(path, stamp))
                return hold
        return None

    def keep(self, hold: Hold, reserved: int) -> bool:
        """Count a deleted file towards the budget. `reserved` is the part that dropping old turns would not free."""
        if not hold.counted and hold.intact():
            size = hold.size_on_disk()
            if size + reserved <= self.budget() and self.find_room(size):
                self._charge(hold, size, "")
                hold.counted = True
        return hold.counted

    def _charge(self, piece: object, cost: int, path: str) -> None:
        self.used += cost
        weakref.finalize(piece, _refund, weakref.ref(self), cost, path, os.getpid()).atexit = False


@functools.cache
def is_local(device: int) -> bool:
    """On network drives and on Windows, holding a file open gets in the way of deleting it."""
    import psutil

    for partition in psutil.disk_partitions(all=True):
        with suppress(OSError):
            if partition.fstype in _LOCAL and os.stat(partition.mountpoint).st_dev == device:
                return True
    return False


def _batches(files: Iterable[tuple[str, Stamp]]) -> Iterator[list[tuple[str, Stamp]]]:
    batch: list[tuple[str, Stamp]] = []
    size = 0
    for path, stamp in files:
        if batch and (size + stamp.size > _PACK_BYTES or len(batch) == _PACK_FILES):
            yield batch
            batch, size = [], 0
        batch.append((path, stamp))
        size += stamp.size
    if batch:
        yield batch


def _fill(pack: Pack, batch: list[tuple[str, Stamp]]) -> list[tuple[str, Copy]]:
    copies, offset = [], 0
    with open_private(pack.path) as stream:
        for path, stamp in batch:
            try:
                source = os.open(path, os.O_RDONLY | CAREFULLY)
            except OSError:
                continue
            try:
                missing = stamp.size
                while missing and (chunk := os.read(source, min(missing, _CHUNK))):
                    missing -= stream.write(chunk)
                if not missing and stamp_fields(os.fstat(source)) == stamp:
                    copies.append((path, Copy(pack, offset, stamp.size)))
                offset += stamp.size - missing
            finally:
                os.close(source)
    return copies


def _chunks(path: str, offset: int, size: int) -> Iterator[bytes]:
    with open(path, "rb") as stream:
        stream.seek(offset)
        while size:
            if not (chunk := stream.read(min(size, _CHUNK))):
                raise OSError(errno.ENOENT, "its copy is damaged")
            size -= len(chunk)
            yield chunk


def _close(descriptor: int) -> None:
    with suppress(OSError):
        os.close(descriptor)


def _refund(owner: weakref.ref[Store], cost: int, path: str, process: int) -> None:
    if store := owner():
        store.used -= cost
    if path and os.getpid() == process:  # A forked worker collects garbage too.
        with suppress(OSError):
            os.unlink(path)
