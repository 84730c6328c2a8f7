"""Undo for variables: snapshot what a step can change, keep what it did change, and put that back in place."""

from ipy_agent.undo.variables.record import VariableKeeper, VariableRecord

__all__ = ["VariableKeeper", "VariableRecord"]
