"""The kernel's end of the bridge to the page (ui/labextension/static/bridge.js)."""

import json
import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import TICK, Host
from ipy_agent.kernel import internals
from ipy_agent.kernel.shell import Shell

PROTOCOL = 1
CHANNEL = "ipy_agent"
ANSWER_SECONDS = 10
SEARCH_SECONDS = 8
MAX_REPLY = 500_000_000


class PageLost(ToolError):
    """The page did not answer."""


class Page:
    """One turn's link to the browser tab that has the notebook open."""

    def __init__(self, shell: Shell, frontend: Host, client: str) -> None:
        self._shell, self._frontend = shell, frontend
        self._client = client
        self._turn = secrets.token_hex(4)
        self.lost = False
        self.address: Any = None  # where input() prompts reach this page
        self._changes: list[dict[str, Any]] = []  # the arguments of each `put`, to repeat in a reloaded page

    def ask(self, operation: str, **arguments: Any) -> Any:
        """Raises ToolError if the page refuses, and PageLost if it does not confirm."""
        return self._frontend.on_main(lambda: self._ask(operation, arguments))

    def remember(self, cell_id: str, expected: str | None, cell: dict[str, Any], above: Sequence[str] = ()) -> None:
        """Something that the page holds already, and that a reload would lose unless it was saved."""
        self._changes.append({"path": "", "id": cell_id, "expected": expected, "cell": cell, "above": list(above)})

    def _ask(self, operation: str, arguments: dict[str, Any]) -> Any:
        if self.lost:
            self._find_again()
        try:
            value = self._exchange(self._client, operation, arguments, ANSWER_SECONDS)
        except PageLost:
            self.lost, slow_client = True, self._client
            self._find_again()
            if self._client == slow_client and operation not in ("hello", "read"):  # It may have acted after all.
                raise
            value = self._exchange(self._client, operation, arguments, ANSWER_SECONDS)
        if operation == "put":
            self._changes.append(arguments)
        return value

    def _find_again(self) -> None:
        """After a reload the page has another id, and may still be starting."""
        deadline = time.monotonic() + SEARCH_SECONDS
        while True:
            try:
                client = self._exchange("", "hello", {}, 1)["client"]
                break
            except ToolError:
                if time.monotonic() > deadline:
                    raise _lost() from None
                self._listen(0.3, lambda _: False)
        self._listen(0.3, lambda _: False)  # A further answer must not be taken for the user's input.
        if client != self._client:
            self._put_back(client)
        self._client, self.lost = client, False

    def _put_back(self, client: str) -> None:
        """A reloaded page has the notebook as last saved. It refuses each change that no longer fits."""
        for change in self._changes:
            try:
                self._exchange(client, "put", change | {"again": True}, ANSWER_SECONDS)
            except PageLost:
                raise
            except ToolError:
                continue

    def _exchange(self, client: str, operation: str, arguments: dict[str, Any], patience: float) -> Any:
        request_id = secrets.token_hex(6)
        request = {"id": request_id, "turn": self._turn, "client": client, "operation": operation}
        internals.tell_pages(self._shell, CHANNEL, request | {"arguments": arguments})
        prefix, pieces = f"{CHANNEL}:{request_id}:", list[str]()
        last = "0"
        while last == "0":
            if (text := self._listen(patience, lambda text: text.startswith(prefix))) is None:
                raise _lost()
            last, _, piece = text.removeprefix(prefix).partition(":")
            pieces.append(piece)
            if len(pieces) * len(pieces[0]) > MAX_REPLY:
                raise ToolError("The notebook's outputs are too large to read. Ask the user to clear some.")
        reply = json.loads("".join(pieces))
        if "error" in reply:
            raise ToolError(reply["error"])
        return reply["value"]

    def _listen(self, seconds: float, wanted: Callable[[str], bool]) -> str | None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if not (received := internals.receive_input(self._shell, TICK)):
                self._frontend.tick()
            elif wanted(received[1]):
                self.address = received[0]
                return received[1]
        return None


def _lost() -> PageLost:
    return PageLost(
        "Not confirmed: the page with the notebook does not answer, so its tab may be closed or reloading. "
        "Try once more; if that fails too, the notebook must be opened again."
    )
