"""OpenAI's Responses API. Nothing is stored there, so reasoning travels with the history, encrypted."""

import json
import re
import secrets

from ipy_agent.core.events import TextDelta, ThinkingDelta, Waiting
from ipy_agent.core.messages import Message, Prompt, Reply, Usage
from ipy_agent.core.model import Request
from ipy_agent.providers.calls import read_call, with_unique_ids
from ipy_agent.providers.connection import Endpoint
from ipy_agent.providers.failure import Failure, ended_early, reported, unknown_stop
from ipy_agent.providers.prices import priced
from ipy_agent.providers.remote import Emit
from ipy_agent.providers.replay import Replay, data_url, marked_result_text, prompt_texts, sealed
from ipy_agent.providers.schemas import with_object_root
from ipy_agent.providers.transport import Json, Transport

CALL_ID = r"\S{1,64}"
REASONING_MODELS = r"(o\d|gpt-([5-9]|[1-2]\d))(?!.*chat)"


class Responses:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._transport = Transport(endpoint, "responses")
        self._options: Json = {"store": False, "prompt_cache_key": secrets.token_hex(16)}
        if re.match(REASONING_MODELS, endpoint.model_id):
            self._options |= {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}

    async def stream(self, request: Request, emit: Emit) -> Reply:
        answer = _Answer(emit)
        try:
            await self._transport.send(self._body(request), answer.read)
        except Failure as failure:
            # Only a verified organisation may ask for summaries.
            if failure.mentions(r"reasoning.summar") and self._options.pop("reasoning", None):
                return await self.stream(request, emit)
            raise
        return self._reply(answer, request)

    async def close(self) -> None:
        await self._transport.close()

    def _body(self, request: Request) -> Json:
        history = Replay(self.endpoint, CALL_ID).of(request.messages)
        body = {**self._options, "input": [item for message in history for item in _items(message)]}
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

    def _reply(self, answer: "_Answer", request: Request) -> Reply:
        if not answer.response:
            raise ended_early()
        items, usage = answer.items, priced(answer.usage(), self.endpoint)
        reason = (answer.response.get("incomplete_details") or {}).get("reason")
        if (refusal := _joined(items, "refusal")) or reason == "content_filter":
            return Reply(refusal, stop="refused", usage=usage)
        if reason == "max_output_tokens":
            return Reply("".join(answer.streamed_text), stop="cut_off", usage=usage)
        if answer.response.get("status") != "completed":
            raise unknown_stop(reason or answer.response.get("status"))
        made = [item for item in items if item["type"] == "function_call"]
        written = (read_call(item["call_id"], item["name"], item.get("arguments") or "") for item in made)
        reply = Reply(_joined(items, "text"), with_unique_ids(written, request), usage=usage)
        for item, call in zip(made, reply.calls, strict=True):
            item.update(call_id=call.id, arguments=json.dumps(call.arguments, ensure_ascii=False))
        while items and items[-1]["type"] == "reasoning":  # Reasoning that led to nothing is refused.
            items.pop()
        if items and all(item.get("encrypted_content") for item in items if item["type"] == "reasoning"):
            return sealed(reply, self.endpoint, items=items)
        return reply


class _Answer:
    """Gathers one stream."""

    def __init__(self, emit: Emit) -> None:
        self.items: list[Json] = []
        self.response: Json = {}
        self.streamed_text: list[str] = []
        self._emit = emit

    def read(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self._show(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._emit(ThinkingDelta(event["delta"]))
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                self._emit(ThinkingDelta("\n\n"))
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                self._emit(Waiting(f"Writing {event['item']['name']}"))
            case "response.output_item.added" if event["item"]["type"] == "message" and self.streamed_text:
                self._show("\n\n")
            case "response.output_item.done":
                self.items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self.response = event["response"]
            case "response.failed":
                raise reported(event["response"].get("error") or {"code": "server_error"})
            case "error":
                raise reported(event)

    def usage(self) -> Usage:
        counts = self.response.get("usage") or {}
        details = counts.get("input_tokens_details") or {}
        return Usage(
            counts.get("input_tokens") or 0,
            counts.get("output_tokens") or 0,
            details.get("cached_tokens") or 0,
            details.get("cache_write_tokens") or 0,
        )

    def _show(self, text: str) -> None:
        self.streamed_text.append(text)
        self._emit(TextDelta(text))


def _joined(items: list[Json], field: str) -> str:
    messages = [item["content"] for item in items if item["type"] == "message"]
    texts = ("".join(part.get(field) or "" for part in parts) for parts in messages)
    return "\n\n".join(text for text in texts if text.strip())


def _items(message: Message) -> list[Json]:
    if isinstance(message, Reply):
        return message.native["items"] if message.native else _rebuilt(message)
    images = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in message.images]
    if isinstance(message, Prompt):
        return [{"role": "user", "content": [*map(_text, prompt_texts(message)), *images]}]
    text = marked_result_text(message)
    output = [_text(text), *images] if images else text
    return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]


def _rebuilt(reply: Reply) -> list[Json]:
    items: list[Json] = [{"role": "assistant", "content": reply.text}] if reply.text.strip() else []
    for call in reply.calls:
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        items.append({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
    return items


def _text(text: str) -> Json:
    return {"type": "input_text", "text": text}
