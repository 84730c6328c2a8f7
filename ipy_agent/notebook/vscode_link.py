"""The link to the VS Code windows that have our extension. `ui/vscode/extension/link.js` is its other end.

Each window listens on loopback, and leaves its port and a secret in a file that only the user can read. A request is
one connection: the window proves that it knows the secret, and only then gets the secret and the request.
"""

import hmac
import json
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import TICK
from ipy_agent.core.fileio import state_folder
from ipy_agent.notebook.page_link import MAX_MESSAGE, Json

PROTOCOL = 1
_CHUNK = 1 << 20


class WindowLost(Exception):
    """The window has closed, or has not answered in time."""


@dataclass(frozen=True)
class Window:
    id: str
    pid: int  # of its extension host
    port: int
    secret: str = field(repr=False)

    def request(self, operation: str, arguments: Json, tick: Callable[[], None], patience: float) -> Any:
        """Raises ToolError if the window refuses. It drops a request that is given up before its turn has come."""
        challenge, deadline = secrets.token_hex(16).encode(), time.monotonic() + patience
        proof = hmac.new(self.secret.encode(), challenge, "sha256").hexdigest().encode()
        request = json.dumps({"operation": operation, "arguments": arguments})

        def waiting() -> None:
            tick()
            if time.monotonic() > deadline:
                raise WindowLost

        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=min(patience, 5)) as link:
                link.settimeout(TICK)
                # After a crash the file stays, and any user's program may have taken the port.
                if not hmac.compare_digest(_exchange(link, challenge, len(proof), waiting), proof):
                    raise WindowLost
                reply = json.loads(_exchange(link, f"{self.secret}\n{request}".encode(), MAX_MESSAGE, waiting))
        except OSError:
            raise WindowLost from None
        if "error" in reply:
            raise ToolError(reply["error"])
        return reply.get("value")


def windows() -> list[Window]:
    """This user's windows on this machine."""
    import psutil

    found = []
    for file in (state_folder() / "vscode").glob("*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            entry = json.loads(file.read_bytes())
            if entry["protocol"] == PROTOCOL and psutil.pid_exists(entry["pid"]):
                found.append(Window(file.stem, entry["pid"], int(entry["port"]), str(entry["secret"])))
    return found


def _exchange(link: socket.socket, line: bytes, limit: int, waiting: Callable[[], None]) -> bytes:
    """Send a line, and return the one that comes back."""
    unsent, received = memoryview(line + b"\n"), bytearray()
    while not received.endswith(b"\n"):
        try:
            if unsent:
                unsent = unsent[link.send(unsent[:_CHUNK]) :]
            elif (piece := link.recv(_CHUNK)) and len(received) <= limit:
                received += piece
            else:
                raise WindowLost
        except TimeoutError:
            waiting()
    return bytes(received[:-1])
