"""The lasting task list in `.tasks/task.json`, which several kernels and the user's editor may all change."""

import hashlib
import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import TICK
from ipy_agent.core.files import write_atomically
from ipy_agent.core.folders import state_folder
from ipy_agent.safety.paths import resolve
from ipy_agent.tools.textfile import NOT_ASCII, TextFile

NAME = ".tasks/task.json"
VERSION = 1
LOCK_SECONDS = 30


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
        raise ToolError(f"{NAME} cannot be read: {error.strerror}.") from None
    ids = {task.id for task in found.tasks}
    if len(ids) < len(found.tasks):
        raise _damaged("two tasks have the same id")
    found.next_id = max(found.next_id, max(ids, default=0) + 1, _next_unused_id(path))
    return found


def save(path: Path, tasks: TaskList) -> None:
    """Call with the lock held. The file keeps its encoding and line ends."""
    file = TextFile.load(path) if path.exists() else TextFile(path.name)
    text = json.dumps(tasks.model_dump(), indent=2, ensure_ascii=False)
    if file.guessed:
        text = _new_letters_escaped(text, file.stored)
    write_atomically(path, file.bytes_for(f"{text}\n"))
    with suppress(OSError):  # Without a state folder undo cannot take the list back either.
        _id_record(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(_id_record(path), str(tasks.next_id).encode())


def doubt_about(path: Path) -> str:
    if not path.is_file() or not (file := TextFile.load(path)).guessed:
        return ""
    return f"{NAME} is not valid UTF-8, and {file.encoding} is a guess. If letters look wrong, tell the user."


def _new_letters_escaped(text: str, before: str) -> str:
    """Under a guessed encoding, what the file held keeps its bytes, and JSON's escapes are right in any encoding."""
    held = Counter(NOT_ASCII.findall(before))

    def spelling(letters: re.Match[str]) -> str:
        held[letters[0]] -= 1
        return letters[0] if held[letters[0]] >= 0 else json.dumps(letters[0])[1:-1]

    return NOT_ASCII.sub(spelling, text)


def _id_record(path: Path) -> Path:
    """Undo and git take the file's own `next_id` back, so it is also kept where they do not reach."""
    return state_folder() / "task-ids-1" / hashlib.sha256(bytes(path)).hexdigest()[:32]


def _next_unused_id(path: Path) -> int:
    with suppress(OSError, ValueError):
        return max(int(_id_record(path).read_bytes()), 1)
    return 1


@contextmanager
def locked(path: Path, tick: Callable[[], None]) -> Iterator[None]:
    """The lock is on the folder: the file is replaced at each save, and a lock file would be litter."""
    if sys.platform == "win32":
        raise ToolError("The task list can be changed on Linux and macOS only. Use update_todos.")
    import fcntl

    path.parent.mkdir(parents=True, exist_ok=True)
    folder, deadline = os.open(path.parent, os.O_RDONLY), time.monotonic() + LOCK_SECONDS
    try:
        while True:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise ToolError(f"Another program has held {NAME} for {LOCK_SECONDS} s. Try later.") from None
                tick()
                time.sleep(TICK / 5)
        yield
    finally:
        os.close(folder)


def _damaged(cause: str) -> ToolError:
    return ToolError(f"{NAME} is damaged ({cause}), and was left as it is. It needs mending or deleting by hand.")
