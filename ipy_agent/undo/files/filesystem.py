"""What undo asks the operating system: where a path leads, whether a file has changed, and who has it open."""

import errno
import functools
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple

# Never follow a link, wait on a pipe, or translate line endings.
SAFE_OPEN_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_LOCAL_FILE_SYSTEMS = {
    "apfs",
    "bcachefs",
    "btrfs",
    "ext2",
    "ext3",
    "ext4",
    "f2fs",
    "hfs",
    "overlay",
    "tmpfs",
    "xfs",
    "zfs",
}


def parents(path: str) -> Iterator[str]:
    """The folders above `path`, the nearest first."""
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def within(folders: Collection[str], path: str) -> bool:
    """Whether `path` is one of `folders`, or lies under one."""
    return bool(folders) and (path in folders or any(above in folders for above in parents(path)))


def resolve_parent(path: str | Path) -> str:
    """The absolute path with the links in its folders resolved. If `path` itself is a link, it is not followed."""
    folder, name = os.path.split(path)
    return os.path.realpath(path) if name in ("", ".", "..") else os.path.join(os.path.realpath(folder), name)


def is_real_folder(path: str) -> bool:
    """Whether `path` is a folder that is reached through no symbolic link."""
    return os.path.isdir(path) and os.path.realpath(path) == path


class Stamp(NamedTuple):
    """The fields of a file's `stat` that show whether it has changed.

    A program can set `modified` (mtime) back after a write, but not `changed` (ctime), so any change shows.
    """

    mode: int
    device: int
    number: int  # of the inode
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
        """Identifies the file's contents: it stays the same through a move or a change of mode, but not a write."""
        return self[1:5]


stamp_fields = attrgetter(
    "st_mode", "st_dev", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns", "st_nlink", "st_uid", "st_gid"
)


def stamp_of(facts: os.stat_result) -> Stamp:
    return tuple.__new__(Stamp, stamp_fields(facts))  # Twice as fast as Stamp(...).


def stamp_at(path: str) -> Stamp | None:
    """None if nothing is at `path`. A link is not followed."""
    try:
        return stamp_of(os.lstat(path))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
            return None
        raise


def open_private(path: str) -> BinaryIO:
    """Create a new file that only the user can read."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


@functools.cache
def is_local(device: int) -> bool:
    """Whether the device is a local Unix file system. On any other, a file that is open is hard to delete."""
    import psutil

    for partition in psutil.disk_partitions(all=True):
        with suppress(OSError):
            if partition.fstype in _LOCAL_FILE_SYSTEMS and os.stat(partition.mountpoint).st_dev == device:
                return True
    return False


# Open files. Undo must not replace a file that is in use: whatever was written to it next would be lost.


@dataclass(frozen=True)
class Holder:
    """A process that has a file open."""

    name: str  # such as "python (process 4121)"
    writes: bool
    is_kernel: bool


def holders(paths: Collection[str]) -> dict[str, list[Holder]]:
    """The processes that have these files open, as far as the system shows them."""
    import psutil

    found: dict[str, list[Holder]] = {}
    if not paths or sys.platform == "win32":  # Windows itself refuses to replace a file that is open.
        return found
    for process_id in psutil.pids():
        with suppress(OSError, psutil.Error):
            if not _may_hold(process_id, paths):
                continue
            process, is_kernel = psutil.Process(process_id), process_id == os.getpid()
            for file in process.open_files():
                if file.path in paths:
                    name = "this kernel" if is_kernel else f"{process.name()} (process {process_id})"
                    # Only Linux reports the mode. Elsewhere, assume that other processes write, but not the kernel,
                    # whose descriptor may be one that undo itself holds open.
                    writes = getattr(file, "mode", "r" if is_kernel else "w") != "r"
                    found.setdefault(file.path, []).append(Holder(name, writes, is_kernel))
    return found


def _may_hold(process_id: int, paths: Collection[str]) -> bool:
    """A cheap check before asking psutil, which calls `stat` on every open file and can hang on a network drive."""
    if sys.platform != "linux":
        return True
    for entry in list(os.scandir(f"/proc/{process_id}/fd")):
        with suppress(OSError):
            if os.readlink(entry.path) in paths:
                return True
    return False


def locked_here() -> set[int]:
    """The inode numbers of the files that this process has locked, as SQLite and DuckDB do.

    Undo must not open these, even to copy them: closing any descriptor of a file releases the process's lock on it.
    """
    with suppress(OSError), open("/proc/locks") as table:
        rows = [line.split() for line in table]
        return {int(row[5].split(":")[-1]) for row in rows if row[1] == "POSIX" and row[4] == str(os.getpid())}
    return set()


def mapped_here() -> dict[int, int]:
    """For each inode that this process has mapped into memory, the offset at which its last mapped page starts."""
    import mmap

    last_pages: dict[int, int] = {}
    with suppress(OSError), open("/proc/self/maps", "rb") as table:
        for addresses, _, offset, _, inode, *_ in map(bytes.split, table):
            start, stop = (int(address, 16) for address in addresses.split(b"-"))
            last_page = int(offset, 16) + stop - start - mmap.PAGESIZE
            last_pages[int(inode)] = max(last_pages.get(int(inode), 0), last_page)
    return last_pages
