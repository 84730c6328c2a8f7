"""A short record of each variable, and the note and the opening prompts that are made from those records."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from ipy_agent.core.introspection import attributes, instance_dict
from ipy_agent.core.text import count, size
from ipy_agent.data.labels import EVERYTHING, Sharing
from ipy_agent.data.objects import (
    Kind,
    Type,
    cut,
    first_items,
    is_fitted,
    is_on_disk,
    label,
    length_of,
    listed,
    literal,
    loaded_data,
    plain_array,
    plain_sparse,
    tensor_property,
    type_of,
    user_variables,
    xarray_variables,
)
from ipy_agent.data.tables import (
    Schema,
    dtype_name,
    known_schema,
    plain_query,
    table_of,
)
from ipy_agent.kernel.shell import Shell
from ipy_agent.safety.secret_names import is_secret

FIGURE_PARTS = "of figure parts"

_SHORT_TEXT = 60
_LARGE_BYTES = 1_000_000
_LARGE_CELLS = 20_000


class Fact(NamedTuple):
    type: Type
    identity: int
    length: int | None = None  # rows, items or characters
    width: int | None = None
    shape: str = ""  # of an array
    dimensions: tuple[tuple[str, int], ...] = ()  # xarray's names for the axes in `shape`
    dtype: str = ""
    schema: Schema | None = None  # the first columns; None if they were not read
    size: int = 0  # bytes
    state: str = ""  # such as "fitted", or a module's real name
    value: str | None = None  # of a short scalar

    @property
    def kind(self) -> Kind:
        return self.type.kind

    @property
    def is_shaped(self) -> bool:
        return bool(self.shape) or self.unit == "row"

    @property
    def unit(self) -> str:
        if self.kind is Kind.TEXT:
            return "character" if self.type.known_as == "str" else "byte"
        return "row" if self.kind in (Kind.TABLE, Kind.SERIES) else "item"

    @property
    def title(self) -> str:
        """The class, with its library where several have a class of that name."""
        is_ambiguous = self.kind in (Kind.TABLE, Kind.SERIES, Kind.LAZY) and self.type.library != "pandas"
        return f"{self.type.library} {self.type.name}" if is_ambiguous else self.type.name

    @property
    def extent(self) -> str:
        rows = "" if self.length is None else count(self.length, self.unit)
        columns = "" if self.width is None else count(self.width, "column")
        return " × ".join(filter(None, [rows, columns])) or self.shape

    def shape_text(self, sharing: Sharing) -> str:
        axes = [f"{sharing.label(name)}: {length}" for name, length in self.dimensions]
        return f"dimensions ({', '.join(axes)})" if axes else self.shape

    def summary(self, sharing: Sharing = EVERYTHING) -> str:
        memory = size(self.size) if self.size >= _LARGE_BYTES else ""
        extent = self.shape_text(sharing) or self.extent
        return ", ".join(filter(None, [self.title, extent, sharing.dtype(self.dtype), self.state, memory]))


def fact_of(value: object, columns: int = 0) -> Fact:
    """`columns` is how many to list. With none, only what is quickest to read is filled in."""
    found = type_of(value)
    if reader := _READERS.get(found.kind):
        try:
            return Fact(found, id(value), **reader(value, columns))
        except Exception:  # Half built, closed, or from a release that stores things otherwise: its type is still news.
            pass
    return Fact(found, id(value))


def _scalar(value: object, columns: int) -> dict[str, Any]:
    text = literal(value)
    return {"value": None if text is None or "…" in text else text}


def _text(value: object, columns: int) -> dict[str, Any]:
    length = length_of(value)
    return {"length": length, "value": literal(value) if length <= _SHORT_TEXT else None}


def _container(value: object, columns: int) -> dict[str, Any]:
    length = length_of(value)
    if 0 < length <= 100 and type_of(value).kind is Kind.SEQUENCE and _is_figure(first_items(value, 1)[0]):
        return {"length": length, "state": FIGURE_PARTS}
    return {"length": length}


def _is_figure(value: object) -> bool:
    return type_of(value).kind is Kind.FIGURE


def _table(value: object, columns: int) -> dict[str, Any]:
    table = table_of(value)
    found: dict[str, Any] = {"length": table.rows}
    if type_of(value).kind is Kind.SERIES:
        found["dtype"] = table.schema(1)[0][1]
    else:
        found |= {"width": table.width, "schema": table.schema(columns) if columns else None}
    if columns and table.rows * table.width >= _LARGE_CELLS:
        found["size"] = table.size()
    return found


def _array(value: object, columns: int) -> dict[str, Any]:
    array = plain_array(value)
    found = {"shape": f"shape {array.shape}", "dtype": dtype_name(array.dtype), "size": array.nbytes}
    if array is not value and is_on_disk(value):
        found["state"] = "mapped from a file"
    elif array.dtype.kind == "O" and array.size and _is_figure(array.flat[0]):
        found["state"] = FIGURE_PARTS
    return found


def _tensor(value: object, columns: int) -> dict[str, Any]:
    shape, dtype, device = (tensor_property(value, name) for name in ("shape", "dtype", "device"))
    return {
        "shape": f"shape {tuple(shape)}",
        "dtype": dtype_name(dtype),
        "state": f"on {device}",
        "size": 0 if device.type == "meta" else math.prod(shape) * dtype.itemsize,
    }


def _sparse(value: object, columns: int) -> dict[str, Any]:
    matrix = plain_sparse(value)
    parts = [part for part in instance_dict(matrix).values() if type_of(part).kind is Kind.ARRAY]
    return {
        "shape": f"shape {matrix.shape}",
        "dtype": dtype_name(matrix.dtype),
        "size": sum(part.nbytes for part in parts),
    }


def _xarray(value: object, columns: int) -> dict[str, Any]:
    variables = xarray_variables(value)
    if type_of(value).known_as == "DataArray":
        own = variables[""]
        found = _dimensions(own.sizes) | {"dtype": dtype_name(own.dtype)}
        data = loaded_data(own)
        return found | ({"state": "not loaded"} if data is None else {"size": data.nbytes})
    stored = attributes(value)
    coordinates = set(map(label, stored["_coord_names"]))
    named = [(label(name), variable) for name, variable in list(variables.items())[:columns]]
    schema = tuple((name, dtype_name(variable.dtype)) for name, variable in named if name not in coordinates)
    return _dimensions(stored["_dims"]) | {"schema": schema if columns >= len(variables) else None}


def _dimensions(sizes: Any) -> dict[str, Any]:
    axes = tuple((label(name), length) for name, length in sizes.items())
    return {"shape": f"shape {tuple(sizes.values())}", "dimensions": axes}


def _lazy(value: object, columns: int) -> dict[str, Any]:
    found: dict[str, Any] = {"state": "lazy"}
    if type_of(value).known_as == "Array":
        array = plain_query(value)
        return found | {"shape": f"shape {array.shape}", "dtype": dtype_name(array.dtype)}
    if columns and (known := known_schema(value, columns)):
        width, schema = known
        found |= {"dtype": schema[0][1]} if type_of(value).known_as == "Series" else {"width": width, "schema": schema}
    return found


def _estimator(value: object, columns: int) -> dict[str, Any]:
    return {"state": "fitted" if is_fitted(value) else "not fitted"}


def _module(value: object, columns: int) -> dict[str, Any]:
    return {"state": label(instance_dict(value).get("__name__"))}


_READERS: dict[Kind, Callable[[object, int], dict[str, Any]]] = {
    Kind.SCALAR: _scalar,
    Kind.TEXT: _text,
    Kind.SEQUENCE: _container,
    Kind.SET: _container,
    Kind.MAPPING: _container,
    Kind.TABLE: _table,
    Kind.SERIES: _table,
    Kind.ARRAY: _array,
    Kind.TENSOR: _tensor,
    Kind.SPARSE: _sparse,
    Kind.XARRAY: _xarray,
    Kind.LAZY: _lazy,
    Kind.ESTIMATOR: _estimator,
    Kind.MODULE: _module,
}


# All the variables at one moment

MAX_DETAILED = 20_000  # variables; older ones are known by type alone
_COLUMNS_OF_A_TABLE, _COLUMNS_IN_ALL = 300, 1_500
_COLUMNS_A_TABLE_COSTS = 20


class Survey(Mapping[str, Fact]):
    """Oldest name first. It holds only text and numbers, so it keeps nothing of the user's alive."""

    def __init__(self, facts: Mapping[str, Fact]) -> None:
        self._facts = dict(facts)

    def __getitem__(self, name: str) -> Fact:
        return self._facts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)


def survey(shell: Shell) -> Survey:
    variables = user_variables(shell)
    columns_left = _COLUMNS_IN_ALL
    facts: dict[str, Fact] = {}
    newest_first = reversed(variables.items())
    for name, value in islice(newest_first, MAX_DETAILED):
        fact = fact_of(value, _COLUMNS_OF_A_TABLE if columns_left > 0 else 0)
        if fact.schema is not None or fact.kind is Kind.LAZY:
            columns_left -= _COLUMNS_A_TABLE_COSTS + len(fact.schema or ())
        facts[name] = fact._replace(value=None) if fact.kind is Kind.TEXT and is_secret(name, value) else fact
    facts |= {name: Fact(type_of(value), id(value)) for name, value in newest_first}
    return Survey(dict(reversed(facts.items())))


# What two surveys show of a change. `changes` also compares contents, which the note has no time for.

_MAX_NAMED = 5


def differences(old: Fact, new: Fact, sharing: Sharing) -> list[str]:
    if old == new:
        return []
    if old.type != new.type:
        return [f"was {old.title}"]
    phrases = []
    if old.length is not None and new.length is not None and old.length != new.length:
        phrases.append(f"{old.length:,} → {count(new.length, new.unit)}")
    pairs = [
        (old.shape_text(sharing), new.shape_text(sharing)),
        (sharing.dtype(old.dtype), sharing.dtype(new.dtype)),
        (old.state, new.state),
    ]
    phrases += [f"was {was}" for was, now in pairs if was and now and was != now]
    if phrases := phrases + _column_differences(old, new, sharing):
        return phrases
    if old.value is not None and new.value is not None:
        return ["value changed"] if old.value != new.value else []
    return [] if old.identity == new.identity else ["replaced"]


def _column_differences(old: Fact, new: Fact, sharing: Sharing) -> list[str]:
    if old.width is not None and new.width is not None and old.width != new.width:
        resized = [f"{old.width:,} → {count(new.width, 'column')}"]
    else:
        resized = []
    if old.schema is None or new.schema is None or old.schema == new.schema:
        return resized
    was, now = dict(old.schema), dict(new.schema)
    is_whole = old.width in (None, len(old.schema)) and new.width in (None, len(new.schema))
    groups = {
        "added": [name for name in now if is_whole and name not in was],
        "removed": [name for name in was if is_whole and name not in now],
        "retyped": [name for name in now if was.get(name, now[name]) != now[name]],
    }
    phrases = [f"{what} {sharing.some(names, _MAX_NAMED)}" for what, names in groups.items() if names]
    return phrases or resized or ["columns renamed or reordered"]


# The note that tells the model what is new

_NOTE_LENGTH = 2_500
_LIST_LENGTH = 220
_COLUMNS_LENGTH = 1_200  # shared among the tables
_REMINDER = 500
_BY_NAME = {Kind.MODULE: "Modules", Kind.FUNCTION: "Functions", Kind.CLASS: "Classes", Kind.FIGURE: "Figures"}
_RANKS = (
    (Kind.TABLE, Kind.LAZY, Kind.XARRAY, Kind.DATABASE),
    (Kind.SERIES, Kind.ARRAY, Kind.TENSOR, Kind.SPARSE, Kind.ESTIMATOR, Kind.NETWORK),
    (Kind.SEQUENCE, Kind.SET, Kind.MAPPING),
    (Kind.SCALAR, Kind.TEXT, Kind.OTHER),
)
_RANK = {kind: rank for rank, kinds in enumerate(_RANKS) for kind in kinds}


def news(before: Survey | None, now: Survey, sharing: Sharing) -> str:
    """What is new, changed or gone since `before`: data first, and within a kind the newest first."""
    before = before or Survey({})
    data: list[tuple[str, Fact, list[str]]] = []
    lists: dict[str, list[str]] = {title: [] for title in _BY_NAME.values()}
    for name, fact in now.items():
        phrases = differences(before[name], fact, sharing) if name in before else []
        if name in before and not phrases:
            continue
        if title := _BY_NAME.get(Kind.FIGURE if fact.state == FIGURE_PARTS else fact.kind):
            lists[title].append(f"{name} = {fact.state}" if fact.kind is Kind.MODULE and fact.state != name else name)
        else:
            data.append((name, fact, phrases))
    lists["Gone"] = [name for name in before if name not in now]
    closing = [f"{title}: {listed(names, _LIST_LENGTH)}" for title, names in lists.items() if names]

    data.reverse()
    data.sort(key=lambda entry: _RANK[entry[1].kind])
    tables = sum(bool(fact.schema) for _, fact, _ in data)
    room = _NOTE_LENGTH - sum(len(line) + 1 for line in closing) - _LIST_LENGTH - 80
    lines = []
    for position, (name, fact, phrases) in enumerate(data):
        line = cut(_line(name, fact, phrases, _COLUMNS_LENGTH // min(max(tables, 1), 4), sharing), 1_800)
        room -= len(line) + 1
        if room < 0:
            rest = [name for name, _, _ in data[position:]]
            lines.append(f"Left out for room (inspect_variable shows any): {listed(rest, _LIST_LENGTH)}")
            break
        lines.append(line)
    return "\n".join(lines + closing)


def columns_of(now: Survey, names: Collection[str], sharing: Sharing) -> str:
    """A reminder of the columns of the tables among `names`, the newest first."""
    tables = [(name, fact) for name, fact in now.items() if name in names and fact.schema][:-3:-1]
    return " ".join(
        f"The columns of {name} are {sharing.columns(fact.schema or (), fact.width, _REMINDER)}."
        for name, fact in tables
    )


def _line(name: str, fact: Fact, phrases: list[str], column_room: int, sharing: Sharing) -> str:
    if fact.value is not None:
        text = f"{name}: {fact.title} = {fact.value}" if sharing.values else f"{name}: {fact.title}"
    else:
        text = f"{name}: {fact.summary(sharing)}"
    if phrases:
        text += f" ({cut(', '.join(phrases), 200)})"
    if fact.schema:
        text += f"\n  {sharing.columns(fact.schema, fact.width, column_room)}"
    return text


# Opening prompts that fit the data

_WITHOUT_DATA = [
    "Find the data files in this folder and load one",
    "Explain what this notebook does",
    "Make a small example dataset and plot it",
]
_NUMBER = re.compile(r"u?int\d|float|double|decimal|\w*(int|integer)$", re.I)
_TIME = re.compile(r"date|timestamp", re.I)
_GROUP = re.compile(r"categor|enum|dictionary|bool|str|large_string|object|varchar", re.I)
_IDENTIFIER = re.compile(r"(?i:(^|[_ ])(id|key|index|name|year)$|^unnamed)|[a-z]I[dD]$|^\d+$")
_ARRAYS = (Kind.SERIES, Kind.ARRAY, Kind.TENSOR, Kind.SPARSE, Kind.XARRAY)


def suggestions(now: Survey) -> list[str]:
    newest_first = [(name, fact) for name, fact in reversed(list(now.items())) if not name.startswith("_")]
    tables = [(name, fact) for name, fact in newest_first if fact.kind in (Kind.TABLE, Kind.LAZY)]
    models = [name for name, fact in newest_first if fact.kind is Kind.ESTIMATOR and fact.state == "fitted"]
    arrays = [name for name, fact in newest_first if fact.kind in _ARRAYS and fact.state != FIGURE_PARTS]
    prompts = [f"Explain what {name} has learned" for name in models[:1]]
    if tables:
        name, fact = max(tables, key=lambda table: table[1].length or 0)
        prompts = [f"Summarise {name}", _plot(name, fact), *prompts, f"Check {name} for missing values and duplicates"]
    elif arrays:
        prompts = [f"Summarise {arrays[0]}", f"Plot {arrays[0]}", *prompts, _WITHOUT_DATA[1]]
    return (prompts + _WITHOUT_DATA)[:3]


def _plot(name: str, fact: Fact) -> str:
    columns = [(column, dtype) for column, dtype in fact.schema or () if len(column) <= 30]
    number, time, group = (
        next((column for column, dtype in columns if pattern.match(dtype) and not _IDENTIFIER.search(column)), None)
        for pattern in (_NUMBER, _TIME, _GROUP)
    )
    if number and time:
        return f"Plot {number} over {time} in {name}"
    if number and group:
        return f"Compare {number} by {group} in {name}"
    return f"Plot the distribution of {number} in {name}" if number else f"Plot what stands out in {name}"
