"""What the records of files, cells and variables have in common."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

from ipy_agent.core.events import Difference


@dataclass
class Reverted:
    """`inverse` takes the revert back, which is what /redo does."""

    inverse: Record
    restored: list[str] = field(default_factory=list)  # names
    left: list[str] = field(default_factory=list)  # a sentence for each thing that did not come back, and why


class Record(Protocol):
    """All that one turn did to one kind of thing."""

    def differences(self) -> list[Difference]: ...

    def revert(self) -> Reverted:
        """Put back what can be put back, and never overwrite what someone else has changed since."""
