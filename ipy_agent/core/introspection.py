"""Inspecting the user's objects without running any of their code.

These functions use the interpreter's own descriptors, which no class or metaclass can override. For the same reason,
their callers avoid `isinstance`, `==` and hashing on the user's objects and classes.
"""

import gc
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

ABSENT = object()

_MRO, _NAME, _MODULE, _MEMBERS = (
    vars(type)[name].__get__ for name in ("__mro__", "__name__", "__module__", "__dict__")
)


def class_field(cls: type, name: str) -> Any:
    """A field that every class has, such as `__flags__`, read without asking the metaclass."""
    return vars(type)[name].__get__(cls)


def ancestry(cls: type) -> tuple[type, ...]:
    classes: tuple[type, ...] = _MRO(cls)
    return classes


def class_name(cls: type) -> str:
    return str.__str__(_NAME(cls))


def module_name(cls: type) -> str:
    try:
        name = _MODULE(cls)
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def package(cls: type) -> str:
    return module_name(cls).partition(".")[0].lstrip("_")


def members(cls: type) -> Mapping[str, Any]:
    found: Mapping[str, Any] = _MEMBERS(cls)
    return found


def class_attribute(cls: type, name: str) -> Any:
    """The attribute as the class stores it, so a property is not called. ABSENT if there is none."""
    for base in _MRO(cls):
        if name in (stored := _MEMBERS(base)):
            return stored[name]
    return ABSENT


def instance_dict(value: object) -> dict[str, Any]:
    descriptor = class_attribute(type(value), "__dict__")
    if type(descriptor) is GetSetDescriptorType or type(descriptor) is MemberDescriptorType:
        found = descriptor.__get__(value)
        if type(found) is dict:
            return found
    return {}


def attributes(value: object) -> dict[str, Any]:
    """What the object stores, in its `__dict__` and its slots."""
    found = {name: item for name, item in list(instance_dict(value).items()) if type(name) is str}
    for base in ancestry(type(value)):
        if "__slots__" not in members(base):
            continue
        for name, slot in members(base).items():
            if type(slot) is MemberDescriptorType:
                try:
                    found[name] = slot.__get__(value)
                except AttributeError:
                    continue
    return found


def public_attributes(value: object) -> dict[str, Any]:
    return {name: item for name, item in attributes(value).items() if not name.startswith("_")}


def one_of_each_type(items: Collection[Any]) -> Collection[Any]:
    """The last item of each class among `items`."""
    return dict(zip(map(id, map(type, items)), items, strict=True)).values()


def as_base(value: object, base: type) -> Any:
    """An instance of `base` that shares the value's data, so that no method of a subclass is called."""
    if type(value) is base:
        return value
    plain: object = object.__new__(base)
    for name, item in attributes(value).items():
        stored = class_attribute(base, name)
        if stored is ABSENT or type(stored) is MemberDescriptorType or name.startswith("_"):
            object.__setattr__(plain, name, item)
    return plain


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector for short work: a full collection in a large kernel can take a second."""
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()
