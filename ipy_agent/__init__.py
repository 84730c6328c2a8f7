"""An AI agent that works inside your IPython kernel. Start with `%load_ext ipy_agent`."""

from ipy_agent.agent import Agent, current
from ipy_agent.core.errors import AgentError
from ipy_agent.tools.custom import tool
from ipy_agent.ui.magic import load as load_ipython_extension
from ipy_agent.ui.magic import unload as unload_ipython_extension

__all__ = ["Agent", "AgentError", "current", "load_ipython_extension", "tool", "unload_ipython_extension"]
