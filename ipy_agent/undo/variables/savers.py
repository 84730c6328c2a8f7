"""Saving the state of one object and writing it back, for Python's own types. None of the object's own code runs."""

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

from ipy_agent.core.fileio import is_installed
from ipy_agent.core.introspection import ABSENT, ancestry, class_attribute, instance_dict, members, module_name

SAMPLE = 100  # the number of items that are read from a container too long to read whole
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))


class WeakPart(weakref.ref[Any]):
    """A saved state's weak reference to an open file or the like, which must close when the user's code drops it."""


@dataclass(slots=True, eq=False)
class ObjectState:
    """One object at one moment. The objects that it refers to have states of their own."""

    obj: Any
    saver: Saver
    items: tuple[Any, ...] = ()  # what a container holds; compared by identity
    scalars: Any = None  # such as a shape; hashed and compared by value, so never an object of the user's
    size: int = 0  # bytes, without what it refers to
    attributes: tuple[Any, ...] = ()  # name, value, name, value…
    cached: tuple[Any, ...] = ()  # the same, for the attributes that cached properties have filled in
    referents: Sequence[Any] = ()  # other objects to walk on to, which are not compared here
    stride: float = 1  # above 1 if `items` is a sample: how many items each one stands for
    restore_data: Any = None  # what else the saver needs in order to write the state back
    contents: Any = None  # a copy of the bulk contents, such as an array's memory, once `Saver.keep` has made it
    checksum: int | None = None  # of the bulk contents, once it has been worked out

    def same(self, now: ObjectState) -> bool:
        """Whether the object is unchanged, apart from its bulk contents. Filling a cached property is no change."""
        return (
            self.saver.cls is now.saver.cls
            and self.scalars == now.scalars
            and _identical(self.items, now.items)
            and _identical(self.attributes, now.attributes)
            and _identical(self.cached, now.cached[: len(self.cached)])
        )

    def has_lost_a_part(self) -> bool:
        """Whether an item or attribute that was saved by a weak reference has been freed."""
        return any(type(part) is WeakPart and part() is None for part in self.items + self.attributes)


def dereference(part: Any) -> Any:
    """The object that a saved part stands for, or ABSENT if it was saved by a weak reference and has been freed."""
    if type(part) is not WeakPart:
        return part
    return ABSENT if (found := part()) is None else found


def _identical(old: tuple[Any, ...], now: tuple[Any, ...]) -> bool:
    return len(old) == len(now) and (
        all(map(operator.is_, old, now)) or all(map(operator.is_, map(dereference, old), now))
    )


def _pairs(flat: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
    return zip(flat[::2], map(dereference, flat[1::2]), strict=True)


def is_users(name: str) -> bool:
    """Whether the module is the notebook or a file of the user's, rather than an installed library."""
    module = sys.modules.get(name)
    return name == "__main__" or (type(module) is types.ModuleType and is_users_module(module))


def is_users_module(module: object) -> bool:
    own = instance_dict(module)
    file, name = own.get("__file__"), str(own.get("__name__"))
    if type(file) is not str:
        return name not in sys.modules  # A module with no file is built in, unless the user made it with `ModuleType`.
    is_library = is_installed(file) or file.startswith(_LIBRARY_FOLDERS) or name.partition(".")[0] == "ipy_agent"
    return file.endswith(".py") and not is_library and name != "__main__"


_libraries = {"__main__"}  # the modules known not to be the user's; cached, since every step asks about thousands


def users_modules() -> dict[str, types.ModuleType]:
    names = sorted(sys.modules.keys() - _libraries)
    _libraries.update(name for name in names if not is_users(name))
    return {name: module for name in names if name not in _libraries and (module := sys.modules.get(name))}


class Saver:
    """Saves and restores the objects of one class, `cls`.

    This class handles attributes and slots. A subclass handles what `base`, a built-in or library class that `cls`
    derives from, stores besides. It calls only the methods of `base`, never the overrides in `cls`.
    """

    opaque_name = ""  # set if the objects cannot be restored, to name them in a report: "an iterator"
    has_attributes = True
    hashes_items = False  # True for sets and dicts, which must be restored after their items
    ignored: frozenset[str] = frozenset()  # attributes that are neither saved nor restored here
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

    def save(self, obj: Any, max_items: int) -> ObjectState:
        """Read the object's state. If it has more than `max_items` items, only a sample of them is read."""
        state = ObjectState(obj, self)
        self.read(state, max_items)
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

    def restore(self, state: ObjectState) -> None:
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

    def drop_derived(self, obj: Any, older: set[int]) -> None:
        """Drop cached attributes that may have been computed from the undone contents. Those in `older` stay."""
        stored = self.dictionary.__get__(obj) if self.dictionary else {}
        for name in (self.derived | self._cached) & stored.keys():
            if name in self.derived and type(stored[name]) is dict:
                stored[name] = {}
            elif id(stored[name]) not in older:
                del stored[name]

    def read(self, state: ObjectState, max_items: int) -> None:
        """Fill in what the type stores apart from its attributes."""

    def write(self, state: ObjectState) -> None:
        """Write back what `read` filled in."""

    def keep(self, state: ObjectState) -> None:
        """Copy the bulk contents, which `read` leaves where they are."""

    def was_written(self, state: ObjectState) -> bool:
        """Whether the bulk contents differ from the kept ones. Only what differs stays kept."""
        return False

    def finalize(self, state: ObjectState, later: ObjectState | None = None) -> None:
        """Prepare a changed object's state for being kept after the step, adding what a `later` step saved."""

    def checksum(self, state: ObjectState, whole: bool) -> int:
        """A checksum of the bulk contents or, unless `whole`, of a sample of them."""
        return 0

    def outside_change(self, old: ObjectState, now: ObjectState) -> str:
        """What the object has become through a change outside the kernel, which undo cannot take back, or ""."""
        return ""

    def is_open(self, obj: Any) -> bool:
        """Whether the object holds on to something, such as a lock or unwritten text, until it is freed."""
        return False


def _caches_in_instance(member: object) -> bool:
    """Whether a class member works like `functools.cached_property`, which stores its result in the instance."""
    kind = type(member)
    is_hidden = class_attribute(kind, "__get__") is not ABSENT and class_attribute(kind, "__set__") is ABSENT
    return is_hidden and module_name(kind) != "builtins" and class_attribute(kind, "__call__") is ABSENT


class ContainerSaver(Saver):
    """For tuples and frozen sets, which are only read. It is also the base of the savers of other containers."""

    def read(self, state: ObjectState, max_items: int) -> None:
        base, obj = self.base, state.obj
        state.size, length = base.__sizeof__(obj), base.__len__(obj)
        if length <= max_items:
            state.items = self.all(obj)
        else:
            state.items, state.stride, state.scalars = self.some(obj, length), length / SAMPLE, length

    def all(self, obj: Any) -> tuple[Any, ...]:
        return tuple(self.base.__iter__(obj))

    def some(self, obj: Any, length: int) -> tuple[Any, ...]:
        if self.base is list or self.base is tuple:
            return tuple(self.base.__getitem__(obj, slice(None, None, max(length // SAMPLE, 1))))
        return tuple(islice(self.base.__iter__(obj), SAMPLE))


class ListSaver(ContainerSaver):
    def write(self, state: ObjectState) -> None:
        self.base.clear(state.obj)
        self.base.extend(state.obj, map(dereference, state.items))


class SetSaver(ContainerSaver):
    hashes_items = True

    def all(self, obj: Any) -> tuple[Any, ...]:
        return tuple(sorted(set.__iter__(obj), key=id))  # Sorted, since writing a set back may change its order.

    def write(self, state: ObjectState) -> None:
        set.clear(state.obj)
        set.update(state.obj, map(dereference, state.items))


class DictSaver(ContainerSaver):
    hashes_items = True

    def all(self, obj: Any) -> tuple[Any, ...]:
        return (*dict.keys(obj), *dict.values(obj))

    def some(self, obj: Any, length: int) -> tuple[Any, ...]:
        return (*islice(dict.keys(obj), SAMPLE), *islice(dict.values(obj), SAMPLE))

    def write(self, state: ObjectState) -> None:
        items, half = list(map(dereference, state.items)), len(state.items) // 2
        self.base.clear(state.obj)
        for key, value in zip(items[:half], items[half:], strict=True):
            self.base.__setitem__(state.obj, key, value)


class OrderedDictSaver(DictSaver):
    def all(self, obj: Any) -> tuple[Any, ...]:
        # Iterating would run each key's `__hash__`. `gc.get_referents` gives the keys in order without that.
        by_id = {id(pair[0]): pair for pair in dict.items(obj)}
        pairs = [by_id.pop(key) for key in map(id, gc.get_referents(obj)) if key in by_id]
        return tuple(chain.from_iterable(zip(*pairs, strict=True)))


class BytesSaver(Saver):
    def read(self, state: ObjectState, max_items: int) -> None:
        with memoryview(state.obj) as view, view.cast("B") as raw:
            state.size = len(raw)
            if len(raw) > 100 * max_items:  # A byte is far quicker to read than an item, so the limit is higher.
                state.stride = len(raw) // SAMPLE
            state.scalars = bytes(raw[:: int(state.stride)])

    def write(self, state: ObjectState) -> None:
        content: Any = state.scalars
        if self.base is array.array:
            content = array.array(vars(array.array)["typecode"].__get__(state.obj), content)
        self.base.__setitem__(state.obj, slice(None), content)


class FieldsSaver(Saver):
    """For a compiled type that keeps its state in a few fields, which Python can read and set."""

    names: tuple[str, ...] = ()

    def read(self, state: ObjectState, max_items: int) -> None:
        with contextlib.suppress(ValueError):  # A closure's cell may be empty.
            state.items = tuple(vars(self.base)[name].__get__(state.obj) for name in self.names)

    def write(self, state: ObjectState) -> None:
        for name, value in zip(self.names, state.items, strict=False):
            vars(self.base)[name].__set__(state.obj, dereference(value))


class ErrorSaver(FieldsSaver):
    names = ("args",)


class CellSaver(FieldsSaver):
    names = ("cell_contents",)

    def write(self, state: ObjectState) -> None:
        super().write(state)
        if not state.items:
            del state.obj.cell_contents


class FunctionSaver(FieldsSaver):
    has_attributes = False
    names = ("__code__", "__defaults__", "__kwdefaults__", "__dict__")

    def read(self, state: ObjectState, max_items: int) -> None:
        function = state.obj
        if is_users(str(function.__globals__.get("__name__", "__main__"))):
            super().read(state, max_items)
            state.referents = function.__closure__ or ()
        else:  # A library's decorator may stand in front of a function of the user's.
            inside = (function.__dict__.get("__wrapped__"), *gc.get_referents(*function.__closure__ or ()))
            state.referents = [found for found in inside if type(found) is types.FunctionType]


class ClassSaver(Saver):
    has_attributes = False
    # Python adds these when a class or a module is merely inspected, copied or warned about.
    ignored = frozenset({"__slotnames__", "__annotations__", "__annotations_cache__", "__annotate_func__", "_abc_impl"})
    ignored |= {"__builtins__", "__spec__", "__loader__", "__warningregistry__"}

    def members(self, obj: Any) -> dict[str, Any]:
        own = members(obj) if is_users(module_name(obj)) and not is_foreign(obj) else {}
        return {name: value for name, value in own.items() if name not in self.ignored}

    def read(self, state: ObjectState, max_items: int) -> None:
        own = self.members(state.obj)
        state.items = tuple(chain.from_iterable((sys.intern(name), own[name]) for name in sorted(own)))

    def write(self, state: ObjectState) -> None:
        wanted, now = dict(_pairs(state.items)), self.members(state.obj)
        for name in now.keys() - wanted.keys():
            self.base.__delattr__(state.obj, name)
        for name, value in wanted.items():
            if now.get(name, ABSENT) is not value:
                self.base.__setattr__(state.obj, name, value)


class ModuleSaver(ClassSaver):
    def members(self, obj: Any) -> dict[str, Any]:
        own = list(instance_dict(obj).items()) if is_users_module(obj) else []
        return {name: value for name, value in own if name not in self.ignored}


# Objects of these packages stand for something outside Python's memory, such as a window, a thread or a database row.
# Restoring their attributes would only break them.
FOREIGN_PACKAGES = frozenset(
    """
    IPython ipykernel ipy_agent ipywidgets anywidget traitlets comm zmq tornado matplotlib seaborn bokeh plotly panel
    logging threading queue asyncio concurrent multiprocessing subprocess socket ssl os unittest tkinter django peewee
    sqlalchemy requests httpx urllib3 botocore boto3 dask distributed pyspark ray ibis h5py zarr tensorflow
    """.split()
)


def is_foreign(cls: type) -> bool:
    """Whether one of `FOREIGN_PACKAGES` gives the class a base, its metaclass or a descriptor, as in an ORM model."""
    descriptors = (type(member) for member in members(cls).values())
    kinds = [
        *ancestry(cls),
        type(cls),
        *(kind for kind in descriptors if class_attribute(kind, "__set__") is not ABSENT),
    ]
    return any(module_name(kind).partition(".")[0] in FOREIGN_PACKAGES for kind in kinds)


class RandomSaver(Saver):
    def read(self, state: ObjectState, max_items: int) -> None:
        state.scalars = state.restore_data = random.Random.getstate(state.obj)

    def write(self, state: ObjectState) -> None:
        random.Random.setstate(state.obj, state.restore_data)


class WrapperSaver(Saver):
    """For an object that cannot change but refers to others that can, such as a bound method."""

    has_attributes = False

    def read(self, state: ObjectState, max_items: int) -> None:
        obj = state.obj
        if self.base is CACHED_FUNCTION:
            state.referents = [vars(obj).get("__wrapped__")]
        elif self.base is memoryview:
            with contextlib.suppress(ValueError):  # The view has been released.
                state.referents = [obj.obj]
        else:
            state.referents = gc.get_referents(obj)


class OpaqueSaver(Saver):
    """For an object that cannot be restored. Its state holds just enough to notice some changes."""

    opaque_name = "an object that undo cannot look into"
    has_attributes = False

    def is_open(self, obj: Any) -> bool:
        return any(class_attribute(self.cls, name) is not ABSENT for name in ("close", "__exit__", "__del__"))


class HarmlessSaver(OpaqueSaver):
    """For a logger, a lock or the like. Nearly any object may hold one, and using it is not worth a warning."""

    def is_open(self, obj: Any) -> bool:
        return False


class IteratorSaver(OpaqueSaver):
    opaque_name = "an iterator"

    def read(self, state: ObjectState, max_items: int) -> None:
        iterator = state.obj
        if self.cls is types.GeneratorType:
            state.scalars = iterator.gi_frame and iterator.gi_frame.f_lasti
        elif module_name(self.cls) == "builtins" and hasattr(iterator, "__length_hint__"):
            state.scalars = iterator.__length_hint__()
        if not self.cls.__dictoffset__:  # Advancing it can change whatever it holds.
            state.referents = [held for held in gc.get_referents(iterator) if type(held) is not types.FrameType]

    def is_open(self, obj: Any) -> bool:
        return bool(obj.gi_suspended) if self.cls is types.GeneratorType else super().is_open(obj)


class FileSaver(OpaqueSaver):
    opaque_name = "an open file"

    def read(self, state: ObjectState, max_items: int) -> None:
        state.scalars = self.is_open(state.obj)
        if self.cls is io.BytesIO:
            state.size = sys.getsizeof(state.obj)

    def is_open(self, obj: Any) -> bool:
        return self.cls is not io.StringIO and self.cls is not io.BytesIO and not self.is_closed(obj)

    def is_closed(self, obj: Any) -> bool:
        try:
            return module_name(self.cls) == "_io" and bool(obj.closed)
        except ValueError:  # Its buffer has been detached.
            return True


class ConnectionSaver(OpaqueSaver):
    opaque_name = "a connection"

    def read(self, state: ObjectState, max_items: int) -> None:
        state.scalars = self._of_sqlite(state.obj, "total_changes")

    def is_open(self, obj: Any) -> bool:
        return self._of_sqlite(obj, "in_transaction") not in (False, "closed")

    def _of_sqlite(self, obj: Any, name: str) -> Any:
        """An attribute of an SQLite connection. "closed" if it is closed, and None for any other kind."""
        sqlite3 = sys.modules.get("sqlite3")
        if not sqlite3 or self.cls is not sqlite3.Connection:
            return None
        try:
            return getattr(obj, name)
        except sqlite3.Error:
            return "closed"


CACHED_FUNCTION = type(functools.cache(len))
_POINTERS: tuple[type, ...] = (
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, types.MappingProxyType),
    *(staticmethod, classmethod, property, functools.partial, memoryview, CACHED_FUNCTION),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
BY_CLASS: dict[type, type[Saver]] = {
    tuple: ContainerSaver,
    frozenset: ContainerSaver,
    list: ListSaver,
    collections.deque: ListSaver,
    set: SetSaver,
    dict: DictSaver,
    collections.OrderedDict: OrderedDictSaver,
    bytearray: BytesSaver,
    array.array: BytesSaver,
    BaseException: ErrorSaver,
    types.CellType: CellSaver,
    types.FunctionType: FunctionSaver,
    type: ClassSaver,
    types.ModuleType: ModuleSaver,
    random.Random: RandomSaver,
    **dict.fromkeys(_POINTERS, WrapperSaver),
}
