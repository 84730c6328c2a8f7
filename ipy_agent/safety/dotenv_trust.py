"""The user's answers on the keys and addresses in a workspace's .env, which may be a stranger's."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ipy_agent.core.files import write_atomically
from ipy_agent.safety.allowed import record_of
from ipy_agent.safety.paths import resolve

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
