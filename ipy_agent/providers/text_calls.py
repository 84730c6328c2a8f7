"""Finding the `<tool_call>` blocks in a model's text."""

import json
import re
from collections.abc import Collection

from ipy_agent.core.messages import ToolCall
from ipy_agent.providers.calls import read_call

OPEN, CLOSE, FENCE = "<tool_call>", "</tool_call>", "```"
FORM = f'{OPEN}{{"name": "TOOL", "input": {{"ARGUMENT": "VALUE"}}}}{CLOSE}'
ARGUMENT_KEYS = ("input", "arguments", "parameters")

# A tag that is not quoted as inline code, or a code block that starts as a call does.
CALL_START = re.compile(rf'(?<!`){OPEN}|(?<=```){OPEN}|{FENCE}(?:json|tool_call)?\s{{0,8}}(?=\{{\s{{0,8}}"name")')
_FENCE_BEFORE_TAG = re.compile(rf"{FENCE}\w{{0,9}}\s{{0,8}}\Z")
_BEFORE_JSON = re.compile(rf"\s*(?:{FENCE}\w*\s*)?")
_TAG_END = re.compile(rf"{CLOSE}|(?={OPEN})|\Z")
_FENCE_END = re.compile(rf"\s*{FENCE}")
_DECODER = json.JSONDecoder(strict=False)


def split_calls(text: str, tool_names: Collection[str]) -> tuple[str, list[ToolCall]]:
    """The prose, which starts as `text` does, and the calls, which have no ids yet."""
    prose: list[str] = []
    calls: list[ToolCall] = []
    position = fences = 0
    while start := CALL_START.search(text, position):
        before = text[position : start.start()]
        if calls and "<tool_result" in before:
            break
        fences += before.count(FENCE)
        if start[0] == OPEN:
            call, position = _tagged_call(text, start.end())
            if fences % 2 and (opener := _FENCE_BEFORE_TAG.search(before)):
                before = before[: opener.start()]
            if fences % 2 and (closer := _FENCE_END.match(text, position)):
                fences, position = fences + 1, closer.end()
            calls.append(call)
        elif fenced := _fenced_call(text, start.end(), tool_names):
            calls.append(fenced[0])
            position = fenced[1]
        else:
            before, fences, position = before + start[0], fences + 1, start.end()
        prose.append(before)
    # A model that goes on to invent a result builds all the rest on it.
    prose.append(text[position:].partition("<tool_result")[0] if calls else text[position:])
    return "".join(prose), calls


def _tagged_call(text: str, position: int) -> tuple[ToolCall, int]:
    padding = _BEFORE_JSON.match(text, position)
    begin = padding.end() if padding else position
    try:
        # Read as JSON first, because a string inside may itself hold the closing tag.
        value, position = _DECODER.raw_decode(text, begin)
        call = _as_call(value) or _broken("", "it needs a name and an input")
    except (ValueError, RecursionError) as error:
        call = _broken(text[begin : begin + 200], f"its JSON is not valid: {getattr(error, 'msg', error)}")
    end = _TAG_END.search(text, position)
    return call, end.end() if end else len(text)


def _fenced_call(text: str, position: int, tool_names: Collection[str]) -> tuple[ToolCall, int] | None:
    """Without tags, only the exact form counts, since a code block may be an ordinary answer."""
    try:
        value, position = _DECODER.raw_decode(text, position)
    except (ValueError, RecursionError):
        return None
    call, closer = _as_call(value), _FENCE_END.match(text, position)
    if call and closer and call.name in tool_names and len(value) == 2 and value.keys() & ARGUMENT_KEYS:
        return call, closer.end()
    return None


def _as_call(value: object) -> ToolCall | None:
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        return None
    beside_name = {key: item for key, item in value.items() if key != "name"}
    arguments = next((value[key] for key in ARGUMENT_KEYS if key in value), beside_name)
    return read_call("", value["name"], json.dumps(arguments))


def _broken(beginning: str, reason: str) -> ToolCall:
    name = re.search(r"""name["']?\s*:\s*["']([\w-]+)""", beginning)
    return ToolCall("", name[1] if name else "unnamed", {}, f"The call could not be read, as {reason}. Write {FORM}")
