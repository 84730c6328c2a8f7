"""What the user's variables are and how they changed, found without running their code or their queries."""

from ipy_agent.data.changes import Change, Outline, change_of, outline
from ipy_agent.data.inspect_variable import describe
from ipy_agent.data.labels import EVERYTHING, KnownNames, Sharing
from ipy_agent.data.memory import free_memory
from ipy_agent.data.note import Summaries, columns_of, suggestions, summarize_variables, variables_note
from ipy_agent.data.objects import user_variables
from ipy_agent.data.summary import Summary, summarize

__all__ = [
    "EVERYTHING",
    "Change",
    "KnownNames",
    "Outline",
    "Sharing",
    "Summaries",
    "Summary",
    "change_of",
    "columns_of",
    "describe",
    "free_memory",
    "outline",
    "suggestions",
    "summarize",
    "summarize_variables",
    "user_variables",
    "variables_note",
]
