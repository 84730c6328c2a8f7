"""tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ipy_agent.core.diff import diff, tally
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action
from ipy_agent.core.text import count
from ipy_agent.core.tool import Output, Steps
from ipy_agent.tools import task_file
from ipy_agent.tools.context import Context
from ipy_agent.tools.task_file import Task, TaskList

MAX_TASKS = 2000
MAX_TEXT = 2000


@dataclass(frozen=True)
class Item:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012 (or a misnamed field would be dropped in silence)
    id: int | None = None
    text: str | None = None
    status: Literal["pending", "in_progress", "done", "removed"] | None = None


def tasks(context: Context, /, action: Literal["read", "write", "edit"], items: list[Item] | None = None) -> Steps:
    """The project's task list, which outlasts this conversation.
    `write` replaces it; `edit` changes items by id, and adds those with none."""
    path = task_file.path_in(context.paths.workspace)
    if action == "read":
        yield Action("read", "Read the task list", paths=(path,))
        if path.exists():
            context.ledger.note(path)  # First, so that a change in between counts as unseen.
        found = task_file.load(path).tasks
        listing = _listing("" if found else "There are no tasks.", found, count(len(found), "task"))
        return listing.noting(task_file.doubt_about(path))
    if items is None or (action == "edit" and not items):
        raise ToolError(f"`{action}` needs `items`, each with `text`, `status` or both.")
    if len(items) > MAX_TASKS or any(len(item.text or "") > MAX_TEXT for item in items):
        raise ToolError(f"Keep it to {MAX_TASKS:,} tasks of at most {MAX_TEXT:,} characters.")
    return (yield from _change(context, path, items, whole=action == "write"))


def _change(context: Context, path: Path, items: list[Item], *, whole: bool) -> Steps:
    def latest() -> TaskList:
        found = task_file.load(path)
        if whole and found.tasks and not _has_seen(context, path):
            raise ToolError("The list holds changes that you have not read. Read it first, or use `edit`.")
        return found

    def named(found: TaskList) -> list[Task]:
        ids = {item.id for item in items}
        return [task for task in found.tasks if task.id in ids]

    shown = latest()
    changes = diff(_lines(shown.tasks), _lines(_applied(shown, items, whole).tasks))
    yield Action("edit", f"Edit {task_file.NAME}", changes, "diff", (path,))
    if task_file.path_in(context.paths.workspace) != path:
        raise ToolError(f"{task_file.NAME} moved while the user was deciding. Read it again.")
    with task_file.locked(path, context.frontend.tick):
        before = latest()  # What others did meanwhile is kept.
        if named(before) != named(shown):
            raise ToolError("One of these tasks changed while the user was deciding. Read the list again.")
        up_to_date = not before.tasks or _has_seen(context, path)
        after = _applied(before, items, whole)
        task_file.save(path, after)
        if up_to_date:
            context.ledger.note(path)
    old = {task.id: task for task in before.tasks}
    changed = [task for task in after.tasks if task != old.get(task.id)]
    listing = _listing(f"Saved. The list has {count(len(after.tasks), 'task')}.", changed, tally(changes))
    return listing.noting(task_file.doubt_about(path))


def _has_seen(context: Context, path: Path) -> bool:
    try:
        context.ledger.require_unchanged(path)
    except ToolError:
        return False
    return path in context.ledger


def _applied(before: TaskList, items: list[Item], whole: bool) -> TaskList:
    known = {task.id: task for task in before.tasks}
    kept, next_id = {} if whole else dict(known), before.next_id
    ids = [item.id for item in items if item.id is not None]
    if len(set(ids)) < len(ids):
        raise ToolError("Two items have the same id. Name each task once.")
    for item in items:
        if item.id is not None and item.id in known:
            task = known[item.id]
        elif item.id is not None and not whole:
            raise ToolError(f"There is no task {item.id}. Read the list; to add a task, leave out `id`.")
        else:
            task, next_id = Task(id=next_id, text=""), next_id + 1
        text = task.text if item.text is None else item.text.strip()
        if item.status == "removed":
            kept.pop(task.id, None)
        elif not text:
            raise ToolError("A task needs `text`.")
        else:
            kept[task.id] = task.model_copy(update={"text": text, "status": item.status or task.status})
    if len(kept) > max(MAX_TASKS, len(known)):
        raise ToolError(f"The list holds at most {MAX_TASKS:,} tasks. Remove some that are done.")
    return before.model_copy(update={"tasks": list(kept.values()), "next_id": next_id})


def _lines(found: Sequence[Task]) -> str:
    return "".join(f"#{task.id} [{task.status}] {task.text}\n" for task in found)


def _listing(headline: str, found: Sequence[Task], summary: str) -> Output:
    # A task may quote the data, and may date from a conversation in which values were shared.
    bare = "".join(f"#{task.id} [{task.status}] (text withheld)\n" for task in found)
    return Output(f"{headline}\n{_lines(found)}".strip(), summary, bare=f"{headline}\n{bare}".strip())
