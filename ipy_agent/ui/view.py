"""What every front end shares: a turn's events become blocks to draw, and a typed line becomes an answer.

A front end subclasses `View`. Blocks are drawn as plain text here, as HTML in html.py, and with rich in terminal.py.
"""

import getpass
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from ipy_agent.core import events
from ipy_agent.core.events import Answer, Checklist, Event, Proposal, Question, T, TurnChanged, Waiting
from ipy_agent.core.messages import Image, Place, Status
from ipy_agent.core.text import GLYPHS, TODO_GLYPHS, as_on_screen, clip, count, dollars, shorten, visible
from ipy_agent.ui.markdown import split_finished

_REDRAW_SECONDS = 0.1
_STALLED_SECONDS = 2.0
_SPLIT_TEXT_AT = 1000  # characters; a longer answer has its finished paragraphs split off, so they are sent only once
_LIVE_OUTPUT = 1500  # characters shown of a running call's output
_KEPT_OUTPUT = 3000  # characters shown of a finished call's result


@dataclass
class UserMessage:
    """What the user sent, in the front ends that have no cell to show it."""

    text: str
    place: Place = ""  # A report reads it from the saved transcript.


@dataclass
class Text:
    """The model's words, or a command's report."""

    markdown: str


@dataclass
class Thinking:
    text: str


@dataclass
class Call:
    """A tool call, from its start to its result. The first four fields are those of its `Action`."""

    title: str
    detail: str = ""
    language: str = "text"
    in_place: bool = False
    status: Status | Literal["running"] = "running"
    summary: str = ""
    output: str = ""
    findings: tuple[str, ...] = ()
    images: Sequence[Image] = ()
    question: Question | None = None  # set while the user decides


@dataclass
class Note:
    """One small line from the agent itself."""

    text: str
    level: Literal["info", "warning"] = "info"


@dataclass
class ErrorMessage:
    """Why a turn or a command failed, in the front ends that have no cell to fail."""

    text: str


Block = UserMessage | Text | Thinking | Call | Note | ErrorMessage | Waiting | Question | Checklist | TurnChanged


class View(ABC):
    """Turns events into blocks. One block is open at a time: it is redrawn as it grows, and last with `final`."""

    # If True, a new block is first drawn at the next tick, so one that is over by then costs only one drawing.
    draws_lazily = False

    def __init__(self) -> None:
        self._open: Block | None = None
        self._needs_redraw = False
        self._drawn_at = self._changed_at = time.monotonic()
        self._drawn_size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.end_waiting()

    @abstractmethod
    def draw(self, block: Block, *, final: bool) -> None:
        """Draw `block` in place of the last one, or below it if that one was final."""

    @abstractmethod
    def read(self, question: Question) -> Answer:
        """Get the answer to the question just drawn."""

    def retract_answer(self) -> None:  # noqa: B027 (most front ends keep the answer)
        """Remove the closing answer from the screen, since it has become a cell or has been sent back."""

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
                self.add(Note(text, level))
            case events.Report(markdown):
                self.add(Text(markdown))
            case events.ToolStarted():
                if isinstance(block, Call):  # the same call, as the user has amended it
                    self._open = None
                # Code or a command may run without a tick, and the call must be on the screen before its output.
                self._begin(_call_block(event), at_once=bool(event.action and event.action.effect != "read"))
            case events.ToolOutput(text) if text and isinstance(block, Call):
                block.output = (block.output + text)[-_LIVE_OUTPUT:]
                self._changed()
            case events.ToolFinished() if isinstance(block, Call):
                _fill_in_result(block, event)
                self._close()
            case Checklist() | TurnChanged():
                self.add(event)
            case events.AnswerMoved() | events.AnswerWithdrawn():
                self._close()
                self.retract_answer()
            case events.TurnEnded():
                self.add(footer(event))

    def add(self, block: Block) -> None:
        """Close the open block, and draw a finished one below it."""
        self._close()
        self.draw(block, final=True)

    def ask(self, question: Question) -> Answer:
        if question.secret:
            return self.read(question)
        if not isinstance(call := self._open, Call):
            self.add(question)
            return self.read(question)
        call.question = question
        self._redraw()
        try:
            return self.read(question)
        finally:
            call.question = None
            self._redraw()

    def end_waiting(self) -> None:
        """Replace a spinner that is still on the screen. A stopped slash command has no footer that would."""
        if isinstance(self._open, Waiting):
            self.add(Note("Stopped"))

    def tick(self) -> None:
        block, now = self._open, time.monotonic()
        if not self._needs_redraw or now - self._drawn_at < _REDRAW_SECONDS:
            return
        if isinstance(block, Text):
            # A redraw sends the whole block, so a long one waits until it has grown by a sixth or has stalled.
            grown = len(block.markdown) - self._drawn_size
            if grown < self._drawn_size // 6 and now - self._changed_at < _STALLED_SECONDS:
                return
            if len(block.markdown) > _SPLIT_TEXT_AT:
                finished, block.markdown = split_finished(block.markdown)
                if finished:
                    self.draw(Text(finished), final=True)
        self._redraw()

    def _begin(self, block: Block, *, at_once: bool = False) -> None:
        self._close()
        self._open = block
        if self.draws_lazily and not at_once:
            self._needs_redraw, self._drawn_size = True, 0
            return
        self._redraw()
        if isinstance(block, Call):
            self._drawn_at = 0.0  # The call's first output is then drawn without delay.

    def _changed(self) -> None:
        self._needs_redraw, self._changed_at = True, time.monotonic()
        self.tick()

    def _redraw(self) -> None:
        assert self._open is not None
        self.draw(self._open, final=False)
        self._needs_redraw, self._drawn_at = False, time.monotonic()
        self._drawn_size = len(self._open.markdown) if isinstance(self._open, Text) else 0

    def _close(self) -> None:
        block, self._open, self._needs_redraw = self._open, None, False
        if block is not None and not isinstance(block, Waiting):  # The next block takes a spinner's place.
            self.draw(block, final=True)
            self._drawn_at = time.monotonic()


def _call_block(started: events.ToolStarted) -> Call:
    if action := started.action:
        return Call(action.title, action.detail, action.language, action.in_place)
    arguments = [f"{name}: {value}" for name, value in started.call.arguments.items()]
    return Call(started.call.title, clip("\n".join(arguments), _KEPT_OUTPUT))


def _fill_in_result(call: Call, finished: events.ToolFinished) -> None:
    result = finished.result
    call.status, call.summary, call.findings, call.question = result.status, finished.summary, finished.findings, None
    needs_reason = result.status != "ok" and not finished.summary
    if needs_reason and result.status == "failed":
        call.summary = shorten(as_on_screen(result.text), 90)
    elif needs_reason:
        call.summary = "not run" if result.status == "declined" else result.status
    if result.status != "interrupted":  # An interrupted call keeps what it had printed.
        call.output = clip(result.text, _KEPT_OUTPUT) if needs_reason or not call.in_place else ""


def footer(ended: events.TurnEnded, *, brief: bool = False) -> Note:
    turn, usage = ended.turn, ended.turn.usage
    minutes, seconds = divmod(round(turn.seconds), 60)
    duration = f"{minutes} min {seconds} s" if minutes else f"{turn.seconds:.1f} s"
    parts = [{"answered": "", "interrupted": "Interrupted", "failed": "Stopped"}[ended.outcome]]
    if turn.steps:
        cached = f" ({usage.cache_read_tokens / usage.input_tokens:.0%} cached)" if usage.cache_read_tokens else ""
        tokens = f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out"
        model = turn.model.partition(":")[2] or turn.model
        steps, cost = count(turn.steps, "step"), dollars(usage.cost)
        parts += [cost, duration] if brief else [steps, tokens, cost, duration, model]
    else:
        parts.append(duration)
    return Note(" · ".join(filter(None, parts)))


def plain_text(block: Block) -> str:
    """A block for readers that draw no HTML."""
    match block:
        case Text(markdown):
            lines = [markdown.strip()]
        case Thinking(text):
            lines = [f"({shorten(text, 110)})"]
        case Call(question=Question() as question):
            return plain_text(question)
        case Call():
            lines = [
                f"{GLYPHS[block.status]} {block.title}  {block.summary}".strip(),
                block.detail if block.in_place else "",
                *(f"  {line}" for line in block.findings),
            ]
        case UserMessage(text) | Note(text) | ErrorMessage(text) | TurnChanged(line=text):
            lines = [text]
        case Waiting(label, done, total):
            lines = [f"{label}… {done / total:.0%}" if total else f"{label}…"]
        case Question():
            lines = [part for title, row in numbered(block) for part in (title, row.warning, row.detail)]
        case Checklist(items):
            lines = [f"  {TODO_GLYPHS[todo.status]} {todo.text}" for todo in items]
    return visible("\n".join(filter(None, lines)))


def numbered(question: Question) -> list[tuple[str, Proposal]]:
    """Each row with its heading, which has the number by which it can be left out."""
    rows = question.rows
    titles = [f"{row.title} ({row.remark})" if row.remark else row.title for row in rows]
    return [(f"{n}. {title}" if len(rows) > 1 else title, rows[n - 1]) for n, title in enumerate(titles, 1)]


def respell_commands(message: str, where: Literal["chat", "shell"]) -> str:
    """Our messages name a command as it is typed in a cell. This gives the spelling for a chat's box or a shell."""
    if where == "shell":
        return message.replace("`%agent /model ", "`--model ").replace("`%agent /", "`ipy-agent /")
    return message.replace("`%agent /", "`/")


def input_prompt(question: Question) -> str:
    """The words in front of the place where the user types an answer."""
    if question.secret:
        return visible(f"{question.title}: ")
    choices = ["[y]es to all", "[n]o", "[s]kip 2 3"] if question.is_several else ["[y]es", "[n]o"]
    choices += [f"this [t]urn or [a]lways for {question.always}"] if question.always else []
    choices += ["or say what to do instead"] if question.takes_advice else []
    return visible(f"Allow? {', '.join(choices)}: ")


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
        case "t" | "turn" | "this turn":
            return Answer("turn")
        case "a" | "always":
            return Answer("always")
        case "n" | "no":
            return Answer("decline")
    if question.is_several and re.fullmatch(r"s(kip)?([\s,]*\d{1,3}\b)+", text.lower()):
        rows = frozenset(int(number) - 1 for number in re.findall(r"\d+", text))
        # A slip of the finger must not run the call that was to be left out.
        if all(0 <= row < len(question.rows) and not question.rows[row].remark for row in rows):
            return Answer("approve", left_out=rows)
    return Answer("decline", text)


def input_answer(question: Question) -> Answer:
    """Ask with `input` or, for a key, `getpass`. A kernel redirects both to the notebook's page."""
    read_line = getpass.getpass if question.secret else input
    try:
        return typed_answer(question, read_line(input_prompt(question)))
    except EOFError:
        return Answer("dismiss")
