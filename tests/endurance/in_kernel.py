"""The part of the endurance trial that runs inside the kernel: it causes faults, and reports what a turn left."""

import builtins
import gc
import hashlib
import resource
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil

from ipy_agent.providers import errors_and_retries
from ipy_agent.undo.files import copies

PAGE = 4096


class Probe:
    def __init__(self, shell):
        self._shell, self._interrupt_at = shell, ()
        self.interrupts, self.interrupted_in = 0, ""
        self._disk = Path.cwd().parent
        # No setting reaches these two. Retries would take minutes, and undo would keep more free than the disk has.
        mock.patch.object(errors_and_retries, "FIRST_DELAY_SECONDS", 0.005).start()
        mock.patch.object(copies, "SPARE_DISK_BYTES", 0).start()
        for magics in shell.magics_manager.magics.values():
            magics["agent"] = self._interrupting(magics["agent"])
        self._watched = {
            "stdout": sys.stdout,
            "stderr": sys.stderr,
            "shell": shell,
            "display_pub": shell.display_pub,
            "displayhook": shell.displayhook,
            "kernel": shell.kernel,
        }
        self._original_hooks = self._hooks()

    def interrupt_at(self, *moments):
        """Interrupt the next magic at these counts of function calls. Unlike a timer, a count ignores the load."""
        self._interrupt_at = moments

    def fill_disk(self, pages_left):
        """Fill the kernel's small disk. If it has none, limit the size of files instead."""
        if not self._disk.is_mount():
            resource.setrlimit(resource.RLIMIT_FSIZE, (pages_left * PAGE, resource.RLIM_INFINITY))
            return
        with (self._disk / "ballast").open("wb", buffering=0) as ballast:
            with suppress(OSError):
                while True:
                    ballast.write(bytes(256 * PAGE))
            ballast.truncate(ballast.tell() - pages_left * PAGE)

    def free_disk(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        (self._disk / "ballast").unlink(missing_ok=True)

    def state(self):
        """The files and the variable that undo must bring back."""
        files = {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in Path().glob("*.txt")}
        return files, repr(self._shell.user_ns["ledger"])

    def damage(self):
        """A sentence for each thing that a turn broke or left behind."""
        found = [f"{name} is still patched" for name in dict(self._hooks().items() ^ self._original_hooks.items())]
        found += [f"{file} is half written" for file in Path().glob("*.txt") if not _is_whole(file.read_text())]
        found += [f"the draft {file} was left" for file in self._disk.rglob(".ipy-agent-*")]
        return found + [f"process {child.pid} was left" for child in psutil.Process().children(recursive=True)]

    def resources(self):
        """What the kernel holds. The outputs of past cells are dropped first, since IPython keeps those itself."""
        getattr(self._shell.history_manager, "outputs", {}).clear()
        gc.collect()
        process = psutil.Process()
        return {
            "bytes": process.memory_info().rss,
            "objects": sys.getallocatedblocks(),
            "descriptors": process.num_fds(),
            "threads": len(self.threads()),
        }

    def threads(self):
        """The names of all threads but the one that pyzmq starts for its first large message."""
        return sorted(thread.name for thread in threading.enumerate() if type(thread).__module__ != "zmq.utils.garbage")

    def _hooks(self):
        """Everything that the agent might patch during a turn, in a form that can be compared."""
        hooks = {
            f"{label}.{name}": _name_of(value)
            for label, target in self._watched.items()
            for name, value in vars(target).items()
            if callable(value)
        }
        return hooks | {
            "sys.stdout": id(sys.stdout),
            "sys.stderr": id(sys.stderr),
            "input": _name_of(builtins.input),
            "SIGINT": _name_of(signal.getsignal(signal.SIGINT)),
            "user_ns": id(self._shell.user_ns),
            "loop_runner": _name_of(self._shell.loop_runner),
        }

    def _interrupting(self, magic):
        def run(*arguments):
            moments, self._interrupt_at, entered = self._interrupt_at, (), 0

            def count(frame, event, _):
                nonlocal entered
                entered += event == "call"
                if event == "call" and entered in moments:
                    self.interrupts += 1
                    self.interrupted_in = f"{frame.f_code.co_qualname} in {frame.f_code.co_filename}"
                    signal.raise_signal(signal.SIGINT)

            sys.setprofile(count if moments else None)
            try:
                magic(*arguments)
            finally:
                sys.setprofile(None)

        return run


def _name_of(function):
    """IPython wraps `write` afresh for each cell, so hooks are compared by name, not by identity."""
    return getattr(function, "__qualname__", type(function).__name__)


def _is_whole(text):
    """Each file that the model writes ends with its own number of lines."""
    lines = text.splitlines()
    return bool(lines) and lines[-1] == f"{len(lines)} lines"
