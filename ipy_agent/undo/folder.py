"""The kernel's current folder, on which every relative path of the user's depends."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ipy_agent.core.events import Difference
from ipy_agent.undo.journal import Reverted


@dataclass
class FolderRecord:
    before: Path | None = None
    after: Path | None = None

    @contextmanager
    def step(self) -> Iterator[None]:
        start = _current()
        try:
            yield
        finally:
            if _current() != start:
                self.before, self.after = self.before or start, _current()

    def differences(self) -> list[Difference]:
        return [Difference("The current folder", f"is now {self.after}")] * (self.before != self.after)

    def uncertain(self) -> list[Difference]:
        return []

    def remains(self) -> list[str]:
        if self.before is None or self.before == self.after or _current() in (self.after, None):
            return []
        return [f"The current folder, which was {self.before}, has been changed since."]

    def revert(self, *, uncertain: bool = False) -> Reverted:
        if self.before is None or self.before == self.after:
            return Reverted(FolderRecord())
        with suppress(OSError):
            if _current() in (self.after, None):  # Undo may just have removed it.
                os.chdir(self.before)
                return Reverted(FolderRecord(self.after, self.before), [str(self.before)])
        return Reverted(FolderRecord(), left=[f"The current folder, which was {self.before}, stays as it is now."])


@contextmanager
def never_stranded(moved_to: list[str]) -> Iterator[None]:
    """The user may have moved into a folder that undo is about to remove."""
    start = _current()
    yield
    if start and _current() is None:
        os.chdir(nearest := next(folder for folder in (start, *start.parents) if folder.is_dir()))
        moved_to.append(str(nearest))


def _current() -> Path | None:
    try:
        return Path.cwd()
    except FileNotFoundError:
        return None
