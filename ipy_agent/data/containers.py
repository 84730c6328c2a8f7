"""Reading lists, sets and dicts through the built-in class, whatever a subclass overrides."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from ipy_agent.data.kinds import library_class

_WINDOWS = 32


def length(container: object) -> int:
    base: Any = library_class(container)
    return int(base.__len__(container))


def first(container: Any, limit: int) -> list[Any]:
    """The first items, which for a dict are pairs."""
    base: Any = library_class(container)
    items: Iterator[Any] = iter(dict.items(container)) if base is dict else base.__iter__(container)
    return list(islice(items, limit))


def windows(total: int, limit: int) -> list[slice]:
    """All of `total` positions, or runs spread from the first to the last that hold about `limit` of them."""
    if total <= limit:
        return [slice(0, total)]
    width = max(limit // _WINDOWS, 1)
    starts = ((total - width) * step // (_WINDOWS - 1) for step in range(_WINDOWS))
    return [slice(start, start + width) for start in starts]
