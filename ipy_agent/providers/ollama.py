"""Ollama's own chat API. Unlike its copy of OpenAI's, this one can set the window and forbid dropping messages."""

import json
from collections.abc import Callable, Iterator
from itertools import groupby

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Event, Frontend, Notice, TextDelta, ThinkingDelta
from ipy_agent.core.messages import Message, Prompt, Reply, ToolResult, Usage
from ipy_agent.core.model import Profile, Request, ToolSpec
from ipy_agent.providers.client import CONNECT_SECONDS, SILENCE_SECONDS, Client, RemoteModel
from ipy_agent.providers.effort_fallback import EffortFallback
from ipy_agent.providers.errors_and_retries import Failure, ended_early, from_error_body, malformed_call, unknown_stop
from ipy_agent.providers.history import HistoryRepair, Omissions, marked_result_text, prompt_texts, with_native
from ipy_agent.providers.openai_chat import CALL_ID, plain_schema, warn_of_calls_in_text
from ipy_agent.providers.prices import priced
from ipy_agent.providers.registry import Endpoint, is_loopback
from ipy_agent.providers.served_models import OllamaModel, ollama_url
from ipy_agent.providers.tool_json import Json, read_call, with_unique_ids

OUT_OF_MEMORY = r"more system memory|out of memory|(failed|unable) to allocate|cannot be allocated"
SMALLEST_WINDOW = 8192


class OllamaChat(RemoteModel):
    api = "chat"

    def __init__(self, endpoint: Endpoint, profile: Profile, model: OllamaModel) -> None:
        super().__init__(endpoint, profile)
        self._omissions = Omissions(endpoint, has_vision="vision" in model.capabilities)
        self._effort = EffortFallback(endpoint, ("max", "high"))
        self._thinks, self._window = "thinking" in model.capabilities, model.window

    def _new_client(self) -> Client:
        return _OllamaClient(self.endpoint, self.api)

    def _attempt(self, request: Request, frontend: Frontend) -> Reply:
        try:
            return self._effort.attempt(lambda level: self._ask(request, level, frontend), frontend)
        except Failure as failure:
            if failure.mentions("error parsing tool call"):
                raise malformed_call() from None
            if not failure.mentions(OUT_OF_MEMORY):
                raise
            if self._window <= SMALLEST_WINDOW:
                raise AgentError(
                    f"Ollama has too little memory for {self.endpoint.model_id} ({failure.quote(self.endpoint)}). "
                    "Free some, or choose a smaller model with `%agent /model`."
                ) from None
        self._window = max(self._window // 2, SMALLEST_WINDOW)
        frontend.show(Notice(f"Ollama is short of memory. Trying a window of {self._window:,} tokens.", "warning"))
        return self._attempt(request, frontend)

    def _ask(self, request: Request, effort: str, frontend: Frontend) -> Reply:
        # `truncate` would drop the oldest messages before the reply, and `shift` the oldest tokens during it.
        body: Json = {"options": {"num_ctx": self._window}, "truncate": False, "shift": False}
        body["messages"] = self._messages(request)
        if request.tools:
            body["tools"] = [_tool(tool) for tool in request.tools]
        if effort and self._thinks:
            body["think"] = effort
        stream = _OllamaStream()
        self._send(body, stream.read, frontend)
        reply = self._reply(stream, request)
        warn_of_calls_in_text(request, reply, frontend)
        return reply

    def _messages(self, request: Request) -> list[Json]:
        messages: list[Json] = [{"role": "system", "content": request.system}] if request.system.strip() else []
        history = list(HistoryRepair(self.endpoint, CALL_ID).repaired(request.messages))
        names = {call.id: call.name for message in history if isinstance(message, Reply) for call in message.calls}
        for is_reply, group in groupby(history, lambda message: isinstance(message, Reply)):
            run = list(group)
            messages += [_assistant(m) for m in run if isinstance(m, Reply)] if is_reply else _user_side(run, names)
        return messages

    def _reply(self, stream: "_OllamaStream", request: Request) -> Reply:
        if not stream.last:
            raise ended_early()
        counts = Usage(stream.last.get("prompt_eval_count") or 0, stream.last.get("eval_count") or 0)
        text, usage, reason = "".join(stream.text), priced(counts, self.endpoint), stream.last.get("done_reason")
        if reason == "length":
            return Reply(text, stop="cut_off", usage=usage)
        if reason != "stop":
            raise unknown_stop(reason) if reason else ended_early()
        written = (
            read_call(call.get("id") or "", call["function"]["name"], json.dumps(call["function"].get("arguments")))
            for call in stream.calls
        )
        reply = Reply(text if text.strip() else "", with_unique_ids(written, request), usage=usage)
        thinking = "".join(stream.thinking)
        return with_native(reply, self.endpoint, thinking=thinking) if thinking and reply.calls else reply


class _OllamaStream:
    """Assembles one reply from its lines. `read` yields what to show meanwhile."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.thinking: list[str] = []
        self.calls: list[Json] = []
        self.last: Json = {}

    def read(self, line: Json) -> Iterator[Event]:
        if line.get("error"):
            raise from_error_body(line, line.get("status") or 0)
        message = line.get("message") or {}
        if thought := message.get("thinking"):
            self.thinking.append(thought)
            yield ThinkingDelta(thought)
        if text := message.get("content"):
            self.text.append(text)
            yield TextDelta(text)
        self.calls += message.get("tool_calls") or []
        if line.get("done"):
            self.last = line


class _OllamaClient(Client):
    """Ollama streams lines of JSON, which neither SDK reads. This uses the HTTP library that comes with them."""

    async def _exchange(self, content: bytes, headers: Json, on_event: Callable[[Json], None]) -> None:
        import httpx2

        url, key = ollama_url(self._endpoint, self._api), self._endpoint.key.value
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        timeout = httpx2.Timeout(self._endpoint.silence_seconds or SILENCE_SECONDS, connect=CONNECT_SECONDS)
        async with (
            httpx2.AsyncClient(timeout=timeout, trust_env=not is_loopback(url)) as http,
            http.stream("POST", url, content=content, headers=headers) as response,
        ):
            if not response.is_success:
                await response.aread()
                is_json = "json" in response.headers.get("content-type", "")
                body = response.json() if is_json else response.text
                raise from_error_body(body, response.status_code, response.headers)
            pending = b""
            async for data in response.aiter_bytes():  # `aiter_lines` would also split at U+0085 within a string.
                *lines, pending = (pending + data).split(b"\n")
                for line in filter(bytes.strip, lines):
                    on_event(json.loads(line))
            if pending.strip():
                on_event(json.loads(pending))


def _tool(tool: ToolSpec) -> Json:
    """The tool with a plain schema. Ollama drops `$ref` and most keywords, which would leave arguments untyped."""
    parameters: Json = {"properties": {}} | plain_schema(tool.schema)
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _assistant(reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.native:
        message["thinking"] = reply.native["thinking"]
    if reply.calls:
        message["tool_calls"] = [
            {"id": call.id, "function": {"index": index, "name": call.name, "arguments": call.arguments}}
            for index, call in enumerate(reply.calls)
        ]
    return message


def _user_side(run: list[Message], names: dict[str, str]) -> list[Json]:
    """The tool results, then one user message. That holds the results' images too, as not every template shows them."""
    messages: list[Json] = []
    texts: list[str] = []
    images: list[str] = []
    for message in run:
        if isinstance(message, Prompt):
            texts += prompt_texts(message)
            images += [image.base64 for image in message.images]
        elif isinstance(message, ToolResult):
            call = {"tool_call_id": message.call_id, "tool_name": names.get(message.call_id, "")}
            messages.append({"role": "tool", "content": marked_result_text(message), **call})
            texts += [f"[Image from tool call {message.call_id}]" for _ in message.images]
            images += [image.base64 for image in message.images]
    if texts or images:
        messages.append({"role": "user", "content": "\n\n".join(texts), "images": images})
    return messages
