"""Saving one object and writing it back, for Python's own types. None of the object's own code runs."""

from __future__ import annotations

import array
import collections
import contextlib
import functools
import gc
import io
import operator
import random
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from ipy_agent.core.introspection import ABSENT, ancestry, class_attribute, instance_dict, members, module_name

SAMPLE = 100  # items that stand for a container too long to read
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))


class Weak(weakref.ref[Any]):
    """Stands for an open file or the like, which must close when the user's code lets go of it."""


@dataclass(slots=True, eq=False)
class State:
    """One object at one moment. What it refers to has states of its own."""

    obj: Any
    saver: Saver
    items: tuple[Any, ...] = ()  # compared by identity
    facts: Any = None  # hashable and compared by value, so never anything of the user's
    size: int = 0  # bytes, without what it refers to
    attributes: tuple[Any, ...] = ()  # name, value, name, value…
    cached: tuple[Any, ...] = ()  # the same, for what a cached property has filled in
    leads_to: Sequence[Any] = ()  # not compared here
    stride: float = 1  # how many items each one stands for, if they are a sample
    extra: Any = None  # what else the saver needs in order to write the state back
    kept: Any = None  # a copy of the bulk contents, or what protects them
    checksum: int | None = None  # of the bulk contents, once it has been worked out

    def same(self, now: State) -> bool:
        """Apart from the bulk contents. A cached property that has been filled is no change."""
        return (
            self.saver.cls is now.saver.cls
            and self.facts == now.facts
            and _identical(self.items, now.items)
            and _identical(self.attributes, now.attributes)
            and _identical(self.cached, now.cached[: len(self.cached)])
        )

    def has_lost_a_part(self) -> bool:
        """Whether something that it held only weakly is gone."""
        return any(type(part) is Weak and part() is None for part in self.items + self.attributes)


def strong(part: Any) -> Any:
    """ABSENT if it was held weakly and is gone."""
    if type(part) is not Weak:
        return part
    return ABSENT if (found := part()) is None else found


def _identical(old: tuple[Any, ...], now: tuple[Any, ...]) -> bool:
    return len(old) == len(now) and (all(map(operator.is_, old, now)) or all(map(operator.is_, map(strong, old), now)))


def _pairs(flat: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
    return zip(flat[::2], map(strong, flat[1::2]), strict=True)


def is_users(name: str) -> bool:
    """Whether the module is the notebook or a file of the user's, rather than an installed library."""
    module = sys.modules.get(name)
    return name == "__main__" or (type(module) is types.ModuleType and is_users_module(module))


def is_users_module(module: object) -> bool:
    own = instance_dict(module)
    file, name = own.get("__file__"), str(own.get("__name__"))
    if type(file) is not str:
        return name not in sys.modules  # made by hand
    is_installed = "-packages" in file or file.startswith(_LIBRARY_FOLDERS) or name.partition(".")[0] == "ipy_agent"
    return file.endswith(".py") and not is_installed and name != "__main__"


_libraries = {"__main__"}  # Thousands of modules are loaded, and this is asked at every step.


def users_modules() -> dict[str, types.ModuleType]:
    names = sorted(sys.modules.keys() - _libraries)
    _libraries.update(name for name in names if not is_users(name))
    return {name: module for name in names if name not in _libraries and (module := sys.modules.get(name))}


class Saver:
    """Serves the objects of one class. This one saves attributes, and a subclass what its type stores besides."""

    noun = ""  # set for what cannot be written back, such as "an iterator"
    has_attributes = True
    hashes_items = False
    ignored: frozenset[str] = frozenset()  # attributes that `read` covers
    derived: frozenset[str] = frozenset()  # attributes that a library fills in when the object is merely read

    def __init__(self, cls: type, base: Any = object) -> None:
        self.cls, self.base = cls, base
        lineage = [members(ancestor) for ancestor in ancestry(cls)] if self.has_attributes else []
        self._skipped = self.ignored | self.derived
        self._slots = [
            slot
            for own in lineage
            if "__slots__" in own or type(own.get("default_factory")) is types.MemberDescriptorType
            for name, slot in own.items()
            if type(slot) is types.MemberDescriptorType and name not in self._skipped
        ]
        descriptors = (own.get("__dict__") for own in lineage)
        real = (types.GetSetDescriptorType, types.MemberDescriptorType)
        self.dictionary: Any = next((found for found in descriptors if type(found) in real), None)
        self._cached = {name for own in lineage for name, member in own.items() if _caches_in_instance(member)}
        self._special = self._skipped | self._cached

    def save(self, obj: Any, most: int) -> State:
        """From a sample, if the object has more than `most` items."""
        state = State(obj, self)
        self.read(state, most)
        if self.dictionary:
            stored = self.dictionary.__get__(obj)
            pairs: Iterable[tuple[Any, Any]] = dict.items(stored)
            if not self._special.isdisjoint(stored):
                state.cached = tuple(chain.from_iterable(pair for pair in list(pairs) if pair[0] in self._cached))
                pairs = [pair for pair in list(pairs) if pair[0] not in self._special]
            state.attributes = tuple(chain.from_iterable(pairs))
        for slot in self._slots:
            with contextlib.suppress(AttributeError):
                state.attributes += (slot, slot.__get__(obj))
        return state

    def restore(self, state: State) -> None:
        obj = state.obj
        if type(obj) is not self.cls:
            vars(object)["__class__"].__set__(obj, self.cls)
        self.write(state)
        wanted = dict(_pairs(state.attributes + state.cached))
        for slot in self._slots:
            if slot in wanted:
                slot.__set__(obj, wanted.pop(slot))
            else:
                with contextlib.suppress(AttributeError):
                    slot.__delete__(obj)
        if self.dictionary:
            stored = self.dictionary.__get__(obj)
            wanted |= {name: value for name, value in dict.items(stored) if name in self._skipped}
            dict.clear(stored)
            dict.update(stored, wanted)

    def forget(self, obj: Any, older: set[int]) -> None:
        """Drop what was worked out from contents that have now gone back, but not the cached values in `older`."""
        stored = self.dictionary.__get__(obj) if self.dictionary else {}
        for name in (self.derived | self._cached) & stored.keys():
            if name in self.derived and type(stored[name]) is dict:
                stored[name] = {}
            elif id(stored[name]) not in older:
                del stored[name]

    def read(self, state: State, most: int) -> None:
        """Fill in what the type stores apart from its attributes."""

    def write(self, state: State) -> None:
        """The reverse of `read`."""

    def keep(self, state: State) -> None:
        """Copy the bulk contents, which `read` leaves where they are."""

    def was_written(self, state: State) -> bool:
        """Whether the bulk contents differ from the kept ones. Only what differs stays kept."""
        return False

    def settle(self, state: State, later: State | None = None) -> None:
        """Get a changed object's state ready to last, with what a `later` step has kept of the same object."""

    def checksum(self, state: State, whole: bool) -> int:
        """Of the bulk contents, or of a sample of them."""
        return 0

    def is_open(self, obj: Any) -> bool:
        """Whether it holds on to something, such as a lock or unwritten text, for as long as it lives."""
        return False


def _caches_in_instance(member: object) -> bool:
    """As `functools.cached_property` does: the value, once stored in the instance, hides the descriptor."""
    kind = type(member)
    is_hidden = class_attribute(kind, "__get__") is not ABSENT and class_attribute(kind, "__set__") is ABSENT
    return is_hidden and module_name(kind) != "builtins" and class_attribute(kind, "__call__") is ABSENT


class Items(Saver):
    """A tuple or a frozen set, and the reading of any container."""

    def read(self, state: State, most: int) -> None:
        base, obj = self.base, state.obj
        state.size, length = base.__sizeof__(obj), base.__len__(obj)
        if length <= most:
            state.items = self.all(obj)
        else:
            state.items, state.stride, state.facts = self.some(obj, length), length / SAMPLE, length

    def all(self, obj: Any) -> tuple[Any, ...]:
        return tuple(self.base.__iter__(obj))

    def some(self, obj: Any, length: int) -> tuple[Any, ...]:
        if self.base is list or self.base is tuple:
            return tuple(self.base.__getitem__(obj, slice(None, None, max(length // SAMPLE, 1))))
        return tuple(islice(self.base.__iter__(obj), SAMPLE))


class List(Items):
    def write(self, state: State) -> None:
        self.base.clear(state.obj)
        self.base.extend(state.obj, map(strong, state.items))


class Set(Items):
    hashes_items = True

    def all(self, obj: Any) -> tuple[Any, ...]:
        return tuple(sorted(set.__iter__(obj), key=id))  # Writing a set back may change its order.

    def write(self, state: State) -> None:
        set.clear(state.obj)
        set.update(state.obj, map(strong, state.items))


class Dict(Items):
    hashes_items = True

    def all(self, obj: Any) -> tuple[Any, ...]:
        return (*dict.keys(obj), *dict.values(obj))

    def some(self, obj: Any, length: int) -> tuple[Any, ...]:
        return (*islice(dict.keys(obj), SAMPLE), *islice(dict.values(obj), SAMPLE))

    def write(self, state: State) -> None:
        items, half = list(map(strong, state.items)), len(state.items) // 2
        self.base.clear(state.obj)
        for key, value in zip(items[:half], items[half:], strict=True):
            self.base.__setitem__(state.obj, key, value)


class OrderedDict(Dict):
    def all(self, obj: Any) -> tuple[Any, ...]:
        # Iterating would run each key's `__hash__`. The collector is shown the keys in their order, before the rest.
        by_id = {id(pair[0]): pair for pair in dict.items(obj)}
        pairs = [by_id.pop(key) for key in map(id, gc.get_referents(obj)) if key in by_id]
        return tuple(chain.from_iterable(zip(*pairs, strict=True)))


class Bytes(Saver):
    def read(self, state: State, most: int) -> None:
        with memoryview(state.obj) as view, view.cast("B") as raw:
            state.size = len(raw)
            if len(raw) > 100 * most:  # Bytes are so much quicker to read than items.
                state.stride = len(raw) // SAMPLE
            state.facts = bytes(raw[:: int(state.stride)])

    def write(self, state: State) -> None:
        content: Any = state.facts
        if self.base is array.array:
            content = array.array(vars(array.array)["typecode"].__get__(state.obj), content)
        self.base.__setitem__(state.obj, slice(None), content)


class Fields(Saver):
    """A compiled type that keeps its state in a few fields, which Python can read and set."""

    names: tuple[str, ...] = ()

    def read(self, state: State, most: int) -> None:
        with contextlib.suppress(ValueError):  # an empty cell
            state.items = tuple(vars(self.base)[name].__get__(state.obj) for name in self.names)

    def write(self, state: State) -> None:
        for name, value in zip(self.names, state.items, strict=False):
            vars(self.base)[name].__set__(state.obj, strong(value))


class Error(Fields):
    names = ("args",)


class Cell(Fields):
    names = ("cell_contents",)

    def write(self, state: State) -> None:
        super().write(state)
        if not state.items:
            del state.obj.cell_contents


class Function(Fields):
    has_attributes = False
    names = ("__code__", "__defaults__", "__kwdefaults__", "__dict__")

    def read(self, state: State, most: int) -> None:
        function = state.obj
        if is_users(str(function.__globals__.get("__name__", "__main__"))):
            super().read(state, most)
            state.leads_to = function.__closure__ or ()
        else:  # A library's decorator may stand in front of a function of the user's.
            inside = (function.__dict__.get("__wrapped__"), *gc.get_referents(*function.__closure__ or ()))
            state.leads_to = [found for found in inside if type(found) is types.FunctionType]


class Class(Saver):
    has_attributes = False
    # Python adds these when a class or a module is merely inspected, copied or warned about.
    ignored = frozenset({"__slotnames__", "__annotations__", "__annotations_cache__", "__annotate_func__", "_abc_impl"})
    ignored |= {"__builtins__", "__spec__", "__loader__", "__warningregistry__"}

    def members(self, obj: Any) -> dict[str, Any]:
        own = members(obj) if is_users(module_name(obj)) and not is_managed(obj) else {}
        return {name: value for name, value in own.items() if name not in self.ignored}

    def read(self, state: State, most: int) -> None:
        own = self.members(state.obj)
        state.items = tuple(chain.from_iterable((sys.intern(name), own[name]) for name in sorted(own)))

    def write(self, state: State) -> None:
        wanted, now = dict(_pairs(state.items)), self.members(state.obj)
        for name in now.keys() - wanted.keys():
            self.base.__delattr__(state.obj, name)
        for name, value in wanted.items():
            if now.get(name, ABSENT) is not value:
                self.base.__setattr__(state.obj, name, value)


class Module(Class):
    def members(self, obj: Any) -> dict[str, Any]:
        own = list(instance_dict(obj).items()) if is_users_module(obj) else []
        return {name: value for name, value in own if name not in self.ignored}


# Their objects mirror something outside, so that turning their attributes back would only break them.
FOREIGN_PACKAGES = frozenset(
    """
    IPython ipykernel ipy_agent ipywidgets anywidget traitlets comm zmq tornado matplotlib seaborn bokeh plotly panel
    logging threading queue asyncio concurrent multiprocessing subprocess socket ssl os unittest tkinter django peewee
    sqlalchemy requests httpx urllib3 botocore boto3 dask distributed pyspark ray ibis h5py zarr tensorflow
    """.split()
)


def is_managed(cls: type) -> bool:
    """Whether such a library has a hand in the class, as SQLAlchemy has in a model."""
    descriptors = (type(member) for member in members(cls).values())
    kinds = [
        *ancestry(cls),
        type(cls),
        *(kind for kind in descriptors if class_attribute(kind, "__set__") is not ABSENT),
    ]
    return any(module_name(kind).partition(".")[0] in FOREIGN_PACKAGES for kind in kinds)


class Random(Saver):
    def read(self, state: State, most: int) -> None:
        state.facts = state.extra = random.Random.getstate(state.obj)

    def write(self, state: State) -> None:
        random.Random.setstate(state.obj, state.extra)


class Pointer(Saver):
    """Cannot change, but leads to things that can."""

    has_attributes = False

    def read(self, state: State, most: int) -> None:
        obj = state.obj
        if self.base is CACHE:
            state.leads_to = [vars(obj).get("__wrapped__")]
        elif self.base is memoryview:
            with contextlib.suppress(ValueError):  # released
                state.leads_to = [obj.obj]
        else:
            state.leads_to = gc.get_referents(obj)


class Opaque(Saver):
    """What cannot be put back. Its state holds just enough to notice some changes."""

    noun = "an object that undo cannot look into"
    has_attributes = False

    def is_open(self, obj: Any) -> bool:
        return any(class_attribute(self.cls, name) is not ABSENT for name in ("close", "__exit__", "__del__"))


class Fixture(Opaque):
    """Nearly any object may hold a logger or a lock, and using it changes nothing of note."""

    def is_open(self, obj: Any) -> bool:
        return False


class Iterator(Opaque):
    noun = "an iterator"

    def read(self, state: State, most: int) -> None:
        iterator = state.obj
        if self.cls is types.GeneratorType:
            state.facts = iterator.gi_frame and iterator.gi_frame.f_lasti
        elif module_name(self.cls) == "builtins" and hasattr(iterator, "__length_hint__"):
            state.facts = iterator.__length_hint__()
        if not self.cls.__dictoffset__:  # Advancing it can change whatever it holds.
            state.leads_to = [held for held in gc.get_referents(iterator) if type(held) is not types.FrameType]

    def is_open(self, obj: Any) -> bool:
        return bool(obj.gi_suspended) if self.cls is types.GeneratorType else super().is_open(obj)


class File(Opaque):
    noun = "an open file"

    def read(self, state: State, most: int) -> None:
        state.facts = self.is_open(state.obj)
        if self.cls is io.BytesIO:
            state.size = sys.getsizeof(state.obj)

    def is_open(self, obj: Any) -> bool:
        return self.cls is not io.StringIO and self.cls is not io.BytesIO and not self.is_closed(obj)

    def is_closed(self, obj: Any) -> bool:
        try:
            return module_name(self.cls) == "_io" and bool(obj.closed)
        except ValueError:  # detached
            return True


class Connection(Opaque):
    noun = "a connection"

    def read(self, state: State, most: int) -> None:
        state.facts = self._of_sqlite(state.obj, "total_changes")

    def is_open(self, obj: Any) -> bool:
        return self._of_sqlite(obj, "in_transaction") not in (False, "closed")

    def _of_sqlite(self, obj: Any, name: str) -> Any:
        sqlite3 = sys.modules.get("sqlite3")
        if not sqlite3 or self.cls is not sqlite3.Connection:
            return None
        try:
            return getattr(obj, name)
        except sqlite3.Error:
            return "closed"


CACHE = type(functools.cache(len))
_POINTERS: tuple[type, ...] = (
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, types.MappingProxyType),
    *(staticmethod, classmethod, property, functools.partial, memoryview, CACHE),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
BY_CLASS: dict[type, type[Saver]] = {
    tuple: Items,
    frozenset: Items,
    list: List,
    collections.deque: List,
    set: Set,
    dict: Dict,
    collections.OrderedDict: OrderedDict,
    bytearray: Bytes,
    array.array: Bytes,
    BaseException: Error,
    types.CellType: Cell,
    types.FunctionType: Function,
    type: Class,
    types.ModuleType: Module,
    random.Random: Random,
    **dict.fromkeys(_POINTERS, Pointer),
}
