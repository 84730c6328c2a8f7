"""Runs the local model's download and server in child processes, which end with the kernel.

A child can be stopped at once, and keeps large libraries such as numpy and llama.cpp out of the user's kernel.
"""

import contextlib
import importlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import TICK, Frontend, Waiting

Progress = Callable[[Waiting], None]

LOG_TAIL_BYTES = 1500
PARENT_CHECK_SECONDS = 0.2
START_CHILD = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import child_main; child_main()"
PACKAGE_PARENT = Path(__file__).parents[2]
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
# llama.cpp's threads otherwise spin while they wait for each other, and one busy core makes them ten times slower.
SHARE_CORES = {"OMP_WAIT_POLICY": "passive"}


class Child:
    """Calls `job(progress, **arguments)` in a new process, which lives until `close`. `job` is a module's function.

    The arguments and the result travel as JSON over pipes, since a command line would show them to other users.
    """

    def __init__(self, job: Callable[..., object], **arguments: object) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - `_end` closes it.
        self._process = subprocess.Popen(
            # -P keeps the user's folder off the path, so that a numpy.py there cannot replace the real one.
            [sys.executable, "-P", "-c", START_CHILD, str(PACKAGE_PARENT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=SHARE_CORES | dict(os.environ) | QUIET,
            start_new_session=True,  # Jupyter's interrupt goes to the kernel's whole process group.
        )
        self._end = weakref.finalize(self, _end, self._process, self._log, os.getpid())
        self._messages: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=_relay, args=(self._process.stdout, self._messages), daemon=True).start()
        order = {"module": job.__module__, "job": job.__name__, "arguments": arguments, "parent": os.getpid()}
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `result` reports a child that died at once.
            self._process.stdin.write(json.dumps(order).encode() + b"\n")
            self._process.stdin.flush()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def result(self, frontend: Frontend, failure: str, patience: float) -> Any:
        """Show the job's progress, and return its result.

        Raises AgentError, which starts with `failure`, if the child dies or is silent for `patience` seconds.
        """
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            frontend.tick()
            try:
                message = self._messages.get(timeout=TICK)
            except queue.Empty:
                continue
            if message is None:
                raise AgentError(f"{failure} (exit status {self._process.wait()}).\n{self._log_tail()}")
            if "error" in message:
                raise AgentError(message["error"])
            if "result" in message:
                return message["result"]
            frontend.show(Waiting(**message["progress"]))
            deadline = time.monotonic() + patience
        raise AgentError(f"{failure}: nothing happened for {patience:g} seconds. Run the prompt again to retry.")

    def close(self) -> None:
        self._end()

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace").strip()


def _relay(lines: IO[bytes], messages: queue.SimpleQueue[dict[str, Any] | None]) -> None:
    with lines:
        for line in lines:
            with contextlib.suppress(ValueError):  # A sitecustomize module may print before `child_main` starts.
                messages.put(json.loads(line))
    messages.put(None)


def _end(process: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    if os.getpid() != owner:  # A fork of the kernel is exiting, not the kernel itself.
        return
    process.kill()
    process.wait()
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        process.stdin.close()
    log.close()


def child_main() -> None:
    """The child's side: read the job from stdin, run it, and report on stdout in lines of JSON."""
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What libraries print goes to the log, not among the reports.

    def report(**message: object) -> None:
        print(json.dumps(message), file=reports)

    order = json.loads(sys.stdin.readline())
    if os.name == "posix":
        threading.Thread(target=_end_when_orphaned, args=(order["parent"],), daemon=True).start()
    job = getattr(importlib.import_module(order["module"]), order["job"])
    try:
        report(result=job(lambda waiting: report(progress=vars(waiting)), **order["arguments"]))
    except AgentError as error:
        report(error=str(error))
    sys.stdin.read()  # A server goes on serving until the kernel closes this pipe.
    os._exit(0)


def _end_when_orphaned(parent: int) -> None:
    """Exit when the kernel dies. Waiting for stdin to close is not enough: a fork of the kernel may hold it open."""
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK_SECONDS)
    os._exit(0)
