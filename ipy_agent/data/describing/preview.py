"""A value on one line, in place of its `repr`."""

import inspect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ipy_agent.core.static import ancestry, class_name, instance_dict, package
from ipy_agent.data import arrays, containers
from ipy_agent.data.facts import fact_of
from ipy_agent.data.kinds import Kind, type_of
from ipy_agent.data.scalars import cut, is_secret, label, listed, literal

_MAX_ITEMS = 12
_MAX_DEPTH = 3
_BRACKETS = {"list": "[]", "deque": "[]", "tuple": "()", "set": "{}", "frozenset": "{}", "dict": "{}"}


def preview(value: Any, values: bool, room: int = 120, depth: int = 0) -> str:
    found = type_of(value)
    if found.kind is Kind.CLASS:
        return class_name(value)
    if not values:
        return f"<{found.name if found.kind in (Kind.SCALAR, Kind.TEXT) else fact_of(value).summary()}>"
    if is_enum(type(value)):
        return f"{found.name}.{label(instance_dict(value).get('_name_'))}"
    if (text := literal(value, room)) is not None:
        return text
    if depth < _MAX_DEPTH and found.kind in (Kind.SEQUENCE, Kind.SET, Kind.MAPPING):
        items = containers.first(value, _MAX_ITEMS)
        if found.kind is Kind.MAPPING:
            texts = [
                f"{preview(key, values, 30, depth + 1)}: {named(key, item, values, room // 2, depth + 1)}"
                for key, item in items
            ]
        else:
            texts = [preview(item, values, room // 2, depth + 1) for item in items]
        brackets = _BRACKETS[found.known_as]
        return f"{brackets[0]}{listed(texts, room, containers.length(value))}{brackets[1]}"
    if depth < _MAX_DEPTH and found.name == "ndarray" and arrays.plain_array(value).size <= _MAX_ITEMS:
        return f"array({preview(value.tolist(), values, room, depth + 1)})"
    return f"<{fact_of(value).summary()}>"


def named(name: object, value: object, values: bool, room: int = 120, depth: int = 0) -> str:
    return "<hidden as a secret>" if values and is_secret(name, value) else preview(value, values, room, depth)


def is_enum(cls: type) -> bool:
    return any(package(base) == "enum" for base in ancestry(cls))


def fields(title: str, stored: Mapping[str, object], values: bool, room: int = 3_000) -> Iterator[str]:
    if stored:
        yield f"{title}:"
        lines = (f"  {label(name)} = {named(name, item, values)}" for name, item in stored.items())
        yield from fitting(lines, len(stored), room)


def fitting(lines: Iterable[str], total: int, room: int) -> Iterator[str]:
    """As many as fit in `room` characters, and how many of the `total` are left."""
    for line in lines:
        room -= len(line) + 1
        if room < 0:
            break
        total -= 1
        yield line
    if total > 0:
        yield f"  … {total:,} more"


def type_counts(items: Iterable[object]) -> str:
    counts = Counter(type_of(item).name for item in items)
    names = [f"{name} ({number:,})" if len(counts) > 1 else name for name, number in counts.most_common()]
    return listed(names, 100)


def docstring(text: object, limit: int) -> Iterator[str]:
    if type(text) is str and text.strip():
        yield cut(inspect.cleandoc(text[: 2 * limit]), limit)
