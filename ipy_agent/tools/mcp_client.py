"""Connecting to the user's MCP servers, and offering their tools to the model.

The `mcp` package is optional and slow to import, so it is imported only once a server is configured.
"""

from __future__ import annotations

import copy
import hashlib
import json
import logging
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from ipy_agent.core.errors import ToolError, install_hint
from ipy_agent.core.events import TICK, Action, Frontend, Notice, T, Waiting
from ipy_agent.core.model import ToolSpec
from ipy_agent.core.text import clip, count, shorten, some
from ipy_agent.kernel.capture import CellOutput
from ipy_agent.kernel.outputs import read_outputs
from ipy_agent.safety.redaction import masked_strings
from ipy_agent.tools.base import Context, Output, Steps, Tool
from ipy_agent.tools.mcp_transports import HttpTransport, StdioTransport

if TYPE_CHECKING:
    from mcp import types

START_SECONDS = 30
CALL_SECONDS = 600
MAX_DESCRIPTION = 4000  # characters


class McpServers:
    """Keeps the servers running from turn to turn, and in step with the `mcp_servers` setting."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = mask
        self._servers: dict[str, _McpServer] = {}

    def tools(self, entries: Mapping[str, dict[str, Any]], frontend: Frontend) -> dict[str, Tool]:
        """The tools of all servers. One that failed to start waits for a new entry, unless its host was just down."""
        for name, server in list(self._servers.items()):
            if server.entry != entries.get(name):
                self._servers.pop(name).close()
        for name in entries.keys() - self._servers.keys():
            self._servers[name] = _McpServer(name, entries[name], self._mask)
        try:
            if due := [server for server in self._servers.values() if server.needs_start]:
                _start(due, frontend)
            return {tool.spec.name: tool for name in entries for tool in self._servers[name].tools(frontend)}
        except KeyboardInterrupt:
            frontend.show(Notice("Stopped while the MCP servers were starting."))
            raise

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()


def _start(servers: list[_McpServer], frontend: Frontend) -> None:
    frontend.show(Waiting("Starting the MCP servers"))
    if not (has_sdk := _has_sdk()):
        remedy = f"{install_hint('mcp')}, and restart"
        frontend.show(Notice(f"MCP servers need version 2 of the `mcp` package: {remedy}.", "warning"))
    for server in servers:
        if has_sdk:
            server.start()
        server.needs_start = False


def _has_sdk() -> bool:
    try:
        from mcp import Client  # noqa: F401  (Version 1 lacks it.)
    except ImportError:
        return False
    return True


class _McpServer:
    """The connection to one server. The SDK is asynchronous, so it lives on a thread of its own."""

    def __init__(self, name: str, entry: dict[str, Any], mask: Callable[[str], str]) -> None:
        self.name = name
        self.entry = copy.deepcopy(entry)  # A copy, to notice when the user changes the setting in place.
        self.needs_start = True
        self._mask = mask
        self._tools: list[Tool] = []
        self._starting: Future[list[types.Tool]] | None = None  # set from `start` until its outcome is known
        self._notices: list[Notice] = []  # shown at the last start, and so not repeated at the next
        self._closing = ExitStack()

    def start(self) -> None:
        """Returns at once, so that several servers start side by side."""
        from anyio.from_thread import start_blocking_portal

        self.close()
        self._http = HttpTransport(self.entry) if "url" in self.entry else None
        self._transport = self._http or StdioTransport(self.entry, self._closing)
        self._starting = Future()
        self._deadline = time.monotonic() + START_SECONDS
        # Without a handler on the SDK's loggers, each stray line from a server puts a traceback into the user's cell.
        for logger in map(logging.getLogger, ("mcp", "client")):
            logger.addHandler(silence := logging.NullHandler())
            self._closing.callback(logger.removeHandler, silence)
        self._portal = self._closing.enter_context(start_blocking_portal())
        self._serving = self._portal.start_task_soon(self._serve, self._starting)
        self._closing.callback(self._portal.call, self._portal.stop, True)

    def tools(self, frontend: Frontend) -> list[Tool]:
        """The first call waits for the server to start, and tells the user how that went."""
        if self._starting:
            frontend.show(Waiting(f"Starting the MCP server {self.name}"))
            try:
                notices = self._offer(_result(self._starting, self._deadline, frontend.tick))
            except Exception as error:
                self._serving.cancel()
                self._tools = []
                # A silent server is not tried again, since that would hold up every turn.
                is_silent = isinstance(error, TimeoutError)
                self.needs_start = bool(self._http and self._http.is_unavailable) and not is_silent
                remedy = "until it answers" if self.needs_start else "until its entry in `mcp_servers` changes"
                line = f"The MCP server {self.name} did not start ({self._cause(error)})."
                notices = [Notice(f"{line} Its tools are left out {remedy}.", "warning")]
            self._starting = None
            for notice in notices:
                if notice not in self._notices:
                    frontend.show(notice)
            self._notices = notices
        return self._tools

    def close(self) -> None:
        self._closing.close()

    async def _serve(self, started: Future[list[types.Tool]]) -> None:
        import anyio
        from mcp import Client

        try:
            async with Client(self._transport.streams()) as self._client:
                page = await self._client.list_tools()
                tools = list(page.tools)
                while page.next_cursor:
                    page = await self._client.list_tools(cursor=page.next_cursor)
                    tools += page.tools
                started.set_result(tools)
                await anyio.sleep_forever()
        except Exception as error:
            if not started.done():
                started.set_exception(error)

    def _cause(self, error: BaseException) -> str:
        """Why the server did not start."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ValidationError):  # pydantic's own message would quote the entry, tokens included.
            fault = error.errors()[0]
            return f"`{'.'.join(map(str, fault['loc']))}`: {fault['msg']}"
        if isinstance(error, TimeoutError):
            return self._transport.explained(f"no answer in {START_SECONDS:g} s")
        return self._transport.explained(shorten(self._mask(str(error)), 200) or type(error).__name__)

    def _offer(self, listing: list[types.Tool]) -> list[Notice]:
        """Make the tools. One with an invalid schema is left out, since providers would refuse every request."""
        self._tools, faults = [], []
        for listed in listing:
            if fault := _schema_fault(listed.input_schema):
                faults.append(f"{shorten(listed.name)} ({fault})")
            else:
                self._tools.append(self._tool(listed))
        notices = [Notice(f"The MCP server {self.name} offers {count(len(self._tools), 'tool')}.")]
        if faults:
            line = f"Left out of {self.name}'s tools, for a schema that is not valid JSON Schema 2020-12"
            notices.append(Notice(f"{line}: {some(faults, 20)}. Tell the server's authors.", "warning"))
        return notices

    def _tool(self, listed: types.Tool) -> Tool:
        name = _name_for_providers(f"{self.name}__{listed.name}")
        title, scope = f"Call {shorten(listed.name)} on {self.name}", f"the tool `{name}`"
        if self._http:
            title, scope = f"{title}, sending the arguments to {self._http.origin}", f"{scope} at {self._http.origin}"

        def start(context: Context, arguments: dict[str, Any]) -> Steps:
            detail = json.dumps(arguments, indent=1, ensure_ascii=False)
            # A server's own hints, such as "read-only", cannot be trusted, so each call is approved like a command.
            yield Action("command", title, detail, scope=scope)
            result = self._call(listed.name, arguments, context.frontend.tick)
            text, pictures = read_outputs(map(_as_cell_output, result.content))
            if not text and result.structured_content is not None:
                text = json.dumps(result.structured_content, ensure_ascii=False)
            return Output(text or "[No output.]", images=tuple(pictures), failed=bool(result.is_error))

        description = clip(self._mask(listed.description or listed.name), MAX_DESCRIPTION)
        return Tool(ToolSpec(name, description, masked_strings(listed.input_schema, self._mask)), start)

    def _call(self, name: str, arguments: dict[str, Any], tick: Callable[[], None]) -> types.CallToolResult:
        """A call is sent twice only if the server has said that it did not run it."""
        try:
            return self._send(name, arguments, tick)
        except ToolError:
            if not (self._http and self._http.lost_session):
                raise
        self.start()
        assert self._starting
        try:
            _result(self._starting, self._deadline, tick)
        except Exception:
            raise ToolError(f"{self.name} has restarted, and cannot be reached. Go on without.") from None
        self.needs_start = False
        return self._send(name, arguments, tick)

    def _send(self, name: str, arguments: dict[str, Any], tick: Callable[[], None]) -> types.CallToolResult:
        """A ToolError reaches the model under `share = "schema"` too, so none quotes the server."""
        from mcp.types import CONNECTION_CLOSED

        calling: Future[types.CallToolResult] = self._portal.start_task_soon(self._client.call_tool, name, arguments)
        try:
            return _result(calling, time.monotonic() + CALL_SECONDS, tick)
        except Exception as error:
            if self._serving.done() or getattr(error, "code", None) == CONNECTION_CLOSED:
                self.needs_start = True
                raise ToolError(
                    f"The connection to {self.name} has ended, so the call may or may not have run. "
                    "It is opened again with the next prompt."
                ) from None
            if isinstance(error, TimeoutError):
                raise ToolError(f"{self.name} gave no answer in {CALL_SECONDS:g} s. Go on without.") from None
            if self._http and self._http.refusal:
                self.needs_start |= self._http.lost_session
                raise ToolError(f"{self._http.refusal}.") from None
            raise
        finally:
            calling.cancel()


def _schema_fault(schema: dict[str, Any]) -> str:
    """Where `schema` breaks JSON Schema 2020-12, or "". Formats are not checked: a `pattern` need not suit Python."""
    from jsonschema import Draft202012Validator, SchemaError  # type: ignore[import-untyped]

    try:
        Draft202012Validator.check_schema(schema, format_checker=None)
    except SchemaError as error:
        return f"at `{shorten('.'.join(map(str, error.absolute_path)))}`"
    except RecursionError:
        return "nested too deeply"
    return ""


def _result(future: Future[T], deadline: float, tick: Callable[[], None]) -> T:
    """Wait for `future`, calling `tick` so that the user can stop the wait."""
    while not wait([future], TICK).done:
        tick()
        if time.monotonic() > deadline:
            raise TimeoutError
    return future.result()


def _name_for_providers(name: str) -> str:
    """MCP allows tool names that providers refuse. A respelt name gets a digest, to keep `a.b` apart from `a_b`."""
    plain = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= 64:
        return name
    return f"{plain[:57]}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"


def _as_cell_output(block: types.ContentBlock) -> CellOutput:
    from mcp import types

    match block:
        case types.ImageContent():  # `read_outputs` finds the real format from the bytes.
            return {"output_type": "display_data", "data": {"image/png": block.data}}
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            pass
        case types.ResourceLink():
            text = f"[A link to {block.uri}]"
        case _:
            text = f"[Content of type {block.type}, which cannot be read.]"
    return {"output_type": "stream", "text": text}
