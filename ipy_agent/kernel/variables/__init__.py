"""What the user's variables are and how they changed, found without running their code or their queries."""

from ipy_agent.kernel.variables.changes import Change, changes
from ipy_agent.kernel.variables.describing import describe
from ipy_agent.kernel.variables.memory import free_memory
from ipy_agent.kernel.variables.namespace import user_variables
from ipy_agent.kernel.variables.news import columns_of, news
from ipy_agent.kernel.variables.suggestions import suggestions
from ipy_agent.kernel.variables.survey import Survey, survey

__all__ = [
    "Change",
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
