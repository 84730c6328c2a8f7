"""Functions, classes and modules."""

import inspect
import sys
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

from ipy_agent.core.static import (
    ABSENT,
    ancestry,
    class_attribute,
    class_name,
    instance_dict,
    members,
    module_name,
    package,
)
from ipy_agent.data.describing.preview import docstring, fields, is_enum, named, preview
from ipy_agent.data.kinds import Kind, type_of
from ipy_agent.data.scalars import cut, label, listed

_MAX_WRAPPERS = 20


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def function(value: Any, values: bool) -> Iterator[str]:
    is_bound = type(value) is MethodType
    for _ in range(_MAX_WRAPPERS):
        found = type_of(value)
        if type(value) is MethodType:
            value = value.__func__
        elif found.known_as == "partial" and not found.depth:
            yield f"Fixed arguments: {preview(value.args, values)}"
            yield from fields("Fixed keywords", value.keywords, values, 1_000)
            value = value.func
        elif "__wrapped__" in instance_dict(value):
            value = instance_dict(value)["__wrapped__"]
        else:
            break
    if type(value) is FunctionType:
        yield f"{value.__qualname__}{_signature(value, values, is_bound)}"
        # Without values the source is left out, like the defaults: this may be a cell that has since been deleted.
        source = _source(value) if values and value.__module__ == "__main__" else ""
        yield from [cut(source, 4_000)] if source else docstring(value.__doc__, 4_000)
    elif type_of(value).kind is Kind.FUNCTION and not type_of(value).depth:
        if type(signature := getattr(value, "__text_signature__", None)) is str:
            yield f"{value.__name__}{signature}"
        yield from docstring(value.__doc__, 4_000)
    else:
        yield f"Calls {preview(value, values=False)}"


def class_(value: type, values: bool) -> Iterator[str]:
    parents = [class_name(base) for base in ancestry(value)[1:-1]]
    yield f"class {module_name(value)}.{class_name(value)}" + (f", from {listed(parents, 200)}" if parents else "")
    if type(initializer := class_attribute(value, "__init__")) is FunctionType:
        yield f"{class_name(value)}{_signature(initializer, values, is_bound=True)}"
    text = members(value).get("__doc__")
    # The docstring that dataclasses write is the signature again, with the defaults in it.
    if not (
        "__dataclass_fields__" in members(value) and type(text) is str and text.startswith(f"{class_name(value)}(")
    ):
        yield from docstring(text, 2_500)
    for title, names in interface(value, values).items():
        yield f"{title}: {listed(names, 700)}"


def interface(cls: type, values: bool) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    if is_enum(cls) and not values:  # Its members may have been made from data.
        return found
    public = {name: item for base in ancestry(cls)[::-1] for name, item in members(base).items() if _is_public(name)}
    for name, item in sorted(public.items()):
        if type_of(item).kind is Kind.FUNCTION or type_of(item).name in ("classmethod", "staticmethod"):
            found.setdefault("Methods", []).append(name)
        elif class_attribute(type(item), "__get__") is ABSENT:
            found.setdefault("Class attributes", []).append(name)
        elif type_of(item).name != "member_descriptor":
            found.setdefault("Properties (not run)", []).append(name)
    return found


def module(value: object, values: bool) -> Iterator[str]:
    stored = instance_dict(value)
    for title, name in (("Version", "__version__"), ("File", "__file__")):
        if type(stored.get(name)) is str:
            yield f"{title}: {stored[name]}"
    yield from docstring(stored.get("__doc__"), 1_000)
    groups: dict[str, list[str]] = {}
    titles = {Kind.CLASS: "Classes", Kind.FUNCTION: "Functions", Kind.MODULE: "Modules"}
    for name in sorted(filter(_is_public, list(stored))):
        groups.setdefault(titles.get(type_of(stored[name]).kind, "Other names"), []).append(name)
    for title, names in groups.items():
        yield f"{title}: {listed(names, 1_000)}"


def _is_public(name: object) -> bool:
    return type(name) is str and not name.startswith("_")


def _signature(function: FunctionType, values: bool, is_bound: bool) -> str:
    """Of a bare copy, since `inspect` would consult `__signature__` and call `repr` on defaults and annotations."""
    bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    annotations = function.__annotations__ if sys.version_info < (3, 14) else {}  # Later, reading evaluates them.
    parameters = []
    for name, parameter in list(inspect.signature(bare).parameters.items())[is_bound:]:
        if parameter.default is not parameter.empty:
            default = named(name, parameter.default, values, 40) if values else "…"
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


def _source(function: FunctionType) -> str:
    try:
        return inspect.getsource(function.__code__).rstrip()
    except OSError:
        return ""
