"""The private log of a conversation, from which /resume brings it back.

Version 1 is JSON Lines: `{"version": 1}`, then one object a line, whose only key is `origin`, `prompt`, `reply`,
`result` or `figures`. Those belong to the reply before them. Messages have been redacted, so they hold no known secret.
"""

import json
import operator
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ipy_agent.core.errors import AgentError
from ipy_agent.core.figures import CheckedFigure
from ipy_agent.core.fileio import state_fault, state_folder, write_atomically
from ipy_agent.core.messages import Message, Prompt, Reply, ToolResult

VERSION = 1
KEEP_DAYS = 30
KEEP_LOGS = 500
KEEP_BYTES = 500_000_000
_KINDS: dict[str, type[Message]] = {"prompt": Prompt, "reply": Reply, "result": ToolResult}

_Entry = Message | Sequence[CheckedFigure]


@dataclass(frozen=True)
class Origin:
    """Where a turn was taken. /resume finds a notebook by any of three clues, since each can be lost."""

    workspace: str
    notebook: str = ""  # its path: survives a new kernel
    cell: str = ""  # the id of a cell in it: survives a rename too
    kernel: str = ""  # the server's name for the kernel: survives a restart, with nothing saved
    values: bool = True  # whether data values were shared


class Log:
    def __init__(self, *, enabled: bool) -> None:
        self.file = _folder() / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}.jsonl"
        self.origins: list[Origin] = []
        self.enabled = enabled
        self.fault = ""  # why the last write failed
        self._written: list[_Entry] | None = None  # None if the file may be missing or incomplete
        self._origins_written = 0

    def write(self, messages: Sequence[Message]) -> None:
        """Add what is new. After an undo, a compaction or a failed write, replace the file whole."""
        if not self.enabled:
            return
        entries = list(_with_figures(messages))
        if isinstance(next(reversed(messages), None), Prompt) and self._can_wait(entries):
            return  # A prompt is written with its reply, so that no request waits for the disk.
        written, self._written = self._written, None
        try:
            if written is not None and _continues(entries, written) and self.file.exists():
                with self.file.open("ab") as stream:
                    stream.write(_lines(self.origins[self._origins_written :], entries[len(written) :]))
            else:
                self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_atomically(self.file, _line("version", VERSION) + _lines(self.origins, entries), 0o600)
                _prune()
        except OSError as error:
            self.fault = f"The conversation could not be logged for /resume: {error.strerror}. {state_fault()}".strip()
        else:
            self._written, self._origins_written, self.fault = entries, len(self.origins), ""

    def _can_wait(self, entries: Sequence[_Entry]) -> bool:
        """False if the file holds messages that have since been undone, which must leave the disk at once."""
        return not self.file.exists() if self._written is None else _continues(entries, self._written)


def saved_logs() -> list[Path]:
    """Newest first."""
    found = []
    for file in _folder().glob("*.jsonl"):
        with suppress(OSError):  # Another kernel may be pruning.
            found.append((file.stat().st_mtime_ns, file))
    return [file for _, file in sorted(found, reverse=True)]


def origins_in(file: Path) -> list[Origin]:
    """Where the log's turns were taken. Empty if it holds no reply, and so is not worth resuming."""
    origins, talked = [], False
    with suppress(OSError, ValueError, TypeError), file.open("rb") as stream:
        for line in stream:
            talked = talked or line.startswith(b'{"reply"')
            if line.startswith(b'{"origin"'):
                origins.append(Origin(**json.loads(line)["origin"]))
    return origins if talked else []


def messages_in(file: Path) -> list[Message]:
    try:
        entries = list(_entries(file))
        if entries[:1] != [("version", VERSION)]:
            raise AgentError(f"{file} was written by a newer ipy_agent. Upgrade to open it.")
        readers = {kind: TypeAdapter(cls) for kind, cls in _KINDS.items()}
        messages: list[Message] = []
        figures = TypeAdapter(list[CheckedFigure])
        for kind, value in entries:
            if kind in readers:
                messages.append(readers[kind].validate_python(value))
            elif kind == "figures" and messages and isinstance(reply := messages[-1], Reply):
                reply.figures[:] = figures.validate_python(value)
    except (OSError, ValueError, AttributeError) as error:
        raise AgentError(f"{file} is damaged ({type(error).__name__}). `/resume list` shows the others.") from None
    return messages


def _entries(file: Path) -> Iterator[tuple[str, Any]]:
    with file.open("rb") as stream:
        for line in stream:
            if line.endswith(b"\n"):  # A line without its end was cut short when the kernel was killed.
                yield from json.loads(line).items()


def _with_figures(messages: Sequence[Message]) -> Iterator[_Entry]:
    """Figures have a line of their own, as they are known only after their reply has been written."""
    for message in messages:
        yield message
        if isinstance(message, Reply) and message.figures:
            yield message.figures


def _continues(entries: Sequence[_Entry], written: Sequence[_Entry]) -> bool:
    return len(entries) >= len(written) and all(map(operator.is_, entries, written))


def _lines(origins: Sequence[Origin], entries: Sequence[_Entry]) -> bytes:
    names: dict[type, str] = {cls: kind for kind, cls in _KINDS.items()} | {Origin: "origin"}
    return b"".join(_line(names.get(type(each), "figures"), each) for each in (*origins, *entries))


def _line(kind: str, value: object) -> bytes:
    if isinstance(value, Reply):
        value = {name: part for name, part in vars(value).items() if name != "figures"}
    return json.dumps({kind: value}, default=vars).encode() + b"\n"


def _folder() -> Path:
    return state_folder() / "conversations"


def _prune() -> None:
    total = 0
    for rank, file in enumerate(saved_logs()):
        with suppress(OSError):
            facts = os.lstat(file)
            total += facts.st_size
            if rank and (rank >= KEEP_LOGS or total > KEEP_BYTES or facts.st_mtime < time.time() - KEEP_DAYS * 86400):
                file.unlink()
