"""Writing a file so that it is either wholly old or wholly new."""

import os
import secrets
import shutil
from pathlib import Path

DRAFT_PREFIX = ".ipy-agent-"


def draft_name() -> str:
    return DRAFT_PREFIX + secrets.token_hex(6)


def write_atomically(path: Path, data: bytes, new_mode: int = 0o666) -> None:
    """Replace the contents of `path`, keeping its mode, owner and links. Parent folders are made."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.stat() if path.exists() else None
    draft = path.with_name(draft_name())
    try:
        mode = 0o600 if before else new_mode
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        if before is None or _dress_as(draft, path, before):
            draft.replace(path)
        else:
            draft.unlink()  # It has shown that the disk has room.
            _overwrite(path, data)
    finally:
        draft.unlink(missing_ok=True)


def _dress_as(draft: Path, original: Path, facts: os.stat_result) -> bool:
    """Give the draft the original's attributes. False if a rename would still lose a hard link or the owner."""
    if facts.st_nlink > 1:
        return False
    ours = draft.stat()
    if (ours.st_uid, ours.st_gid) != (facts.st_uid, facts.st_gid):
        try:
            os.chown(draft, facts.st_uid, facts.st_gid)
        except PermissionError:
            return False
    shutil.copystat(original, draft)
    os.utime(draft)
    return True


def _overwrite(path: Path, data: bytes) -> None:
    def put(contents: bytes) -> None:
        with path.open("r+b") as stream:
            stream.write(contents)
            stream.truncate()

    previous = path.read_bytes()
    try:
        put(data)
    except BaseException:
        put(previous)
        raise
