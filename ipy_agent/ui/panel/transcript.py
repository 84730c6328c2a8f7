"""What the chat panel shows: the transcript that pages mirror, and the view that draws a turn into it."""

import itertools
import math
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ipy_agent.answer_check import show_sources, without_withdrawn
from ipy_agent.core import events
from ipy_agent.core.events import TICK, Answer, Event, Question, Waiting
from ipy_agent.core.messages import Message, Prompt, Reply, ToolCall
from ipy_agent.notebook.answers import EARLIER_NOTICE
from ipy_agent.notebook.page_link import Json, Page, PageSilent, page_link
from ipy_agent.slash_commands import as_shown
from ipy_agent.ui.html import IN_PANEL, with_figures
from ipy_agent.ui.question_card import ask_with_card
from ipy_agent.ui.view import Block, Call, ErrorMessage, Note, Text, UserMessage, View, plain_text, respell_commands

_MAX_ENTRIES = 3000
_MAX_CHARACTERS = 20_000_000


class Transcript:
    """The kernel's copy of what each page shows. A page is sent each change, and the whole only when it asks.

    Entries are pieces of HTML, by id. `state` holds the rest: the header, the open question and the queue.
    """

    def __init__(self, send_to_pages: Callable[[Json], None]) -> None:
        self.id = secrets.token_hex(16)
        self.lock = threading.RLock()
        self.state: Json = {}
        self._send_to_pages = send_to_pages
        self._entries: dict[int, str] = {}
        self._ids = itertools.count(1)
        self._size = 0
        self._muted = False

    def put(self, html: str, entry_id: int | None = None) -> int:
        """Add an entry, or replace one. Past the limits, the oldest entries leave the screen, which then says so."""
        with self.lock:
            if entry_id not in self._entries:
                entry_id = next(self._ids)
            assert entry_id is not None
            if self._entries.get(entry_id) == html:
                return entry_id
            self._size += len(html) - len(self._entries.get(entry_id, ""))
            self._entries[entry_id] = html
            dropped = []
            while len(self._entries) > _MAX_ENTRIES or (self._size > _MAX_CHARACTERS and len(self._entries) > 1):
                dropped.append(next(iter(self._entries)))
                self._size -= len(self._entries.pop(dropped[-1]))
            self.send("entry", id=entry_id, html=html, dropped=dropped)
            if dropped:
                self.set_state(trimmed=True)
            return entry_id

    def set_state(self, **state: Any) -> None:
        with self.lock:
            if changed := {name: value for name, value in state.items() if self.state.get(name) != value}:
                self.state |= changed
                self.send("state", state=changed)

    def send(self, kind: str, **content: Any) -> None:
        with self.lock:
            if not self._muted:
                self._send_to_pages({"kind": kind, **content})

    def send_all(self) -> None:
        with self.lock:
            self.send("all", entries=list(self._entries.items()), state=self.state)

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """Start again with no entries, and send those that are put meanwhile as one message."""
        with self.lock:
            self._entries, self._size, self._muted = {}, 0, True
            self.set_state(trimmed=False)
            try:
                yield
            finally:
                self._muted = False
                self.send_all()

    def latest(self, characters: int) -> str:
        """The newest entries that fit, as one piece of HTML."""
        kept: list[str] = []
        with self.lock:
            for html in reversed(self._entries.values()):
                if (characters := characters - len(html)) < 0:
                    kept.append("<p><i>Earlier messages are left out.</i></p>")
                    break
                kept.append(html)
        return "".join(reversed(kept))


class PanelView(View):
    """Draws blocks as entries of the transcript, and asks questions with a card.

    The queue's thread ticks while the main thread shows the output of the agent's code, so both take the lock.
    """

    def __init__(self, transcript: Transcript, raise_if_stopped: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._transcript, self._raise_if_stopped = transcript, raise_if_stopped
        self._open_entry: int | None = None
        self._answer: dict[int, str] = {}  # the entries that hold the latest run of text
        self.page: Page | None = None  # the one that sent the running message, if it has our extension
        self.patience = math.inf  # for how many seconds a question waits once that page has gone

    def show(self, event: Event) -> None:
        with self._transcript.lock:
            match event:
                case events.Checklist():
                    return  # The header shows it.
                case events.ToolStarted(call, action) if action:
                    # A cell's output does not appear below its call here, so the call's entry must hold it.
                    event = events.ToolStarted(call, replace(action, in_place=False))
                case events.ToolFinished(result) if isinstance(self._open, Call):
                    self._open.images = result.images
                case events.AnswerWithdrawn():
                    self._close()
                    for entry in self._answer:
                        self._transcript.put("", entry)
                case events.AnswerChecked(figures):
                    self._close()
                    for entry, html in self._answer.items():
                        self._transcript.put(with_figures(html, figures), entry)
            super().show(event)

    def add(self, block: Block) -> None:
        with self._transcript.lock:
            super().add(block)

    def tick(self) -> None:
        with self._transcript.lock:
            super().tick()

    def finish(self, error: str) -> None:
        """Close whatever a message has left open, and show its error, if it has one."""
        with self._transcript.lock:
            self._close()
            self._transcript.set_state(activity=None)
            if error:
                self.add(ErrorMessage(respell_commands(error, "chat")))

    def replay(self, messages: Sequence[Message]) -> None:
        """Draw a conversation that the panel did not see happen."""
        calls: dict[str, ToolCall] = {}
        for message in without_withdrawn(messages):
            if isinstance(message, Prompt):
                if message.text:
                    self.add(UserMessage(as_shown(message.text), message.place))
            elif isinstance(message, Reply):
                calls = {call.id: call for call in message.calls}
                if message.text.strip():
                    self.add(Text(message.text))
                    show_sources(message.figures, self.show)
                    if not calls and message.stop == "done":
                        self.add(Note(EARLIER_NOTICE))
            elif call := calls.get(message.call_id):
                self.show(events.ToolStarted(call, None))
                self.show(events.ToolFinished(message))

    def draw(self, block: Block, *, final: bool) -> None:
        if isinstance(block, Waiting):
            self._transcript.set_state(activity=plain_text(block))
            return
        self._transcript.set_state(activity=None)
        match block:
            case Question():
                return  # `read` shows it, with its buttons.
            case Call(question=Question()):
                html = ""  # The question stands in for the call until it is answered.
            case Call(status="running") if final:  # The turn ended before the call did.
                html = IN_PANEL.render(replace(block, status="interrupted"))
            case _:
                html = IN_PANEL.render(block, final=final)
        entry = self._transcript.put(html, self._open_entry)
        self._open_entry = None if final else entry
        self._answer = self._answer | {entry: html} if isinstance(block, Text) else {}

    def read(self, question: Question) -> Answer:
        # With our extension the question is the link's, so a page shows it even where the chat is out of view.
        publish = page_link.set_state if self.page else self._transcript.set_state
        try:
            answer = ask_with_card(question, publish, self._wait, chat=self._transcript.id)
        except PageSilent:
            return Answer("nobody")
        self._raise_if_stopped()  # A Stop wins over an answer that followed it.
        return answer

    def _wait(self, answer: Future[Answer]) -> Answer:
        def tick() -> None:
            self.tick()
            self._raise_if_stopped()

        if self.page:
            return self.page.wait(answer, tick, self.patience)
        while not wait([answer], TICK).done:
            tick()
        return answer.result()
