"""inspect_variable: a close look at one variable, for the model."""

import inspect
import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby, islice
from types import FrameType, FunctionType, MethodType
from typing import Any

from ipy_agent.core.introspection import (
    ABSENT,
    ancestry,
    attributes,
    class_attribute,
    class_name,
    instance_dict,
    members,
    module_name,
    package,
    public_attributes,
)
from ipy_agent.core.text import clip, count
from ipy_agent.data.labels import EVERYTHING, Sharing
from ipy_agent.data.lookup import declared_names, look_up
from ipy_agent.data.objects import (
    Kind,
    cut,
    first_items,
    is_fitted,
    is_on_disk,
    label,
    length_of,
    library_class,
    listed,
    literal,
    loaded_data,
    mask_of,
    plain_array,
    plain_sparse,
    plain_tensor,
    steps,
    tensor_property,
    type_of,
    user_variables,
    windows,
    xarray_variables,
)
from ipy_agent.data.summary import fact_of
from ipy_agent.data.tables import (
    Column,
    PandasColumn,
    PandasTable,
    Schema,
    Table,
    array_dtype,
    dtype_name,
    known_schema,
    plain_query,
    table_of,
    without_members,
)
from ipy_agent.kernel.shell import Shell
from ipy_agent.safety.secret_names import is_secret, is_secret_name

MAX_LENGTH = 6_000

_TYPES_ONLY = Sharing(values=False)


def describe(name: str, shell: Shell, sharing: Sharing) -> str:
    """Runs none of the user's code. Under `schema` it tells only names, types, shapes and counts of missing cells."""
    value, last_name = look_up(name, user_variables(shell), sharing)
    fact = fact_of(value, columns=1)
    lines = [f"{name.strip()}: {fact.summary(sharing)}"]
    is_series = fact.kind is Kind.SERIES and fact.length
    if is_secret(last_name, value) or (is_series and _holds_secrets(last_name, table_of(value).column(0))):
        return f"{lines[0]}\nIts name suggests a secret, so the value is not shown."
    try:
        with warnings.catch_warnings(action="ignore"):
            for line in _DETAILS.get(fact.kind, _instance)(value, sharing):
                lines.append(cut(line, MAX_LENGTH - 500))
    except Exception as error:  # Only its kind is told, since the message may quote data.
        lines.append(f"Reading further failed with {type(error).__name__}. Use run_python to look at it.")
    if not sharing.values and fact.kind not in (Kind.MODULE, Kind.FUNCTION, Kind.CLASS):
        lines.append("Values are withheld, as are labels that may be values: the user shares only the schema.")
    return clip("\n".join(lines), MAX_LENGTH, "Inspect a part of it, or use run_python.")


# A value on one line, in place of its repr

_MAX_ITEMS = 12
_MAX_DEPTH = 3
_BRACKETS = {"list": "[]", "deque": "[]", "tuple": "()", "set": "{}", "frozenset": "{}", "dict": "{}"}


def _preview(value: Any, sharing: Sharing, room: int = 120, depth: int = 0) -> str:
    found = type_of(value)
    if found.kind is Kind.CLASS:
        return class_name(value)
    if not sharing.values:
        return f"<{found.name if found.kind in (Kind.SCALAR, Kind.TEXT) else fact_of(value).summary(sharing)}>"
    if _is_enum(type(value)):
        return f"{found.name}.{label(instance_dict(value).get('_name_'))}"
    if (text := literal(value, room)) is not None:
        return text
    if depth < _MAX_DEPTH and found.kind in (Kind.SEQUENCE, Kind.SET, Kind.MAPPING):
        items = first_items(value, _MAX_ITEMS)
        if found.kind is Kind.MAPPING:
            texts = [
                f"{_preview(key, sharing, 30, depth + 1)}: {_named(key, item, sharing, room // 2, depth + 1)}"
                for key, item in items
            ]
        else:
            texts = [_preview(item, sharing, room // 2, depth + 1) for item in items]
        brackets = _BRACKETS[found.known_as]
        return f"{brackets[0]}{listed(texts, room, length_of(value))}{brackets[1]}"
    if depth < _MAX_DEPTH and found.name == "ndarray" and plain_array(value).size <= _MAX_ITEMS:
        return f"array({_preview(value.tolist(), sharing, room, depth + 1)})"
    return f"<{fact_of(value).summary(sharing)}>"


def _named(name: object, value: object, sharing: Sharing, room: int = 120, depth: int = 0) -> str:
    return (
        "<hidden as a secret>" if sharing.values and is_secret(name, value) else _preview(value, sharing, room, depth)
    )


def _is_enum(cls: type) -> bool:
    return any(package(base) == "enum" for base in ancestry(cls))


def _fields(
    title: str, stored: Mapping[str, object], sharing: Sharing, room: int = 3_000, declared: Container[str] = ()
) -> Iterator[str]:
    """`declared` are the names that a class's code gives. Any other may have come from a dict's keys."""
    if stored:
        yield f"{title}:"
        lines = (
            f"  {name if name in declared else sharing.label(label(name))} = {_named(name, item, sharing)}"
            for name, item in stored.items()
        )
        yield from _fitting(lines, len(stored), room)


def _fitting(lines: Iterable[str], total: int, room: int) -> Iterator[str]:
    """As many as fit in `room` characters, and how many of the `total` are left."""
    for line in lines:
        room -= len(line) + 1
        if room < 0:
            break
        total -= 1
        yield line
    if total > 0:
        yield f"  … {total:,} more"


def _type_counts(items: Iterable[object]) -> str:
    counts = Counter(type_of(item).name for item in items)
    names = [f"{name} ({number:,})" if len(counts) > 1 else name for name, number in counts.most_common()]
    return listed(names, 100)


def _docstring(text: object, limit: int) -> Iterator[str]:
    if type(text) is str and text.strip():
        yield cut(inspect.cleandoc(text[: 2 * limit]), limit)


# Scalars, containers and other objects

_TYPED_ITEMS = 10_000
_FIRST_ITEMS, _LAST_ITEMS, _FIRST_PAIRS = 15, 3, 50


def _scalar(value: object, sharing: Sharing) -> Iterator[str]:
    if sharing.values:
        yield _preview(value, sharing, 3_000)


def _collection(value: Any, sharing: Sharing) -> Iterator[str]:
    length, items = length_of(value), first_items(value, _TYPED_ITEMS)
    names = class_attribute(type(value), "_fields")
    if type(names) is tuple and len(names) == length:
        yield from _fields("Fields", dict(zip(map(label, names), items, strict=True)), sharing)
        return
    if not items:
        return
    yield f"Types{_scope(length)}: {_type_counts(items)}"
    shown = list(enumerate(items[: _FIRST_ITEMS if sharing.values else _LAST_ITEMS]))
    base: Any = library_class(value)
    is_ordered = type_of(value).known_as not in ("set", "frozenset")
    last = range(max(length - _LAST_ITEMS, len(shown)), length) if is_ordered and sharing.values else ()
    lines = (f"  {f'[{at}] ' * is_ordered}{_preview(item, sharing, 240)}" for at, item in shown)
    yield from _fitting(lines, length - len(last), 4_000)
    yield from (f"  [{at}] {_preview(base.__getitem__(value, at), sharing, 240)}" for at in last)


def _mapping(value: Any, sharing: Sharing) -> Iterator[str]:
    length, pairs = length_of(value), first_items(value, _TYPED_ITEMS)
    if not pairs:
        return
    yield f"Key types{_scope(length)}: {_type_counts(key for key, _ in pairs)}"
    yield f"Value types{_scope(length)}: {_type_counts(item for _, item in pairs)}"
    # Keys are often data, such as customers' names, so they are withheld along with the values.
    shown = pairs[: _FIRST_PAIRS if sharing.values else 10]
    lines = (f"  {_preview(key, sharing, 60)}: {_named(key, item, sharing, 200)}" for key, item in shown)
    yield from _fitting(lines, length, 4_500)


def _instance(value: object, sharing: Sharing) -> Iterator[str]:
    cls = type(value)
    yield f"Class: {module_name(cls)}.{class_name(cls)}"
    if module_name(cls) != "builtins" and "__dataclass_fields__" not in members(cls):  # A dataclass's quotes defaults.
        yield from _docstring(members(cls).get("__doc__"), 800)
    if class_attribute(cls, "__next__") is not ABSENT:
        yield "It is an iterator: looking at its items would use them up."
    if sharing.values and not (text := _preview(value, sharing)).startswith("<"):
        yield text
    yield from _fields("Attributes", public_attributes(value), sharing, declared=declared_names(cls))
    for title, names in _interface(cls, sharing).items():
        yield f"{title}: {listed(names, 600)}"


def _scope(length: int) -> str:
    return f" of the first {_TYPED_ITEMS:,}" if length > _TYPED_ITEMS else ""


# Tables and series

_DETAILED_COLUMNS, _COUNTED_COLUMNS = 40, 20_000
_SCANNED_CELLS = 50_000_000  # in all, by the library's own code
_READ_CELLS = 400_000  # in all, as Python objects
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
            remarks = _profile(column, scanned, read, sharing.values and not _holds_secrets(name, column))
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


def _holds_secrets(name: object, column: Column | None) -> bool:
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
    """No count of distinct values without `values`: that there is only one can tell much."""
    counts = [column.missing(rows) for rows in scanned]
    ends = [column.extremes(rows) for rows in scanned] if values else [None]
    cells: list[Any] = []
    if counts[0] is None or (values and ends[0] is None):
        cells = [cell for rows in read for cell in column.cells(rows)]
    present = [cell for cell in cells if not _is_missing(cell)]
    remarks = []
    if counts[0] is None:
        remarks += [f"holds {_type_counts(present)}"] * bool(present) + _missing(len(cells) - len(present), read)
    else:
        remarks += _missing(sum(filter(None, counts)), scanned)
    if found := [end for pair in ends for end in pair or ()]:
        remarks.append(f"{_mark(scanned)}{_cell(min(found))} to {_cell(max(found))}")
    elif values and present:
        remarks += _frequent(present, _mark(read))
    return remarks


def _mark(rows: list[slice]) -> str:
    return "~" * (len(rows) > 1)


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
    distinct = f"{len(counts):,} distinct" + f" in {len(cells):,} sampled" * bool(mark)
    if top[0][1] == 1:
        return [distinct]
    shares = (f"{_cell(cell)} {f'~{number / len(cells):.0%}' if mark else f'×{number:,}'}" for cell, number in top)
    return [f"{distinct}: {', '.join(shares)}"]


def _is_countable(cell: Any) -> bool:
    if type(cell) is str:
        return len(cell) < 10_000
    return type_of(cell).kind is Kind.SCALAR and not _preview(cell, EVERYTHING).startswith("<")


def _cell(value: Any, name: str = "") -> str:
    found = type_of(value)
    if found.kind is Kind.SCALAR and not found.depth and found.name.startswith("float"):
        return f"{value:.7g}"
    text = _named(name, value, EVERYTHING, 30)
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
    yield from _fitting(lines, len(positions), 1_200)


# Arrays, tensors, sparse matrices and xarray

_SCANNED = 10_000_000  # items; of more, only a sample
_SAMPLED = 100_000
_SAMPLED_ON_DISK = 1_000
_PRINTED = 60


def _array(value: object, sharing: Sharing) -> Iterator[str]:
    data, mask = plain_array(value), mask_of(value)
    limit = _SAMPLED_ON_DISK if is_on_disk(value) else _SCANNED
    if figures := _figures(data, sharing, limit, mask):
        yield figures
    if sharing.values and data.size:
        yield _corner(data, mask)


def _figures(data: Any, sharing: Sharing, limit: int = _SCANNED, mask: Any = None, total: int = 0) -> str:
    """`total` is the size of the whole, where `data` is already a sample of it."""
    numpy = sys.modules["numpy"]
    if data.dtype.kind == "O":
        return f"Holds {_type_counts(data.flat[:1000])}" if data.size else ""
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
            remarks += [f"{missing:,} missing"] + [f"{infinite:,} infinite"] * bool(infinite and sharing.values)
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
    """The first few along each axis. numpy's own printing would use the user's formatters and the items' `repr`."""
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
    return f"{items:.7g}" if type(items) is float else _preview(items, EVERYTHING, 60)


def _tensor(value: object, sharing: Sharing) -> Iterator[str]:
    yield f"requires_grad={tensor_property(value, 'requires_grad')}, {tensor_property(value, 'layout')}"
    data = plain_tensor(value)
    if data is None or not data.numel() or "numpy" not in sys.modules:
        return
    sample = data
    while sample.numel() > 10 * _SAMPLED:  # Thinned where it is, so that little is copied from a device.
        axis = max(range(sample.ndim), key=lambda axis: sample.shape[axis])
        sample = sample[(*[slice(None)] * axis, slice(None, None, 3))]
    if figures := _figures(_to_numpy(sample), sharing, total=data.numel()):
        yield figures
    if sharing.values:
        yield _values(_to_numpy(data[_corner_of(tuple(data.shape))]), data.numel())


def _to_numpy(tensor: Any) -> Any:
    is_narrow = tensor.is_floating_point() and tensor.dtype.itemsize < 4  # numpy has no bfloat16 or float8.
    return (tensor.float() if is_narrow else tensor).numpy(force=True)


def _sparse(value: object, sharing: Sharing) -> Iterator[str]:
    matrix = plain_sparse(value)
    if matrix.format == "lil":  # Counting its entries takes a step for each row.
        return
    share = 100 * matrix.nnz / max(math.prod(matrix.shape), 1)
    yield f"{count(matrix.nnz, 'stored value')} ({share:.3g}% of its cells)"
    if matrix.format in ("csr", "csc", "coo", "bsr") and (figures := _figures(matrix.data, sharing)):
        yield f"Of those: {figures}"


def _xarray(value: object, sharing: Sharing) -> Iterator[str]:
    stored, variables = attributes(value), xarray_variables(value)
    coordinates = set(map(label, stored["_coord_names" if "_variables" in stored else "_coords"]))
    limit = _SCANNED // max(len(variables), 1)
    for title, wanted in (("Data", False), ("Coordinates", True)):
        chosen = [(label(name), item) for name, item in variables.items() if (label(name) in coordinates) is wanted]
        if chosen:
            yield f"{title}:"
            yield from _fitting((_variable(name, item, sharing, limit) for name, item in chosen), len(chosen), 2_000)
    own = variables.get("")
    if sharing.values and own is not None and (data := loaded_data(own)) is not None and data.size:
        yield _corner(data)
    metadata = (stored if own is None else attributes(own))["_attrs"] or {}
    yield from _fields("Attributes", metadata, sharing, 1_000)


def _variable(name: str, variable: Any, sharing: Sharing, limit: int) -> str:
    axes = listed([sharing.label(label(axis)) for axis in variable.dims], 200)
    remarks = [f"  {sharing.label(name) if name else 'values'} ({axes}): {sharing.dtype(dtype_name(variable.dtype))}"]
    stored = attributes(variable)
    if (data := loaded_data(variable)) is not None:
        remarks.append(_figures(data, sharing, limit))
    elif type_of(index := attributes(stored["_data"]).get("array", ())).kind is Kind.SERIES:
        if sharing.values and len(index):
            remarks.append(f"{_preview(index[0], sharing, 40)} … {_preview(index[-1], sharing, 40)}")
    else:
        remarks.append("not loaded: select and reduce it before any .values, .load() or .compute()")
    if sharing.values and (units := (stored["_attrs"] or {}).get("units")) is not None:
        remarks.append(f"units {_named('units', units, sharing)}")
    return "; ".join(filter(None, remarks))


# Data that stays in Dask, Spark, DuckDB or a polars query

_MAX_COLUMNS = 400
_ADVICE = {
    "dask": "Keep the work in Dask, and call .compute() only on a small result.",
    "duckdb": "Keep the work in DuckDB, in SQL or relations, and call .df() only on a small result.",
    "polars": "Keep the work in the lazy query, and call .collect() only on a small result.",
    "pyspark": "Keep the work in Spark, and call .toPandas() or .collect() only on a small result.",
}
_CATALOG = """
    SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns()
    WHERE NOT internal AND database_name = current_database()
    ORDER BY schema_name, table_name, column_index LIMIT 5000
"""


def _query(value: object, sharing: Sharing) -> Iterator[str]:
    found, plain = type_of(value), plain_query(value)
    library = found.library.removesuffix("_expr")
    yield f"Nothing was computed, and it may be larger than memory. {_ADVICE[library]}"
    if found.known_as == "Array":
        yield f"{count(plain.npartitions, 'chunk')} of up to {plain.chunksize}"
        return
    if library == "polars":
        schema = _polars_schema(plain)
        if schema is None:
            yield "Its schema depends on a Python function in the query. Use run_python to call .collect_schema()."
        else:
            yield from _columns(len(schema), schema, sharing)
    elif library == "pyspark":
        dtypes = plain.dtypes  # Pairs, or a Series for the pandas API on Spark.
        pairs = dtypes if type(dtypes) is list else list(dtypes.items())
        yield from _columns(len(pairs), tuple((label(name), cut(str(dtype), 200)) for name, dtype in pairs), sharing)
    elif library == "duckdb":
        schema = tuple(zip(map(label, plain.columns), map(dtype_name, plain.types), strict=True))
        yield from _columns(len(schema), schema, sharing)
    elif found.known_as == "DataFrame" and (known := known_schema(value, _MAX_COLUMNS)):
        yield from _columns(*known, sharing)


def _database(connection: Any, sharing: Sharing) -> Iterator[str]:
    yield _ADVICE["duckdb"]
    with connection.cursor() as cursor:  # A query on the connection itself would discard a result not yet fetched.
        rows = cursor.execute(_CATALOG).fetchall()
    if sharing.catalogs:
        sharing = replace(sharing, is_name=lambda _: True)
    lines = [
        f"  {label(table if schema == 'main' else f'{schema}.{table}')}: "
        + sharing.columns(tuple((label(name), without_members(dtype)) for *_, name, dtype in columns), None, 600)
        for (schema, table), columns in groupby(rows, key=lambda row: row[:2])
    ]
    yield f"Tables and views, not counting temporary or attached ones:{'' if lines else ' none'}"
    yield from _fitting(lines, len(lines), 5_000)


def _columns(width: int, schema: Schema, sharing: Sharing) -> Iterator[str]:
    yield f"Columns: {sharing.columns(schema, width, 5_000)}"


def _polars_schema(frame: Any) -> Schema | None:
    """To learn the type of a `map_elements` and the like, polars calls the user's function on made-up data."""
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
_STEP_LISTS = ("steps", "transformers", "transformers_", "transformer_list", "estimators")


def _estimator(value: object, sharing: Sharing) -> Iterator[str]:
    stored = {
        name: item for name, item in public_attributes(value).items() if not (name in _STEP_LISTS and steps(value))
    }
    if features := _features(value, sharing):
        yield features
    if settings := [f"{name}={_named(name, item, sharing, 100)}" for name, item in stored.items() if name[-1] != "_"]:
        yield f"Parameters: {listed(settings, 1_500)}"
    if lines := list(islice(_steps(value, sharing, 1), 200)):
        yield "Steps, with the parameters that are not the default:"
        yield from _fitting(lines, len(lines), 2_000)
    learned = {name: item for name, item in stored.items() if name.endswith("_") and name != "feature_names_in_"}
    yield from _fields("Learned", learned, sharing, 1_500, declared=learned)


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
            line += f"{type_of(model).name}({_settings(model, sharing)}){', fitted' * is_fitted(model)}"
        else:
            line += model if type(model) is str and model in ("drop", "passthrough") else _preview(model, _TYPES_ONLY)
        yield line + (f", on columns {_selection(columns[0], sharing)}" if columns else "")
        if depth < _MAX_NESTING:
            yield from _steps(model, sharing, depth + 1)


def _selection(columns: object, sharing: Sharing) -> str:
    """The columns that a step of a column transformer takes."""
    if type(columns) is list or type(columns) is str:
        return sharing.some([label(name) for name in (columns if type(columns) is list else [columns])], 12)
    return _preview(columns, sharing, 200)


def _settings(model: object, sharing: Sharing) -> str:
    defaults: dict[str, object] = {}
    if type(initializer := class_attribute(type(model), "__init__")) is FunctionType:
        names = initializer.__code__.co_varnames[: initializer.__code__.co_argcount]
        defaults = dict(zip(names[::-1], (initializer.__defaults__ or ())[::-1], strict=False))
        defaults |= initializer.__kwdefaults__ or {}
    changed = [
        f"{name}={_named(name, item, sharing, 40)}"
        for name, item in public_attributes(model).items()
        if name[-1] != "_" and name not in _STEP_LISTS and not _is_default(item, defaults.get(name, ABSENT))
    ]
    return listed(changed, 300)


def _is_default(value: object, default: object) -> bool:
    return value is default or (literal(value) is not None and literal(value) == literal(default))


def _network(value: object, sharing: Sharing) -> Iterator[str]:
    layers = list(islice(_layers(value, "", set()), _MAX_LAYERS))
    tensors = {id(tensor): tensor for _, layer in layers for tensor in _parameters(layer).values()}.values()
    sizes = [(math.prod(tensor_property(one, "shape")), tensor_property(one, "requires_grad")) for one in tensors]
    mode = "training" if instance_dict(value)["training"] is True else "evaluation"
    trainable = sum(size for size, is_trained in sizes if is_trained)
    yield f"{count(sum(size for size, _ in sizes), 'parameter')}, {trainable:,} trainable, in {mode} mode"
    yield from _fitting((_layer(path, layer) for path, layer in layers), len(layers), 5_000)


def _layers(layer: object, path: str, seen: set[int]) -> Iterator[tuple[str, object]]:
    if type_of(layer).kind is Kind.NETWORK and id(layer) not in seen:
        seen.add(id(layer))
        yield path, layer
        for name, child in instance_dict(layer)["_modules"].items():
            yield from _layers(child, f"{path}.{name}" if path else name, seen)


def _parameters(layer: object) -> dict[str, Any]:
    return {name: tensor for name, tensor in instance_dict(layer)["_parameters"].items() if tensor is not None}


def _layer(path: str, layer: object) -> str:
    facts = {name: fact_of(tensor) for name, tensor in _parameters(layer).items()}
    parts = [f"{name} {fact.shape.removeprefix('shape ')} {fact.dtype} {fact.state}" for name, fact in facts.items()]
    return ", ".join([f"  {path or '(top)'}: {type_of(layer).name}", *parts])


# Functions, classes and modules

_MAX_WRAPPERS = 20


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _function(value: Any, sharing: Sharing) -> Iterator[str]:
    is_bound = type(value) is MethodType
    for _ in range(_MAX_WRAPPERS):
        found = type_of(value)
        if type(value) is MethodType:
            value = value.__func__
        elif found.known_as == "partial" and not found.depth:
            yield f"Fixed arguments: {_preview(value.args, sharing)}"
            yield from _fields("Fixed keywords", value.keywords, sharing, 1_000)
            value = value.func
        elif "__wrapped__" in instance_dict(value):
            value = instance_dict(value)["__wrapped__"]
        else:
            break
    if type(value) is FunctionType:
        yield f"{value.__qualname__}{_signature(value, sharing, is_bound)}"
        # Without values the source is left out, like the defaults: this may be a cell that has since been deleted.
        source = _source(value) if sharing.values and value.__module__ == "__main__" else ""
        yield from [cut(source, 4_000)] if source else _docstring(value.__doc__, 4_000)
    elif type_of(value).kind is Kind.FUNCTION and not type_of(value).depth:
        if type(signature := getattr(value, "__text_signature__", None)) is str:
            yield f"{value.__name__}{signature}"
        yield from _docstring(value.__doc__, 4_000)
    else:
        yield f"Calls {_preview(value, _TYPES_ONLY)}"


def _class(value: type, sharing: Sharing) -> Iterator[str]:
    parents = [class_name(base) for base in ancestry(value)[1:-1]]
    yield f"class {module_name(value)}.{class_name(value)}" + (f", from {listed(parents, 200)}" if parents else "")
    if type(initializer := class_attribute(value, "__init__")) is FunctionType:
        yield f"{class_name(value)}{_signature(initializer, sharing, is_bound=True)}"
    text = members(value).get("__doc__")
    # The docstring that dataclasses write is the signature again, with the defaults in it.
    if not (
        "__dataclass_fields__" in members(value) and type(text) is str and text.startswith(f"{class_name(value)}(")
    ):
        yield from _docstring(text, 2_500)
    for title, names in _interface(value, sharing).items():
        yield f"{title}: {listed(names, 700)}"


def _interface(cls: type, sharing: Sharing) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    if _is_enum(cls) and not sharing.values:  # Its members may have been made from data.
        return found
    public = {name: item for base in ancestry(cls)[::-1] for name, item in members(base).items() if _is_public(name)}
    for name, item in sorted(public.items()):
        if type_of(item).kind is Kind.FUNCTION or type_of(item).name in ("classmethod", "staticmethod"):
            found.setdefault("Methods", []).append(name)
        elif "_fields" in members(cls) and not sharing.allows(name):  # `itertuples` makes fields of labels.
            continue
        elif class_attribute(type(item), "__get__") is ABSENT:
            found.setdefault("Class attributes", []).append(name)
        elif type_of(item).name != "member_descriptor":
            found.setdefault("Properties (not run)", []).append(name)
    return found


def _module(value: object, sharing: Sharing) -> Iterator[str]:
    stored = instance_dict(value)
    for title, name in (("Version", "__version__"), ("File", "__file__")):
        if type(stored.get(name)) is str:
            yield f"{title}: {stored[name]}"
    yield from _docstring(stored.get("__doc__"), 1_000)
    groups: dict[str, list[str]] = {}
    titles = {Kind.CLASS: "Classes", Kind.FUNCTION: "Functions", Kind.MODULE: "Modules"}
    for name in sorted(filter(_is_public, list(stored))):
        groups.setdefault(titles.get(type_of(stored[name]).kind, "Other names"), []).append(name)
    for title, names in groups.items():
        yield f"{title}: {listed(names, 1_000)}"


def _is_public(name: object) -> bool:
    return type(name) is str and not name.startswith("_")


def _signature(function: FunctionType, sharing: Sharing, is_bound: bool) -> str:
    """Of a bare copy, since `inspect` would consult `__signature__` and call `repr` on defaults and annotations."""
    bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    annotations = function.__annotations__ if sys.version_info < (3, 14) else {}  # Later, reading evaluates them.
    parameters = []
    for name, parameter in list(inspect.signature(bare).parameters.items())[is_bound:]:
        if parameter.default is not parameter.empty:
            default = _named(name, parameter.default, sharing, 40) if sharing.values else "…"
            parameter = parameter.replace(default=_Verbatim(default))
        parameters.append(parameter.replace(annotation=_annotation(annotations.get(name))))
    return cut(str(inspect.Signature(parameters, return_annotation=_annotation(annotations.get("return")))), 1_500)


def _annotation(value: Any, depth: int = 0) -> object:
    if type(value) is str:
        return _Verbatim(label(value))
    if type_of(value).kind is Kind.CLASS:
        return _Verbatim(class_name(value).replace("NoneType", "None"))
    if depth < 4 and package(type(value)) == "types" and type_of(value).name in ("GenericAlias", "UnionType"):
        parts = [text if type(text := _annotation(part, depth + 1)) is _Verbatim else "…" for part in value.__args__]
        if type_of(value).name == "UnionType":
            return _Verbatim(" | ".join(parts))
        return _Verbatim(f"{_annotation(value.__origin__, depth + 1)}[{', '.join(parts)}]")
    return inspect.Parameter.empty


def _source(function: FunctionType) -> str:
    try:
        return inspect.getsource(function.__code__).rstrip()
    except OSError:
        return ""


_DETAILS: dict[Kind, Callable[[Any, Sharing], Iterator[str]]] = {
    Kind.SCALAR: _scalar,
    Kind.TEXT: _scalar,
    Kind.SEQUENCE: _collection,
    Kind.SET: _collection,
    Kind.MAPPING: _mapping,
    Kind.TABLE: _table,
    Kind.SERIES: _table,
    Kind.ARRAY: _array,
    Kind.TENSOR: _tensor,
    Kind.SPARSE: _sparse,
    Kind.XARRAY: _xarray,
    Kind.LAZY: _query,
    Kind.DATABASE: _database,
    Kind.ESTIMATOR: _estimator,
    Kind.NETWORK: _network,
    Kind.MODULE: _module,
    Kind.FUNCTION: _function,
    Kind.CLASS: _class,
}
