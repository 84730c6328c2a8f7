"""What the file records of one session share."""

import os
from collections.abc import Callable
from pathlib import Path

from ipy_agent.undo.files.mirror import Mirror
from ipy_agent.undo.files.record import FileRecord
from ipy_agent.undo.files.scope import Scope
from ipy_agent.undo.files.store import Store


class FileKeeper:
    """One for each session and workspace. It does nothing on disk until the first step.

    Copies go in `folder`, and take at most `budget()` bytes. `make_room()` drops the oldest turn's record, and is
    False if there is none. `shows_diff` is False for a file whose contents must not be displayed.
    """

    def __init__(
        self,
        workspace: Path,
        folder: Path,
        budget: Callable[[], int],
        make_room: Callable[[], bool],
        shows_diff: Callable[[Path], bool],
    ) -> None:
        self._workspace, self._folder = os.path.realpath(workspace), os.path.realpath(folder)
        self._mirror = Mirror(Store(Path(self._folder), budget, make_room))
        self._shows_diff = shows_diff

    def record(self) -> FileRecord:
        return FileRecord(self._mirror, Scope(self._workspace, {self._folder}), self._shows_diff)

    def close(self) -> None:
        self._mirror.forget()
        self._mirror.store.close()
