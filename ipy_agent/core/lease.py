"""A private folder that lasts as long as its kernel.

A lock shows that the owner lives. A process id would not, where containers or hosts share a home folder.
"""

import os
import shutil
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


class Lease:
    """Removes the folders of the same `kind` that dead kernels left. The number in it is this convention's version."""

    def __init__(self, parent: Path, kind: str = "files-1-") -> None:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for other in parent.glob(f"{kind}*"):
            if _abandoned(other / "lock"):
                shutil.rmtree(other, ignore_errors=True)
        self.folder = tempfile.mkdtemp(dir=parent, prefix=kind)
        lock = Path(self.folder, "lock").open("xb", 0)  # noqa: SIM115
        self.end = weakref.finalize(self, _remove, self.folder, lock, os.getpid())
        with suppress(OSError):
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(b"locked")  # Until now, nobody may judge by the lock.


def temporary_lease() -> Lease:
    return Lease(Path(tempfile.gettempdir()), "ipy-agent-1-")


def _abandoned(lock: Path) -> bool:
    with suppress(OSError):
        if not lock.stat().st_size:
            return False
        if sys.platform == "win32":
            lock.unlink()  # Windows refuses while the owner has it open.
        else:
            import fcntl

            with lock.open("r+b") as stream:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove(folder: str, lock: BinaryIO, process: int) -> None:
    lock.close()
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)
