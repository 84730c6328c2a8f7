"""A strict model server on loopback, for the real SDKs. One script serves all three wire formats.

    with ModelServer() as server:
        server.script(calls("read_file", path="a.txt"), says("It holds a riddle."))
        ...
        assert "riddle" in server.requests[-1].results[0].text
        assert not server.refusals

A request that a real API would refuse is answered with an error, and the reason joins `refusals`.
"""

import json
import select
import socket
import socketserver
import threading
from collections import deque
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from tests.support import wire
from tests.support.model_steps import (
    Answer,
    Fails,
    Hangs,
    Recorded,
    Unfinished,
    calls,
    drops,
    ends_early,
    fails,
    hangs,
    recorded,
    reply,
    says,
)
from tests.support.wire import Received, Refusal
from tests.support.wire_anthropic import AnthropicWire
from tests.support.wire_chat import ChatWire
from tests.support.wire_responses import ResponsesWire

__all__ = ["ModelServer", "calls", "drops", "ends_early", "fails", "hangs", "recorded", "reply", "says"]

WIRES = {"/v1/messages": AnthropicWire, "/chat/completions": ChatWire, "/responses": ResponsesWire}
API_KEY = "sk-ant-loopback-4f9c2e7b1d8a6350"


class ModelServer:
    def __init__(self):
        self.requests = []
        self.refusals = []
        self.window = None  # the most characters that a request's body may hold
        self.models = []  # what GET /v1/models lists
        self.hanging = threading.Event()  # set while a `hangs()` step holds a client
        self.abandoned = threading.Event()  # set once a client has left a `hangs()` step
        self._steps = deque()
        self._fallback = None
        self._cache = set()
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
        return {"ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": self.url}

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
        step = self._steps.popleft() if self._steps else self._fallback
        wire.require(step is not None, f"the script has no step left for request {len(self.requests)}")
        try:
            return step(received) if callable(step) else step
        except Exception as error:
            raise Refusal(f"a step of the script raised {error!r}") from error


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.owner = self.server.owner
        self.owner._connections.add(self.connection)
        with suppress(OSError):  # Clients are free to go away.
            super().handle()
        self.owner._connections.discard(self.connection)

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        if self.path == "/v1/models":
            self._send_json(200, {"object": "list", "data": [{"id": name} for name in self.owner.models]})
        else:
            self._send_json(404, wire.openai_error("not found"))

    def do_POST(self):
        length = int(self.headers["content-length"])
        data = self.rfile.read(length)
        if len(data) < length:
            self.close_connection = True
            return
        owner, raw, path = self.owner, data.decode(), self.path.partition("?")[0]
        received = Received(self.path, self.headers, raw, json.loads(raw))
        speaker = next((kind for suffix, kind in WIRES.items() if path.endswith(suffix)), None)
        if speaker is None:
            owner.refusals.append(f"nothing is served at {path}")
            self._send_json(404, wire.openai_error("not found"))
            return
        self.wire = speaker(received, owner._cache)
        try:
            self._read(received)
            if owner.window is not None and len(raw) > owner.window:
                self._send_json(400, self.wire.overflow(wire.tokens(len(raw)), wire.tokens(owner.window)))
            else:
                self._perform(owner._next_step(received))
        except Refusal as refusal:
            owner.refusals.append(str(refusal))
            self._send_json(400, self.wire.error(400, str(refusal)))

    def _read(self, received):
        try:
            bearer = self.headers.get("authorization", "").removeprefix("Bearer").strip()
            wire.require(bearer or self.headers.get("x-api-key") or self.headers.get("api-key"), "no API key")
            wire.require(received.body["model"], "model is required")
            wire.require(received.body.get("stream") is True, "this server only streams")
            self.wire.read()
        except (LookupError, TypeError, AttributeError) as error:
            raise Refusal(f"malformed request: {error!r}") from error
        finally:
            self.owner.requests.append(received)  # only now, so that a test that polls sees it whole

    def _perform(self, step):
        match step:
            case Answer():
                content, closing = self.wire.stream(step)
                self._send_events(content + closing, step.delay)
            case Unfinished(answer, cleanly):
                self._send_events(self.wire.stream(answer)[0], answer.delay, finish=cleanly)
            case Fails(200, message, type):
                self._send_events([self.wire.error_event(message or "Overloaded", type)])
            case Fails(status, message, type, headers):
                phrase = next((known.phrase for known in HTTPStatus if known == status), "Overloaded")
                self._send_json(status, self.wire.error(status, message or phrase, type), headers)
            case Recorded(path, status):
                kind = "text/event-stream" if path.suffix == ".sse" else "application/json"
                # Some recordings lack the blank line that ends their last event.
                self._send(status, kind, path.read_bytes() + b"\n\n")
            case Hangs():
                self.owner.hanging.set()
                select.select([self.connection], [], [])  # readable once either side shuts it
                self.owner.hanging.clear()
                self.owner.abandoned.set()
                self.close_connection = True
            case _:
                raise Refusal(f"{step!r} is not a step")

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
            # Only content is slow, so that a short reply is not mostly waiting for its framing.
            if delay and '"delta"' in text and self.owner._closed.wait(delay):
                finish = False
                break
        if finish:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.close_connection = True
