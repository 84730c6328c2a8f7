"""One conversation: its messages, its cost and what the model has been shown. /reset starts another."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ipy_agent.compaction import is_summary
from ipy_agent.conversation_log import Log
from ipy_agent.core.events import Difference, Todo
from ipy_agent.core.figures import CheckedFigure
from ipy_agent.core.messages import Message, Prompt, Reply, ToolResult, Usage
from ipy_agent.core.text import fenced, inline_code, shorten
from ipy_agent.data import Listings
from ipy_agent.loop import History
from ipy_agent.notebook.base import Cell
from ipy_agent.settings import Settings
from ipy_agent.tools.text_files import SeenFiles
from ipy_agent.undo.journal import Reverted

# The fields of a Conversation that undo takes back, with its messages. The cost is not one: money spent stays spent.
_UNDONE = ("sent_to_model", "todos", "seen_cells", "loose_cells")


@dataclass
class SentToModel:
    """What the notes on the kernel have told the model so far, so that the next note holds only what is new."""

    facts: Mapping[str, str] = field(default_factory=dict)  # such as the folder and the mode, by name
    variables: Any = None  # the last result of `data.summarize_variables`
    versions: Mapping[str, str] = field(default_factory=dict)  # of Python and of each library in use
    folders: Listings = field(default_factory=dict)  # the names of the files, to tell which are new
    last_cell: int = 0  # the number of the last run of a cell that was reported


@dataclass
class Conversation:
    history: History
    log: Log
    shares_values: bool  # whether it may hold data values, as under `share = "samples"`
    usage: Usage = field(default_factory=Usage)
    known_cost: float = 0.0  # the dollars spent on the requests whose price is known
    sent_to_model: SentToModel = field(default_factory=SentToModel)
    todos: list[Todo] = field(default_factory=list)
    seen_files: SeenFiles = field(default_factory=SeenFiles)
    seen_cells: dict[tuple[tuple[Path, ...], str], str] = field(default_factory=dict)
    loose_cells: dict[str, Cell] = field(default_factory=dict)  # the agent's cells, where no page can hold them
    resumed_from: Path | None = None  # the log that /resume brought it back from

    @classmethod
    def new(cls, settings: Settings) -> Conversation:
        log = Log(enabled=settings.log_conversations)
        return cls(History(on_change=log.write), log, shares_values=settings.share == "samples")

    def note_figures(self, figures: Sequence[CheckedFigure]) -> None:
        """Keep the figures of the latest answer."""
        messages = self.history.messages
        if figures:
            reply = next(each for each in reversed(messages) if isinstance(each, Reply) and each.text.strip())
            reply.figures[:] = figures
            self.log.write(messages)

    def bookmark(self) -> Bookmark:
        state = {name: copy.copy(getattr(self, name)) for name in _UNDONE}
        return Bookmark(self, tuple(self.history.messages), state | {"seen_files": copy.deepcopy(self.seen_files)})

    def as_markdown(self) -> str:
        """For /history: the prompts and answers, and one line for each call."""
        messages = self.history.messages
        statuses = iter([message.status for message in messages if isinstance(message, ToolResult)])
        parts = []
        for message in messages:
            if isinstance(message, Prompt) and message.text:
                parts.append("**You**\n\n" + "\n".join(f"> {line}" for line in message.text.split("\n")))
            elif isinstance(message, Prompt) and is_summary(message):
                parts.append(f"**Summary**\n\n{fenced(message.context)}")
            elif isinstance(message, Reply):
                if message.text.strip():
                    parts.append(f"**Agent**\n\n{message.text}")
                for call in message.calls:
                    arguments = shorten(json.dumps(call.arguments, ensure_ascii=False), 120)
                    parts.append(f"- {inline_code(f'{call.name} {arguments}')}: {next(statuses, 'running')}")
        return "\n\n".join(parts) or "The conversation is empty."


@dataclass(frozen=True)
class Bookmark:
    """The conversation as it was before a turn. This is its `Record` in undo's journal."""

    conversation: Conversation
    messages: Sequence[Message]
    state: dict[str, Any]

    def differences(self) -> list[Difference]:
        return []

    def uncertain(self) -> list[Difference]:
        return []

    def revert(self, *, uncertain: bool = False) -> Reverted:
        inverse = self.conversation.bookmark()
        self.conversation.history.replace(self.messages)
        vars(self.conversation).update(self.state)
        return Reverted(inverse)
