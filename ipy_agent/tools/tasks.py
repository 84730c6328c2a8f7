"""The two to-do tools. `update_todos` shows a checklist during one job.

`tasks` keeps a lasting list in `.tasks/task.json`, which several kernels and the user may all change.
"""

import hashlib
import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import TICK, Action, Todo
from ipy_agent.core.fileio import DRAFT_PREFIX, cause_of, state_folder, write_atomically
from ipy_agent.core.text import count, diff, tally
from ipy_agent.safety.paths import resolve
from ipy_agent.tools.base import Context, Output, Steps
from ipy_agent.tools.text_files import NOT_ASCII, TextFile

NAME = ".tasks/task.json"
VERSION = 1
MAX_TASKS = 2000
MAX_TEXT = 2000
LOCK_SECONDS = 30
MAX_TODOS = 100
MAX_TODO_TEXT = 500


class Task(BaseModel):
    model_config = ConfigDict(extra="allow")  # Whatever else people note in the file is kept.
    id: int = Field(ge=0)
    text: str
    status: Literal["pending", "in_progress", "done"] = "pending"


class TaskList(BaseModel):
    model_config = ConfigDict(extra="allow")
    version: int
    next_id: int = 1  # An id is never given twice, so an edit from an old reading cannot hit another task.
    tasks: list[Task]


# One task as the model sends it. A docstring here would become part of the tool's schema.
@dataclass(frozen=True)
class Item:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012 (or a misnamed field would be dropped in silence)
    id: int | None = None
    text: str | None = None
    status: Literal["pending", "in_progress", "done", "removed"] | None = None


def tasks(context: Context, /, action: Literal["read", "write", "edit"], items: list[Item] | None = None) -> Steps:
    """The project's task list, which outlasts this conversation.
    `write` replaces it; `edit` changes items by id, and adds those with none."""
    path = path_in(context.paths.workspace)
    if action == "read":
        yield Action("read", "Read the task list", paths=(path,))
        if path.exists():
            context.seen_files.note(path)  # Before the read, so that a change made during it counts as unseen.
        found = load(path).tasks
        listing = _listing("" if found else "There are no tasks.", found, count(len(found), "task"))
        return listing.noting(_doubt_about(path))
    if items is None or (action == "edit" and not items):
        raise ToolError(f"`{action}` needs `items`, each with `text`, `status` or both.")
    if len(items) > MAX_TASKS or any(len(item.text or "") > MAX_TEXT for item in items):
        raise ToolError(f"Keep it to {MAX_TASKS:,} tasks of at most {MAX_TEXT:,} characters.")
    return (yield from _change(context, path, items, whole=action == "write"))


def _change(context: Context, path: Path, items: list[Item], *, whole: bool) -> Steps:
    def latest() -> TaskList:
        found = load(path)
        if whole and found.tasks and not context.seen_files.is_current(path):
            raise ToolError("The list holds changes that you have not read. Read it first, or use `edit`.")
        return found

    def named(found: TaskList) -> list[Task]:
        ids = {item.id for item in items}
        return [task for task in found.tasks if task.id in ids]

    shown = latest()
    changes = diff(_lines(shown.tasks), _lines(_applied(shown, items, whole).tasks))
    yield Action("edit", f"Edit {NAME}", changes, "diff", (path,))
    if path_in(context.paths.workspace) != path:
        raise ToolError(f"{NAME} moved while the user was deciding. Read it again.")
    with _locked(path, context.frontend.tick):
        before = latest()  # Read again, to keep what others changed while the user was deciding.
        if named(before) != named(shown):
            raise ToolError("One of these tasks changed while the user was deciding. Read the list again.")
        up_to_date = not before.tasks or context.seen_files.is_current(path)
        after = _applied(before, items, whole)
        _save(path, after)
        if up_to_date:
            context.seen_files.note(path)
    old = {task.id: task for task in before.tasks}
    changed = [task for task in after.tasks if task != old.get(task.id)]
    listing = _listing(f"Saved. The list has {count(len(after.tasks), 'task')}.", changed, tally(changes))
    return listing.noting(_doubt_about(path))


def _applied(before: TaskList, items: list[Item], whole: bool) -> TaskList:
    """The list after the model's `items`. With `whole`, the tasks that they do not name are dropped."""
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
    withheld = "".join(f"#{task.id} [{task.status}] (text withheld)\n" for task in found)
    return Output(f"{headline}\n{_lines(found)}".strip(), summary, schema_text=f"{headline}\n{withheld}".strip())


# The file


def path_in(workspace: Path) -> Path:
    return resolve(workspace / NAME)


def load(path: Path) -> TaskList:
    if not path.exists():
        return TaskList(version=VERSION, next_id=_next_unused_id(path), tasks=[])
    if not path.is_file():
        raise _damaged("it is not a file")
    try:
        document = json.loads(TextFile.load(path).text)
        if isinstance(document, dict) and isinstance(version := document.get("version"), int) and version > VERSION:
            raise ToolError(f"{NAME} is in format {version}, from a newer ipy_agent. Upgrade to use it.")
        found = TaskList.model_validate(document)
    except json.JSONDecodeError as error:
        raise _damaged(f"line {error.lineno}: {error.msg}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise _damaged(f"{where}: {fault['msg']}" if where else "it is not a JSON object") from None
    except (RecursionError, ValueError):
        raise _damaged("its nesting or its numbers are too large") from None
    except OSError as error:
        raise ToolError(f"{NAME} cannot be read: {cause_of(error)}.") from None
    ids = {task.id for task in found.tasks}
    if len(ids) < len(found.tasks):
        raise _damaged("two tasks have the same id")
    found.next_id = max(found.next_id, max(ids, default=0) + 1, _next_unused_id(path))
    return found


def _save(path: Path, tasks: TaskList) -> None:
    """Call with the lock held. The file keeps its encoding and line ends."""
    file = TextFile.load(path) if path.exists() else TextFile(path.name)
    text = json.dumps(tasks.model_dump(), indent=2, ensure_ascii=False)
    if file.guessed:
        text = _new_letters_escaped(text, file.stored)
    write_atomically(path, file.bytes_for(f"{text}\n"))
    with suppress(OSError):  # Without a state folder there is no undo, so the file's own `next_id` is enough.
        _id_record(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(_id_record(path), str(tasks.next_id).encode())


def _doubt_about(path: Path) -> str:
    if not path.is_file() or not (file := TextFile.load(path)).guessed:
        return ""
    return f"{NAME} is not valid UTF-8, and {file.encoding} is a guess. If letters look wrong, tell the user."


def _new_letters_escaped(text: str, before: str) -> str:
    """Write new non-ASCII letters as JSON escapes, which are right even if the encoding was guessed wrongly."""
    held = Counter(NOT_ASCII.findall(before))

    def spelling(letters: re.Match[str]) -> str:
        held[letters[0]] -= 1
        return letters[0] if held[letters[0]] >= 0 else json.dumps(letters[0])[1:-1]

    return NOT_ASCII.sub(spelling, text)


def _id_record(path: Path) -> Path:
    """Where `next_id` is kept a second time, because undo and git can set the file's own value back."""
    return state_folder() / "task-ids-1" / hashlib.sha256(bytes(path)).hexdigest()[:32]


def _next_unused_id(path: Path) -> int:
    with suppress(OSError, ValueError):
        return max(int(_id_record(path).read_bytes()), 1)
    return 1


@contextmanager
def _locked(path: Path, tick: Callable[[], None]) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + LOCK_SECONDS
    while (lock := _take_lock(path.parent)) is None:
        if time.monotonic() > deadline:
            raise ToolError(f"Another program has held {NAME} for {LOCK_SECONDS} s. Try later.")
        tick()
        time.sleep(TICK / 5)
    try:
        yield
    finally:
        os.close(lock)


def _take_lock(folder: Path) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if another has the lock.

    The lock is on the folder: the file is replaced at each save, and a lock file would be litter. Windows cannot lock
    a folder, but it deletes a temporary file when that is closed, even by a crash.
    """
    if sys.platform == "win32":
        try:
            return os.open(folder / f"{DRAFT_PREFIX}lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except (FileExistsError, PermissionError):  # The second comes while the file is being deleted.
            return None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor


def _damaged(cause: str) -> ToolError:
    return ToolError(f"{NAME} is damaged ({cause}), and was left as it is. It needs mending or deleting by hand.")


def update_todos(context: Context, /, todos: list[Todo]) -> Steps:
    """Show the user your checklist for a job of several steps. Send the whole list each time."""
    if len(todos) > MAX_TODOS or any(len(todo.text) > MAX_TODO_TEXT for todo in todos):
        raise ToolError(f"Keep it to {MAX_TODOS} items of at most {MAX_TODO_TEXT} characters.")
    yield Action("read", "Checklist")
    context.todos[:] = todos
    return Output.plain("Shown.", f"{sum(todo.status == 'done' for todo in todos)} of {len(todos)} done")
