"""From events to blocks, drawn no more often than is worth it. Each front end adds `draw` and `read`."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from ipy_agent.core import events
from ipy_agent.core.events import Answer, Event, Question, T, Waiting
from ipy_agent.core.text import as_on_screen, clip, shorten
from ipy_agent.ui.blocks import Block, Call, Note, Text, Thinking, footer
from ipy_agent.ui.markdown import split_finished

_REDRAW_SECONDS = 0.1
_STALLED_SECONDS = 2.0
_PIECE = 1000  # A finished piece of an answer is never sent again, which keeps the traffic linear.
_LIVE_OUTPUT = 1500
_KEPT_OUTPUT = 3000


class View(ABC):
    """One block is open at a time. It is drawn again as it grows, and one last time with `final`."""

    draws_lazily = False  # Where each drawing is dear, a block that may be over in a moment waits for a tick.

    def __init__(self) -> None:
        self._open: Block | None = None
        self._stale = False
        self._drawn_at = self._changed_at = time.monotonic()
        self._drawn_size = 0

    @abstractmethod
    def draw(self, block: Block, *, final: bool) -> None:
        """Replace the block last drawn, unless that was final."""

    @abstractmethod
    def read(self, question: Question) -> Answer:
        """Get the answer to the question just drawn."""

    def retract_answer(self) -> None:  # noqa: B027 (most front ends keep it)
        """Take back the text drawn since the last block of another kind."""

    def on_main(self, job: Callable[[], T]) -> T:
        return job()

    def take_queued(self) -> list[str]:
        return []

    def show(self, event: Event) -> None:
        block = self._open
        match event:
            case events.TextDelta(text) if isinstance(block, Text):
                block.markdown += text
                self._changed()
            case events.TextDelta(text) if text.strip():
                self._begin(Text(text))
            case events.ThinkingDelta(text) if isinstance(block, Thinking):
                block.text += text
                self._changed()
            case events.ThinkingDelta(text) if text.strip():
                self._begin(Thinking(text))
            case Waiting() if isinstance(block, Waiting):
                if event != block:
                    self._open = event
                    self._changed()
            case Waiting():
                self._begin(event)
            case events.Notice(text, level):
                self._add(Note(text, level))
            case events.Report(markdown):
                self._add(Text(markdown))
            case events.ToolStarted():
                # What runs code or a command may not tick again, and its output must come below it.
                self._begin(_call(event), at_once=bool(event.action and event.action.effect != "read"))
            case events.ToolOutput(text) if text and isinstance(block, Call):
                block.output = (block.output + text)[-_LIVE_OUTPUT:]
                self._changed()
            case events.ToolFinished(result, summary, findings) if isinstance(block, Call):
                explained = result.status != "ok" and not summary
                block.status, block.question, block.findings = result.status, None, findings
                block.summary = _reason(result.status, result.text) if explained else summary
                if result.status != "interrupted":
                    block.output = clip(result.text, _KEPT_OUTPUT) if explained or not block.in_place else ""
                self._close()
            case events.Checklist() | events.TurnChanged():
                self._add(event)
            case events.AnswerMoved():
                self._close()
                self.retract_answer()
            case events.TurnEnded():
                self._add(footer(event))

    def ask(self, question: Question) -> Answer:
        if question.secret:
            return self.read(question)
        if not isinstance(call := self._open, Call):
            self._add(question)
            return self.read(question)
        call.question = question
        self._redraw()
        try:
            return self.read(question)
        finally:
            call.question = None
            self._redraw()

    def settle(self) -> None:
        """A command that was stopped has no footer to take the place of its spinner."""
        if isinstance(self._open, Waiting):
            self._add(Note("Stopped"))

    def tick(self) -> None:
        block, now = self._open, time.monotonic()
        if not self._stale or now - self._drawn_at < _REDRAW_SECONDS:
            return
        if isinstance(block, Text):
            # The whole piece is sent each time, so a long one waits until it has grown in proportion.
            grown = len(block.markdown) - self._drawn_size
            if grown < self._drawn_size // 6 and now - self._changed_at < _STALLED_SECONDS:
                return
            if len(block.markdown) > _PIECE:
                finished, block.markdown = split_finished(block.markdown)
                if finished:
                    self.draw(Text(finished), final=True)
        self._redraw()

    def _changed(self) -> None:
        self._stale, self._changed_at = True, time.monotonic()
        self.tick()

    def _redraw(self) -> None:
        assert self._open is not None
        self.draw(self._open, final=False)
        self._stale, self._drawn_at = False, time.monotonic()
        self._drawn_size = len(self._open.markdown) if isinstance(self._open, Text) else 0

    def _begin(self, block: Block, *, at_once: bool = False) -> None:
        self._close()
        self._open = block
        if self.draws_lazily and not at_once:
            self._stale, self._drawn_size = True, 0
            return
        self._redraw()
        if isinstance(block, Call):
            self._drawn_at = 0.0  # Its first output shows at once.

    def _add(self, block: Block) -> None:
        self._close()
        self.draw(block, final=True)

    def _close(self) -> None:
        block, self._open, self._stale = self._open, None, False
        if block is not None and not isinstance(block, Waiting):
            self.draw(block, final=True)
            self._drawn_at = time.monotonic()


def typed_answer(question: Question, line: str | None) -> Answer:
    """What a typed line means. `line` is None where nobody can type."""
    if line is None:
        return Answer("nobody")
    if not (text := line.strip()):
        return Answer("dismiss")
    if question.secret:
        return Answer("approve", text)
    match text.lower():
        case "y" | "yes":
            return Answer("approve")
        case "a" | "always":
            return Answer("always")
        case "n" | "no":
            return Answer("decline")
    return Answer("decline", text)


def _call(event: events.ToolStarted) -> Call:
    if action := event.action:
        return Call(action.title, action.detail, action.language, action.in_place)
    arguments = json.dumps(event.call.arguments, ensure_ascii=False, indent=1)
    subject = next((value for value in event.call.arguments.values() if isinstance(value, str)), "")
    return Call(f"{event.call.name} {shorten(subject, 60)}".strip(), clip(arguments, _KEPT_OUTPUT))


def _reason(status: str, text: str) -> str:
    return shorten(as_on_screen(text), 90) if status == "failed" else "not run" if status == "declined" else status
