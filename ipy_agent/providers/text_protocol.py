"""Tools for a model that has none of its own: the prompt teaches it to write its calls as text."""

import json
import re
from dataclasses import replace

from ipy_agent.core.events import Event, Forwarding, Frontend, Notice, TextDelta, Waiting
from ipy_agent.core.messages import Message, Prompt, Reply
from ipy_agent.core.model import Model, Profile, Request
from ipy_agent.providers.calls import with_unique_ids
from ipy_agent.providers.replay import result_text
from ipy_agent.providers.text_calls import CALL_START, CLOSE, FENCE, FORM, OPEN, split_calls

LESSON = f"""# Calling tools
To call a tool, write this, with valid JSON between the tags:
{FORM}
You may write several calls in one reply. Then stop: the results come back in <tool_result> blocks.
Never write a result yourself. When you need no more tools, answer without a call.

The tools, each with the JSON schema of its input:"""

HELD_CHARACTERS = 48  # longer than any opening of a call
_HOLD_FROM = re.compile(rf"{FENCE}\w{{0,9}}\s{{0,8}}{OPEN}|{CALL_START.pattern}")


class TextProtocol:
    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def profile(self) -> Profile:
        return self._model.profile

    def reply(self, request: Request, frontend: Frontend) -> Reply:
        if not request.tools:
            return self._model.reply(_as_text(request), frontend)
        prose_only = _ProseOnly(frontend)
        reply = self._model.reply(_as_text(request), prose_only)
        if reply.stop == "refused":
            return reply
        prose, calls = split_calls(reply.text, {tool.name for tool in request.tools})
        prose_only.finish(prose)
        # A server may have recognised the tags, and made real calls of them.
        made = with_unique_ids([*calls, *reply.calls], request) if reply.stop == "done" else ()
        return replace(reply, text=prose.strip(), calls=made, native=None)

    def close(self) -> None:
        self._model.close()


def _as_text(request: Request) -> Request:
    tools = [f"- {tool.name}: {tool.description}\n  {json.dumps(tool.schema)}" for tool in request.tools]
    system = "\n".join([request.system, "", LESSON, *tools]).lstrip() if tools else request.system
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
            name, status = (
                json.dumps(names.get(message.call_id, "")),
                "ok" if message.status == "ok" else "error",
            )
            # A file must not be able to end its own block and pass for the user's words.
            text = result_text(message).replace("</tool_result", "<\\/tool_result")
            block = f'<tool_result name={name} status="{status}">\n{text}\n</tool_result>'
            messages.append(Prompt("", context=block, images=message.images))
    return Request(system, (), messages)


class _ProseOnly(Forwarding):
    """Passes text on until a call may be starting. Later prose is shown once the reply is whole."""

    def __init__(self, frontend: Frontend) -> None:
        super().__init__(frontend)
        self._restart()

    def show(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._add(event.text)
            return
        if isinstance(event, Notice):
            self._interrupted = True
        self._frontend.show(event)

    def finish(self, prose: str) -> None:
        if rest := prose[self._shown :].rstrip():
            self._frontend.show(TextDelta(rest))

    def _restart(self) -> None:
        self._pending = ""
        self._shown = 0
        self._holding = False
        self._interrupted = False

    def _add(self, text: str) -> None:
        if self._interrupted:  # Text after a notice belongs to a new attempt.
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
