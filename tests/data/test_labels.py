"""With share = "schema", a label goes to the model only if it is known to be a name."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from tests.support.model_server import reply, says
from tests.support.talk import say

NAMES = ["Zanzibar", "Quixote", "Wakanda"]
MADE_OF_VALUES = [
    'df.pivot_table(index="Ward", columns="Name", values="Fee")',
    "pd.crosstab(df.Ward, df.Name)",
    "pd.crosstab(df.Ward, df.Name).rename_axis(columns=None).reset_index()",
    "pd.get_dummies(df)",
    'df.set_index("Name").T',
    'df.groupby(["Ward", "Name"]).sum().unstack()',
    'df.set_index("Fee").T',
    "pd.DataFrame({name: [1] for name in df.Name})",
    'pd.read_csv("headless.csv")',
    "pd.Series([1]).rename_axis(df.Name[0])",
    'next(df.set_index("Name").T.itertuples())',
    "types.SimpleNamespace(**dict.fromkeys(df.Name))",
    'df.set_index("Name")[["Fee"]].T.to_records()',
    'pl.read_csv("wards.csv").pivot("Name", index="Ward", values="Fee")',
    'pl.DataFrame({"fees": [dict.fromkeys(df.Name, 1)]})',
    "pl.DataFrame({name: [1] for name in df.Name}).lazy()",
    "pa.array([dict.fromkeys(df.Name, 1)])",
    'df.set_index("Name").Fee.to_xarray().to_dataset("Name")',
    "duckdb.sql(\"PIVOT 'wards.csv' ON Name USING sum(Fee)\")",
    "duckdb.connect().execute(\"CREATE TABLE wide AS PIVOT 'wards.csv' ON Name\")",
    "StandardScaler().fit(pd.get_dummies(df))",
]


@pytest.fixture
def private(agent, tmp_path):
    df = pd.DataFrame({"Name": NAMES, "Ward": ["East", "East", "West"], "Fee": [987654, 2, 3], "Days In": 1})
    df.to_csv(tmp_path / "wards.csv", index=False)
    df.to_csv(tmp_path / "headless.csv", index=False, header=False)
    df.to_parquet(tmp_path / "wards.parquet")
    with closing(sqlite3.connect(tmp_path / "wards.db")) as database:
        df.to_sql("wards", database, index=False)
    agent.share = "schema"
    run(agent, "import sqlite3, types, pandas as pd")
    return agent


def run(agent, code):
    """Run a cell of the user's, which goes into the history."""
    return agent.parent.run_cell(code, store_history=True)


def ask(agent, server, *steps, prompt="Look."):
    server.script(*(reply(calls=[step]) for step in steps), says("Done."))
    screen = say(agent, prompt, ["y"] * len(steps))
    assert [word for word in (*NAMES, "987654") if word in server.requests[-1].raw.replace(prompt, "")] == []
    return screen


def test_no_label_made_of_a_value_is_sent(private, server):
    for library in ("polars", "duckdb", "xarray", "sklearn"):
        pytest.importorskip(library)
    run(private, "import duckdb, polars as pl, pyarrow as pa; from sklearn.preprocessing import StandardScaler")
    made = run(
        private, "\n".join(['df = pd.read_csv("wards.csv")', *(f"t{n} = {c}" for n, c in enumerate(MADE_OF_VALUES))])
    )
    made.raise_error()
    names = [f"t{n}" for n in range(len(MADE_OF_VALUES))]
    ask(private, server, *[("inspect_variable", {"name": name}) for name in [*names, "t0['Zanzibr']", "t11.Zanzibr"]])
    results = [result.text for result in server.requests[-1].results]
    assert "<3 labels withheld> (float64)" in results[0]
    assert "Fee: int64\n  Days In: int64\nFurther columns: <5 labels withheld> (bool)" in results[3]
    assert not [text for text in results if "failed with" in text]


def test_change_lines_and_the_hint_count_the_labels_that_the_user_sees(private, server):
    run(private, 'df = pd.read_csv("wards.csv")')
    screen = ask(
        private,
        server,
        ("insert_cell", {"source": 'df = pd.get_dummies(df, columns=["Name"])'}),
        ("insert_cell", {"source": "df[df.columns[-1]] = df[df.columns[-1]].astype(int)"}),
        ("run_python", {"code": "df['absent']"}),
    )
    assert "Days In (int64), <3 labels withheld>" in server.requests[-1].results[-1].text
    assert "Name_Zanzibar" in screen.text
    ask(private, server)


@pytest.mark.parametrize(
    "code",
    [
        'df = pd.read_csv("wards.csv")\ndf = df.assign(n=1).pipe(pd.get_dummies)',
        'folder = "."\ndef load(name): return pd.read_parquet(name)\ndf = load(f"{folder}/wards.parquet")',
        'import glob\ndf = pd.concat([pd.read_csv(file) for file in glob.glob("w*.csv")])',
        'raw = pd.read_sql("SELECT * FROM wards", sqlite3.connect("wards.db"))\ndf = raw.dropna()\ndf["n"] = 1',
        '%%time\ndf = pd.read_csv("wards.csv")',
        'df = pd.DataFrame({"Days In": [1]})',
    ],
)
def test_the_names_of_loaded_and_typed_columns_are_sent(private, server, code):
    assert run(private, code).success
    ask(private, server)
    assert "Days In (int64)" in server.requests[0].prompts[0]


@pytest.mark.parametrize(
    "code",
    [
        "for name in df.Name: df[name] = 1",
        "df.columns = [*df.Name, 'x']",
        "df.rename(columns={'Fee': df.Name[0]}, inplace=True)",
        "df.loc[:, df.Name[0]] = 1",
        "%timeit -n 1 -r 1 df[df.Name[0]] = 1",
        "%%timeit -n 1 -r 1 df[df.Name[0]] = 1\npass",
        "%prun -q df[df.Name[0]] = 1",
        "%%profiled\ndf[df.Name[0]] = 1",
        "other = df; other[df.Name[0]] = 1",
        "def widen(table): table[table.Name[0]] = 1\nwiden(df)",
        "df = pd.crosstab(df.Ward, df.Name)\ndf = pd.read_csv('absent.csv')",
        "out = 'wide.csv'\npd.crosstab(df.Ward, df.Name).to_csv(out)\ndf = pd.read_csv('wide.csv')",
        "pd.crosstab(df.Ward, df.Name).to_sql('wide', db)\ndf = pd.read_sql('SELECT * FROM wide', db)",
    ],
)
def test_a_loaded_table_vouches_for_no_label_that_code_may_have_given_it(private, server, code, monkeypatch):
    shell = private.parent
    monkeypatch.setitem(shell.magics_manager.magics["cell"], "profiled", lambda _, body: shell.ex(body))
    run(private, 'db = sqlite3.connect("wards.db")\ndf = pd.read_sql("SELECT * FROM wards", db)')
    run(private, code)
    assert "Zanzibar" in private.parent.user_ns["df"].columns
    ask(private, server, ("read_file", {"path": "wide.csv"}))
    assert "withheld" in server.requests[0].prompts[0].partition("Variables")[2]


def test_tidied_names_and_those_that_a_prompt_quotes_are_sent(private, server):
    run(private, 'df = pd.read_csv("wards.csv")\ndf.columns = df.columns.str.lower().str.replace(" ", "_")')
    run(private, "wide = pd.crosstab(df.name, df.ward)")
    ask(private, server, prompt="Plot `East`, not West.")
    assert "days_in (int64)" in server.requests[0].prompts[0]
    assert "East (int64), <1 label withheld>" in server.requests[0].prompts[0]
