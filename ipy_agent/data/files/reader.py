"""A program that reads the start of each table in a workbook, a Parquet file or a database, and prints it as JSON.

It has a process of its own. There no module of the user's can shadow a library, a damaged file cannot crash the
kernel, and closing a database does not drop the locks that the kernel holds on it. It imports nothing of ours, so it
starts at once. Its current folder is a temporary one.
"""

import datetime
import glob
import html
import importlib.util
import json
import re
import shutil
import sys
import threading
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

Found = dict[str, Any]

SECONDS = 0.4  # for reading rows, shared among a file's tables
MAX_TABLES = 50  # The others are only named.
MAX_ROWS, MAX_CELLS = 20_000, 100_000
MAX_CELL = 20_000  # characters: enough for a secret to be recognised before it is cut
MAX_COPY = 200_000_000  # bytes of a locked database
MAX_LAST_GROUP = 50_000_000  # bytes of a Parquet row group that are read for the sake of its last rows
MIN_ROWS = 30


class UnreadableFile(Exception):
    """The file cannot be read. The message says why, and holds nothing from the file."""


def tables_in(path: Path) -> Iterator[Found]:
    """The file's format, then its tables. Its first bytes decide the format, since `.db` or `.xls` says little."""
    with path.open("rb") as stream:
        start = stream.read(16)
    if start.startswith(b"SQLite format 3\0"):
        yield {"format": "SQLite"}
        yield from _sqlite(path)
    elif start[8:12] == b"DUCK":
        yield {"format": "DuckDB"}
        yield from _duckdb(path)
    elif start.startswith(b"PAR1"):
        yield {"format": "Parquet"}
        yield _PARQUET_READERS[_installed(*_PARQUET_READERS)](path)
    elif start.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(path)
        is_open_document = "content.xml" in archive.namelist()
        yield {"format": "OpenDocument" if is_open_document else "Excel"}
        yield from _ods(archive) if is_open_document else _xlsx(path)
    elif start.startswith(b"\xd0\xcf\x11\xe0"):
        if path.suffix.lower() != ".xls":
            raise UnreadableFile("it has a password, or is an .xls file under another name")
        yield {"format": "Excel 97"}
        yield from _xls(path)
    elif start.startswith(b"\x28\xb5\x2f\xfd"):
        yield {"decompressed": _zstandard(path).read(int(sys.argv[2])).decode("latin-1")}


def _installed(*libraries: str) -> str:
    if found := next(filter(importlib.util.find_spec, libraries), None):
        return found
    raise UnreadableFile(
        f"that needs {' or '.join(libraries)}, which this kernel lacks. `%pip install {libraries[0]}` adds it"
    )


def _zstandard(path: Path) -> Any:
    if _installed("zstandard", "pyarrow") == "pyarrow":
        return import_module("pyarrow").input_stream(str(path), "zstd")
    return import_module("zstandard").open(path)


def _each(readers: Sequence[tuple[Found, Callable[[float], Found]]]) -> Iterator[Found]:
    """Give each table its share of the time that is left. One that fails does not hide the others."""
    end = time.monotonic() + SECONDS
    for position, (found, read) in enumerate(readers[:MAX_TABLES]):
        now = time.monotonic()
        try:
            yield found | read(now + (end - now) / (min(len(readers), MAX_TABLES) - position))
        except Exception as error:
            yield found | {"remarks": [f"Not read ({type(error).__name__})"]}
    if readers[MAX_TABLES:]:
        yield {"others": [found["name"] for found, _ in readers[MAX_TABLES:]]}


def _first(rows: Iterable[Sequence[Any]], deadline: float) -> tuple[list[Sequence[Any]], bool]:
    """As many rows as time and room allow, and whether they are all."""
    taken: list[Sequence[Any]] = []
    cells = 0
    with suppress(TimeoutError):
        for row in rows:
            is_spent = len(taken) == MAX_ROWS or cells > MAX_CELLS or time.monotonic() > deadline
            if is_spent and len(taken) >= MIN_ROWS:
                break
            taken.append(row)
            cells += len(row)
        else:
            return taken, True
    return taken, False


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return "<bytes>"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and not value.tzinfo:
        value = value.date()
    return "" if value is None else str(value)[:MAX_CELL]


def _typed(
    columns: Sequence[Sequence[str]], rows: int | None, first: Sequence[Sequence[Any]], last: Sequence[Sequence[Any]]
) -> Found:
    """A table whose file states its names and types."""
    return {
        "columns": columns,
        "rows": rows,
        "read": len(first),
        "missing": [sum(cell is None or cell != cell for cell in cells) for cells in zip(*first, strict=True)],
        "first": [list(map(_text, row)) for row in first[:20]],
        "last": [list(map(_text, row)) for row in last[-2:]],
    }


def _sample_size(width: int) -> int:
    return max(min(MAX_ROWS, MAX_CELLS // max(width, 1)), MIN_ROWS)


# Workbooks


def _sheet(rows: Iterable[Sequence[Any]], deadline: float) -> Found:
    taken, whole = _first(rows, deadline)

    def plain(cell: object) -> object:
        if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
            return int(cell)
        return cell if type(cell) in (int, float) else _text(cell)

    return {"grid": [list(map(plain, row)) for row in taken], "whole": whole}


class _SharedStrings:
    """A workbook's strings, parsed only as far as they are needed. openpyxl would parse them all first."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._items: list[bytes] = [b""]  # The last is unfinished.
        self._end = time.monotonic() + SECONDS + 0.1

    def __getitem__(self, index: int) -> str:
        while len(self._items) <= index + 1:
            if time.monotonic() > self._end:
                raise TimeoutError
            if not (more := self._stream.read(500_000)):
                raise IndexError(index)
            # A later sheet's strings may follow a million others, which an XML parser takes seconds to pass.
            self._items[-1:] = re.split(rb"</(?:\w+:)?si>|<(?:\w+:)?si ?/>", self._items[-1] + more)
        item = re.sub(rb"(?s)<(?:\w+:)?rPh\b.*?rPh>", b"", self._items[index])  # phonetic guides
        texts = re.findall(rb"<(?:\w+:)?t(?: [^>]*)?>([^<]*)</", item)
        return html.unescape(b"".join(texts).decode(errors="replace"))


def _xlsx(path: Path) -> Iterator[Found]:
    _installed("openpyxl")
    sys.modules.update(dict.fromkeys(["numpy", "PIL"]))  # type: ignore[arg-type]  # Optional, and slow to import.
    excel = import_module("openpyxl.reader.excel")
    # To find the size of a sheet that does not state it, openpyxl would parse all of it.
    excel.ReadOnlyWorksheet._get_size = lambda _: None
    reader = excel.ExcelReader(path.open("rb"), read_only=True, data_only=True, keep_links=False)

    def read_strings() -> None:
        if part := reader.package.find(excel.SHARED_STRINGS):
            reader.shared_strings = _SharedStrings(reader.archive.open(part.PartName[1:]))

    def read(sheet: Any, deadline: float) -> Found:
        start = sheet._get_source().read(200_000)
        found = _sheet(sheet.iter_rows(values_only=True), deadline)
        if stated := re.search(rb'<dimension ref="\w+:[A-Z]+(\d+)"', start):
            found["stated"] = int(stated[1])
        remarks = {
            "It is hidden": sheet.sheet_state != "visible",
            "Some formulas have no saved result, and count as missing": re.search(
                rb"</f>(<v ?/>|<v></v>)?</c>", re.sub(rb't="str"><f[^<]*</f>', b"", start)
            ),
        }
        return found | {"remarks": [remark for remark, applies in remarks.items() if applies]}

    reader.read_strings = read_strings
    reader.read()
    return _each([({"name": sheet.title, "kind": "Sheet"}, partial(read, sheet)) for sheet in reader.wb.worksheets])


def _xls(path: Path) -> Iterator[Found]:
    xlrd = import_module(_installed("xlrd"))
    book = xlrd.open_workbook(path, on_demand=True, logfile=sys.stderr)

    def value(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    def read(name: str, deadline: float) -> Found:
        sheet = book.sheet_by_name(name)
        return _sheet((list(map(value, row)) for row in sheet.get_rows()), deadline) | {"stated": sheet.nrows}

    return _each([({"name": name, "kind": "Sheet"}, partial(read, name)) for name in book.sheet_names()])


def _ods(archive: zipfile.ZipFile) -> Iterator[Found]:
    """The sheets, from their one XML stream. odfpy would build the whole document before it gave a row."""
    table, office = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office"))
    events = iterparse(archive.open("content.xml"), ("start", "end"))
    deadline = time.monotonic() + SECONDS

    def value(cell: Any) -> object:
        if (number := cell.get(f"{office}value")) is not None:
            return float(number)
        stated = cell.get(f"{office}date-value", "").removesuffix("T00:00:00") or cell.get(f"{office}boolean-value")
        return stated or "\n".join("".join(text.itertext()) for text in cell.findall("{*}p"))

    def repeated(items: Iterable[tuple[Any, Any]], attribute: str, empty: object) -> Iterator[Any]:
        """Expand repeated cells or rows, except the empty ones at the end, of which there may be a million."""
        held = 0
        for node, item in items:
            times = min(int(node.get(f"{table}number-{attribute}-repeated", 1)), MAX_ROWS + 1)
            if item == empty:
                held = min(held + times, MAX_ROWS + 1)
            else:
                yield from [empty] * held + [item] * times
                held = 0

    def rows() -> Iterator[tuple[Any, list[object]]]:
        for event, node in events:
            if event == "end" and node.tag == f"{table}table":
                return
            if event == "end" and node.tag == f"{table}table-row":
                yield node, list(islice(repeated(((cell, value(cell)) for cell in node), "columns", ""), 16_384))

    sheets = (node for event, node in events if event == "start" and node.tag == f"{table}table")
    for position, node in enumerate(sheets):
        found = {"name": node.get(f"{table}name"), "kind": "Sheet"} | _sheet(repeated(rows(), "rows", []), deadline)
        is_last = not found["whole"] or position + 1 == MAX_TABLES
        yield found | {"remarks": ["Any later sheets were not reached"] if is_last else []}
        if is_last:
            return


# Parquet


def _parquet_by_pyarrow(path: Path) -> Found:
    arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    with suppress(KeyError):  # Before pyarrow 14.0.1, this type unpickles what the file says.
        arrow.unregister_extension_type("arrow.py_extension_type")
    file = parquet.ParquetFile(path.open("rb"), buffer_size=65_536, pre_buffer=False)
    schema, metadata = file.schema_arrow, file.metadata
    groups = [group for group in range(metadata.num_row_groups) if metadata.row_group(group).num_rows]

    def cells(column: Any) -> list[Any]:
        # Python's times hold neither nanoseconds nor every year, and converting them would import pandas.
        with suppress(arrow.ArrowException, ValueError, OverflowError):
            return list((column.cast("string") if arrow.types.is_temporal(column.type) else column).to_pylist())
        return ["<not shown>"] * len(column)

    def rows(batch: Any) -> list[Sequence[Any]]:
        return list(zip(*map(cells, batch.columns), strict=True))

    def kind(field: Any) -> str:
        extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
        return f"{field.type} ({extension})" if extension else str(field.type)

    columns = [(field.name, kind(field)) for field in schema]
    if not groups:
        return _typed(columns, 0, [], [])
    opening, ending = metadata.row_group(groups[0]), metadata.row_group(groups[-1])
    row_bytes = opening.total_byte_size // opening.num_rows + 1
    first = next(file.iter_batches(min(_sample_size(len(schema)), 5_000_000 // row_bytes + 3)))
    last = []
    # Cells that repeat take little room in the file, but not in memory.
    if ending.total_byte_size <= MAX_LAST_GROUP and ending.num_rows * len(schema) <= MAX_LAST_GROUP / 2:
        last = rows(file.read_row_group(groups[-1]).slice(max(ending.num_rows - 2, 0)))
    found = _typed(columns, metadata.num_rows, rows(first.slice(0, 20)), last)
    found |= {"read": len(first), "missing": [column.null_count for column in first.columns]}
    is_flat = not any(field.type.num_fields for field in schema) and metadata.num_columns == len(schema)
    if is_flat and len(first) < metadata.num_rows and len(groups) * len(schema) <= 20_000:
        statistics = [[metadata.row_group(g).column(c).statistics for g in groups] for c in range(len(schema))]
        if all(part is not None and part.has_null_count for column in statistics for part in column):
            found["missing"] = [sum(part.null_count for part in column) for column in statistics]
            found["read"] = metadata.num_rows
    return found


def _parquet_by_duckdb(path: Path) -> Found:
    connection = _duckdb_connection()
    source = f"read_parquet({_literal(glob.escape(str(path)))}, hive_partitioning = false)"
    columns = [row[:2] for row in connection.execute(f"DESCRIBE FROM {source}").fetchall()]
    return _duckdb_rows(connection, source, columns, (), time.monotonic() + SECONDS)


def _parquet_by_polars(path: Path) -> Found:
    polars = import_module("polars")
    frame = polars.scan_parquet(path, glob=False)
    columns = [(name, str(kind)) for name, kind in frame.collect_schema().items()]
    rows = frame.select(polars.len()).collect().item()
    first, last = frame.head(_sample_size(len(columns))), frame.slice(max(rows - 2, 0), 2)
    return _typed(columns, rows, first.collect().rows(), last.collect().rows())


_PARQUET_READERS = {"pyarrow": _parquet_by_pyarrow, "duckdb": _parquet_by_duckdb, "polars": _parquet_by_polars}


# Databases. Views, virtual tables and generated columns are the user's SQL, so none of them is read.

_NOT_RUN = {"remarks": ["Not read, since that would run its SQL"]}
_GENERATED = "(computed, not read)"


def _quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@contextmanager
def _interrupted_after(seconds: float, connection: Any) -> Iterator[None]:
    """Interrupt the connection's query if the block takes longer than `seconds`."""
    timer = threading.Timer(seconds, connection.interrupt)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _copy(path: Path, *companions: str) -> Path:
    """A copy of a locked database, with its logs."""
    files = {suffix: file for suffix in ("", *companions) if (file := Path(f"{path}{suffix}")).is_file()}
    if sum(file.stat().st_size for file in files.values()) > MAX_COPY:
        raise UnreadableFile("it is locked, and too large to copy. Use the connection that holds it")
    for suffix, file in files.items():
        shutil.copyfile(file, f"copy{suffix}")
    return Path("copy").absolute()


def _with_generated(found: Found, generated: Iterable[str]) -> Found:
    for position, (name, kind) in enumerate(found["columns"]):
        if name in generated:
            found["columns"][position] = (name, f"{kind} {_GENERATED}".strip())
            found["missing"][position : position + 1] = [0]
    return found


def _sqlite(path: Path) -> Iterator[Found]:
    import sqlite3

    def opened(file: Path, options: str) -> tuple[sqlite3.Connection, list[Any]]:
        connection = sqlite3.connect(f"{file.as_uri()}?{options}", uri=True, timeout=0)
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("PRAGMA trusted_schema = OFF")
        listing = "SELECT name, type, rootpage FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY type"
        return connection, [row for row in connection.execute(listing) if not row[0].startswith("sqlite_")]

    wal, shm, journal = (Path(f"{path}-{suffix}").exists() for suffix in ("wal", "shm", "journal"))
    try:
        if wal and not shm:
            raise sqlite3.OperationalError
        # Even a read-only connection would leave -wal and -shm files beside a database in WAL mode.
        connection, listed = opened(path, "mode=ro&readonly_shm=1" if wal or journal else "immutable=1")
    except sqlite3.OperationalError:
        connection, listed = opened(_copy(path, "-wal", "-journal"), "mode=rw")

    def read(name: str, deadline: float) -> Found:
        table = _quoted(name)
        info = connection.execute(f"PRAGMA table_xinfo({table})").fetchall()
        generated = {row[1] for row in info if row[6] == 2}
        select = f"SELECT {', '.join('NULL' if row[1] in generated else _quoted(row[1]) for row in info)} FROM {table}"
        first, whole = _first(connection.execute(f"{select} NOT INDEXED"), (time.monotonic() + deadline) / 2)
        rows, last, highest = len(first) if whole else None, first, None
        if not whole:
            last = []
            with suppress(sqlite3.OperationalError):  # A table may have no rowid.
                last = connection.execute(f"{select} ORDER BY _rowid_ DESC LIMIT 2").fetchall()[::-1]
                highest = connection.execute(f"SELECT max(_rowid_) FROM {table}").fetchone()[0]
            seconds = max(deadline - time.monotonic(), 0.005)
            with _interrupted_after(seconds, connection), suppress(sqlite3.OperationalError):
                rows = connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
        found = _typed([(row[1], row[2] or "any") for row in info], rows, first, last)
        return _with_generated(found, generated) | {"highest_rowid": highest}

    return _each(
        [
            ({"name": name, "kind": kind.title()}, partial(read, name) if page else lambda _: _NOT_RUN)
            for name, kind, page in listed
        ]
    )


def _duckdb_connection() -> Any:
    options = ("autoinstall_known_extensions", "autoload_known_extensions")
    connection = import_module(_installed("duckdb")).connect(config=dict.fromkeys(options, "false"))
    connection.execute("SET enable_progress_bar = false")
    return connection


def _duckdb(path: Path) -> Iterator[Found]:
    connection = _duckdb_connection()

    def attach(address: object) -> None:
        # The file's macros cannot stand in for built-in functions, since it is not the default database.
        connection.execute(f"ATTACH {_literal(str(address))} AS file (TYPE duckdb, READ_ONLY)")

    try:
        attach(path)
    except import_module("duckdb").IOException as error:
        if "lock" not in str(error) and "another process" not in str(error):
            raise
        is_large = path.stat().st_size > MAX_COPY / 2 and importlib.util.find_spec("fsspec")
        attach(_unlocked(connection, path) if is_large else _copy(path, ".wal"))
    connection.execute("SET enable_external_access = false")

    def read(schema: str, name: str, sql: str, deadline: float) -> Found:
        table = _quoted("file", schema, name)
        info = connection.execute(f"FROM pragma_table_info({_literal(table)})").fetchall()
        # The catalog shows a generated column's expression as its default.
        generated = {row[1] for row in info if "GENERATED ALWAYS" in sql and row[4] is not None}
        return _duckdb_rows(connection, table, [row[1:3] for row in info], generated, deadline)

    def listed(columns: str, catalog: str) -> list[Any]:
        query = f"SELECT schema_name, {columns} FROM duckdb_{catalog}() WHERE database_name = 'file' ORDER BY ALL"
        return list(connection.execute(query).fetchall())

    def title(schema: str, name: str, kind: str) -> Found:
        return {"name": name if schema == "main" else f"{schema}.{name}", "kind": kind}

    readers: list[tuple[Found, Callable[[float], Found]]]
    readers = [(title(row[0], row[1], "Table"), partial(read, *row)) for row in listed("table_name, sql", "tables")]
    readers += [(title(row[0], row[1], "View"), lambda _: _NOT_RUN) for row in listed("view_name", "views")]
    return _each(readers)


def _unlocked(connection: Any, path: Path) -> str:
    """An address for `path` through fsspec. DuckDB takes no lock there, so it can read beside a writer."""
    local = import_module("fsspec.implementations.local").LocalFileSystem
    strip = classmethod(lambda _, address: address.removeprefix("unlocked://"))
    connection.register_filesystem(type("Unlocked", (local,), {"protocol": "unlocked", "_strip_protocol": strip})())
    return f"unlocked://{path}"


def _duckdb_rows(
    connection: Any, source: str, columns: list[Sequence[str]], generated: Iterable[str], deadline: float
) -> Found:
    cells = ("NULL" if name in generated else f"left({_quoted(name)}::VARCHAR, {MAX_CELL})" for name, _ in columns)
    select = f"SELECT {', '.join(cells)} FROM {source}"
    rows = connection.execute(f"SELECT count(*) FROM {source}").fetchone()[0]
    size = min(_sample_size(len(columns)), 5000) if time.monotonic() < deadline else MIN_ROWS
    first = connection.execute(f"{select} LIMIT {size}").fetchall()
    last = first if len(first) == rows else []
    if not last and time.monotonic() < deadline:
        seconds = deadline - time.monotonic()
        with _interrupted_after(seconds, connection), suppress(import_module("duckdb").InterruptException):
            last = connection.execute(f"{select} LIMIT 2 OFFSET {max(rows - 2, 0)}").fetchall()
    return _with_generated(_typed(columns, rows, first, last), generated)


def main() -> None:
    sys.path += sys.argv[3:]
    try:
        for found in tables_in(Path(sys.argv[1])):
            print(json.dumps(found), flush=True)
    except UnreadableFile as error:
        print(json.dumps({"fault": str(error)}))
    except Exception as error:
        print(json.dumps({"fault": f"it may be damaged ({type(error).__name__})", "detail": str(error)[:MAX_CELL]}))


if __name__ == "__main__":
    main()
