"""The profile of a data file: from read_file, from @name, and for a file that the prompt names."""

import bz2
import gzip
import json
import lzma
import re
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import duckdb
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
import xlwt

from ipy_agent.data.files import reader
from tests.support.model_server import says
from tests.support.talk import say
from tests.support.workbook import write_workbook

CLEAN = "day,city,price,units\n2024-01-15,Zürich,1234.5,3\n2024-02-20,Zanzibar,,12\n2024-03-05,Köln,7.25,8\n"
COLUMNS = 'Columns: "day" date; "city" text; "price" float, 1 missing; "units" integer\n'
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(use):
    def profile(name, content=None, **arguments):
        if content is not None:
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return use("read_file", path=name, **arguments).text

    return profile


def sales(rows=3):
    frame = pd.DataFrame({"city": ["Oslo", "Zanzibar", "Köln"], "price": [1.234, None, 7.125], "units": [3, 12, 8]})
    return frame.iloc[[n % 3 for n in range(rows)]].assign(units=range(rows))


def save(frame, name):
    match Path(name).suffix:
        case ".xlsx" | ".ods":
            frame.to_excel(name, index=False)
        case ".xls":
            book = xlwt.Workbook()
            sheet = book.add_sheet("Sheet1")
            for r, row in enumerate([frame.columns, *frame.astype(object).where(frame.notna(), None).values]):
                for c, cell in enumerate(row):
                    sheet.write(r, c, cell)
            book.save(name)
        case ".parquet":
            frame.to_parquet(name, index=False, row_group_size=10_000)
        case ".jsonl":
            frame.to_json(name, orient="records", lines=True)
        case ".db":
            with closing(sqlite3.connect(name)) as connection:
                frame.to_sql("sales", connection, index=False)
        case ".duckdb":
            with duckdb.connect(name) as connection:
                connection.from_df(frame).create("sales")
        case _:
            frame.to_csv(name, index=False)


FORMATS = ["f.csv", "f.xlsx", "f.xls", "f.ods", "f.parquet", "f.jsonl", "f.db", "f.duckdb"]


def test_a_profile_gives_the_shape_the_layout_the_columns_and_some_rows(read):
    assert read("f.csv", CLEAN + "2024-04-01,Bern,1,1\n2024-05-01,Rome,2,2\n2024-06-01,a|b,3,NA\n").split("\n") == [
        "f.csv (CSV, utf-8, 157 B): 6 rows, 4 columns.",
        'Separator ",".',
        'Decimal mark ".".',
        "Counted as missing, besides empty cells: NA.",
        'Columns: "day" date; "city" text; "price" float, 1 missing; "units" integer, 1 missing',
        "First rows:",
        "2024-01-15 | Zürich | 1234.5 | 3",
        "2024-02-20 | Zanzibar |  | 12",
        "2024-03-05 | Köln | 7.25 | 8",
        "Last rows:",
        "2024-05-01 | Rome | 2 | 2",
        '2024-06-01 | "a|b" | 3 | NA',
        "[For raw lines, give `offset`.]",
    ]


@pytest.mark.parametrize(
    ("content", "remark"),
    [
        (SEMICOLONS, 'Separator ";".\nDecimal mark ","'),
        ("sep=;\n" + SEMICOLONS, 'Separator ";"'),
        (SEMICOLONS.encode("cp1252"), "cp1252 is a guess"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"), "utf-16"),
        (CLEAN.replace("\n", "\r").encode("utf-8-sig"), "utf-8"),
        ("Sales, by city\n\n" + SEMICOLONS, 'below 2 rows of titles or blanks: "Sales, by city"'),
        ("Sales,,,\nMade by,Ann,2024,\n,,,\n" + CLEAN, "below 3 rows"),
        (CLEAN.replace(",12\n", ",12\n\n,,,\n") + "\n,,,\n", "2 empty rows"),
        (CLEAN + "\nSource: shop\n", '1 row of notes below it: "Source: shop"'),
        (CLEAN.replace("units\n", "units\n,,EUR,pcs\n"), 'looks like units or names, and is left out: "EUR / pcs"'),
        ("# a, b, c, d\n" + "# note\n" * 20 + CLEAN, "below 21 rows"),
        (CLEAN.replace("units\n", "units\n-,,$,-\n"), "looks like units"),
        (CLEAN.replace("\n", ",\n"), "Separator"),
        (CLEAN.replace(",12\n", ",12\nday,city,price,units\n"), "1 repeat of the header"),
        (CLEAN.replace("Köln", '"Köln,\nam ""Rhein"""'), "Separator"),
        (CLEAN.replace("Köln", '"am \\"Rhein\\""'), "backslash"),
        (CLEAN.replace("Köln", '"Köln'), "quotes do not pair up"),
    ],
)
def test_a_table_as_people_save_it_has_the_columns_of_the_clean_one(read, content, remark):
    text = read("f.csv", content)
    assert "3 rows, 4 columns" in text and COLUMNS in text and remark in text


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("n;m\n1,234;1\n12,500;2\n", '"n" number (ambiguous, "," may mark decimals or thousands: "1,234")'),
        ("n;m\n1.234;1\n12.500;2\n", '"n" number (ambiguous, "." may'),
        ("n;m\n1,234;1,5\n12,500;2\n", '"n" float; "m" float'),
        ("n;m\n1.234;1,5\n12.500;2\n", '"n" integer (thousands marked by ".")'),
        ('n,m\n"$1,234.50",5%\n($3.00),7%\n', 'float (thousands marked by ",", with currency signs, negatives in'),
        ("n\n1,5\n2,25\n", '2 rows, 1 column.\nNo separator.\nDecimal mark ","'),
        ("d,n\n01/02/2024,1\n03/04/2024,2\n", '"d" date (ambiguous, day or month may be first'),
        ("d,n\n01/02/2024,1\n13/04/2024,2\n", '"d" date (day first)'),
        ("zip,n\n01234,1\n99999,2\n", '"zip" digits (with leading zeros)'),
        ("n,m\n1,1\n2,2\nlost,3\n", '"n" text (numbers or dates, but for 1 cell: "lost")'),
        ("Oslo,1\nRome,2\n", '2 rows, 2 columns.\nSeparator ",".\nThe first row looks like data'),
        ("land,2020,2021\nOslo,1,2\n", "Ambiguous: the first row is taken as the header"),
        ("a,b\nx,1\ny,2,3\nz,4\n", "1 row with too few or too many fields"),
        ("a,b\nx,1\nTotal,1\n", "may be a total"),
        (",n\nx,1\ny,2\n", 'Columns: "" text; "n" integer'),
        ("a, b \n1,2\n", '"a" integer; " b " integer'),
        ("a,b\n", "0 rows, 2 columns"),
    ],
)
def test_what_a_reader_could_get_wrong_is_said(read, content, words):
    assert words in read("f.csv", content)


def test_public_tables_are_counted_as_pandas_counts_them(read, shared_data):
    for name in ("titanic.csv", "hotel_data.csv", "election2016.csv", "baro_2015.csv", "YAHOO-BTC_USD_D.csv"):
        file = shared_data / "dabench/tables" / name
        text, frame = read(name, file.read_bytes()), pd.read_csv(file)
        assert f"{len(frame):,} rows, {frame.shape[1]} columns" in text
        assert re.findall(r"([\d,]+) missing", text) == [f"{n:,}" for n in frame.isna().sum() if n]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "zst"])
def test_a_compressed_table_is_profiled(read, suffix):
    name, data = f"f.csv.{suffix}", CLEAN.encode()
    if suffix == "zip":
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("f.csv", data)
    else:
        compress = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.get(suffix)
        Path(name).write_bytes(compress(data) if compress else pyarrow.compress(data, "zstd", asbytes=True))
    assert COLUMNS in read(name)


def test_a_long_text_file_is_profiled_only_if_it_is_plainly_a_table(read):
    assert '"x" integer; "y" float' in read("a.txt", "x  y\n" + "1  2.5\n" * 60)
    assert read("b.txt", "Hello, you.\n" * 60) == "Hello, you.\n" * 60


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_profiled_and_left_as_it_was_and_obeys_share(agent, read, tmp_path, name):
    save(sales(6).assign(units=range(987654321, 987654327), fee=0.5), name)
    for module in ("openpyxl", "xlrd", "duckdb", "pyarrow", "sqlite3", "json"):
        Path(f"{module}.py").write_text("open('ran', 'w')")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    text = read(name)
    assert "6 rows, 4 columns" in text and "Oslo | 1.234 | 987654321 | 0.5" in text
    assert re.search(r'"price" (float|double|REAL|DOUBLE), 2 missing', text)
    assert "Köln | 7.125 | 987654326" in text.partition("Last rows")[2]
    agent.share = "schema"
    text = read(name, offset=1)
    assert "6 rows, 4 columns" in text and re.search(r'"city" \w+; "price" \w+, 2 missing', text)
    assert not re.search("Oslo|Zanzibar|98765|1.234", text)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "rows", "counted", "has_end"),
    [
        ("f.csv", 150_000, r"about 1(49|50|51),000 rows.*Sampled", True),
        ("f.csv.gz", 150_000, r"more than [\d,]+ rows.*Sampled", False),
        ("f.jsonl", 60_000, r"about (59,9|60,[01])00 rows.*Sampled", True),
        ("f.db", 30_000, r"30,000 rows.*Sampled", True),
        ("f.parquet", 30_000, r"30,000 rows, 3 columns.\n.*10,000 missing", True),
    ],
)
def test_a_large_file_says_what_was_sampled(read, name, rows, counted, has_end):
    save(sales(rows), name)
    text = read(name)
    assert re.search(counted, text)
    assert (f"Köln | 7.125 | {rows - 1}" in text) == has_end


def test_a_wide_table_with_long_cells_takes_two_kilobytes(read):
    text = read("f.csv", ",".join(f"größe {n}" for n in range(3000)) + "\n" + (",".join(["ü" * 50] * 3000) + "\n") * 5)
    assert len(text.encode()) <= 2000
    assert "5 rows, 3,000 columns" in text and re.search(r"and 2,9\d\d more\nFirst rows", text)


def test_each_sheet_is_profiled_with_what_excel_hides(agent, read):
    book = openpyxl.Workbook()
    book.active.title = "Zanzibar"
    for row in ([None, "Zanzibar sales"], [], [None, "city", "n", "sum"], [None, "Oslo", 1, "=1+1"], [None, "R", "2"]):
        book.active.append(row)
    book.create_sheet("Sheet2").sheet_state = "hidden"
    book.save("f.xlsx")
    text = read("f.xlsx")
    assert 'Sheet "Zanzibar": 2 rows, 3 columns' in text and 'Sheet "Sheet2": empty.\nIt is hidden' in text
    assert all(words in text for words in ("below 2 rows", "1 empty column", "no saved result", "(stored as text)"))
    agent.share = "schema"
    assert "Zanzibar" not in (text := read("f.xlsx")) and '"city" text' in text


def test_a_long_sheet_is_sampled_and_the_next_still_gets_its_strings(read):
    rich = '<r><t>R&amp;D</t></r><r><t xml:space="preserve"> 東京</t></r><rPh sb="0" eb="1"><t>トウキョウ</t></rPh>'
    write_workbook("f.xlsx", [*(f"<t>name {n}</t>" for n in range(29_999)), rich])
    long, short = read("f.xlsx").split('Sheet "Sheet1"')
    assert "up to about 30,000 rows, 6 columns. Sampled" in long and "name 1 | 0.125" in long
    assert "R&D 東京 | 3749.875" in short


def test_parquet_values_that_python_cannot_hold_do_not_stop_the_profile(read):
    fine = pyarrow.array([1], pyarrow.timestamp("ns", "UTC"))
    far = pyarrow.array([[2**62]], pyarrow.list_(pyarrow.timestamp("us")))
    pyarrow.parquet.write_table(pyarrow.table({"fine": fine, "far": far, "parts": [{"a": 1}]}), "f.parquet")
    assert "00:00:00.000000001Z | <not shown> | {'a': 1}" in read("f.parquet")


def run_reader(name, without):
    """The reader's answer where these libraries are not installed."""
    code = f"import sys, runpy; sys.modules.update(dict.fromkeys({without}))\n"
    code += f"runpy.run_path({reader.__file__!r}, run_name='__main__')"
    output = subprocess.check_output([sys.executable, "-c", code, str(Path(name).absolute()), "0"])
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("without", [["pyarrow"], ["pyarrow", "duckdb"]])
def test_parquet_is_read_by_whichever_library_there_is(agent, without):
    save(sales(6), "f[1].parquet")
    found = run_reader("f[1].parquet", without)
    assert (found["rows"], found["missing"], found["last"][-1]) == (6, [0, 2, 0], ["Köln", "7.125", "5"])


@pytest.mark.parametrize(
    ("name", "library"), [("f.xlsx", "openpyxl"), ("f.duckdb", "duckdb"), ("f.parquet", "pyarrow")]
)
def test_a_missing_library_is_named(agent, name, library):
    save(sales(), name)
    assert f"%pip install {library}" in run_reader(name, ["openpyxl", "duckdb", "pyarrow", "polars"])["fault"]


def test_a_damaged_or_misnamed_file_says_so_or_is_read_as_text(read):
    assert "may be damaged" in read("f.xlsx", b"PK\3\4 and no more")
    assert "cannot be decompressed" in read("f.csv.gz", "a,b\n")
    assert read("f.parquet", "version 1 of a pointer\n") == "version 1 of a pointer\n"
    assert read("f.jsonl", "[1]\n") == "[1]\n"


@pytest.mark.parametrize("pragma", ["journal_mode = WAL", "journal_mode = DELETE", "locking_mode = EXCLUSIVE"])
def test_sqlite_is_read_beside_an_open_transaction_whose_lock_holds(read, use, tmp_path, pragma):
    connection = sqlite3.connect("f.db")
    connection.executescript(f"PRAGMA {pragma}; CREATE TABLE t(n); INSERT INTO t VALUES (1), (2)")
    connection.execute("INSERT INTO t VALUES (3)")
    files = set(tmp_path.iterdir())
    assert 'Table "t": 2 rows' in read("f.db")
    use("search_files", pattern="x", glob="*.db")
    assert set(tmp_path.iterdir()) == files
    write = "import sqlite3; sqlite3.connect('f.db', timeout=0).execute('BEGIN IMMEDIATE')"
    assert b"locked" in subprocess.run([sys.executable, "-c", write], capture_output=True).stderr
    connection.commit()
    connection.close()
    assert 'Table "t": 3 rows' in read("f.db")
    assert [file.name for file in tmp_path.iterdir()] == ["f.db"]


def test_sqlite_views_and_computed_columns_are_not_run(read):
    with closing(sqlite3.connect("f.db")) as connection:
        connection.executescript(
            'CREATE TABLE "a ""b"(n, m AS (n + 770)); INSERT INTO "a ""b" VALUES (7); CREATE VIEW v AS SELECT 111 * 8'
        )
    text = read("f.db")
    assert '"m" any (computed, not read)\n' in text and 'View "v":\nNot read' in text
    assert not re.search("777|888", text)


def test_duckdb_is_read_while_it_is_held_open_and_none_of_its_sql_runs(agent, read, tmp_path):
    with duckdb.connect("f.duckdb") as connection:
        connection.execute(
            """CREATE TYPE place AS ENUM ('Zanzibar'); CREATE MACRO more(x) AS x + 770;
            CREATE TABLE t(n INT, m AS (more(n)), city place); INSERT INTO t VALUES (7, 'Zanzibar');
            CREATE VIEW v AS SELECT 111 * 8; CREATE MACRO "left"(x, y) AS '999'; CREATE MACRO count_star() AS 999"""
        )
        files = set(tmp_path.iterdir())
        text = read("f.duckdb")
        assert 'Table "t": 1 row' in text and "7 |  | Zanzibar" in text and 'View "v"' in text
        assert not re.search("777|888|999", text)
        assert set(tmp_path.iterdir()) == files
        agent.share = "schema"
        assert read("f.duckdb").count('"city" ENUM\n') == 1
        connection.execute("INSERT INTO t VALUES (8, NULL)")


@pytest.mark.slow
def test_a_duckdb_file_too_large_to_copy_is_read_while_it_is_held_open(read, tmp_path):
    with duckdb.connect("f.duckdb") as connection:
        connection.execute("CREATE TABLE t AS SELECT hash(range) AS n FROM range(27_000_000); CHECKPOINT")
        connection.execute("INSERT INTO t VALUES (7)")
        files = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
        assert Path("f.duckdb").stat().st_size > reader.MAX_COPY
        assert "27,000,001 rows" in read("f.duckdb")
        assert {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()} == files


@pytest.mark.parametrize("name", ["f.csv", "f.parquet"])
def test_secrets_stay_masked(read, name):
    token = "ghp_" + "a1B2" * 9
    frame = pd.DataFrame(
        {"password": ["made-up-1"], "note": ["x" * 40 + f" {token}"], "name": ["api_key"], "v": "k-77"}
    )
    save(frame, name)
    text = read(name)
    assert '"password"' in text and not re.search("made-up|a1B2|k-77", text)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("f.csv", "Zanzibar report\n\nZanzibar,1\nOslo,2\n"),
        ("f.csv", "Zanzibar,flu\nOslo,cold\n"),
        ("f.csv", "Zanzibar,,late\nOslo,1,2\nRome,1,2\n"),
        ("f.csv", "n;m;k\n1;1;1\n2;2;2\nZanzibar;3;3\n\nZanzibar office\n"),
        ("f.jsonl", '{"Zanzibar": 1}\n{"Oslo": {"Zanzibar": 2}}\n'),
        ("f.xlsx", b"PK\3\4Zanzibar"),
    ],
)
def test_under_schema_no_title_example_or_doubtful_name_is_sent(agent, read, name, content):
    agent.share = "schema"
    assert "Zanzibar" not in (text := read(name, content)) and name in text


@pytest.mark.parametrize("write", ["to_parquet('f.parquet')", "to_excel('f.xlsx')", "to_sql('t', connect('f.db'))"])
def test_under_schema_a_file_that_code_wrote_vouches_for_no_name(agent, use, read, write):
    agent.share = "schema"
    agent.parent.user_ns.update(df=sales(), pd=pd, connect=sqlite3.connect)
    use("run_python", code=f"pd.crosstab(df.units, df.city).{write}")
    text = read(re.search(r"f\.\w+", write)[0])
    assert "3 rows" in text and "Zanzibar" not in text


def test_under_schema_a_workbook_that_an_excel_writer_saved_vouches_for_no_name(agent, use, read):
    agent.share = "schema"
    agent.parent.user_ns.update(df=sales(), pd=pd)
    use("run_python", code="with pd.ExcelWriter('f.xlsx') as book:\n    pd.crosstab(df.units, df.city).to_excel(book)")
    text = read("f.xlsx")
    assert "3 rows" in text and "Zanzibar" not in text


def test_raw_lines_can_be_read_and_edited(read, use):
    read("f.csv", CLEAN)
    assert read("f.csv", offset=1) == CLEAN
    use("edit_file", path="f.csv", old_str="Köln", new_str="Bonn")
    assert Path("f.csv").read_text("utf-8") == CLEAN.replace("Köln", "Bonn")


def test_a_prompt_brings_the_data_files_that_it_names_if_none_needs_approval(agent, server, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "far.csv"
    Path(".aws").mkdir()
    for name in ("a.csv", "my sales.CSV", "sales.CSV", "b.csv", "c.csv", "notes.md", ".aws/k.csv", outside):
        Path(name).write_text(CLEAN, "utf-8")
    Path("link.csv").symlink_to(outside)
    agent.mode = "ask"
    server.always(says("Seen."))
    prompt = "Join @a.csv, ./a.csv and `my sales.CSV`. このb.csvを. "
    prompt += f"Not notes.md, .aws/k.csv, {outside}, link.csv, c.csv.bak."
    assert not say(agent, prompt).questions
    context = server.requests[0].prompts[0]
    assert re.findall("<attached (.*)>", context) == ["@a.csv", "my sales.CSV", "b.csv"]
    assert context.count(COLUMNS) == 3
    agent.tools = ["list_files"]
    say(agent, "And c.csv?")
    assert "<attached c.csv" not in server.requests[-1].raw
