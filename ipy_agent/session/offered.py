"""Which tools a turn is offered."""

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Frontend
from ipy_agent.core.tool import Tool
from ipy_agent.session.session import Session
from ipy_agent.tools.catalog import FOR_SMALL_MODELS, built_in_tools


def offered_tools(session: Session, frontend: Frontend, *, small: bool) -> dict[str, Tool]:
    tools = built_in_tools()
    names = session.settings.tools or (FOR_SMALL_MODELS if small else tools)
    if unknown := [name for name in names if name not in tools]:
        raise AgentError(f"The `tools` setting names {unknown[0]}, but the tools are: {', '.join(tools)}.")
    return {name: tools[name] for name in names}
