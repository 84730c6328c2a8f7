"""No user code runs, nothing is computed, and without `values` no value is told."""

import inspect

import pytest

from ipy_agent.core.errors import ToolError
from ipy_agent.data import (
    EVERYTHING,
    Sharing,
    change_of,
    describe,
    outline,
    suggestions,
    summarize_variables,
    user_variables,
    variables_note,
)
from ipy_agent.safety.secrets import MASK, Secrets
from tests.data.samples import TRAPS, WITH_CANARIES


def everything_said(shell, values):
    sharing = Sharing(values, is_name=lambda label: not has_canary(label))
    quick = summarize_variables(shell)
    said = {name: describe(name, shell, sharing) for name in user_variables(shell)}
    assert not [text for text in said.values() if "failed with" in text]
    for name, value in user_variables(shell).items():
        said[f"a change to {name}"] = change_of(name, outline(value), value, True, lambda _: True).text(sharing)
    return said | {"the note": variables_note(None, quick, sharing), "the prompts": " ".join(suggestions(quick))}


def is_data(value):
    return not callable(value) and not inspect.ismodule(value)


def has_canary(text):
    return "CANARY" in text or "98765" in text or "98,765" in text


@pytest.mark.parametrize("values", [True, False])
def test_none_of_the_users_code_runs(shell, values):
    said = everything_said(shell.run(TRAPS), values)

    assert shell.user_ns["calls"] == []
    assert "2 rows × 1 column" in said["my_frame"]
    assert "shape (3,)" in said["my_array"]
    assert "<Label>: float64" in said["labelled"]
    assert "1 item" in said["my_list"]


def test_the_search_for_secrets_runs_none_of_the_users_code(shell):
    secrets = Secrets()
    secrets.learn_kernel(shell.run(TRAPS).run("password = trap; my_dict['token'] = 'fake0001ab'").user_ns)
    assert shell.user_ns["calls"] == []
    assert secrets.masked("fake0001ab") == MASK


@pytest.mark.parametrize(
    "name",
    ["trap.secret", "trap.absent", "trap[0]", "my_frame.shape", "my_dict[7]", "nested[1]", "my_module.x", "Trap.x"],
)
def test_a_name_that_needs_the_users_code_is_refused(shell, name):
    with pytest.raises(ToolError):
        describe(name, shell.run(TRAPS), EVERYTHING)
    assert shell.user_ns["calls"] == []


@pytest.mark.parametrize("library", WITH_CANARIES)
def test_values_are_told_only_when_they_are_shared(shell, library):
    pytest.importorskip(library)
    earlier = user_variables(shell).keys()
    made = user_variables(shell.run(WITH_CANARIES[library])).keys() - earlier

    assert [text for text in everything_said(shell, values=False).values() if has_canary(text)] == []
    assert made
    shared = everything_said(shell, values=True)
    assert {name for name in made if not has_canary(shared[name]) and is_data(shell.user_ns[name])} <= {
        "level",
        "encode",
    }


def test_a_missing_key_suggests_others_only_when_values_are_shared(shell):
    shell.run("ages = {'CANARY': 1}")
    with pytest.raises(ToolError, match="Did you mean CANARY"):
        describe("ages['CANAR']", shell, EVERYTHING)
    with pytest.raises(ToolError) as refusal:
        describe("ages['CANAR']", shell, Sharing(values=False))
    assert not has_canary(str(refusal.value))


@pytest.mark.parametrize("name", ["os.environ", "os.path.os.environ", "sys.modules", "sys.argv", "environ._data"])
def test_a_modules_data_is_out_of_reach(shell, name):
    with pytest.raises(ToolError, match="run_python"):
        describe(name, shell.run("import os, sys; from os import environ"), EVERYTHING)


def test_the_environment_and_secrets_by_name_are_not_shown(shell, monkeypatch):
    monkeypatch.setenv("SOME_SETTING", "CANARY")
    shell.run("import os; from os import environ; api_key = 'CANARY'; settings = {'db_password': 'CANARY', 'n': 1}")
    said = everything_said(shell, values=True)
    assert not has_canary(" ".join(said.values()) + describe("settings['db_password']", shell, EVERYTHING))


def test_a_doubtful_name_hides_only_what_looks_like_a_credential(shell):
    shell.run("MISTRAL_KEY = 'CANARY0123456789ab'; conn = {'dsn': 'u:CANARY0123456789@db'}; key = 'order_id'")
    said = " ".join(everything_said(shell, values=True).values())
    assert not has_canary(said)
    assert "order_id" in said


def test_dask_computes_nothing(shell):
    pytest.importorskip("dask.dataframe")
    from dask.callbacks import Callback

    shell.run("""
        import dask, dask.array, dask.dataframe, xarray
        frame = dask.dataframe.from_pandas(pd.DataFrame({"k": [3, 1, 2, 0], "v": 1.5}), npartitions=2)
        indexed, column, total = frame.set_index("k"), frame.v, frame.v.sum()
        array, later = dask.array.ones((10**6, 10**6), chunks=10**5), dask.delayed(len)([1])
        labelled = xarray.DataArray(array, dims=["x", "y"]).to_dataset(name="t")
    """)
    started = []
    with Callback(start=started.append):
        said = everything_said(shell, values=True)
        assert started == []
        shell.run("total.compute()")
    assert started
    assert "k (int64), v (float64)" in said["frame"]
    assert "Keep the work in Dask" in said["indexed"]
    assert "shape (1000000, 1000000)" in said["array"]
    assert "t (x, y): float64; not loaded" in said["labelled"]


def test_duckdb_computes_nothing_and_keeps_an_unfetched_result(shell):
    pytest.importorskip("duckdb")
    shell.run("""
        import duckdb
        con = duckdb.connect()
        con.execute("CREATE TABLE people (id INT, level ENUM('CANARY', 'it''s)'))")
        calls = []
        con.create_function("spy", lambda n: calls.append(n) or n, ["BIGINT"], "BIGINT")
        counted, people = con.sql("SELECT spy(range) AS run FROM range(3)"), con.table("people")
        con.execute("CREATE TABLE later (x INT)")
        con.execute("SELECT 42")
    """)
    said = everything_said(shell, values=False)

    con = shell.user_ns["con"]
    assert con.fetchall() == [(42,)]
    assert shell.user_ns["calls"] == []
    assert shell.run("counted.fetchall()").user_ns["calls"] == [0, 1, 2]
    assert "run (BIGINT)" in said["counted"]
    assert "Keep the work in DuckDB" in said["counted"]
    assert "people: id (INTEGER), level (ENUM)" in said["con"]
    assert not has_canary(" ".join(said.values()))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("map_batches(spy)", "a (Int64)"),
        ("select(pl.col('a').map_elements(spy, return_dtype=pl.Int64))", "a (Int64)"),
        ("select(pl.col('a').map_elements(spy), b=pl.col('a').map_batches(spy))", "collect_schema"),
        ("select(pl.all().name.map(spy))", "collect_schema"),
    ],
)
def test_lazy_polars_computes_nothing_and_calls_no_function_of_the_users(shell, step, expected):
    pytest.importorskip("polars")
    shell.run(f"""
        import polars as pl
        calls = []
        def spy(value):
            calls.append(1)
            return value
        query = pl.LazyFrame({{"a": [1, 2]}}).{step}
    """)
    said = everything_said(shell, values=True)

    assert shell.user_ns["calls"] == []
    assert expected in said["query"]
    assert shell.user_ns["query"].collect().height == 2
    assert shell.user_ns["calls"]
