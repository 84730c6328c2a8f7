"""The user's MCP servers, kept running from turn to turn and in step with the setting."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ipy_agent.core.errors import install_hint
from ipy_agent.core.events import Frontend, Notice, Waiting
from ipy_agent.core.text import count
from ipy_agent.tools.base import Tool

if TYPE_CHECKING:
    from ipy_agent.tools.mcp_server import Server


@dataclass
class _Member:
    entry: dict[str, Any]
    server: Server | None
    tools: list[Tool] | None = None  # None until the user has heard how its start went


class Pool:
    def __init__(self) -> None:
        self._members: dict[str, _Member] = {}

    def tools(self, entries: Mapping[str, dict[str, Any]], frontend: Frontend) -> dict[str, Tool]:
        """A server that failed to start is not tried again until its entry changes."""
        for name, member in list(self._members.items()):
            if member.entry != entries.get(name) or (member.server and member.server.lost):
                self._drop(name)
        try:
            self._start({name: entry for name, entry in entries.items() if name not in self._members}, frontend)
            for name, member in self._members.items():
                if member.server and member.tools is None:
                    member.tools = _listed(name, member.server, frontend)
        except KeyboardInterrupt:
            frontend.show(Notice("Stopped while the MCP servers were starting."))
            raise
        return {tool.spec.name: tool for name in entries for tool in self._members[name].tools or ()}

    def close(self) -> None:
        for name in list(self._members):
            self._drop(name)

    def _start(self, entries: Mapping[str, dict[str, Any]], frontend: Frontend) -> None:
        if not entries:
            return
        frontend.show(Waiting("Starting the MCP servers"))
        try:
            from ipy_agent.tools.mcp_server import Server
        except ImportError:
            remedy = f"{install_hint('mcp')}, and restart"
            frontend.show(Notice(f"MCP servers need version 2 of the `mcp` package: {remedy}.", "warning"))
            self._members |= {name: _Member(copy.deepcopy(entry), None) for name, entry in entries.items()}
            return
        for name, entry in entries.items():
            self._members[name] = _Member(copy.deepcopy(entry), Server(entry))

    def _drop(self, name: str) -> None:
        if server := self._members.pop(name).server:
            server.close()


def _listed(name: str, server: Server, frontend: Frontend) -> list[Tool]:
    from ipy_agent.tools.mcp_server import NotStarted
    from ipy_agent.tools.mcp_tools import tool_of

    frontend.show(Waiting(f"Starting the MCP server {name}"))
    try:
        tools = [tool_of(server, name, listed) for listed in server.tools(frontend.tick)]
    except NotStarted as cause:
        remedy = "Its tools are left out. Check its entry in the `mcp_servers` setting."
        frontend.show(Notice(f"The MCP server {name} did not start ({cause}). {remedy}", "warning"))
        return []
    frontend.show(Notice(f"The MCP server {name} offers {count(len(tools), 'tool')}."))
    return tools
