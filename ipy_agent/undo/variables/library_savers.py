"""Savers for numpy, pandas, polars, Arrow and torch.

An array's memory is saved with the array that owns it. A view saves only its shape, and refers to its owner.
"""

from __future__ import annotations

import bisect
import functools
import mmap
import pickle
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from ipy_agent.core.introspection import class_attribute
from ipy_agent.undo.variables.savers import SAMPLE, FileSaver, HarmlessSaver, ObjectState, Saver

PIECE_BYTES = 1 << 20
_SAMPLED_ELEMENTS = 1024
_ITEMS_PER_BLOCK = 20  # Reading one block of a frame takes as long as reading this many items.
_STRINGS_PER_ITEM = 20  # pandas checks this many cells for being strings in the time that we read one item.


class BufferSaver(Saver):
    """For objects whose contents are one run of memory. That is copied in pieces, and the changed pieces are kept."""

    def memory(self, state: ObjectState) -> Any:
        """A flat view of the object's memory, or None if it owns none."""
        raise NotImplementedError

    def clone(self, piece: Any) -> Any:
        return piece.copy()

    def raw(self, piece: Any) -> bytes:
        raise NotImplementedError

    def keep(self, state: ObjectState) -> None:
        if state.contents is None and (memory := self.memory(state)) is not None:
            state.contents = dict(enumerate(_pieces(self.clone(memory))))

    def was_written(self, state: ObjectState) -> bool:
        if not state.contents:
            return False
        live = _pieces(self.memory(state))
        if sum(piece.nbytes for piece in live) != sum(piece.nbytes for piece in state.contents.values()):
            raise BufferError("resized")
        changed = {at: piece for at, piece in state.contents.items() if self.raw(piece) != self.raw(live[at])}
        # The pieces are views of one large copy. If few changed, copy those again so that the large one is freed.
        few = 2 * len(changed) < len(live)
        state.contents = {at: self.clone(piece) for at, piece in changed.items()} if few else state.contents
        return bool(changed)

    def finalize(self, state: ObjectState, later: ObjectState | None = None) -> None:
        if later and later.contents:
            state.contents = later.contents | (state.contents or {})

    def keep_like(self, state: ObjectState, other: ObjectState) -> None:
        """Copy the pieces that writing `other` back would overwrite."""
        live = _pieces(self.memory(state)) if other.contents else []
        state.contents = {at: self.clone(live[at]) for at in other.contents or ()}

    def write(self, state: ObjectState) -> None:
        live = _pieces(self.memory(state)) if state.contents else []
        for at, piece in (state.contents or {}).items():
            live[at][...] = piece

    def checksum(self, state: ObjectState, whole: bool) -> int:
        if (memory := self.memory(state)) is None:
            return 0
        checksum = 0
        for piece in _pieces(memory) if whole else self._sample(memory):
            checksum = zlib.crc32(self.raw(piece), checksum)
        return checksum

    def _sample(self, memory: Any) -> list[Any]:
        return [memory[:: len(memory) // _SAMPLED_ELEMENTS | 1], memory[:SAMPLE], memory[-SAMPLE:]]


def _pieces(memory: Any) -> list[Any]:
    if memory.nbytes <= PIECE_BYTES:
        return [memory]
    step = max(PIECE_BYTES * len(memory) // memory.nbytes, 1)
    return [memory[start : start + step] for start in range(0, len(memory), step)]


class ArraySaver(BufferSaver):
    def read(self, state: ObjectState, max_items: int) -> None:
        plain = self._plain(state.obj)
        dtype, base = plain.dtype, state.obj if plain.base is None else owner_of(state.obj, once=True)
        state.restore_data = dtype
        state.scalars = _interned((dtype.str, plain.strides, plain.shape, dtype.names, plain.flags.writeable))
        if base is not state.obj:
            state.referents = (base,)
        elif plain.base is None or self.memory(state) is not None:
            state.size = plain.nbytes
            if dtype.hasobject and dtype.kind != "T":
                _read_cells(state, plain, max_items)

    def _plain(self, array: Any) -> Any:
        """An ordinary ndarray, whatever subclass `array` is of."""
        return array if self.cls is self.base else self.base.view(array, type=self.base)

    def memory(self, state: ObjectState) -> Any:
        plain = self._plain(state.obj)
        if (outside := vars(self.base)["base"].__get__(state.obj)) is not None:
            if owner_of(state.obj, once=True) is not state.obj or not plain.flags.writeable:
                return None
            if type(outside) is mmap.mmap and _is_cut_short(outside):
                return None
        flat = _flat(plain)
        return flat.view("u1") if flat.ndim == 1 and flat.nbytes and not flat.dtype.hasobject else flat

    def raw(self, piece: Any) -> bytes:
        """The bytes to compare: addresses for object cells, and text for StringDType, which stores it elsewhere."""
        return ascii(piece.tolist()).encode() if piece.dtype.kind == "T" else bytes(piece.tobytes())

    def write(self, state: ObjectState) -> None:
        obj, fields = state.obj, vars(self.base)
        _, _, shape, names, writeable = state.scalars
        flags = fields["flags"].__get__(obj)
        with warnings.catch_warnings(action="ignore"):  # numpy warns about setting these, which the step did too.
            if fields["dtype"].__get__(obj) is not state.restore_data:
                fields["dtype"].__set__(obj, state.restore_data)
            if fields["shape"].__get__(obj) != shape:
                fields["shape"].__set__(obj, shape)
            if state.restore_data.names != names:
                state.restore_data.names = names
        if state.contents:
            flags.writeable = True
            super().write(state)
        if flags.writeable != writeable:
            flags.writeable = writeable

    def overwrote(self, state: ObjectState, column: Any) -> bool:
        """Whether the part of the memory that `column` shows has changed."""
        memory, width = self.memory(state), column.itemsize
        if not state.contents or column.ndim != 1 or memory.ndim != 1 or PIECE_BYTES % width or not column.strides[0]:
            return bool(state.contents)
        first, step = (_address(column) - _address(memory)) // width, column.strides[0] // width
        places = range(first, first + len(column) * step, step)[:: 1 if step > 0 else -1]
        live, length = _pieces(memory), PIECE_BYTES // width
        for at, piece in state.contents.items():
            start = at * length
            if inside := places[bisect.bisect_left(places, start) : bisect.bisect_left(places, start + length)]:
                part = slice(inside.start - start, inside.stop - start, inside.step)
                if self.raw(piece.view(column.dtype)[part]) != self.raw(live[at].view(column.dtype)[part]):
                    return True
        return False


@functools.lru_cache(maxsize=16)
def _interned(scalars: tuple[Any, ...]) -> tuple[Any, ...]:
    """Intern the tuple: the thousands of columns of a wide frame have equal ones."""
    return scalars


def owner_of(array: Any, *, once: bool = False) -> Any:
    """The array that owns the memory of this one or, with `once`, its direct base. A non-array is its own owner."""
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
    while ndarray and issubclass(type(array), ndarray):
        base = vars(ndarray)["base"].__get__(array)
        if type(base).__name__ == "DummyArray":  # numpy's `as_strided` puts one between a view and its base.
            base = base.base
        if not issubclass(type(base), ndarray):
            break
        array = base
        if once:
            break
    return array


def _is_cut_short(mapped: mmap.mmap) -> bool:
    """Whether the file is now shorter than its memory map. Reading past its end would kill the process."""
    try:
        return mapped.size() < len(mapped)
    except (OSError, ValueError):
        return mapped.closed


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _flat(array: Any) -> Any:
    """A view in the order of memory, with one dimension unless the memory has gaps."""
    if not array.flags.c_contiguous:
        array = array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return array.reshape(-1) if array.flags.c_contiguous else array.reshape(len(array), -1, *array.shape[2:])


def _object_fields(array: Any) -> Iterator[Any]:
    if array.dtype.kind == "O":
        yield _flat(array)
    for name in array.dtype.names or ():
        yield from _object_fields(array[name])


def _read_cells(state: ObjectState, array: Any, max_items: int) -> None:
    """Make the objects in an object array its referents, or a sample of them. Strings only add to its size."""
    cells: list[Any] = []
    for field in _object_fields(array):
        some = field.flat[:: field.size // SAMPLE | 1].tolist()
        strings = {id(cell): sys.getsizeof(cell) for cell in some if type(cell) is str}
        if strings and field.size <= max_items * _STRINGS_PER_ITEM and _only_strings(field, some):
            state.size += sum(strings.values()) * field.size // len(some)
        elif field.size > max(max_items, SAMPLE):
            cells, state.stride = cells + some, field.size / len(some)
        else:
            cells += field.ravel().tolist()
    state.referents = cells


def _only_strings(field: Any, some: list[Any]) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is None or not all(type(cell) is str or type(cell) is float or cell is None for cell in some):
        return False
    return bool(pandas._libs.lib.is_string_array(field, skipna=True))


class MaskedArraySaver(ArraySaver):
    def __init__(self, cls: type, base: Any) -> None:
        super().__init__(cls, sys.modules["numpy"].ndarray)

    def read(self, state: ObjectState, max_items: int) -> None:
        # Merely printing the array sets its fill value, which would later look like a change.
        if self.cls is sys.modules["numpy.ma"].MaskedArray:
            _ = state.obj.fill_value
        super().read(state, max_items)


class RowSaver(Saver):
    """For one row of a structured array, which is a view of that array."""

    def read(self, state: ObjectState, max_items: int) -> None:
        state.referents = [state.obj.base]


class GeneratorSaver(Saver):
    def read(self, state: ObjectState, max_items: int) -> None:
        state.referents = [self.base.bit_generator.__get__(state.obj)]


class BitGeneratorSaver(Saver):
    def read(self, state: ObjectState, max_items: int) -> None:
        state.restore_data, state.referents = state.obj.state, [state.obj._seed_seq]
        state.scalars = pickle.dumps(state.restore_data)

    def write(self, state: ObjectState) -> None:
        state.obj.state = state.restore_data


class RandomStateSaver(Saver):
    def read(self, state: ObjectState, max_items: int) -> None:
        state.restore_data = self.base.get_state(state.obj, legacy=False)
        state.scalars = pickle.dumps(state.restore_data)

    def write(self, state: ObjectState) -> None:
        self.base.set_state(state.obj, state.restore_data)


class SeedSequenceSaver(HarmlessSaver):
    opaque_name = "a seed sequence"

    def read(self, state: ObjectState, max_items: int) -> None:
        state.scalars = state.obj.n_children_spawned


class CachingSaver(Saver):
    """For objects of pandas, xarray, SciPy and networkx, which fill private caches when they are merely read."""

    ignored = frozenset({"_is_copy"})
    derived = frozenset({"_cache", "_item_cache", "_cacher", "__networkx_cache__"})
    derived |= {"_has_canonical_format", "_has_sorted_indices"}


class XarraySaver(CachingSaver):
    """For xarray's objects."""

    def read(self, state: ObjectState, max_items: int) -> None:
        # Mere reading turns these from None into empty dicts, which would later look like a change.
        for name in ("_attrs", "_encoding"):
            slot = class_attribute(self.cls, name)
            with suppress(AttributeError):
                if type(slot) is MemberDescriptorType and slot.__get__(state.obj) is None:
                    slot.__set__(state.obj, {})


class FrameSaver(CachingSaver):
    """For a DataFrame or a Series. Its state is its axes and its blocks, whose arrays have states of their own.

    Under copy-on-write, pandas copies a block's values before a write if another block over them is alive. Keeping such
    a duplicate block protects the old values without copying them.
    """

    ignored = CachingSaver.ignored | {"_mgr"}

    def read(self, state: ObjectState, max_items: int) -> None:
        manager = object.__getattribute__(state.obj, "_mgr")
        blocks = manager.blocks
        if len(blocks) > max(max_items // _ITEMS_PER_BLOCK, SAMPLE):
            state.stride, blocks = len(blocks) / SAMPLE, blocks[:SAMPLE]
        block_parts = [(type(block), block.values, block.mgr_locs, block.ndim, block.refs) for block in blocks]
        state.restore_data = (type(manager), block_parts, list(manager.axes))
        # pandas replaces a block's view rather than changing it, so only the view's owner needs saving.
        state.items = (*manager.axes, *(owner_of(block.values) for block in blocks))
        places = (block.mgr_locs.as_array.tobytes() for block in blocks if len(manager.axes) > 1)
        state.scalars = (hash(tuple(id(block.values) for block in blocks)), hash(tuple(map(hash, places))))

    def use_copy_on_write(self, state: ObjectState) -> bool:
        """Make pandas copy any column before it writes to it. False if copy-on-write is off."""
        pandas = sys.modules["pandas"]
        if int(pandas.__version__.partition(".")[0]) >= 3 or pandas.options.mode.copy_on_write is True:
            state.contents = list(map(_block, state.restore_data[1]))
        return state.contents is not None

    def finalize(self, state: ObjectState, later: ObjectState | None = None) -> None:
        # Keep duplicate blocks only for memory that the frame no longer uses, so that another frame which shares it
        # cannot overwrite it. A duplicate of a block still in use would make the user's own writes go to a copy.
        blocks = state.obj._mgr.blocks
        live = {id(block.values) for block in blocks}
        gone = [parts for parts in state.restore_data[1] if id(parts[1]) not in live]
        in_use = {_memory_of(block.values) for block in blocks} if gone else set()
        state.contents = [_block(parts) for parts in gone if _memory_of(parts[1]) not in in_use]

    def write(self, state: ObjectState) -> None:
        manager, block_parts, axes = state.restore_data
        blocks = list(map(_block, block_parts))
        by_memory = {_memory_of(block.values): block for block in blocks}
        for live in state.obj._mgr.blocks:
            # When pandas splits a block, the parts get a new list of the blocks that share their memory. Join the two
            # lists, so that views taken since the step stay protected by copy-on-write.
            if (block := by_memory.get(_memory_of(live.values))) and block.refs is not live.refs:
                for sharer in filter(None, (reference() for reference in live.refs.referenced_blocks)):
                    if sharer is not live and hasattr(sharer, "mgr_locs"):
                        block.refs.add_reference(sharer)
                live.refs.add_reference(block)
        object.__setattr__(state.obj, "_mgr", manager.from_blocks(blocks, list(axes)))


def _block(parts: tuple[Any, ...]) -> Any:
    cls, values, places, ndim, refs = parts
    return cls(values, placement=places, ndim=ndim, refs=refs)


def _memory_of(values: Any) -> int:
    return id(owner_of(getattr(values, "_ndarray", values)))


class BackedArraySaver(CachingSaver):
    """For categoricals, dates and the like, which keep an ndarray in a field of a compiled class."""

    def read(self, state: ObjectState, max_items: int) -> None:
        state.items = (state.obj._ndarray, state.obj._dtype)

    def write(self, state: ObjectState) -> None:
        self.base.__init__(state.obj, *state.items)


class ArrowSaver(Saver):
    """For Arrow's arrays and tables. They are immutable, so only their size matters."""

    def read(self, state: ObjectState, max_items: int) -> None:
        state.size = state.obj.get_total_buffer_size()


class TreeSaver(Saver):
    """For a fitted scikit-learn tree. Fitting again replaces it rather than changing it, so only its size matters."""

    def read(self, state: ObjectState, max_items: int) -> None:
        tree = state.obj
        state.size = int(tree.node_count * (64 + 8 * tree.n_outputs * tree.max_n_classes))


class PolarsSaver(Saver):
    """Keeps a clone, which costs nothing: it shares the columns, and polars copies a shared column before a write."""

    ignored = frozenset({"_df", "_s"})

    def read(self, state: ObjectState, max_items: int) -> None:
        state.restore_data = self._clone(state.obj)
        frame = self._frame(state.restore_data)
        dtypes = frame.dtypes
        state.scalars, state.size = (frame.shape, *frame.columns, str(dtypes)), int(frame.estimated_size())
        if objects := [frame.to_series(at) for at, dtype in enumerate(dtypes) if dtype == sys.modules["polars"].Object]:
            state.stride = frame.height / SAMPLE if frame.height * len(objects) > max(max_items, SAMPLE) else 1
            rows = frame.height if state.stride == 1 else SAMPLE
            state.items = tuple(cell for column in objects for cell in column.head(rows).to_list())

    def _clone(self, obj: Any) -> Any:
        clone, field = object.__new__(self.base), self._field
        setattr(clone, field, object.__getattribute__(obj, field).clone())
        return clone

    @property
    def _field(self) -> str:
        return "_s" if self.base.__name__ == "Series" else "_df"

    def _frame(self, clone: Any) -> Any:
        return clone.to_frame() if self._field == "_s" else clone

    def _values(self, clone: Any) -> Any:
        """The frame without its columns of Python objects, since comparing those would run the user's code."""
        frame = self._frame(clone)
        return frame.drop([name for name, dtype in frame.schema.items() if dtype == sys.modules["polars"].Object])

    def was_written(self, state: ObjectState) -> bool:
        return not self._values(state.restore_data).equals(self._values(self._clone(state.obj)))

    def write(self, state: ObjectState) -> None:
        object.__setattr__(state.obj, self._field, getattr(state.restore_data, self._field).clone())

    def checksum(self, state: ObjectState, whole: bool) -> int:
        frame = self._values(state.restore_data)
        if not frame.width or not frame.height:
            return 0
        if not whole:
            frame = frame[list(range(0, frame.height, frame.height // SAMPLE | 1))]
        # Hashes take 8 bytes a row, and so are made a slice at a time.
        hashes = (part.hash_rows().to_frame("row").with_row_index().hash_rows() for part in frame.iter_slices(200_000))
        return hash(tuple(part.sum() for part in hashes))

    def checksum_cost(self, state: ObjectState) -> int:
        """The time that a whole checksum takes, as the bytes of an array that would take as long."""
        rows, columns = self._frame(state.restore_data).shape
        return int(max(state.size, rows * (columns + 1) * 30))


class TensorSaver(Saver):
    def read(self, state: ObjectState, max_items: int) -> None:
        torch = sys.modules["torch"]
        with torch._C.DisableTorchFunction():  # A subclass may override anything.
            tensor = state.obj
            alias = self.base.detach(tensor)
            is_leaf, learns = (getattr(self.base, name).__get__(tensor) for name in ("is_leaf", "requires_grad"))
            grad = self.base.grad.__get__(tensor) if is_leaf else None
            state.items, state.restore_data = (grad,), (alias, None if grad is None else self.base.detach(grad))
            state.scalars = (learns, is_leaf, tuple(alias.shape), str(alias.dtype), str(alias.device))
            if alias.layout is torch.strided and not alias.is_meta and not alias.is_nested:
                state.referents = [alias.untyped_storage()]
                state.scalars += (alias.data_ptr(), alias.stride())
            else:
                state.scalars += (alias._version,)
                if alias.is_sparse:
                    state.size = alias._indices().nbytes + alias._values().nbytes

    def write(self, state: ObjectState) -> None:
        (learns, is_leaf, *_), (alias, grad_alias), (grad,) = state.scalars, state.restore_data, state.items
        if not state.referents:
            raise TypeError("only dense tensors are saved")
        with sys.modules["torch"]._C.DisableTorchFunction():
            if is_leaf and not self.base.is_leaf.__get__(state.obj):
                self.base.detach_(state.obj)
            self.base.data.__set__(state.obj, alias)
            if is_leaf:
                self.base.requires_grad.__set__(state.obj, learns)
                self.base.grad.__set__(state.obj, None)
                if grad is not None:
                    self.base.data.__set__(grad, grad_alias)  # torch refuses a gradient of another type or device.
                    self.base.grad.__set__(state.obj, grad)
            elif self.base.is_leaf.__get__(state.obj):
                raise TypeError("a tensor cannot be put back into its autograd graph")


class StorageSaver(BufferSaver):
    """For the memory of tensors, on any device."""

    has_attributes = False

    def read(self, state: ObjectState, max_items: int) -> None:
        state.size = state.scalars = state.obj.nbytes()

    def memory(self, state: ObjectState) -> Any:
        torch = sys.modules["torch"]
        return torch.empty(0, dtype=torch.uint8, device=state.obj.device).set_(state.obj)

    def clone(self, piece: Any) -> Any:
        return piece.clone()

    def raw(self, piece: Any) -> bytes:
        # Copied, since `.numpy()` would make the storage unresizable.
        return bytes(piece.to("cpu", copy=True).numpy().tobytes())


def sharing_memory(states: dict[int, ObjectState], ids: set[int]) -> set[int]:
    """The ids of the arrays and tensors that share memory with one of `ids`, as after `torch.from_numpy`."""
    tensors = {
        key: (state.obj.data_ptr(), state.size)
        for key, state in states.items()
        if isinstance(state.saver, StorageSaver)
    }
    if not tensors:
        return set()
    arrays = {
        key: (_address(memory), memory.nbytes)
        for key, state in states.items()
        if isinstance(state.saver, ArraySaver) and (memory := state.saver.memory(state)) is not None
    }
    found: set[int] = set()
    for array, (start, length) in arrays.items():
        for tensor, (other_start, other_length) in tensors.items():
            if (array in ids or tensor in ids) and start < other_start + other_length and other_start < start + length:
                found |= {array, tensor}
    return found


class TorchGeneratorSaver(Saver):
    def read(self, state: ObjectState, max_items: int) -> None:
        state.restore_data = state.obj.get_state()
        state.scalars = bytes(state.restore_data.tolist())

    def write(self, state: ObjectState) -> None:
        state.obj.set_state(state.restore_data)


# Classes are named by their top package, since libraries move them between modules.
BY_NAME: dict[str, type[Saver]] = {
    "numpy.ndarray": ArraySaver,
    "numpy.MaskedArray": MaskedArraySaver,
    "numpy.void": RowSaver,
    "numpy.Generator": GeneratorSaver,
    "numpy.BitGenerator": BitGeneratorSaver,
    "numpy.RandomState": RandomStateSaver,
    "numpy.SeedSequence": SeedSequenceSaver,
    "scipy._cs_matrix": CachingSaver,
    "networkx.Graph": CachingSaver,
    "pandas.NDFrame": FrameSaver,
    "pandas.NDArrayBacked": BackedArraySaver,
    "polars.DataFrame": PolarsSaver,
    "polars.Series": PolarsSaver,
    "sklearn.Tree": TreeSaver,
    "torch.Tensor": TensorSaver,
    "torch.UntypedStorage": StorageSaver,
    "torch.Generator": TorchGeneratorSaver,
    **dict.fromkeys(("pyarrow.Array", "pyarrow.ChunkedArray", "pyarrow.Table", "pyarrow.RecordBatch"), ArrowSaver),
    **dict.fromkeys(("logging.Logger", "_thread.lock", "_thread.RLock", "IPython.InteractiveShell"), HarmlessSaver),
    "_io._IOBase": FileSaver,
}
