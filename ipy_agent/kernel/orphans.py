"""Ending a command and all that it started, also when the kernel is killed first.

The watchdog runs this file as a script, so on Unix it imports nothing of ours.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

# Waits for a line from the kernel. If the pipe closes first, the kernel has died: it kills the group, then the rest.
_WATCHDOG = 'read line || { kill -9 "-$1"; shift; exec "$@"; }'
_jobs: "WeakKeyDictionary[subprocess.Popen[bytes], Any]" = WeakKeyDictionary()  # Windows's stand-in for process groups


@contextmanager
def watched(process: "subprocess.Popen[bytes]", variable: str, mark: str) -> Iterator[None]:
    """Have `process` and its descendants killed, as by `kill_tree`, if the kernel dies inside the block."""
    if sys.platform == "win32":
        from ipy_agent.kernel.windows import Job

        job = _jobs[process] = Job(process.pid)
        try:
            yield
        finally:
            job.release()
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
    """Kill `process` and its descendants. It must lead a process group, and have `variable` set to `mark`."""
    if job := _jobs.get(process):
        job.kill()
    elif sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    _kill_marked(variable, mark)
    process.wait()


def _kill_marked(variable: str, mark: str) -> None:
    """Children that left the process group are found by the environment variable that they inherited."""
    import psutil

    for other in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if other.environ().get(variable) == mark:
                other.kill()


if __name__ == "__main__":
    _kill_marked(*sys.argv[1:])
