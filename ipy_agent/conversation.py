"""All that /reset forgets."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ipy_agent.conversation_log import Log
from ipy_agent.core.events import Difference, Todo
from ipy_agent.core.messages import Message, Usage
from ipy_agent.loop import History
from ipy_agent.notebook.base import Cell
from ipy_agent.tools.text_files import SeenFiles
from ipy_agent.undo.journal import Reverted


@dataclass
class Conversation:
    history: History
    log: Log
    values: bool  # whether it may hold data values
    usage: Usage = field(default_factory=Usage)
    priced: float = 0.0  # the dollars spent on the requests whose price is known
    told: dict[str, Any] = field(default_factory=dict)  # what the model already has, so that it is not sent again
    todos: list[Todo] = field(default_factory=list)
    seen_files: SeenFiles = field(default_factory=SeenFiles)
    cells_seen: dict[tuple[tuple[Path, ...], str], str] = field(default_factory=dict)
    loose_cells: dict[str, Cell] = field(default_factory=dict)  # the agent's cells where no page can be reached

    def bookmark(self) -> Bookmark:
        lasting = ("history", "log", "values", "usage", "priced")  # Money spent stays spent.
        state = {f.name: copy.copy(getattr(self, f.name)) for f in fields(self) if f.name not in lasting}
        return Bookmark(self, tuple(self.history.messages), state | {"seen_files": copy.deepcopy(self.seen_files)})


@dataclass(frozen=True)
class Bookmark:
    """The conversation as it was, for undo."""

    conversation: Conversation
    messages: Sequence[Message]
    state: dict[str, Any]

    def differences(self) -> list[Difference]:
        return []

    def uncertain(self) -> list[Difference]:
        return []

    def remains(self) -> list[str]:
        return []

    def revert(self, *, uncertain: bool = False) -> Reverted:
        inverse = self.conversation.bookmark()
        self.conversation.history.replace(self.messages)
        vars(self.conversation).update(self.state)
        return Reverted(inverse)
