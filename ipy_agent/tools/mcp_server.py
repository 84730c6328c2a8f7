"""One MCP server over stdio. The SDK is asynchronous, so it lives on a thread of its own."""

import logging
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client, types
from pydantic import BaseModel, ConfigDict, ValidationError

from ipy_agent.core.events import TICK
from ipy_agent.core.text import as_on_screen, shorten

START_SECONDS = 30
CALL_SECONDS = 600

T = TypeVar("T")


class NotStarted(Exception):
    """The message says why."""


class _Entry(BaseModel):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)  # Entries get pasted from other clients.
    command: str
    args: list[str] = []
    env: dict[str, str] = {}  # The SDK adds only HOME, PATH and the like, so no key of ours gets there.
    cwd: str = "~"  # Not the workspace, where `python -m` and `npx` would run a cloned folder's code unasked.


class Server:
    """It starts in the background. Call `close` in the end, whether it started or not."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self.lost = False
        self._ready: Future[list[types.Tool]] = Future()
        self._deadline = time.monotonic() + START_SECONDS
        self._closing = ExitStack()
        # With no handler, each stray line from a server would put a traceback into the user's cell.
        for logger in map(logging.getLogger, ("mcp", "client")):  # Both are the SDK's.
            logger.addHandler(silence := logging.NullHandler())
            self._closing.callback(logger.removeHandler, silence)
        self._log = self._closing.enter_context(tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace"))  # noqa: SIM115
        self._portal = self._closing.enter_context(start_blocking_portal())
        self._serving = self._portal.start_task_soon(self._serve, entry)
        self._closing.callback(self._portal.call, self._portal.stop, True)

    def tools(self, tick: Callable[[], None]) -> list[types.Tool]:
        try:
            return _result(self._ready, self._deadline, tick)
        except Exception as error:
            self._serving.cancel()
            raise NotStarted(self._why(error)) from None

    def call(self, name: str, arguments: dict[str, Any], tick: Callable[[], None]) -> types.CallToolResult:
        calling: Future[types.CallToolResult] = self._portal.start_task_soon(self._client.call_tool, name, arguments)
        try:
            return _result(calling, time.monotonic() + CALL_SECONDS, tick)
        except Exception as error:
            self.lost = self._serving.done() or getattr(error, "code", None) == types.CONNECTION_CLOSED
            raise
        finally:
            calling.cancel()

    def close(self) -> None:
        self._closing.close()

    async def _serve(self, entry: dict[str, Any]) -> None:
        try:
            valid = _Entry.model_validate(entry)
            command, cwd = str(Path(valid.command).expanduser()), Path(valid.cwd).expanduser()
            parameters = StdioServerParameters(command=command, args=valid.args, env=valid.env, cwd=cwd)
            async with Client(stdio_client(parameters, self._log)) as self._client:
                page = await self._client.list_tools()
                tools = list(page.tools)
                while page.next_cursor:
                    page = await self._client.list_tools(cursor=page.next_cursor)
                    tools += page.tools
                self._ready.set_result(tools)
                await anyio.sleep_forever()
        except Exception as error:
            if not self._ready.done():
                self._ready.set_exception(error)

    def _why(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ValidationError):  # Its own message would quote the entry, tokens included.
            fault = error.errors()[0]
            return f"`{'.'.join(map(str, fault['loc']))}`: {fault['msg']}"
        self._log.seek(max(os.fstat(self._log.fileno()).st_size - 2000, 0))
        said = as_on_screen(self._log.read()).strip().rpartition("\n")[2]
        cause = f"no answer in {START_SECONDS:g} s" if isinstance(error, TimeoutError) else shorten(str(error), 200)
        return f"{cause}; its last line was “{shorten(said, 200)}”" if said else cause


def _result(future: Future[T], deadline: float, tick: Callable[[], None]) -> T:
    while not wait([future], TICK).done:
        tick()
        if time.monotonic() > deadline:
            raise TimeoutError
    return future.result()
