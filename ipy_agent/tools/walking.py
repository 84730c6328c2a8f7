"""Walking a folder as git would see it."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pathspec

_NOISE = {".git", ".hg", ".ipynb_checkpoints", "__pycache__", ".DS_Store"}
_NOT_ENTERED = {"node_modules", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}

_Rules = tuple[tuple[Path, pathspec.GitIgnoreSpec], ...]


def walk(start: Path, workspace: Path, ignored: list[Path]) -> Iterator[os.DirEntry[str]]:
    """Nearest entries first. Links are not entered, and a folder that is asked for by name is never ignored.

    What ignore files leave out is added to `ignored`.
    """
    inherited: _Rules = ()
    for parent in reversed(start.parents):
        if parent.is_relative_to(workspace):
            inherited += _rules_in(parent)
    queue = deque([(start, () if _ignored(start, True, inherited) else inherited)])
    while queue:
        folder, rules = queue.popleft()
        rules += _rules_in(folder)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            if folder == start:
                raise
            continue
        for entry in entries:
            path, is_folder = Path(entry), entry.is_dir(follow_symlinks=False)
            if entry.name in _NOISE:
                continue
            if _ignored(path, is_folder, rules):
                ignored.append(path)
                continue
            yield entry
            if is_folder and entry.name not in _NOT_ENTERED and not os.path.lexists(path / "pyvenv.cfg"):
                queue.append((path, rules))


def _rules_in(folder: Path) -> _Rules:
    rules = []
    for name in (".gitignore", ".ignore"):
        with suppress(OSError, ValueError):
            if (folder / name).is_file():
                lines = (folder / name).read_text("utf-8-sig", "replace").splitlines()
                rules.append((folder, pathspec.GitIgnoreSpec.from_lines(lines)))
    return tuple(rules)


def _ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    for base, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(base).as_posix() + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False
