"""Putting one file, link or folder in place, whole or not at all."""

import errno
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ipy_agent.core.files import draft_name
from ipy_agent.undo.files.scope import CACHES
from ipy_agent.undo.files.state import State, stamp_of
from ipy_agent.undo.files.store import CAREFULLY, chunks, open_private


def draft_in(folder: str) -> str:
    return os.path.join(folder, draft_name())


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """A rename never writes through a link, whichever kind has come to stand at `path`."""
    draft = draft_in(os.path.dirname(path))
    try:
        yield draft
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def write_copy(path: str, target: State, replaced: State | None) -> None:
    with replacing(path) as draft:
        with open_private(draft) as stream:
            _pour(target, stream, sparse=True)
        if is_rewrite := replaced is not None and replaced.kind == "file":
            with suppress(OSError):
                shutil.copystat(path, draft)  # for its access lists and extended attributes
        if hasattr(os, "chown"):
            with suppress(OSError):
                os.chown(draft, target.stamp.user, target.stamp.group)
        os.chmod(draft, target.mode)
        # Editors, make and autoreload notice a rewrite only if it is newer.
        os.utime(draft, ns=(time.time_ns(), time.time_ns() if is_rewrite else target.stamp.modified))


def write_in_place(path: str, target: State, now: State) -> None:
    """For a file with names that undo cannot see, which a rename would leave with the agent's contents."""
    with open(path, "r+b", opener=lambda name, flags: os.open(name, flags | CAREFULLY)) as stream:
        if stamp_of(os.fstat(stream.fileno())).inode != now.stamp.inode:
            raise OSError(errno.EBUSY, "it was replaced just now")
        try:
            _pour(target, stream, sparse=False)
        except BaseException:
            _pour(now, stream, sparse=False)
            raise
    os.chmod(path, target.mode)


def _pour(state: State, stream: BinaryIO, *, sparse: bool) -> None:
    if state.source is None or not state.source.intact():
        raise OSError(errno.ENOENT, "its copy is gone")
    stream.seek(0)
    with open(state.source.path, "rb") as source:
        source.seek(0)
        for piece in chunks(source, state.stamp.size):
            if sparse and piece == bytes(len(piece)):
                stream.seek(len(piece), os.SEEK_CUR)
            else:
                stream.write(piece)
    if stream.tell() != state.stamp.size:
        raise OSError(errno.EIO, "its copy is damaged")
    stream.truncate()
    stream.flush()
    os.fsync(stream.fileno())


def remove_folder(path: str) -> bool:
    """False if it holds anything but caches."""
    names = os.listdir(path)
    if not CACHES.issuperset(names):
        return False
    for cache in (os.path.join(path, name) for name in names):
        if os.path.isdir(cache) and not os.path.islink(cache):
            shutil.rmtree(cache)
        else:
            os.unlink(cache)
    os.rmdir(path)
    return True
