"""Letting another thread run a job on the kernel's main thread, between two of the user's cells.

A turn that starts in the chat panel runs on a thread, but the agent's Python code must run where cells do.
"""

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
    """Sends each job through the kernel's own queue of requests, so that it takes its turn among the user's cells.

    The requests have a message type of ours, because a failing cell aborts all the execute requests behind it.
    """

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._message_type = f"ipy_agent_job_{secrets.token_hex(4)}"
        self._waiting: dict[str, tuple[Callable[[], Any], Future[Any]]] = {}
        self._running: Future[Any] | None = None
        self._lock = threading.Lock()
        self._connection = compat.LineToSelf(shell)
        self._closed = False
        self._unregister = compat.handle_shell_requests(shell, self._message_type, self._serve)

    @property
    def in_job(self) -> bool:
        return self._running is not None

    def is_job(self, request: dict[str, Any]) -> bool:
        return bool(request.get("header", {}).get("msg_type") == self._message_type)

    def run(self, job: Callable[[], T], tick: Callable[[], None]) -> T:
        """Wait for `job`'s result, calling `tick` meanwhile.

        If `tick` raises KeyboardInterrupt, a waiting job is withdrawn and a running one is interrupted. A cell of the
        user's is never interrupted.
        """
        if threading.current_thread() is threading.main_thread():
            return job()
        future: Future[T] = Future()
        key = secrets.token_hex(8)
        with self._lock:
            if self._closed:
                raise KeyboardInterrupt
            self._waiting[key] = job, future
            self._connection.send(self._message_type, {"job": key})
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
        if stopped:  # The stop counts even if the job caught the interrupt, or ended just before it.
            raise KeyboardInterrupt
        return future.result()

    def close(self) -> None:
        """Take no more jobs. The threads of those that are waiting get a KeyboardInterrupt."""
        with self._lock:
            self._closed = True
            self._unregister()
            self._connection.close()
            while self._waiting:
                _, (_, future) = self._waiting.popitem()
                future.set_exception(KeyboardInterrupt())

    def _serve(self, request: dict[str, Any]) -> None:
        """The kernel calls this on its main thread when a job's request reaches the head of the queue."""
        future: Future[Any] | None = None
        try:
            try:
                with self._lock:
                    job, future = self._waiting.pop(request["content"]["job"], (None, None))
                    self._running = future
                if job is None:  # It was withdrawn.
                    return
                with compat.as_request(self._shell), log_filter.our_work():
                    result = job()
            finally:
                with self._lock:
                    self._running = None
            assert future is not None
            future.set_result(result)
        except BaseException as error:  # The job's own error, or an interrupt at any line above.
            self._running = None
            if future and not future.done():
                future.set_exception(error)


def _interrupt_main() -> None:
    if hasattr(signal, "pthread_kill"):  # Unlike interrupt_main, a real signal also ends a sleep or a blocked read.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()
