"""Data that stays in Dask, Spark, DuckDB or a polars query: its schema, and how to work on it there."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from types import FrameType
from typing import Any

from ipy_agent.core.text import count
from ipy_agent.data.describing.preview import fitting
from ipy_agent.data.dtypes import dtype_name, without_members
from ipy_agent.data.kinds import type_of
from ipy_agent.data.lazy import known_schema, plain_query
from ipy_agent.data.scalars import cut, label, listed
from ipy_agent.data.tables import Schema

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


def query(value: object, values: bool) -> Iterator[str]:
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
            yield from _columns(len(schema), schema)
    elif library == "pyspark":
        dtypes = plain.dtypes  # Pairs, or a Series for the pandas API on Spark.
        pairs = dtypes if type(dtypes) is list else list(dtypes.items())
        yield from _columns(len(pairs), tuple((label(name), cut(str(dtype), 200)) for name, dtype in pairs))
    elif library == "duckdb":
        schema = tuple(zip(map(label, plain.columns), map(dtype_name, plain.types), strict=True))
        yield from _columns(len(schema), schema)
    elif found.known_as == "DataFrame" and (known := known_schema(value, _MAX_COLUMNS)):
        yield from _columns(*known)


def database(connection: Any, values: bool) -> Iterator[str]:
    yield _ADVICE["duckdb"]
    with connection.cursor() as cursor:  # A query on the connection itself would discard a result not yet fetched.
        rows = cursor.execute(_CATALOG).fetchall()
    lines = [
        f"  {label(table if schema == 'main' else f'{schema}.{table}')}: "
        + listed([f"{label(name)} ({without_members(dtype)})" for *_, name, dtype in columns], 600)
        for (schema, table), columns in groupby(rows, key=lambda row: row[:2])
    ]
    yield f"Tables and views, not counting temporary or attached ones:{'' if lines else ' none'}"
    yield from fitting(lines, len(lines), 5_000)


def _columns(width: int, schema: Schema) -> Iterator[str]:
    yield "Columns:"
    yield from fitting((f"  {name}: {dtype}" for name, dtype in schema), width, 5_000)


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
