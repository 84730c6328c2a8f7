"""Making a history acceptable to a provider, whichever models wrote it."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ipy_agent.core.messages import Image, Message, Prompt, Reply, ToolCall, ToolResult
from ipy_agent.providers.connection import Endpoint

ERROR_MARK = "[Tool error] "


def sealed(reply: Reply, endpoint: Endpoint, **native: Any) -> Reply:
    """Attach the provider's own form, tied to this model and to the reply's present text and calls."""
    return replace(reply, native={"provider": endpoint.provider, "seal": _seal(reply, endpoint), **native})


class Replay:
    """The history without empty replies, and with call ids that are unique and match `id_pattern`.

    A reply keeps its `native` form only if this model made it and nothing has changed it since.
    What a message becomes depends on earlier ones alone, so the prompt cache holds as history grows.
    """

    def __init__(self, endpoint: Endpoint, id_pattern: str) -> None:
        self._endpoint, self._id_pattern = endpoint, id_pattern
        self._used: set[str] = set()
        self._unanswered: deque[str] = deque()

    def of(self, messages: Sequence[Message]) -> Iterator[Message]:
        """`messages` follow those given before."""
        for message in messages:
            if isinstance(message, ToolResult):
                call_id = self._unanswered.popleft() if self._unanswered else message.call_id
                yield message if call_id == message.call_id else replace(message, call_id=call_id)
            elif isinstance(message, Prompt):
                yield message
            elif message.calls or message.text.strip():
                yield self._reply(message)

    def _reply(self, reply: Reply) -> Reply:
        is_own = reply.native and reply.native.get("seal") == _seal(reply, self._endpoint)
        calls = tuple(_acceptable(call, ".+" if is_own else self._id_pattern, self._used) for call in reply.calls)
        self._unanswered = deque(call.id for call in calls)
        return reply if is_own and calls == reply.calls else replace(reply, calls=calls, native=None)


def prompt_texts(prompt: Prompt) -> list[str]:
    texts = [text for text in (prompt.context, prompt.text) if text.strip()]
    return texts if texts or prompt.images else ["(empty message)"]


def result_text(result: ToolResult) -> str:
    return result.text if result.text.strip() else "(no output)"


def marked_result_text(result: ToolResult) -> str:
    """For the formats that have no error flag."""
    return ("" if result.status == "ok" else ERROR_MARK) + result_text(result)


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


def _acceptable(call: ToolCall, id_pattern: str, used: set[str]) -> ToolCall:
    call_id = call.id
    while call_id in used or not re.fullmatch(id_pattern, call_id):
        call_id = _digest([call_id, len(used)])[:9]  # Nine letters or digits suit every provider.
    used.add(call_id)
    # A model may have made the name up.
    return replace(call, id=call_id, name=re.sub(r"[^a-zA-Z0-9_-]", "_", call.name)[:64] or "unnamed")


def _seal(reply: Reply, endpoint: Endpoint) -> str:
    calls = [(call.id, call.name, call.arguments) for call in reply.calls]
    return _digest([endpoint.provider, endpoint.model_id, endpoint.host, reply.text, calls])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
