"""What each file held when the agent last saw it, so that it never writes over someone else's change."""

import hashlib
from pathlib import Path

from ipy_agent.core.errors import ToolError
from ipy_agent.tools.textfile import MAX_EDIT_BYTES


def fingerprint(path: Path) -> object:
    """By content, so that saving a file unchanged is no change. None for a missing file."""
    if not path.is_file():
        return None
    facts = path.stat()
    if facts.st_size > MAX_EDIT_BYTES:
        return facts.st_size, facts.st_mtime_ns
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


class Ledger:
    def __init__(self) -> None:
        self._seen: dict[Path, object] = {}

    def __contains__(self, path: Path) -> bool:
        return path in self._seen

    def note(self, path: Path) -> None:
        self._seen[path] = fingerprint(path)

    def require_unchanged(self, path: Path) -> object:
        """Return the file's present fingerprint."""
        now = fingerprint(path)
        if now is not None and self._seen.get(path, now) not in (now, None):
            raise ToolError(f"{path.name} changed since you read it. Read it again, and keep those changes.")
        return now
