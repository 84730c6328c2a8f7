"""What a turn looks like, apart from how any front end draws it."""

from dataclasses import dataclass
from typing import Literal

from ipy_agent.core.events import Checklist, Question, TurnChanged, TurnEnded, Waiting
from ipy_agent.core.messages import Status
from ipy_agent.core.text import count, dollars


@dataclass
class Text:
    markdown: str = ""


@dataclass
class Thinking:
    text: str = ""


@dataclass
class Call:
    title: str
    detail: str = ""
    language: str = "text"
    in_place: bool = False
    status: Status | Literal["running"] = "running"
    summary: str = ""
    output: str = ""
    findings: tuple[str, ...] = ()
    question: Question | None = None  # set while the user decides


@dataclass
class Note:
    text: str
    level: Literal["info", "warning"] = "info"


Block = Text | Thinking | Call | Note | Waiting | Question | Checklist | TurnChanged


def footer(ended: TurnEnded) -> Note:
    turn, usage = ended.turn, ended.turn.usage
    cached = f" ({usage.cache_read_tokens / usage.input_tokens:.0%} cached)" if usage.cache_read_tokens else ""
    minutes, seconds = divmod(round(turn.seconds), 60)
    parts = [
        count(turn.steps, "step"),
        f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out",
        dollars(usage.cost),
        f"{minutes} min {seconds} s" if minutes else f"{turn.seconds:.1f} s",
        turn.model.partition(":")[2] or turn.model,
    ]
    if not turn.steps:
        parts = parts[3:4]  # Only the time says anything.
    if ended.outcome != "answered":
        parts.insert(0, "Interrupted" if ended.outcome == "interrupted" else "Stopped")
    return Note(" · ".join(filter(None, parts)))


def choices(question: Question) -> str:
    if question.secret:
        return f"{question.title}: "
    always = f", [a]lways for {question.always}" if question.always else ""
    instead = ", or say what to do instead" if question.takes_advice else ""
    return f"Allow? [y]es, [n]o{always}{instead}: "
