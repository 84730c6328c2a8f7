"""Descriptions of SQLite, DuckDB and SQLAlchemy connections for `inspect_variable`.

Only stored tables on this machine are read. No view runs, and the user's transaction and results are left alone.
"""

import gc
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from ipy_agent.core.introspection import attributes, instance_dict
from ipy_agent.core.text import count
from ipy_agent.data.describe_python import lines_within, preview_named
from ipy_agent.data.labels import Sharing
from ipy_agent.data.objects import Kind, label, listed, type_of
from ipy_agent.data.tables import without_members

_SECONDS = 1.0  # After this long, tables are listed without counts and samples.
_MAX_TABLES = 200
_COUNTED_ROWS = 1_000_000
_SAMPLED_TABLES, _SAMPLED_ROWS, _SAMPLED_COLUMNS = 8, 3, 12
_CELL = 200  # characters that are fetched of a value, which is enough to tell a secret
_USE_CODE = "Use run_python to query it."

Query = Callable[[str], list[Any]]


@dataclass(frozen=True)
class _DatabaseTable:
    name: str
    columns: Sequence[tuple[str, str]]  # each one's name and type
    source: str = ""  # its name in SQL; empty if it must not be read
    remark: str = ""
    # The name of each stored column, and the SQL for a short form of it. A generated one could call a user's function.
    sampled: Sequence[tuple[str, str]] = ()
    estimate: int = 0  # of its rows, where the database keeps one


def describe_database(connection: Any, sharing: Sharing) -> Iterator[str]:
    if sharing.catalogs:
        sharing = replace(sharing, is_name=lambda _: True)
    by_library = {"duckdb": _duckdb, "sqlite3": _sqlite, "sqlalchemy": _sqlalchemy}
    return by_library[type_of(connection).library](connection, sharing)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _table_lines(tables: Sequence[_DatabaseTable], query: Query, sharing: Sharing) -> Iterator[str]:
    deadline = time.monotonic() + _SECONDS

    def lines(position: int, table: _DatabaseTable) -> Iterator[str]:
        is_read = table.source and time.monotonic() < deadline
        remark = _row_count(table, query) if is_read else table.remark
        schema = tuple((label(name), without_members(dtype) or "any") for name, dtype in table.columns)
        yield f"  {sharing.label(label(table.name))}: " + "; ".join(
            filter(None, [sharing.columns(schema, None, 600), remark])
        )
        sampled = dict(table.sampled[:_SAMPLED_COLUMNS])
        if is_read and sampled and sharing.values and position < _SAMPLED_TABLES:
            selected = ", ".join(f"{sql} AS c{number}" for number, sql in enumerate(sampled.values()))
            for row in query(f"SELECT {selected} FROM {table.source} LIMIT {_SAMPLED_ROWS}"):
                cells = zip(sampled, row, strict=True)
                shown = [f"{label(name)}={preview_named(name, cell, sharing, 30)}" for name, cell in cells]
                yield f"    {listed(shown, 200)}"

    yield f"Tables and views, not counting temporary or attached ones:{'' if tables else ' none'}"
    yield from lines_within(("\n".join(lines(*entry)) for entry in enumerate(tables)), len(tables), 5_000)


def _row_count(table: _DatabaseTable, query: Query) -> str:
    [(rows,)] = query(f"SELECT count(*) FROM (SELECT 1 FROM {table.source} LIMIT {_COUNTED_ROWS + 1})")
    if rows <= _COUNTED_ROWS:
        return count(rows, "row")
    return f"about {table.estimate:,} rows" if table.estimate else f"over {_COUNTED_ROWS:,} rows"


# DuckDB

DUCKDB_ADVICE = "Keep the work in DuckDB, in SQL or relations, and call .df() only on a small result."
_OWN_DATABASE = "NOT internal AND database_name = current_database()"
_DUCKDB_COLUMNS = f"""
    SELECT database_name, schema_name, table_name, column_name, data_type, column_default IS NULL FROM duckdb_columns()
    WHERE {_OWN_DATABASE} ORDER BY schema_name, table_name, column_index LIMIT 5000
"""
_DUCKDB_TABLES = f"""
    SELECT schema_name, table_name, estimated_size, contains(sql, 'GENERATED ALWAYS') FROM duckdb_tables()
    WHERE {_OWN_DATABASE}
"""
_DUCKDB_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DOUBLE|FLOAT|BOOLEAN")


def _duckdb(connection: Any, sharing: Sharing) -> Iterator[str]:
    yield DUCKDB_ADVICE
    # A cursor is a connection of its own. A query on the user's would discard a result not yet fetched.
    with connection.cursor() as cursor:

        def query(sql: str) -> list[Any]:
            return list(cursor.execute(sql).fetchall())

        # Listing tables asks every attached database, whatever the filter.
        for name, kind, path in query("SELECT database_name, type, coalesce(path, '') FROM duckdb_databases()"):
            if kind != "duckdb" or "://" in path:
                yield f"Its tables were not listed, since the attached {label(name)} may be remote. {_USE_CODE}"
                return
        stored = {(schema, name): rest for schema, name, *rest in query(_DUCKDB_TABLES)}
        tables = []
        for path, group in groupby(query(_DUCKDB_COLUMNS), key=lambda row: row[:3]):
            columns = [row[3:] for row in group]
            name = path[2] if path[1] == "main" else f"{path[1]}.{path[2]}"
            table = _DatabaseTable(name, [column[:2] for column in columns], remark="a view, not run")
            if path[1:] in stored:
                estimate, has_generated = stored[path[1:]]
                # The catalog gives a generated column's expression as its default.
                sampled = [_duckdb_cell(*column) for *column, no_default in columns if no_default or not has_generated]
                table = _DatabaseTable(name, table.columns, ".".join(map(_quoted, path)), "", sampled, estimate)
            tables.append(table)
        yield from _table_lines(tables, query, sharing)
    yield "Changes that are not committed are left out."


def _duckdb_cell(name: str, dtype: str) -> tuple[str, str]:
    column = _quoted(name)
    if "STRUCT(" in dtype or "MAP(" in dtype:  # As text, a field with a secret's name would not be hidden.
        return name, "'<nested>'"
    return name, column if _DUCKDB_NUMBER.fullmatch(dtype) else f"left(CAST({column} AS VARCHAR), {_CELL})"


# SQLite

# A column that is selected as an expression, here with a plus, passes through none of the user's converters.
_SQLITE_TABLES = r"""
    SELECT +name, +type, +rootpage FROM main.sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name
"""
_SQLITE_FUNCTIONS = ("count", "like", "substr", "typeof")  # those that the queries here call
_GENERATED = 2  # in the `hidden` column of table_xinfo


def _sqlite(connection: Any, sharing: Sharing) -> Iterator[str]:
    sqlite3 = sys.modules["sqlite3"]
    # A connection has no getters for its hooks, but the garbage collector sees them.
    own = (type(connection), str, sqlite3.Connection.row_factory.__get__(connection))
    hooks = [part for part in gc.get_referents(connection) if callable(part) and not any(part is one for one in own)]
    if any(instance_dict(hook).get("__wrapped__") is not connection for hook in hooks):  # Its statement cache wraps it.
        yield f"It was not read, since that would call its text factory, authorizer or other callback. {_USE_CODE}"
        return
    try:
        cursor = sqlite3.Cursor(connection)  # Made this way, it has no row factory.
        file = cursor.execute("PRAGMA database_list").fetchall()[0][2]
    except sqlite3.ProgrammingError:
        yield "It is closed, or belongs to another thread."
        return
    with closing(cursor):
        if not file:
            yield from _sqlite_tables(cursor, sharing)
            return
    yield from _sqlite_file(Path(file), sharing)
    if sqlite3.Connection.in_transaction.__get__(connection):
        yield "A transaction is open, and its changes are left out."


def _sqlite_file(file: Path, sharing: Sharing) -> Iterator[str]:
    """Describe the file through a new connection. On the user's, a read inside a transaction would keep its lock."""
    sqlite3 = sys.modules["sqlite3"]
    yield f"File: {file}"
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=0.1)) as own:
            own.text_factory = lambda text: text.decode("utf-8", "replace")
            yield from _sqlite_tables(own.cursor(), sharing)
    except sqlite3.OperationalError as error:
        yield f"A second connection could not read it ({error.sqlite_errorname}). {_USE_CODE}"


def _sqlite_tables(cursor: Any, sharing: Sharing) -> Iterator[str]:
    def query(sql: str) -> list[Any]:
        return list(cursor.execute(sql).fetchall())

    if any(name in _SQLITE_FUNCTIONS and not built_in for name, built_in, *_ in query("PRAGMA function_list")):
        yield f"It was not read, since a function of the user's replaces one of SQLite's. {_USE_CODE}"
        return
    tables: list[_DatabaseTable] = []
    for name, kind, page in query(_SQLITE_TABLES):
        if kind == "view" or not page or len(tables) >= _MAX_TABLES:
            remark = "a view, not run" if kind == "view" else "not read" if page else "a virtual table, not read"
            tables.append(_DatabaseTable(name, (), remark=remark))
            continue
        columns = query(f"PRAGMA main.table_xinfo({_quoted(name)})")
        sampled = [_sqlite_cell(column[1]) for column in columns if column[6] != _GENERATED]
        tables.append(_DatabaseTable(name, [column[1:3] for column in columns], f"main.{_quoted(name)}", "", sampled))
    yield from _table_lines(tables, query, sharing)


def _sqlite_cell(name: str) -> tuple[str, str]:
    column = _quoted(name)
    text = f"substr({column}, 1, {_CELL})"
    return name, f"CASE typeof({column}) WHEN 'text' THEN {text} WHEN 'blob' THEN '<blob>' ELSE {column} END"


# SQLAlchemy


def _sqlalchemy(value: Any, sharing: Sharing) -> Iterator[str]:
    """Describe an engine without taking a connection from its pool, which would run listeners and then roll back."""
    if type_of(value).known_as == "Session":
        value = attributes(value).get("bind")
        if type_of(value).kind is not Kind.DATABASE:
            yield f"It is bound to no single engine. {_USE_CODE}"
            return
    stored = attributes(value)
    engine = attributes(stored.get("engine", value))
    url = engine["url"]
    yield f"Driver: {url.drivername}"
    if url.drivername not in ("sqlite", "sqlite+pysqlite"):
        yield f"Nothing was asked of the database, since a query may be slow or billed. {_USE_CODE}"
        return
    pool = attributes(engine["pool"])
    of_this_thread = getattr(pool.get("_conn"), "current", lambda: None)()
    idle = attributes(pool.get("_pool")).get("queue", ())
    holders = (stored.get("_dbapi_connection"), pool.get("connection"), of_this_thread, *idle)
    for connection in (attributes(holder).get("dbapi_connection") for holder in holders):
        if type_of(connection).library == "sqlite3":
            yield from _sqlite(connection, sharing)
            return
    if url.database and Path(url.database).is_file():
        yield from _sqlite_file(Path(url.database).absolute(), sharing)
    else:
        yield f"It has no open connection to read through. {_USE_CODE}"
