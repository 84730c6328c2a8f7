"""Facts about files that `stat` does not give."""

import os
import struct
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from ipy_agent.undo.files.state import Stamp

TICK_NS = 20_000_000  # File times advance in ticks of up to 10 ms, or 16 ms on Windows.
_COARSE_TICK_NS = 2_000_000_000
_LOCAL = {"apfs", "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}


def settle(stamps: Iterable[Stamp]) -> None:
    """Wait out the tick in which these were made. After that, no write can leave one of them as it is."""
    now, wait = time.time_ns(), 0
    for stamp in stamps:
        moment = stamp.modified if sys.platform == "win32" else stamp.changed
        tick = TICK_NS if moment % 1_000_000_000 else _COARSE_TICK_NS
        wait = max(wait, min(moment + tick - now, tick))
    if wait:
        time.sleep(wait / 1e9)


def locked_here() -> set[int]:
    """Inodes that this process has locked, as SQLite and DuckDB do. Closing such a file anywhere drops the lock."""
    with suppress(OSError), open("/proc/locks") as table:
        rows = [line.split() for line in table]
        return {int(row[5].split(":")[-1]) for row in rows if row[1] == "POSIX" and row[4] == str(os.getpid())}
    return set()


def being_written_here() -> set[str]:
    """Files that this process holds open for writing, as a log or an idle SQLite connection does."""
    import psutil

    with suppress(OSError, psutil.Error):
        return {file.path for file in psutil.Process().open_files() if getattr(file, "mode", "r") != "r"}
    return set()


@cache
def is_local(device: int) -> bool:
    """On network drives and on Windows, holding a file open gets in the way of deleting it."""
    import psutil

    for partition in psutil.disk_partitions(all=True):
        with suppress(OSError):
            if partition.fstype in _LOCAL and os.stat(partition.mountpoint).st_dev == device:
                return True
    return False


def born(path: str) -> float | None:
    """When the file was made, in seconds, where the file system tells."""
    if sys.platform != "linux":
        with suppress(OSError):
            return getattr(os.lstat(path), "st_birthtime", None)
        return None
    import ctypes

    at_current_folder, no_follow, birth_time = -100, 0x100, 0x800
    statx = getattr(ctypes.CDLL(None), "statx", None)
    answer = ctypes.create_string_buffer(256)
    if not statx or statx(at_current_folder, os.fsencode(path), no_follow, birth_time, answer):
        return None
    given, seconds, nanoseconds = struct.unpack_from("=I76xqI", answer)
    return seconds + nanoseconds / 1e9 if given & birth_time and seconds else None
