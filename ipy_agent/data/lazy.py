"""What Dask, Spark, DuckDB and lazy polars already know about a result that is not computed yet."""

from typing import Any

from ipy_agent.core.static import as_base, attributes
from ipy_agent.data.dtypes import dtype_name
from ipy_agent.data.kinds import library_class, type_of
from ipy_agent.data.scalars import label
from ipy_agent.data.tables import Schema, table_of


def plain_query(value: object) -> Any:
    return as_base(value, library_class(value))


def known_schema(value: object, limit: int) -> tuple[int, Schema] | None:
    """The number of columns and the first of them. Spark would have to ask its driver, and polars to open files."""
    found = type_of(value)
    if found.library == "duckdb":
        # From DuckDB 2 on, asking for `columns` binds the query again if the catalog has changed.
        relation = plain_query(value)
        names, types = attributes(value).get("_schema") or (relation.columns, relation.types)
        return len(names), tuple(zip(map(label, names[:limit]), map(dtype_name, types), strict=False))
    if found.library.startswith("dask") and found.known_as in ("DataFrame", "Series"):
        empty = table_of(plain_query(value)._meta)
        return empty.width, empty.schema(limit)
    return None
