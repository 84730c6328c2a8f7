"""pandas, polars and Arrow. A frame's state is how it is put together; its columns are arrays with their own."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ipy_agent.undo.variables.state import SAMPLE, Part, State

_ACCESSORS = ("str", "dt", "cat", "plot", "sparse", "list", "struct")


def _copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    return int(pandas.__version__.partition(".")[0]) >= 3 or pandas.options.mode.copy_on_write is True


def _twin(block: Any) -> Any:
    """While a twin lives, copy-on-write takes the block's values to be shared."""
    return type(block)(block.values, placement=block.mgr_locs, ndim=block.ndim, refs=block.refs)


class WithCaches(Part):
    caches = frozenset({"_cache", "_item_cache", "_cacher", "_is_copy", *_ACCESSORS})


class Frame(WithCaches):
    """A DataFrame or a Series."""

    def read(self, state: State, most: int) -> None:
        manager = object.__getattribute__(state.obj, "_mgr")
        blocks = [_twin(block) for block in manager.blocks]
        state.payload = (type(manager), blocks, list(manager.axes))
        state.items = (*manager.axes, *(block.values for block in blocks))
        if len(manager.axes) > 1:
            state.facts = tuple(block.mgr_locs.as_array.tobytes() for block in blocks)

    def write(self, state: State) -> None:
        manager, blocks, axes = state.payload
        object.__setattr__(state.obj, "_mgr", manager.from_blocks([_twin(block) for block in blocks], list(axes)))

    def shielded(self, state: State) -> Sequence[Any]:
        return state.items if _copies_on_write() else ()


class BackedArray(WithCaches):
    """Categoricals, dates and the like, which keep an ndarray in a field of a compiled class."""

    def read(self, state: State, most: int) -> None:
        state.items = (state.obj._ndarray, state.obj._dtype)

    def write(self, state: State) -> None:
        sys.modules["pandas._libs.arrays"].NDArrayBacked.__init__(state.obj, *state.items)


class Arrow(Part):
    """Immutable, so only its size matters."""

    def read(self, state: State, most: int) -> None:
        state.size = state.obj.get_total_buffer_size()


class Polars(Part):
    """A clone shares the columns, and polars copies a shared column before it writes to it."""

    def __init__(self, name: str, field: str) -> None:
        self.name, self.field = name, field

    def read(self, state: State, most: int) -> None:
        polars = sys.modules["polars"]
        clone = object.__new__(getattr(polars, self.name))
        setattr(clone, self.field, object.__getattribute__(state.obj, self.field).clone())
        frame = clone.to_frame() if self.name == "Series" else clone
        state.payload = getattr(clone, self.field)
        state.facts = (frame.shape, str(frame.schema))
        state.size = int(frame.estimated_size())
        # Comparing a column of Python objects would run their code.
        objects = [name for name, dtype in frame.schema.items() if dtype == polars.Object]
        state.data, state.copied = frame.drop(objects) if objects else frame, True
        state.length = frame.height * len(objects)
        state.sampled = state.length > max(most, SAMPLE)
        rows = frame.head(SAMPLE) if state.sampled else frame
        state.items = tuple(cell for name in objects for cell in rows[name].to_list())

    def write(self, state: State) -> None:
        object.__setattr__(state.obj, self.field, state.payload.clone())

    def same_data(self, old: State, now: State) -> bool:
        return bool(old.data.equals(now.data))

    def digest(self, state: State, whole: bool) -> int:
        frame = state.data
        if not frame.width or not frame.height:
            return 0
        rows = frame if whole else frame.gather_every(frame.height // SAMPLE | 1)
        return int(rows.hash_rows().to_frame("row").with_row_index().hash_rows().sum())
