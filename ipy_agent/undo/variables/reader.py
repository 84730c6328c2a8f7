"""Taking the state of one object, and writing it back."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

from ipy_agent.undo.variables.layouts import Layout, layout_of
from ipy_agent.undo.variables.state import MAX_OBJECTS, SAMPLE, State

OBJECT_BYTES = 64
_SIZED = frozenset(map(id, (str, bytes, int)))


def value_size(value: object) -> int:
    return sys.getsizeof(value) if id(type(value)) in _SIZED else OBJECT_BYTES // 2


class _Layouts(dict[int, Layout | None]):
    """By the id of the class, because hashing a class can run its metaclass's code."""

    def __init__(self) -> None:
        self._alive: list[type] = []
        self.of_values = set(map(id, (str, bytes, int, float, bool, type(None))))  # grows as classes are met

    def of(self, obj: object) -> Layout | None:
        cls = type(obj)
        if id(cls) not in self:
            self._alive.append(cls)
            self[id(cls)] = layout_of(cls)
            if self[id(cls)] is None:
                self.of_values.add(id(cls))
        return self[id(cls)]


class Reader:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._out_of_bounds = {id(namespace), id(sys.modules), id(vars(sys.modules["builtins"]))}
        self._layouts = _Layouts()
        self.layout = self._layouts.of

    def can_change(self, obj: object) -> bool:
        return self.layout(obj) is not None and id(obj) not in self._out_of_bounds

    def outline(self, obj: Any, most: int) -> State:
        """Enough of a state to compare it with another."""
        layout = self.layout(obj)
        assert layout
        state = State(obj, layout.cls, layout.part)
        layout.part.read(state, most)
        if len(state.items) > MAX_OBJECTS and most < sys.maxsize and self._is_too_crowded(state.items):
            state.items, state.sampled = layout.part.sample(state.items), True
        if layout.dictionary or layout.slots:
            state.attributes = _attributes(obj, layout)
        return state

    def read(self, obj: Any, most: int = sys.maxsize) -> State:
        """With its size, and the children that can change."""
        state = self.outline(obj, most)
        contents = (*state.items, *state.children) if state.children else state.items
        if contents:
            some = contents[:: len(contents) // 8 + 1]
            state.size += sum(map(value_size, some)) * max(len(contents), state.length) // len(some)
        state.size += OBJECT_BYTES
        if values := state.attributes[1::2]:
            state.size += sum(map(value_size, values))
        state.children = self._changeable((*contents, *values) if values else contents)
        return state

    def _is_too_crowded(self, items: tuple[Any, ...]) -> bool:
        """Whether a sample already shows more objects than can be followed."""
        stride = len(items) // 1000 | 1  # Odd, so that it meets both keys and values.
        return len(set(map(id, self._changeable(items[::stride])))) * stride > 1.2 * MAX_OBJECTS

    def trimmed(self, state: State, most: int) -> State:
        """An earlier state, as reading at most `most` items would have given it."""
        if len(state.items) <= max(most, SAMPLE) or not state.length:
            return state
        items = state.part.sample(state.items)
        children = self._changeable(items + state.attributes[1::2])
        return dataclasses.replace(state, items=items, children=children, sampled=True)

    def _changeable(self, objects: Sequence[Any]) -> list[Any]:
        if self._layouts.of_values.issuperset(map(id, map(type, objects))):
            return []
        return list(filter(self.can_change, objects))

    def write(self, state: State) -> None:
        obj = state.obj
        if type(obj) is not state.cls:
            vars(object)["__class__"].__set__(obj, state.cls)
        layout = self.layout(obj)
        assert layout
        state.part.write(state)
        pairs = list(zip(state.attributes[::2], state.attributes[1::2], strict=True))
        in_slots = {id(key): value for key, value in pairs if any(key is slot for slot in layout.slots)}
        for slot in layout.slots:
            if id(slot) in in_slots:
                slot.__set__(obj, in_slots[id(slot)])
            else:
                with contextlib.suppress(AttributeError):
                    slot.__delete__(obj)
        if layout.dictionary:
            attributes = layout.dictionary.__get__(obj)
            wanted = {key: value for key, value in pairs if id(key) not in in_slots}
            wanted |= {key: value for key, value in dict.items(attributes) if key in layout.skipped}
            dict.clear(attributes)
            dict.update(attributes, wanted)

    def forget_caches(self, state: State) -> None:
        """What a library worked out from the contents no longer holds once they are put back."""
        layout = self.layout(state.obj)
        if layout and layout.dictionary and state.part.caches:
            attributes = layout.dictionary.__get__(state.obj)
            for name in state.part.caches & attributes.keys() - {"_is_copy"}:
                if type(attributes[name]) is dict:
                    attributes[name] = {}
                else:
                    del attributes[name]


def _attributes(obj: object, layout: Layout) -> tuple[Any, ...]:
    pairs = list(dict.items(layout.dictionary.__get__(obj))) if layout.dictionary else []
    if layout.skipped:
        pairs = [pair for pair in pairs if pair[0] not in layout.skipped]
    for slot in layout.slots:
        with contextlib.suppress(AttributeError):
            pairs.append((slot, slot.__get__(obj)))
    return tuple(chain.from_iterable(pairs))
