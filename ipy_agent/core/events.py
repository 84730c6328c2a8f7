"""What a turn tells the user, and the seam through which it reaches them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, TypeVar

from ipy_agent.core.messages import ToolCall, ToolResult, Usage

Effect = Literal["read", "edit", "add_cell", "delete", "command", "code"]
Language = Literal["text", "diff", "python", "bash"]
T = TypeVar("T")


@dataclass(frozen=True)
class Action:
    """What a call is about to do. The gate judges this, and the user sees this."""

    effect: Effect
    title: str
    detail: str = ""  # the exact command, code or diff
    language: Language = "text"
    paths: tuple[Path, ...] = ()  # with links resolved
    warning: str = ""  # a reason to ask even where the mode would not
    in_place: bool = False  # its own output follows it on the screen, so it is shown unfolded
    code: str = ""  # the Python that will run, which `detail` may show as a diff
    command: str = ""  # the shell command that will run
    scope: str = ""  # what "always" covers, where that is narrower than the effect
    also: Effect | None = None  # a second effect, which must be allowed as well


@dataclass(frozen=True)
class Question:
    """Something to answer with y or n, and with a(lways) where `always` says what that covers."""

    title: str
    detail: str = ""
    language: str = "text"
    warning: str = ""
    always: str = ""
    secret: bool = False  # a key is wanted instead: do not echo it
    steers: bool = False  # a sentence may be given instead, and reaches the model
    id: str = field(default_factory=lambda: os.urandom(8).hex(), repr=False, compare=False)  # what a page answers to


@dataclass(frozen=True)
class Answer:
    """The reply to one `Question`. "dismiss" is an empty line or a closed page; "nobody" means no one can answer."""

    choice: Literal["approve", "always", "decline", "dismiss", "nobody"]
    text: str = ""  # the key for a secret question, or what the user wants done instead

    @property
    def approved(self) -> bool:
        return self.choice in ("approve", "always")


@dataclass(frozen=True)
class Turn:
    """The outcome of one prompt."""

    text: str
    usage: Usage
    steps: int
    seconds: float
    model: str


@dataclass(frozen=True)
class Difference:
    """One thing that a turn changed, for the summary at its end."""

    name: str
    what: str  # such as "created", "+3 −1" or "changed in place"
    diff: str = ""
    kind: Literal["added", "changed", "removed"] = "changed"


@dataclass(frozen=True)
class Todo:
    text: str
    status: Literal["pending", "in_progress", "done"] = "pending"


@dataclass(frozen=True)
class TurnStarted:
    prompt: str


@dataclass(frozen=True)
class Waiting:
    """Nothing to show yet. With `total`, this is a progress bar, and may be sent as often as is handy."""

    label: str = "Thinking"
    done: float = 0
    total: float = 0


@dataclass(frozen=True)
class TextDelta:
    text: str


@dataclass(frozen=True)
class ThinkingDelta:
    text: str


@dataclass(frozen=True)
class Notice:
    """One line of ours. It ends any text that was streaming."""

    text: str
    level: Literal["info", "warning"] = "info"


@dataclass(frozen=True)
class Report:
    """A command's answer."""

    markdown: str


@dataclass(frozen=True)
class ToolStarted:
    """`action` is None when the call failed before it could say what it would do."""

    call: ToolCall
    action: Action | None


@dataclass(frozen=True)
class ToolOutput:
    text: str


@dataclass(frozen=True)
class ToolFinished:
    result: ToolResult
    summary: str = ""
    findings: tuple[str, ...] = ()  # such as what it did to the data


@dataclass(frozen=True)
class AnswerMoved:
    """The closing answer is now a cell of its own, and need not show twice."""


@dataclass(frozen=True)
class Checklist:
    items: tuple[Todo, ...]


@dataclass(frozen=True)
class TurnChanged:
    summary: str
    differences: tuple[Difference, ...]


@dataclass(frozen=True)
class ConversationChanged:
    """A command has rewritten the history."""


@dataclass(frozen=True)
class TurnEnded:
    turn: Turn
    outcome: Literal["answered", "failed", "interrupted"]
    error: str = ""


Event = (
    TurnStarted
    | Waiting
    | TextDelta
    | ThinkingDelta
    | Notice
    | Report
    | ToolStarted
    | ToolOutput
    | ToolFinished
    | AnswerMoved
    | Checklist
    | TurnChanged
    | ConversationChanged
    | TurnEnded
)


class Frontend(Protocol):
    """The user's side of a turn. It is called from one thread at a time."""

    def show(self, event: Event) -> None: ...

    def ask(self, question: Question) -> Answer: ...

    def tick(self) -> None:
        """Call at least every `TICK` seconds while waiting. Raises KeyboardInterrupt if the user said stop."""


class Forwarding:
    """The base of a `Frontend` that stands before another, and changes what is shown."""

    def __init__(self, frontend: Frontend) -> None:
        self._frontend = frontend

    def ask(self, question: Question) -> Answer:
        return self._frontend.ask(question)

    def tick(self) -> None:
        self._frontend.tick()


class Host(Frontend, Protocol):
    """A front end as the session needs it. Models and processes need only the part above."""

    def on_main(self, job: Callable[[], T]) -> T:
        """Run `job` on the kernel's main thread, with none of the user's own code running meanwhile."""

    def take_queued(self) -> list[str]:
        """What the user has typed since the turn began, or since the last call."""


TICK = 0.05
