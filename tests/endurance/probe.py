"""Runs inside the kernel under test: causes the faults that only it can, and reports what a turn left behind."""

import builtins
import gc
import hashlib
import resource
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

import ipy_agent
from ipy_agent.agent import session_of
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.providers import remote
from ipy_agent.undo.files import copies

PAGE = 4096


class Probe:
    def __init__(self, shell):
        self._shell, self._interrupt_at = shell, ()
        self.interrupts, self.landed = 0, ""
        self._disk = Path.cwd().parent
        remote.FIRST_DELAY_SECONDS = 0.005
        copies.SPARE_DISK_BYTES = 0  # The whole disk is less than undo would leave free.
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
        self._at_first = self._hooks()

    def interrupt_at(self, *moments):
        """Send SIGINT as the next magic enters its nth function. Unlike a timer, that is the same under any load."""
        self._interrupt_at = moments

    def fill_disk(self, pages_left):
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
        """All that undo must bring back."""
        files = {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in Path().glob("*.txt")}
        return files, repr(self._shell.user_ns["ledger"])

    def faults(self):
        found = [f"{name} is still patched" for name in dict(self._hooks().items() ^ self._at_first.items())]
        found += [f"{file} is half written" for file in Path().glob("*.txt") if not _is_whole(file.read_text())]
        found += [f"the draft {file} was left" for file in self._disk.rglob(".ipy-agent-*")]
        found += [f"process {child.pid} was left" for child in psutil.Process().children(recursive=True)]
        found += ["the agent is still in the middle of a turn"] * session_of(ipy_agent.current()).busy
        return found + ["the user's cells count as the agent's"] * cell_history.agent_is_running

    def holdings(self):
        """Less the output of past cells, which IPython keeps whoever ran them."""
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
        """Less the one that the kernel's own sockets start for their first large message."""
        return sorted(thread.name for thread in threading.enumerate() if type(thread).__module__ != "zmq.utils.garbage")

    def _hooks(self):
        hooks = {
            f"{label}.{name}": _origin(value)
            for label, target in self._watched.items()
            for name, value in vars(target).items()
            if callable(value)
        }
        return hooks | {
            "sys.stdout": id(sys.stdout),
            "sys.stderr": id(sys.stderr),
            "input": _origin(builtins.input),
            "SIGINT": _origin(signal.getsignal(signal.SIGINT)),
            "user_ns": id(self._shell.user_ns),
            "loop_runner": _origin(self._shell.loop_runner),
        }

    def _interrupting(self, magic):
        def run(*arguments):
            moments, self._interrupt_at, entered = self._interrupt_at, (), 0

            def count(frame, event, _):
                nonlocal entered
                entered += event == "call"
                if event == "call" and entered in moments:
                    self.interrupts += 1
                    self.landed = f"{frame.f_code.co_qualname} in {frame.f_code.co_filename}"
                    signal.raise_signal(signal.SIGINT)

            sys.setprofile(count if moments else None)
            try:
                magic(*arguments)
            finally:
                sys.setprofile(None)

        return run


def _origin(function):
    """IPython wraps `write` afresh for each cell, so hooks are compared by their code."""
    return getattr(function, "__qualname__", type(function).__name__)


def _is_whole(text):
    lines = text.splitlines()
    return bool(lines) and lines[-1] == f"{len(lines)} lines"
