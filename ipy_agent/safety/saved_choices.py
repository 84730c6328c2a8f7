"""What is remembered for each workspace: the folders opened for reading, and whether only the schema is shared."""

import hashlib
import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from ipy_agent.core.errors import AgentError
from ipy_agent.core.fileio import settings_folder, write_atomically
from ipy_agent.safety.paths import resolve

VERSION = 1


def allowed_folders(workspace: Path) -> list[Path]:
    """A record that cannot be read opens nothing."""
    try:
        return read_allowed(workspace)
    except AgentError:
        return []


def read_allowed(workspace: Path) -> list[Path]:
    file = record_of(workspace, "allowed")
    try:
        stored = json.loads(file.read_bytes())
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise AgentError(f"{file} cannot be read: {error}. Mend or delete it.") from None
    match stored:
        case {"version": version, "folders": list(folders)} if version == VERSION:
            if all(isinstance(folder, str) and Path(folder).is_absolute() for folder in folders):
                # Not resolved again: a folder that has since become a link opens nothing new.
                return [Path(folder) for folder in folders]
    raise AgentError(f"{file} is not a list of folders in format {VERSION}. Upgrade ipy_agent, or delete the file.")


def save_allowed(workspace: Path, folders: Iterable[Path]) -> None:
    file = record_of(workspace, "allowed")
    stored = {"version": VERSION, "workspace": str(resolve(workspace)), "folders": sorted(map(str, set(folders)))}
    try:
        write_atomically(file, json.dumps(stored, indent=1).encode(), 0o600)
    except OSError as error:
        raise AgentError(f"{file} cannot be written: {error.strerror}. Check that folder's permissions.") from None


def keeps_to_schema(workspace: Path) -> bool:
    """The record counts whatever it holds, so that a damaged one shares nothing."""
    return os.path.lexists(record_of(workspace, "schema"))


def save_sharing(workspace: Path, *, schema: bool) -> None:
    file = record_of(workspace, "schema")
    try:
        if schema:
            write_atomically(file, json.dumps({"version": VERSION, "workspace": str(workspace)}).encode(), 0o600)
        elif os.path.lexists(file):
            file.unlink()
    except OSError as error:
        raise AgentError(
            f"That holds only until the kernel restarts, since {file} cannot be written: {error.strerror}. "
            "Check that folder's permissions."
        ) from None


def record_of(workspace: Path, topic: str) -> Path:
    """Where the user's own settings keep something about one workspace."""
    name = hashlib.sha256(os.fsencode(resolve(workspace))).hexdigest()[:16]
    return settings_folder() / topic / f"{name}.json"


# The user's answers on the keys and addresses in a workspace's .env, which may be a stranger's.

VERSION = 1


def answers_file(workspace: Path) -> Path:
    return record_of(workspace, "dotenv")


def read_answers(workspace: Path) -> dict[str, bool]:
    """By the digest of a key or host. A record that cannot be read holds none, so the user is asked again."""
    try:
        stored = json.loads(answers_file(workspace).read_bytes())
    except (OSError, ValueError):
        return {}
    match stored:
        case {"version": version, "answers": dict(answers)} if version == VERSION:
            return {digest: answer for digest, answer in answers.items() if type(answer) is bool}
    return {}


def save_answers(workspace: Path, answers: Mapping[str, bool]) -> None:
    """Raises OSError."""
    stored = {
        "version": VERSION,
        "workspace": str(resolve(workspace)),
        "answers": {**read_answers(workspace), **answers},
    }
    write_atomically(answers_file(workspace), json.dumps(stored, indent=1).encode(), 0o600)


def may_be_tracked(file: Path) -> bool:
    """Whether git tracks the file, or cannot say. Such a file came with the clone."""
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
