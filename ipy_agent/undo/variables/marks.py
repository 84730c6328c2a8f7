"""Checksums that tell whether a variable has changed, and keep nothing of it alive."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

from ipy_agent.undo.variables.graph import GLANCE, THOROUGH, Effort, walk
from ipy_agent.undo.variables.reader import Reader
from ipy_agent.undo.variables.state import State

THOROUGH_SECONDS = 5  # after which the remaining variables get a glance
_HASHED = frozenset(map(id, (int, float, complex, str, bytes)))


@dataclass(frozen=True)
class Mark:
    checksum: int
    effort: Effort  # only marks made with the same effort can be compared
    exact: bool


class Marker:
    """Serves one moment, since it remembers what it has worked out."""

    def __init__(self, reader: Reader, earlier: Mapping[int, State] | None = None) -> None:
        self._reader, self._earlier = reader, earlier or {}
        self._deadline = time.monotonic() + THOROUGH_SECONDS
        self._marks: dict[tuple[int, Effort], Mark] = {}
        self._digests: dict[int, tuple[Any, int]] = {}  # with the object, so that its id stays its own
        self.reached: dict[int, set[int]] = {}  # by the id of each marked object

    def mark(self, obj: object, effort: Effort | None = None) -> Mark:
        effort = effort or (THOROUGH if time.monotonic() < self._deadline else GLANCE)
        if (id(obj), effort) not in self._marks:
            try:
                self._marks[id(obj), effort] = self._mark(obj, effort)
            except Exception:
                self._marks[id(obj), effort] = Mark(id(obj), effort, exact=False)
        return self._marks[id(obj), effort]

    def matches(self, obj: object, mark: Mark) -> bool:
        return self.mark(obj, mark.effort).checksum == mark.checksum

    def _mark(self, obj: object, effort: Effort) -> Mark:
        graph = walk(self._reader, [obj], effort, self._earlier)
        self.reached.setdefault(id(obj), set()).update(graph.states)
        checksum, exact, data_left = _identities((obj,)), graph.complete, effort.data
        for state in graph.states.values():
            whole = state.data is None or state.size <= data_left
            if whole and state.data is not None:
                data_left -= state.size
            exact &= whole
            checksum += self._of_state(state, whole)
        return Mark(checksum, effort, exact)

    def of_object(self, obj: object) -> int:
        """The checksum of one object as it is now, without what it refers to."""
        state = self._reader.read(obj, THOROUGH.items)
        return self._of_state(state, whole=state.size <= THOROUGH.data)

    def _of_state(self, state: State, whole: bool) -> int:
        items = tuple(sorted(state.items, key=id)) if state.part.unordered else state.items
        outline = (id(state.obj), id(state.cls), state.facts, state.length, _identities(items + state.attributes))
        if state.data is None:
            return hash(outline)
        if not whole:
            return hash((outline, state.part.digest(state, whole=False)))
        if id(state.obj) not in self._digests:
            self._digests[id(state.obj)] = (state.obj, state.part.digest(state, whole=True))
        return hash((outline, self._digests[id(state.obj)][1]))

    def across(self, changed: Mapping[int, State], earlier: Mapping[int, State] | None = None) -> Marker:
        """A marker for a moment at which only the `changed` objects differ."""
        other = Marker(self._reader, earlier)
        other._digests = {key: digest for key, digest in self._digests.items() if key not in changed}
        return other


def _identities(objects: tuple[Any, ...]) -> int:
    """Values count too, since a new number or string often gets the address of the one that it replaces."""
    values = compress(objects, map(_HASHED.__contains__, map(id, map(type, objects))))
    return hash((tuple(map(id, objects)), tuple(values)))
