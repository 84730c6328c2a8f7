"""Anthropic's Messages API."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator

from ipy_agent.core.events import Event, Frontend, TextDelta, ThinkingDelta, Waiting
from ipy_agent.core.messages import Image, Message, Prompt, Reply, ToolResult, Usage
from ipy_agent.core.model import Profile, Request
from ipy_agent.providers.client import BETAS, RemoteModel, encoded
from ipy_agent.providers.errors_and_retries import Failure, ended_early, missing_call, unknown_stop
from ipy_agent.providers.history import HistoryRepair, prompt_texts, result_text, with_native
from ipy_agent.providers.prices import priced
from ipy_agent.providers.registry import Endpoint
from ipy_agent.providers.tool_json import Json, read_call, with_object_root, with_unique_ids

CALL_ID = r"[a-zA-Z0-9_-]{1,64}"
ADAPTIVE_THINKING_SINCE = (4, 6)
MAX_TOKENS_SINCE = {(4, 5): 64_000, (4, 0): 32_000, (0, 0): 8192}
# These models write their notes between calls as thinking blocks, which only this beta tells apart from reasoning.
# It hides the reasoning, so it is not asked of other models, whose notes are text already.
NOTES_BETA = "thinking-display-updates-2026-08-18"
NOTES_AS_THINKING = {
    "opus": [(5, 5)],
    "sonnet": [(5, 5)],
    "fable": [(5, 0), (5, 1), (5, 2)],
    "mythos": [(5, 1), (5, 2)],
}
THINKING_BLOCKS = ("thinking", "redacted_thinking")


class AnthropicMessages(RemoteModel):
    api = "messages"

    def __init__(self, endpoint: Endpoint, profile: Profile, cache_ttl: str) -> None:
        super().__init__(endpoint, profile)
        self._cache_ttl = cache_ttl
        self._history: _EncodedHistory | None = None
        self._family, self._version = _family_and_version(endpoint.model_id)
        self._has_notes = self._version in NOTES_AS_THINKING.get(self._family, [])

    def _attempt(self, request: Request, frontend: Frontend) -> Reply:
        history, self._history = self._history, None  # If encoding is interrupted, the history is not kept.
        if history is None or not history.is_start_of(request):
            history = _EncodedHistory(request, self.endpoint)
        history.extend_to(request)
        self._history = history
        notes = self._has_notes and bool(request.tools)
        stream, headers = _MessagesStream(notes), {BETAS: NOTES_BETA} if notes else {}
        try:
            self._send(self._body(request, history, notes), stream.read, frontend, headers)
        except Failure as failure:
            if not (notes and failure.status == 400 and failure.mentions(r"\bdisplay\b|anthropic.beta|beta flag")):
                raise
            self._has_notes = False  # A gateway may drop the beta's header, and the beta may end.
            return self._attempt(request, frontend)
        return self._reply(stream, request, history.fingerprint)

    def _body(self, request: Request, history: "_EncodedHistory", notes: bool) -> Json:
        cache = {"type": "ephemeral"} | ({"ttl": "1h"} if self._cache_ttl == "1h" else {})
        max_tokens = next(cap for since, cap in MAX_TOKENS_SINCE.items() if self._version >= since)
        body: Json = {"max_tokens": max_tokens}
        if request.system.strip():
            # This cache breakpoint keeps the tools and the system prompt cached when history is rewritten.
            body["system"] = [_text(request.system) | {"cache_control": cache}]
        if self._version >= ADAPTIVE_THINKING_SINCE:
            body["thinking"] = {"type": "adaptive", "display": "updates" if notes else "summarized"}
        if effort := self._effort():
            body["output_config"] = {"effort": effort}
        if request.tools:
            body["tools"] = history.tools
        return body | {"messages": history.messages(cache)}

    def _effort(self) -> str:
        """The `effort` setting as the model takes it. Before 4.6 only Opus 4.5 has one, and it lacks "max"."""
        effort = self.endpoint.effort
        if (self._family, self._version) == ("opus", (4, 5)):
            return "high" if effort == "max" else effort
        return effort if self._version >= ADAPTIVE_THINKING_SINCE else ""

    def _reply(self, stream: "_MessagesStream", request: Request, prefix: str) -> Reply:
        blocks = stream.blocks()
        text = stream.text()
        usage = priced(stream.usage(), self.endpoint, self._cache_ttl)
        match stream.stop.get("stop_reason"):
            case None:
                raise ended_early()
            case "max_tokens" | "model_context_window_exceeded":
                return Reply(text, stop="cut_off", usage=usage)
            case "refusal":
                details = stream.stop.get("stop_details") or {}
                category = f"Category: {details['category']}." if details.get("category") else ""
                return Reply(f"{category} {details.get('explanation') or ''}".strip(), stop="refused", usage=usage)
            case reason if reason not in ("end_turn", "stop_sequence", "tool_use"):
                raise unknown_stop(reason)
        uses = [block for block in blocks if block["type"] == "tool_use"]
        if stream.stop["stop_reason"] == "tool_use" and not uses:
            raise missing_call()
        calls = with_unique_ids((read_call(use["id"], use["name"], use["input"]) for use in uses), request)
        for use, call in zip(uses, calls, strict=True):
            use.update(id=call.id, input=call.arguments)
        reply = Reply(text, calls, usage=usage)
        if (text or calls) and any(block["type"] in THINKING_BLOCKS for block in blocks):
            return with_native(reply, self.endpoint, prefix=prefix, blocks=blocks)
        return reply


class _EncodedHistory:
    """The conversation as Anthropic's JSON. It is kept between requests, so that each message is encoded once.

    The signature of a thinking block covers the system prompt, the tools and all earlier messages, and the API refuses
    the block if any of them has changed. So each reply records the `fingerprint` of what came before it, and its
    thinking is sent back only while that still matches.
    """

    def __init__(self, request: Request, endpoint: Endpoint) -> None:
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": with_object_root(tool.schema)}
            for tool in request.tools
        ]
        self.tools = encoded(tools)
        self._messages: list[bytes] = []
        self._last_message: Json = {}
        self._system_and_tools = request.system, tuple(request.tools)
        self._originals: list[Message] = []
        self._repair = HistoryRepair(endpoint, CALL_ID)
        self._hash = hashlib.sha256(json.dumps([request.system, tools or None]).encode())

    def messages(self, cache: Json) -> bytes:
        """The messages, with a cache breakpoint on the last block. Bedrock may refuse one on the whole request."""
        *blocks, last = self._last_message["content"]
        marked = self._last_message | {"content": [*blocks, last | {"cache_control": cache}]}
        return b"[%b]" % b",".join([*self._messages[:-1], encoded(marked)])

    @property
    def fingerprint(self) -> str:
        return self._hash.hexdigest()

    def is_start_of(self, request: Request) -> bool:
        same_setup = self._system_and_tools == (request.system, tuple(request.tools))
        return same_setup and self._originals == list(request.messages[: len(self._originals)])

    def extend_to(self, request: Request) -> None:
        added = request.messages[len(self._originals) :]
        self._originals += added
        for message in self._repair.repaired(added):
            if not isinstance(message, Reply):
                self._add("user", _user_blocks(message))
            elif message.native and message.native["prefix"] == self.fingerprint:
                self._add("assistant", message.native["blocks"])
            else:
                self._add("assistant", _assistant_blocks(message))

    def _add(self, role: str, blocks: list[Json]) -> None:
        self._hash.update(json.dumps([role, blocks], sort_keys=True).encode())
        if self._last_message.get("role") == role:  # Roles must alternate, so the two become one message.
            blocks = self._last_message["content"] + blocks
            self._messages.pop()
        self._last_message = {"role": role, "content": blocks}
        self._messages.append(encoded(self._last_message))


class _MessagesStream:
    """Assembles one reply from its events. `read` yields what to show meanwhile."""

    def __init__(self, notes: bool) -> None:
        """With `notes`, the text of a thinking block is a note for the user, and not reasoning."""
        self.stop: Json = {}
        self._notes = notes
        self._last_shown: int | None = None  # the index of the block whose text was shown last
        self._usage: Json = {}
        self._starts: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)

    def read(self, event: Json) -> Iterator[Event]:
        match event.get("type"):
            case "message_start":
                self._count(event["message"])
            case "content_block_start":
                yield from self._start(event["index"], event["content_block"])
            case "content_block_delta":
                yield from self._add(event["index"], event["delta"])
            case "message_delta":
                self.stop |= event["delta"]
                self._count(event)

    def blocks(self) -> list[Json]:
        """The blocks that may be sent back. A call's `input` is still the text that the model wrote."""
        blocks = []
        for index, start in self._starts.items():
            match start["type"]:
                case "text" if (text := self._joined(index, "text")).strip():
                    blocks.append(_text(text))
                case "thinking":
                    fields = {name: self._joined(index, name) for name in ("thinking", "signature")}
                    blocks.append({"type": "thinking", **fields})
                case "redacted_thinking":
                    blocks.append(start)
                case "tool_use":
                    written = self._joined(index, "partial_json") or json.dumps(start.get("input"))
                    blocks.append({"type": "tool_use", "id": start["id"], "name": start["name"], "input": written})
        return blocks

    def text(self) -> str:
        """The reply's text. Notes count only before a call, since a reply that was cut off may end in a stock one."""
        with_notes = self._notes and self.stop.get("stop_reason") == "tool_use"
        names = ("text", "thinking") if with_notes else ("text",)
        texts = (self._joined(index, name) for index in self._starts for name in names)
        return "\n\n".join(text for text in texts if text.strip())

    def usage(self) -> Usage:
        # The top-level counts leave out any extra pass that the server made, such as for a summary.
        passes = self._usage.get("iterations") or [self._usage]
        fresh, output, read, written = (
            sum(counts.get(f"{name}_tokens") or 0 for counts in passes)
            for name in ("input", "output", "cache_read_input", "cache_creation_input")
        )
        return Usage(fresh + read + written, output, read, written)

    def _start(self, index: int, block: Json) -> Iterator[Event]:
        if block["type"] == "tool_use":
            yield Waiting(f"Writing {block['name']}")
        self._starts[index] = block
        yield from self._add(index, block)

    def _add(self, index: int, delta: Json) -> Iterator[Event]:
        for name in ("text", "thinking", "signature", "partial_json"):
            if piece := delta.get(name):
                self._pieces[index, name].append(piece)
        thinking = delta.get("thinking")
        if thinking and not self._notes:
            yield ThinkingDelta(thinking)
        elif text := thinking or delta.get("text"):
            yield TextDelta(text if self._last_shown in (None, index) else f"\n\n{text}")
            self._last_shown = index

    def _count(self, holder: Json) -> None:
        self._usage |= {name: value for name, value in (holder.get("usage") or {}).items() if value is not None}

    def _joined(self, index: int, name: str) -> str:
        return "".join(self._pieces[index, name])


def _user_blocks(message: Prompt | ToolResult) -> list[Json]:
    images = [_image(image) for image in message.images]
    if isinstance(message, Prompt):
        return images + [_text(text) for text in prompt_texts(message)]
    result = {"type": "tool_result", "tool_use_id": message.call_id}
    return [{**result, "content": [_text(result_text(message)), *images], "is_error": message.status != "ok"}]


def _assistant_blocks(reply: Reply) -> list[Json]:
    uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in reply.calls]
    return [_text(reply.text), *uses] if reply.text.strip() else uses


def _image(image: Image) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _family_and_version(model_id: str) -> tuple[str, tuple[int, int]]:
    """("opus", (5, 6)) for claude-opus-5-6. A name that does not say, such as a gateway's alias, counts as 4.0."""
    match = re.search(r"claude-(?:([a-z]+)-)?(\d+)(?:[-.](\d{1,2})(?!\d))?", model_id)
    return (match[1] or "", (int(match[2]), int(match[3] or 0))) if match else ("", (4, 0))
