"""Chat Completions: Gemini, Groq, Ollama, the local model and any compatible server."""

import re
from collections.abc import Callable

from ipy_agent.core.events import Notice
from ipy_agent.core.messages import Reply, ToolCall, Usage
from ipy_agent.core.model import Request
from ipy_agent.providers.calls import read_call, with_unique_ids
from ipy_agent.providers.chat_answer import ChatAnswer
from ipy_agent.providers.chat_request import ChatFormat
from ipy_agent.providers.connection import Endpoint
from ipy_agent.providers.failure import Failure, ended_early, unknown_stop
from ipy_agent.providers.prices import priced
from ipy_agent.providers.remote import Emit
from ipy_agent.providers.replay import sealed
from ipy_agent.providers.text_calls import split_calls
from ipy_agent.providers.transport import Json, Transport

# Text takes about four characters a token. At twice that, some of it cannot have been read.
IMPLAUSIBLE_CHARACTERS_PER_TOKEN = 8
SMALLEST_OLLAMA_CONTEXT = 2048


class ChatCompletions:
    """`extra_body` gives further fields for each request."""

    def __init__(self, endpoint: Endpoint, extra_body: Callable[[Request], Json] | None = None) -> None:
        self.endpoint = endpoint
        self._extra_body = extra_body
        self._format = ChatFormat(self.endpoint)
        self._transport = Transport(self.endpoint, "chat.completions")
        self._options: Json = {"stream_options": {"include_usage": True}}
        self._watch_for_truncation = endpoint.provider == "ollama"

    async def stream(self, request: Request, emit: Emit) -> Reply:
        body = self._format.body(request) | self._options | (self._extra_body(request) if self._extra_body else {})
        answer = ChatAnswer(emit)
        try:
            await self._transport.send(body, answer.read)
        except Failure as failure:
            if failure.mentions("tool_use_failed"):
                return self._rejected_call(failure, request)
            if self._options and failure.mentions("stream_options"):
                self._options = {}
                return await self.stream(request, emit)
            raise
        reply = self._reply(answer, request)
        self._warn_if_truncated(request, reply.usage, emit)
        _warn_of_unread_calls(request, reply, emit)
        return reply

    async def close(self) -> None:
        await self._transport.close()

    def _reply(self, answer: ChatAnswer, request: Request) -> Reply:
        text, usage, reason = "".join(answer.text), answer.usage(), answer.finish_reason
        if usage.cost is None:
            usage = priced(usage, self.endpoint)
        if reason in (None, "error"):
            raise ended_early()
        if answer.refusal or reason == "content_filter":
            return Reply("".join(answer.refusal), stop="refused", usage=usage)
        if reason in ("length", "model_length"):
            return Reply(text, stop="cut_off", usage=usage)
        if reason not in ("stop", "tool_calls", "eos"):
            raise unknown_stop(reason)
        if reason == "tool_calls" and not answer.drafts:
            raise Failure("broken", "the reply announced a call and held none")
        written = (read_call(draft.id, draft.name, "".join(draft.arguments)) for draft in answer.drafts)
        reply = Reply(text if text.strip() else "", with_unique_ids(written, request), usage=usage)
        extras = {call.id: draft.extra for call, draft in zip(reply.calls, answer.drafts, strict=True) if draft.extra}
        fields = answer.fields_to_echo()
        return sealed(reply, self.endpoint, message=fields, calls=extras) if fields or extras else reply

    def _rejected_call(self, failure: Failure, request: Request) -> Reply:
        """Groq checks arguments itself and fails the request. Through this call, the model hears why."""
        name = re.search(r'"name":\s*"([^"]+)"', str(failure.details.get("failed_generation")))
        call = ToolCall("", name[1] if name else "unnamed", {}, failure.quote(self.endpoint.api_key) + ".")
        # No usage comes with the error. Calling the cost unknown would hide that of the whole conversation.
        return Reply(calls=with_unique_ids([call], request), usage=Usage())

    def _warn_if_truncated(self, request: Request, usage: Usage, emit: Emit) -> None:
        """Ollama drops the oldest messages without a word when its context is full."""
        if not self._watch_for_truncation or not usage.input_tokens:
            return
        characters = len(request.system) + sum(len(message.text) for message in request.messages)
        if characters > IMPLAUSIBLE_CHARACTERS_PER_TOKEN * max(usage.input_tokens, SMALLEST_OLLAMA_CONTEXT):
            self._watch_for_truncation = False
            warning = (
                f"Ollama read only {usage.input_tokens:,} tokens, so it seems to be dropping part of the "
                "conversation. Restart it with OLLAMA_CONTEXT_LENGTH=64000 or more."
            )
            emit(Notice(warning, "warning"))


def _warn_of_unread_calls(request: Request, reply: Reply, emit: Emit) -> None:
    """A server whose chat template knows nothing of tools passes a call on as the answer."""
    names = {tool.name for tool in request.tools}
    if not reply.calls and any(call.name in names for call in split_calls(reply.text, names)[1]):
        warning = (
            "The model wrote a tool call that its server did not recognise, so nothing ran. "
            'Try `%config Agent.tool_protocol = "text"`.'
        )
        emit(Notice(warning, "warning"))
