"""Judging shell commands from their text, without running any of it."""

from ipy_agent.safety.commands.rules import CommandRules
from ipy_agent.safety.commands.verdict import Verdict, judge, overwritten_paths

__all__ = ["CommandRules", "Verdict", "judge", "overwritten_paths"]
