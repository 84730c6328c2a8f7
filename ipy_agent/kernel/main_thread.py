"""Running a job on the kernel's main thread, between the user's cells, for a thread that waits for it."""

import _thread
import secrets
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from ipy_agent.core import log_filter
from ipy_agent.core.events import TICK, T
from ipy_agent.kernel import compat
from ipy_agent.kernel.shell import Shell


class MainThread:
    """A job waits in the kernel's own queue, as a request of a kind of ours, which a failing cell does not abort."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._kind = f"ipy_agent_job_{secrets.token_hex(4)}"
        self._waiting: dict[str, tuple[Callable[[], Any], Future[Any]]] = {}
        self._running: Future[Any] | None = None
        self._lock = threading.Lock()
        self._line = compat.LineToSelf(shell)
        self._closed = False
        self._unregister = compat.handle_requests(shell, "shell", self._kind, self._serve)

    @property
    def in_job(self) -> bool:
        return self._running is not None

    def is_job(self, request: dict[str, Any]) -> bool:
        return bool(request.get("header", {}).get("msg_type") == self._kind)

    def run(self, job: Callable[[], T], tick: Callable[[], None]) -> T:
        """A KeyboardInterrupt from `tick` withdraws the job or interrupts it, and never a cell of the user's."""
        if threading.current_thread() is threading.main_thread():
            return job()
        future: Future[T] = Future()
        key = secrets.token_hex(8)
        with self._lock:
            if self._closed:
                raise KeyboardInterrupt
            self._waiting[key] = job, future
            self._line.send(self._kind, {"job": key})
        stopped = False
        while not wait([future], TICK).done:
            try:
                tick()
            except KeyboardInterrupt:
                stopped = True
                with self._lock:
                    if self._waiting.pop(key, None):
                        raise
                    if self._running is future:
                        _interrupt_main()
        if stopped:  # Also where the job caught the interrupt, or ended just before it.
            raise KeyboardInterrupt
        return future.result()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._unregister()
            self._line.close()
            while self._waiting:
                self._waiting.popitem()[1][1].set_exception(KeyboardInterrupt())

    def _serve(self, request: dict[str, Any]) -> None:
        future: Future[Any] | None = None
        try:
            try:
                with self._lock:
                    job, future = self._waiting.pop(request["content"]["job"], (None, None))
                    self._running = future
                if job is None:
                    return
                with compat.as_request(self._shell), log_filter.our_work():
                    result = job()
            finally:
                with self._lock:
                    self._running = None
            assert future is not None
            future.set_result(result)
        except BaseException as error:  # An interrupt may land anywhere above.
            self._running = None
            if future and not future.done():
                future.set_exception(error)


def _interrupt_main() -> None:
    if hasattr(signal, "pthread_kill"):  # A real signal also ends a sleep or a read.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()
