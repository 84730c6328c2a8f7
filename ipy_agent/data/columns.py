"""One column of pandas, polars or Arrow data, behind the few questions that we ask of it."""

import importlib
import sys
from typing import Any, Protocol

from ipy_agent.data.dtypes import dtype_name
from ipy_agent.data.kinds import own_library, type_of
from ipy_agent.data.scalars import is_standard_zone

_MAX_SPELLED_OUT = 1_000_000


class Column(Protocol):
    def cells(self, rows: slice) -> list[Any]:
        """As Python objects, which may be the user's own."""

    def missing(self, rows: slice) -> int | None:
        """None if only the cells can tell."""

    def extremes(self, rows: slice) -> list[Any] | None:
        """The least and the greatest value; nothing if all are missing; None unless they are numbers or times."""

    def parts(self) -> list[Any] | None:
        """The numpy arrays that hold the values, if they are stored so."""


def is_readable(array: Any) -> bool:
    """False for an array or index of the user's own class, or in their own time zone."""
    library = own_library(array)
    if library != "pandas":
        return library == "numpy"
    inner = getattr(array, "__dict__", {}).get("_data")
    return (inner is None or is_readable(inner)) and is_standard_zone(getattr(array.dtype, "tz", None))


def array_dtype(array: Any) -> str:
    return dtype_name(array.dtype) if own_library(array) in ("numpy", "pandas") else type_of(array).name


class PandasColumn:
    """Over a numpy array, an extension array or an index."""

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

    def parts(self) -> list[Any] | None:
        array = self._array
        if own_library(array) == "numpy":
            return [array]
        match type_of(array).name:
            case "Categorical":
                return [array.codes, array.categories[:10_000].to_numpy()]
            case "DatetimeArray" | "TimedeltaArray" | "PeriodArray" | "DatetimeIndex" | "TimedeltaIndex":
                return [array.asi8]
            case "RangeIndex" if len(array) <= _MAX_SPELLED_OUT:  # Its own `to_numpy` would keep the array.
                return [sys.modules["numpy"].arange(array.start, array.stop, array.step, dtype="int64")]
            case "Index" if array_dtype(array) == "int64" and len(array) <= _MAX_SPELLED_OUT:  # The same, if equal.
                return [array.to_numpy()]
        return None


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

    def parts(self) -> list[Any] | None:
        return None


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

    def parts(self) -> list[Any] | None:
        return None
