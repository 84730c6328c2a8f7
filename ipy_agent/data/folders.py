"""Finding the files that are new since the last note, by names alone and in a bounded time."""

import os
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

Listings = Mapping[str, frozenset[str]]  # the names in each folder that was read whole; a folder's ends in a slash

_MAX_IN_A_FOLDER, _MAX_ENTRIES, _MAX_FOLDERS = 2_000, 10_000, 200
_NOT_LISTED = (".", "__pycache__", "node_modules")


def list_folders(roots: Iterable[Path]) -> Listings:
    """The folders at and below `roots`, shallowest first. Hidden names and links are left out."""
    listings: dict[str, frozenset[str]] = {}
    queue, seen, left = deque(map(str, roots)), set[str](), _MAX_ENTRIES
    while queue and left > 0 and len(seen) < _MAX_FOLDERS:
        if (folder := queue.popleft()) in seen:
            continue
        seen.add(folder)
        with suppress(OSError), os.scandir(folder) as listing:
            entries = list(islice(listing, _MAX_IN_A_FOLDER + 1))
            left -= len(entries)
            # A folder is listed whole or not at all, since an old name could seem new in a partial listing.
            if len(entries) > _MAX_IN_A_FOLDER or any(entry.name == "pyvenv.cfg" for entry in entries):
                continue
            entries = [one for one in entries if not (one.name.startswith(_NOT_LISTED) or one.is_symlink())]
            listings[folder] = frozenset(entry.name + ("/" if entry.is_dir() else "") for entry in entries)
            queue += sorted(entry.path for entry in entries if entry.is_dir())
    return listings


def new_paths(before: Listings, now: Listings) -> list[Path]:
    """The new files and folders, shallowest first. What is inside a new folder is not listed."""
    return [Path(folder, name) for folder in now if folder in before for name in sorted(now[folder] - before[folder])]
