"""From a turn's events to entries of the transcript."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ipy_agent.core import events
from ipy_agent.core.events import Answer, Event, Question, TurnChanged, Waiting
from ipy_agent.core.messages import Image, Message, Prompt, Reply, ToolCall
from ipy_agent.core.text import visible
from ipy_agent.ui.blocks import Block, Call, Note, Text, Thinking
from ipy_agent.ui.panel import cards
from ipy_agent.ui.panel.transcript import Transcript
from ipy_agent.ui.view import View


class PanelView(View):
    """The worker ticks while the main thread shows a job's output, so both take the transcript's lock."""

    def __init__(self, transcript: Transcript, read: Callable[[Question], Answer] = lambda _: Answer("nobody")) -> None:
        super().__init__()
        self._transcript, self._read = transcript, read
        self._entry: int | None = None
        self._images: Sequence[Image] = ()

    def show(self, event: Event) -> None:
        with self._transcript.lock:
            match event:
                case events.Checklist():
                    return  # It is in the header.
                case events.ToolStarted(call, action) if action:
                    # No output follows a card here, so the card holds it.
                    event = events.ToolStarted(call, replace(action, in_place=False))
                case events.ToolFinished(result):
                    self._images = result.images
            super().show(event)
            self._images = ()

    def add(self, html: str) -> None:
        with self._transcript.lock:
            self.settle()
            self._transcript.put(html)

    def settle(self) -> None:
        """Close whatever is open."""
        with self._transcript.lock:
            self._close()
            self._transcript.set(activity=None)

    def replay(self, messages: Sequence[Message]) -> None:
        calls: dict[str, ToolCall] = {}
        for message in messages:
            if isinstance(message, Prompt):
                if message.text:
                    self.add(cards.prompt(message.text))
            elif isinstance(message, Reply):
                calls = {call.id: call for call in message.calls}
                if message.text.strip():
                    self.add(cards.answer(message.text))
            elif call := calls.get(message.call_id):
                self.show(events.ToolStarted(call, None))
                self.show(events.ToolFinished(message))

    def tick(self) -> None:
        with self._transcript.lock:
            super().tick()

    def read(self, question: Question) -> Answer:
        return self._read(question)

    def draw(self, block: Block, *, final: bool) -> None:
        if isinstance(block, Waiting):
            progress = f" {block.done / block.total:.0%}" if block.total else ""
            self._transcript.set(activity=f"{visible(block.label)}…{progress}")
            return
        self._transcript.set(activity=None)
        if (html := self._html(block, final)) is not None:
            entry = self._transcript.put(html, self._entry)
            self._entry = None if final else entry

    def _html(self, block: Block, final: bool) -> str | None:
        match block:
            case Text(markdown):
                return cards.answer(markdown)
            case Thinking():
                return cards.thinking(block, final=final)
            case Call(question=Question()):
                return ""  # The question's own card stands in its place.
            case Call(status="running") if final:
                return cards.call(replace(block, status="interrupted"), ())
            case Call():
                return cards.call(block, self._images)
            case Note():
                return cards.note(block)
            case TurnChanged():
                return cards.changes(block)
        return None
