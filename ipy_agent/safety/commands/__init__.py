"""Judging shell commands from their text, without running any of it."""

from ipy_agent.safety.commands.rules import CommandRules
from ipy_agent.safety.commands.verdict import Verdict, commands_in, judge
from ipy_agent.safety.commands.words import Call

__all__ = ["Call", "CommandRules", "Verdict", "commands_in", "judge"]
