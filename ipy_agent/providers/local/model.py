"""The local model as a `Model`: started on first use, and again if it has died."""

from importlib.util import find_spec
from typing import Any

from ipy_agent.core.errors import AgentError, install_hint
from ipy_agent.core.events import Frontend, Notice, Waiting
from ipy_agent.core.messages import Reply
from ipy_agent.core.model import Model, Profile, Request
from ipy_agent.providers.connection import Endpoint
from ipy_agent.providers.local import steps
from ipy_agent.providers.local.child import Child
from ipy_agent.providers.local.made_up import checked_step
from ipy_agent.providers.local.source import DEFAULT_REPOSITORY, parse_source
from ipy_agent.providers.local.step_stream import StepStream

REQUIRED_MODULES = ("xllamacpp", "gguf", "huggingface_hub", "openai")
CONTEXT_WINDOW = 8192
MAX_REPLY_TOKENS = 1024
LOAD_SECONDS = 600
SILENCE_SECONDS = 1200  # a slow CPU reads a full context for ten minutes before the first word


def is_installed() -> bool:
    return all(find_spec(name) for name in REQUIRED_MODULES)


class LocalModel:
    """`source` is empty for the default model, or else a GGUF file's path or a hub id."""

    def __init__(self, source: str) -> None:
        self.profile = Profile(
            name=f"local:{source}" if source else "local",
            destination=f"{source or DEFAULT_REPOSITORY} runs locally, so your data stays on this machine.",
            context_window=CONTEXT_WINDOW,
            small=True,
        )
        self._source = parse_source(source)
        self._server: Child | None = None
        self._chat: Model | None = None
        self._response_format: dict[str, Any] = {}

    def reply(self, request: Request, frontend: Frontend) -> Reply:
        chat = self._running_chat(frontend)
        try:
            return self._ask(chat, request, frontend)
        except AgentError:
            if self._server and not self._server.is_running:
                raise AgentError(
                    "The local model stopped while it was answering, perhaps for lack of memory. "
                    "Ask again to restart it."
                ) from None
            raise

    def close(self) -> None:
        for part in (self._server, self._chat):
            if part:
                part.close()
        self._server = self._chat = None

    def _ask(self, chat: Model, request: Request, frontend: Frontend) -> Reply:
        if not request.tools:
            self._response_format = {"type": "text"}
            return chat.reply(steps.as_chat(request), frontend)

        def take_step(sent: Request, may_answer: bool) -> Reply:
            # Steered by the turn itself: an objection that was added to it is no new prompt.
            schema = {"name": "step", "schema": steps.step_schema(request, may_answer=may_answer)}
            self._response_format = {"type": "json_schema", "json_schema": schema}
            return steps.as_reply(chat.reply(steps.as_chat(sent), StepStream(frontend)))

        return checked_step(take_step, request, frontend)

    def _running_chat(self, frontend: Frontend) -> Model:
        if self._chat and self._server:
            if self._server.is_running:
                return self._chat
            frontend.show(Notice("The local model had stopped, so it is starting again.", "warning"))
            self.close()
        try:
            self._chat = self._start(frontend)
        except BaseException:
            self.close()
            raise
        frontend.show(Waiting())
        return self._chat

    def _start(self, frontend: Frontend) -> Model:
        if not is_installed():
            raise AgentError(f"The local model is not installed: {install_hint('local')}.")
        from ipy_agent.providers.chat_completions import ChatCompletions
        from ipy_agent.providers.local.weights import obtain
        from ipy_agent.providers.remote import RemoteModel

        path = obtain(self._source, frontend)
        frontend.show(Waiting("Loading the local model"))
        self._server = Child("serve.start", path=str(path), context_window=CONTEXT_WINDOW)
        failure = f"Could not load {path}. It may be damaged, of an unknown kind, or too large for the memory"
        address = self._server.result(frontend, failure, LOAD_SECONDS)
        model_id = self.profile.name.removeprefix("local:")
        endpoint = Endpoint("local", model_id, f"{address['url']}/v1", address["key"], timeout=SILENCE_SECONDS)
        return RemoteModel(ChatCompletions(endpoint, self._request_options), self.profile)

    def _request_options(self, _: Request) -> dict[str, Any]:
        return {
            "response_format": self._response_format,
            "temperature": 0,
            "max_tokens": MAX_REPLY_TOKENS,
            "chat_template_kwargs": {"enable_thinking": False},
        }
