"""Which paths undo looks at, and what it calls them."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ipy_agent.core.files import DRAFT_PREFIX
from ipy_agent.core.text import encodable

CACHES = frozenset({"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".DS_Store"})
NOISE = CACHES | {".ipynb_checkpoints", ".virtual_documents", ".jupyter_ystore.db"}
PASSING = (DRAFT_PREFIX, ".~", ".nfs0")  # files that exist only while something is saved or open
REPOSITORIES = frozenset({".git", ".hg", ".svn", ".jj"})
SEALED = REPOSITORIES | {"node_modules", "site-packages", ".tox", ".nox", ".pixi"}
ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
# Not .git itself or the time of its index, which `git status` changes.
_GIT_SIGNS = ("HEAD", "logs/HEAD", "config", "packed-refs", "objects", "refs", "refs/heads", "refs/tags")


@dataclass
class Scope:
    workspace: str
    ignored: set[str] = field(default_factory=set)  # each with all that is under it
    home: str = field(default_factory=lambda: os.path.realpath(os.path.expanduser("~")))

    def ignores(self, path: str) -> bool:
        return not self.ignored.isdisjoint((path, *parents(path)))

    def holds(self, path: str) -> bool:
        return path == self.workspace or self.workspace in parents(path)

    def name(self, path: str) -> str:
        return encodable(os.path.relpath(path, self.workspace) if self.holds(path) else path)


def parents(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def located(path: Path) -> str:
    """Absolute, with every link followed but the last."""
    if path.name in ("", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(path.parent), path.name)


def in_repository(path: str) -> bool:
    return not REPOSITORIES.isdisjoint(path.split(os.sep)[:-1])


def belongs_to_programs(name: str) -> bool:
    """Of a folder in the home folder. Other programs write there all the time, and that is not the agent's doing."""
    return name.startswith(".") or name in ("Library", "AppData", "snap")


def is_environment(folder: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, mark)) for mark in ENVIRONMENT_MARKS)


def signs_of_change(sealed: str) -> str:
    """A few times and sizes that a commit or an installation alters."""
    signs: list[object] = []
    if os.path.basename(sealed) == ".git":
        places = list(_GIT_SIGNS)
        with suppress(OSError):
            signs.append(os.path.getsize(os.path.join(sealed, "index")))
    else:
        places = ["", "conda-meta", "Lib/site-packages", *sorted(glob.glob("lib/py*/site-packages", root_dir=sealed))]
    for place in places:
        with suppress(OSError):
            signs.append(os.lstat(os.path.join(sealed, place)).st_mtime_ns)
    return repr(signs)
