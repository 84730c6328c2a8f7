"""Which tools a turn is offered."""

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Frontend, Notice
from ipy_agent.core.tool import Tool
from ipy_agent.session.session import Session
from ipy_agent.tools import custom
from ipy_agent.tools.catalog import FOR_SMALL_MODELS, built_in_tools

MAX_TOOLS = 128  # OpenAI refuses a request with more.


def offered_tools(session: Session, frontend: Frontend, *, small: bool) -> dict[str, Tool]:
    tools = built_in_tools() | custom.declared
    names = session.settings.tools or ([*FOR_SMALL_MODELS, *custom.declared] if small else [])
    if not names or not tools.keys() >= set(names):
        tools |= {name: tool for name, tool in _from_servers(session, frontend).items() if name not in tools}
    # A server that did not start has had its notice, and the turn goes on without its tools.
    prefixes = [f"{server}__" for server in session.settings.mcp_servers]
    absent = tuple(prefix for prefix in prefixes if not any(name.startswith(prefix) for name in tools))
    if unknown := [name for name in names if name not in tools and not name.startswith(absent)]:
        raise AgentError(f"The `tools` setting names {unknown[0]}, but the tools are: {', '.join(tools)}.")
    names = [name for name in names or tools if name in tools]
    if len(names) > MAX_TOOLS:
        line = f"Only the first {MAX_TOOLS} of {len(names):,} tools are offered. Choose with the `tools` setting."
        if session.said.get("tools") != line:
            frontend.show(Notice(line, "warning"))
        session.said["tools"] = line
    return {name: tools[name] for name in names[:MAX_TOOLS]}


def _from_servers(session: Session, frontend: Frontend) -> dict[str, Tool]:
    for entry in session.settings.mcp_servers.values():
        if isinstance(variables := entry.get("env"), dict):  # A server may echo its own token.
            session.outbound.secrets.learn_variables({str(name): str(value) for name, value in variables.items()})
    return session.mcp.tools(session.settings.mcp_servers, frontend)
