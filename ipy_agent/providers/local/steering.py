"""Which tools the next step may use. A small model ignores advice, but it cannot call what is not on offer."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from ipy_agent.core.messages import Message, Prompt, Reply, ToolCall
from ipy_agent.core.model import Request, ToolSpec

FIRST_LOOK_LINES = 4
TABLE_NAME = re.compile(r"(?<![\w./-])[\w./-]{1,255}\.(?:csv|tsv|jsonl)\b", re.IGNORECASE)


def offered_tools(request: Request) -> list[ToolSpec]:
    tools, calls = {tool.name: tool for tool in request.tools}, _calls(request.messages)
    withheld = set()
    if "read_file" in tools:
        # Left to itself the model edits text that it has only imagined, again and again.
        if not any(call.name in ("read_file", "write_file") for call in calls):
            withheld.add("edit_file")
        # It imagines a table's columns too, and keeps to them even after an error.
        if _names_an_unseen_table(request.messages, calls):
            withheld |= {"run_python", "run_command"}
            tools["read_file"] = _first_lines_only(tools["read_file"])
    match _calls(this_turn(request.messages)):
        case [last, before, *_] if (last.name, last.arguments) == (before.name, before.arguments):
            withheld.add(last.name)
    return [tool for name, tool in tools.items() if name not in withheld]


def this_turn(messages: Sequence[Message]) -> list[Reply]:
    """The replies since the last prompt, the latest first."""
    latest = takewhile(lambda message: not isinstance(message, Prompt), reversed(messages))
    return [message for message in latest if isinstance(message, Reply)]


def _names_an_unseen_table(messages: Sequence[Message], calls: list[ToolCall]) -> bool:
    """Only at a turn's first step, so that a model that looks elsewhere is not kept from code for good."""
    prompt = messages[-1]
    if not isinstance(prompt, Prompt):
        return False
    used = " ".join(str(call.arguments) for call in calls)
    # Unlike Path.is_file, this does not raise for a folder that is closed to us.
    return any(name not in used and os.path.isfile(name) for name in TABLE_NAME.findall(prompt.text))  # noqa: PTH113


def _first_lines_only(read_file: ToolSpec) -> ToolSpec:
    """Rows of numbers take a token for every two characters, so a full page of them takes a minute to read."""
    properties = {**read_file.schema["properties"], "limit": {"const": FIRST_LOOK_LINES}}
    return replace(read_file, schema={"properties": properties, "required": ["path", "limit"]})


def _calls(messages: Sequence[Message]) -> list[ToolCall]:
    return [call for message in messages if isinstance(message, Reply) for call in message.calls]
