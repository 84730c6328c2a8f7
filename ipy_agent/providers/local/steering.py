"""Which tools the next step may use. A small model ignores advice, but it cannot call what is not on offer."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile

from ipy_agent.core.messages import Message, Prompt, Reply, ToolCall, ToolResult
from ipy_agent.core.model import Request, ToolSpec

FIRST_LOOK_LINES = 4
PYTHON_TOOLS = {"run_python", "insert_cell", "edit_cell"}
RAN_CELL = re.compile(r"(?:Added|Changed) and ran cell ([\w-]+)\.")
MORE_FOLLOWS = re.compile(r"\[More follows\..*\]")
TABLE_SUFFIX = re.compile(r"\.(?:csv|tsv|jsonl)\b", re.IGNORECASE)
_NAME_START = re.compile(r"(?<![\w./-])\S")


def offered_tools(request: Request) -> list[ToolSpec]:
    tools, calls = {tool.name: tool for tool in request.tools}, _calls(request.messages)
    withheld = set()
    if "read_file" in tools:
        # Left to itself the model edits text that it has only imagined, again and again.
        if not any(call.name in ("read_file", "write_file") and not _is_a_glance(call) for call in calls):
            withheld.add("edit_file")
        # It imagines a table's columns too, and keeps to them even after an error.
        if _names_an_unseen_table(request.messages, calls):
            withheld |= {*PYTHON_TOOLS, "run_command"}
            # Rows of numbers take a token for every two characters, so a full page of them takes a minute to read.
            tools["read_file"] = _with_fixed(tools["read_file"], "limit", FIRST_LOOK_LINES)
        # Told that more follows, it pages through the rows and never computes.
        elif PYTHON_TOOLS & tools.keys() and _has_just_glanced(request.messages):
            withheld |= {"read_file", "list_files", "run_command"}
            # Or it "extracts" a column by writing a file of values that it invents.
            if not _asks_for_a_script(request.messages):
                withheld.add("write_file")
    if {"insert_cell", "edit_cell"} <= tools.keys():
        # It would add a second cell below one that failed, and the notebook would no longer run from the top.
        cell_id = _failing_cell(request.messages)
        withheld.add("insert_cell" if cell_id else "edit_cell")
        tools["edit_cell"] = _with_fixed(tools["edit_cell"], "cell_id", cell_id)
    match _calls(this_turn(request.messages)):
        case [last, before, *_] if (last.name, last.arguments) == (before.name, before.arguments):
            withheld.add(last.name)
    return [tool for name, tool in tools.items() if name not in withheld]


def must_load_table(request: Request) -> bool:
    """Free to answer, the model takes the few rows that it has glanced at for the whole table."""
    messages = request.messages
    has_python = any(tool.name in PYTHON_TOOLS for tool in request.tools)
    return has_python and _has_just_glanced(messages) and bool(MORE_FOLLOWS.search(messages[-1].text))


def with_glances_explained(messages: Sequence[Message]) -> list[Message]:
    """Otherwise the model takes the first rows for the data, and pastes them into its code."""
    paths = {call.id: call.arguments["path"] for call in _calls(messages) if _is_a_glance(call)}

    def explained(result: ToolResult) -> ToolResult:
        advice = f"[Many more rows follow. In code, load the whole file from its path: {paths[result.call_id]}]"
        advice += "\n[Work out the whole answer in that same cell, and print it.]"  # Each further step takes a minute.
        return replace(result, text=MORE_FOLLOWS.sub(lambda _: advice, result.text))

    return [explained(m) if isinstance(m, ToolResult) and m.call_id in paths else m for m in messages]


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
    return any(name not in used for name in _tables_in(prompt.text))


def _tables_in(text: str) -> Iterator[str]:
    """A name may hold spaces and signs, so only the disk can tell where it starts."""
    for suffix in islice(TABLE_SUFFIX.finditer(text), 20):
        starts = _NAME_START.finditer(text, max(suffix.start() - 255, 0), suffix.start())
        # Unlike Path.is_file, this does not raise for a folder that is closed to us.
        yield from filter(os.path.isfile, (text[start.start() : suffix.end()] for start in starts))


def _has_just_glanced(messages: Sequence[Message]) -> bool:
    match _calls(this_turn(messages)), messages[-1]:
        case [call], ToolResult(status="ok"):
            return _is_a_glance(call)
    return False


def _is_a_glance(call: ToolCall) -> bool:
    is_short = call.name == "read_file" and call.arguments.get("limit") == FIRST_LOOK_LINES
    return is_short and bool(TABLE_SUFFIX.search(str(call.arguments.get("path"))))


def _asks_for_a_script(messages: Sequence[Message]) -> bool:
    prompt = next(message for message in reversed(messages) if isinstance(message, Prompt))
    return bool(re.search(r"\bscript\b|\.py\b", prompt.text))


def _failing_cell(messages: Sequence[Message]) -> str | None:
    """The id of the last cell that ran in this turn, if it failed."""
    calls = {call.id for call in _calls(this_turn(messages)) if call.name in ("insert_cell", "edit_cell")}
    for message in reversed(messages):
        if isinstance(message, ToolResult) and message.call_id in calls and (ran := RAN_CELL.match(message.text)):
            return ran[1] if message.status == "failed" else None
    return None


def _with_fixed(tool: ToolSpec, argument: str, value: object) -> ToolSpec:
    properties = {**tool.schema["properties"], argument: {"const": value}}
    required = list(dict.fromkeys([*tool.schema["required"], argument]))
    return replace(tool, schema={"properties": properties, "required": required})


def _calls(messages: Sequence[Message]) -> list[ToolCall]:
    return [call for message in messages if isinstance(message, Reply) for call in message.calls]
