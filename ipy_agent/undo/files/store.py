"""Bytes kept for undo, within a budget. Each piece is freed when the last state that names it is."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from ipy_agent.core.lease import Lease
from ipy_agent.undo.files import limits
from ipy_agent.undo.files.state import Stamp, stamp_of
from ipy_agent.undo.files.system import is_local

_BLOCK = 4096
_CHUNK = 1 << 20
CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def on_disk(size: int) -> int:
    return size + -size % _BLOCK


def chunks(stream: BinaryIO, size: int) -> Iterator[bytes]:
    return iter(lambda: stream.read(min(size + 1, _CHUNK)), b"")


def open_private(path: str) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


class Copy:
    def __init__(self, path: str) -> None:
        self.path = path
        self.digest = ""

    def intact(self) -> bool:
        return os.path.exists(self.path)


class Hold:
    """An open descriptor, which keeps a file's bytes through its deletion, though not through a write.

    A hard link would too, but gzip and xz refuse files that have one, and it makes git and backups read them anew.
    """

    def __init__(self, path: str, stamp: Stamp) -> None:
        self._descriptor = os.open(path, getattr(os, "O_PATH", os.O_RDONLY) | CAREFULLY)  # O_PATH leaves locks alone.
        self._version = stamp.version
        self.path = f"/dev/fd/{self._descriptor}"
        self.release = weakref.finalize(self, _close, self._descriptor)
        self.counted = False

    def intact(self) -> bool:
        with suppress(OSError):
            return self.release.alive and stamp_of(os.fstat(self._descriptor)).version == self._version
        return False

    def size(self) -> int:
        return os.fstat(self._descriptor).st_blocks * 512


def _close(descriptor: int) -> None:
    with suppress(OSError):
        os.close(descriptor)


class Store:
    def __init__(self, folder: Path, budget: Callable[[], int], make_room: Callable[[], bool]) -> None:
        self.budget = budget
        self.used = 0
        self._folder, self._make_room = folder, make_room
        self._lease: Lease | None = None
        self._numbers = count()
        self._copies: weakref.WeakValueDictionary[str, Copy] = weakref.WeakValueDictionary()
        self._holds: weakref.WeakSet[Hold] = weakref.WeakSet()

    def open(self) -> bool:
        """True if the store starts empty, as it does again if someone has cleared its folder away."""
        if self._lease and os.path.isdir(self._lease.folder):
            return False
        self._copies.clear()
        self._lease = Lease(self._folder)
        return True

    def close(self) -> None:
        for hold in list(self._holds):
            hold.release()
        if self._lease:
            self._lease.end()

    def holds_to_spare(self) -> int:
        allowed = os.sysconf("SC_OPEN_MAX") // 4 if hasattr(os, "sysconf") else 0
        return max(min(limits.HELD_FILES, allowed) - len(self._holds), 0)

    def free_disk(self) -> int:
        folder = self._folder if self._lease else next(filter(os.path.isdir, (self._folder, *self._folder.parents)))
        with suppress(OSError):
            return shutil.disk_usage(folder).free - limits.SPARE_DISK_BYTES
        return 0

    def find_room(self, size: int) -> bool:
        while size <= self.budget() < self.used + size and self._make_room():
            pass
        return self.used + size <= self.budget()

    def copy(self, path: str, stamp: Stamp) -> Copy | None:
        """None if there is no room, or the file cannot be read, or it is being written."""
        with (
            suppress(OSError),
            open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | CAREFULLY)) as file,
        ):
            if stamp_of(os.fstat(file.fileno())).version == stamp.version:
                copy = self.put(chunks(file, stamp.size), stamp.size)
                if stamp_of(os.fstat(file.fileno())).version == stamp.version:
                    return copy
        return None

    def put(self, pieces: Iterator[bytes], size: int) -> Copy:
        lease, cost = self._lease, on_disk(size)
        if lease is None or self.free_disk() < cost or not self.find_room(cost):
            raise OSError(errno.ENOSPC, "there is no room for a copy")
        copy, digest = Copy(os.path.join(lease.folder, str(next(self._numbers)))), hashlib.sha256()
        self._charge(copy, cost, copy.path)
        with open_private(copy.path) as stream:
            for piece in pieces:
                digest.update(piece)
                stream.write(piece)
                if stream.tell() > size:
                    raise OSError(errno.EBUSY, "the file is growing")
        copy.digest = digest.hexdigest()
        return self._copies.setdefault(copy.digest, copy)

    def hold(self, path: str, stamp: Stamp) -> Hold | None:
        """This costs nothing while the file has a name. Call `keep` once it has none."""
        with suppress(OSError):
            if self.holds_to_spare() and is_local(stamp.device) and os.access(path, os.R_OK):
                self._holds.add(hold := Hold(path, stamp))
                return hold
        return None

    def keep(self, hold: Hold, reserved: int) -> bool:
        """`reserved` is the part of the budget that dropping old turns would not free."""
        if not hold.counted and hold.intact():
            size = hold.size()
            if size + reserved <= self.budget() and self.find_room(size):
                self._charge(hold, size, "")
                hold.counted = True
        return hold.counted

    def _charge(self, piece: object, cost: int, path: str) -> None:
        self.used += cost
        weakref.finalize(piece, _refund, weakref.ref(self), cost, path, os.getpid()).atexit = False


def _refund(owner: weakref.ref[Store], cost: int, path: str, process: int) -> None:
    if store := owner():
        store.used -= cost
    if path and os.getpid() == process:  # A forked worker collects garbage too.
        with suppress(OSError):
            os.unlink(path)
