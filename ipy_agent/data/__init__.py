"""What the user's variables are and how they changed, found without running their code or their queries."""

from ipy_agent.data.changes import Change, changes
from ipy_agent.data.describing import describe
from ipy_agent.data.labels import EVERYTHING, KnownNames, Sharing
from ipy_agent.data.memory import free_memory
from ipy_agent.data.namespace import user_variables
from ipy_agent.data.news import columns_of, news
from ipy_agent.data.suggestions import suggestions
from ipy_agent.data.survey import Survey, survey

__all__ = [
    "EVERYTHING",
    "Change",
    "KnownNames",
    "Sharing",
    "Survey",
    "changes",
    "columns_of",
    "describe",
    "free_memory",
    "news",
    "suggestions",
    "survey",
    "user_variables",
]
