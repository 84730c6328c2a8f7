"""Running what the user sends, one thing at a time, on a thread that leaves the kernel free."""

import secrets
import threading
import time
import traceback
from collections.abc import Callable

from ipy_agent.core import events, log_filter
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Answer, Event, Question, T
from ipy_agent.core.text import clip, shorten, visible
from ipy_agent.kernel.main_thread import MainThread
from ipy_agent.notebook.frontends import FrontendInfo
from ipy_agent.session import Caller, Session
from ipy_agent.settings import split_options
from ipy_agent.slash_commands import command_in, misspelt_command, submit, without_key
from ipy_agent.ui.panel import cards
from ipy_agent.ui.panel.asking import Asking
from ipy_agent.ui.panel.transcript import Transcript
from ipy_agent.ui.panel.view import PanelView

MAX_QUEUED = 50
_NOTICEABLE_SECONDS = 0.7


class Chat:
    """The panel's `Host`. As an onlooker it also hears of turns made in cells. `changed` hears of both kinds."""

    def __init__(self, session: Session, transcript: Transcript, changed: Callable[[Event | None], None]) -> None:
        self.place = FrontendInfo("no page")
        self.main = MainThread(session.shell)
        self.asking = Asking(transcript, self.tick)
        self._session, self._transcript, self._changed = session, transcript, changed
        self._own, self._others = PanelView(transcript, self.asking.read), PanelView(transcript)
        self._queue: dict[str, str] = {}
        self._working = self._stopped = False
        self._stop = threading.Event()

    def send(self, text: str) -> None:
        text = text.removeprefix("%agent ")  # as the manual and the messages spell commands
        with self._transcript.lock:
            if (command_in(text) or ("",))[0] == "panel":
                self._transcript.tell("refused", text="", reason="This is the panel.")
            elif len(self._queue) >= MAX_QUEUED:
                self._transcript.tell("refused", text=text, reason=f"{MAX_QUEUED} messages are waiting already.")
            elif self._working:
                self._queue[secrets.token_hex(4)] = text
                self._show_queue()
            elif self._session.busy:
                reason = "A cell is in the middle of a turn. Wait for it, or interrupt the kernel, and send this again."
                self._transcript.tell("refused", text=text, reason=reason)
            else:
                self._working, self._stopped = True, False
                self._stop.clear()
                self._transcript.set(busy=True)
                threading.Thread(target=self._work, args=[text], name="ipy_agent panel", daemon=True).start()

    def withdraw(self, key: str) -> None:
        with self._transcript.lock:
            self._queue.pop(key, None)
            self._show_queue()

    def stop(self) -> None:
        with self._transcript.lock:
            if self._working:
                self._stopped = True
                self._stop.set()
                self._transcript.set(stopping=True)

    def show(self, event: Event) -> None:
        in_a_cell = threading.current_thread() is threading.main_thread() and not self.main.in_job
        if self._working and not in_a_cell:
            self._own.show(event)
        else:
            if isinstance(event, events.TurnStarted):
                self._others.add(cards.prompt(event.prompt))
            elif isinstance(event, events.TurnEnded) and event.error:
                self._others.add(cards.failure(event.error))
            self._others.show(event)
        self._changed(event)

    def ask(self, question: Question) -> Answer:
        return self._own.ask(question)

    def tick(self) -> None:
        self._own.tick()
        # On the main thread, Stop comes as an interrupt. It is raised once, so that the turn can tidy up.
        if self._stop.is_set() and threading.current_thread() is not threading.main_thread():
            self._stop.clear()
            raise KeyboardInterrupt

    def on_main(self, job: Callable[[], T]) -> T:
        if threading.current_thread() is threading.main_thread():
            return job()
        since = time.monotonic()

        def waiting() -> None:
            self._transcript.set(held=not self.main.in_job and time.monotonic() - since > _NOTICEABLE_SECONDS)
            self.tick()

        self.tick()
        try:
            return self.main.run(job, waiting)
        finally:
            self._transcript.set(held=False)

    def take_queued(self) -> list[str]:
        """Up to the first command or option: it waits for the turn's end, and what follows it keeps its place."""
        taken = []
        with self._transcript.lock:
            for key, text in list(self._queue.items()):
                if self._stopped or command_in(text) or misspelt_command(text) or text.lstrip().startswith("--"):
                    break
                taken.append(self._queue.pop(key))
                self._own.add(cards.prompt(self._shown(text)))
            self._show_queue()
        return taken

    def _work(self, text: str) -> None:
        while True:
            with log_filter.our_work():
                succeeded = self._submit(text)
            with self._transcript.lock:
                if self._queue and succeeded and not self._stopped:
                    text = self._queue.pop(next(iter(self._queue)))
                    self._show_queue()
                    continue
                if unsent := [text for text in self._queue.values() if without_key(text) == text]:
                    self._transcript.tell("refused", text="\n".join(unsent), reason="")
                self._queue.clear()
                self._working = False
                self._transcript.set(busy=False, stopping=False, queue=[])
                return

    def _submit(self, text: str) -> bool:
        try:
            self._own.add(cards.prompt(self._shown(text)))
            options, rest = split_options(text)
            submit(self._session, rest, Caller(self, self.place, options))
        except KeyboardInterrupt:
            return False
        except AgentError as error:
            self._own.add(cards.failure(self._session.outbound.text(str(error))))
            return False
        except BaseException:  # A thread's traceback would land under one of the user's cells.
            trace = self._session.outbound.text(clip(traceback.format_exc(), 4000))
            self._own.add(cards.failure(f"This is a fault in ipy_agent. The conversation can go on.\n~~~~\n{trace}"))
            return False
        finally:
            self._own.settle()
            self._changed(None)
        return True

    def _show_queue(self) -> None:
        queue = [{"id": key, "text": visible(shorten(self._shown(text), 200))} for key, text in self._queue.items()]
        self._transcript.set(queue=queue)

    def _shown(self, text: str) -> str:
        return self._session.outbound.text(without_key(text))
