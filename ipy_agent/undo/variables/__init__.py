"""Undo for variables: snapshot what a step can reach, keep what it changed, and put that back in place."""

from ipy_agent.undo.variables.keeper import VariableKeeper
from ipy_agent.undo.variables.record import VariableRecord

__all__ = ["VariableKeeper", "VariableRecord"]
