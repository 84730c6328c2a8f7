"""OpenAI's Chat Completions API, as served by Gemini, Groq, llama.cpp and any compatible server."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from ipy_agent.core.events import Event, Frontend, Notice, TextDelta, ThinkingDelta, Waiting
from ipy_agent.core.messages import Image, Prompt, Reply, ToolCall, ToolResult, Usage
from ipy_agent.core.model import Profile, Request, ToolSpec
from ipy_agent.providers.client import RemoteModel
from ipy_agent.providers.effort_fallback import EffortFallback
from ipy_agent.providers.errors_and_retries import Failure, ended_early, malformed_call, missing_call, unknown_stop
from ipy_agent.providers.history import HistoryRepair, data_url, marked_result_text, prompt_texts, with_native
from ipy_agent.providers.prices import priced
from ipy_agent.providers.registry import Endpoint
from ipy_agent.providers.text_tools import split_calls
from ipy_agent.providers.tool_json import (
    COMBINERS,
    Json,
    read_call,
    with_object_root,
    with_references_inlined,
    with_unique_ids,
)

CALL_ID = r"\S{1,40}"
MISTRAL_CALL_ID = r"[a-zA-Z0-9]{9}"
MISTRAL_NAMES = r"(mi[sx]|magis|minis|codes|devs|pix)tral"
# Gemini wants a signature on the first call of every reply. It accepts this one for calls that it did not make.
GEMINI_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
PLAIN_SCHEMA_KEYWORDS = set("type description enum required default minimum maximum minItems maxItems".split())
CONTENT_FIELDS = ("content", "tool_calls", "reasoning", "reasoning_content", "refusal")


class ChatCompletions(RemoteModel):
    api = "chat.completions"

    def __init__(self, endpoint: Endpoint, profile: Profile) -> None:
        super().__init__(endpoint, profile)
        self.options: Json = {"stream_options": {"include_usage": True}}  # further fields for every request
        self._dialect = _Dialect(endpoint)
        self._effort = EffortFallback(endpoint, ("max", "high") if endpoint.provider == "compatible" else ("high",))

    def _attempt(self, request: Request, frontend: Frontend) -> Reply:
        return self._effort.attempt(lambda level: self._ask(request, level, frontend), frontend)

    def _ask(self, request: Request, effort: str, frontend: Frontend) -> Reply:
        stream = _ChatStream()
        body = self._dialect.body(request) | self.options | ({"reasoning_effort": effort} if effort else {})
        try:
            self._send(body, stream.read, frontend)
        except Failure as failure:
            if failure.mentions("tool_use_failed"):
                return self._rejected_call(failure, request)
            if failure.mentions("stream_options") and self.options.pop("stream_options", None):
                return self._ask(request, effort, frontend)
            raise
        reply = self._reply(stream, request)
        warn_of_calls_in_text(request, reply, frontend)
        return reply

    def _reply(self, stream: "_ChatStream", request: Request) -> Reply:
        text, usage, reason = "".join(stream.text), stream.usage(), stream.finish_reason
        if usage.cost is None:
            usage = priced(usage, self.endpoint)
        if reason is None or reason == "error":
            raise ended_early()
        if "MALFORMED_FUNCTION_CALL" in reason:  # Gemini could not read its model's call. The next try differs.
            raise malformed_call()
        if stream.refusal or reason.startswith("content_filter"):  # Gemini adds the category after a colon.
            return Reply("".join(stream.refusal), stop="refused", usage=usage)
        if reason in ("length", "model_length"):
            return Reply(text, stop="cut_off", usage=usage)
        if reason not in ("stop", "tool_calls", "eos", "eos_token"):
            raise unknown_stop(reason)
        if reason == "tool_calls" and not stream.calls:
            raise missing_call()
        written = (read_call(call.id, call.name, "".join(call.arguments)) for call in stream.calls)
        reply = Reply(text if text.strip() else "", with_unique_ids(written, request), usage=usage)
        extras = {call.id: part.extra for call, part in zip(reply.calls, stream.calls, strict=True) if part.extra}
        fields = stream.fields_to_echo()
        return with_native(reply, self.endpoint, message=fields, calls=extras) if fields or extras else reply

    def _rejected_call(self, failure: Failure, request: Request) -> Reply:
        """Groq fails the whole request for a call with wrong arguments. As a failed call, it reaches the model."""
        name = re.search(r'"name":\s*"([^"]+)"', str(failure.details.get("failed_generation")))
        call = ToolCall("", name[1] if name else "unnamed", {}, failure.quote(self.endpoint) + ".")
        # The error reports no usage. It counts as free, since an unknown cost would make the total unknown too.
        return Reply(calls=with_unique_ids([call], request), usage=Usage())


def warn_of_calls_in_text(request: Request, reply: Reply, frontend: Frontend) -> None:
    """Warn of a call that came as plain text, as it does from a server whose chat template does not support tools."""
    names = {tool.name for tool in request.tools}
    if not reply.calls and any(call.name in names for call in split_calls(reply.text, names)[1]):
        warning = (
            "The model wrote a tool call that its server did not recognise, so nothing ran. "
            'Try `%config Agent.tool_protocol = "text"`.'
        )
        frontend.show(Notice(warning, "warning"))


class _Dialect:
    """Writes the body of a request, following the extra rules of Gemini, Mistral and DeepSeek."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        model_and_host = f"{endpoint.model_id} {endpoint.host}".lower() if endpoint.provider == "compatible" else ""
        self._gemini = endpoint.provider == "gemini" or "generativelanguage" in model_and_host
        self._mistral = bool(re.search(MISTRAL_NAMES, model_and_host))
        self._deepseek = model_and_host.startswith("deepseek-") or "api.deepseek" in model_and_host

    def body(self, request: Request) -> Json:
        messages = [{"role": "system", "content": request.system}] if request.system.strip() else []
        repair = HistoryRepair(self._endpoint, MISTRAL_CALL_ID if self._mistral else CALL_ID)
        for _, run in groupby(repair.repaired(request.messages), lambda message: isinstance(message, Reply)):
            group = list(run)
            messages += [self._assistant(message) for message in group if isinstance(message, Reply)]
            messages += self._user_side([message for message in group if not isinstance(message, Reply)])
        tools = [self._tool(tool) for tool in request.tools]
        return {"messages": messages, "tools": tools} if tools else {"messages": messages}

    def _tool(self, tool: ToolSpec) -> Json:
        parameters = plain_schema(tool.schema) if self._gemini else with_object_root(tool.schema)
        function: Json = {"name": tool.name, "description": tool.description}
        if "properties" in parameters:
            function["parameters"] = parameters
        return {"type": "function", "function": function}

    def _assistant(self, reply: Reply) -> Json:
        native = reply.native or {}
        message: Json = {"role": "assistant", "content": reply.text, **native.get("message", {})}
        if not reply.calls:
            return message
        message["content"] = reply.text or None
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
                **native.get("calls", {}).get(call.id, {}),
            }
            for call in reply.calls
        ]
        if self._gemini:
            message["tool_calls"][0].setdefault("extra_content", message.get("extra_content", GEMINI_UNSIGNED))
        if self._deepseek:
            message.setdefault("reasoning_content", "")
        return message

    def _user_side(self, group: list[Prompt | ToolResult]) -> list[Json]:
        """The tool results, then one user message, since some servers refuse two in a row.

        A result cannot hold an image, so its images go in the user message.
        """
        messages: list[Json] = []
        parts: list[Json] = []
        for message in group:
            if isinstance(message, Prompt):
                parts += [*map(_text, prompt_texts(message)), *map(_image, message.images)]
                continue
            content = marked_result_text(message)
            messages.append({"role": "tool", "tool_call_id": message.call_id, "content": content})
            if message.images:
                parts += [_text(f"[Image from tool call {message.call_id}]"), *map(_image, message.images)]
        if not parts:
            return messages
        if messages and self._mistral:  # Mistral refuses a user message straight after a result.
            messages.append({"role": "assistant", "content": "I have the results."})
        is_plain = len(parts) == 1 and parts[0]["type"] == "text"
        return [*messages, {"role": "user", "content": parts[0]["text"] if is_plain else parts}]


@dataclass
class _PartialCall:
    """A call that is still arriving."""

    index: int | None
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)  # Gemini's signature, which must be sent back


class _ChatStream:
    """Assembles one reply from its chunks, which differ a little between servers. `read` yields what to show."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.refusal: list[str] = []
        self.calls: list[_PartialCall] = []
        self._finish_reason: str | None = None
        self._ends_with_usage = False
        self._usage: Json = {}
        self._extra_content: Any = None
        self._reasoning_content: list[str] = []
        self._reasoning_details: dict[tuple[object, object], list[Json]] = {}

    def read(self, chunk: Json) -> Iterator[Event]:
        choice = (chunk.get("choices") or [{}])[0]
        delta = choice.get("delta") or choice.get("message") or {}
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        self._usage = chunk.get("usage") or self._usage
        self._ends_with_usage = bool(chunk.get("usage")) and not any(map(delta.get, CONTENT_FIELDS))
        yield from self._read_reasoning(delta)
        yield from self._read_content(delta.get("content") or "")
        self.refusal += filter(None, [delta.get("refusal")])
        for fragment in delta.get("tool_calls") or []:
            yield from self._read_call(fragment)

    @property
    def finish_reason(self) -> str | None:
        """Some servers give no reason. Their reply is complete if its last chunk holds only the usage."""
        return self._finish_reason or ("stop" if self._ends_with_usage else None)

    def usage(self) -> Usage:
        """The token counts. The cost is the provider's own figure, or None."""
        counts, details = self._usage, self._usage.get("prompt_tokens_details") or {}
        sent = counts.get("prompt_tokens") or 0
        # Gemini counts its thinking in `total_tokens`, but not in `completion_tokens`.
        written = max(counts.get("completion_tokens") or 0, (counts.get("total_tokens") or 0) - sent)
        cost = counts["cost"] if isinstance(counts.get("cost"), int | float) else None
        return Usage(sent, written, details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0, cost)

    def fields_to_echo(self) -> Json:
        """What the provider wants back on this message in later requests."""
        fields = {
            "extra_content": self._extra_content,
            "reasoning_content": "".join(self._reasoning_content) if self.calls else "",
            "reasoning_details": [_merged(fragments) for fragments in self._reasoning_details.values()],
        }
        return {name: value for name, value in fields.items() if value}

    def _read_reasoning(self, delta: Json) -> Iterator[Event]:
        if thought := delta.get("reasoning") or delta.get("reasoning_content"):
            yield ThinkingDelta(thought)
        self._reasoning_content += filter(None, [delta.get("reasoning_content")])
        self._extra_content = delta.get("extra_content") or self._extra_content
        for detail in delta.get("reasoning_details") or []:
            self._reasoning_details.setdefault((detail.get("index"), detail.get("type")), []).append(detail)

    def _read_content(self, content: str | list[Json]) -> Iterator[Event]:
        parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
        for part in parts:
            for thought in part.get("thinking") or []:
                yield ThinkingDelta(thought.get("text", ""))
            if text := part.get("text"):
                self.text.append(text)
                yield TextDelta(text)

    def _read_call(self, fragment: Json) -> Iterator[Event]:
        function = fragment.get("function") or {}
        index, call_id, name = fragment.get("index"), fragment.get("id") or "", function.get("name") or ""
        call = next((call for call in reversed(self.calls) if index in (None, call.index)), None)
        # With no index, or the same one on every call, only a new id or name marks the next call.
        if call is None or (name and call.name and (call_id != call.id if call_id else index is None)):
            call = _PartialCall(index)
            self.calls.append(call)
        if name and not call.name:
            yield Waiting(f"Writing {name}")
        call.id, call.name = call.id or call_id, call.name or name
        arguments = function.get("arguments") or ""
        call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        if fragment.get("extra_content"):
            call.extra = {"extra_content": fragment["extra_content"]}


def _merged(fragments: list[Json]) -> Json:
    """One of OpenRouter's `reasoning_details`, put together from its fragments."""
    merged = {name: value for fragment in fragments for name, value in fragment.items() if value not in (None, "")}
    for name in {"text", "summary"} & set(merged):
        merged[name] = "".join(fragment.get(name) or "" for fragment in fragments)
    return merged


def plain_schema(schema: Json) -> Json:
    """A tool's schema with no references, and only the keywords that Gemini and Ollama take."""
    root = with_object_root(schema)
    return _simplified(with_references_inlined(root, root))


def _simplified(schema: Any) -> Json:
    if not isinstance(schema, dict):
        return {}
    simple = {key: value for key, value in schema.items() if key in PLAIN_SCHEMA_KEYWORDS}
    if "const" in schema:
        simple["enum"] = [schema["const"]]
    if schema.get("properties"):  # Gemini refuses an empty `properties`.
        simple["properties"] = {name: _simplified(child) for name, child in schema["properties"].items()}
    if schema.get("type") == "array":
        simple["items"] = _simplified(schema.get("items"))
    if branches := [_simplified(branch) for combiner in COMBINERS for branch in schema.get(combiner, [])]:
        simple["anyOf"] = branches
    return simple


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": data_url(image)}}
