"""Tables and series of pandas, polars and Arrow, all seen as named columns of one length."""

import sys
from typing import Any, Protocol

from ipy_agent.core.static import as_base, instance_dict
from ipy_agent.data.columns import ArrowColumn, Column, PandasColumn, PolarsColumn, array_dtype, is_readable
from ipy_agent.data.dtypes import dtype_name
from ipy_agent.data.kinds import Kind, library_class, type_of
from ipy_agent.data.scalars import label

Schema = tuple[tuple[str, str], ...]  # each column's name and dtype

_SIZED_COLUMNS = 30
_SIZED_ROWS = 1000


class Table(Protocol):
    rows: int
    width: int

    def schema(self, limit: int) -> Schema:
        """The column of a series has no name, because that is often a row's label."""

    def column(self, position: int) -> Column | None:
        """None if reading it would run the user's code."""

    def size(self) -> int:
        """Bytes in memory, estimated from a part."""


def table_of(value: object) -> Table:
    library = type_of(value).library
    if library == "pandas":
        return PandasTable(value)
    return _PolarsTable(value) if library == "polars" else _ArrowTable(value)


def _spread(width: int) -> range:
    return range(0, width, width // _SIZED_COLUMNS + 1)


def _bytes(array: Any) -> float:
    if array_dtype(array) not in ("object", "string") or not len(array) or hasattr(array, "_pa_array"):
        return float(array.nbytes)
    cells = list(array[:20])
    return len(array) * (8 + sum(sys.getsizeof(cell) for cell in cells if type(cell) is str) / len(cells))


class PandasTable:
    """Reads the block manager: no subclass overrides it, and it answers for a few columns without touching the rest."""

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

    def column(self, position: int) -> Column | None:
        array = self._array(position)
        return PandasColumn(array) if is_readable(array) else None

    def size(self) -> int:
        sizes = [_bytes(array) for array in map(self._array, _spread(self.width)) if is_readable(array)]
        return int(sum(sizes) * self.width / max(len(sizes), 1))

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
        plain = as_base(value, library_class(value))
        self._is_series = type_of(value).kind is Kind.SERIES
        self._frame = plain.to_frame() if self._is_series else plain
        self.rows, self.width = self._frame.shape

    def schema(self, limit: int) -> Schema:
        columns = map(self._frame.to_series, range(min(limit, self.width)))
        return tuple(("" if self._is_series else label(column.name), dtype_name(column.dtype)) for column in columns)

    def column(self, position: int) -> Column | None:
        return PolarsColumn(self._frame.to_series(position))

    def size(self) -> int:
        sizes = [self._frame.to_series(at).slice(0, _SIZED_ROWS).estimated_size() for at in _spread(self.width)]
        return int(sum(sizes) * self.width / max(len(sizes), 1) * max(self.rows / _SIZED_ROWS, 1))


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

    def column(self, position: int) -> Column | None:
        array = self._array(position)
        return ArrowColumn(array) if type_of(array.type).library == "pyarrow" else None

    def size(self) -> int:
        sizes = [self._array(position).slice(0, _SIZED_ROWS).nbytes for position in _spread(self.width)]
        return int(sum(sizes) * self.width / max(len(sizes), 1) * max(self.rows / _SIZED_ROWS, 1))

    def _array(self, position: int) -> Any:
        return self._value if self._is_series else self._value.column(position)
