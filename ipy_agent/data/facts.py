"""The small record that is kept of one variable."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ipy_agent.core.static import attributes, instance_dict
from ipy_agent.core.text import count, size
from ipy_agent.data import arrays, containers
from ipy_agent.data.dtypes import dtype_name
from ipy_agent.data.estimators import is_fitted
from ipy_agent.data.kinds import Kind, Type, type_of
from ipy_agent.data.lazy import known_schema, plain_query
from ipy_agent.data.scalars import label, literal
from ipy_agent.data.tables import Schema, table_of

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
    dtype: str = ""
    schema: Schema | None = None  # the first columns; None if they were not read
    size: int = 0  # bytes
    state: str = ""  # such as "fitted", or a module's real name
    value: str | None = None  # of a short scalar
    digests: tuple[int | None, ...] = ()  # of the contents: one, or one for each column and then one for the index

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

    def summary(self) -> str:
        memory = size(self.size) if self.size >= _LARGE_BYTES else ""
        return ", ".join(filter(None, [self.title, self.extent, self.dtype, self.state, memory]))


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
    length = containers.length(value)
    return {"length": length, "value": literal(value) if length <= _SHORT_TEXT else None}


def _container(value: object, columns: int) -> dict[str, Any]:
    length = containers.length(value)
    if 0 < length <= 100 and type_of(value).kind is Kind.SEQUENCE and _is_figure(containers.first(value, 1)[0]):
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
    array = arrays.plain_array(value)
    found = {"shape": f"shape {array.shape}", "dtype": dtype_name(array.dtype), "size": array.nbytes}
    if array is not value and arrays.is_on_disk(value):
        found["state"] = "mapped from a file"
    elif array.dtype.kind == "O" and array.size and _is_figure(array.flat[0]):
        found["state"] = FIGURE_PARTS
    return found


def _tensor(value: object, columns: int) -> dict[str, Any]:
    shape, dtype, device = (arrays.tensor_property(value, name) for name in ("shape", "dtype", "device"))
    return {
        "shape": f"shape {tuple(shape)}",
        "dtype": dtype_name(dtype),
        "state": f"on {device}",
        "size": 0 if device.type == "meta" else math.prod(shape) * dtype.itemsize,
    }


def _sparse(value: object, columns: int) -> dict[str, Any]:
    matrix = arrays.plain_sparse(value)
    parts = [part for part in instance_dict(matrix).values() if type_of(part).kind is Kind.ARRAY]
    return {
        "shape": f"shape {matrix.shape}",
        "dtype": dtype_name(matrix.dtype),
        "size": sum(part.nbytes for part in parts),
    }


def _xarray(value: object, columns: int) -> dict[str, Any]:
    variables = arrays.xarray_variables(value)
    if type_of(value).known_as == "DataArray":
        own = variables[""]
        found = {"shape": dimensions(own.sizes), "dtype": dtype_name(own.dtype)}
        data = arrays.loaded_data(own)
        return found | ({"state": "not loaded"} if data is None else {"size": data.nbytes})
    stored = attributes(value)
    coordinates = set(map(label, stored["_coord_names"]))
    named = [(label(name), variable) for name, variable in list(variables.items())[:columns]]
    schema = tuple((name, dtype_name(variable.dtype)) for name, variable in named if name not in coordinates)
    return {"shape": dimensions(stored["_dims"]), "schema": schema if columns >= len(variables) else None}


def dimensions(sizes: Any) -> str:
    return "dimensions (" + ", ".join(f"{label(name)}: {length}" for name, length in sizes.items()) + ")"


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
