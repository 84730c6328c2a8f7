"""The messages of a conversation, in a form that is the same for every provider."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ipy_agent.core.figures import CheckedFigure
from ipy_agent.core.text import shorten

Stop = Literal["done", "cut_off", "refused"]
Place = Literal["cell", "chat", ""]  # where a prompt was asked: in a cell of its own, in a page's chat, or elsewhere
Status = Literal["ok", "failed", "declined", "interrupted", "skipped"]
INTERRUPTED = "The turn was interrupted during this call. It may have done part of its work."


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str = field(repr=False)


@dataclass(frozen=True)
class Usage:
    """Token counts. `input_tokens` includes the cached ones; `cost` is in US dollars, None if unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = 0.0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )


@dataclass(frozen=True)
class Prompt:
    """`text` is what the user typed. `context` is our notes and their attachments, and is sent before it."""

    text: str
    context: str = ""
    images: tuple[Image, ...] = ()
    place: Place = ""


@dataclass(frozen=True)
class ToolCall:
    """`problem` says why the arguments could not be read; such a call is answered but never run."""

    id: str
    name: str
    arguments: dict[str, Any]
    problem: str = ""

    @property
    def title(self) -> str:
        """Words for a call whose tool has not said what it would do, such as "Read file a.csv"."""
        subject = next((value for value in self.arguments.values() if isinstance(value, str)), "")
        return f"{self.name.replace('__', ': ').replace('_', ' ').capitalize()} {shorten(subject, 60)}".strip()


@dataclass(frozen=True)
class Reply:
    """One answer of the model's. `native` is the provider's own JSON form, which only its adapter reads."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Stop = "done"
    usage: Usage = Usage()
    model: str = ""
    native: dict[str, Any] | None = field(default=None, repr=False)
    # Those of the answer that this reply ends. They are added once it has been checked.
    figures: list[CheckedFigure] = field(default_factory=list, compare=False, repr=False)


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    text: str
    status: Status = "ok"
    images: tuple[Image, ...] = ()
    cell_id: str = ""  # the cell that the call ran


@dataclass(frozen=True)
class FinishedCall:
    call: ToolCall
    result: ToolResult  # redacted, and so fit to send
    output_hash: int  # of the text before redaction, which can make two different results look alike


Message = Prompt | Reply | ToolResult
