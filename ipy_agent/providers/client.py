"""Sends a request to a model's server through its SDK, and streams the reply back.

Each open model has one background thread, which runs an event loop. Only sending a request and reading its events
happen there. Building the request, showing the reply and retrying are plain blocking code on the caller's thread.

The SDKs' async clients are used because cancelling a task closes its socket at once, at any stage. The blocking
clients give no access to a socket that is still connecting.
"""

import asyncio
import importlib
import inspect
import json
import queue
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import closing, suppress
from contextvars import copy_context
from dataclasses import replace
from operator import attrgetter
from typing import Any, ClassVar

from ipy_agent.core import log_filter
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import TICK, Event, Frontend, Notice, Waiting
from ipy_agent.core.messages import Reply
from ipy_agent.core.model import Profile, Request
from ipy_agent.providers.errors_and_retries import Failure, from_error_body, from_exception, wait_to_retry
from ipy_agent.providers.history import Omissions
from ipy_agent.providers.keys import MAX_WORKSPACE_QUESTIONS, ask_for_workspace, save_workspace
from ipy_agent.providers.registry import CATALOG, Endpoint, is_loopback
from ipy_agent.providers.tool_json import Json

CONNECT_SECONDS = 10
SILENCE_SECONDS = 600
CLOSE_SECONDS = 5
PLACEHOLDER_KEY = "not-needed"  # Given no key at all, the OpenAI SDK would send OPENAI_API_KEY.
PATHS = {"messages": "/v1/messages", "chat.completions": "/chat/completions", "responses": "/responses"}
BETAS = "anthropic-beta"
PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}


class RemoteModel(ABC):
    """A model behind an HTTP API. Each subclass speaks one wire format; retrying is common to all of them."""

    api: ClassVar[str]  # the SDK's name for the API, a key of PATHS

    def __init__(self, endpoint: Endpoint, profile: Profile) -> None:
        self.endpoint, self.profile = endpoint, profile
        self._omissions = Omissions(endpoint)
        self._client: Client | None = None

    def reply(self, request: Request, frontend: Frontend) -> Reply:
        attempt, workspaces = 1, list[str]()  # the ids that the user has given for this request
        while True:
            sent = self._omissions.applied_to(request)
            try:
                reply = replace(self._attempt(sent, frontend), model=self.profile.name)
                break
            except Failure as raised:
                failure = raised  # Handled outside, so that no traceback shows the provider's text, key included.
            if notice := self._omissions.learn_from(failure, sent):
                frontend.show(Notice(notice, "warning"))
            elif failure.cause != "no_workspace" or not self._takes_workspace(workspaces, frontend):
                wait_to_retry(failure, attempt, self.endpoint, frontend)
                attempt += 1
            frontend.show(Waiting())
        if workspaces:
            try:
                save_workspace(self.endpoint.key.value, workspaces[-1])
            except AgentError as error:
                frontend.show(Notice(str(error), "warning"))
        return reply

    def _takes_workspace(self, given: list[str], frontend: Frontend) -> bool:
        """Ask for the id of the key's workspace, and send it from now on. False if none is given."""
        key = self.endpoint.key
        if self.endpoint.client or len(given) == MAX_WORKSPACE_QUESTIONS:
            return False
        if workspace := ask_for_workspace(frontend, key.workspace):
            given.append(workspace)
            self.close()
            self.endpoint = replace(self.endpoint, key=replace(key, workspace=workspace))
        return bool(workspace)

    def close(self) -> None:
        if self._client:
            self._client = None
            self._close_client()

    @abstractmethod
    def _attempt(self, request: Request, frontend: Frontend) -> Reply:
        """Send the request once. Raises Failure."""

    def _new_client(self) -> "Client":
        return Client(self.endpoint, self.api)

    def _send(
        self, body: Json, read: Callable[[Json], Iterable[Event]], frontend: Frontend, headers: Json | None = None
    ) -> None:
        """Post `body`, pass each event of the response to `read`, and show what that yields. Raises Failure."""
        if self._client is None:
            self._client = self._new_client()
            self._close_client = weakref.finalize(self, self._client.close)
        to_show: queue.SimpleQueue[Event | None] = queue.SimpleQueue()

        def on_event(event: Json) -> None:
            for shown in read(event):
                to_show.put(shown)

        request = self._client.start(body, headers or {}, on_event)
        try:
            request.add_done_callback(lambda _: to_show.put(None))
            while True:
                frontend.tick()
                try:
                    event = to_show.get(timeout=TICK)
                except queue.Empty:
                    continue
                if event is None:
                    break
                frontend.show(event)
        finally:
            request.cancel()
        if request.cancelled():
            raise AgentError("The model was closed while it was answering. Ask again.")
        request.result()


def list_models(endpoint: Endpoint, frontend: Frontend) -> None:
    """Ask for the provider's models, to see whether it takes the key. Raises Failure."""
    with closing(Client(endpoint, "")) as client:
        request = client.list_models()
        while not wait([request], TICK).done:
            frontend.tick()
        request.result()


class Client:
    """An SDK client and the thread that it runs on. The kernel's own event loop is busy with the waiting cell.

    Events are handed on as plain dictionaries. The SDKs' helpers that assemble a reply are not used, because they raise
    on a call with broken arguments and hide how a stream ended.
    """

    def __init__(self, endpoint: Endpoint, api: str) -> None:
        self._endpoint, self._api = endpoint, api
        self._sdk_client: Any = None  # made on the background thread, as importing an SDK takes a second or two
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run_loop, name="ipy_agent-model", daemon=True)
        self._thread.start()

    def start(self, body: Json, headers: Json, on_event: Callable[[Json], None]) -> Future[None]:
        """Send a request. Cancelling the future drops the connection. `on_event` is called on a background thread."""
        return asyncio.run_coroutine_threadsafe(self._request(body, headers, on_event), self._loop)

    def list_models(self) -> Future[None]:
        async def get() -> None:
            try:
                self._sdk_client = self._new_sdk_client()
                await self._sdk_client.models.with_raw_response.list()
            except Exception as error:
                raise from_exception(error) from None

        return asyncio.run_coroutine_threadsafe(get(), self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        if threading.current_thread() is not self._thread:  # The garbage collector may call this on any thread.
            self._thread.join(CLOSE_SECONDS)

    def _run_loop(self) -> None:
        try:
            self._loop.run_forever()
            with log_filter.our_work():
                self._loop.run_until_complete(self._shut_down())
        finally:
            self._loop.close()

    async def _shut_down(self) -> None:
        requests = asyncio.all_tasks() - {asyncio.current_task()}
        for request in requests:
            request.cancel()
        await asyncio.gather(*requests, return_exceptions=True)
        if self._sdk_client and not self._endpoint.client:
            await self._sdk_client.close()

    async def _request(self, body: Json, headers: Json, on_event: Callable[[Json], None]) -> None:
        # A stream that is left early leaves the SDK's nested generators suspended. The garbage collector would close
        # them later and print errors under one of the user's cells, so they are tracked and closed here.
        generators: list[AsyncGenerator[Any, Any]] = []
        sys.set_asyncgen_hooks(firstiter=generators.append)  # for this thread only
        try:
            content = _encoded_body({"model": self._endpoint.model_id, "stream": True, **body})
            await self._exchange(content, headers, on_event)
        except Exception as error:
            raise from_exception(error) from None
        finally:
            for generator in generators:
                with suppress(Exception):
                    await generator.aclose()

    async def _exchange(self, content: bytes, headers: Json, on_event: Callable[[Json], None]) -> None:
        self._sdk_client = self._sdk_client or self._new_sdk_client()
        if BETAS in headers and (own := self._sdk_client.default_headers.get(BETAS)):
            headers = headers | {BETAS: f"{own},{headers[BETAS]}"}  # Ours would replace the user's.
        post = self._post_through_users_client if self._endpoint.client else self._post
        read = _read if inspect.iscoroutinefunction(self._sdk_client.close) else _read_blocking
        await read(lambda: post(content, headers), on_event)

    def _post(self, content: bytes, headers: Json) -> Any:
        """Send by the SDK's raw `post`. Its typed `create` walks the whole history, which would slow a long turn."""
        sdk = CATALOG[self._endpoint.provider].sdk
        # `create` passes this option too. Without it, OPENAI_ADMIN_KEY could be sent.
        options = {"headers": headers} | ({"security": {"bearer_auth": True}} if sdk == "openai" else {})
        events = importlib.import_module(sdk).AsyncStream[object]
        return self._sdk_client.post(
            PATHS[self._api], content=content, options=options, cast_to=object, stream=True, stream_cls=events
        )

    def _post_through_users_client(self, content: bytes, headers: Json) -> Any:
        """Uses `create`, so that a client for Bedrock, Vertex or Azure can rewrite the request."""
        body = json.loads(content)
        required = {name: body.pop(name) for name in ("model", "stream", "max_tokens") if name in body}
        if "messages" in body:
            required["messages"] = []  # `extra_body` replaces this.
        create = attrgetter(self._api)(self._sdk_client).create
        # A connection opened on our event loop must not stay in the user's pool, where their own loop would find it.
        return create(**required, extra_body=body, extra_headers={**headers, "Connection": "close"})

    def _new_sdk_client(self) -> Any:
        endpoint = self._endpoint
        if endpoint.client:
            return endpoint.client.with_options(max_retries=0)
        sdk = importlib.import_module(CATALOG[endpoint.provider].sdk)
        http: Json = {"trust_env": not is_loopback(endpoint.base_url)}  # A proxy cannot reach this machine's loopback.
        if endpoint.provider not in ("anthropic", "openai"):
            http |= {"event_hooks": {"request": [self._drop_openai_headers]}, "follow_redirects": False}
        credential = "auth_token" if endpoint.key.variable == "ANTHROPIC_AUTH_TOKEN" else "api_key"
        client_class = sdk.AsyncAnthropic if endpoint.provider == "anthropic" else sdk.AsyncOpenAI
        return client_class(
            **{credential: endpoint.key.value or PLACEHOLDER_KEY},
            base_url=endpoint.base_url,
            default_headers={"anthropic-workspace-id": endpoint.key.workspace} if endpoint.key.workspace else None,
            max_retries=0,  # The SDKs retry in silence, and never once a stream has begun.
            timeout=sdk.Timeout(endpoint.silence_seconds or SILENCE_SECONDS, connect=CONNECT_SECONDS),
            http_client=sdk.DefaultAsyncHttpxClient(**http),
        )

    async def _drop_openai_headers(self, request: Any) -> None:
        """The OpenAI SDK sends OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and the like to any host, not just to OpenAI."""
        for name in set(request.headers) - PLAIN_HEADERS:
            del request.headers[name]
        request.headers["authorization"] = f"Bearer {self._endpoint.key.value or PLACEHOLDER_KEY}"


def encoded(value: object) -> bytes:
    """`value` as JSON. A lone surrogate, as in an undecodable file name, is replaced, since the APIs refuse it."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode(errors="replace")


def _encoded_body(body: Json) -> bytes:
    """`body` as JSON. A field given as bytes is JSON already, so a long history is not encoded at every step."""
    fields = {encoded(name): value if isinstance(value, bytes) else encoded(value) for name, value in body.items()}
    return b"{%b}" % b",".join(map(b":".join, fields.items()))


async def _read(post: Callable[[], Any], on_event: Callable[[Json], None]) -> None:
    async with await post() as stream:
        if _is_unstreamed(stream.response):
            on_event(_whole_response(await stream.response.aread()))
            return
        async for event in stream:
            on_event(event if isinstance(event, dict) else event.to_dict(warnings=False))


async def _read_blocking(post: Callable[[], Any], on_event: Callable[[Json], None]) -> None:
    """`_read` for a user's blocking client. It cannot be cancelled, so its thread ends at the next event."""
    outcome: Future[None] = Future()

    def read() -> None:
        with post() as stream:
            if _is_unstreamed(stream.response):
                on_event(_whole_response(stream.response.read()))
                return
            for event in stream:
                if outcome.cancelled():
                    return
                on_event(event.to_dict(warnings=False))

    def run() -> None:
        with suppress(InvalidStateError):  # The request was cancelled.
            try:
                read()
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

    # `asyncio.to_thread` would keep the interpreter from exiting. The copied context keeps `log_filter` in force.
    threading.Thread(target=copy_context().run, args=[run], name="ipy_agent-blocking-client", daemon=True).start()
    await asyncio.wrap_future(outcome)


def _is_unstreamed(response: Any) -> bool:
    """Whether the response is in one piece, as from a server that ignores `stream`, or a wrong address's web page."""
    return bool(response.headers.get("content-type", "").startswith(("application/json", "text/html")))


def _whole_response(data: bytes) -> Json:
    try:
        document = json.loads(data)
    except ValueError:
        raise Failure("wrong_address", "its address does not serve this API") from None
    if not isinstance(document, dict) or document.get("error"):
        raise from_error_body(document)
    return document
