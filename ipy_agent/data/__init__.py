"""What the user's variables are and how they changed, found without running their code or their queries."""

from ipy_agent.data.changes import Change, Outline, WasWritten, after_join, change_of, outline
from ipy_agent.data.folders import Listings, list_folders, new_paths
from ipy_agent.data.inspect_variable import describe
from ipy_agent.data.joins import RowOrigin, joins_in
from ipy_agent.data.labels import EVERYTHING, KnownNames, Sharing
from ipy_agent.data.memory import free_memory
from ipy_agent.data.note import Summaries, columns_of, suggestions, summarize_variables, variables_note, versions
from ipy_agent.data.objects import user_variables
from ipy_agent.data.summary import Summary, summarize

__all__ = [
    "EVERYTHING",
    "Change",
    "KnownNames",
    "Listings",
    "Outline",
    "RowOrigin",
    "Sharing",
    "Summaries",
    "Summary",
    "WasWritten",
    "after_join",
    "change_of",
    "columns_of",
    "describe",
    "free_memory",
    "joins_in",
    "list_folders",
    "new_paths",
    "outline",
    "suggestions",
    "summarize",
    "summarize_variables",
    "user_variables",
    "variables_note",
    "versions",
]
