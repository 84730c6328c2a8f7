"""Which paths the agent may use without asking.

It must ask about anything outside the workspace, about secret files, about its own settings, and before it writes
a control file: one that decides what runs on this machine later, such as `.bashrc` or a Git hook.
"""

import ntpath
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from itertools import chain, islice
from pathlib import Path

from ipy_agent.core.fileio import package_folders, settings_folder, state_folder
from ipy_agent.safety.secret_names import SECRET_NAMES, has_secret_name, name_pattern

_CONTROL_FILES = name_pattern(
    ".bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv .zprofile .zlogin config.fish "
    ".gitconfig .pre-commit-config.yaml ipython_config.* ipython_kernel_config.* jupyter_*config.* kernel.json "
    "sitecustomize.py usercustomize.py AGENTS.md CLAUDE.md"
)
_CONTROL_FOLDERS = name_pattern(".git .hg .husky .ipython .jupyter .vscode autostart labextensions site-packages")
_GUARDED_NAMES = (SECRET_NAMES, _CONTROL_FILES, _CONTROL_FOLDERS)
MAX_ENTRIES = 100_000  # that are looked at inside a folder which is about to be removed


def resolve(path: str | Path) -> Path:
    """Follow `~` and every link. Relative paths start at the kernel's current folder."""
    name = expand_home(path)
    return Path(os.path.realpath(without_windows_endings(name) if sys.platform == "win32" else name))


def expand_home(path: str | Path) -> str:
    """Unlike `expanduser`, this never raises on Excel's `~$book.xlsx`, or takes it for a user's name on Windows."""
    if sys.platform == "win32" and Path(path).parts[:1] != ("~",):
        return str(path)
    return os.path.expanduser(path)  # noqa: PTH111


def without_windows_endings(path: str) -> str:
    """Windows opens `.env.`, `.env ` and the stream `.env::$DATA` as `.env`. `realpath` deals with short names."""
    drive, rest = ntpath.splitdrive(path)
    return drive + re.sub(r"[^\\/]+", lambda name: name[0].partition(":")[0].rstrip(". ") or name[0], rest)


def start_up_folders() -> list[Path]:
    """Where IPython and Jupyter have been told to look for their configuration."""
    return [resolve(os.environ[name]) for name in ("IPYTHONDIR", "JUPYTER_CONFIG_DIR") if os.environ.get(name)]


def holds_secrets(path: Path) -> bool:
    """Whether `path` is a secret file, by its name or by the folder that it is in."""
    gcloud = os.environ.get("CLOUDSDK_CONFIG")
    return has_secret_name(path) or bool(gcloud and path.is_relative_to(resolve(gcloud)))


def entries_below(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Up to MAX_ENTRIES files and folders inside `folder`, shallowest first. Links are not followed."""
    queue, left = deque([] if folder.is_symlink() else [str(folder)]), MAX_ENTRIES
    while queue and left:
        with suppress(OSError), os.scandir(queue.popleft()) as listing:
            entries = sorted(islice(listing, left), key=lambda entry: entry.name)
            left -= len(entries)
            queue += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
            yield from entries


@dataclass
class PathRules:
    workspace: Path
    readable: list[Path] = field(default_factory=list)  # folders outside the workspace that may be read
    private: list[Path] = field(default_factory=lambda: [settings_folder(), state_folder()])

    def concern(self, path: Path, *, writing: bool) -> str:
        """Why the user must be asked about a resolved `path` in any mode, or "" if they need not be."""
        if self.is_private(path):
            return f"{path} belongs to the agent's own settings and records."
        if not _within(path, [self.workspace, *([] if writing else self.readable)]):
            return f"{path} is outside the workspace."
        if holds_secrets(path):
            return f"{path.name} may hold secrets."
        if writing and self.grants_control(path):
            return f"{path.name} can decide what runs on this machine."
        return ""

    def guarded_below(self, folder: Path) -> list[Path]:
        """Up to three paths inside `folder` whose removal needs approval. Empty if `folder` itself needs it."""
        if self.concern(folder, writing=True):
            return []
        found = [path for path in (*self.private, *start_up_folders()) if folder in path.parents and path.exists()]
        for entry in entries_below(folder):
            if any(names.match(entry.name) for names in _GUARDED_NAMES):
                path = Path(entry)
                if not _within(path, found) and self.concern(path, writing=True):
                    found.append(path)
            if len(found) >= 3:
                break
        return found

    def guarded_among(self, destroyed: Iterable[Path]) -> list[Path]:
        """Up to three paths in the workspace, among `destroyed` or inside them, whose removal needs approval."""
        present = (path for path in sorted(destroyed) if path.is_relative_to(self.workspace) and os.path.lexists(path))
        found = ([path] if self.concern(path, writing=True) else self.guarded_below(path) for path in present)
        return list(islice(chain.from_iterable(found), 3))

    def is_private(self, path: Path) -> bool:
        """Whether `path` is among the agent's own settings and records."""
        return _within(path, self.private)

    def grants_control(self, path: Path) -> bool:
        """Whether writing `path` could decide what runs on this machine later."""
        # Folders above the workspace do not count, or a workspace under `site-packages` would ask about every file.
        parts = (path.relative_to(self.workspace) if path.is_relative_to(self.workspace) else path).parts
        return bool(
            _CONTROL_FILES.match(path.name)
            or any(map(_CONTROL_FOLDERS.match, parts))
            or _would_shadow_a_package(path)
            or _within(path, start_up_folders())
        )


def _would_shadow_a_package(path: Path) -> bool:
    """The kernel imports from its current folder first, so a new `psutil.py` there would run unasked."""
    module = path.parent if path.name == "__init__.py" else path
    if path.suffix != ".py" or module.parent != resolve(".") or os.path.lexists(path):
        return False
    found = PathFinder.find_spec(module.stem, package_folders())
    return bool(found and found.origin)


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
