"""Sending one streamed request through an SDK, and reading its events as plain dictionaries.

The SDKs' own accumulators raise on broken arguments and hide how a stream ended, so adapters keep their own.
"""

import asyncio
import importlib
import inspect
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from operator import attrgetter
from typing import Any

from ipy_agent.providers.catalog import CATALOG
from ipy_agent.providers.connection import Endpoint, is_loopback
from ipy_agent.providers.failure import Failure, reported
from ipy_agent.providers.loop_thread import ClosingGenerators

Json = dict[str, Any]

CONNECT_SECONDS = 10
SILENCE_SECONDS = 600
NO_KEY = "not-needed"  # Without some key, the SDK would send OPENAI_API_KEY.
PATHS = {"messages": "/v1/messages", "chat.completions": "/chat/completions", "responses": "/responses"}
PLAIN_HEADERS = {
    "host",
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "user-agent",
}


def encoded(value: object) -> bytes:
    # A lone surrogate, as in an undecodable file name, would otherwise fail every later request.
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode(errors="replace")


class Transport:
    """`resource` is the SDK's name for the API, such as "chat.completions". Used on one event loop."""

    def __init__(self, endpoint: Endpoint, resource: str) -> None:
        self._endpoint, self._resource = endpoint, resource
        self._client: Any = None

    async def send(self, body: Json, on_event: Callable[[Json], None]) -> None:
        """A value of `body` that is bytes is JSON already. Raises Failure."""
        fields = {"model": self._endpoint.model_id, "stream": True, **body}
        try:
            parts = {encoded(name): part if isinstance(part, bytes) else encoded(part) for name, part in fields.items()}
            content = b"{%b}" % b",".join(map(b":".join, parts.items()))
            self._client = self._client or self._connect()
            start = self._create if self._endpoint.client else self._post
            read = _read if inspect.iscoroutinefunction(self._client.close) else _read_on_thread
            async with ClosingGenerators():
                await read(lambda: start(content), on_event)
        except Failure:
            raise
        except Exception as error:
            raise _as_failure(error) from None

    async def close(self) -> None:
        client, self._client = self._client, None
        if client and not self._endpoint.client:
            await client.close()

    def _post(self, content: bytes) -> Any:
        """The SDK's typed methods would copy the whole history again, which is most of the cost of a long turn."""
        sdk = CATALOG[self._endpoint.provider].sdk
        # As `create` does, so that OPENAI_ADMIN_KEY is never sent.
        options = {"security": {"bearer_auth": True}} if sdk == "openai" else {}
        events = importlib.import_module(sdk).AsyncStream[object]
        path = PATHS[self._resource]
        return self._client.post(path, content=content, options=options, cast_to=object, stream=True, stream_cls=events)

    def _create(self, content: bytes) -> Any:
        """The user's own client may rewrite the request, as those for Bedrock, Vertex and Azure do."""
        body = json.loads(content)
        required = {name: body.pop(name) for name in ("model", "stream", "max_tokens") if name in body}
        required |= {"messages": []} if "messages" in body else {}
        # A connection belongs to one event loop, so leave none of ours in the owner's pool.
        create = attrgetter(self._resource)(self._client).create
        return create(**required, extra_body=body, extra_headers={"Connection": "close"})

    def _connect(self) -> Any:
        endpoint = self._endpoint
        ready: Any = endpoint.client
        if ready:
            return ready.with_options(max_retries=0)
        sdk = importlib.import_module(CATALOG[endpoint.provider].sdk)
        http: Json = {"trust_env": not is_loopback(endpoint.base_url)}  # A proxy cannot reach our loopback.
        if endpoint.provider not in ("anthropic", "openai"):
            http |= {"event_hooks": {"request": [self._drop_openai_headers]}, "follow_redirects": False}
        credential = "auth_token" if endpoint.key_origin.startswith("ANTHROPIC_AUTH_TOKEN") else "api_key"
        client_class = sdk.AsyncAnthropic if endpoint.provider == "anthropic" else sdk.AsyncOpenAI
        return client_class(
            **{credential: endpoint.api_key or NO_KEY},
            base_url=endpoint.base_url,
            max_retries=0,
            timeout=sdk.Timeout(endpoint.timeout or SILENCE_SECONDS, connect=CONNECT_SECONDS),
            http_client=sdk.DefaultAsyncHttpxClient(**http),
        )

    async def _drop_openai_headers(self, request: Any) -> None:
        """The SDK turns OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and others into headers, whatever the host."""
        for name in set(request.headers) - PLAIN_HEADERS:
            del request.headers[name]
        request.headers["authorization"] = f"Bearer {self._endpoint.api_key or NO_KEY}"


async def _read(start: Callable[[], Any], on_event: Callable[[Json], None]) -> None:
    async with await start() as stream:
        if _is_document(stream.response):
            on_event(_document(await stream.response.aread()))
            return
        async for event in stream:
            on_event(event if isinstance(event, dict) else event.to_dict(warnings=False))


async def _read_on_thread(start: Callable[[], Any], on_event: Callable[[Json], None]) -> None:
    """A blocking client cannot be cancelled, so its thread is left to stop at the next event."""
    loop, abandoned = asyncio.get_running_loop(), threading.Event()
    arrivals: asyncio.Queue[Json | Exception | None] = asyncio.Queue()

    def deliver(item: Json | Exception | None) -> None:
        with suppress(RuntimeError):  # The loop may have closed since.
            loop.call_soon_threadsafe(arrivals.put_nowait, item)

    def read() -> None:
        try:
            with start() as stream:
                if _is_document(stream.response):
                    deliver(_document(stream.response.read()))
                else:
                    for event in stream:
                        if abandoned.is_set():
                            break
                        deliver(event.to_dict(warnings=False))
        except Exception as error:
            deliver(error)
        deliver(None)

    # Not an executor's thread, which would keep the interpreter from exiting.
    threading.Thread(target=copy_context().run, args=[read], name="ipy_agent-blocking-client", daemon=True).start()
    try:
        while (item := await arrivals.get()) is not None:
            if isinstance(item, Exception):
                raise item
            on_event(item)
    finally:
        abandoned.set()


def _is_document(response: Any) -> bool:
    """Some servers ignore `stream` and answer in one piece, and a wrong address may serve a web page."""
    return bool(response.headers.get("content-type", "").startswith(("application/json", "text/html")))


def _document(data: bytes) -> Json:
    try:
        document = json.loads(data)
    except ValueError:
        raise Failure("unusable", "its address does not serve this API", status=404) from None
    if not isinstance(document, dict) or document.get("error"):
        raise reported(document)
    return document


def _as_failure(error: Exception) -> Failure:
    """Each SDK has its own copy of the same exception classes, so they are told apart by name."""
    kinds = {kind.__name__ for raised in (error, error.__cause__) for kind in type(raised).__mro__}
    if kinds & {"ConnectError", "ConnectTimeout", "ProxyError"}:
        return Failure("unreachable", str(error.__cause__ or error) or "no answer")
    if kinds & {"APITimeoutError", "TimeoutException"}:
        return Failure("silent")
    if kinds & {"APIConnectionError", "TransportError"}:
        return Failure("broken", "the connection broke")
    if "JSONDecodeError" in kinds:
        return Failure("broken", "the reply was garbled")
    if "APIError" in kinds:
        response = getattr(error, "response", None)
        status, headers = (response.status_code, response.headers) if response is not None else (0, {})
        return reported(getattr(error, "body", None), status, headers)
    return Failure("unusable", f"{type(error).__name__}: {error}")
