"""Running the user's messages one after another on a thread, so that the kernel stays free for their cells."""

import secrets
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import (
    TICK,
    Forwarding,
    Frontend,
    Host,
    MessageEnded,
    MessagesReturned,
    MessageStarted,
    QueueChanged,
    T,
)
from ipy_agent.core.text import clip
from ipy_agent.kernel.main_thread import MainThread
from ipy_agent.notebook.base import FrontendInfo
from ipy_agent.session import Caller, Session
from ipy_agent.settings import split_options
from ipy_agent.slash_commands import command_in, misspelt_command, without_key
from ipy_agent.submit import submit

MAX_QUEUED = 50
_NOTICEABLE_SECONDS = 0.7  # After this long behind one of the user's cells, the front end is told that the turn waits.


@dataclass(frozen=True)
class _Message:
    text: str
    info: FrontendInfo


def _never() -> bool:
    return False


class MessageQueue:
    """The front end that sent the running message gets the turn's events, and those about the queue."""

    def __init__(self, session: Session) -> None:
        self.main_thread = MainThread(session.shell)
        self._session = session
        self._lock = threading.RLock()
        self._frontend: Frontend | None = None  # None while idle
        self._waiting: dict[str, _Message] = {}  # by id
        self._stopping = self._behind_a_cell = False
        self._stop_pending = threading.Event()
        self._is_abandoned: Callable[[], bool] = _never  # whether the outside agent has left its running call

    def send(self, text: str, frontend: Frontend, info: FrontendInfo) -> None:
        """Start on `text`, or queue it behind the running message. Raises AgentError if it can do neither."""
        with self._lock:
            if len(self._waiting) >= MAX_QUEUED:
                raise AgentError(f"{MAX_QUEUED} messages are waiting already.")
            if self._frontend:
                if self._is_abandoned is not _never and command_in(text) == ("pair", "off"):
                    self._is_abandoned = lambda: True  # It must not wait behind the very call that it is to end.
                self._waiting[secrets.token_hex(4)] = _Message(text, info)
                self._report()
                return
            if self._session.busy:
                raise AgentError(
                    "A cell is in the middle of a turn. Wait for it, or interrupt the kernel, and send this again."
                )
            self._claim(frontend)
            self._start_thread(_Message(text, info), frontend)

    def run(self, job: Callable[[Host], T], frontend: Frontend, is_abandoned: Callable[[], bool]) -> T:
        """Run `job` on the calling thread, in place of a message, once the agent is free.

        Raises KeyboardInterrupt after Stop, and once `is_abandoned()`.
        """
        while True:
            with self._lock:
                if is_abandoned():
                    raise KeyboardInterrupt
                if not (self._frontend or self._session.busy):
                    self._claim(frontend)
                    self._is_abandoned = is_abandoned
                    break
            time.sleep(TICK)
        try:
            return job(_QueuedHost(frontend, self))
        finally:
            self._is_abandoned = _never
            frontend.show(MessageEnded())
            with self._lock:
                if message := self._next(frontend, succeeded=True):
                    self._start_thread(message, frontend)

    def withdraw(self, message_id: str) -> None:
        with self._lock:
            self._waiting.pop(message_id, None)
            self._report()

    def stop(self) -> None:
        """Interrupt the running message, and hand the waiting ones back."""
        with self._lock:
            if self._frontend:
                self._stopping = True
                self._stop_pending.set()
                self._report()

    def close(self) -> None:
        self.stop()
        self.main_thread.close()

    def raise_if_stopped(self) -> None:
        """Raises once for each stop, so that the turn can then tidy up. The main thread gets a real interrupt."""
        if threading.current_thread() is threading.main_thread():
            return
        if self._stop_pending.is_set() or self._is_abandoned():
            self._stop_pending.clear()
            self._is_abandoned = _never
            raise KeyboardInterrupt

    def take_prompts(self) -> list[str]:
        """The waiting prompts that can join the running turn: those before the first command or option."""
        taken = []
        with self._lock:
            for message_id, message in list(self._waiting.items()):
                text = message.text
                if self._stopping or command_in(text) or misspelt_command(text) or text.lstrip().startswith("--"):
                    break
                del self._waiting[message_id]
                taken.append(text)
                if self._frontend:
                    self._frontend.show(MessageStarted(self._shown(text)))
            self._report()
        return taken

    def set_behind_a_cell(self, behind: bool) -> None:
        with self._lock:
            if behind != self._behind_a_cell:
                self._behind_a_cell = behind
                self._report()

    def _claim(self, frontend: Frontend) -> None:
        self._frontend, self._stopping = frontend, False
        self._stop_pending.clear()
        self._report()

    def _start_thread(self, message: _Message, frontend: Frontend) -> None:
        threading.Thread(target=self._work, args=[message, frontend], name="ipy_agent queue", daemon=True).start()

    def _work(self, message: _Message | None, frontend: Frontend) -> None:
        while message:
            succeeded = self._run(message, frontend)
            with self._lock:
                message = self._next(frontend, succeeded)

    def _next(self, frontend: Frontend, succeeded: bool) -> _Message | None:
        if not (self._waiting and succeeded and not self._stopping):
            self._finish(frontend)
            return None
        message = self._waiting.pop(next(iter(self._waiting)))
        self._report()
        return message

    def _run(self, message: _Message, frontend: Frontend) -> bool:
        error = ""
        try:
            frontend.show(MessageStarted(self._shown(message.text)))
            options, text = split_options(message.text)
            submit(self._session, text, Caller(_QueuedHost(frontend, self), message.info, options), sender=frontend)
        except KeyboardInterrupt:
            return False
        except AgentError as failure:
            error = str(failure)
        except BaseException:  # A thread's traceback would land under one of the user's cells.
            trace = clip(self._session.mask(traceback.format_exc()), 4000)
            error = f"This is a fault in ipy_agent. The conversation can go on.\n~~~~\n{trace}"
        finally:
            frontend.show(MessageEnded(self._session.mask(error)))
        return not error

    def _finish(self, frontend: Frontend) -> None:
        """Hand back the messages that did not run, except any that holds a key."""
        if texts := [message.text for message in self._waiting.values() if without_key(message.text) == message.text]:
            frontend.show(MessagesReturned(tuple(texts)))
        self._waiting.clear()
        self._frontend = None
        frontend.show(QueueChanged(busy=False))

    def _report(self) -> None:
        if self._frontend:
            waiting = {message_id: self._shown(message.text) for message_id, message in self._waiting.items()}
            self._frontend.show(QueueChanged(True, self._stopping, self._behind_a_cell, waiting))

    def _shown(self, text: str) -> str:
        return self._session.mask(without_key(text))


class _QueuedHost(Forwarding):
    """The front end of a turn on the queue's thread. Stop, the main thread and new prompts come from the queue."""

    def __init__(self, frontend: Frontend, queue: MessageQueue) -> None:
        super().__init__(frontend)
        self._queue = queue

    def tick(self) -> None:
        super().tick()
        self._queue.raise_if_stopped()

    def on_main(self, job: Callable[[], T]) -> T:
        if threading.current_thread() is threading.main_thread():
            return job()
        main_thread, since = self._queue.main_thread, time.monotonic()

        def while_waiting() -> None:
            self._queue.set_behind_a_cell(not main_thread.in_job and time.monotonic() - since > _NOTICEABLE_SECONDS)
            self.tick()

        self.tick()
        try:
            return main_thread.run(job, while_waiting)
        finally:
            self._queue.set_behind_a_cell(False)

    def take_queued(self) -> list[str]:
        return self._queue.take_prompts()
