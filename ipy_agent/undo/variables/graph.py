"""All that can be reached from a variable: its states, its size, and a fingerprint that keeps none of it alive."""

from __future__ import annotations

import struct
import sys
import types
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Any

from ipy_agent.core.introspection import ancestry, class_field, class_name, collector_paused, members, module_name
from ipy_agent.kernel.random_streams import global_generators
from ipy_agent.undo.variables import library_savers, savers
from ipy_agent.undo.variables.savers import SAMPLE, Saver, State, is_users


@dataclass(frozen=True)
class Effort:
    objects: int  # that can change: containers, arrays and instances, but not numbers or strings
    items: int  # in all the containers together
    data: int  # bytes of arrays that go into a fingerprint


THOROUGH = Effort(objects=300_000, items=5_000_000, data=250_000_000)
GLANCE = Effort(objects=1_000, items=20_000, data=100_000)

_OBJECT_BYTES = 64
_SIZED = frozenset(map(id, (str, bytes, int)))
_HASHED = frozenset(map(id, (int, float, complex, str, bytes)))
_VALUES = frozenset(
    """
    builtins.int builtins.float builtins.complex builtins.str builtins.bytes builtins.NoneType builtins.range
    builtins.slice builtins.ellipsis builtins.NotImplementedType builtins.code builtins.traceback
    builtins.getset_descriptor builtins.member_descriptor builtins.method_descriptor builtins.wrapper_descriptor
    builtins.cython_function_or_method collections._tuplegetter _collections._tuplegetter types.GenericAlias
    types.UnionType datetime.date datetime.time datetime.timedelta datetime.tzinfo decimal.Decimal fractions.Fraction
    pathlib.PurePath re.Pattern re.Match uuid.UUID enum.Enum weakref.ReferenceType dataclasses.Field
    numpy.generic numpy.dtype numpy.ufunc numpy._ArrayFunctionDispatcher pandas.ExtensionDtype torch.dtype torch.device
    torch.layout polars.LazyFrame polars.Expr polars.DataType pyarrow.DataType pyarrow.Schema pyarrow.Scalar
    shapely.Geometry
    """.split()
)
_VALUE_PACKAGES = ("typing", "typing_extensions", "operator")
_SETTLED_PACKAGES = ("pandas", "sklearn", "pydantic_core")  # Their compiled objects are built once and then only read.
_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE

# By the id of the class, since hashing a class can run its metaclass's code.
_lasting: dict[int, Saver | None] = {}
_BY_CLASS = {id(cls): saver for cls, saver in savers.BY_CLASS.items()}


def saver_of(cls: type) -> Saver | None:
    """None for values, which never change."""
    if id(cls) in _lasting:
        return _lasting[id(cls)]
    saver = _choose(cls)
    if _lives_for_good(cls):
        _lasting[id(cls)] = saver
    return saver


def _lives_for_good(cls: type) -> bool:
    module = sys.modules.get(name := module_name(cls))
    if not class_field(cls, "__flags__") & _MADE_AT_RUN_TIME:
        return True
    return type(module) is types.ModuleType and not is_users(name) and vars(module).get(class_name(cls)) is cls


def _choose(cls: type) -> Saver | None:
    lineage = ancestry(cls)
    packages = [module_name(base).partition(".")[0] for base in lineage]
    names = [f"{package}.{class_name(base)}" for package, base in zip(packages, lineage, strict=True)]
    if "numpy.MaskedConstant" in names:
        return None
    for base, name in zip(lineage, names, strict=True):
        if known := _BY_CLASS.get(id(base)) or library_savers.BY_NAME.get(name):
            return known(cls, base)
    if packages[0] in _VALUE_PACKAGES or not _VALUES.isdisjoint(names):
        return Saver(cls) if is_users(module_name(cls)) and "enum.Enum" not in names else None
    hidden = _has_hidden_fields(cls)
    if hidden and packages[0] in _SETTLED_PACKAGES:
        return None
    methods = {name for base in lineage if not is_users(module_name(base)) for name in members(base)}
    closes = not methods.isdisjoint(("close", "__exit__", "__aexit__", "__del__"))
    if not hidden and packages[0] in ("pandas", "xarray") and (not closes or "isel" in methods):
        return library_savers.WithCaches(cls) if packages[0] == "pandas" else library_savers.Labelled(cls)
    if not (hidden or closes or savers.is_managed(cls)):
        saver = Saver(cls)
        if saver.dictionary or not class_field(cls, "__dictoffset__"):
            return saver
    if not methods.isdisjoint(("execute", "cursor", "raw_connection", "sendall")):
        return savers.Connection(cls)
    return savers.Iterator(cls) if "__next__" in methods else savers.Opaque(cls)


def _has_hidden_fields(cls: type) -> bool:
    """Whether instances are larger than their slots, `__dict__` and `__weakref__` explain, as compiled types are."""
    with_slots = [members(base) for base in ancestry(cls) if "__slots__" in members(base)]
    pointers = sum(type(slot) is types.MemberDescriptorType for own in with_slots for slot in own.values())
    pointers += sum(class_field(cls, offset) > 0 for offset in ("__dictoffset__", "__weakrefoffset__"))
    explained = object.__basicsize__ + pointers * struct.calcsize("P")
    return bool(class_field(cls, "__basicsize__") > explained or class_field(cls, "__itemsize__"))


@dataclass(frozen=True)
class Fingerprint:
    checksum: int
    exact: bool


UNKNOWN = Fingerprint(0, exact=False)


@dataclass
class Graph:
    states: dict[int, State] = field(default_factory=dict)  # by the id of the object
    complete: bool = True
    size: int = 0  # bytes; this and the two counts are estimated from a sample if the graph is not complete
    objects: float = 0
    items: float = 0
    fingerprint: Fingerprint = UNKNOWN


class Walker:
    """Caches the states that it has read. Make a new one after any code runs."""

    def __init__(self, namespace: dict[str, Any], effort: Effort, states: dict[int, State] | None = None) -> None:
        self.states = states or {}
        self._effort = effort
        self._out_of_bounds = {id(namespace), id(sys.modules), id(vars(sys.modules["builtins"]))}
        self._out_of_bounds.update(map(id, global_generators()))  # They go back with the settings.
        self._savers: dict[int, Saver] = {}
        self._classes: dict[int, type] = {}  # all that were met, held so that their ids stay their own

    def state(self, obj: Any) -> State:
        if (state := self.states.get(id(obj))) is None:
            self._meet([obj], {id(type(obj))})
            saver = self._savers.get(id(type(obj))) or Saver(type(obj))
            state = self._save(obj, saver)
        return state

    def _save(self, obj: Any, saver: Saver) -> State:
        state = self.states[id(obj)] = saver.save(obj, self._effort.items)
        if len(cells := state.leads_to) > GLANCE.objects:
            # An array's checksum covers its cells, so a million dates need not be gone through again.
            kinds = set(map(id, map(type, cells)))
            self._meet(cells, kinds)
            if kinds.isdisjoint(self._savers):
                state.size, state.leads_to = state.size + int(_size_of_values(cells)), ()
        return state

    @collector_paused()  # A walk makes many objects and no garbage.
    def walk(
        self, roots: Iterable[Any], *, marking: bool = False, past_frames: bool = True, skipping: Container[int] = ()
    ) -> Graph:
        """A level at a time, so that the work on the items is done in C.

        `marking` fills in the fingerprint. It does not enter the objects whose ids are in `skipping`.
        """
        graph, effort, known = Graph(), self._effort, self.states
        parts: Sequence[Any] = list(roots)
        checksum, items, weight, limit = 0, 0, 1.0, effort.objects
        while parts:
            kinds = list(map(id, map(type, parts)))
            present = set(kinds)
            self._meet(parts, present)
            graph.size += int(weight * _size_of_values(parts))
            graph.items += weight * len(parts)
            if marking:  # Values count too, since a new number often gets the address of the one that it replaces.
                values = () if present.isdisjoint(_HASHED) else compress(parts, map(_HASHED.__contains__, kinds))
                checksum = hash((checksum, tuple(map(id, parts)), tuple(values)))
            if present.isdisjoint(self._savers):
                break
            changeable = list(compress(parts, map(self._savers.__contains__, kinds)))
            by_id = dict(zip(map(id, changeable), changeable, strict=True))
            keys = [key for key in by_id if key not in graph.states and key not in self._out_of_bounds]
            if skipping:
                keys = [key for key in keys if key not in skipping]
            if len(graph.states) + len(keys) > limit or items > effort.items:
                if not graph.complete and len(graph.states) > limit:
                    break
                limit = min(limit, len(graph.states) + GLANCE.objects) if graph.complete else limit
                stride = len(keys) // SAMPLE + 1
                keys, weight, graph.complete = keys[::stride], weight * stride, False
            level = [known.get(key) or self._save(by_id[key], self._savers[id(type(by_id[key]))]) for key in keys]
            graph.states.update(zip(keys, level, strict=True))
            graph.size += int(weight * (sum(state.size for state in level) + _OBJECT_BYTES * len(level)))
            graph.objects += weight * len(level)
            if marking:
                outlines = (hash((id(s.saver.cls), s.facts, len(s.items), len(s.attributes))) for s in level)
                checksum = hash((checksum, *outlines))
            if not past_frames:
                level = [state for state in level if not isinstance(state.saver, library_savers.Frame)]
            parts = _parts_of(level, marking)
            items += len(parts)
            if sampled := [state for state in level if state.stride != 1]:
                graph.complete = False
                passed_over = sum((len(state.items) + len(state.leads_to)) * (state.stride - 1) for state in sampled)
                weight *= 1 + passed_over / max(len(parts), 1)
        if marking:
            graph.fingerprint = self._with_contents(graph, checksum)
        return graph

    def _meet(self, objects: Sequence[Any], kinds: set[int]) -> None:
        if self._classes.keys() >= kinds:
            return
        wanted = kinds - self._classes.keys()
        for cls in map(type, objects):
            if id(cls) in wanted:
                self._classes[id(cls)] = cls
                if saver := saver_of(cls):
                    self._savers[id(cls)] = saver
                wanted.remove(id(cls))
                if not wanted:
                    return

    def _with_contents(self, graph: Graph, checksum: int) -> Fingerprint:
        room, exact = self._effort.data, graph.complete
        for state in graph.states.values():
            saver = state.saver
            if state.size and isinstance(saver, library_savers.Buffered | library_savers.Polars):
                cost = saver.effort(state) if isinstance(saver, library_savers.Polars) else state.size
                if cost > room:
                    exact, checksum = False, hash((checksum, saver.checksum(state, whole=False)))
                    continue
                if state.checksum is None:
                    state.checksum = saver.checksum(state, whole=True)
                room, checksum = room - cost, hash((checksum, state.checksum))
        return Fingerprint(checksum, exact)


def _parts_of(level: list[State], marking: bool) -> list[Any]:
    parts = list(chain.from_iterable([state.items for state in level]))
    for state in level:
        if state.attributes:
            parts += state.attributes
        if state.leads_to:
            parts += state.leads_to
        if state.cached and not marking:
            parts += state.cached
    return parts


def _size_of_values(parts: Sequence[Any]) -> float:
    some = parts[:: len(parts) // GLANCE.objects | 1]
    sizes = {id(part): sys.getsizeof(part) if id(type(part)) in _SIZED else _OBJECT_BYTES // 2 for part in some}
    return sum(sizes.values()) * len(parts) / len(some)
