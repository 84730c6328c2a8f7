"""The one link between the kernel and the browser pages that have our extension. `labextension/static/link.js` is its
other end.

The kernel broadcasts comm messages. Pages answer on the control channel, which a kernel reads even while a cell runs.
`%load_ext` imports this file, so it imports nothing heavy.
"""

import json
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import TICK, T
from ipy_agent.kernel import compat
from ipy_agent.kernel.shell import Shell

PROTOCOL = 2
CHANNEL = "ipy_agent"
MAX_MESSAGE = 500_000_000  # characters
ROLL_CALL_SECONDS = 2.0  # While the kernel waits, it asks this often which pages are there.
TAKEOVER_SECONDS = 20.0  # After this much silence, another page with the same notebook takes a page's place.
GIVE_UP_SECONDS = 600.0  # how long a turn waits for a page that was closed
FIRST_CONTACT_SECONDS = 45.0  # the same, if no page has ever been heard, as when a proxy drops the control channel
_MAX_PAGES = 50

Json = dict[str, Any]
Listener = Callable[[Json, str], None]  # takes a message, and the id of the page that sent it


class PageSilent(Exception):
    """The page has not answered for so long that the kernel gives up."""


class PageLink:
    """Each message is addressed `to` a listener by name. Those to "link" are about the pages themselves."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.state: Json = {}  # what every page mirrors, such as the open question
        self.has_heard = False
        self._shell: Shell = None
        self._stop_handling: Callable[[], None] = lambda: None
        self._listeners: dict[str, Listener] = {}
        self._pages: deque[Page] = deque(maxlen=_MAX_PAGES)
        self._successors: dict[str, str] = {}  # for each page that is known to be gone, the one that replaced it
        self._pieces: dict[str, list[str]] = {}  # of the message that each page is in the middle of sending

    def start(self, shell: Shell) -> None:
        """A second call does nothing."""
        with self.lock:
            if self._shell is None:
                self._shell = shell
                self._stop_handling = compat.handle_control_requests(shell, CHANNEL, self._receive)
                self.send("link", kind="roll call")

    def stop(self) -> None:
        with self.lock:
            self.send("link", kind="closed")
            self._stop_handling()
            self._shell, self.state = None, {}
            self._pages.clear()

    def listen(self, name: str, listener: Listener | None) -> None:
        """`listener` is called on the kernel's control thread, and must not wait for anything. None removes it."""
        if listener:
            self._listeners[name] = listener
        else:
            self._listeners.pop(name, None)

    def send(self, to: str, **message: Any) -> None:
        with self.lock:
            if self._shell is not None:
                compat.tell_pages(self._shell, CHANNEL, {"to": to, **message})

    def set_state(self, **state: Any) -> None:
        with self.lock:
            if changed := {name: value for name, value in state.items() if self.state.get(name) != value}:
                self.state |= changed
                self.send("link", kind="state", state=changed)

    def page(self, client: str) -> "Page":
        """The page with this id, or the one that has replaced it."""
        with self.lock:
            while client in self._successors:
                client = self._successors[client]
            if not (found := next((page for page in self._pages if page.client == client), None)):
                self._pages.append(found := Page(self, client))
            return found

    def _receive(self, content: Json, address: Any) -> None:
        """A page cuts its JSON into pieces, since Jupyter's server drops a socket that carries a message over 10 MB."""
        client = content["client"]
        pieces = self._pieces.pop(client, []) if content["index"] else []
        pieces.append(content["piece"])
        if len(pieces) != content["index"] + 1 or len(pieces) * len(pieces[0]) > MAX_MESSAGE:
            return
        if not content["last"]:
            self._pieces[client] = pieces
            return
        message = json.loads("".join(pieces))
        with self.lock:
            self.has_heard = True
            if message["to"] == "link" and message["kind"] == "hello":
                self._greet(client, message)
            for page in list(self._pages):
                if page.client == client:
                    page.hear(message, address)
        if listener := self._listeners.get(message["to"]):
            listener(message, client)

    def _greet(self, client: str, hello: Json) -> None:
        """`gone` lists the pages of this notebook that the browser has closed. `fresh` asks for the whole state."""
        self._successors.pop(client, None)
        gone = [other for other in hello["gone"] if other != client and other not in self._successors]
        self._successors |= dict.fromkeys(gone, client)
        if hello["fresh"]:
            self.send("link", kind="state", state=self.state)
        for page in list(self._pages):
            same_notebook = page.client != client and page.path in ("", hello["path"])
            if page.client in gone or (same_notebook and page.silence > TAKEOVER_SECONDS):
                page.move_to(client)
            elif page.client == client and hello["fresh"]:
                page.restore(changes=[])


class Page:
    """The browser tab in which the user asked. Whichever page replaces it is sent the turn's changes again."""

    def __init__(self, link: PageLink, client: str) -> None:
        self.client = client
        self.path = ""  # of its notebook
        self.address: Any = None  # where input() prompts reach it
        self.running: dict[str, Callable[[], Json]] = {}  # by cell id: what a new page needs to show it as running
        self._link = link
        self._changes: list[Json] = []
        self._pending: dict[str, tuple[Json, Future[Any]]] = {}  # the requests with no reply yet, by id
        self._silent_since: float | None = None

    @property
    def silence(self) -> float:
        """For how many seconds it has owed an answer."""
        return time.monotonic() - self._silent_since if self._silent_since else 0.0

    def request(self, operation: str, arguments: Json, tick: Callable[[], None]) -> Any:
        """Wait for the reply. Raises ToolError if the page refuses, and PageSilent if none is left to answer."""
        reply = self.post(operation, arguments)
        try:
            return self.wait(reply, tick, GIVE_UP_SECONDS)
        finally:
            with self._link.lock:
                self._pending = {key: sent for key, sent in self._pending.items() if sent[1] is not reply}

    def post(self, operation: str, arguments: Json) -> Future[Any]:
        """Send a request without waiting. It is sent again until a page answers, and a page carries it out once."""
        request, reply = {"id": secrets.token_hex(6), "operation": operation, "arguments": arguments}, Future[Any]()
        with self._link.lock:
            self._pending[request["id"]] = request, reply  # type: ignore[index]
            self._send(request)
        return reply

    def wait(self, future: Future[T], tick: Callable[[], None], patience: float = float("inf")) -> T:
        """Raises PageSilent once the page has been silent for `patience` seconds."""
        called_at = time.monotonic()
        while not wait([future], TICK).done:
            tick()
            if time.monotonic() - called_at > ROLL_CALL_SECONDS:
                if self.silence > (patience if self._link.has_heard else FIRST_CONTACT_SECONDS):
                    raise PageSilent
                called_at = time.monotonic()
                self._silent_since = self._silent_since or called_at
                self._link.send("link", kind="roll call")
        return future.result()

    def is_there(self, seconds: float) -> bool:
        """Whether it answers, or another page takes its place, within `seconds`."""
        deadline = time.monotonic() + seconds

        def tick() -> None:
            if time.monotonic() > deadline:
                raise PageSilent

        try:
            self.request("ping", {}, tick)
        except PageSilent:
            return False
        return True

    def remember(self, put: Json) -> None:
        """Note a change that the page holds, and that it would lose if it were closed before a save."""
        with self._link.lock:
            self._changes.append(put)

    def settle(self) -> None:
        """The turn has ended. Its changes are forgotten once a page has been there to see that."""
        if count := len(self._changes):
            settled = self._changes[count - 1]

            def forget(_: object) -> None:
                last = next((n for n, change in enumerate(self._changes) if change is settled), -1)
                del self._changes[: last + 1]

            self.post("ping", {}).add_done_callback(forget)

    def hear(self, message: Json, address: Any) -> None:
        self.address, self._silent_since = address, None
        if message["to"] != "link":
            return
        if message["kind"] == "hello":
            self.path = message["path"]
            for request, _ in self._pending.values():  # The connection, or Jupyter's rate limit, may have dropped it.
                self._send(request | {"again": True})
        elif sent := self._pending.pop(message["id"], None):
            if "error" in message:
                sent[1].set_exception(ToolError(message["error"]))
            else:
                sent[1].set_result(message["value"])

    def move_to(self, client: str) -> None:
        self.client = client
        self.restore(self._changes)

    def restore(self, changes: list[Json]) -> None:
        running = [describe() for describe in self.running.values()]
        if changes or running:
            arguments = {"changes": changes, "running": running}
            self._send({"id": secrets.token_hex(6), "operation": "restore", "arguments": arguments})

    def _send(self, request: Json) -> None:
        self._silent_since = self._silent_since or time.monotonic()
        self._link.send("link", kind="request", client=self.client, **request)


page_link = PageLink()
