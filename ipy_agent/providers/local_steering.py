"""Keeps the local model from its usual mistakes, by limiting the tools of each step and checking its numbers.

A small model ignores advice, but it cannot call a tool that is not offered. A "preview" here is a `read_file` of the
first few lines of a table, which the model must make before it writes code for that table.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import islice, takewhile

from ipy_agent.core.messages import Message, Prompt, Reply, ToolCall, ToolResult
from ipy_agent.core.model import Request, ToolSpec

PREVIEW_LINES = 4
PYTHON_TOOLS = {"run_python", "insert_cell", "edit_cell"}
TABLE_SUFFIX = re.compile(r"\.(?:csv|tsv|jsonl)\b", re.IGNORECASE)
_NAME_START = re.compile(r"(?<![\w./-])\S")
FEWEST_DIGITS = 3  # A shorter number is usually a count, or numbers an item of a list.
_NUMBER = re.compile(r"\d{1,40}(?:\.\d{1,40})?(?:e[+-]?\d{1,2}(?!\d))?", re.ASCII)
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}(?!\d))", re.ASCII)


def offered_tools(request: Request) -> list[ToolSpec]:
    tools, calls = {tool.name: tool for tool in request.tools}, _calls(request.messages)
    withheld = set()
    if "read_file" in tools:
        # Before it has read a file, the model tries again and again to edit text that it has imagined.
        if not any(call.name in ("read_file", "write_file") and not _is_a_preview(call) for call in calls):
            withheld.add("edit_file")
        # The model guesses the columns of a table that it has not seen, and keeps to them even after an error.
        if _names_an_unseen_table(request.messages, calls):
            withheld |= {*PYTHON_TOOLS, "run_command"}
            # Rows of numbers take a token for every two characters, so a full page of them takes a minute to read.
            tools["read_file"] = _with_fixed(tools["read_file"], "limit", PREVIEW_LINES)
        # After a preview, the model would page through all the rows and never compute.
        elif PYTHON_TOOLS & tools.keys() and _has_just_previewed(request.messages):
            withheld |= {"read_file", "list_files", "run_command"}
            # The model would also "extract" a column by writing a file of invented values.
            if not _asks_for_a_script(request.messages):
                withheld.add("write_file")
    if {"insert_cell", "edit_cell"} <= tools.keys():
        # The model would add a cell below one that failed, and the notebook would no longer run from the top.
        cell_id = _failing_cell(request.messages)
        withheld.add("insert_cell" if cell_id else "edit_cell")
        tools["edit_cell"] = _with_fixed(tools["edit_cell"], "cell_id", cell_id)
    match _calls(replies_this_turn(request.messages)):  # The model tends to repeat one call without end.
        case [last, before, *_] if (last.name, last.arguments) == (before.name, before.arguments):
            withheld.add(last.name)
    return [tool for name, tool in tools.items() if name not in withheld]


def has_python(request: Request) -> bool:
    return any(tool.name in PYTHON_TOOLS for tool in request.tools)


def must_load_table(request: Request) -> bool:
    """Whether answering is ruled out for this step, because the model would take a preview for the whole table."""
    last = request.messages[-1]
    more_rows_follow = isinstance(last, ToolResult) and bool(last.paging_hint)
    return more_rows_follow and has_python(request) and _has_just_previewed(request.messages)


def with_previews_explained(messages: Sequence[Message]) -> list[Message]:
    """Tell the model to load each previewed table from its path, or it pastes the first rows into its code."""
    paths = {call.id: call.arguments["path"] for call in _calls(messages) if _is_a_preview(call)}

    def explained(result: ToolResult) -> ToolResult:
        advice = f"[Many more rows follow. In code, load the whole file from its path: {paths[result.call_id]}]"
        advice += "\n[Work out the whole answer in that same cell, and print it.]"  # Each further step takes a minute.
        return replace(result, text=result.text.replace(result.paging_hint, advice))

    return [explained(m) if isinstance(m, ToolResult) and m.paging_hint and m.call_id in paths else m for m in messages]


def invented_number(answer: str, messages: Sequence[Message]) -> str | None:
    """The first number in `answer` that neither the user nor a tool gave, allowing for rounding and percentages."""
    given = {Decimal(number) for message in messages for number in _numbers_in(message)}
    given |= {number * 100 for number in given if number <= 1}
    figures: list[str] = _NUMBER.findall(_THOUSANDS_COMMA.sub("", answer))
    return next((figure for figure in figures if not _is_among(figure, given)), None)


def replies_this_turn(messages: Sequence[Message]) -> list[Reply]:
    """The replies since the last prompt, the latest first."""
    latest = takewhile(lambda message: not isinstance(message, Prompt), reversed(messages))
    return [message for message in latest if isinstance(message, Reply)]


def _names_an_unseen_table(messages: Sequence[Message], calls: list[ToolCall]) -> bool:
    """True only at a turn's first step, so that a model that reads another file is not barred from code for good."""
    prompt = messages[-1]
    if not isinstance(prompt, Prompt):
        return False
    used = " ".join(str(call.arguments) for call in calls)
    return any(name not in used for name in _tables_in(prompt.text))


def _tables_in(text: str) -> Iterator[str]:
    """The existing tables that `text` names. A name may hold spaces, so each possible start is tried on the disk."""
    for suffix in islice(TABLE_SUFFIX.finditer(text), 20):
        starts = _NAME_START.finditer(text, max(suffix.start() - 255, 0), suffix.start())
        # Unlike Path.is_file, this does not raise for a folder that is closed to us.
        yield from filter(os.path.isfile, (text[start.start() : suffix.end()] for start in starts))


def _has_just_previewed(messages: Sequence[Message]) -> bool:
    match _calls(replies_this_turn(messages)), messages[-1]:
        case [call], ToolResult(status="ok"):
            return _is_a_preview(call)
    return False


def _is_a_preview(call: ToolCall) -> bool:
    is_short = call.name == "read_file" and call.arguments.get("limit") == PREVIEW_LINES
    return is_short and bool(TABLE_SUFFIX.search(str(call.arguments.get("path"))))


def _asks_for_a_script(messages: Sequence[Message]) -> bool:
    prompt = next(message for message in reversed(messages) if isinstance(message, Prompt))
    return bool(re.search(r"\bscript\b|\.py\b", prompt.text))


def _failing_cell(messages: Sequence[Message]) -> str | None:
    """The id of the last cell that ran in this turn, if it failed."""
    calls = {call.id for call in _calls(replies_this_turn(messages)) if call.name in ("insert_cell", "edit_cell")}
    for message in reversed(messages):
        if isinstance(message, ToolResult) and message.call_id in calls and message.cell_id:
            return message.cell_id if message.status == "failed" else None
    return None


def _with_fixed(tool: ToolSpec, argument: str, value: object) -> ToolSpec:
    """The tool with one argument forced to `value`."""
    properties = {**tool.schema["properties"], argument: {"const": value}}
    required = list(dict.fromkeys([*tool.schema["required"], argument]))
    return replace(tool, schema={"properties": properties, "required": required})


def _calls(messages: Sequence[Message]) -> list[ToolCall]:
    return [call for message in messages if isinstance(message, Reply) for call in message.calls]


def _is_among(written: str, given: set[Decimal]) -> bool:
    figure = Decimal(written)
    _, digits, exponent = figure.as_tuple()
    last_place = Decimal(10) ** int(exponent)
    return len(digits) < FEWEST_DIGITS or any(abs(figure - number) < last_place for number in given)


def _numbers_in(message: Message) -> list[str]:
    if isinstance(message, Reply):  # The model may quote numbers from its own code or files, but not from its prose.
        text = " ".join(str(value) for call in message.calls for value in call.arguments.values())
    else:
        text = f"{message.context} {message.text}" if isinstance(message, Prompt) else message.text
    return _NUMBER.findall(f"{text} {_THOUSANDS_COMMA.sub('', text)}")  # "120,340" may be one number or two.
