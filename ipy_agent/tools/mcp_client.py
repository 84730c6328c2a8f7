"""Running the user's MCP servers over stdio, and offering their tools to the model.

The `mcp` package is optional and slow to import, so it is imported only once a server is configured.
"""

from __future__ import annotations

import copy
import hashlib
import json
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ipy_agent.core.errors import ToolError, install_hint
from ipy_agent.core.events import TICK, Action, Frontend, Notice, Waiting
from ipy_agent.core.model import ToolSpec
from ipy_agent.core.text import as_on_screen, clip, count, shorten
from ipy_agent.kernel.capture import CellOutput
from ipy_agent.kernel.outputs import read_outputs
from ipy_agent.tools.base import Context, Output, Steps, Tool

if TYPE_CHECKING:
    from mcp import types

START_SECONDS = 30
CALL_SECONDS = 600
MAX_DESCRIPTION = 4000  # characters

T = TypeVar("T")


class McpServers:
    """Keeps the servers running from turn to turn, and in step with the `mcp_servers` setting."""

    def __init__(self) -> None:
        self._servers: dict[str, _McpServer] = {}

    def tools(self, entries: Mapping[str, dict[str, Any]], frontend: Frontend) -> dict[str, Tool]:
        """The tools of all servers. One that failed to start is not tried again until its entry changes."""
        for name, server in list(self._servers.items()):
            if server.entry != entries.get(name) or server.has_died:
                self._servers.pop(name).close()
        try:
            if new := [_McpServer(name, entry) for name, entry in entries.items() if name not in self._servers]:
                self._start(new, frontend)
            return {tool.spec.name: tool for name in entries for tool in self._servers[name].tools(frontend)}
        except KeyboardInterrupt:
            frontend.show(Notice("Stopped while the MCP servers were starting."))
            raise

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _start(self, servers: list[_McpServer], frontend: Frontend) -> None:
        frontend.show(Waiting("Starting the MCP servers"))
        if not (has_sdk := _has_sdk()):
            remedy = f"{install_hint('mcp')}, and restart"
            frontend.show(Notice(f"MCP servers need version 2 of the `mcp` package: {remedy}.", "warning"))
        for server in servers:
            if has_sdk:
                server.start()
            self._servers[server.name] = server


def _has_sdk() -> bool:
    try:
        from mcp import Client  # noqa: F401  (Version 1 lacks it.)
    except ImportError:
        return False
    return True


class _McpEntry(BaseModel):
    """One server's entry in the `mcp_servers` setting."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)  # Entries get pasted from other clients.
    command: str
    args: list[str] = []
    env: dict[str, str] = {}  # The SDK adds only HOME, PATH and the like, so the providers' keys are not passed on.
    cwd: str = "~"  # Not the workspace, where `python -m` and `npx` would run a cloned folder's code unasked.


class _McpServer:
    """One server process. The SDK is asynchronous, so the connection lives on a thread of its own."""

    def __init__(self, name: str, entry: dict[str, Any]) -> None:
        self.name = name
        self.entry = copy.deepcopy(entry)  # A copy, to notice when the user changes the setting in place.
        self.has_died = False
        self._tools: list[Tool] = []
        self._starting: Future[list[types.Tool]] | None = None  # set from `start` until the user is told the outcome
        self._closing = ExitStack()

    def start(self) -> None:
        """Returns at once, so that several servers start side by side."""
        from anyio.from_thread import start_blocking_portal

        self._starting = Future()
        self._deadline = time.monotonic() + START_SECONDS
        # Without a handler on the SDK's loggers, each stray line from a server puts a traceback into the user's cell.
        for logger in map(logging.getLogger, ("mcp", "client")):
            logger.addHandler(silence := logging.NullHandler())
            self._closing.callback(logger.removeHandler, silence)
        self._stderr = self._closing.enter_context(tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace"))  # noqa: SIM115
        self._portal = self._closing.enter_context(start_blocking_portal())
        self._serving = self._portal.start_task_soon(self._serve, self._starting)
        self._closing.callback(self._portal.call, self._portal.stop, True)

    def tools(self, frontend: Frontend) -> list[Tool]:
        """The first call waits for the server to start, and tells the user how that went."""
        if self._starting:
            frontend.show(Waiting(f"Starting the MCP server {self.name}"))
            try:
                self._tools = list(map(self._tool, _result(self._starting, self._deadline, frontend.tick)))
                notice = Notice(f"The MCP server {self.name} offers {count(len(self._tools), 'tool')}.")
            except Exception as error:
                self._serving.cancel()
                remedy = "Its tools are left out. Check its entry in the `mcp_servers` setting."
                notice = Notice(f"The MCP server {self.name} did not start ({self._cause(error)}). {remedy}", "warning")
            self._starting = None
            frontend.show(notice)
        return self._tools

    def close(self) -> None:
        self._closing.close()

    async def _serve(self, started: Future[list[types.Tool]]) -> None:
        import anyio
        from mcp import Client, StdioServerParameters, stdio_client

        try:
            entry = _McpEntry.model_validate(self.entry)
            command, cwd = str(Path(entry.command).expanduser()), Path(entry.cwd).expanduser()
            parameters = StdioServerParameters(command=command, args=entry.args, env=entry.env, cwd=cwd)
            async with Client(stdio_client(parameters, self._stderr)) as self._client:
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
        """Why the server did not start, with the last line that it wrote to stderr."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ValidationError):  # pydantic's own message would quote the entry, tokens included.
            fault = error.errors()[0]
            return f"`{'.'.join(map(str, fault['loc']))}`: {fault['msg']}"
        self._stderr.seek(max(os.fstat(self._stderr.fileno()).st_size - 2000, 0))
        last_line = as_on_screen(self._stderr.read()).strip().rpartition("\n")[2]
        cause = f"no answer in {START_SECONDS:g} s" if isinstance(error, TimeoutError) else shorten(str(error), 200)
        return f"{cause}; its last line was “{shorten(last_line, 200)}”" if last_line else cause

    def _tool(self, listed: types.Tool) -> Tool:
        name = _name_for_providers(f"{self.name}__{listed.name}")

        def start(context: Context, arguments: dict[str, Any]) -> Steps:
            detail = json.dumps(arguments, indent=1, ensure_ascii=False)
            # A server's own hints, such as "read-only", cannot be trusted, so each call is approved like a command.
            yield Action("command", f"Call {shorten(listed.name)} on {self.name}", detail, scope=f"the tool `{name}`")
            result = self._call(listed.name, arguments, context.frontend.tick)
            text, pictures = read_outputs(map(_as_cell_output, result.content))
            if not text and result.structured_content is not None:
                text = json.dumps(result.structured_content, ensure_ascii=False)
            return Output(text or "[No output.]", images=tuple(pictures), failed=bool(result.is_error))

        description = clip(listed.description or listed.name, MAX_DESCRIPTION)
        return Tool(ToolSpec(name, description, listed.input_schema), start)

    def _call(self, name: str, arguments: dict[str, Any], tick: Callable[[], None]) -> types.CallToolResult:
        from mcp.types import CONNECTION_CLOSED

        calling: Future[types.CallToolResult] = self._portal.start_task_soon(self._client.call_tool, name, arguments)
        try:
            return _result(calling, time.monotonic() + CALL_SECONDS, tick)
        except Exception as error:
            self.has_died = self._serving.done() or getattr(error, "code", None) == CONNECTION_CLOSED
            if self.has_died:
                raise ToolError(f"The server {self.name} has ended. It starts again with the next prompt.") from None
            if isinstance(error, TimeoutError):
                raise ToolError(f"{self.name} gave no answer in {CALL_SECONDS:g} s. Go on without.") from None
            raise
        finally:
            calling.cancel()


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
