"""numpy arrays and random generators. The contents belong to the array that owns the memory, not to its views."""

from __future__ import annotations

import pickle
import sys
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

from ipy_agent.undo.variables.state import SAMPLE, Part, State

CHUNK_BYTES = 1 << 20
SAMPLED_ELEMENTS = 1024
STRINGS_PER_ITEM = 20  # pandas confirms that an array holds only strings so much quicker than we read items


class Array(Part):
    def read(self, state: State, most: int) -> None:
        plain = _plain(state.obj)
        state.payload = (plain.dtype, plain.shape, plain.dtype.names, plain.flags.writeable)
        state.facts = (plain.dtype.str, plain.strides, *state.payload[1:])
        base = _field("base").__get__(state.obj)
        if type(base).__name__ == "DummyArray":  # from stride tricks
            base = base.base
        if issubclass(type(base), type(plain)):
            state.children = [base]
        elif base is None or plain.flags.writeable:
            state.data, state.size = plain, plain.nbytes
            if plain.dtype.hasobject and plain.dtype.kind != "T":
                _read_cells(state, most)
        elif type(base).__name__ != "mmap":
            state.size = plain.nbytes

    def write(self, state: State) -> None:
        dtype, shape, names, writeable = state.payload
        flags = _field("flags").__get__(state.obj)
        with warnings.catch_warnings(action="ignore"):  # numpy discourages the very assignments that we take back
            if _field("dtype").__get__(state.obj) is not dtype:
                _field("dtype").__set__(state.obj, dtype)
            if _field("shape").__get__(state.obj) != shape:
                _field("shape").__set__(state.obj, shape)
            if dtype.names != names:
                dtype.names = names
        if flags.writeable != writeable:
            flags.writeable = writeable

    def trade_data(self, old: State, now: State) -> None:
        if not old.copied:
            return
        flags = _field("flags").__get__(old.obj)
        writeable, flags.writeable = flags.writeable, True
        for live, kept in zip(_chunks(_plain(old.obj)), _chunks(old.data), strict=True):
            live[...], kept[...] = kept, live.copy()
        flags.writeable = writeable
        now.data, now.copied = old.data, True

    def copy_data(self, state: State) -> None:
        state.data, state.copied = state.data.copy(order="K"), True

    def same_data(self, old: State, now: State) -> bool:
        pairs = zip(_chunks(old.data), _chunks(now.data), strict=True)
        return all(_bytes(first) == _bytes(second) for first, second in pairs)

    def digest(self, state: State, whole: bool) -> int:
        if not whole:
            flat = _flat(state.data)
            return zlib.crc32(_bytes(flat.flat[:: flat.size // SAMPLED_ELEMENTS | 1]))
        checksum = 0
        for chunk in _chunks(state.data):
            checksum = zlib.crc32(chunk if chunk.dtype.char == "B" and chunk.ndim == 1 else _bytes(chunk), checksum)
        return checksum


def _field(name: str) -> Any:
    return vars(sys.modules["numpy"].ndarray)[name]


def _plain(array: Any) -> Any:
    """A view that is an ordinary ndarray, whatever subclass `array` is of."""
    ndarray = sys.modules["numpy"].ndarray
    return ndarray.view(array, type=ndarray)


def _flat(array: Any) -> Any:
    """A view in the order of memory, with one dimension unless the memory has gaps."""
    ordered = array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return ordered.reshape(-1) if ordered.flags.c_contiguous else ordered


def _chunks(array: Any) -> Iterator[Any]:
    flat = _flat(array)
    if not flat.nbytes:
        return
    if flat.flags.c_contiguous and not flat.dtype.hasobject:
        flat = flat.view("u1")
    step = max(CHUNK_BYTES * len(flat) // flat.nbytes, 1)
    for start in range(0, len(flat), step):
        yield flat[start : start + step]


def _bytes(chunk: Any) -> bytes:
    """For objects these are their addresses. Variable-width strings live outside the array."""
    return ascii(chunk.tolist()).encode() if chunk.dtype.kind == "T" else bytes(chunk.tobytes())


def _object_fields(array: Any) -> Iterator[Any]:
    if array.dtype.kind == "O":
        yield _flat(array)
    for name in array.dtype.names or ():
        yield from _object_fields(array[name])


def _read_cells(state: State, most: int) -> None:
    cells: list[Any] = []
    for field in _object_fields(state.data):
        some = field.flat[:: field.size // SAMPLE | 1].tolist()
        strings = [cell for cell in some if type(cell) is str]
        if strings and field.size <= most * STRINGS_PER_ITEM and _only_strings(field, some):
            state.length += field.size // STRINGS_PER_ITEM + 1
            distinct = {id(cell): sys.getsizeof(cell) for cell in strings}
            state.size += sum(distinct.values()) * field.size // len(some)
            continue
        state.length += field.size
        state.sampled |= state.length > max(most, SAMPLE)
        cells += some if state.sampled else field.ravel().tolist()
    state.children = cells


def _only_strings(field: Any, some: list[Any]) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is None or not all(type(cell) is str or type(cell) is float or cell is None for cell in some):
        return False
    return bool(pandas._libs.lib.is_string_array(field, skipna=True))


class MaskedArray(Array):
    def read(self, state: State, most: int) -> None:
        # Merely printing the array sets its fill value, which would later look like a change.
        if state.cls is sys.modules["numpy.ma"].MaskedArray:
            _ = state.obj.fill_value
        super().read(state, most)


class CompressedSparse(Part):
    caches = frozenset({"_has_canonical_format", "_has_sorted_indices"})


class Record(Part):
    """One row of a structured array, which is a view."""

    def read(self, state: State, most: int) -> None:
        state.children = [state.obj.base]


class Generator(Part):
    def read(self, state: State, most: int) -> None:
        state.children = [sys.modules["numpy.random"].Generator.bit_generator.__get__(state.obj)]


class BitGenerator(Part):
    def read(self, state: State, most: int) -> None:
        state.payload = state.obj.state
        state.facts = pickle.dumps(state.payload)
        state.children = [state.obj._seed_seq]

    def write(self, state: State) -> None:
        state.obj.state = state.payload


class RandomState(Part):
    def read(self, state: State, most: int) -> None:
        state.payload = sys.modules["numpy.random"].RandomState.get_state(state.obj, legacy=False)
        state.facts = pickle.dumps(state.payload)

    def write(self, state: State) -> None:
        sys.modules["numpy.random"].RandomState.set_state(state.obj, state.payload)


class SeedSequence(Part):
    noun = "a seed sequence"

    def read(self, state: State, most: int) -> None:
        state.facts = state.obj.n_children_spawned
