"""Digests of contents, to notice a change that keeps the shape.

Small data is read whole. Of larger data the same places are read each time, so a change may be missed but is never
imagined. A digest of None means that nothing is known.
"""

import time
import zlib
from typing import Any

from ipy_agent.core.static import ABSENT, class_attribute, instance_dict, public_attributes
from ipy_agent.data.objects import (
    Kind,
    first_items,
    is_on_disk,
    length_of,
    library_class,
    literal,
    mask_of,
    plain_array,
    plain_sparse,
    plain_tensor,
    type_of,
    windows,
    xarray_variables,
)
from ipy_agent.data.tables import (
    Column,
    PandasColumn,
    PandasTable,
    table_of,
)

EXACT_BYTES = 8_000_000  # of an array, a column of numbers or a string
EXACT_OBJECTS = 50_000  # of a container with all that it holds, or of any other column
_SAMPLED_BYTES = 160_000
_SAMPLED_OBJECTS = 4_000
_MAX_DEPTH = 20
_LONG_TEXT = 1000
_NESTED_COLUMNS = 1000


def digests(value: object, columns: int, deadline: float) -> tuple[int | None, ...]:
    """`deadline` is in this thread's processor time, so that a busy machine does not change what is noticed."""
    if type_of(value).kind not in (Kind.TABLE, Kind.SERIES):
        return (_Reader(deadline).attempt(value),)
    table = table_of(value)
    parts = [table.column(position) for position in range(min(table.width, columns))]
    parts.append(PandasColumn(table.index) if isinstance(table, PandasTable) else None)
    return tuple(_Reader(deadline).attempt(part, table.rows) if part else None for part in parts)


class _Reader:
    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._objects_left = EXACT_OBJECTS
        self._path: list[int] = []

    def attempt(self, value: Any, rows: int | None = None) -> int | None:
        try:
            self._check_time()
            return self._contents(value) if rows is None else self._column(value, rows)
        except Exception:  # Out of time, changed by another thread meanwhile, or of a type that has no Python form.
            return None

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise TimeoutError

    def _contents(self, value: Any) -> int | None:
        found = type_of(value)
        match found.kind:
            case Kind.SCALAR:
                text = hex(value) if type(value) is int else literal(value, 10_000)
                return None if text is None else hash(text)
            case Kind.TEXT:
                base: Any = library_class(value)
                length = length_of(value)
                part = base.__getitem__(value, slice(0, None, length // _SAMPLED_BYTES if length > EXACT_BYTES else 1))
                return hash((length, bytes(part) if base is bytearray else part))
            case Kind.SEQUENCE | Kind.SET | Kind.MAPPING:
                return hash((length_of(value), self._container(value)))
            case Kind.ARRAY if not is_on_disk(value):
                return hash((self._array(plain_array(value)), self._item(mask_of(value))))
            case Kind.TABLE | Kind.SERIES:
                known = digests(value, _NESTED_COLUMNS, self._deadline)
                self._check_time()
                return hash((table_of(value).schema(_NESTED_COLUMNS), known))
            case Kind.TENSOR if (tensor := plain_tensor(value)) is not None and tensor.is_cpu:
                return self._array(tensor.numpy())
            case Kind.SPARSE:
                return self._sparse(plain_sparse(value))
            case Kind.XARRAY:
                # Whether a file's variable is loaded yet is no change, so only what was born in memory counts.
                stored = [variable._data for variable in xarray_variables(value).values()]
                return self._items([data for data in stored if type_of(data).kind is Kind.ARRAY])
            case Kind.ESTIMATOR:
                return self._items(list(public_attributes(value).values()))
            case Kind.OTHER if found.known_as == "SimpleNamespace":
                return self._container(instance_dict(value))
            case Kind.OTHER if (fields := class_attribute(type(value), "__dataclass_fields__")) is not ABSENT:
                return self._items([item for name, item in public_attributes(value).items() if name in fields])
        return None

    def _item(self, value: Any) -> object:
        cls = type(value)
        if cls is str and len(value) < _LONG_TEXT:
            return value
        if cls is float or (cls is int and value.bit_length() < 64) or value is None:
            return repr(value), 0  # Their own hashes are equal for -1 and -2, and differ between two NaNs.
        if id(value) in self._path or len(self._path) >= _MAX_DEPTH:
            return 0
        self._check_time()
        self._path.append(id(value))
        digest = self._contents(value)
        self._path.pop()
        return id(value) if digest is None else digest

    def _items(self, items: list[Any], *, ordered: bool = True) -> int:
        items = items[: self._objects_left]
        self._objects_left -= len(items)
        only_words = all(type(item) is str and len(item) < _LONG_TEXT for item in items)
        return hash((tuple if ordered else frozenset)(items if only_words else map(self._item, items)))

    def _container(self, value: Any) -> int:
        base: Any = library_class(value)
        length = length_of(value)
        if base is dict:
            pairs = first_items(value, self._objects_left // 2)
            return self._items([part for pair in pairs for part in pair])
        if length <= self._objects_left:
            return self._items(first_items(value, length), ordered=type_of(value).kind is not Kind.SET)
        if base is list or base is tuple:
            return self._items([item for rows in _sample(length) for item in base.__getitem__(value, rows)])
        # Equal sets may differ in order, so a part of one says nothing.
        return 0 if type_of(value).kind is Kind.SET else self._items(first_items(value, _SAMPLED_OBJECTS))

    def _column(self, column: Column, rows: int) -> int:
        if parts := column.parts():
            return hash(tuple(map(self._array, parts)))
        return self._items([cell for window in _sample(rows) for cell in column.cells(window)])

    def _array(self, array: Any) -> int:
        if array.dtype.names:  # Field by field, since the padding between them holds anything.
            return hash(tuple(self._array(array[name]) for name in array.dtype.names))
        if array.dtype.kind in "OT":
            step = array.size // _SAMPLED_OBJECTS if array.size > EXACT_OBJECTS else 1
            return hash(
                (array.shape, self._items(array.ravel()[::step].tolist() if step == 1 else array.flat[::step].tolist()))
            )
        shape = array.shape
        if array.nbytes > EXACT_BYTES:
            array = array.flat[:: array.nbytes // _SAMPLED_BYTES | 1]
        if array.dtype.char in "gG":  # Long doubles are padded too.
            array = array.astype(complex)
        return hash((shape, zlib.crc32(array.tobytes())))

    def _sparse(self, matrix: Any) -> int | None:
        # Merely reading a matrix can sort its entries in place, so they are taken in no order.
        if matrix.format not in ("csr", "csc", "coo") or matrix.data.nbytes > EXACT_BYTES // 8:
            return None
        entries = matrix.tocoo(copy=True)
        entries.sum_duplicates()
        return hash(tuple(map(self._array, (entries.row, entries.col, entries.data))))


def _sample(length: int) -> list[slice]:
    return windows(length, length if length <= EXACT_OBJECTS else _SAMPLED_OBJECTS)
