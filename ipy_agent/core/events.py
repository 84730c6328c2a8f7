"""The typed messages between a turn and a front end: events to show, and questions to answer."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, TypeVar

from ipy_agent.core.figures import CheckedFigure
from ipy_agent.core.messages import Place, ToolCall, ToolResult, Usage

Effect = Literal["read", "edit", "add_cell", "delete", "command", "code"]
Language = Literal["text", "diff", "python", "bash"]
T = TypeVar("T")
TICK = 0.05  # seconds between two calls of `Frontend.tick`


@dataclass(frozen=True)
class Action:
    """What a call is about to do. The permission check judges exactly what the user is shown."""

    effect: Effect
    title: str
    detail: str = ""  # the exact command, code or diff
    language: Language = "text"
    paths: tuple[Path, ...] = ()  # with links resolved
    warning: str = ""  # a reason to ask even where the mode would not
    in_place: bool = False  # True if its output follows it on the screen, in which case its code is shown unfolded
    code: str = ""  # the Python that will run, which `detail` may show as a diff
    command: str = ""  # the shell command that will run
    scope: str = ""  # what "always" covers, where that is narrower than the effect
    also: Effect | None = None  # a second effect, which must be allowed as well
    editable: str = ""  # the name of the argument that the user may edit before they approve
    cell_id: str = ""  # the cell of the kernel's own notebook that it changes or runs
    new_source: str | None = None  # that cell's source afterwards, or None if it is deleted
    beforehand: str = ""  # a sentence on what is done first, such as reloading a module


@dataclass(frozen=True)
class Proposal:
    """One call in a question. With a `remark`, it is listed only to show the order, and is not asked about."""

    title: str
    detail: str = ""
    language: str = "text"
    warning: str = ""
    remark: str = ""
    editable: str | None = None  # the code, if the user may edit it
    cell_id: str = field(default="", repr=False)


@dataclass(frozen=True)
class Question:
    """A yes-or-no question for the user. If `always` is set, they may also allow that for the turn, or for good."""

    title: str
    detail: str = ""
    language: str = "text"
    warning: str = ""
    always: str = ""
    secret: bool = False  # True if it asks for a key instead, which must not be echoed
    asks_for: str = "API key"  # the name of that field
    takes_advice: bool = False  # True if the user may decline with a sentence for the model
    calls: tuple[Proposal, ...] = ()  # if it is about the calls of a reply
    id: str = field(default_factory=lambda: os.urandom(8).hex(), repr=False, compare=False)  # what a page answers to

    @property
    def rows(self) -> tuple[Proposal, ...]:
        """What to show, in order."""
        return self.calls or (Proposal(self.title, self.detail, self.language, self.warning),)

    @property
    def is_several(self) -> bool:
        return sum(not row.remark for row in self.rows) > 1


@dataclass(frozen=True)
class Answer:
    """The reply to one `Question`. "dismiss" is an empty line, and "nobody" means that no one can answer."""

    choice: Literal["approve", "turn", "always", "decline", "dismiss", "nobody"]
    text: str = ""  # the key for a secret question, or what the user wants done instead
    left_out: frozenset[int] = frozenset()  # the rows that an approval does not cover, from 0
    amended: dict[int, str] = field(default_factory=dict)  # the code that the user edited, by row

    @property
    def approved(self) -> bool:
        return self.choice in ("approve", "turn", "always")


@dataclass(frozen=True)
class Turn:
    """The outcome of one prompt. For a command, `text` is its report and there are no steps."""

    text: str = ""
    usage: Usage = field(default_factory=Usage)
    steps: int = 0
    seconds: float = 0
    model: str = ""


@dataclass(frozen=True)
class Difference:
    """One thing that a turn changed, for the summary at its end."""

    name: str
    what: str  # such as "created", "+3 −1" or "changed in place"
    diff: str = ""
    kind: Literal["added", "changed", "moved", "removed"] = "changed"
    cell_id: str = field(default="", repr=False)  # of an edited cell in the kernel's own notebook


@dataclass(frozen=True)
class Todo:
    text: str
    status: Literal["pending", "in_progress", "done"] = "pending"


@dataclass(frozen=True)
class TurnStarted:
    prompt: str
    place: Place = ""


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
    """One line from the agent itself, not the model. It ends any text that was streaming."""

    text: str
    level: Literal["info", "warning"] = "info"


@dataclass(frozen=True)
class Report:
    """A command's answer."""

    markdown: str


@dataclass(frozen=True)
class ToolStarted:
    """`action` is None if the call failed before it could say what it would do. An amended call starts again."""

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
    is_withheld: bool = False  # the model gets none of the result's values or images


@dataclass(frozen=True)
class AnswerWithdrawn:
    """The answer that was just shown goes back to the model, and should leave the screen."""


@dataclass(frozen=True)
class AnswerChecked:
    """The sources of the figures in the closing answer, which has just been shown."""

    figures: tuple[CheckedFigure, ...]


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
    undo_id: str = field(default="", repr=False)  # the turn's id in undo's journal, where /undo is offered

    @property
    def line(self) -> str:
        return f"{self.summary} /undo takes this turn back." if self.undo_id else self.summary


@dataclass(frozen=True)
class ConversationChanged:
    """A command has rewritten the history."""


@dataclass(frozen=True)
class TurnEnded:
    turn: Turn
    outcome: Literal["answered", "failed", "interrupted"]
    error: str = ""


@dataclass(frozen=True)
class MessageStarted:
    """The message queue has started on a message, or added it to the running turn."""

    text: str


@dataclass(frozen=True)
class MessageEnded:
    error: str = ""


@dataclass(frozen=True)
class MessagesReturned:
    """These queued messages will not run, since the one before them failed or was stopped."""

    texts: tuple[str, ...]


@dataclass(frozen=True)
class QueueChanged:
    busy: bool
    stopping: bool = False
    behind_a_cell: bool = False  # The turn needs the kernel, where one of the user's cells is running.
    waiting: dict[str, str] = field(default_factory=dict)  # the queued messages, by id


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
    | AnswerWithdrawn
    | AnswerChecked
    | AnswerMoved
    | Checklist
    | TurnChanged
    | ConversationChanged
    | TurnEnded
    | MessageStarted
    | MessageEnded
    | MessagesReturned
    | QueueChanged
)


class Frontend(Protocol):
    """The user's side of a turn. It is called from one thread at a time."""

    def show(self, event: Event) -> None: ...

    def ask(self, question: Question) -> Answer: ...

    def tick(self) -> None:
        """Call at least every `TICK` seconds while waiting. Raises KeyboardInterrupt if the user said stop."""


class Forwarding:
    """A `Frontend` that passes everything on to another. A subclass overrides what it wants to change."""

    def __init__(self, frontend: Frontend) -> None:
        self._frontend = frontend

    def show(self, event: Event) -> None:
        self._frontend.show(event)

    def ask(self, question: Question) -> Answer:
        return self._frontend.ask(question)

    def tick(self) -> None:
        self._frontend.tick()


class Host(Frontend, Protocol):
    """A front end that can also reach the kernel's main thread and the user's queued prompts, as a turn needs."""

    def on_main(self, job: Callable[[], T]) -> T:
        """Run `job` on the kernel's main thread, with none of the user's own code running meanwhile."""

    def take_queued(self) -> list[str]:
        """What the user has typed since the turn began, or since the last call."""
