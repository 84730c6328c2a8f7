"""The time and size of a profile, for a large file of each format."""

import gzip
import shutil
import sqlite3
import statistics
from collections.abc import Iterator
from contextlib import closing
from itertools import product
from pathlib import Path

import duckdb
import xlwt

from benchmarks.harness import Row, scripted_agent
from ipy_agent.core.text import size
from tests.support.model_server import calls, says
from tests.support.workbook import write_workbook

ROUNDS = 3
SHEET_ROWS = 1_000_000
SALES = """
SELECT n AS id, (DATE '2024-01-01' + (n % 365)::INT)::VARCHAR AS day, md5(n::VARCHAR) AS customer,
    'shop ' || n % 50 AS shop, CASE WHEN n % 9 > 0 THEN random() * 100 END AS price, n % 12 AS units
FROM range({}) AS numbers(n)
"""


def data_files() -> Iterator[Row]:
    """Each time is that of a whole turn in which the model reads the file, with the file in the system's cache."""
    with scripted_agent() as (kernel, server):

        def measured(name: str, label: str = "") -> Row:
            seconds = []
            for _ in range(ROUNDS):
                server.script(calls("read_file", path=name), says("Done."))
                seconds.append(kernel.time("%agent Look.").clock)
            text = server.requests[-1].results[-1].text
            assert "Columns: " in text, text
            what = f"{name}{label}, {size((kernel.folder / name).stat().st_size)}"
            rows = next(line for line in text.split("\n") if "columns." in line).partition(": ")[2].partition(", ")[0]
            return Row(what, statistics.median(seconds), "{:.2f} s", f"{len(text.encode()):,} bytes; {rows}", 1)

        for name in _write_files(kernel.folder):
            yield measured(name)
            if name.endswith(".duckdb"):
                kernel.do(f"import duckdb; get_ipython().meta.held = duckdb.connect({name!r})")
                yield measured(name, " held open")
                kernel.do("get_ipython().meta.held.close()")
            (kernel.folder / name).unlink()


def _write_files(folder: Path) -> Iterator[str]:
    """One at a time, to spare the disk."""
    with duckdb.connect() as connection:
        for name, rows in (("whole.csv", 24_000), ("sales.csv", 10**7), ("sales.jsonl", 3 * 10**6)):
            connection.execute(f"COPY ({SALES.format(rows)}) TO '{folder / name}'")
            if name == "sales.csv":
                with (folder / name).open("rb") as plain, gzip.open(folder / "sales.csv.gz", "wb", 1) as packed:
                    shutil.copyfileobj(plain, packed)
                yield "sales.csv.gz"
            yield name
        connection.execute(f"COPY ({SALES.format(10**7)}) TO '{folder / 'sales.parquet'}'")
        yield "sales.parquet"
        columns = ", ".join(f"random() AS c{n}" for n in range(5000))
        connection.execute(f"COPY (SELECT {columns} FROM range(300)) TO '{folder / 'wide.csv'}'")
        yield "wide.csv"
    with duckdb.connect(folder / "sales.duckdb") as connection:
        connection.execute(f"CREATE TABLE sales AS {SALES.format(10**7)}")
    yield "sales.duckdb"
    with closing(sqlite3.connect(folder / "sales.db")) as database:
        database.execute(
            "CREATE TABLE sales AS"
            " WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT 1e7)"
            " SELECT n AS id, hex(randomblob(16)) AS customer, n % 12 AS units FROM numbers"
        )
    yield "sales.db"
    write_workbook(folder / "sales.xlsx", [f"<t>customer {n}</t>" for n in range(SHEET_ROWS)])
    yield "sales.xlsx"
    book = xlwt.Workbook()
    sheet = book.add_sheet("sales")
    for row, column in product(range(65_536), range(6)):  # as many rows as the format holds
        sheet.write(row, column, row / 8 if column else f"customer {row}")
    book.save(folder / "sales.xls")
    yield "sales.xls"
