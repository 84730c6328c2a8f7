"""Storage for the earlier contents of files, within `undo_disk_mb`.

Nothing is deleted explicitly: a copy's disk space is freed when the last snapshot or record that refers to it goes.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Protocol

from ipy_agent.core.fileio import Lease, nearest_existing
from ipy_agent.undo.files.filesystem import SAFE_OPEN_FLAGS, Stamp, is_local, open_private, stamp_fields, stamp_of

HELD_FILES = 200  # the most files that are held open at once
SPARE_DISK_BYTES = 200_000_000  # left free on the store's disk
_PACK_BYTES = _CHUNK = 1 << 20
_PACK_FILES = 1000


class Contents(Protocol):
    """A file's bytes as they were at one moment."""

    @property
    def digest(self) -> str:
        """A checksum of the bytes. Empty for a file that was not copied, since reading it would take too long."""

    def intact(self) -> bool:
        """Whether the bytes can still be read as they were."""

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


class OnDisk:
    """Contents read from a file that nobody is expected to write to, such as one in the trash."""

    digest = ""

    def __init__(self, path: str, stamp: Stamp) -> None:
        self.path, self.stamp = path, stamp

    def intact(self) -> bool:
        with suppress(OSError):
            return stamp_of(os.stat(self.path)).version == self.stamp.version
        return False

    def chunks(self) -> Iterator[bytes]:
        return _chunks(self.path, 0, self.stamp.size)


class HeldOpen(OnDisk):
    """A file that is held open instead of copied. Its bytes survive if it is deleted, but not if it is written to.

    A hard link would do the same, but gzip and xz refuse files that have one, and git and backups read them anew.
    """

    def __init__(self, path: str, stamp: Stamp) -> None:
        # Closing a descriptor that was opened with O_PATH does not release the process's locks on the file.
        self._descriptor = os.open(path, getattr(os, "O_PATH", os.O_RDONLY) | SAFE_OPEN_FLAGS)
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
    """One file in the store that holds many small copies, since making a file for each takes ten times as long."""

    path: str
    size: int


class PackedCopy:
    """The contents of one file, as a range of bytes in a pack."""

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


class CopyStore:
    """A kernel's private folder of packs, and the count of the bytes that they take.

    `make_room()` drops the oldest turn's record, and returns False if there is none.
    """

    def __init__(self, folder: Path, budget: Callable[[], int], make_room: Callable[[], bool]) -> None:
        self.budget = budget
        self.used = 0
        self._folder, self._make_room = folder, make_room
        self._lease: Lease | None = None
        self._numbers = count()
        self._holds: weakref.WeakSet[HeldOpen] = weakref.WeakSet()

    def open(self) -> bool:
        """Make the folder if needed. True if the store is new and empty, as it also is after someone has deleted it."""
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
        """The bytes that the store may still take from its disk. Zero if the store cannot be written."""
        nearest = nearest_existing(self._folder)
        with suppress(OSError):
            if nearest.is_dir() and os.access(nearest, os.W_OK):
                return max(shutil.disk_usage(nearest).free - SPARE_DISK_BYTES, 0)
        return 0

    def find_room(self, size: int) -> bool:
        """Drop old turns until `size` more bytes fit in the budget. False if they still do not fit."""
        while size <= self.budget() < self.used + size and self._make_room():
            pass
        return self.used + size <= self.budget()

    def copy(
        self, files: Iterable[tuple[str, Stamp]], go_on: Callable[[], bool], *, evict: bool = True
    ) -> Iterator[tuple[str, PackedCopy]]:
        """Copy files for as long as `go_on()` is true. With `evict`, old turns are dropped to make room.

        A file is skipped if it does not fit, cannot be read, or changes while it is being copied.
        """
        for batch in _batches(files):
            if self._lease is None or not go_on():
                return
            size = sum([stamp.size for _, stamp in batch])
            if size < self.free_disk() and (self.find_room(size) if evict else self.used + size <= self.budget()):
                pack = Pack(os.path.join(self._lease.folder, str(next(self._numbers))), size)
                self._charge(pack, size, pack.path)
                with suppress(OSError):
                    yield from _fill(pack, batch)

    def hold(self, path: str, stamp: Stamp) -> HeldOpen | None:
        """Hold a file open, if limits allow. This takes no disk space until the file is deleted: then call `keep`."""
        allowed = os.sysconf("SC_OPEN_MAX") // 4 if hasattr(os, "sysconf") else 0
        with suppress(OSError):
            if len(self._holds) < min(HELD_FILES, allowed) and is_local(stamp.device) and os.access(path, os.R_OK):
                self._holds.add(hold := HeldOpen(path, stamp))
                return hold
        return None

    def keep(self, hold: HeldOpen, reserved: int) -> bool:
        """Count a held file that was deleted towards the budget. False if it does not fit.

        `reserved` is the part of the budget that dropping old turns would not free.
        """
        if not hold.counted and hold.intact():
            size = hold.size_on_disk()
            if size + reserved <= self.budget() and self.find_room(size):
                self._charge(hold, size, "")
                hold.counted = True
        return hold.counted

    def _charge(self, piece: object, cost: int, path: str) -> None:
        """Count `cost` bytes as used until `piece` is garbage collected, and then delete `path`."""
        self.used += cost
        weakref.finalize(piece, _refund, weakref.ref(self), cost, path, os.getpid()).atexit = False


def _batches(files: Iterable[tuple[str, Stamp]]) -> Iterator[list[tuple[str, Stamp]]]:
    """Group the files into packs."""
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


def _fill(pack: Pack, batch: list[tuple[str, Stamp]]) -> list[tuple[str, PackedCopy]]:
    copies, offset = [], 0
    with open_private(pack.path) as stream:
        for path, stamp in batch:
            try:
                source = os.open(path, os.O_RDONLY | SAFE_OPEN_FLAGS)
            except OSError:
                continue
            try:
                missing = stamp.size
                while missing and (chunk := os.read(source, min(missing, _CHUNK))):
                    missing -= stream.write(chunk)
                # On Windows `fstat` disagrees with `lstat` on the mode of a .bat file, and on the meaning of ctime.
                if not missing and stamp_fields(os.lstat(path) if os.name == "nt" else os.fstat(source)) == stamp:
                    copies.append((path, PackedCopy(pack, offset, stamp.size)))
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


def _refund(owner: weakref.ref[CopyStore], cost: int, path: str, process: int) -> None:
    if store := owner():
        store.used -= cost
    # A forked worker also runs finalizers, and must not delete the kernel's copies.
    if path and os.getpid() == process:
        with suppress(OSError):
            os.unlink(path)
