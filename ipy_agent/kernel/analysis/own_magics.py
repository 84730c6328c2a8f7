"""Recognising the agent's own magics in a cell."""

import re
from dataclasses import dataclass

from ipy_agent.core import magics

# Anything else after a slash is a prompt. A test holds this to the table of commands, which lives in a higher layer.
COMMANDS = re.compile(
    r"/(help|panel|fix|undo|redo|retry|history|reset|resume|compact|model|mode|share|allow|setkey|cost|context|tasks"
    r"|verify|doctor)(?!\S)"
)
SET_UP = re.compile(r"\s*(%(re|un)?load_ext\s+ipy_agent\b|%config\s+Agent\b|%%?agent\?|!\s*ipy-agent(?!\S))")
_SPENT = re.compile(r"\s*#\s*%agent\s+(.*)", re.DOTALL)


@dataclass(frozen=True)
class Prompt:
    text: str
    answered: bool


def prompts_in(line: str, body: str = "") -> list[Prompt]:
    """The prompt in a magic's arguments, without its options. There is none in a command."""
    options, start = magics.leading_options(line)
    text = "\n".join(filter(None, ["" if start == "--" else start, body.strip("\r\n")]))
    return [Prompt(text, "answered" in dict(options))] if text.strip() and not COMMANDS.match(text.lstrip()) else []


def is_spent_command(line: str) -> bool:
    """A command such as `/undo` comments itself out once it has acted."""
    spent = _SPENT.match(line)
    return spent is not None and not prompts_in(spent[1])
