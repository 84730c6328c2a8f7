"""The trash, which keeps for seven days the files that the agent deleted, and those that undo removed or overwrote.

Version 1 of its format is a folder for each deletion or undo, named by its time, with files under their own names.
"""

import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from ipy_agent.core.fileio import draft_beside, is_plain_folder, nearest_existing, remove_path

KEEP_SECONDS = 7 * 24 * 3600
COPY_LIMIT = 1_000_000_000  # Across file systems a move is a copy, which takes time and room.

_puts: ContextVar[list[tuple[Path, Path]]] = ContextVar("puts")


class Trash:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def can_hold(self, path: Path, size: int) -> bool:
        """Whether `path`, of `size` bytes, can be moved here. Raises OSError if the trash cannot be made."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.lstat().st_dev == self.folder.stat().st_dev:
            return True
        return size <= min(COPY_LIMIT, shutil.disk_usage(self.folder).free // 2)

    def put(self, path: Path) -> Path:
        """Move `path` here, and return its new place."""
        place = self.new_folder() / path.name
        relocate(path, place)
        _puts.get([]).append((path, place))
        return place

    def new_folder(self) -> Path:
        """Make a folder for one deletion or undo, and remove those that are over seven days old."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for old in os.scandir(self.folder):
            with suppress(OSError):  # Another kernel may be clearing it away too.
                if old.stat().st_mtime < time.time() - KEEP_SECONDS:
                    shutil.rmtree(old, ignore_errors=True)
        return Path(tempfile.mkdtemp(dir=self.folder, prefix=time.strftime("%Y%m%d-%H%M%S-")))


class TrashBatch:
    """What one undo puts into the trash, laid out as in the workspace. Its folders are made on first use."""

    def __init__(self, trash: Trash, workspace: str) -> None:
        self.trash, self._workspace = trash, workspace
        self._displaced: list[Path] = []
        self._originals: list[Path] = []

    def can_hold(self, device: int, size: int) -> bool:
        """Whether a file on `device` is cheap enough to keep. This makes no folder, so a dry run may ask."""
        return size <= COPY_LIMIT or device == nearest_existing(self.trash.folder).stat().st_dev

    def keep(self, path: str, *, can_link: bool) -> str:
        """Copy a file or link that undo is about to remove or overwrite, and return where the copy is.

        With `can_link`, the copy is a hard link where possible, which takes no time and no room.
        """
        place = self._place_for(path, self._displaced)
        with suppress(OSError, NotImplementedError):
            if can_link:
                os.link(path, place, follow_symlinks=False)
                return str(place)
        with draft_beside(place) as draft:
            shutil.copy2(path, draft, follow_symlinks=False)
            draft.rename(place)
        return str(place)

    def take(self, path: str) -> str:
        """Move a file or folder here, and return its place."""
        relocate(Path(path), place := self._place_for(path, self._displaced))
        return str(place)

    def keep_original(self, path: str, chunks: Iterable[bytes]) -> None:
        """Store what a file held before the turn, for a file that undo does not put back."""
        with draft_beside(place := self._place_for(path, self._originals)) as draft:
            with draft.open("xb") as stream:
                stream.writelines(chunks)
            draft.rename(place)

    def notes(self) -> list[str]:
        """Sentences that tell the user where the kept files are."""
        sentences = []
        for folders, what in (
            (self._displaced, "What this removed or overwrote"),
            (self._originals, "The earlier version of each file that was left"),
        ):
            if used := [f"`{folder}`" for folder in folders if not all(map(is_plain_folder, folder.rglob("*")))]:
                sentences.append(f"{what} is kept for 7 days in {' and '.join(used)}")
        return sentences

    def _place_for(self, path: str, folders: list[Path]) -> Path:
        """Where `path` goes: in the first of `folders` that has the name free, or else in a new one."""
        whole = Path(path)
        name = whole.relative_to(self._workspace if whole.is_relative_to(self._workspace) else whole.anchor)
        for folder in folders:
            # One undo may displace a path twice, or both a file and a folder of one name.
            above = [folder / parent for parent in name.parents]
            if not os.path.lexists(folder / name) and all(is_plain_folder(p) or not os.path.lexists(p) for p in above):
                break
        else:
            folders.append(folder := self.trash.new_folder())
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name


@contextmanager
def watching_trash() -> Iterator[list[tuple[Path, Path]]]:
    """Collect each path that this thread gives to `Trash.put` during the block, with its place in the trash."""
    puts: list[tuple[Path, Path]] = []
    token = _puts.set(puts)
    try:
        yield puts
    finally:
        _puts.reset(token)


def relocate(path: Path, place: Path) -> None:
    """Move a file, link or folder. Across file systems, the original goes only when its copy is whole."""
    try:
        path.rename(place)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    else:
        return
    with draft_beside(place) as draft:
        if is_plain_folder(path):
            shutil.copytree(path, draft, symlinks=True)
        else:
            shutil.copy2(path, draft, follow_symlinks=False)
        draft.rename(place)
    remove_path(path)
