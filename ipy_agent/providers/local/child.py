"""Run a job in a child process, so that it can be stopped at once and its imports stay out of the kernel."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from pathlib import Path
from typing import IO, Any

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import TICK, Frontend, Waiting

LOG_TAIL_BYTES = 1500
# With -P, a numpy.py in the user's folder cannot stand in for the real one.
START_WORKER = "import sys; sys.path.append(sys.argv[1]); import ipy_agent.providers.local.worker as w; w.main()"
PACKAGE_PARENT = Path(__file__).parents[3]
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
# llama.cpp's threads otherwise spin while they wait for each other, and one busy core makes them ten times slower.
SHARE_CORES = {"OMP_WAIT_POLICY": "passive"}


class Child:
    """One job of `worker`. Its arguments and its answers travel over pipes, never on a command line."""

    def __init__(self, job: str, **arguments: object) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", START_WORKER, str(PACKAGE_PARENT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=SHARE_CORES | dict(os.environ) | QUIET,
            start_new_session=True,  # Jupyter interrupts the kernel's whole process group
        )
        self._end = weakref.finalize(self, _end, self._process, self._log, os.getpid())
        self._messages: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=_relay, args=(self._process.stdout, self._messages), daemon=True).start()
        order = {"job": job, "arguments": arguments, "parent": os.getpid()}
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `result` reports a child that died at once
            self._process.stdin.write(json.dumps(order).encode() + b"\n")
            self._process.stdin.flush()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def result(self, frontend: Frontend, failure: str, patience: float) -> Any:
        """Show the job's progress until it answers, or has been silent for `patience` seconds."""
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
            with contextlib.suppress(ValueError):  # a sitecustomize may print before the worker starts
                messages.put(json.loads(line))
    messages.put(None)


def _end(process: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    if os.getpid() != owner:  # a fork of the kernel is exiting, not the kernel
        return
    process.kill()
    process.wait()
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):
        process.stdin.close()
    log.close()
