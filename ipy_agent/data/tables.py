"""One interface to the tables and series of pandas, polars and Arrow, and the schemas of lazy queries."""

import importlib
import re
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

from ipy_agent.core.introspection import attributes, instance_dict
from ipy_agent.data.objects import (
    Kind,
    cut,
    is_standard_zone,
    label,
    own_library,
    type_of,
    without_subclass,
)

Schema = tuple[tuple[str, str], ...]  # each column's name and dtype

_SIZED_COLUMNS = 30
_SIZED_ROWS = 1000


class Table(Protocol):
    rows: int
    width: int

    def schema(self, limit: int) -> Schema:
        """The first `limit` columns. A series' column is given no name, since that is often the label of a row."""

    def column(self, position: int) -> "Column | None":
        """The column, or None if reading it would run the user's code."""

    def size(self) -> int:
        """The bytes in memory, estimated from a sample."""


def table_of(value: object) -> Table:
    library = type_of(value).library
    if library == "pandas":
        return PandasTable(value)
    return _PolarsTable(value) if library == "polars" else _ArrowTable(value)


def _spread(width: int) -> range:
    return range(0, width, width // _SIZED_COLUMNS + 1)


def _scaled_size(sizes: Sequence[float], width: int, rows: int = 0) -> int:
    """A table's size from those of a few columns. Give `rows` if only the first `_SIZED_ROWS` were measured."""
    return int(sum(sizes) * width / max(len(sizes), 1) * max(rows / _SIZED_ROWS, 1))


def _bytes(array: Any) -> float:
    if array_dtype(array) not in ("object", "string") or not len(array) or hasattr(array, "_pa_array"):
        return float(array.nbytes)
    cells = list(array[:20])
    return len(array) * (8 + sum(sys.getsizeof(cell) for cell in cells if type(cell) is str) / len(cells))


class PandasTable:
    """Reads pandas' block manager, which no subclass overrides, and which gives a few columns without the rest."""

    def __init__(self, value: Any) -> None:
        found = type_of(value)
        known_as = found.known_as
        self._manager: Any = (
            None if known_as == "Index" else (instance_dict(value) if found.depth else vars(value))["_mgr"]
        )
        axes = [value] if self._manager is None else self._manager.axes
        if not all(map(is_readable, axes)):
            raise TypeError("its index is of a class that pandas does not define")
        self.index = axes[-1]
        self.labels = axes[0] if known_as == "DataFrame" else None
        self.rows = len(self.index)
        self.width = 1 if self.labels is None else len(self.labels)

    def schema(self, limit: int) -> Schema:
        if self.labels is None:
            return (("", array_dtype(self._array(0))),)
        numbers, blocks = self._manager.blknos[:limit].tolist(), self._manager.blocks
        dtypes = {number: array_dtype(blocks[number].values) for number in set(numbers)}
        labels = (self.labels if self.width <= limit else self.labels[:limit]).tolist()
        return tuple((label(name), dtypes[number]) for name, number in zip(labels, numbers, strict=True))

    def column(self, position: int) -> "Column | None":
        array = self._array(position)
        return PandasColumn(array) if is_readable(array) else None

    def size(self) -> int:
        sizes = [_bytes(array) for array in map(self._array, _spread(self.width)) if is_readable(array)]
        return _scaled_size(sizes, self.width)

    def series(self, position: int) -> object:
        column = self._manager.iget(position)
        return sys.modules["pandas"].Series._from_mgr(column, column.axes)

    def _array(self, position: int) -> Any:
        if self._manager is None:
            return self.index
        if self.labels is None:
            return self._manager.blocks[0].values
        values = self._manager.blocks[self._manager.blknos[position]].values
        is_stacked = type_of(values).library in ("numpy", "pandas") and values.ndim == 2
        return values[self._manager.blklocs[position]] if is_stacked else values


class _PolarsTable:
    def __init__(self, value: Any) -> None:
        plain = without_subclass(value)
        self._is_series = type_of(value).kind is Kind.SERIES
        self._frame = plain.to_frame() if self._is_series else plain
        self.rows, self.width = self._frame.shape

    def schema(self, limit: int) -> Schema:
        columns = map(self._frame.to_series, range(min(limit, self.width)))
        return tuple(("" if self._is_series else label(column.name), dtype_name(column.dtype)) for column in columns)

    def column(self, position: int) -> "Column | None":
        return PolarsColumn(self._frame.to_series(position))

    def size(self) -> int:
        sizes = [self._frame.to_series(at).slice(0, _SIZED_ROWS).estimated_size() for at in _spread(self.width)]
        return _scaled_size(sizes, self.width, self.rows)


class _ArrowTable:
    def __init__(self, value: Any) -> None:
        self._value = value
        self._is_series = type_of(value).kind is Kind.SERIES
        self.rows = len(value)
        self.width = 1 if self._is_series else value.num_columns

    def schema(self, limit: int) -> Schema:
        if self._is_series:
            return (("", dtype_name(self._value.type)),)
        fields = map(self._value.schema.field, range(min(limit, self.width)))
        return tuple((label(field.name), dtype_name(field.type)) for field in fields)

    def column(self, position: int) -> "Column | None":
        array = self._array(position)
        return ArrowColumn(array) if type_of(array.type).library == "pyarrow" else None

    def size(self) -> int:
        sizes = [self._array(position).slice(0, _SIZED_ROWS).nbytes for position in _spread(self.width)]
        return _scaled_size(sizes, self.width, self.rows)

    def _array(self, position: int) -> Any:
        return self._value if self._is_series else self._value.column(position)


# Columns


class Column(Protocol):
    def cells(self, rows: slice) -> list[Any]:
        """The values as Python objects, which may be of the user's own classes."""

    def missing(self, rows: slice) -> int | None:
        """The number of missing values, or None if they can only be counted by going through `cells`."""

    def extremes(self, rows: slice) -> list[Any] | None:
        """The least and the greatest value. Empty if all are missing, and None unless they are numbers or times."""

    def stored(self) -> Any:
        """The library's own array, not a copy."""


def is_readable(array: Any) -> bool:
    """False for an array or index whose class or time zone is the user's own, since reading it would run their code."""
    library = own_library(array)
    if library != "pandas":
        return library == "numpy"
    inner = getattr(array, "__dict__", {}).get("_data")
    return (inner is None or is_readable(inner)) and is_standard_zone(getattr(array.dtype, "tz", None))


def array_dtype(array: Any) -> str:
    return dtype_name(array.dtype) if own_library(array) in ("numpy", "pandas") else type_of(array).name


class PandasColumn:
    """Wraps a numpy array, a pandas extension array or an index."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self._pandas = sys.modules["pandas"]

    def cells(self, rows: slice) -> list[Any]:
        part = self._array[rows]
        if part.dtype.kind in "mM":
            return list(self._pandas.array(part))
        if own_library(part) == "pandas" and type_of(part).name == "Categorical":
            categories = PandasColumn(part.categories.take(part.codes.clip(0)) if len(part.categories) else part.codes)
            return [
                None if code < 0 else cell for code, cell in zip(part.codes, categories.cells(slice(None)), strict=True)
            ]
        return list(part.astype(object))

    def missing(self, rows: slice) -> int | None:
        if array_dtype(self._array) == "object":
            return None
        return int(self._pandas.isna(self._array[rows]).sum())

    def extremes(self, rows: slice) -> list[Any] | None:
        if self._array.dtype.kind not in "iufmM":
            return None
        series = self._pandas.Series(self._array[rows], copy=False)
        return [series.min(), series.max()] if series.count() else []

    def stored(self) -> Any:
        return self._array


class PolarsColumn:
    def __init__(self, series: Any) -> None:
        self._series = series

    def cells(self, rows: slice) -> list[Any]:
        return list(self._series[rows].to_list())

    def missing(self, rows: slice) -> int | None:
        return int(self._series[rows].null_count())

    def extremes(self, rows: slice) -> list[Any] | None:
        if not (self._series.dtype.is_numeric() or self._series.dtype.is_temporal()):
            return None
        part = self._series[rows]
        return [end for end in (part.min(), part.max()) if end is not None]

    def stored(self) -> Any:
        return self._series


class ArrowColumn:
    def __init__(self, array: Any) -> None:
        self._array = array

    def cells(self, rows: slice) -> list[Any]:
        return list(self._array[rows].to_pylist())

    def missing(self, rows: slice) -> int | None:
        return int(self._array[rows].null_count)

    def extremes(self, rows: slice) -> list[Any] | None:
        types, dtype = sys.modules["pyarrow"].types, self._array.type
        if not any(test(dtype) for test in (types.is_integer, types.is_floating, types.is_timestamp, types.is_date)):
            return None
        ends = importlib.import_module("pyarrow.compute").min_max(self._array[rows]).as_py()
        return [end for end in ends.values() if end is not None]

    def stored(self) -> Any:
        return self._array


# Dask, Spark, DuckDB and lazy polars


def known_schema(value: object, limit: int) -> tuple[int, Schema] | None:
    """A lazy query's number of columns and its first `limit` columns, if they are known without any work.

    None for Spark Connect, which would have to ask its server, and for polars, which would have to open files.
    """
    found = type_of(value)
    if found.library == "duckdb":
        # From DuckDB 2 on, asking for `columns` binds the query again if the catalog has changed.
        relation = without_subclass(value)
        names, types = attributes(value).get("_schema") or (relation.columns, relation.types)
        return len(names), tuple(zip(map(label, names[:limit]), map(dtype_name, types), strict=False))
    if found.library.startswith("dask") and found.known_as in ("DataFrame", "Series"):
        empty = table_of(without_subclass(value)._meta)
        return empty.width, empty.schema(limit)
    if found.library == "pyspark" and not instance_dict(value).keys().isdisjoint(("_jdf", "_internal_frame")):
        return spark_schema(value, limit)
    return None


def spark_schema(frame: object, limit: int) -> tuple[int, Schema]:
    """The number of columns and the first `limit` of them. Spark knows these from the query, and runs no job."""
    if internal := instance_dict(frame).get("_internal_frame"):  # the pandas API on Spark
        names = (name[0] if len(name) == 1 else name for name in internal.column_labels)
        pairs = list(zip(names, (field.dtype for field in internal.data_fields), strict=True))
    else:
        pairs = without_subclass(frame).dtypes
    return len(pairs), tuple((label(name), cut(str(dtype), _MAX_LENGTH)) for name, dtype in pairs[:limit])


# Names of data types, without the values that some of them carry

_SQL_ENUM = re.compile(r"ENUM\((?:'(?:[^']|'')*'|[, ])*\)")
_MAX_LENGTH = 200
_MAX_FIELDS = 20


def dtype_name(dtype: Any) -> str:
    library, name = own_library(dtype), type_of(dtype).name
    if library == "numpy":
        if dtype.names:
            fields = ", ".join(f"{field}: {dtype_name(dtype[field])}" for field in dtype.names[:_MAX_FIELDS])
            return cut(f"record({fields})", _MAX_LENGTH)
        return "StringDType" if dtype.kind == "T" else _numpy_name(dtype.str)
    if library == "polars":
        return cut(_polars_name(dtype), _MAX_LENGTH)
    if library == "duckdb":
        return without_members(str(dtype))
    if name == "SparseDtype":
        return f"Sparse[{dtype_name(dtype.subtype)}]"
    if name == "DatetimeTZDtype" and not is_standard_zone(dtype.tz):
        return f"datetime64[{dtype.unit}, {type_of(dtype.tz).name}]"
    if library in ("pandas", "pyarrow", "torch"):
        return cut(str(dtype), _MAX_LENGTH).removeprefix("torch.")
    return name


def without_members(sql_type: str) -> str:
    """An SQL type without the members of its ENUMs, which are values from the data."""
    return cut(_SQL_ENUM.sub("ENUM", sql_type), _MAX_LENGTH)


@lru_cache(maxsize=256)
def _numpy_name(code: str) -> str:
    return str(sys.modules["numpy"].dtype(code))


def _polars_name(dtype: Any) -> str:
    match type_of(dtype).name:
        case "Enum":
            return "Enum"
        case "List":
            return f"List({_polars_name(dtype.inner)})"
        case "Array":
            return f"Array({_polars_name(dtype.inner)}, {dtype.size})"
        case "Struct":
            fields = (f"{field.name}: {_polars_name(field.dtype)}" for field in dtype.fields[:_MAX_FIELDS])
            return f"Struct({', '.join(fields)})"
        case name if "Enum(" in str(dtype):
            return name
    return str(dtype)
