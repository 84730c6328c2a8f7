"""A cell's place in an open notebook: what the kernel changes, and what undo keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Slot:
    notebook: str  # "" for the kernel's own
    id: str
    cell: dict[str, Any] | None  # as notebook files hold it, with its source as one string; None if absent
    above: Sequence[str] = ()  # the ids of the cells above it, nearest first
    is_marker: bool = False  # The change only adds the marker or the closing answer, which is no news to the user.
