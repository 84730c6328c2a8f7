"""A connection gives row counts and samples, and is left exactly as it was."""

import sqlite3

import pytest

from ipy_agent.data import EVERYTHING, Sharing, describe

PEOPLE = """
    CREATE TABLE "odd "" name" (id INTEGER, name TEXT, password TEXT, twice INTEGER GENERATED ALWAYS AS (spy(id)));
    INSERT INTO "odd "" name" (id, name, password) VALUES (1, 'Ann', 'hunter2'), (2, NULL, 'hunter3');
    CREATE VIEW watched AS SELECT spy(id) AS id FROM "odd "" name";
"""
OPENERS = {
    "memory": "con = sqlite3.connect(':memory:'); con.create_function('spy', 1, spy, deterministic=True)",
    "file": "con = sqlite3.connect('shop.db'); con.create_function('spy', 1, spy, deterministic=True)",
    "duckdb": "con = duckdb.connect(); con.create_function('spy', spy, ['INTEGER'], 'INTEGER')",
}


@pytest.fixture
def shell(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shell.run("""
        import duckdb, sqlalchemy, sqlalchemy.orm, sqlite3
        calls = []
        def spy(value):
            calls.append(value)
            return value
    """)


@pytest.mark.parametrize("kind", OPENERS)
def test_tables_come_with_counts_and_samples_and_nothing_of_the_users_runs_or_is_lost(shell, kind):
    con = shell.run(OPENERS[kind]).user_ns["con"]
    (con.execute if kind == "duckdb" else con.executescript)(PEOPLE)
    con.execute("BEGIN")
    con.execute("CREATE TABLE pending AS SELECT 7 AS n UNION SELECT 8")
    result = con.execute("SELECT n FROM pending ORDER BY n")
    assert result.fetchone() == (7,)
    shell.run("calls.clear()")

    text = describe("con", shell, EVERYTHING)
    schema = describe("con", shell, Sharing(values=False, catalogs=True))

    assert 'odd " name: id (INTEGER), name (' in schema
    assert all("; 2 rows" in told and "a view, not run" in told for told in (text, schema))
    assert "id=1, name='Ann', password=<hidden as a secret>\n    id=2, name=None" in text
    assert "Ann" not in schema
    assert shell.user_ns["calls"] == []
    assert result.fetchall() == [(8,)]
    con.execute("COMMIT")
    assert con.execute("SELECT count(*) FROM pending").fetchall() == [(2,)]


def test_no_lock_is_left_in_an_open_transaction_and_none_is_waited_for(shell):
    shell.run("con = sqlite3.connect('shop.db'); con.executescript('CREATE TABLE t (a); BEGIN')")
    assert "t: a (any); 0 rows" in describe("con", shell, EVERYTHING)
    other = sqlite3.connect("shop.db", timeout=0)
    other.execute("BEGIN EXCLUSIVE")
    assert "SQLITE_BUSY" in describe("con", shell, EVERYTHING)
    other.close()


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("con.row_factory = lambda cursor, row: spy(row)", "a='x'"),
        ("for kind in ('TEXT', 'INT'): patch.setitem(sqlite3.converters, kind, spy)", "a='x'"),
        ("con.text_factory = spy", "callback"),
        ("con.set_trace_callback(spy)", "callback"),
        ("con.create_function('typeof', 1, spy)", "replaces one of SQLite's"),
        ("con.close()", "It is closed"),
    ],
)
def test_no_hook_of_an_sqlite_connection_is_called(shell, monkeypatch, setup, expected):
    shell.user_ns["patch"] = monkeypatch
    shell.run("con = sqlite3.connect(':memory:', detect_types=3)")
    shell.run("""con.executescript("CREATE TABLE t (a TEXT); INSERT INTO t VALUES ('x')")""").run(setup)
    assert expected in describe("con", shell, EVERYTHING)
    assert shell.user_ns["calls"] == []


def test_under_schema_a_table_named_after_a_value_is_not_named(agent, use):
    agent.share = "schema"
    agent.parent.user_ns["people"] = ["Ann"]
    cell = "import sqlite3, pandas as pd\ncon = sqlite3.connect(':memory:')\n"
    use("insert_cell", source=cell + "for name in people: pd.DataFrame({'age': [3]}).to_sql(name, con, index=False)")
    text = use("inspect_variable", name="con").text
    assert "1 row" in text
    assert "Ann" not in text


def test_a_large_table_is_not_counted_to_its_end(shell):
    shell.run("con = duckdb.connect(); con.execute('CREATE TABLE big AS FROM range(1500000)')")
    assert "about 1,500,000 rows" in describe("con", shell, EVERYTHING)


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///shop.db"])
def test_sqlalchemy_is_read_with_no_checkout_and_no_rollback(shell, url):
    shell.run(f"""
        engine = sqlalchemy.create_engine({url!r})
        pd.DataFrame({{"name": ["Ann"]}}).to_sql("people", engine, index=False)
        con, session = engine.connect(), sqlalchemy.orm.Session(engine)
        con.exec_driver_sql("INSERT INTO people VALUES ('Bob')")
        for event in ("checkout", "connect", "rollback", "before_cursor_execute"):
            sqlalchemy.event.listen(engine, event, lambda *arguments: spy(arguments))
    """)
    for name in ("engine", "con", "session"):
        assert "name='Ann'" in describe(name, shell, EVERYTHING)
    assert shell.user_ns["calls"] == []
    shell.run("con.commit(); rows = con.exec_driver_sql('SELECT * FROM people').all(); con.close()")
    assert len(shell.user_ns["rows"]) == 2


def test_a_database_server_is_asked_nothing(shell):
    shell.run("""
        driver = type("Driver", (), {"paramstyle": "format", "__version__": "1.31.0"})
        url = "postgresql+pg8000://ann:hunter2@127.0.0.1/shop"
        engine = sqlalchemy.create_engine(url, module=driver, creator=lambda: spy("connected"))
    """)
    text = describe("engine", shell, EVERYTHING)
    assert "Driver: postgresql+pg8000\nNothing was asked of the database" in text
    assert "hunter2" not in text
    assert shell.user_ns["calls"] == []
