"""Scalars, containers and instances of any other class."""

from collections.abc import Iterator
from typing import Any

from ipy_agent.core.static import (
    ABSENT,
    class_attribute,
    class_name,
    members,
    module_name,
    public_attributes,
)
from ipy_agent.data import containers
from ipy_agent.data.describing.code import interface
from ipy_agent.data.describing.preview import docstring, fields, fitting, named, preview, type_counts
from ipy_agent.data.kinds import library_class, type_of
from ipy_agent.data.scalars import label, listed

_TYPED_ITEMS = 10_000
_FIRST_ITEMS, _LAST_ITEMS, _FIRST_PAIRS = 15, 3, 50


def scalar(value: object, values: bool) -> Iterator[str]:
    if values:
        yield preview(value, values, 3_000)


def collection(value: Any, values: bool) -> Iterator[str]:
    length, items = containers.length(value), containers.first(value, _TYPED_ITEMS)
    names = class_attribute(type(value), "_fields")
    if type(names) is tuple and len(names) == length:
        yield from fields("Fields", dict(zip(map(label, names), items, strict=True)), values)
        return
    if not items:
        return
    yield f"Types{_scope(length)}: {type_counts(items)}"
    shown = list(enumerate(items[: _FIRST_ITEMS if values else _LAST_ITEMS]))
    base: Any = library_class(value)
    is_ordered = type_of(value).known_as not in ("set", "frozenset")
    last = range(max(length - _LAST_ITEMS, len(shown)), length) if is_ordered and values else ()
    lines = (f"  {f'[{at}] ' * is_ordered}{preview(item, values, 240)}" for at, item in shown)
    yield from fitting(lines, length - len(last), 4_000)
    yield from (f"  [{at}] {preview(base.__getitem__(value, at), values, 240)}" for at in last)


def mapping(value: Any, values: bool) -> Iterator[str]:
    length, pairs = containers.length(value), containers.first(value, _TYPED_ITEMS)
    if not pairs:
        return
    yield f"Key types{_scope(length)}: {type_counts(key for key, _ in pairs)}"
    yield f"Value types{_scope(length)}: {type_counts(item for _, item in pairs)}"
    # Keys are often data, such as customers' names, so they are withheld along with the values.
    shown = pairs[: _FIRST_PAIRS if values else 10]
    lines = (f"  {preview(key, values, 60)}: {named(key, item, values, 200)}" for key, item in shown)
    yield from fitting(lines, length, 4_500)


def instance(value: object, values: bool) -> Iterator[str]:
    cls = type(value)
    yield f"Class: {module_name(cls)}.{class_name(cls)}"
    if module_name(cls) != "builtins" and "__dataclass_fields__" not in members(cls):  # A dataclass's quotes defaults.
        yield from docstring(members(cls).get("__doc__"), 800)
    if class_attribute(cls, "__next__") is not ABSENT:
        yield "It is an iterator: looking at its items would use them up."
    if values and not (text := preview(value, values)).startswith("<"):
        yield text
    yield from fields("Attributes", public_attributes(value), values)
    for title, names in interface(cls, values).items():
        yield f"{title}: {listed(names, 600)}"


def _scope(length: int) -> str:
    return f" of the first {_TYPED_ITEMS:,}" if length > _TYPED_ITEMS else ""
