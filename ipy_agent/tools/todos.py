"""update_todos: the checklist that the user sees during a long job."""

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action, Todo
from ipy_agent.tools.base import Context, Output, Steps

MAX_TODOS = 100
MAX_TODO_TEXT = 500


def update_todos(context: Context, /, todos: list[Todo]) -> Steps:
    """Show the user your checklist for a job of several steps. Send the whole list each time."""
    if len(todos) > MAX_TODOS or any(len(todo.text) > MAX_TODO_TEXT for todo in todos):
        raise ToolError(f"Keep it to {MAX_TODOS} items of at most {MAX_TODO_TEXT} characters.")
    yield Action("read", "Checklist")
    context.todos[:] = todos
    return Output.plain("Shown.", f"{sum(todo.status == 'done' for todo in todos)} of {len(todos)} done")
