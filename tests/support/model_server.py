"""A strict model server on loopback, for the real SDKs. One script serves all three wire formats.

    with ModelServer() as server:
        server.script(calls("read_file", path="a.txt"), says("It holds a riddle."))
        ...
        assert "riddle" in server.requests[-1].results[0].text
        assert not server.refusals

A request that a real API would refuse is answered with an error, and the reason is added to `refusals`.
"""

import json
import select
import socket
import socketserver
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from tests.support import wire
from tests.support.wire import BadRequest, Received
from tests.support.wire_anthropic import AnthropicWire
from tests.support.wire_chat import ChatWire
from tests.support.wire_ollama import Ollama, OllamaWire
from tests.support.wire_responses import ResponsesWire

WIRES = {"/v1/messages": AnthropicWire, "/chat/completions": ChatWire, "/responses": ResponsesWire}
WIRES["/api/chat"] = OllamaWire
API_KEY = "sk-ant-loopback-4f9c2e7b1d8a6350"


# The steps of a script: what the server does with one request, in no provider's format.


@dataclass(frozen=True)
class Streams:
    text: str = ""
    calls: tuple = ()
    thinking: str = ""
    stop: str | None = None
    delay: float = 0.0


@dataclass(frozen=True)
class Fails:
    status: int
    message: str = ""
    type: str = ""
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Rejects:
    """An HTTP error with exactly this body."""

    status: int
    body: object


@dataclass(frozen=True)
class Unfinished:
    answer: Streams
    cleanly: bool


@dataclass(frozen=True)
class Hangs:
    pass


@dataclass(frozen=True)
class Recorded:
    path: Path
    status: int


def says(text, thinking="", delay=0.0):
    """Stream `text` in small chunks, `delay` seconds apart."""
    return Streams(text, thinking=thinking, delay=delay)


def calls(name, /, **arguments):
    """Call one tool, with no text."""
    return Streams(calls=((name, arguments),))


def reply(text="", calls=(), thinking="", stop=None, delay=0.0):
    """A reply with any mix of text, thinking and calls.

    `calls` holds (name, arguments). Arguments given as a string are sent as they are, even if they are not JSON.
    `stop` is "max_tokens", "refusal", or any other word to send as the stop reason.
    """
    return Streams(text, tuple(calls), thinking, stop, delay)


def fails(status, message="", type="", headers=None):
    """An HTTP error. With status 200, the error arrives inside the stream."""
    return Fails(status, message, type, dict(headers or {}))


def drops(step):
    """Send the content of `step`, then break the connection instead of sending the closing events."""
    return Unfinished(step, cleanly=False)


def ends_early(step):
    """Send the content of `step`, then end the HTTP response properly but without the closing events."""
    return Unfinished(step, cleanly=True)


def hangs():
    """Send nothing until the client goes away or the server closes."""
    return Hangs()


def recorded(path, status=200):
    """Send a saved response: an event stream if the file ends in .sse, and JSON otherwise."""
    return Recorded(Path(path), status)


# The server


class ModelServer:
    def __init__(self):
        self.requests = []  # a `Received` for each
        self.refusals = []  # the reason for each request that a real API would refuse
        self.window = None  # the most characters that a request's body may hold
        self.models = []  # what GET /v1/models lists
        self.bad_keys = {}  # the status and message with which each is refused
        self.workspace = None  # if set, the key is tied to a person, and each request must name this workspace
        self.listings = []  # the headers of each request for the models
        self.ollama = Ollama()  # what is served under /api
        self.hanging = threading.Event()  # set while a `hangs()` step holds a client
        self.abandoned = threading.Event()  # set once a client has left a `hangs()` step
        self.stands_by_answers = True  # An answer that is sent back is given again, with no step of the script.
        self._steps = deque()
        self._fallback = None
        self._prompt_cache = set()
        self._closed = threading.Event()
        self._connections = set()

    def __enter__(self):
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.owner = self
        self.url = f"http://127.0.0.1:{self._listener.server_address[1]}"
        self._thread = threading.Thread(target=self._accept, name="model-server", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._closed.set()
        with suppress(OSError):
            socket.create_connection(self._listener.server_address).close()  # wakes the accepting thread
        self._thread.join()
        self._listener.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def env(self):
        """The variables that point a kernel at this server."""
        others = dict.fromkeys(["OPENAI_BASE_URL", "IPY_AGENT_GEMINI_URL", "IPY_AGENT_GROQ_URL"], f"{self.url}/v1")
        return {"ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": self.url, **others}

    def script(self, *steps):
        """Queue steps, one for each request. A step may be a function from the request to a step."""
        self._steps.extend(steps)

    def always(self, step):
        """Use `step` whenever the script is empty."""
        self._fallback = step

    def _accept(self):
        while not self._closed.is_set():
            self._listener.handle_request()

    def _next_step(self, received):
        last_message = json.dumps((received.body.get("messages") or received.body.get("input") or [""])[-1])
        if self.stands_by_answers and "Your answer was not accepted." in last_message and received.replies:
            return says(received.replies[-1])
        step = self._steps.popleft() if self._steps else self._fallback
        wire.require(step is not None, f"the script has no step left for request {len(self.requests)}")
        try:
            return step(received) if callable(step) else step
        except Exception as error:
            raise BadRequest(f"a step of the script raised {error!r}") from error


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.owner = self.server.owner
        self.owner._connections.add(self.connection)
        with suppress(OSError):  # A client may disconnect at any time.
            super().handle()
        self.owner._connections.discard(self.connection)

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        if self.path == "/v1/models":
            self.owner.listings.append(self.headers)
            if self._refuses_credentials():
                return
            self._send_json(200, {"object": "list", "data": [{"id": name} for name in self.owner.models]})
        elif self.path.startswith("/api/"):
            self._send_json(*self.owner.ollama.answer(self.path))
        else:
            self._send_json(404, wire.openai_error(404, "not found"))

    def do_POST(self):
        length = int(self.headers["content-length"])
        data = self.rfile.read(length)
        if len(data) < length:
            self.close_connection = True
            return
        owner, raw, path = self.owner, data.decode(), self.path.partition("?")[0]
        received = Received(self.path, self.headers, raw, json.loads(raw))
        if path == "/api/show":
            self._send_json(*owner.ollama.answer(path, received.body))
            return
        wire_class = next((kind for suffix, kind in WIRES.items() if path.endswith(suffix)), None)
        if wire_class is None:
            owner.refusals.append(f"nothing is served at {path}")
            self._send_json(404, wire.openai_error(404, "not found"))
            return
        if self._refuses_credentials():
            return
        self.wire = wire_class(received, owner._prompt_cache)
        if error := owner.ollama.admit(path, received.body) or wire.unsupported_effort(received.body):
            self._send_json(error[0], self.wire.error(*error))
            return
        try:
            self._read(received)
            if owner.window is not None and len(raw) > owner.window:
                self._send_json(400, self.wire.overflow(wire.tokens(len(raw)), wire.tokens(owner.window)))
            else:
                self._perform(owner._next_step(received))
        except BadRequest as refusal:
            owner.refusals.append(str(refusal))
            self._send_json(400, self.wire.error(400, str(refusal)))

    def _refuses_credentials(self):
        key = self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")
        refusal, workspace = self.owner.bad_keys.get(key), self.headers.get("anthropic-workspace-id")
        if not refusal and workspace != self.owner.workspace:
            missing = "is required when authenticating with an identity-linked API key"
            refusal = 400, f"anthropic-workspace-id {'header must be a valid workspace ID' if workspace else missing}"
        if refusal:
            self._send_json(refusal[0], wire.openai_error(*refusal))
        return bool(refusal)

    def _read(self, received):
        try:
            bearer = self.headers.get("authorization", "").removeprefix("Bearer").strip()
            key = bearer or self.headers.get("x-api-key") or self.headers.get("api-key")
            wire.require(key or self.path == "/api/chat", "no API key")
            wire.require(received.body["model"], "model is required")
            wire.require(received.body.get("stream") is True, "this server only streams")
            self.wire.read()
        except (LookupError, TypeError, AttributeError) as error:
            raise BadRequest(f"malformed request: {error!r}") from error
        finally:
            self.owner.requests.append(received)  # Added last, so that a polling test never sees it half read.

    def _perform(self, step):
        match step:
            case Streams():
                content, closing = self.wire.stream(step)
                self._send_events(content + closing, step.delay)
            case Unfinished(answer, cleanly):
                self._send_events(self.wire.stream(answer)[0], answer.delay, finish=cleanly)
            case Fails(200, message, type):
                self._send_events([self.wire.error_event(message or "Overloaded", type)])
            case Fails(status, message, type, headers):
                phrase = next((known.phrase for known in HTTPStatus if known == status), "Overloaded")
                self._send_json(status, self.wire.error(status, message or phrase, type), headers)
            case Rejects(status, body):
                self._send_json(status, body)
            case Recorded(path, status):
                kind = "text/event-stream" if path.suffix == ".sse" else "application/json"
                # Some recordings lack the blank line that ends their last event.
                self._send(status, kind, path.read_bytes() + b"\n\n")
            case Hangs():
                self.owner.hanging.set()
                select.select([self.connection], [], [])  # Returns when either side closes the connection.
                self.owner.hanging.clear()
                self.owner.abandoned.set()
                self.close_connection = True
            case _:
                raise BadRequest(f"{step!r} is not a step")

    def _send_json(self, status, body, headers=None):
        self._send(status, "application/json", json.dumps(body).encode(), headers)

    def _send(self, status, content_type, data, headers=None):
        self._start(status, {"content-type": content_type, "content-length": len(data), **(headers or {})})
        self.wfile.write(data)

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send_events(self, events, delay=0.0, finish=True):
        self._start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for text in events if delay else ["".join(events)]:
            data = text.encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            # Only events with content are delayed. Otherwise the opening and closing ones would dominate a short reply.
            if delay and '"delta"' in text and self.owner._closed.wait(delay):
                finish = False
                break
        if finish:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.close_connection = True


def gated(event, step):
    """A step that waits until the test has done something, such as reloading the page."""
    return lambda _request: event.wait(90) and step
