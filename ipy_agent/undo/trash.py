"""Where deleted files wait, so that a deletion can be taken back."""

import os
import shutil
import tempfile
import time
from pathlib import Path

KEEP_SECONDS = 7 * 24 * 3600
COPY_LIMIT = 1_000_000_000  # Across file systems a move is a copy, which takes time and room.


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
            if old.stat().st_mtime < time.time() - KEEP_SECONDS:
                shutil.rmtree(old, ignore_errors=True)
        place = Path(tempfile.mkdtemp(dir=self._folder, prefix=time.strftime("%Y%m%d-%H%M%S-")), path.name)
        shutil.move(path, place)
        return place
