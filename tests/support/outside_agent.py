"""An outside agent: the official MCP client, which starts `ipy-agent mcp` as the line that /pair prints says to."""

import re
import shlex
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, types


@dataclass
class Result:
    text: str
    failed: bool
    images: list


def server_command(report):
    return shlex.split(re.search(r"claude mcp add --scope user ipy-agent -- (.*)", report)[1])


class OutsideAgent:
    def __init__(self, command, name="Scripted Agent", **options):
        server = StdioServerParameters(
            command=command[0], args=command[1:], env={"PYTHONPATH": str(Path(__file__).parents[2])}
        )
        self._client = Client(server, client_info=types.Implementation(name=name, version="1"), **options)

    def __enter__(self):
        with ExitStack() as closing:
            self._portal = closing.enter_context(start_blocking_portal())
            closing.enter_context(self._portal.wrap_async_context_manager(self._client))
            self._closing = closing.pop_all()
        return self

    def __exit__(self, *_):
        self._closing.close()

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def start(self, tool, /, **arguments):
        """Returns a future, which can be cancelled."""
        return self._portal.start_task_soon(self._call, tool, arguments)

    def call(self, tool, /, **arguments):
        return self.start(tool, **arguments).result(90)

    async def _call(self, tool, arguments):
        result = await self._client.call_tool(tool, arguments)
        text = "\n".join(block.text for block in result.content if block.type == "text")
        return Result(text, result.is_error, [block for block in result.content if block.type == "image"])
