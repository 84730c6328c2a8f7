"""Who is using a file. Undo must not replace one that is in use: whatever was written to it next would be lost."""

import os
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class Holder:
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
                    # Only Linux tells the mode. Elsewhere, what the kernel has open may be undo's own hold.
                    writes = getattr(file, "mode", "r" if is_kernel else "w") != "r"
                    found.setdefault(file.path, []).append(Holder(name, writes, is_kernel))
    return found


def _may_hold(process_id: int, paths: Collection[str]) -> bool:
    """A quick look first, since psutil calls `stat` on every open file, which can hang on a network drive."""
    if sys.platform != "linux":
        return True
    for entry in list(os.scandir(f"/proc/{process_id}/fd")):
        with suppress(OSError):
            if os.readlink(entry.path) in paths:
                return True
    return False


def locked_here() -> set[int]:
    """Inodes that this process has locked, as SQLite and DuckDB do. Closing such a file anywhere drops the lock."""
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
