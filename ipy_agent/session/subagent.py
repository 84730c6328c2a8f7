"""How a subagent's turn reaches the user: as lines inside the call that started it."""

from collections.abc import Callable

from ipy_agent.core.events import Event, Forwarding, Host, Notice, T, ToolFinished, ToolOutput, ToolStarted
from ipy_agent.core.text import GLYPHS

MAX_STEPS = 25
BRIEF = (
    "Another agent gave you this task, and will see only your last message. "
    "Do just this task, then report what you found or changed, with exact names and figures."
)


class Nested(Forwarding):
    def __init__(self, parent: Host) -> None:
        super().__init__(parent)
        self.lines: list[str] = []
        self._parent = parent
        self._title = ""

    def show(self, event: Event) -> None:
        match event:
            case ToolStarted(call, action):
                self._title = action.title if action else call.name
            case ToolFinished(result, summary):
                self._add(f"{GLYPHS[result.status]} {self._title}  {summary}".rstrip())
            case Notice(text):
                self._add(text)

    def on_main(self, job: Callable[[], T]) -> T:
        return self._parent.on_main(job)

    def take_queued(self) -> list[str]:
        return []  # The user is talking to the parent.

    def _add(self, line: str) -> None:
        self.lines.append(line)
        self._parent.show(ToolOutput(f"{line}\n"))
