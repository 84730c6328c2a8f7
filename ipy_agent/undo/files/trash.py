"""Where files wait for seven days: those that the agent deleted, and those that undo removed or overwrote.

Version 1 of the trash is a folder for each deletion or undo, named by its time, with files under their own names.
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

from ipy_agent.core.fileio import draft_name

KEEP_SECONDS = 7 * 24 * 3600
COPY_LIMIT = 1_000_000_000  # Across file systems a move is a copy, which takes time and room.

_puts: ContextVar[list[tuple[Path, Path]]] = ContextVar("puts")


class Trash:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def can_hold(self, path: Path, size: int) -> bool:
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
        """This also clears away what has had its seven days."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for old in os.scandir(self.folder):
            with suppress(OSError):  # Another kernel may be clearing it away too.
                if old.stat().st_mtime < time.time() - KEEP_SECONDS:
                    shutil.rmtree(old, ignore_errors=True)
        return Path(tempfile.mkdtemp(dir=self.folder, prefix=time.strftime("%Y%m%d-%H%M%S-")))

    def device(self) -> int:
        return next(filter(os.path.exists, (self.folder, *self.folder.parents))).stat().st_dev


class Bundle:
    """What one undo puts into the trash, laid out as in the workspace. Its folders are made on first use."""

    def __init__(self, trash: Trash, workspace: str) -> None:
        self.trash, self._workspace = trash, workspace
        self._displaced: list[Path] = []
        self._originals: list[Path] = []

    def can_hold(self, device: int, size: int) -> bool:
        return size <= COPY_LIMIT or device == self.trash.device()

    def keep(self, path: str, *, can_link: bool) -> str:
        """Keep a file or link that is about to go, and return its place. A hard link needs no time and no room."""
        place = self._place_for(path, self._displaced)
        with suppress(OSError, NotImplementedError):
            if can_link:
                os.link(path, place, follow_symlinks=False)
                return str(place)
        with self._whole_or_absent(place):
            shutil.copy2(path, place, follow_symlinks=False)
        return str(place)

    def take(self, path: str) -> str:
        """Move a file or folder here, and return its place."""
        relocate(Path(path), place := self._place_for(path, self._displaced))
        return str(place)

    def keep_original(self, path: str, chunks: Iterable[bytes]) -> None:
        """Keep what a file held before the turn, where undo does not put it back."""
        with self._whole_or_absent(place := self._place_for(path, self._originals)), place.open("xb") as stream:
            stream.writelines(chunks)

    def discard(self, place: str) -> None:
        with suppress(OSError):
            Path(place).unlink()

    def notes(self) -> list[str]:
        sentences = []
        for folders, what in (
            (self._displaced, "What this removed or overwrote"),
            (self._originals, "The earlier version of each file that was left"),
        ):
            if used := [f"`{folder}`" for folder in folders if not all(map(_is_folder, folder.rglob("*")))]:
                sentences.append(f"{what} is kept for 7 days in {' and '.join(used)}")
        return sentences

    def _place_for(self, path: str, folders: list[Path]) -> Path:
        whole = Path(path)
        name = whole.relative_to(self._workspace if whole.is_relative_to(self._workspace) else whole.anchor)
        for folder in folders:
            # One undo may displace a path twice, or both a file and a folder of one name.
            above = [folder / parent for parent in name.parents]
            if not os.path.lexists(folder / name) and all(_is_folder(p) or not os.path.lexists(p) for p in above):
                break
        else:
            folders.append(folder := self.trash.new_folder())
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    @contextmanager
    def _whole_or_absent(self, place: Path) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.discard(str(place))
            raise


@contextmanager
def watching_trash() -> Iterator[list[tuple[Path, Path]]]:
    """Collects each path that this thread puts in a trash meanwhile, with its new place."""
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
    draft = place.with_name(draft_name())
    try:
        if _is_folder(path):
            shutil.copytree(path, draft, symlinks=True)
        else:
            shutil.copy2(path, draft, follow_symlinks=False)
        draft.rename(place)
    except BaseException:
        with suppress(OSError):
            _remove(draft)
        raise
    _remove(path)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove(path: Path) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink()
