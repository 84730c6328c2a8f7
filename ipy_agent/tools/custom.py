"""The user's own functions as tools. `import ipy_agent` loads this file, so the rest is imported on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from ipy_agent.tools.base import Tool

F = TypeVar("F", bound=Callable[..., Any])

declared: dict[str, Tool] = {}


def tool(function: F) -> F:
    """Offer a function to the model from the next turn on, under the same approvals as Python code.

    It needs a docstring and a type hint on each parameter. Declaring the name again replaces it.
    """
    from ipy_agent.tools.custom_function import tool_calling

    made = tool_calling(function)
    declared[made.spec.name] = made
    return function
