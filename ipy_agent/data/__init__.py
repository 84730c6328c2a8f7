"""What the user's variables are and how they changed, found without running their code or their queries."""

from ipy_agent.data.changes import Change, Outline, change_of, outline
from ipy_agent.data.describe import describe
from ipy_agent.data.labels import EVERYTHING, KnownNames, Sharing
from ipy_agent.data.memory import free_memory
from ipy_agent.data.objects import user_variables
from ipy_agent.data.summary import Fact, Survey, columns_of, fact_of, news, suggestions, survey
from ipy_agent.data.tables import table_of

__all__ = [
    "EVERYTHING",
    "Change",
    "Fact",
    "KnownNames",
    "Outline",
    "Sharing",
    "Survey",
    "change_of",
    "columns_of",
    "describe",
    "fact_of",
    "free_memory",
    "news",
    "outline",
    "suggestions",
    "survey",
    "table_of",
    "user_variables",
]
