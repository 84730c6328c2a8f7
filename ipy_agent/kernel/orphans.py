"""Ending a command and all that it started, also when the kernel is killed first.

The watchdog runs this file as a script, so it imports nothing of ours.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# The pipe closes with no line only if the kernel has died.
_WATCHDOG = 'read line || { kill -9 "-$1"; shift; exec "$@"; }'


@contextmanager
def watched(process: "subprocess.Popen[bytes]", variable: str, mark: str) -> Iterator[None]:
    """Do as `kill_tree` does if this process dies inside the block."""
    if os.name != "posix":
        yield
        return
    kill_rest = [sys.executable, "-P", __file__, variable, mark]
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "ipy_agent watchdog", str(process.pid), *kill_rest],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Jupyter kills the kernel's whole process group.
    )
    try:
        yield
    finally:
        watchdog.communicate(b"\n")


def kill_tree(process: "subprocess.Popen[bytes]", variable: str, mark: str) -> None:
    """`process` leads a group, and was started with `variable` set to `mark`."""
    if os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    _kill_marked(variable, mark)
    process.wait()


def _kill_marked(variable: str, mark: str) -> None:
    """Children that left the group still carry the mark."""
    import psutil

    for other in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if other.environ().get(variable) == mark:
                other.kill()


if __name__ == "__main__":
    _kill_marked(*sys.argv[1:])
