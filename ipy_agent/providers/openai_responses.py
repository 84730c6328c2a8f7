"""OpenAI's Responses API. We ask it to store nothing, so its encrypted reasoning is sent back with the history."""

import json
import re
import secrets
from collections.abc import Iterator

from ipy_agent.core.events import Event, Frontend, TextDelta, ThinkingDelta, Waiting
from ipy_agent.core.messages import Message, Prompt, Reply, Usage
from ipy_agent.core.model import Profile, Request
from ipy_agent.providers.client import RemoteModel
from ipy_agent.providers.effort_fallback import EffortFallback
from ipy_agent.providers.errors_and_retries import Failure, ended_early, from_error_body, unknown_stop
from ipy_agent.providers.history import HistoryRepair, data_url, marked_result_text, prompt_texts, with_native
from ipy_agent.providers.prices import priced
from ipy_agent.providers.registry import Endpoint
from ipy_agent.providers.tool_json import Json, read_call, with_object_root, with_unique_ids

CALL_ID = r"\S{1,64}"
POLICY_CODES = ("bio_policy", "misalignment_policy_violation")
REASONING_MODELS = r"(o\d|gpt-([5-9]|[1-2]\d))(?!.*chat)"


class OpenAIResponses(RemoteModel):
    api = "responses"

    def __init__(self, endpoint: Endpoint, profile: Profile) -> None:
        super().__init__(endpoint, profile)
        self._options: Json = {"store": False, "prompt_cache_key": secrets.token_hex(16)}
        if re.match(REASONING_MODELS, endpoint.model_id):
            self._options |= {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
        self._effort = EffortFallback(endpoint, ("max", "xhigh", "high"))

    def _attempt(self, request: Request, frontend: Frontend) -> Reply:
        return self._effort.attempt(lambda level: self._ask(request, level, frontend), frontend)

    def _ask(self, request: Request, effort: str, frontend: Frontend) -> Reply:
        stream = _ResponsesStream()
        try:
            self._send(self._body(request, effort), stream.read, frontend)
        except Failure as failure:
            if failure.details.get("code") in POLICY_CODES:  # a refusal that comes as an error
                return Reply(failure.quote(self.endpoint), stop="refused", usage=priced(Usage(), self.endpoint))
            # OpenAI gives summaries of the reasoning only to a verified organisation.
            if failure.mentions(r"reasoning.summar") and self._options.pop("reasoning", None):
                return self._ask(request, effort, frontend)
            raise
        return self._reply(stream, request)

    def _body(self, request: Request, effort: str) -> Json:
        history = HistoryRepair(self.endpoint, CALL_ID).repaired(request.messages)
        body = {**self._options, "input": [item for message in history for item in _items(message)]}
        if effort:
            body["reasoning"] = body.get("reasoning", {}) | {"effort": effort}
        if request.system.strip():
            body["instructions"] = request.system
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": with_object_root(tool.schema),
                    "strict": False,  # Strict mode would make every argument required.
                }
                for tool in request.tools
            ]
        return body

    def _reply(self, stream: "_ResponsesStream", request: Request) -> Reply:
        if not stream.response:
            raise ended_early()
        items, usage = stream.items, priced(stream.usage(), self.endpoint)
        reason = (stream.response.get("incomplete_details") or {}).get("reason")
        if (refusal := _joined(items, "refusal")) or reason == "content_filter":
            return Reply(refusal, stop="refused", usage=usage)
        if reason == "max_output_tokens":
            return Reply("".join(stream.streamed_text), stop="cut_off", usage=usage)
        if stream.response.get("status") != "completed":
            raise unknown_stop(reason or stream.response.get("status"))
        call_items = [item for item in items if item["type"] == "function_call"]
        written = (read_call(item["call_id"], item["name"], item.get("arguments") or "") for item in call_items)
        reply = Reply(_joined(items, "text"), with_unique_ids(written, request), usage=usage)
        for item, call in zip(call_items, reply.calls, strict=True):
            item.update(call_id=call.id, arguments=json.dumps(call.arguments, ensure_ascii=False))
        while items and items[-1]["type"] == "reasoning":  # The API refuses reasoning with no item after it.
            items.pop()
        if items and all(item.get("encrypted_content") for item in items if item["type"] == "reasoning"):
            return with_native(reply, self.endpoint, items=items)
        return reply


class _ResponsesStream:
    """Assembles one reply from its events. `read` yields what to show meanwhile."""

    def __init__(self) -> None:
        self.items: list[Json] = []
        self.response: Json = {}
        self.streamed_text: list[str] = []

    def read(self, event: Json) -> Iterator[Event]:
        match event.get("type"):
            case "response.output_text.delta":
                yield self._streamed(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                yield ThinkingDelta(event["delta"])
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                yield ThinkingDelta("\n\n")
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                yield Waiting(f"Writing {event['item']['name']}")
            case "response.output_item.added" if event["item"]["type"] == "message" and self.streamed_text:
                yield self._streamed("\n\n")
            case "response.output_item.done":
                self.items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self.response = event["response"]
            case "response.failed":
                raise from_error_body(event["response"].get("error") or {"code": "server_error"})
            case "error":
                raise from_error_body(event)

    def usage(self) -> Usage:
        counts = self.response.get("usage") or {}
        details = counts.get("input_tokens_details") or {}
        return Usage(
            counts.get("input_tokens") or 0,
            counts.get("output_tokens") or 0,
            details.get("cached_tokens") or 0,
            details.get("cache_write_tokens") or 0,
        )

    def _streamed(self, text: str) -> TextDelta:
        self.streamed_text.append(text)
        return TextDelta(text)


def _joined(items: list[Json], field: str) -> str:
    messages = [item["content"] for item in items if item["type"] == "message"]
    texts = ("".join(part.get(field) or "" for part in parts) for parts in messages)
    return "\n\n".join(text for text in texts if text.strip())


def _items(message: Message) -> list[Json]:
    if isinstance(message, Reply):
        return message.native["items"] if message.native else _items_without_reasoning(message)
    images = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in message.images]
    if isinstance(message, Prompt):
        return [{"role": "user", "content": [*map(_text, prompt_texts(message)), *images]}]
    text = marked_result_text(message)
    output = [_text(text), *images] if images else text
    return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]


def _items_without_reasoning(reply: Reply) -> list[Json]:
    items: list[Json] = [{"role": "assistant", "content": reply.text}] if reply.text.strip() else []
    for call in reply.calls:
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        items.append({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
    return items


def _text(text: str) -> Json:
    return {"type": "input_text", "text": text}
