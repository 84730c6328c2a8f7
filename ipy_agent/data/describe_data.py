"""Descriptions of data for `inspect_variable`: tables, arrays, lazy queries and models."""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from types import FrameType, FunctionType
from typing import Any

from ipy_agent.core.introspection import ABSENT, attributes, class_attribute, instance_dict, public_attributes
from ipy_agent.core.text import count
from ipy_agent.data.describe_databases import DUCKDB_ADVICE, describe_database
from ipy_agent.data.describe_python import (
    TYPES_ONLY,
    Describer,
    field_lines,
    is_enum,
    lines_within,
    preview,
    preview_named,
    type_counts,
)
from ipy_agent.data.labels import EVERYTHING, Sharing
from ipy_agent.data.objects import (
    STEP_LISTS,
    Kind,
    cut,
    is_fitted,
    is_on_disk,
    label,
    listed,
    loaded_data,
    mask_of,
    plain_array,
    plain_tensor,
    scalar_text,
    steps,
    tensor_property,
    type_of,
    windows,
    without_subclass,
    xarray_variables,
)
from ipy_agent.data.summary import summarize
from ipy_agent.data.tables import (
    Column,
    PandasColumn,
    PandasTable,
    Schema,
    Table,
    array_dtype,
    dtype_name,
    known_schema,
    spark_schema,
    table_of,
)
from ipy_agent.safety.secret_names import is_secret, is_secret_name

# Tables and series

_DETAILED_COLUMNS, _COUNTED_COLUMNS = 40, 20_000
_SCANNED_CELLS = 50_000_000  # the most cells of a table that its library counts and compares
_READ_CELLS = 400_000  # the most cells of a table that are read as Python objects
_READ_ROWS = 100_000
_SHOWN_COLUMNS = 14


def _table(value: object, sharing: Sharing) -> Iterator[str]:
    table = table_of(value)
    is_series = type_of(value).kind is Kind.SERIES
    index = table.index if isinstance(table, PandasTable) and type_of(value).known_as != "Index" else None
    if index is not None:
        yield _index(index, sharing)
    schema = table.schema(_COUNTED_COLUMNS)
    share = max(min(table.width, _DETAILED_COLUMNS), 1)
    scanned = windows(table.rows, _SCANNED_CELLS // share)
    read = windows(table.rows, min(_READ_CELLS // share, _READ_ROWS))
    room, detailed = 3_000 if sharing.values else 4_000, set()
    allowed = (position for position, (name, _) in enumerate(schema) if is_series or sharing.allows(name))
    for position in islice(allowed, _DETAILED_COLUMNS):
        (name, dtype), column = schema[position], table.column(position)
        remarks = []
        if column and table.rows:
            remarks = _profile(column, scanned, read, sharing.values and not is_secret_column(name, column))
        line = "; ".join(remarks if is_series else [f"  {name}: {sharing.dtype(dtype)}", *remarks])
        if (room := room - len(line)) < 0:
            break
        detailed.add(position)
        if line:
            yield line
    if rest := tuple(column for position, column in enumerate(schema) if position not in detailed):
        yield f"Further columns: {sharing.columns(rest, table.width - len(detailed), 1_000)}"
        counts = [
            f"{sharing.dtype(dtype)} ({number:,})"
            for dtype, number in Counter(dtype for _, dtype in schema).most_common()
        ]
        yield f"Types of {len(schema):,} columns: {listed(counts, 200)}"
    if len(read) > 1:
        yield "Figures marked ~ come from a sample spread over the rows."
    if sharing.values and table.rows and table.width:
        yield from _rows(table, index)


def is_secret_column(name: object, column: Column | None) -> bool:
    return (
        column is not None and is_secret_name(name) and any(is_secret(name, cell) for cell in column.cells(slice(20)))
    )


def _index(index: Any, sharing: Sharing) -> str:
    names = ", ".join(sharing.label(label(name)) for name in index.names if name is not None)
    levels = index.levels if index.nlevels > 1 else [index]
    return f"Index: {type_of(index).name} of {', '.join(map(array_dtype, levels))}" + (
        f", named {names}" if names else ""
    )


def _profile(column: Column, scanned: list[slice], read: list[slice], values: bool) -> list[str]:
    """Remarks on one column: its missing values, and its range or its commonest values.

    Without `values`, even the count of distinct values is left out, since a count of one reveals much.
    """
    counts = [column.missing(rows) for rows in scanned]
    ends = [column.extremes(rows) for rows in scanned] if values else [None]
    cells: list[Any] = []
    if counts[0] is None or (values and ends[0] is None):
        cells = [cell for rows in read for cell in column.cells(rows)]
    present = [cell for cell in cells if not _is_missing(cell)]
    remarks = []
    if counts[0] is None:
        if present:
            remarks.append(f"holds {type_counts(present)}")
        remarks += _missing(len(cells) - len(present), read)
    else:
        remarks += _missing(sum(filter(None, counts)), scanned)
    if found := [end for pair in ends for end in pair or ()]:
        remarks.append(f"{_mark(scanned)}{_cell(min(found))} to {_cell(max(found))}")
    elif values and present:
        remarks += _frequent(present, _mark(read))
    return remarks


def _mark(rows: list[slice]) -> str:
    """The sign for a figure that comes from a sample of the rows."""
    return "~" if len(rows) > 1 else ""


def _is_missing(cell: Any) -> bool:
    found = type_of(cell)
    if found.kind is not Kind.SCALAR or found.depth:
        return False
    return cell is None or found.name in ("NAType", "NaTType") or (found.name.startswith("float") and cell != cell)


def _missing(number: int, rows: list[slice]) -> list[str]:
    if not number:
        return []
    share = 100 * number / sum(part.stop - part.start for part in rows)
    return [f"~{share:.3g}% missing" if len(rows) > 1 else f"{number:,} missing ({share:.3g}%)"]


def _frequent(cells: list[Any], mark: str) -> list[str]:
    counts = Counter(cell for cell in cells if _is_countable(cell))
    if not counts:
        return []
    top = counts.most_common(4)
    distinct = f"{len(counts):,} distinct in {len(cells):,} sampled" if mark else f"{len(counts):,} distinct"
    if top[0][1] == 1:
        return [distinct]
    shares = (f"{_cell(cell)} {f'~{number / len(cells):.0%}' if mark else f'×{number:,}'}" for cell, number in top)
    return [f"{distinct}: {', '.join(shares)}"]


def _is_countable(cell: Any) -> bool:
    if type(cell) is str:
        return len(cell) < 10_000
    return type_of(cell).kind is Kind.SCALAR and (is_enum(type(cell)) or scalar_text(cell) is not None)


def _cell(value: Any, name: str = "") -> str:
    found = type_of(value)
    if found.kind is Kind.SCALAR and not found.depth and found.name.startswith("float"):
        return f"{value:.7g}"
    text = preview_named(name, value, EVERYTHING, 30)
    return text.removesuffix(" 00:00:00") if found.kind is Kind.SCALAR else text


def _rows(table: Table, index: Any) -> Iterator[str]:
    names = [name or "value" for name, _ in table.schema(_SHOWN_COLUMNS)]
    columns = [table.column(position) for position in range(len(names))]
    shown = f", first {len(names)} columns" if len(names) < table.width else ""
    if index is not None:
        names, columns = ["(index)", *names], [PandasColumn(index), *columns]
    most = 20 if table.width <= 2 else 6
    positions = range(table.rows) if table.rows <= most else [*range(most - 2), table.rows - 2, table.rows - 1]
    yield f"{'All rows' if table.rows <= most else f'First {most - 2} and last 2 rows'}{shown}:"
    yield "  " + " | ".join(names)
    lines = (
        "  "
        + " | ".join(
            _cell(column.cells(slice(row, row + 1))[0], name) if column else "?"
            for name, column in zip(names, columns, strict=True)
        )
        for row in positions
    )
    yield from lines_within(lines, len(positions), 1_200)


# Arrays, tensors, sparse matrices and xarray

_SCANNED = 10_000_000  # A larger array is only sampled.
_SAMPLED = 100_000
_SAMPLED_ON_DISK = 1_000
_PRINTED = 60


def _array(value: object, sharing: Sharing) -> Iterator[str]:
    data, mask = plain_array(value), mask_of(value)
    limit = _SAMPLED_ON_DISK if is_on_disk(value) else _SCANNED
    if statistics := _statistics(data, sharing, limit, mask):
        yield statistics
    if sharing.values and data.size:
        yield _corner(data, mask)


def _statistics(data: Any, sharing: Sharing, limit: int = _SCANNED, mask: Any = None, total: int = 0) -> str:
    """Statistics of an array. If `data` is already a sample, `total` is the size of the whole."""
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
            remarks.append(f"{missing:,} missing")
            if infinite and sharing.values:
                remarks.append(f"{infinite:,} infinite")
            data = data[is_finite] if missing or infinite else data
        if sharing.values and data.size:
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
    """The first few values along each axis. numpy's own printing would run the user's formatters and `repr`."""
    part = _corner_of(data.shape)
    items = data[part].astype(str) if data.dtype.kind in "mM" else data[part]
    if mask is not None and not data.dtype.names:
        items = sys.modules["numpy"].where(mask[part], None, items.astype(object))
    return _values(items, data.size)


def _values(corner: Any, total: int) -> str:
    title = "Values" if corner.size == total else f"First values, shape {corner.shape}"
    return f"{title}: {cut(_nested(corner.tolist(), corner.ndim), 2_500)}"


def _corner_of(shape: tuple[int, ...]) -> tuple[Any, ...]:
    if math.prod(shape) <= _PRINTED:
        return (...,)
    lengths = [20] if len(shape) == 1 else [*[1] * (len(shape) - 2), 5, 8]
    return tuple(map(slice, lengths))


def _nested(items: Any, depth: int) -> str:
    if depth:
        return "[" + (",\n " if depth > 1 else ", ").join(_nested(item, depth - 1) for item in items) + "]"
    return f"{items:.7g}" if type(items) is float else preview(items, EVERYTHING, 60)


def _tensor(value: object, sharing: Sharing) -> Iterator[str]:
    yield f"requires_grad={tensor_property(value, 'requires_grad')}, {tensor_property(value, 'layout')}"
    data = plain_tensor(value)
    if data is None or not data.numel() or "numpy" not in sys.modules:
        return
    sample = data
    while sample.numel() > 10 * _SAMPLED:  # Thin it out on its own device, so that little has to be copied.
        axis = max(range(sample.ndim), key=lambda axis: sample.shape[axis])
        sample = sample[(*[slice(None)] * axis, slice(None, None, 3))]
    if statistics := _statistics(_to_numpy(sample), sharing, total=data.numel()):
        yield statistics
    if sharing.values:
        yield _values(_to_numpy(data[_corner_of(tuple(data.shape))]), data.numel())


def _to_numpy(tensor: Any) -> Any:
    is_narrow = tensor.is_floating_point() and tensor.dtype.itemsize < 4  # numpy has no bfloat16 or float8.
    return (tensor.float() if is_narrow else tensor).numpy(force=True)


def _sparse(value: object, sharing: Sharing) -> Iterator[str]:
    matrix = without_subclass(value)
    if matrix.format == "lil":  # Counting its entries takes a step for each row.
        return
    share = 100 * matrix.nnz / max(math.prod(matrix.shape), 1)
    yield f"{count(matrix.nnz, 'stored value')} ({share:.3g}% of its cells)"
    if matrix.format in ("csr", "csc", "coo", "bsr") and (statistics := _statistics(matrix.data, sharing)):
        yield f"Of those: {statistics}"


def _xarray(value: object, sharing: Sharing) -> Iterator[str]:
    stored, variables = attributes(value), xarray_variables(value)
    coordinates = set(map(label, stored["_coord_names" if "_variables" in stored else "_coords"]))
    limit = _SCANNED // max(len(variables), 1)
    for title, wanted in (("Data", False), ("Coordinates", True)):
        chosen = [(label(name), item) for name, item in variables.items() if (label(name) in coordinates) is wanted]
        if chosen:
            yield f"{title}:"
            yield from lines_within(
                (_variable(name, item, sharing, limit) for name, item in chosen), len(chosen), 2_000
            )
    own = variables.get("")
    if sharing.values and own is not None and (data := loaded_data(own)) is not None and data.size:
        yield _corner(data)
    metadata = (stored if own is None else attributes(own))["_attrs"] or {}
    yield from field_lines("Attributes", metadata, sharing, 1_000)


def _variable(name: str, variable: Any, sharing: Sharing, limit: int) -> str:
    axes = listed([sharing.label(label(axis)) for axis in variable.dims], 200)
    remarks = [f"  {sharing.label(name) if name else 'values'} ({axes}): {sharing.dtype(dtype_name(variable.dtype))}"]
    stored = attributes(variable)
    if (data := loaded_data(variable)) is not None:
        remarks.append(_statistics(data, sharing, limit))
    elif type_of(index := attributes(stored["_data"]).get("array", ())).kind is Kind.SERIES:
        if sharing.values and len(index):
            remarks.append(f"{preview(index[0], sharing, 40)} … {preview(index[-1], sharing, 40)}")
    else:
        remarks.append("not loaded: select and reduce it before any .values, .load() or .compute()")
    if sharing.values and (units := (stored["_attrs"] or {}).get("units")) is not None:
        remarks.append(f"units {preview_named('units', units, sharing)}")
    return "; ".join(filter(None, remarks))


# Data that stays in Dask, Spark, DuckDB or a polars query

_MAX_COLUMNS = 400
_ADVICE = {
    "dask": "Keep the work in Dask, and call .compute() only on a small result.",
    "duckdb": DUCKDB_ADVICE,
    "polars": "Keep the work in the lazy query, and call .collect() only on a small result.",
    "pyspark": "Keep the work in Spark, and call .toPandas() or .collect() only on a small result.",
}


def _query(value: object, sharing: Sharing) -> Iterator[str]:
    found, plain = type_of(value), without_subclass(value)
    library = found.library.removesuffix("_expr")
    if library == "distributed":
        yield "Its result was not fetched. Pass the future to further tasks, and call .result() only on a small one."
        return
    yield f"Nothing was computed, and it may be larger than memory. {_ADVICE[library]}"
    if found.known_as == "Array":
        yield f"{count(plain.npartitions, 'chunk')} of up to {plain.chunksize}"
        return
    if library == "polars":
        if (schema := _polars_schema(plain)) is None:
            yield "Its schema depends on a Python function in the query. Use run_python to call .collect_schema()."
            return
        width = len(schema)
    elif library == "pyspark" and found.known_as == "DataFrame":
        width, schema = spark_schema(value, _MAX_COLUMNS)
    elif library == "duckdb":
        schema = tuple(zip(map(label, plain.columns), map(dtype_name, plain.types), strict=True))
        width = len(schema)
    elif found.known_as == "DataFrame" and (known := known_schema(value, _MAX_COLUMNS)):
        width, schema = known
    else:
        return
    yield f"Columns: {sharing.columns(schema, width, 5_000)}"


def _polars_schema(frame: Any) -> Schema | None:
    """The query's schema, or None if polars would call a function of the user's to learn a column's type."""
    stopped: list[str] = []
    try:
        with _only_polars_code(stopped):
            schema = frame.collect_schema()
    except Exception:
        if not stopped:
            raise
    return None if stopped else tuple((label(name), dtype_name(dtype)) for name, dtype in schema.items())


@contextmanager
def _only_polars_code(stopped: list[str]) -> Iterator[None]:
    """Stop any function from outside polars, Arrow and the standard library, and add its module to `stopped`."""

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        name = frame.f_globals.get("__name__", "")
        if name != __name__ and name.partition(".")[0] not in {"polars", "pyarrow", *sys.stdlib_module_names}:
            stopped.append(name)
            raise RuntimeError(f"{name} is not run to find a schema")

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)


# scikit-learn estimators and torch networks

_MAX_NESTING = 5
_MAX_LAYERS = 20_000


def _estimator(value: object, sharing: Sharing) -> Iterator[str]:
    stored = {
        name: item for name, item in public_attributes(value).items() if not (name in STEP_LISTS and steps(value))
    }
    if features := _features(value, sharing):
        yield features
    if settings := [
        f"{name}={preview_named(name, item, sharing, 100)}" for name, item in stored.items() if name[-1] != "_"
    ]:
        yield f"Parameters: {listed(settings, 1_500)}"
    if lines := list(islice(_steps(value, sharing, 1), 200)):
        yield "Steps, with the parameters that are not the default:"
        yield from lines_within(lines, len(lines), 2_000)
    learned = {name: item for name, item in stored.items() if name.endswith("_") and name != "feature_names_in_"}
    yield from field_lines("Learned", learned, sharing, 1_500, declared=learned)


def _features(value: object, sharing: Sharing) -> str:
    for _ in range(_MAX_NESTING):  # A pipeline's input is that of its first step.
        if "steps" in instance_dict(value) and steps(value):
            value = steps(value)[0][1]
    names = instance_dict(value).get("feature_names_in_")
    if type_of(names).kind is not Kind.ARRAY:
        return ""
    names = plain_array(names)
    shown = [name for name in map(label, names[:200]) if sharing.allows(name)]
    return f"Features ({names.size:,}): {listed(shown, 800, names.size)}"


def _steps(value: object, sharing: Sharing, depth: int) -> Iterator[str]:
    inner = [(name, item) for name, item in public_attributes(value).items() if type_of(item).kind is Kind.ESTIMATOR]
    for name, model, *columns in steps(value) or inner:
        line = f"{'  ' * depth}{label(name)}: "
        if type_of(model).kind is Kind.ESTIMATOR:
            line += f"{type_of(model).name}({_settings(model, sharing)}){', fitted' if is_fitted(model) else ''}"
        else:
            line += model if type(model) is str and model in ("drop", "passthrough") else preview(model, TYPES_ONLY)
        yield line + (f", on columns {_selection(columns[0], sharing)}" if columns else "")
        if depth < _MAX_NESTING:
            yield from _steps(model, sharing, depth + 1)


def _selection(columns: object, sharing: Sharing) -> str:
    """The columns that a step of a column transformer takes."""
    if type(columns) is list or type(columns) is str:
        return sharing.some([label(name) for name in (columns if type(columns) is list else [columns])], 12)
    return preview(columns, sharing, 200)


def _settings(model: object, sharing: Sharing) -> str:
    defaults: dict[str, object] = {}
    if type(initializer := class_attribute(type(model), "__init__")) is FunctionType:
        names = initializer.__code__.co_varnames[: initializer.__code__.co_argcount]
        defaults = dict(zip(names[::-1], (initializer.__defaults__ or ())[::-1], strict=False))
        defaults |= initializer.__kwdefaults__ or {}
    changed = [
        f"{name}={preview_named(name, item, sharing, 40)}"
        for name, item in public_attributes(model).items()
        if name[-1] != "_" and name not in STEP_LISTS and not _is_default(item, defaults.get(name, ABSENT))
    ]
    return listed(changed, 300)


def _is_default(value: object, default: object) -> bool:
    return value is default or (scalar_text(value) is not None and scalar_text(value) == scalar_text(default))


def _network(value: object, sharing: Sharing) -> Iterator[str]:
    layers = list(islice(_layers(value, "", set()), _MAX_LAYERS))
    tensors = {id(tensor): tensor for _, layer in layers for tensor in _parameters(layer).values()}.values()
    sizes = [(math.prod(tensor_property(one, "shape")), tensor_property(one, "requires_grad")) for one in tensors]
    mode = "training" if instance_dict(value)["training"] is True else "evaluation"
    trainable = sum(size for size, is_trained in sizes if is_trained)
    yield f"{count(sum(size for size, _ in sizes), 'parameter')}, {trainable:,} trainable, in {mode} mode"
    yield from lines_within((_layer(path, layer) for path, layer in layers), len(layers), 5_000)


def _layers(layer: object, path: str, seen: set[int]) -> Iterator[tuple[str, object]]:
    if type_of(layer).kind is Kind.NETWORK and id(layer) not in seen:
        seen.add(id(layer))
        yield path, layer
        for name, child in instance_dict(layer)["_modules"].items():
            yield from _layers(child, f"{path}.{name}" if path else name, seen)


def _parameters(layer: object) -> dict[str, Any]:
    return {name: tensor for name, tensor in instance_dict(layer)["_parameters"].items() if tensor is not None}


def _layer(path: str, layer: object) -> str:
    summaries = {name: summarize(tensor) for name, tensor in _parameters(layer).items()}
    parts = [f"{name} {summary.shape} {summary.dtype} {summary.state}" for name, summary in summaries.items()]
    return ", ".join([f"  {path or '(top)'}: {type_of(layer).name}", *parts])


DESCRIBERS: dict[Kind, Describer] = {
    Kind.TABLE: _table,
    Kind.SERIES: _table,
    Kind.ARRAY: _array,
    Kind.TENSOR: _tensor,
    Kind.SPARSE: _sparse,
    Kind.XARRAY: _xarray,
    Kind.LAZY: _query,
    Kind.DATABASE: describe_database,
    Kind.ESTIMATOR: _estimator,
    Kind.NETWORK: _network,
}
