"""Everything that can be reached from an object, as far as a limited effort goes."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ipy_agent.core.collector import collector_paused
from ipy_agent.undo.variables.reader import Reader, value_size
from ipy_agent.undo.variables.state import MAX_OBJECTS, SAMPLE, State

SAMPLED_CHILDREN = 10
SAMPLED_OBJECTS = 2_000  # read, for the sake of an estimate, once it is clear that the effort will not do


@dataclass(frozen=True)
class Effort:
    objects: int  # that can change: containers, arrays and instances, but not numbers or strings
    items: int  # in all the containers together
    data: int  # bytes of arrays and frames that go into a checksum

    def less(self, graph: Graph) -> Effort:
        return Effort(max(self.objects - len(graph.states), 0), max(self.items - graph.items, 0), self.data)


THOROUGH = Effort(objects=MAX_OBJECTS, items=3_000_000, data=4_000_000_000)
GLANCE = Effort(objects=30, items=300, data=100_000)


@dataclass
class Graph:
    """Its keys are the ids of objects."""

    states: dict[int, State] = field(default_factory=dict)
    sizes: dict[int, int] = field(default_factory=dict)  # a sampled object also stands for those passed over
    exposed: set[int] = field(default_factory=set)  # reached other than through a copy-on-write frame
    items: int = 0
    complete: bool = True


@collector_paused()  # A walk makes many objects and no garbage.
def walk(
    reader: Reader,
    roots: Iterable[Any],
    effort: Effort,
    earlier: Mapping[int, State] | None = None,
    stop_at: Container[int] = (),
) -> Graph:
    """With `earlier`, the graph is as it was when those states were taken."""
    graph = Graph()
    queue: deque[tuple[Any, bool, float]] = deque()
    for root in roots:
        if reader.can_change(root):
            queue.append((root, False, 1))
        else:
            graph.sizes[id(root)] = value_size(root)
    queued = {(id(root), False) for root, _, _ in queue}
    limit = effort.objects
    while queue and len(graph.states) <= limit:
        obj, shielded, weight = queue.popleft()
        key = id(obj)
        if not shielded and key in stop_at:
            continue
        if (state := graph.states.get(key)) is None:
            most = effort.items - graph.items
            state = reader.trimmed(earlier[key], most) if earlier and key in earlier else reader.read(obj, most)
            graph.states[key], graph.sizes[key] = state, int(state.size * weight)
            graph.items += SAMPLE if state.sampled else state.length
        if not shielded:
            graph.exposed.add(key)
        children = state.children
        if state.sampled:
            graph.complete = False
            weight *= state.length / SAMPLE
        if len(children) > SAMPLED_CHILDREN and len(queued) + len(children) > limit:
            children = list({id(child): child for child in children if (id(child), False) not in queued}.values())
            if len(children) > SAMPLED_CHILDREN and len(queued) + len(children) > limit:
                stride = len(children) // SAMPLED_CHILDREN + 1
                children, weight, graph.complete = children[::stride], weight * stride, False
                limit = min(limit, len(graph.states) + SAMPLED_OBJECTS)
        if children:
            behind_shield = set(map(id, state.part.shielded(state)))
            inherited = shielded and state.data is None  # What an array's cells hold is not copied with it.
            for child in children:
                entry = (id(child), inherited or id(child) in behind_shield)
                if entry not in queued:
                    queued.add(entry)
                    queue.append((child, entry[1], weight))
    if queue:
        graph.complete = False
        last = list(graph.sizes)[-SAMPLE:]
        graph.sizes[last[-1]] += sum(graph.sizes[key] for key in last) * len(queue) // len(last)
    return graph
