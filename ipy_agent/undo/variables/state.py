"""One object at one moment. What it refers to is held by identity, and has states of its own."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

MAX_OBJECTS = 100_000  # that can change, followed in one step
SAMPLE = 100  # items that stand for a container too long to read


@dataclass(slots=True, eq=False)
class State:
    obj: Any
    cls: type
    part: Part
    attributes: tuple[Any, ...] = ()  # name, value, name, value…
    items: tuple[Any, ...] = ()
    facts: Hashable = None  # compared by value, so never anything of the user's
    payload: Any = None  # what else the part needs in order to write the state back
    data: Any = None  # bulk contents, which are the live ones until `copied`
    copied: bool = False
    children: Sequence[Any] = ()
    size: int = 0  # bytes, without the children's
    length: int = 0  # items that the object has
    sampled: bool = False

    def same_outline(self, other: State) -> bool:
        """Whether everything but the bulk contents is the same."""
        return (
            self.cls is other.cls
            and self.length == other.length
            and self.facts == other.facts
            and _identical(self.items, other.items)
            and _identical(self.attributes, other.attributes)
        )


def _identical(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


class Part:
    """Reads and writes what a type stores apart from its attributes. A plain object stores nothing else."""

    noun = ""  # set for what cannot be written back, such as "an iterator"
    uncertain = False  # it can change without a trace in its state
    has_attributes = True
    caches: frozenset[str] = frozenset()  # attributes that mere reading fills
    unordered = False
    hashes_items = False

    def read(self, state: State, most: int) -> None:
        """Fill in `state`, from a sample if there are more than `most` items."""

    def write(self, state: State) -> None:
        """Make the object as it was, apart from an array's contents."""

    def trade_data(self, old: State, now: State) -> None:
        """Put the old contents back, and hand their memory to `now` for the present ones."""

    def sample(self, items: Any) -> tuple[Any, ...]:
        return tuple(items[:SAMPLE])

    def shielded(self, state: State) -> Sequence[Any]:
        """The children that their library copies before it writes to them, for as long as `state` lives."""
        return ()

    def copy_data(self, state: State) -> None:
        """Give the state bulk contents of its own."""

    def same_data(self, old: State, now: State) -> bool:
        return True

    def digest(self, state: State, whole: bool) -> int:
        """A checksum of the bulk contents, or of a sample of them."""
        return 0
