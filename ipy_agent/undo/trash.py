"""Where deleted files wait, so that a deletion can be taken back."""

import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from ipy_agent.core.files import draft_name

KEEP_SECONDS = 7 * 24 * 3600
COPY_LIMIT = 1_000_000_000  # Across file systems a move is a copy, which takes time and room.

_puts: ContextVar[list[tuple[Path, Path]]] = ContextVar("puts")


class Trash:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def can_hold(self, path: Path, size: int) -> bool:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.lstat().st_dev == self._folder.stat().st_dev:
            return True
        return size <= min(COPY_LIMIT, shutil.disk_usage(self._folder).free // 2)

    def put(self, path: Path) -> Path:
        """Move `path` here, and return its new place."""
        for old in os.scandir(self._folder):
            with suppress(OSError):  # Another kernel may be clearing it away too.
                if old.stat().st_mtime < time.time() - KEEP_SECONDS:
                    shutil.rmtree(old, ignore_errors=True)
        place = Path(tempfile.mkdtemp(dir=self._folder, prefix=time.strftime("%Y%m%d-%H%M%S-")), path.name)
        relocate(path, place)
        _puts.get([]).append((path, place))
        return place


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
