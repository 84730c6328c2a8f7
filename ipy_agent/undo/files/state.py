"""What stood at one path at one moment. None stands for nothing there."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Hashable
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, NamedTuple, Protocol

from ipy_agent.undo.files import limits

# "sealed" is what undo does not look into: a repository, an environment, a socket.
Kind = Literal["file", "link", "folder", "sealed"]


class Stamp(NamedTuple):
    """Differs after any change. Programs can set the time of modification, but not that of change."""

    mode: int
    device: int
    number: int
    size: int
    modified: int
    changed: int
    links: int
    user: int
    group: int

    @property
    def inode(self) -> tuple[int, int]:
        return self.device, self.number

    @property
    def version(self) -> tuple[int, int, int, int]:
        """Survives a move and a change of mode, but not a write."""
        return self.device, self.number, self.size, self.modified


_FIELDS = attrgetter(
    "st_mode", "st_dev", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns", "st_nlink", "st_uid", "st_gid"
)


def stamp_of(facts: os.stat_result) -> Stamp:
    return tuple.__new__(Stamp, _FIELDS(facts))  # Twice as fast as Stamp(...), and a scan does little else.


def stamp_at(path: str) -> Stamp | None:
    try:
        return stamp_of(os.lstat(path))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


class Source(Protocol):
    """Where a file's bytes can be read for as long as this object lives."""

    @property
    def path(self) -> str: ...

    def intact(self) -> bool: ...


@dataclass(slots=True)
class State:
    kind: Kind
    stamp: Stamp
    identity: Hashable  # the stamp's version, or that of the file which this one was restored from
    detail: str = ""  # a file's digest if it was read, a link's target, or the signs of change in something sealed
    source: Source | None = None
    names: tuple[str, ...] = ()  # all the known paths of a file that has hard links

    @property
    def mode(self) -> int:
        return stat.S_IMODE(self.stamp.mode)

    def text(self) -> bytes | None:
        """None unless the bytes are at hand, and are text of a modest size."""
        if self.source is None or self.stamp.size > limits.TEXT_BYTES or not self.source.intact():
            return None
        try:
            with open(self.source.path, "rb") as stream:
                stream.seek(0)
                data = stream.read()
        except OSError:
            return None
        return None if b"\0" in data else data


class Change(NamedTuple):
    before: State | None
    after: State | None


def is_a(kind: Kind, state: State | None) -> bool:
    return state is not None and state.kind == kind


def same_contents(one: State | None, other: State | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.kind != other.kind:
        return False
    if one.kind == "folder":
        return True
    if one.kind == "sealed":
        return one.stamp.inode == other.stamp.inode
    return one.detail == other.detail if one.detail and other.detail else one.identity == other.identity


def alike(one: State | None, other: State | None) -> bool:
    if one is None or other is None:
        return one is other
    return same_contents(one, other) and (one.mode == other.mode or one.kind == "sealed")


def differs(one: State | None, other: State | None) -> bool:
    """Stricter than `not alike`: making or breaking a hard link counts too."""
    if one and other and one.kind == "file" and alike(one, other):
        old, new = one.stamp, other.stamp
        reused = old.version != new.version and old.links != new.links  # A new file may get a deleted one's inode.
        return (old.inode != new.inode or reused) and max(old.links, new.links) > 1
    return not alike(one, other)
