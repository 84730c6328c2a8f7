"""The user's choices for one workspace, kept in their own settings folder where no cloned folder can set them.

There are three: the folders opened with `/allow`, `/share schema`, and the answers on keys in the workspace's `.env`.
"""

import hashlib
import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ipy_agent.core.errors import AgentError
from ipy_agent.core.fileio import settings_folder, write_atomically
from ipy_agent.safety.paths import resolve


@dataclass(frozen=True)
class _ChoiceFile:
    """One kind of choice, stored for each workspace as a JSON object with `version`, `workspace` and its own fields."""

    folder: str
    version: int

    def path(self, workspace: Path) -> Path:
        name = hashlib.sha256(os.fsencode(resolve(workspace))).hexdigest()[:16]
        return settings_folder() / self.folder / f"{name}.json"

    def read(self, workspace: Path, field: str) -> Any:
        """None if the file is in another format. Raises OSError, or ValueError if it is not JSON."""
        stored = json.loads(self.path(workspace).read_bytes())
        return stored.get(field) if isinstance(stored, dict) and stored.get("version") == self.version else None

    def write(self, workspace: Path, **fields: object) -> None:
        stored = {"version": self.version, "workspace": str(resolve(workspace)), **fields}
        write_atomically(self.path(workspace), json.dumps(stored, indent=1).encode(), 0o600)


_ALLOWED = _ChoiceFile("allowed", version=1)
_SCHEMA = _ChoiceFile("schema", version=1)
_DOTENV = _ChoiceFile("dotenv", version=1)


# Folders opened for reading with /allow


def allowed_folders(workspace: Path) -> list[Path]:
    """Like `read_allowed`, except that a damaged file opens no folder and raises nothing."""
    try:
        return read_allowed(workspace)
    except AgentError:
        return []


def read_allowed(workspace: Path) -> list[Path]:
    file = _ALLOWED.path(workspace)
    try:
        folders = _ALLOWED.read(workspace, "folders")
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise AgentError(f"{file} cannot be read: {error}. Mend or delete it.") from None
    if isinstance(folders, list) and all(isinstance(folder, str) and Path(folder).is_absolute() for folder in folders):
        # The paths are not resolved again, so a folder that has since become a link opens nothing new.
        return [Path(folder) for folder in folders]
    raise AgentError(
        f"{file} is not a list of folders in format {_ALLOWED.version}. Upgrade ipy_agent, or delete the file."
    )


def save_allowed(workspace: Path, folders: Iterable[Path]) -> None:
    try:
        _ALLOWED.write(workspace, folders=sorted(map(str, set(folders))))
    except OSError as error:
        raise AgentError(_cannot_write(_ALLOWED.path(workspace), error)) from None


# /share schema


def keeps_to_schema(workspace: Path) -> bool:
    """Whether `/share schema` is saved. Only the file's existence counts, so a damaged one still shares no values."""
    return os.path.lexists(_SCHEMA.path(workspace))


def save_sharing(workspace: Path, *, schema: bool) -> None:
    file = _SCHEMA.path(workspace)
    try:
        if schema:
            _SCHEMA.write(workspace)
        elif os.path.lexists(file):
            file.unlink()
    except OSError as error:
        raise AgentError(f"That holds only until the kernel restarts, since {_cannot_write(file, error)}") from None


def _cannot_write(file: Path, error: OSError) -> str:
    return f"{file} cannot be written: {error.strerror}. Check that folder's permissions."


# Answers on the keys and addresses in the workspace's .env, which may be a stranger's


def answers_file(workspace: Path) -> Path:
    return _DOTENV.path(workspace)


def read_answers(workspace: Path) -> dict[str, bool]:
    """Whether each key or host may be used, by its digest. If the file is damaged, the user is asked again."""
    with suppress(OSError, ValueError):
        if isinstance(answers := _DOTENV.read(workspace, "answers"), dict):
            return {digest: answer for digest, answer in answers.items() if type(answer) is bool}
    return {}


def save_answers(workspace: Path, answers: Mapping[str, bool]) -> None:
    """Add to the earlier answers. Raises OSError."""
    _DOTENV.write(workspace, answers={**read_answers(workspace), **answers})


def may_be_tracked(file: Path) -> bool:
    """True if git tracks the file, so that it may have come with a clone, or if git cannot say."""
    if not any((folder / ".git").exists() for folder in file.parents):
        return False
    # A repository's own fsmonitor setting names a program that git would run.
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "--", f":(icase){file.name}"]
    try:
        listed = subprocess.run(
            command, cwd=file.parent, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return True
    return bool(listed.stdout)
