"""Python's own containers, read through the base type so that no subclass's code runs."""

from __future__ import annotations

import array
import collections
import gc
import zlib
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from ipy_agent.undo.variables.state import SAMPLE, Part, State

BYTES_PER_ITEM = 16  # bytes are so much quicker to read than items


class Items(Part):
    def __init__(self, base: Any) -> None:
        self.base = base

    def read(self, state: State, most: int) -> None:
        state.length = self.base.__len__(state.obj)
        state.size = self.base.__sizeof__(state.obj)
        state.sampled = state.length > max(most, SAMPLE)
        state.items = self.live_sample(state) if state.sampled else tuple(self.base.__iter__(state.obj))

    def live_sample(self, state: State) -> tuple[Any, ...]:
        return tuple(islice(self.base.__iter__(state.obj), SAMPLE))


class Tuple(Items):
    def live_sample(self, state: State) -> tuple[Any, ...]:
        return tuple(self.base.__getitem__(state.obj, slice(None, None, state.length // SAMPLE)))

    def sample(self, items: Any) -> tuple[Any, ...]:
        return tuple(items[:: len(items) // SAMPLE])


class List(Tuple):
    def write(self, state: State) -> None:
        list.__setitem__(state.obj, slice(None), state.items)


class Deque(Items):
    def write(self, state: State) -> None:
        self.base.clear(state.obj)
        self.base.extend(state.obj, state.items)


class Set(Items):
    unordered = hashes_items = True

    def write(self, state: State) -> None:
        set.clear(state.obj)
        set.update(state.obj, state.items)


class Dict(Items):
    hashes_items = True

    def read(self, state: State, most: int) -> None:
        state.length = 2 * dict.__len__(state.obj)
        state.size = dict.__sizeof__(state.obj)
        state.sampled = state.length > max(most, SAMPLE)
        flat = chain.from_iterable(dict.items(state.obj) if state.sampled else self.pairs(state.obj))
        state.items = tuple(islice(flat, SAMPLE) if state.sampled else flat)

    def pairs(self, obj: Any) -> Iterable[tuple[Any, Any]]:
        return dict.items(obj)

    def write(self, state: State) -> None:
        self.base.clear(state.obj)
        for key, value in zip(state.items[::2], state.items[1::2], strict=True):
            self.base.__setitem__(state.obj, key, value)


class OrderedDict(Dict):
    def pairs(self, obj: Any) -> Iterable[tuple[Any, Any]]:
        # Iterating would run each key's `__hash__`. The collector is shown the keys in their order, before the rest.
        by_id = {id(pair[0]): pair for pair in dict.items(obj)}
        return [by_id.pop(key) for key in map(id, gc.get_referents(obj)) if key in by_id]


class Bytes(Part):
    def __init__(self, base: Any) -> None:
        self.base = base

    def read(self, state: State, most: int) -> None:
        with memoryview(state.obj) as view, view.cast("B") as raw:
            state.size = len(raw)
            state.length = len(raw) // BYTES_PER_ITEM
            state.sampled = state.length > max(most, SAMPLE)
            content = bytes(raw[:: len(raw) // SAMPLE] if state.sampled else raw)
        state.payload = content
        state.facts = (state.size, zlib.crc32(content))

    def write(self, state: State) -> None:
        content = state.payload
        if self.base is array.array:
            content = array.array(vars(array.array)["typecode"].__get__(state.obj), content)
        self.base.__setitem__(state.obj, slice(None), content)


CONTAINERS: dict[type, Part] = {
    list: List(list),
    tuple: Tuple(tuple),
    frozenset: Items(frozenset),
    set: Set(set),
    dict: Dict(dict),
    collections.OrderedDict: OrderedDict(collections.OrderedDict),
    collections.defaultdict: Dict(dict),
    collections.deque: Deque(collections.deque),
    bytearray: Bytes(bytearray),
    array.array: Bytes(array.array),
}
