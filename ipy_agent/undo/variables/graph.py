"""Walking from a variable to all the objects in it, to get their states, their size and a fingerprint."""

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
from ipy_agent.undo.variables import cluster_savers, library_savers, savers
from ipy_agent.undo.variables.savers import SAMPLE, ObjectState, Saver, is_users


@dataclass(frozen=True)
class WalkLimits:
    """How much a walk reads. Past these limits it takes samples."""

    objects: int  # mutable ones: containers, arrays and instances, but not numbers or strings
    items: int  # in all the containers together
    data: int  # bytes of arrays that go into a fingerprint


THOROUGH = WalkLimits(objects=300_000, items=5_000_000, data=250_000_000)
QUICK = WalkLimits(objects=1_000, items=20_000, data=100_000)

_OBJECT_BYTES = 64
_SIZED = frozenset(map(id, (str, bytes, int)))
_HASHED = frozenset(map(id, (int, float, complex, str, bytes)))
# Classes whose objects undo treats as immutable values.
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
# Their compiled objects are never changed once they are built.
_READ_ONLY_PACKAGES = ("pandas", "sklearn", "pydantic_core")
_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE

# Both are keyed by the id of the class, since hashing a class can run its metaclass's code.
_saver_cache: dict[int, Saver | None] = {}
_BY_CLASS = {id(cls): saver for cls, saver in savers.BY_CLASS.items()}
_BY_NAME = library_savers.BY_NAME | cluster_savers.BY_NAME


def saver_of(cls: type) -> Saver | None:
    """The saver for the objects of a class, or None if they are immutable values."""
    if id(cls) in _saver_cache:
        return _saver_cache[id(cls)]
    saver = _choose(cls)
    if _is_never_freed(cls):
        _saver_cache[id(cls)] = saver
    return saver


def _is_never_freed(cls: type) -> bool:
    """True if the class is never freed, so caching its saver cannot leak."""
    module = sys.modules.get(name := module_name(cls))
    if not class_field(cls, "__flags__") & _MADE_AT_RUN_TIME:
        return True
    return type(module) is types.ModuleType and not is_users(name) and vars(module).get(class_name(cls)) is cls


def _choose(cls: type) -> Saver | None:
    """Choose a saver by a known base class. Any other class is restorable if all its state is in its attributes."""
    lineage = ancestry(cls)
    packages = [module_name(base).partition(".")[0] for base in lineage]
    names = [f"{package}.{class_name(base)}" for package, base in zip(packages, lineage, strict=True)]
    if "numpy.MaskedConstant" in names:
        return None
    for base, name in zip(lineage, names, strict=True):
        if known := _BY_CLASS.get(id(base)) or _BY_NAME.get(name):
            return known(cls, base)
    if packages[0] in _VALUE_PACKAGES or not _VALUES.isdisjoint(names):
        return Saver(cls) if is_users(module_name(cls)) and "enum.Enum" not in names else None
    hidden = _has_hidden_fields(cls)
    if hidden and packages[0] in _READ_ONLY_PACKAGES:
        return None
    methods = {name for base in lineage if not is_users(module_name(base)) for name in members(base)}
    closes = not methods.isdisjoint(("close", "__exit__", "__aexit__", "__del__"))
    if not hidden and packages[0] in ("pandas", "xarray") and (not closes or "isel" in methods):
        return library_savers.CachingSaver(cls) if packages[0] == "pandas" else library_savers.XarraySaver(cls)
    if not (hidden or closes or savers.is_foreign(cls)):
        saver = Saver(cls)
        if saver.dictionary or not class_field(cls, "__dictoffset__"):
            return saver
    if not methods.isdisjoint(("execute", "cursor", "raw_connection", "sendall")):
        return savers.ConnectionSaver(cls)
    return savers.IteratorSaver(cls) if "__next__" in methods else savers.OpaqueSaver(cls)


def _has_hidden_fields(cls: type) -> bool:
    """Whether instances are larger than their slots, `__dict__` and `__weakref__` explain, as compiled types are."""
    with_slots = [members(base) for base in ancestry(cls) if "__slots__" in members(base)]
    pointers = sum(type(slot) is types.MemberDescriptorType for own in with_slots for slot in own.values())
    pointers += sum(class_field(cls, offset) > 0 for offset in ("__dictoffset__", "__weakrefoffset__"))
    explained = object.__basicsize__ + pointers * struct.calcsize("P")
    return bool(class_field(cls, "__basicsize__") > explained or class_field(cls, "__itemsize__"))


@dataclass(frozen=True)
class Fingerprint:
    """Shows whether anything in a variable has changed, without keeping any of it alive."""

    checksum: int
    exact: bool  # False if it comes from a sample, and so may miss a change


UNKNOWN = Fingerprint(0, exact=False)


@dataclass
class Graph:
    """The objects that a walk reached."""

    states: dict[int, ObjectState] = field(default_factory=dict)  # by the id of the object
    complete: bool = True
    size: int = 0  # in bytes. If the graph is not complete, this and the two counts are estimates.
    objects: float = 0
    items: float = 0
    fingerprint: Fingerprint = UNKNOWN


class Walker:
    """Walks graphs of objects, and caches the states that it reads. Make a new one after any code runs."""

    def __init__(
        self, namespace: dict[str, Any], limits: WalkLimits, states: dict[int, ObjectState] | None = None
    ) -> None:
        self.states = states or {}
        self._limits = limits
        self._out_of_bounds = {id(namespace), id(sys.modules), id(vars(sys.modules["builtins"]))}
        self._out_of_bounds.update(map(id, global_generators()))  # `global_state.py` restores these.
        self._savers: dict[int, Saver] = {}
        self._classes: dict[int, type] = {}  # all that were seen, kept alive so that their ids are not reused

    def state(self, obj: Any) -> ObjectState:
        if (state := self.states.get(id(obj))) is None:
            self._learn_classes([obj], {id(type(obj))})
            saver = self._savers.get(id(type(obj))) or Saver(type(obj))
            state = self._save(obj, saver)
        return state

    def _save(self, obj: Any, saver: Saver) -> ObjectState:
        state = self.states[id(obj)] = saver.save(obj, self._limits.items)
        if len(cells := state.referents) > QUICK.objects:
            # If no cell of a large object array is mutable, do not walk them: the array's checksum covers them.
            kinds = set(map(id, map(type, cells)))
            self._learn_classes(cells, kinds)
            if kinds.isdisjoint(self._savers):
                state.size, state.referents = state.size + int(_size_of_values(cells)), ()
        return state

    @collector_paused()  # A walk allocates many objects, which would set off collections that free nothing.
    def walk(
        self,
        roots: Iterable[Any],
        *,
        with_fingerprint: bool = False,
        past_frames: bool = True,
        skipping: Container[int] = (),
    ) -> Graph:
        """The graph of all that can be reached from `roots`, apart from the objects whose ids are in `skipping`.

        It goes breadth first, a whole level at a time, so that the loops over items run in C. Past the limits it
        follows a sample, in which each object stands for `weight` others.
        """
        graph, limits, known = Graph(), self._limits, self.states
        parts: Sequence[Any] = list(roots)
        checksum, items, weight, limit = 0, 0, 1.0, limits.objects
        while parts:
            kinds = list(map(id, map(type, parts)))
            present = set(kinds)
            self._learn_classes(parts, present)
            graph.size += int(weight * _size_of_values(parts))
            graph.items += weight * len(parts)
            # Hash values as well as ids, since a new number often gets the address of the one that it replaces.
            if with_fingerprint:
                values = () if present.isdisjoint(_HASHED) else compress(parts, map(_HASHED.__contains__, kinds))
                checksum = hash((checksum, tuple(map(id, parts)), tuple(values)))
            if present.isdisjoint(self._savers):
                break
            changeable = list(compress(parts, map(self._savers.__contains__, kinds)))
            by_id = dict(zip(map(id, changeable), changeable, strict=True))
            ids = [key for key in by_id if key not in graph.states and key not in self._out_of_bounds]
            if skipping:
                ids = [key for key in ids if key not in skipping]
            if len(graph.states) + len(ids) > limit or items > limits.items:
                if not graph.complete and len(graph.states) > limit:
                    break
                limit = min(limit, len(graph.states) + QUICK.objects) if graph.complete else limit
                stride = len(ids) // SAMPLE + 1
                ids, weight, graph.complete = ids[::stride], weight * stride, False
            level = [known.get(key) or self._save(by_id[key], self._savers[id(type(by_id[key]))]) for key in ids]
            graph.states.update(zip(ids, level, strict=True))
            graph.size += int(weight * (sum(state.size for state in level) + _OBJECT_BYTES * len(level)))
            graph.objects += weight * len(level)
            if with_fingerprint:
                outlines = (hash((id(s.saver.cls), s.scalars, len(s.items), len(s.attributes))) for s in level)
                checksum = hash((checksum, *outlines))
            if not past_frames:
                level = [state for state in level if not isinstance(state.saver, library_savers.FrameSaver)]
            parts = _parts_of(level, with_fingerprint)
            items += len(parts)
            if sampled := [state for state in level if state.stride != 1]:
                graph.complete = False
                passed_over = sum((len(state.items) + len(state.referents)) * (state.stride - 1) for state in sampled)
                weight *= 1 + passed_over / max(len(parts), 1)
        if with_fingerprint:
            graph.fingerprint = self._with_contents(graph, checksum)
        return graph

    def _learn_classes(self, objects: Sequence[Any], kinds: set[int]) -> None:
        """Look up the savers for the classes of `objects`, whose ids are `kinds`."""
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
        """Add the contents of arrays and polars frames to the checksum. Past the limit, only samples of them."""
        room, exact = self._limits.data, graph.complete
        for state in graph.states.values():
            saver = state.saver
            if state.size and isinstance(saver, library_savers.BufferSaver | library_savers.PolarsSaver):
                cost = saver.checksum_cost(state) if isinstance(saver, library_savers.PolarsSaver) else state.size
                if cost > room:
                    exact, checksum = False, hash((checksum, saver.checksum(state, whole=False)))
                    continue
                if state.checksum is None:
                    state.checksum = saver.checksum(state, whole=True)
                room, checksum = room - cost, hash((checksum, state.checksum))
        return Fingerprint(checksum, exact)


def _parts_of(level: list[ObjectState], with_fingerprint: bool) -> list[Any]:
    parts = list(chain.from_iterable([state.items for state in level]))
    for state in level:
        if state.attributes:
            parts += state.attributes
        if state.referents:
            parts += state.referents
        if state.cached and not with_fingerprint:
            parts += state.cached
    return parts


def _size_of_values(parts: Sequence[Any]) -> float:
    """The bytes that the strings and numbers among `parts` take, estimated from a sample."""
    some = parts[:: len(parts) // QUICK.objects | 1]
    sizes = {id(part): sys.getsizeof(part) if id(type(part)) in _SIZED else _OBJECT_BYTES // 2 for part in some}
    return sum(sizes.values()) * len(parts) / len(some)
