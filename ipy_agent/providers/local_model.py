"""The local model: llama.cpp's server in a child process, started on first use and again if it has died."""

import os
import secrets

from ipy_agent.core.errors import AgentError, install_hint
from ipy_agent.core.events import Frontend, Notice, Waiting
from ipy_agent.core.messages import Reply
from ipy_agent.core.model import Profile, Request
from ipy_agent.providers import local_steps
from ipy_agent.providers.local_download import DEFAULT_REPOSITORY, model_file
from ipy_agent.providers.local_process import Child, Progress
from ipy_agent.providers.openai_chat import ChatCompletions
from ipy_agent.providers.registry import ApiKey, Endpoint, local_is_installed

CONTEXT_WINDOW = 8192
REQUEST_OPTIONS = {"temperature": 0, "max_tokens": 1024, "chat_template_kwargs": {"enable_thinking": False}}
LOAD_SECONDS = 600
SILENCE_SECONDS = 1200  # A slow CPU reads a full context for ten minutes before the first word.
MAX_DEFAULT_THREADS = 16
LOG_ERRORS_ONLY = 1

_llama_servers: list[object] = []  # llama.cpp's server stops when its last reference goes.


class LocalModel:
    """`source` is empty for the default model, or else a GGUF file's path or a Hugging Face repository."""

    def __init__(self, source: str) -> None:
        self.profile = Profile(
            name=f"local:{source}" if source else "local",
            destination=f"{source or DEFAULT_REPOSITORY} runs locally, so your data stays on this machine.",
            context_window=CONTEXT_WINDOW,
            small=True,
        )
        self._source = source
        self._server: Child | None = None
        self._chat: ChatCompletions | None = None

    def reply(self, request: Request, frontend: Frontend) -> Reply:
        chat = self._running_chat(frontend)
        try:
            if not request.tools:
                chat.options["response_format"] = {"type": "text"}
                return chat.reply(local_steps.as_chat(request), frontend)
            schema = {"name": "step", "schema": local_steps.step_schema(request)}
            chat.options["response_format"] = {"type": "json_schema", "json_schema": schema}
            return local_steps.as_reply(chat.reply(local_steps.as_chat(request), local_steps.StepDisplay(frontend)))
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

    def _running_chat(self, frontend: Frontend) -> ChatCompletions:
        if self._chat and self._server:
            if self._server.is_running:
                return self._chat
            frontend.show(Notice("The local model had stopped, so it is starting again.", "warning"))
        self.close()
        self._server, address = start_server(self._source, frontend)
        url, key = f"{address['url']}/v1", ApiKey(address["key"])
        endpoint = Endpoint("local", self._source or "local", url, key, silence_seconds=SILENCE_SECONDS)
        chat = ChatCompletions(endpoint, self.profile)
        chat.options |= REQUEST_OPTIONS
        self._chat = chat
        frontend.show(Waiting())
        return chat


def start_server(source: str, frontend: Frontend) -> tuple[Child, dict[str, str]]:
    """Download the model if need be, and load it. Returns the server's process, and its "url" and "key"."""
    if not local_is_installed():
        raise AgentError(f"The local model is not installed: {install_hint('local')}.")
    path = model_file(source, frontend)
    frontend.show(Waiting("Loading the local model"))
    failure = f"Could not load {path}. It may be damaged, of an unknown kind, or too large for the memory"
    server = Child(_serve, path=str(path))
    try:
        return server, server.result(frontend, failure, LOAD_SECONDS)
    except BaseException:
        server.close()
        raise


def _serve(progress: Progress, path: str) -> dict[str, str]:
    """Runs in the child process. The server is closed to everyone but the kernel that started it."""
    import xllamacpp  # type: ignore[import-untyped]

    key = secrets.token_urlsafe(32)
    options = xllamacpp.CommonParams()
    options.model.path = path
    options.hostnames, options.port = ["127.0.0.1"], 0
    options.api_keys = [key]
    options.cors_origins, options.cors_origins_explicit = "http://127.0.0.1", True  # The default allows any web page.
    options.ui = options.endpoint_slots = False
    options.offline = True
    options.verbosity = LOG_ERRORS_ONLY
    options.n_ctx, options.n_parallel = CONTEXT_WINDOW, 1
    options.n_batch = options.n_ubatch = 256  # The server notices a stopped request only between batches.
    options.cache_ram_mib = 512  # Its cache of prompts may otherwise grow to 8 GiB.
    options.cpuparams.n_threads = options.cpuparams_batch.n_threads = _thread_count()
    server = xllamacpp.Server(options)
    _llama_servers.append(server)
    return {"url": server.listening_address, "key": key}


def _thread_count() -> int:
    if chosen := os.environ.get("IPY_AGENT_LOCAL_THREADS"):
        if not chosen.isdecimal() or not 1 <= int(chosen) <= 512:
            raise AgentError(f"IPY_AGENT_LOCAL_THREADS is {chosen!r}. Set it to a number from 1 to 512.")
        return int(chosen)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # On a larger machine half the CPUs are usually hyperthreads or slow cores, which hold the rest back.
    return min(cpus, max(4, cpus // 2), MAX_DEFAULT_THREADS)
