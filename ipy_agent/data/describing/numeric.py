"""Arrays, tensors, sparse matrices and xarray's labelled arrays."""

import math
import sys
from collections.abc import Iterator
from typing import Any

from ipy_agent.core.static import attributes
from ipy_agent.core.text import count
from ipy_agent.data import arrays
from ipy_agent.data.describing.preview import fields, fitting, named, preview, type_counts
from ipy_agent.data.dtypes import dtype_name
from ipy_agent.data.kinds import Kind, type_of
from ipy_agent.data.scalars import cut, label, listed

_SCANNED = 10_000_000  # items; of more, only a sample
_SAMPLED = 100_000
_SAMPLED_ON_DISK = 1_000
_PRINTED = 60


def array(value: object, values: bool) -> Iterator[str]:
    data, mask = arrays.plain_array(value), arrays.mask_of(value)
    limit = _SAMPLED_ON_DISK if arrays.is_on_disk(value) else _SCANNED
    if figures := _figures(data, values, limit, mask):
        yield figures
    if values and data.size:
        yield _corner(data, mask)


def _figures(data: Any, values: bool, limit: int = _SCANNED, mask: Any = None, total: int = 0) -> str:
    """`total` is the size of the whole, where `data` is already a sample of it."""
    numpy = sys.modules["numpy"]
    if data.dtype.kind == "O":
        return f"Holds {type_counts(data.flat[:1000])}" if data.size else ""
    if data.dtype.kind not in "biufmM" or not data.size:
        return ""
    total = total or data.size
    if data.size > limit:
        spread = slice(None, None, data.size // min(limit, _SAMPLED) | 1)
        data, mask = data.flat[spread], None if mask is None else mask.flat[spread]
    scope = f"In a sample of {data.size:,}: " if data.size < total else ""
    remarks = []
    with numpy.errstate(all="ignore"):
        if mask is not None:
            remarks.append(f"{int(mask.sum()):,} masked")
            data = data[~mask]
        if data.dtype.kind in "fmM":
            missing, is_finite = int(numpy.isnan(data).sum()), numpy.isfinite(data)
            infinite = data.size - int(is_finite.sum()) - missing
            remarks += [f"{missing:,} missing"] + [f"{infinite:,} infinite"] * bool(infinite and values)
            data = data[is_finite] if missing or infinite else data
        if values and data.size:
            remarks.append(_range(data))
    return scope + ", ".join(remarks) if remarks else ""


def _range(data: Any) -> str:
    if data.dtype.kind == "b":
        return f"{int(data.sum()):,} true"
    if data.dtype.kind in "mM":
        return f"{data.min()} to {data.max()}"
    digits = ".7g" if data.dtype.kind == "f" else ""
    return f"{data.min():{digits}} to {data.max():{digits}}, mean {data.mean(dtype=float):.7g}"


def _corner(data: Any, mask: Any = None) -> str:
    """The first few along each axis. numpy's own printing would use the user's formatters and the items' `repr`."""
    part = _corner_of(data.shape)
    items = data[part].astype(str) if data.dtype.kind in "mM" else data[part]
    if mask is not None and not data.dtype.names:
        items = sys.modules["numpy"].where(mask[part], None, items.astype(object))
    title = "Values" if items.size == data.size else f"First values, shape {items.shape}"
    return f"{title}: {cut(_nested(items.tolist(), data.ndim), 2_500)}"


def _corner_of(shape: tuple[int, ...]) -> tuple[Any, ...]:
    if math.prod(shape) <= _PRINTED:
        return (...,)
    lengths = [20] if len(shape) == 1 else [*[1] * (len(shape) - 2), 5, 8]
    return tuple(map(slice, lengths))


def _nested(items: Any, depth: int) -> str:
    if depth:
        return "[" + (",\n " if depth > 1 else ", ").join(_nested(item, depth - 1) for item in items) + "]"
    return f"{items:.7g}" if type(items) is float else preview(items, True, 60)


def tensor(value: object, values: bool) -> Iterator[str]:
    yield f"requires_grad={arrays.tensor_property(value, 'requires_grad')}, {arrays.tensor_property(value, 'layout')}"
    data = arrays.plain_tensor(value)
    if data is None or not data.numel() or "numpy" not in sys.modules:
        return
    sample = data
    while sample.numel() > 10 * _SAMPLED:  # Thinned where it is, so that little is copied from a device.
        axis = max(range(sample.ndim), key=lambda axis: sample.shape[axis])
        sample = sample[(*[slice(None)] * axis, slice(None, None, 3))]
    if figures := _figures(_to_numpy(sample), values, total=data.numel()):
        yield figures
    if values:
        corner = _to_numpy(data[_corner_of(tuple(data.shape))])
        title = "Values" if corner.size == data.numel() else f"First values, shape {corner.shape}"
        yield f"{title}: {_nested(corner.tolist(), corner.ndim)}"


def _to_numpy(tensor: Any) -> Any:
    is_narrow = tensor.is_floating_point() and tensor.dtype.itemsize < 4  # numpy has no bfloat16 or float8.
    return (tensor.float() if is_narrow else tensor).numpy(force=True)


def sparse(value: object, values: bool) -> Iterator[str]:
    matrix = arrays.plain_sparse(value)
    if matrix.format == "lil":  # Counting its entries takes a step for each row.
        return
    share = 100 * matrix.nnz / max(math.prod(matrix.shape), 1)
    yield f"{count(matrix.nnz, 'stored value')} ({share:.3g}% of its cells)"
    if matrix.format in ("csr", "csc", "coo", "bsr") and (figures := _figures(matrix.data, values)):
        yield f"Of those: {figures}"


def xarray(value: object, values: bool) -> Iterator[str]:
    stored, variables = attributes(value), arrays.xarray_variables(value)
    coordinates = set(map(label, stored["_coord_names" if "_variables" in stored else "_coords"]))
    limit = _SCANNED // max(len(variables), 1)
    for title, wanted in (("Data", False), ("Coordinates", True)):
        chosen = [(label(name), item) for name, item in variables.items() if (label(name) in coordinates) is wanted]
        if chosen:
            yield f"{title}:"
            yield from fitting((_variable(name, item, values, limit) for name, item in chosen), len(chosen), 2_000)
    own = variables.get("")
    if values and own is not None and (data := arrays.loaded_data(own)) is not None and data.size:
        yield _corner(data)
    metadata = (stored if own is None else attributes(own))["_attrs"] or {}
    yield from fields("Attributes", metadata, values, 1_000)


def _variable(name: str, variable: Any, values: bool, limit: int) -> str:
    remarks = [f"  {name or 'values'} ({listed(list(map(label, variable.dims)), 200)}): {dtype_name(variable.dtype)}"]
    stored = attributes(variable)
    if (data := arrays.loaded_data(variable)) is not None:
        remarks.append(_figures(data, values, limit))
    elif type_of(index := attributes(stored["_data"]).get("array", ())).kind is Kind.SERIES:
        if values and len(index):
            remarks.append(f"{preview(index[0], values, 40)} … {preview(index[-1], values, 40)}")
    else:
        remarks.append("not loaded: select and reduce it before any .values, .load() or .compute()")
    if values and (units := (stored["_attrs"] or {}).get("units")) is not None:
        remarks.append(f"units {named('units', units, values)}")
    return "; ".join(filter(None, remarks))
