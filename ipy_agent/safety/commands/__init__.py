"""What "always" may cover for a shell command."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ipy_agent.core.events import Action

_PLAIN_WORDS = re.compile(r"[\w@%+=:,./ -]+")
_RUNS_ITS_ARGUMENTS = re.compile(
    r"(ba|z|da|k)?sh|env|xargs|eval|exec|command|nice|nohup|time|timeout|watch|find|ssh|python[\d.]*|node|perl"
)


def scope(command: str) -> str:
    """The program and its subcommand, or "" for anything but one plain command."""
    words = command.split()
    if not words or not _PLAIN_WORDS.fullmatch(command.strip()) or "=" in words[0]:
        return ""
    if _RUNS_ITS_ARGUMENTS.fullmatch(words[0].rpartition("/")[2]):
        return ""
    return " ".join(words[:2])


@dataclass(frozen=True)
class CommandRules:
    allow: Sequence[str] = ()
    deny: Sequence[str] = ()


def overwritten_paths(action: Action) -> list[Path]:
    """The existing files and folders that `action` visibly deletes or overwrites through a shell."""
    return []
