"""What a cell's source says without being run: its names, and which of it is the agent's own code."""

from ipy_agent.kernel.analysis.syntax import parse_cell

__all__ = ["parse_cell"]
