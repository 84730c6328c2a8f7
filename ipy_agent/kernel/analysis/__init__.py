"""What a cell's source says without being run: its names, its effects, and which of it is the agent's own code."""

from ipy_agent.kernel.analysis.effects import only_reads_files
from ipy_agent.kernel.analysis.syntax import parse_cell

__all__ = ["only_reads_files", "parse_cell"]
