"""Savers for numpy, pandas, polars, Arrow and torch. Memory belongs to the array that owns it, not to its views."""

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
from ipy_agent.undo.variables.savers import SAMPLE, File, Fixture, Saver, State

PIECE_BYTES = 1 << 20
_SAMPLED_ELEMENTS = 1024
_ITEMS_PER_BLOCK = 20  # Reading a block of a frame takes as long as so many items.
_STRINGS_PER_ITEM = 20  # pandas confirms that an array holds only strings so much quicker than we read items


class Buffered(Saver):
    """Its bulk contents are one run of memory, of which only the pieces that changed are kept."""

    def memory(self, state: State) -> Any:
        """A view with one dimension, or None if the object owns no memory."""
        raise NotImplementedError

    def clone(self, piece: Any) -> Any:
        return piece.copy()

    def raw(self, piece: Any) -> bytes:
        raise NotImplementedError

    def keep(self, state: State) -> None:
        if state.kept is None and (memory := self.memory(state)) is not None:
            state.kept = dict(enumerate(_pieces(self.clone(memory))))

    def was_written(self, state: State) -> bool:
        if not state.kept:
            return False
        live = _pieces(self.memory(state))
        if sum(piece.nbytes for piece in live) != sum(piece.nbytes for piece in state.kept.values()):
            raise BufferError("resized")
        changed = {at: piece for at, piece in state.kept.items() if self.raw(piece) != self.raw(live[at])}
        # The pieces are views of one copy, which the memory of a few should not keep alive.
        few = 2 * len(changed) < len(live)
        state.kept = {at: self.clone(piece) for at, piece in changed.items()} if few else state.kept
        return bool(changed)

    def settle(self, state: State, later: State | None = None) -> None:
        if later and later.kept:
            state.kept = later.kept | (state.kept or {})

    def keep_like(self, state: State, other: State) -> None:
        """Copy the pieces that writing `other` back would overwrite."""
        live = _pieces(self.memory(state)) if other.kept else []
        state.kept = {at: self.clone(live[at]) for at in other.kept or ()}

    def write(self, state: State) -> None:
        live = _pieces(self.memory(state)) if state.kept else []
        for at, piece in (state.kept or {}).items():
            live[at][...] = piece

    def checksum(self, state: State, whole: bool) -> int:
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


class Array(Buffered):
    def read(self, state: State, most: int) -> None:
        plain = self._plain(state.obj)
        dtype, base = plain.dtype, state.obj if plain.base is None else owner_of(state.obj, once=True)
        state.extra = dtype
        state.facts = _shared((dtype.str, plain.strides, plain.shape, dtype.names, plain.flags.writeable))
        if base is not state.obj:
            state.leads_to = (base,)
        elif plain.base is None or self.memory(state) is not None:
            state.size = plain.nbytes
            if dtype.hasobject and dtype.kind != "T":
                _read_cells(state, plain, most)

    def _plain(self, array: Any) -> Any:
        """An ordinary ndarray, whatever subclass `array` is of."""
        return array if self.cls is self.base else self.base.view(array, type=self.base)

    def memory(self, state: State) -> Any:
        plain = self._plain(state.obj)
        if (outside := vars(self.base)["base"].__get__(state.obj)) is not None:
            if owner_of(state.obj, once=True) is not state.obj or not plain.flags.writeable:
                return None
            if type(outside) is mmap.mmap and _is_cut_short(outside):
                return None
        flat = _flat(plain)
        return flat.view("u1") if flat.ndim == 1 and flat.nbytes and not flat.dtype.hasobject else flat

    def raw(self, piece: Any) -> bytes:
        """For objects these are their addresses. Variable-width strings live outside the array."""
        return ascii(piece.tolist()).encode() if piece.dtype.kind == "T" else bytes(piece.tobytes())

    def write(self, state: State) -> None:
        obj, fields = state.obj, vars(self.base)
        _, _, shape, names, writeable = state.facts
        flags = fields["flags"].__get__(obj)
        with warnings.catch_warnings(action="ignore"):  # numpy discourages the very assignments that we take back
            if fields["dtype"].__get__(obj) is not state.extra:
                fields["dtype"].__set__(obj, state.extra)
            if fields["shape"].__get__(obj) != shape:
                fields["shape"].__set__(obj, shape)
            if state.extra.names != names:
                state.extra.names = names
        if state.kept:
            flags.writeable = True
            super().write(state)
        if flags.writeable != writeable:
            flags.writeable = writeable

    def overwrote(self, state: State, column: Any) -> bool:
        """Whether the part of the memory that `column` shows has changed."""
        memory, width = self.memory(state), column.itemsize
        if not state.kept or column.ndim != 1 or memory.ndim != 1 or PIECE_BYTES % width or not column.strides[0]:
            return bool(state.kept)
        first, step = (_address(column) - _address(memory)) // width, column.strides[0] // width
        places = range(first, first + len(column) * step, step)[:: 1 if step > 0 else -1]
        live, length = _pieces(memory), PIECE_BYTES // width
        for at, piece in state.kept.items():
            start = at * length
            if inside := places[bisect.bisect_left(places, start) : bisect.bisect_left(places, start + length)]:
                part = slice(inside.start - start, inside.stop - start, inside.step)
                if self.raw(piece.view(column.dtype)[part]) != self.raw(live[at].view(column.dtype)[part]):
                    return True
        return False


@functools.lru_cache(maxsize=16)
def _shared(facts: tuple[Any, ...]) -> tuple[Any, ...]:
    """The thousands of columns of a wide frame have equal facts, and need only one copy."""
    return facts


def owner_of(array: Any, *, once: bool = False) -> Any:
    """The array whose memory this one shows. Anything but an array is its own owner."""
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
    while ndarray and issubclass(type(array), ndarray):
        base = vars(ndarray)["base"].__get__(array)
        if type(base).__name__ == "DummyArray":  # from stride tricks
            base = base.base
        if not issubclass(type(base), ndarray):
            break
        array = base
        if once:
            break
    return array


def _is_cut_short(mapped: mmap.mmap) -> bool:
    """Reading past the end of a mapped file kills the process."""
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


def _read_cells(state: State, array: Any, most: int) -> None:
    cells: list[Any] = []
    for field in _object_fields(array):
        some = field.flat[:: field.size // SAMPLE | 1].tolist()
        strings = {id(cell): sys.getsizeof(cell) for cell in some if type(cell) is str}
        if strings and field.size <= most * _STRINGS_PER_ITEM and _only_strings(field, some):
            state.size += sum(strings.values()) * field.size // len(some)
        elif field.size > max(most, SAMPLE):
            cells, state.stride = cells + some, field.size / len(some)
        else:
            cells += field.ravel().tolist()
    state.leads_to = cells


def _only_strings(field: Any, some: list[Any]) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is None or not all(type(cell) is str or type(cell) is float or cell is None for cell in some):
        return False
    return bool(pandas._libs.lib.is_string_array(field, skipna=True))


class MaskedArray(Array):
    def __init__(self, cls: type, base: Any) -> None:
        super().__init__(cls, sys.modules["numpy"].ndarray)

    def read(self, state: State, most: int) -> None:
        # Merely printing the array sets its fill value, which would later look like a change.
        if self.cls is sys.modules["numpy.ma"].MaskedArray:
            _ = state.obj.fill_value
        super().read(state, most)


class Row(Saver):
    """One row of a structured array, which is a view."""

    def read(self, state: State, most: int) -> None:
        state.leads_to = [state.obj.base]


class Generator(Saver):
    def read(self, state: State, most: int) -> None:
        state.leads_to = [self.base.bit_generator.__get__(state.obj)]


class BitGenerator(Saver):
    def read(self, state: State, most: int) -> None:
        state.extra, state.leads_to = state.obj.state, [state.obj._seed_seq]
        state.facts = pickle.dumps(state.extra)

    def write(self, state: State) -> None:
        state.obj.state = state.extra


class RandomState(Saver):
    def read(self, state: State, most: int) -> None:
        state.extra = self.base.get_state(state.obj, legacy=False)
        state.facts = pickle.dumps(state.extra)

    def write(self, state: State) -> None:
        self.base.set_state(state.obj, state.extra)


class SeedSequence(Fixture):
    noun = "a seed sequence"

    def read(self, state: State, most: int) -> None:
        state.facts = state.obj.n_children_spawned


class WithCaches(Saver):
    """Of pandas, xarray, SciPy or networkx."""

    ignored = frozenset({"_is_copy"})
    derived = frozenset({"_cache", "_item_cache", "_cacher", "__networkx_cache__"})
    derived |= {"_has_canonical_format", "_has_sorted_indices"}


class Labelled(WithCaches):
    """Of xarray."""

    def read(self, state: State, most: int) -> None:
        # Mere reading turns these from None into empty dicts, which would later look like a change.
        for name in ("_attrs", "_encoding"):
            slot = class_attribute(self.cls, name)
            with suppress(AttributeError):
                if type(slot) is MemberDescriptorType and slot.__get__(state.obj) is None:
                    slot.__set__(state.obj, {})


class Frame(WithCaches):
    """A DataFrame or a Series. Its state is how it is put together, and its columns are arrays with their own.

    Copy-on-write takes a block's values to be shared while a *twin* of the block lives.
    """

    ignored = WithCaches.ignored | {"_mgr"}

    def read(self, state: State, most: int) -> None:
        manager = object.__getattribute__(state.obj, "_mgr")
        blocks = manager.blocks
        if len(blocks) > max(most // _ITEMS_PER_BLOCK, SAMPLE):
            state.stride, blocks = len(blocks) / SAMPLE, blocks[:SAMPLE]
        plans = [(type(block), block.values, block.mgr_locs, block.ndim, block.refs) for block in blocks]
        state.extra = (type(manager), plans, list(manager.axes))
        # A block's view of its memory is pandas' own, and is replaced rather than changed.
        state.items = (*manager.axes, *(owner_of(block.values) for block in blocks))
        places = (block.mgr_locs.as_array.tobytes() for block in blocks if len(manager.axes) > 1)
        state.facts = (hash(tuple(id(block.values) for block in blocks)), hash(tuple(map(hash, places))))

    def shield(self, state: State) -> bool:
        """Have pandas copy whatever it writes to, if it does that."""
        pandas = sys.modules["pandas"]
        if int(pandas.__version__.partition(".")[0]) >= 3 or pandas.options.mode.copy_on_write is True:
            state.kept = list(map(_block, state.extra[1]))
        return state.kept is not None

    def settle(self, state: State, later: State | None = None) -> None:
        # A twin of what the frame still uses would change where the user's own writes go.
        # Without a twin of the rest, another frame that shares it would write to what we keep.
        blocks = state.obj._mgr.blocks
        live = {id(block.values) for block in blocks}
        gone = [plan for plan in state.extra[1] if id(plan[1]) not in live]
        in_use = {_memory_of(block.values) for block in blocks} if gone else set()
        state.kept = [_block(plan) for plan in gone if _memory_of(plan[1]) not in in_use]

    def write(self, state: State) -> None:
        manager, plans, axes = state.extra
        blocks = list(map(_block, plans))
        by_memory = {_memory_of(block.values): block for block in blocks}
        for live in state.obj._mgr.blocks:
            # Splitting a block starts a new list of who shares it, and views may have been taken since.
            if (block := by_memory.get(_memory_of(live.values))) and block.refs is not live.refs:
                for sharer in filter(None, (reference() for reference in live.refs.referenced_blocks)):
                    if sharer is not live and hasattr(sharer, "mgr_locs"):
                        block.refs.add_reference(sharer)
                live.refs.add_reference(block)
        object.__setattr__(state.obj, "_mgr", manager.from_blocks(blocks, list(axes)))


def _block(plan: tuple[Any, ...]) -> Any:
    cls, values, places, ndim, refs = plan
    return cls(values, placement=places, ndim=ndim, refs=refs)


def _memory_of(values: Any) -> int:
    return id(owner_of(getattr(values, "_ndarray", values)))


class BackedArray(WithCaches):
    """Categoricals, dates and the like, which keep an ndarray in a field of a compiled class."""

    def read(self, state: State, most: int) -> None:
        state.items = (state.obj._ndarray, state.obj._dtype)

    def write(self, state: State) -> None:
        self.base.__init__(state.obj, *state.items)


class Arrow(Saver):
    """Immutable, so only its size matters."""

    def read(self, state: State, most: int) -> None:
        state.size = state.obj.get_total_buffer_size()


class Tree(Saver):
    """A fitted scikit-learn tree, which fitting again replaces rather than changes."""

    def read(self, state: State, most: int) -> None:
        tree = state.obj
        state.size = int(tree.node_count * (64 + 8 * tree.n_outputs * tree.max_n_classes))


class Polars(Saver):
    """A clone shares the columns, and polars copies a shared column before it writes to it."""

    ignored = frozenset({"_df", "_s"})

    def read(self, state: State, most: int) -> None:
        state.extra = self._clone(state.obj)
        frame = self._frame(state.extra)
        dtypes = frame.dtypes
        state.facts, state.size = (frame.shape, *frame.columns, str(dtypes)), int(frame.estimated_size())
        if objects := [frame.to_series(at) for at, dtype in enumerate(dtypes) if dtype == sys.modules["polars"].Object]:
            state.stride = frame.height / SAMPLE if frame.height * len(objects) > max(most, SAMPLE) else 1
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
        """Comparing a column of Python objects would run their code."""
        frame = self._frame(clone)
        return frame.drop([name for name, dtype in frame.schema.items() if dtype == sys.modules["polars"].Object])

    def was_written(self, state: State) -> bool:
        return not self._values(state.extra).equals(self._values(self._clone(state.obj)))

    def write(self, state: State) -> None:
        object.__setattr__(state.obj, self._field, getattr(state.extra, self._field).clone())

    def checksum(self, state: State, whole: bool) -> int:
        frame = self._values(state.extra)
        if not frame.width or not frame.height:
            return 0
        if not whole:
            frame = frame[list(range(0, frame.height, frame.height // SAMPLE | 1))]
        # Hashes take 8 bytes a row, and so are made a slice at a time.
        hashes = (part.hash_rows().to_frame("row").with_row_index().hash_rows() for part in frame.iter_slices(200_000))
        return hash(tuple(part.sum() for part in hashes))

    def effort(self, state: State) -> int:
        """Hashing a cell takes as long as a checksum of so many bytes."""
        rows, columns = self._frame(state.extra).shape
        return int(max(state.size, rows * (columns + 1) * 30))


class Tensor(Saver):
    def read(self, state: State, most: int) -> None:
        torch = sys.modules["torch"]
        with torch._C.DisableTorchFunction():  # A subclass may override anything.
            tensor = state.obj
            alias = self.base.detach(tensor)
            is_leaf, learns = (getattr(self.base, name).__get__(tensor) for name in ("is_leaf", "requires_grad"))
            grad = self.base.grad.__get__(tensor) if is_leaf else None
            state.items, state.extra = (grad,), (alias, None if grad is None else self.base.detach(grad))
            state.facts = (learns, is_leaf, tuple(alias.shape), str(alias.dtype), str(alias.device))
            if alias.layout is torch.strided and not alias.is_meta and not alias.is_nested:
                state.leads_to = [alias.untyped_storage()]
                state.facts += (alias.data_ptr(), alias.stride())
            else:
                state.facts += (alias._version,)
                if alias.is_sparse:
                    state.size = alias._indices().nbytes + alias._values().nbytes

    def write(self, state: State) -> None:
        (learns, is_leaf, *_), (alias, grad_alias), (grad,) = state.facts, state.extra, state.items
        if not state.leads_to:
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


class Storage(Buffered):
    """The memory of tensors, on any device."""

    has_attributes = False

    def read(self, state: State, most: int) -> None:
        state.size = state.facts = state.obj.nbytes()

    def memory(self, state: State) -> Any:
        torch = sys.modules["torch"]
        return torch.empty(0, dtype=torch.uint8, device=state.obj.device).set_(state.obj)

    def clone(self, piece: Any) -> Any:
        return piece.clone()

    def raw(self, piece: Any) -> bytes:
        return bytes(piece.to("cpu", copy=True).numpy().tobytes())  # `numpy` would pin the user's own storage.


def sharing_memory(states: dict[int, State], keys: set[int]) -> set[int]:
    """The keys of arrays and tensors over the same memory as one of `keys`. Neither refers visibly to the other."""
    tensors = {
        key: (state.obj.data_ptr(), state.size) for key, state in states.items() if isinstance(state.saver, Storage)
    }
    if not tensors:
        return set()
    arrays = {
        key: (_address(memory), memory.nbytes)
        for key, state in states.items()
        if isinstance(state.saver, Array) and (memory := state.saver.memory(state)) is not None
    }
    found: set[int] = set()
    for array, (start, length) in arrays.items():
        for tensor, (other_start, other_length) in tensors.items():
            if (
                (array in keys or tensor in keys)
                and start < other_start + other_length
                and other_start < start + length
            ):
                found |= {array, tensor}
    return found


class TorchGenerator(Saver):
    def read(self, state: State, most: int) -> None:
        state.extra = state.obj.get_state()
        state.facts = bytes(state.extra.tolist())

    def write(self, state: State) -> None:
        state.obj.set_state(state.extra)


# Classes are named by their top package, since libraries move them between modules.
BY_NAME: dict[str, type[Saver]] = {
    "numpy.ndarray": Array,
    "numpy.MaskedArray": MaskedArray,
    "numpy.void": Row,
    "numpy.Generator": Generator,
    "numpy.BitGenerator": BitGenerator,
    "numpy.RandomState": RandomState,
    "numpy.SeedSequence": SeedSequence,
    "scipy._cs_matrix": WithCaches,
    "networkx.Graph": WithCaches,
    "pandas.NDFrame": Frame,
    "pandas.NDArrayBacked": BackedArray,
    "polars.DataFrame": Polars,
    "polars.Series": Polars,
    "sklearn.Tree": Tree,
    "torch.Tensor": Tensor,
    "torch.UntypedStorage": Storage,
    "torch.Generator": TorchGenerator,
    **dict.fromkeys(("pyarrow.Array", "pyarrow.ChunkedArray", "pyarrow.Table", "pyarrow.RecordBatch"), Arrow),
    **dict.fromkeys(("logging.Logger", "_thread.lock", "_thread.RLock", "IPython.InteractiveShell"), Fixture),
    "_io._IOBase": File,
}
