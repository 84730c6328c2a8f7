"""Small fingerprints of variables, by which two kernels' data can be compared without sending it.

Both kernels run this file, so it imports nothing of ours. It reads only plain data of known types: any other object,
such as a figure, a connection, a model, an iterator or a lazy query, is never touched. Order does not count, since
sets, threads and Polars give another at each run.
"""

import math
import sys
import time
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from types import SimpleNamespace
from typing import Any

Part = tuple[str, list[float]]  # what must be equal, and the sums of its floats followed by their tolerance
Fingerprint = dict[str, Part]  # a table has a part for each column, and anything else has just one

_SECONDS = 20  # for all variables
# Limits for each variable. A larger one is sampled at even steps.
_MAX_NUMBERS = 10_000_000
_MAX_OBJECTS = 100_000
_MAX_ITEMS = 10_000  # of one container
_MAX_COLUMNS = 200
_MAX_TEXT = 1_000_000
_MAX_DEPTH = 20
_CHUNK = 250_000
_NAME, _MODULE = (vars(type)[name].__get__ for name in ("__qualname__", "__module__"))
_FRAMES = (("pandas", "DataFrame"), ("polars", "DataFrame"))
_COMPARED_BY_REPR = {
    "builtins": {"NoneType", "bool", "range"},
    "datetime": {"date", "timedelta"},
    "decimal": {"Decimal"},
    "fractions": {"Fraction"},
    "pathlib": {"PosixPath", "WindowsPath"},
    "pandas": {"Timestamp", "Timedelta", "Period", "Interval", "NaTType", "NAType"},
}


def fingerprints(namespace: Mapping[str, object], names: Iterable[str]) -> dict[str, Fingerprint | None]:
    """A fingerprint is empty if the value is not plain data, and None if it is too large or time ran out."""
    found: dict[str, Fingerprint | None] = {}
    deadline = time.monotonic() + _SECONDS
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in (name for name in names if name in namespace):
            found[name] = {} if time.monotonic() < deadline else None
            if found[name] is not None:
                with suppress(Exception):  # A library may refuse, or a thread may be changing the value.
                    found[name] = _fingerprint(namespace[name])
    return found


def differing_parts(one: Fingerprint, other: Fingerprint) -> list[str]:
    if not (one and other):
        return []
    return [key for key in one | other if key not in one or key not in other or not _same(one[key], other[key])]


def _same(one: Part, other: Part) -> bool:
    (text, (*sums, tolerance)), (other_text, (*other_sums, other_tolerance)) = one, other
    gaps = (abs(a - b) for a, b in zip(sums, other_sums, strict=True))
    return text == other_text and not any(gap > max(tolerance, other_tolerance) for gap in gaps)


def _fingerprint(value: object) -> Fingerprint | None:
    if _kind(value) in _FRAMES:
        return {label: _Tally().of(column, share) for label, column, share in _columns(value)}
    tally = _Tally()
    try:
        part = tally.of(value, 1)
    except _TooLarge:
        return None
    return {"": part} if tally.is_data else {}


def _kind(value: object) -> tuple[str, str]:
    """The package and the name of the value's own class, so a user's subclass is not taken for the library's."""
    module = _MODULE(type(value))
    return module.partition(".")[0] if type(module) is str else "", _NAME(type(value))


def _columns(frame: Any) -> Iterator[tuple[str, object, int]]:
    """Each part's label and values, and the number of parts that share the variable's limits."""
    is_pandas, width = _kind(frame)[0] == "pandas", frame.shape[1]
    yield "the shape", f"{frame.shape}", 1
    share, seen = min(width, _MAX_COLUMNS) + 1, set()
    if is_pandas:
        yield "the index", frame.index, share
    for position, label in enumerate(frame.columns[:_MAX_COLUMNS]):
        key = f"column {label!r}" if type(label) is str and len(label) < 100 else ""
        if not key or key in seen:
            key = f"column {position + 1}"
        seen.add(key)
        yield key, frame.iloc[:, position] if is_pandas else frame.to_series(position), share


class _TooLarge(Exception):
    pass


class _Tally:
    """Adds up what a value holds. Each item is marked with its place: the keys on the way to it."""

    def __init__(self) -> None:
        self.is_data = False
        self._checksum, self._sums, self._tolerance = 0, [0.0, 0.0], 0.0
        self._objects_left, self._numbers_left = 4 * _MAX_OBJECTS, 2 * _MAX_NUMBERS

    def of(self, value: object, share: int) -> Part:
        self.is_data = self._add(value, 0, 0, share)
        return f"{self._checksum % 2**64:x}", [*self._sums, self._tolerance]

    def _mark(self, place: int, text: str) -> int:
        checksum = zlib.crc32(text.encode("utf-8", "surrogatepass"), place)
        self._checksum += checksum * checksum  # Squared, since the plain checksums of similar texts can cancel out.
        return checksum

    def _add(self, value: Any, place: int, depth: int, share: int = 1) -> bool:
        """Returns whether the value is plain data."""
        self._objects_left -= 1
        if min(self._objects_left, self._numbers_left) < 0:
            raise _TooLarge
        if depth > _MAX_DEPTH:
            return False
        cls = type(value)
        if cls is str or cls is bytes:
            self._objects_left -= min(len(value), _MAX_TEXT) // 1000
            self._mark(place, f"{len(value)} {value[:: _step(len(value), _MAX_TEXT)]!r}")
        elif cls is int:
            self._mark(place, f"{hash(value)} {value < 0} {value == -1}")  # A huge integer has no `repr`.
        elif cls is float or cls is complex:
            for number in (value,) if cls is float else (value.real, value.imag):
                if math.isfinite(number):
                    self._add_floats(place, number, abs(number), 1, 1e-9)
                else:
                    self._mark(place, repr(number))
        elif cls is datetime:
            self._mark(place, repr(value.replace(tzinfo=None)))
        elif cls is SimpleNamespace or issubclass(cls, dict):
            self._add_mapping(vars(value) if cls is SimpleNamespace else value, place, depth)
        elif base := next((base for base in (list, tuple, set, frozenset) if issubclass(cls, base)), None):
            self._add_items(value, base, place, depth)
        else:
            return self._add_from_library(value, place, depth, share)
        return True

    def _add_floats(self, place: int, total: float, magnitude: float, count: int, precision: float) -> None:
        weight = 1 + place / 2**32
        self._sums = [self._sums[0] + weight * total, self._sums[1] + weight * magnitude]
        self._tolerance += precision * (magnitude + count / 1000)  # The second term is for noise around zero.

    def _add_mapping(self, mapping: Any, place: int, depth: int) -> None:
        place = self._mark(place, f"dict {dict.__len__(mapping)}")
        for key, item in list(dict.items(mapping)) if dict.__len__(mapping) <= _MAX_OBJECTS else ():
            before = self._checksum
            self._add(key, place, depth + 1)
            self._add(item, (place + self._checksum - before) % (2**32 - 5), depth + 1)

    def _add_items(self, items: Any, base: Any, place: int, depth: int) -> None:
        length = base.__len__(items)
        place = self._mark(place, f"{base.__name__} {length}")
        if base in (list, tuple):
            sample = base.__getitem__(items, slice(None, None, _step(length, _MAX_ITEMS)))
        else:
            sample = list(base.__iter__(items)) if length <= _MAX_OBJECTS else []
        for item in sample:
            self._add(item, place, depth + 1)

    def _add_from_library(self, value: Any, place: int, depth: int, share: int) -> bool:
        package, name = kind = _kind(value)
        if name in _COMPARED_BY_REPR.get(package, ()):
            self._mark(place, repr(value))
        elif kind == ("numpy", "ndarray") or (package == "numpy" and isinstance(value, sys.modules["numpy"].generic)):
            self._add_array(sys.modules["numpy"].asarray(value), place, depth, share)
        elif kind in _FRAMES:
            for label, column, parts in _columns(value):
                self._add(column, self._mark(place, label), depth + 1, parts * 10)
        elif package in ("pandas", "polars") and (name == "Series" or name.endswith("Index")):
            self._add_column(value, place, depth, share)
        else:
            return False
        return True

    def _add_column(self, column: Any, place: int, depth: int, share: int) -> None:
        (package, name), dtype = _kind(column), column.dtype
        if _kind(dtype)[0] not in ("numpy", "pandas", "polars"):
            return
        place = self._mark(place, f"{len(column)} {_kind(dtype)}")
        if package == "polars":
            is_numeric = (dtype.is_float() or dtype.is_integer()) and "128" not in str(dtype)  # NumPy has no Int128.
        else:
            is_numeric = _kind(dtype)[0] == "numpy" and dtype.kind != "O"
        step = _step(len(column), (_MAX_NUMBERS if is_numeric else _MAX_OBJECTS) // share)
        if package == "polars" and step > 1:
            return  # Its rows may come in any order, so two samples need not agree.
        is_series = (package, name) == ("pandas", "Series")
        sample = column.iloc[::step] if is_series else column[::step]
        if is_numeric:
            self._add_array(sample.to_numpy(), place, depth, share)
        else:
            with suppress(_TooLarge):  # What was read by then still counts, and so do the table's other columns.
                for item in sample.to_list():
                    self._add(item, place, depth + 1)

    def _add_array(self, array: Any, place: int, depth: int, share: int) -> None:
        numpy, kind = sys.modules["numpy"], array.dtype.kind
        place = self._mark(place, f"{array.shape} {kind}")
        if kind not in "biumMfc":
            most = min(_MAX_OBJECTS, 50 * _MAX_TEXT // max(array.itemsize, 1)) // share
            for item in array.flat[:: _step(array.size, most)].tolist():
                self._add(item, place, depth + 1)
            return
        step = _step(array.size, _MAX_NUMBERS // share)
        self._numbers_left -= array.size // step
        for start in range(0, array.size, step * _CHUNK):
            chunk = array.flat[start : start + step * _CHUNK : step]
            if kind not in "fc":
                mixed = chunk.astype("int64").view("uint64") * numpy.uint64(0x9E3779B97F4A7C15)
                self._checksum += int((mixed ^ (mixed >> numpy.uint64(29))).sum()) * (2 * place + 1)
                continue
            precision = max(1e-9, 100 * float(numpy.finfo(array.dtype).eps))
            with numpy.errstate(all="ignore"):
                numbers = numpy.concatenate([chunk.real, chunk.imag]) if kind == "c" else chunk
                finite = numbers[numpy.isfinite(numbers)].astype("float64")
                self._checksum += (numbers.size - finite.size) * (2 * place + 1)
                self._add_floats(place, float(finite.sum()), float(abs(finite).sum()), finite.size, precision)


def _step(length: int, most: int) -> int:
    return max(math.ceil(length / max(most, 1)), 1)
