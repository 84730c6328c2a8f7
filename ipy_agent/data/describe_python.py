"""Descriptions of plain Python values for `inspect_variable`: containers, objects, functions, classes and modules."""

import inspect
import os
import re
import sys
import tokenize
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

from ipy_agent.core.fileio import is_installed
from ipy_agent.core.introspection import (
    ABSENT,
    ancestry,
    class_attribute,
    class_name,
    instance_dict,
    members,
    module_name,
    package,
    public_attributes,
)
from ipy_agent.data.labels import HIDDEN, Sharing
from ipy_agent.data.objects import (
    Kind,
    cut,
    declared_names,
    first_items,
    label,
    length_of,
    library_class,
    listed,
    plain_array,
    scalar_text,
    type_of,
)
from ipy_agent.data.summary import summarize
from ipy_agent.safety.paths import resolve
from ipy_agent.safety.secret_names import is_secret

Describer = Callable[[Any, Sharing], Iterator[str]]  # gives the lines that follow a value's summary

TYPES_ONLY = Sharing(values=False)


_MAX_ITEMS = 12
_MAX_DEPTH = 3
BRACKETS = {"list": "[]", "deque": "[]", "tuple": "()", "set": "{}", "frozenset": "{}", "dict": "{}"}


def preview(value: Any, sharing: Sharing, room: int = 120, depth: int = 0) -> str:
    """A value on one line of about `room` characters, in place of its `repr`, which could run the user's code."""
    found = type_of(value)
    if found.kind is Kind.CLASS:
        return class_name(value)
    if not sharing.values:
        return f"<{found.name if found.kind in (Kind.SCALAR, Kind.TEXT) else summarize(value).text(sharing)}>"
    if is_enum(type(value)):
        return f"{found.name}.{label(instance_dict(value).get('_name_'))}"
    if (text := scalar_text(value, room)) is not None:
        return text
    if depth < _MAX_DEPTH and found.kind in (Kind.SEQUENCE, Kind.SET, Kind.MAPPING):
        items = first_items(value, _MAX_ITEMS)
        if found.kind is Kind.MAPPING:
            texts = [
                f"{preview(key, sharing, 30, depth + 1)}: {preview_named(key, item, sharing, room // 2, depth + 1)}"
                for key, item in items
            ]
        else:
            texts = [preview(item, sharing, room // 2, depth + 1) for item in items]
        brackets = BRACKETS[found.known_as]
        return f"{brackets[0]}{listed(texts, room, length_of(value))}{brackets[1]}"
    if depth < _MAX_DEPTH and found.name == "ndarray" and plain_array(value).size <= _MAX_ITEMS:
        return f"array({preview(value.tolist(), sharing, room, depth + 1)})"
    return f"<{summarize(value).text(sharing)}>"


def preview_named(name: object, value: object, sharing: Sharing, room: int = 120, depth: int = 0) -> str:
    """Like `preview`, but it hides the value if that is a secret, given its name."""
    return HIDDEN if sharing.values and is_secret(name, value) else preview(value, sharing, room, depth)


def is_enum(cls: type) -> bool:
    return any(package(base) == "enum" for base in ancestry(cls))


def field_lines(
    title: str, stored: Mapping[str, object], sharing: Sharing, room: int = 3_000, declared: Container[str] = ()
) -> Iterator[str]:
    """A titled list of attributes.

    A name that is not `declared` in a class's code may have been made from data, and is treated as a label.
    """
    if stored:
        yield f"{title}:"
        lines = (
            f"  {name if name in declared else sharing.label(label(name))} = {preview_named(name, item, sharing)}"
            for name, item in stored.items()
        )
        yield from lines_within(lines, len(stored), room)


def lines_within(lines: Iterable[str], total: int, room: int) -> Iterator[str]:
    """As many lines as fit in `room` characters, and then how many of the `total` are left out."""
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


def _docstring(text: object, limit: int) -> Iterator[str]:
    if type(text) is str and text.strip():
        yield cut(inspect.cleandoc(text[: 2 * limit]), limit)


# Scalars, containers and other objects

_TYPED_ITEMS = 10_000
_FIRST_ITEMS, _LAST_ITEMS, _FIRST_PAIRS = 15, 3, 50


def _scalar(value: object, sharing: Sharing) -> Iterator[str]:
    if sharing.values:
        yield preview(value, sharing, 3_000)


def _collection(value: Any, sharing: Sharing) -> Iterator[str]:
    length, items = length_of(value), first_items(value, _TYPED_ITEMS)
    names = class_attribute(type(value), "_fields")
    if type(names) is tuple and len(names) == length:
        yield from field_lines("Fields", dict(zip(map(label, names), items, strict=True)), sharing)
        return
    if not items:
        return
    yield f"Types{_scope(length)}: {type_counts(items)}"
    shown = list(enumerate(items[: _FIRST_ITEMS if sharing.values else _LAST_ITEMS]))
    base: Any = library_class(value)
    is_ordered = type_of(value).known_as not in ("set", "frozenset")
    last = range(max(length - _LAST_ITEMS, len(shown)), length) if is_ordered and sharing.values else ()
    lines = ((f"  [{at}] " if is_ordered else "  ") + preview(item, sharing, 240) for at, item in shown)
    yield from lines_within(lines, length - len(last), 4_000)
    yield from (f"  [{at}] {preview(base.__getitem__(value, at), sharing, 240)}" for at in last)


def _mapping(value: Any, sharing: Sharing) -> Iterator[str]:
    length, pairs = length_of(value), first_items(value, _TYPED_ITEMS)
    if not pairs:
        return
    yield f"Key types{_scope(length)}: {type_counts(key for key, _ in pairs)}"
    yield f"Value types{_scope(length)}: {type_counts(item for _, item in pairs)}"
    # Keys are often data, such as customers' names, so they are withheld along with the values.
    shown = pairs[: _FIRST_PAIRS if sharing.values else 10]
    lines = (f"  {preview(key, sharing, 60)}: {preview_named(key, item, sharing, 200)}" for key, item in shown)
    yield from lines_within(lines, length, 4_500)


def _instance(value: object, sharing: Sharing) -> Iterator[str]:
    cls = type(value)
    yield f"Class: {module_name(cls)}.{class_name(cls)}"
    # A dataclass's generated docstring quotes its default values.
    if module_name(cls) != "builtins" and "__dataclass_fields__" not in members(cls):
        yield from _docstring(members(cls).get("__doc__"), 800)
    if class_attribute(cls, "__next__") is not ABSENT:
        yield "It is an iterator: looking at its items would use them up."
    if sharing.values and is_enum(cls):
        yield preview(value, sharing)
    yield from field_lines("Attributes", public_attributes(value), sharing, declared=declared_names(cls))
    for title, names in _interface(cls, sharing).items():
        yield f"{title}: {listed(names, 600)}"


def _scope(length: int) -> str:
    return f" of the first {_TYPED_ITEMS:,}" if length > _TYPED_ITEMS else ""


# Functions, classes and modules

_MAX_WRAPPERS = 20
_MAX_SOURCE = 4_000
_DOCSTRING = re.compile(r'""".*?"""', re.DOTALL)


class _Verbatim(str):
    """Text that a signature shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _function(value: Any, sharing: Sharing) -> Iterator[str]:
    is_bound = type(value) is MethodType
    for _ in range(_MAX_WRAPPERS):
        found = type_of(value)
        if type(value) is MethodType:
            value = value.__func__
        elif found.known_as == "partial" and not found.depth:
            yield f"Fixed arguments: {preview(value.args, sharing)}"
            yield from field_lines("Fixed keywords", value.keywords, sharing, 1_000)
            value = value.func
        elif "__wrapped__" in instance_dict(value):
            value = instance_dict(value)["__wrapped__"]
        else:
            break
    if type(value) is FunctionType:
        yield f"{value.__qualname__}{_signature(value, sharing, is_bound)}"
        yield from _definition(value, sharing)
    elif type_of(value).kind is Kind.FUNCTION and not type_of(value).depth:
        if type(signature := getattr(value, "__text_signature__", None)) is str:
            yield f"{value.__name__}{signature}"
        yield from _docstring(value.__doc__, 4_000)
    else:
        yield f"Calls {preview(value, TYPES_ONLY)}"


def _class(value: type, sharing: Sharing) -> Iterator[str]:
    parents = [class_name(base) for base in ancestry(value)[1:-1]]
    yield f"class {module_name(value)}.{class_name(value)}" + (f", from {listed(parents, 200)}" if parents else "")
    if type(initializer := class_attribute(value, "__init__")) is FunctionType:
        yield f"{class_name(value)}{_signature(initializer, sharing, is_bound=True)}"
    text = members(value).get("__doc__")
    # The docstring that dataclasses write is the signature again, with the defaults in it.
    if not (
        "__dataclass_fields__" in members(value) and type(text) is str and text.startswith(f"{class_name(value)}(")
    ):
        yield from _docstring(text, 2_500)
    for title, names in _interface(value, sharing).items():
        yield f"{title}: {listed(names, 700)}"


def _interface(cls: type, sharing: Sharing) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    if is_enum(cls) and not sharing.values:  # Its members may have been made from data.
        return found
    public = {name: item for base in ancestry(cls)[::-1] for name, item in members(base).items() if _is_public(name)}
    for name, item in sorted(public.items()):
        if type_of(item).kind is Kind.FUNCTION or type_of(item).name in ("classmethod", "staticmethod"):
            found.setdefault("Methods", []).append(name)
        # A named tuple's fields may be labels, as from `itertuples`.
        elif "_fields" in members(cls) and not sharing.allows(name):
            continue
        elif class_attribute(type(item), "__get__") is ABSENT:
            found.setdefault("Class attributes", []).append(name)
        elif type_of(item).name != "member_descriptor":
            found.setdefault("Properties (not run)", []).append(name)
    return found


def _module(value: object, sharing: Sharing) -> Iterator[str]:
    stored = instance_dict(value)
    for title, name in (("Version", "__version__"), ("File", "__file__")):
        if type(stored.get(name)) is str:
            yield f"{title}: {stored[name]}"
    yield from _docstring(stored.get("__doc__"), 1_000)
    groups: dict[str, list[str]] = {}
    titles = {Kind.CLASS: "Classes", Kind.FUNCTION: "Functions", Kind.MODULE: "Modules"}
    for name in sorted(filter(_is_public, list(stored))):
        groups.setdefault(titles.get(type_of(stored[name]).kind, "Other names"), []).append(name)
    for title, names in groups.items():
        yield f"{title}: {listed(names, 1_000)}"


def _is_public(name: object) -> bool:
    return type(name) is str and not name.startswith("_")


def _signature(function: FunctionType, sharing: Sharing, is_bound: bool) -> str:
    """The signature of a bare copy of the function, on which `inspect` runs no `__signature__` or default's `repr`."""
    bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    # From Python 3.14, reading the annotations evaluates them.
    annotations = function.__annotations__ if sys.version_info < (3, 14) else {}
    parameters = []
    for name, parameter in list(inspect.signature(bare).parameters.items())[is_bound:]:
        if parameter.default is not parameter.empty:
            default = preview_named(name, parameter.default, sharing, 40) if sharing.values else "…"
            parameter = parameter.replace(default=_Verbatim(default))
        parameters.append(parameter.replace(annotation=_annotation(annotations.get(name))))
    return cut(str(inspect.Signature(parameters, return_annotation=_annotation(annotations.get("return")))), 1_500)


def _annotation(value: Any, depth: int = 0) -> object:
    if type(value) is str:
        return _Verbatim(label(value))
    if type_of(value).kind is Kind.CLASS:
        return _Verbatim(class_name(value).replace("NoneType", "None"))
    if depth < 4 and package(type(value)) == "types" and type_of(value).name in ("GenericAlias", "UnionType"):
        parts = [text if type(text := _annotation(part, depth + 1)) is _Verbatim else "…" for part in value.__args__]
        if type_of(value).name == "UnionType":
            return _Verbatim(" | ".join(parts))
        return _Verbatim(f"{_annotation(value.__origin__, depth + 1)}[{', '.join(parts)}]")
    return inspect.Parameter.empty


def _definition(function: FunctionType, sharing: Sharing) -> Iterator[str]:
    """Where the function is defined, and its source or else its docstring."""
    code, source = function.__code__, ""
    file = resolve(code.co_filename)
    if is_file := os.path.isfile(file):  # noqa: PTH113 (Path's raises for too long a name)
        yield f"File: {file}, line {code.co_firstlineno}"
    # A cell's source may hold values, from a cell that has since been deleted, so it goes only with values.
    if function.__module__ == "__main__" and sharing.values:
        with suppress(OSError):
            source = inspect.getsource(code)
    elif is_file and file.suffix == ".py" and (sharing.may_read(file) or is_installed(str(file))):
        source = _source_in(file, code)
        if not source:
            yield "The file no longer holds the code that is loaded."
    if not source or len(source) > _MAX_SOURCE:
        yield from _docstring(function.__doc__, 2_500 if source else 4_000)
    if source:
        # A long function's docstring would leave no room for its code.
        whole = len(source) <= _MAX_SOURCE or type(function.__doc__) is not str
        yield cut((source if whole else _DOCSTRING.sub('"""…"""', source, 1)).rstrip(), _MAX_SOURCE if whole else 2_000)


def _source_in(file: Path, code: CodeType) -> str:
    """The function's source, or "" if the file has been edited there since it was loaded."""
    with suppress(OSError, SyntaxError, ValueError), tokenize.open(file) as opened:
        lines = opened.readlines()
        waiting = [compile("".join(lines), code.co_filename, "exec", dont_inherit=True)]
        for candidate in waiting:
            if candidate == code:
                return "".join(inspect.getblock(lines[code.co_firstlineno - 1 :]))
            waiting += [part for part in candidate.co_consts if type(part) is CodeType]
    return ""


DESCRIBERS: dict[Kind, Describer] = {
    Kind.SCALAR: _scalar,
    Kind.TEXT: _scalar,
    Kind.SEQUENCE: _collection,
    Kind.SET: _collection,
    Kind.MAPPING: _mapping,
    Kind.MODULE: _module,
    Kind.FUNCTION: _function,
    Kind.CLASS: _class,
    Kind.FIGURE: _instance,
    Kind.OTHER: _instance,
}
