"""The chat panel: one for each agent, however often it is shown."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipy_agent.agent import Agent, session_of
from ipy_agent.core.errors import AgentError
from ipy_agent.kernel.shell import in_kernel

if TYPE_CHECKING:
    from ipy_agent.ui.panel.panel import Panel

_panels: dict[Agent, Panel] = {}


def show_panel(agent: Agent) -> None:
    if not in_kernel(agent.parent):
        raise AgentError("The panel needs a notebook. In a terminal, use %agent, or run `ipy-agent` for a chat.")
    from ipy_agent.ui.panel.panel import Panel

    if agent in _panels and _panels[agent].closed:  # as by ipywidgets.Widget.close_all()
        close_panel(agent)
    if agent not in _panels:
        _panels[agent] = Panel(session_of(agent))
    _panels[agent].display()


def close_panel(agent: Agent) -> None:
    if panel := _panels.pop(agent, None):
        panel.close()
