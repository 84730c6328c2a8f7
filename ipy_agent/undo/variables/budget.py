"""The memory that all the records of a session share."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

# Undo takes at most a third of the free memory, which leaves a step room for two copies of what it works on.
FREE_MEMORY_SHARE = 3


class Holder(Protocol):
    held: int  # bytes


@dataclass
class Budget:
    limit: Callable[[], int]
    free_memory: Callable[[], int]
    make_room: Callable[[], bool]
    records: weakref.WeakSet[Holder] = field(default_factory=weakref.WeakSet)

    def held(self) -> int:
        return sum(record.held for record in self.records)

    def allowance(self, freed: int = 0) -> int:
        """What one step's snapshot may take. Most of it is given back when the step ends."""
        return min(self.limit(), (self.free_memory() + freed) // FREE_MEMORY_SHARE)

    def allowance_for(self, wanted: int) -> int:
        """The allowance, once old records have gone, if their going makes it enough."""
        while self.allowance() < wanted <= self.allowance(self.held()) and self.make_room():
            pass
        return self.allowance()

    def settle(self) -> None:
        while self.held() > self.limit() and self.make_room():
            pass


@dataclass(frozen=True)
class Scope:
    namespace: dict[str, Any]
    names: Callable[[], Iterable[str]]
    budget: Budget
    users_cells: Callable[[float], Iterable[str]]  # those that succeeded since a moment
