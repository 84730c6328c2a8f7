"""The `inspect_variable` tool's answer: find the object that a name such as `data['train']` means, and describe it."""

import ast
import difflib
import warnings
from collections.abc import Iterable, Mapping
from types import FunctionType, MethodType
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.introspection import ABSENT, attributes, class_attribute, instance_dict
from ipy_agent.core.text import clip, shorten
from ipy_agent.data import describe_data, describe_python
from ipy_agent.data.labels import EVERYTHING, Sharing
from ipy_agent.data.objects import (
    Kind,
    cut,
    declared_names,
    first_items,
    label,
    length_of,
    library_class,
    mask_of,
    plain_array,
    steps,
    type_of,
    user_variables,
    without_subclass,
    xarray_variables,
)
from ipy_agent.data.summary import summarize
from ipy_agent.data.tables import PandasTable, table_of
from ipy_agent.kernel.shell import Shell
from ipy_agent.safety.secret_names import is_secret

MAX_LENGTH = 6_000  # characters of a description
_DESCRIBERS = describe_python.DESCRIBERS | describe_data.DESCRIBERS
_MAX_NAME = 500
_MAX_SEARCHED = 1_000_000  # keys or columns
_MAX_COMPARED = 5_000  # names, for suggestions
_CODE = (Kind.MODULE, Kind.FUNCTION, Kind.CLASS)
_USE_CODE = "Use run_python for that."


def describe(name: str, shell: Shell, sharing: Sharing) -> str:
    """Describe the object that `name` means, for the model.

    None of the user's code runs. Unless `sharing.values`, only names, types, shapes and missing counts are told.
    """
    value, last_name = _look_up(name, user_variables(shell), sharing)
    summary = summarize(value, columns=1)
    lines = [f"{name.strip()}: {summary.text(sharing)}"]
    is_series = summary.kind is Kind.SERIES and summary.length
    column = table_of(value).column(0) if is_series else None
    if is_secret(last_name, value) or describe_data.is_secret_column(last_name, column):
        return f"{lines[0]}\nIts name suggests a secret, so the value is not shown."
    try:
        with warnings.catch_warnings(action="ignore"):
            for line in _DESCRIBERS[summary.type.kind](value, sharing):
                lines.append(cut(line, MAX_LENGTH - 500))
    except Exception as error:  # The message is left out, since it may quote data.
        lines.append(f"Reading further failed with {type(error).__name__}. Use run_python to look at it.")
    if not sharing.values and summary.kind not in _CODE:
        lines.append("Values are withheld, as are labels that may be values: the user shares only the schema.")
    return clip("\n".join(lines), MAX_LENGTH, "Inspect a part of it, or use run_python.")


def _look_up(name: str, variables: Mapping[str, object], sharing: Sharing) -> tuple[object, object]:
    """The object that `name` means, and the last name or key on the way to it. None of the user's code runs."""
    root, path = _parse(name)
    if root not in variables:
        raise ToolError(
            f"There is no variable named {root}.{_hint(root, variables) or ' Run the cell that defines it.'}"
        )
    value, last = variables[root], root
    for owner, is_attribute, last in path:
        value = _attribute(value, owner, last, sharing) if is_attribute else _item(value, owner, last, sharing)
    return value, last


def _parse(name: str) -> tuple[str, list[tuple[str, bool, Any]]]:
    """The variable, and for each step from it: the source so far, whether the step is an attribute, and its key."""
    path: list[tuple[str, bool, Any]] = []
    try:
        node = ast.parse(name.strip(), mode="eval").body if len(name) <= _MAX_NAME else None
        while isinstance(node, ast.Attribute | ast.Subscript):
            key = node.attr if isinstance(node, ast.Attribute) else ast.literal_eval(node.slice)
            hash(key)  # A list of columns is a query, not a name.
            path.insert(0, (ast.unparse(node.value), isinstance(node, ast.Attribute), key))
            node = node.value
    except (SyntaxError, ValueError, TypeError, RecursionError):
        node = None
    if not isinstance(node, ast.Name):
        raise ToolError(
            f"{shorten(name)!r} is not a name such as df, model.coef_ or data['train']. "
            "Use run_python for calls, slices and other expressions."
        )
    return node.id, path


def _hint(wanted: object, names: Iterable[object]) -> str:
    spelled = {name.lower(): name for name in list(names)[-_MAX_COMPARED:] if type(name) is str and len(name) < 100}
    close = difflib.get_close_matches(str(wanted).lower(), spelled, cutoff=0.5)
    return f" Did you mean {' or '.join(spelled[name] for name in close)}?" if close else ""


def _attribute(value: Any, owner: str, name: str, sharing: Sharing) -> object:
    found = type_of(value)
    if name.startswith("_"):
        raise ToolError(f"{owner}.{name} is private. {_USE_CODE}")
    stored = attributes(value) if found.kind is not Kind.CLASS else {}
    if found.kind is Kind.NETWORK:
        stored |= stored["_modules"] | stored["_parameters"] | stored["_buffers"]
    elif (found.name, found.kind) == ("Bunch", Kind.MAPPING):
        stored |= {key: item for key, item in first_items(value, _MAX_COMPARED) if type(key) is str}
    elif found.kind is Kind.ESTIMATOR and name == "named_steps" and "steps" in stored:
        return {entry[0]: entry[1] for entry in steps(value)}
    elif found.library == "pandas" and found.known_as in ("DataFrame", "Series") and name in ("index", "columns"):
        table = PandasTable(value)
        if (axis := table.index if name == "index" else table.labels) is not None:
            return axis
    declared = class_attribute(value if found.kind is Kind.CLASS else type(value), name)
    item = stored.get(name, declared)
    if item is ABSENT:
        if (column := _column(value, name)) is not ABSENT:
            return column
        in_code = declared_names(type(value))
        known = [
            key
            for key in [*stored, *_column_names(value)]
            if key[:1] != "_" and (key in in_code or sharing.allows(key))
        ]
        raise ToolError(f"{owner} stores no attribute {name}.{_hint(name, known)} If it is computed, use run_python.")
    if found.kind is Kind.MODULE and type_of(item).kind not in _CODE:
        raise ToolError(f"Only a module's functions and classes are shown, and {owner}.{name} is data. {_USE_CODE}")
    if name not in stored and (type(item) is classmethod or type(item) is staticmethod):
        return item.__func__
    if name not in stored and type_of(item).kind not in _CODE and class_attribute(type(item), "__get__") is not ABSENT:
        fields = class_attribute(type(value), "_fields")
        if found.known_as == "tuple" and type(fields) is tuple and name in fields:
            return tuple.__getitem__(value, fields.index(name))
        raise ToolError(f"{owner}.{name} is a property, which would run code. Inspect {owner}, or use run_python.")
    is_method = name not in stored and type(item) is FunctionType and found.kind is not Kind.CLASS
    return MethodType(item, value) if is_method else item


def _item(value: Any, owner: str, key: Any, sharing: Sharing) -> object:
    kind = type_of(value).kind
    if kind is Kind.ESTIMATOR and "steps" in instance_dict(value):
        models = {entry[0]: entry[1] for entry in steps(value)}
        return _item(list(models.values()) if type(key) is int else models, owner, key, EVERYTHING)
    if kind is Kind.MAPPING:
        # Search the pairs, since a lookup would call `__eq__` on any key of the user's that has the same hash.
        pairs = first_items(value, _MAX_SEARCHED)
        for candidate, item in pairs:
            if _is_same(candidate, key):
                return item
        if length_of(value) > _MAX_SEARCHED:
            raise ToolError(f"The key is not among the first {_MAX_SEARCHED:,} of {owner}. {_USE_CODE}")
        raise ToolError(
            f"{owner} has no key {key!r}.{_hint(key, (name for name, _ in pairs)) if sharing.values else ''}"
        )
    if kind in (Kind.SEQUENCE, Kind.ARRAY) and _is_position(key, kind):
        base: Any = library_class(value)
        try:
            if kind is Kind.SEQUENCE:
                return base.__getitem__(value, key)
            if mask_of(value) is None:
                return plain_array(value)[key]
        except (IndexError, OverflowError):
            raise ToolError(f"{owner} has no position {key}. Inspect {owner} to see its size.") from None
    if (column := _column(value, key)) is not ABSENT:
        return column
    if kind in (Kind.TABLE, Kind.XARRAY):
        hint = _hint(key, [name for name in _column_names(value) if sharing.allows(name)])
        raise ToolError(f"{owner} has no column {key!r}.{hint} For rows, use run_python.")
    raise ToolError(f"Taking [{key!r}] from a {type_of(value).name} would run code. {_USE_CODE}")


def _is_position(key: Any, kind: Kind) -> bool:
    return all(type(part) is int for part in (key if type(key) is tuple and kind is Kind.ARRAY else [key]))


def _is_same(candidate: Any, key: Any) -> bool:
    if type(candidate) is tuple:
        return type(key) is tuple and len(candidate) == len(key) and all(map(_is_same, candidate, key))
    if type(candidate) is type(key):
        return bool(candidate == key)
    found = type_of(candidate)
    return (
        found.library == "numpy" and found.kind is Kind.SCALAR and not found.depth and _is_same(candidate.item(), key)
    )


def _column_names(value: object) -> list[str]:
    match type_of(value).kind:
        case Kind.TABLE:
            return [name for name, _ in table_of(value).schema(_MAX_SEARCHED)]
        case Kind.XARRAY:
            return list(map(label, xarray_variables(value)))
    return []


def _column(value: Any, key: object) -> object:
    names = _column_names(value)
    if label(key) not in names:
        return ABSENT
    position = names.index(label(key))
    match type_of(value).library:
        case "pandas":
            return PandasTable(value).series(position)
        case "polars":
            return without_subclass(value).to_series(position)
        case "pyarrow":
            return value.column(position)
    return without_subclass(value)[key]
