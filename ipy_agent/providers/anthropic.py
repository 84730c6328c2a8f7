"""Anthropic's Messages API."""

import json
import re
from collections import defaultdict

from ipy_agent.core.events import TextDelta, ThinkingDelta, Waiting
from ipy_agent.core.messages import Reply, Usage
from ipy_agent.core.model import Request
from ipy_agent.providers.anthropic_history import EncodedHistory, text_block
from ipy_agent.providers.calls import read_call, with_unique_ids
from ipy_agent.providers.connection import Endpoint
from ipy_agent.providers.failure import Failure, ended_early, unknown_stop
from ipy_agent.providers.prices import priced
from ipy_agent.providers.remote import Emit
from ipy_agent.providers.replay import sealed
from ipy_agent.providers.transport import Json, Transport

ADAPTIVE_THINKING_SINCE = (4, 6)
MAX_TOKENS_SINCE = {(4, 5): 64_000, (4, 0): 32_000, (0, 0): 8192}
THINKING_BLOCKS = ("thinking", "redacted_thinking")


class Messages:
    def __init__(self, endpoint: Endpoint, cache_ttl: str = "5m") -> None:
        self.endpoint = endpoint
        self._cache_ttl = cache_ttl
        self._version = _version(endpoint.model_id)
        self._transport = Transport(endpoint, "messages")
        self._history: EncodedHistory | None = None

    async def stream(self, request: Request, emit: Emit) -> Reply:
        history = self._history_of(request)
        body = self._settings(request) | ({"tools": history.tools} if request.tools else {})
        answer, prefix = _Answer(emit), history.fingerprint
        await self._transport.send(body | {"messages": history.messages}, answer.read)
        return self._reply(answer, request, prefix)

    async def close(self) -> None:
        await self._transport.close()

    def _settings(self, request: Request) -> Json:
        cache = {"type": "ephemeral"} | ({"ttl": "1h"} if self._cache_ttl == "1h" else {})
        max_tokens = next(cap for since, cap in MAX_TOKENS_SINCE.items() if self._version >= since)
        body: Json = {"max_tokens": max_tokens, "cache_control": cache}
        if request.system.strip():
            # A breakpoint of its own keeps the tools and the system prompt cached when history is rewritten.
            body["system"] = [text_block(request.system) | {"cache_control": cache}]
        if self._version >= ADAPTIVE_THINKING_SINCE:
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
        return body

    def _history_of(self, request: Request) -> EncodedHistory:
        history, self._history = self._history, None  # One that fails half way is not kept.
        if history is None or not history.leads_to(request):
            history = EncodedHistory(request, self.endpoint)
        history.extend_to(request)
        self._history = history
        return history

    def _reply(self, answer: "_Answer", request: Request, prefix: str) -> Reply:
        blocks = answer.blocks()
        text = "\n\n".join(block["text"] for block in blocks if block["type"] == "text")
        usage = priced(answer.usage(), self.endpoint, self._cache_ttl)
        match answer.stop.get("stop_reason"):
            case None:
                raise ended_early()
            case "max_tokens" | "model_context_window_exceeded":
                return Reply(text, stop="cut_off", usage=usage)
            case "refusal":
                explanation = (answer.stop.get("stop_details") or {}).get("explanation")
                return Reply(explanation or "", stop="refused", usage=usage)
            case reason if reason not in ("end_turn", "stop_sequence", "tool_use"):
                raise unknown_stop(reason)
        uses = [block for block in blocks if block["type"] == "tool_use"]
        if answer.stop["stop_reason"] == "tool_use" and not uses:
            raise Failure("broken", "the reply announced a call and held none")
        calls = with_unique_ids((read_call(use["id"], use["name"], use["input"]) for use in uses), request)
        for use, call in zip(uses, calls, strict=True):
            use.update(id=call.id, input=call.arguments)
        reply = Reply(text, calls, usage=usage)
        if (text or calls) and any(block["type"] in THINKING_BLOCKS for block in blocks):
            return sealed(reply, self.endpoint, prefix=prefix, blocks=blocks)
        return reply


class _Answer:
    """Gathers one stream."""

    def __init__(self, emit: Emit) -> None:
        self.stop: Json = {}
        self._emit = emit
        self._usage: Json = {}
        self._starts: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)

    def read(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "content_block_delta":
                self._add(event["index"], event["delta"])
            case "message_delta":
                self.stop |= event["delta"]
                self._count(event)

    def blocks(self) -> list[Json]:
        """The blocks that may be sent back. A call's `input` is still the text that the model wrote."""
        blocks = []
        for index, start in self._starts.items():
            match start["type"]:
                case "text" if (text := self._joined(index, "text")).strip():
                    blocks.append(text_block(text))
                case "thinking":
                    fields = {name: self._joined(index, name) for name in ("thinking", "signature")}
                    blocks.append({"type": "thinking", **fields})
                case "redacted_thinking":
                    blocks.append(start)
                case "tool_use":
                    written = self._joined(index, "partial_json") or json.dumps(start.get("input"))
                    blocks.append({"type": "tool_use", "id": start["id"], "name": start["name"], "input": written})
        return blocks

    def usage(self) -> Usage:
        # The top level leaves out any pass that the server added, such as a summary.
        passes = self._usage.get("iterations") or [self._usage]
        fresh, output, read, written = (
            sum(counts.get(f"{name}_tokens") or 0 for counts in passes)
            for name in ("input", "output", "cache_read_input", "cache_creation_input")
        )
        return Usage(fresh + read + written, output, read, written)

    def _start(self, index: int, block: Json) -> None:
        if block["type"] == "tool_use":
            self._emit(Waiting(f"Writing {block['name']}"))
        elif block["type"] == "text" and any(start["type"] == "text" for start in self._starts.values()):
            self._emit(TextDelta("\n\n"))
        self._starts[index] = block
        self._add(index, block)

    def _add(self, index: int, delta: Json) -> None:
        for name in ("text", "thinking", "signature", "partial_json"):
            if piece := delta.get(name):
                self._pieces[index, name].append(piece)
        if text := delta.get("text"):
            self._emit(TextDelta(text))
        if thinking := delta.get("thinking"):
            self._emit(ThinkingDelta(thinking))

    def _count(self, holder: Json) -> None:
        self._usage |= {name: value for name, value in (holder.get("usage") or {}).items() if value is not None}

    def _joined(self, index: int, name: str) -> str:
        return "".join(self._pieces[index, name])


def _version(model_id: str) -> tuple[int, int]:
    """(5, 6) for claude-opus-5-6. A name that does not say, such as a gateway's alias, counts as 4.0."""
    match = re.search(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d{1,2})(?!\d))?", model_id)
    return (int(match[1]), int(match[2] or 0)) if match else (4, 0)
