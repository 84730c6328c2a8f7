"""A short summary of one value: its type, size, shape and columns. It takes about as long for any size of data."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ipy_agent.core.introspection import attributes, instance_dict
from ipy_agent.core.text import count, size
from ipy_agent.data.clusters import PERSISTED, cluster_state, future_status
from ipy_agent.data.labels import EVERYTHING, Sharing
from ipy_agent.data.objects import (
    Kind,
    TypeInfo,
    first_items,
    is_fitted,
    is_on_disk,
    label,
    length_of,
    loaded_data,
    plain_array,
    scalar_text,
    tensor_property,
    type_of,
    without_subclass,
    xarray_variables,
)
from ipy_agent.data.tables import Schema, dtype_name, known_schema, table_of

# Values of `Summary.state`
FITTED = "fitted"
_FIGURE_PARTS = "of figure parts"  # such as the list that `plt.plot` returns

_SHORT_TEXT = 100
_LARGE_BYTES = 1_000_000
_LARGE_CELLS = 20_000


class Summary(NamedTuple):
    """A value's type, size and shape. It holds only text and numbers, so it keeps nothing of the user's alive."""

    type: TypeInfo
    identity: int  # the value's `id`
    length: int | None = None  # rows, items or characters
    width: int | None = None
    shape: tuple[int, ...] | None = None  # of an array
    dimensions: tuple[tuple[str, int], ...] = ()  # xarray's names for the axes in `shape`
    dtype: str = ""
    schema: Schema | None = None  # the first columns; None if they were not read
    size: int = 0  # bytes
    state: str = ""  # such as "fitted", or a module's real name
    value: str | None = None  # of a short scalar or, in the note, a short container

    @property
    def kind(self) -> Kind:
        """The kind of the value. A list or an array of a figure's parts counts as a figure."""
        return Kind.FIGURE if self.state == _FIGURE_PARTS else self.type.kind

    @property
    def is_shaped(self) -> bool:
        return self.shape is not None or self.unit == "row"

    @property
    def unit(self) -> str:
        if self.kind is Kind.TEXT:
            return "character" if self.type.known_as == "str" else "byte"
        return "row" if self.kind in (Kind.TABLE, Kind.SERIES) else "item"

    @property
    def title(self) -> str:
        """The class, with its library where several have a class of that name."""
        is_shared = self.kind in (Kind.TABLE, Kind.SERIES, Kind.LAZY, Kind.DATABASE)
        is_ambiguous = is_shared and self.type.library != "pandas" and self.type.name != "DuckDBPyConnection"
        return f"{self.type.library} {self.type.name}" if is_ambiguous else self.type.name

    @property
    def extent(self) -> str:
        rows = "" if self.length is None else count(self.length, self.unit)
        columns = "" if self.width is None else count(self.width, "column")
        return " × ".join(filter(None, [rows, columns])) or ("" if self.shape is None else f"shape {self.shape}")

    def axes(self, sharing: Sharing) -> str:
        """The shape as "(2, 3)", or with xarray's names as "(x: 2, y: 3)". Empty for anything but an array."""
        if self.dimensions:
            return "(" + ", ".join(f"{sharing.label(name)}: {length}" for name, length in self.dimensions) + ")"
        return "" if self.shape is None else str(self.shape)

    def shape_text(self, sharing: Sharing) -> str:
        return "" if self.shape is None else f"{'dimensions' if self.dimensions else 'shape'} {self.axes(sharing)}"

    def text(self, sharing: Sharing = EVERYTHING) -> str:
        memory = size(self.size) if self.size >= _LARGE_BYTES else ""
        extent = self.shape_text(sharing) or self.extent
        return ", ".join(filter(None, [self.title, extent, sharing.dtype(self.dtype), self.state, memory]))


def summarize(value: object, columns: int = 0) -> Summary:
    """Summarize a value, with up to `columns` of its columns. With 0, only what is quickest to read is filled in."""
    found = type_of(value)
    if reader := _READERS.get(found.kind):
        try:
            return Summary(found, id(value), **reader(value, columns))
        except Exception:  # It may be half built, closed or from an unknown release. Its type can still be told.
            pass
    return Summary(found, id(value))


def _scalar(value: object, columns: int) -> dict[str, Any]:
    text = scalar_text(value)
    return {"value": None if text is None or "…" in text else text}


def _text(value: object, columns: int) -> dict[str, Any]:
    length = length_of(value)
    return {"length": length, "value": scalar_text(value, _SHORT_TEXT) if length <= _SHORT_TEXT else None}


def _container(value: object, columns: int) -> dict[str, Any]:
    length = length_of(value)
    if 0 < length <= 100 and type_of(value).kind is Kind.SEQUENCE and _is_figure(first_items(value, 1)[0]):
        return {"length": length, "state": _FIGURE_PARTS}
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
    found = {"shape": array.shape, "dtype": dtype_name(array.dtype), "size": array.nbytes}
    if array is not value and is_on_disk(value):
        found["state"] = "mapped from a file"
    elif array.dtype.kind == "O" and array.size and _is_figure(array.flat[0]):
        found["state"] = _FIGURE_PARTS
    return found


def _tensor(value: object, columns: int) -> dict[str, Any]:
    shape, dtype, device = (tensor_property(value, name) for name in ("shape", "dtype", "device"))
    return {
        "shape": tuple(shape),
        "dtype": dtype_name(dtype),
        "state": f"on {device}",
        "size": 0 if device.type == "meta" else math.prod(shape) * dtype.itemsize,
    }


def _sparse(value: object, columns: int) -> dict[str, Any]:
    matrix = without_subclass(value)
    parts = [part for part in instance_dict(matrix).values() if type_of(part).kind is Kind.ARRAY]
    return {
        "shape": matrix.shape,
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
    return {"shape": tuple(sizes.values()), "dimensions": axes}


def _lazy(value: object, columns: int) -> dict[str, Any]:
    if type_of(value).known_as == "Future":
        return {"state": future_status(value)}
    found: dict[str, Any] = {"state": cluster_state(value) or "lazy"}
    if found["state"] == PERSISTED and type_of(value).library != "pyspark":
        found["state"] = "over persisted data"  # A query that only starts from such data may still be costly.
    if type_of(value).known_as == "Array":
        array = without_subclass(value)
        return found | {"shape": array.shape, "dtype": dtype_name(array.dtype)}
    if columns and (known := known_schema(value, columns)):
        width, schema = known
        found |= {"dtype": schema[0][1]} if type_of(value).known_as == "Series" else {"width": width, "schema": schema}
    return found


def _estimator(value: object, columns: int) -> dict[str, Any]:
    return {"state": FITTED if is_fitted(value) else "not fitted"}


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
