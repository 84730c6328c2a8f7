"""The two kinds of entry in the `mcp_servers` setting: a command that speaks over stdio, and a Streamable HTTP URL."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import parse_qsl

from pydantic import AnyHttpUrl, BaseModel, ConfigDict, StringConstraints

from ipy_agent.core.text import as_on_screen, shorten
from ipy_agent.providers.registry import is_loopback
from ipy_agent.safety.secrets import Secrets

if TYPE_CHECKING:
    import httpx2

CONNECT_SECONDS = 60
MAX_EVENT_BYTES = 50_000_000  # The SDK's own limit of 1 MB is less than many a picture.
_PROTOCOL_HEADERS = ("accept", "content-type")  # The SDK sets these itself, and their values are no secret.


def learn_entry_secrets(secrets: Secrets, entry: Mapping[str, Any]) -> None:
    """A server may echo its token, and the cell or file that holds the entry may be read. `entry` may be malformed."""
    if isinstance(variables := entry.get("env"), dict):
        secrets.learn_variables({str(name): str(value) for name, value in variables.items()})
    if isinstance(url := entry.get("url"), str):
        secrets.learn_variables({"url": url, **dict(parse_qsl(url.partition("?")[2]))})
    if isinstance(headers := entry.get("headers"), dict):
        for name, value in headers.items():
            if str(name).lower() not in _PROTOCOL_HEADERS:
                # The token may also appear without the scheme or the cookie's name that comes before it.
                parts = [re.sub(r"^[\w-]+[ =]+", "", part.strip()) for part in str(value).split(";")]
                secrets.learn([str(value).strip(), *parts])


class _ServerEntry(BaseModel):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)  # Entries get pasted from other clients.


class _CommandEntry(_ServerEntry):
    command: str
    args: list[str] = []
    env: dict[str, str] = {}  # The SDK adds only HOME, PATH and the like, so the providers' keys are not passed on.
    cwd: str = "~"  # Not the workspace, where `python -m` and `npx` would run a cloned folder's code unasked.


class _UrlEntry(_ServerEntry):
    url: AnyHttpUrl
    # Checked here, since the HTTP library's own error would quote the value.
    headers: dict[str, Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -~]*$")]] = {}


class StdioTransport:
    def __init__(self, entry: Mapping[str, Any], closing: ExitStack) -> None:
        self._entry = entry
        self._stderr = closing.enter_context(tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace"))  # noqa: SIM115

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        from mcp import StdioServerParameters, stdio_client

        entry = _CommandEntry.model_validate(self._entry)
        command = os.path.expanduser(entry.command)  # noqa: PTH111  (Path would drop the `./` of `./server`.)
        cwd = Path(entry.cwd).expanduser()
        parameters = StdioServerParameters(command=command, args=entry.args, env=entry.env, cwd=cwd)
        async with stdio_client(parameters, self._stderr) as streams:
            yield streams

    def explained(self, cause: str) -> str:
        """`cause`, with the last line that the server wrote to stderr."""
        self._stderr.seek(max(os.fstat(self._stderr.fileno()).st_size - 2000, 0))
        last_line = as_on_screen(self._stderr.read()).strip().rpartition("\n")[2]
        return f"{cause}; its last line was “{shorten(last_line, 200)}”" if last_line else cause


class HttpTransport:
    """Watches the answers' statuses, which the SDK's errors leave out."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self._entry = entry
        self.origin = ""  # All of the URL that is ever shown, since its path or query may hold a token.
        self.status = 0  # of the answer to the latest message, or 0 if none came
        self.lost_session = False  # True if the server refused that message unread, as it does after a restart

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        entry = _UrlEntry.model_validate(self._entry)
        url = httpx2.URL(str(entry.url))
        self.origin = f"{url.scheme}://{url.netloc.decode()}"
        # The SDK follows a redirect only within the origin, so the headers and arguments reach no other host.
        client = httpx2.AsyncClient(
            headers=entry.headers,
            trust_env=not is_loopback(self.origin),  # A proxy cannot reach this machine's loopback.
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            event_hooks={"request": [self._sent], "response": [self._answered]},
        )
        transport = streamable_http_client(str(url), http_client=client, max_sse_event_size=MAX_EVENT_BYTES)
        async with client, transport as streams:
            yield streams

    @property
    def refusal(self) -> str:
        """What the latest status means, in our own words, or "" if the SDK's error says more."""
        answered = f"{self.origin} answered HTTP {self.status}"
        if 300 <= self.status < 400:
            return f"{answered}, a redirect that is not followed: put the new address in `url`"
        if self.status in (401, 403):
            return f"{answered}: it wants a valid token in `headers`"
        if self.status in (404, 405):
            return f"{answered}: `url` must be a Streamable HTTP endpoint, which often ends in /mcp"
        return answered if self.status == 429 or self.status > 500 else ""

    @property
    def is_unavailable(self) -> bool:
        """Whether the server is down or busy, which may pass with no change to the entry."""
        return bool(self.origin) and (self.status in (0, 429) or self.status >= 500)

    def explained(self, cause: str) -> str:
        status = f" answered HTTP {self.status}" if self.status >= 400 else ""
        return self.refusal or f"{self.origin}{status}: {cause}"

    async def _sent(self, request: httpx2.Request) -> None:
        if request.method == "POST":
            self.status, self.lost_session = 0, False

    async def _answered(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.status = response.status_code
            self.lost_session = self.status == 404 and "mcp-session-id" in response.request.headers
