"""Tool calls for a model with no native support: the prompt teaches it to write `<tool_call>` blocks in its text."""

import json
import re
from collections.abc import Collection
from dataclasses import replace

from ipy_agent.core.events import Event, Forwarding, Frontend, Notice, TextDelta, Waiting
from ipy_agent.core.messages import Message, Prompt, Reply, ToolCall
from ipy_agent.core.model import Model, Request
from ipy_agent.providers.history import result_text
from ipy_agent.providers.tool_json import read_call, with_unique_ids

OPEN, CLOSE, FENCE = "<tool_call>", "</tool_call>", "```"
FORM = f'{OPEN}{{"name": "TOOL", "input": {{"ARGUMENT": "VALUE"}}}}{CLOSE}'
ARGUMENT_KEYS = ("input", "arguments", "parameters")
INSTRUCTIONS = f"""# Calling tools
To call a tool, write this, with valid JSON between the tags:
{FORM}
You may write several calls in one reply. Then stop: the results come back in <tool_result> blocks.
Never write a result yourself. When you need no more tools, answer without a call.

The tools, each with the JSON schema of its input:"""

# A call starts with a tag that is not quoted as inline code, or with a code block that opens with {"name".
_CALL_START = re.compile(rf'(?<!`){OPEN}|(?<=```){OPEN}|{FENCE}(?:json|tool_call)?\s{{0,8}}(?=\{{\s{{0,8}}"name")')
_FENCE_BEFORE_TAG = re.compile(rf"{FENCE}\w{{0,9}}\s{{0,8}}\Z")
_BEFORE_JSON = re.compile(rf"\s*(?:{FENCE}\w*\s*)?")
_TAG_END = re.compile(rf"{CLOSE}|(?={OPEN})|\Z")
_FENCE_END = re.compile(rf"\s*{FENCE}")
_DECODER = json.JSONDecoder(strict=False)
_HOLD_FROM = re.compile(rf"{FENCE}\w{{0,9}}\s{{0,8}}{OPEN}|{_CALL_START.pattern}")
HELD_CHARACTERS = 48  # The end of the streamed text is held back by this much, in case a call is starting there.


class TextTools:
    """Wraps a model, so that tools, calls and results all travel as plain text."""

    def __init__(self, model: Model) -> None:
        self._model, self.profile = model, model.profile

    def reply(self, request: Request, frontend: Frontend) -> Reply:
        if not request.tools:
            return self._model.reply(_as_text(request), frontend)
        prose_only = _ProseOnly(frontend)
        reply = self._model.reply(_as_text(request), prose_only)
        if reply.stop == "refused":
            return reply
        prose, calls = split_calls(reply.text, {tool.name for tool in request.tools})
        prose_only.finish(prose)
        # `reply.calls` is not empty if the server recognised the tags and turned them into native calls.
        all_calls = with_unique_ids([*calls, *reply.calls], request) if reply.stop == "done" else ()
        return replace(reply, text=prose.strip(), calls=all_calls, native=None)

    def close(self) -> None:
        self._model.close()


def _as_text(request: Request) -> Request:
    tools = [f"- {tool.name}: {tool.description}\n  {json.dumps(tool.schema)}" for tool in request.tools]
    system = "\n".join([request.system, "", INSTRUCTIONS, *tools]).lstrip() if tools else request.system
    names: dict[str, str] = {}
    messages: list[Message] = []
    for message in request.messages:
        if isinstance(message, Prompt):
            messages.append(message)
        elif isinstance(message, Reply):
            names = {call.id: call.name for call in message.calls}
            calls = [{"name": call.name, "input": call.arguments} for call in message.calls]
            tagged = [OPEN + json.dumps(call, ensure_ascii=False) + CLOSE for call in calls]
            messages.append(Reply("\n".join([message.text, *tagged]).strip()))
        else:
            name = json.dumps(names.get(message.call_id, ""))
            status = "ok" if message.status == "ok" else "error"
            # The closing tag is escaped, or text in a file could end the block and pass for the user's words.
            text = result_text(message).replace("</tool_result", "<\\/tool_result")
            block = f'<tool_result name={name} status="{status}">\n{text}\n</tool_result>'
            messages.append(Prompt("", context=block, images=message.images))
    return Request(system, (), messages)


class _ProseOnly(Forwarding):
    """Shows the streamed text up to the first call. `finish` shows the prose after it, once the reply is complete."""

    def __init__(self, frontend: Frontend) -> None:
        super().__init__(frontend)
        self._restart()

    def show(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._add(event.text)
            return
        if isinstance(event, Notice):
            self._retrying = True
        self._frontend.show(event)

    def finish(self, prose: str) -> None:
        if rest := prose[self._shown :].rstrip():
            self._frontend.show(TextDelta(rest))

    def _restart(self) -> None:
        self._pending = ""
        self._shown = 0
        self._holding = False
        self._retrying = False

    def _add(self, text: str) -> None:
        if self._retrying:  # A notice announces a retry, so this text starts a new reply.
            self._restart()
        if self._holding:
            return
        self._pending += text
        start = _HOLD_FROM.search(self._pending)
        safe = start.start() if start else max(0, len(self._pending) - HELD_CHARACTERS)
        if safe:
            self._frontend.show(TextDelta(self._pending[:safe]))
            self._pending, self._shown = self._pending[safe:], self._shown + safe
        if start:
            self._holding = True
            self._frontend.show(Waiting("Writing"))


def split_calls(text: str, tool_names: Collection[str]) -> tuple[str, list[ToolCall]]:
    """Separate a reply's prose from its calls, which have no ids yet. A code fence around a call is dropped."""
    prose: list[str] = []
    calls: list[ToolCall] = []
    position = fences = 0
    while start := _CALL_START.search(text, position):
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
    # If the model invented a result, that and all that follows it is dropped.
    prose.append(text[position:].partition("<tool_result")[0] if calls else text[position:])
    return "".join(prose), calls


def _tagged_call(text: str, position: int) -> tuple[ToolCall, int]:
    """The call whose opening tag ends at `position`, and where the call ends."""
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
    """A call in a code block with no tags. Only the exact form counts, since the block may be an ordinary answer."""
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
