"""The note's news on versions, files and slow cells, and what a change line says of missing values and joins."""

import platform
import sys

import numpy as np
import pandas as pd
import pytest

from ipy_agent import prompt
from tests.support.model_server import calls, says


@pytest.fixture
def note(agent, server):
    """Send a prompt, and return all that the model got with it."""

    def send():
        server.script(says("Seen."))
        agent.ask("Go on.")
        return server.requests[-1].prompts[-2]

    return send


def test_versions_are_told_once_and_nothing_is_imported_for_them(agent, note):
    agent.parent.user_ns |= {"df": pd.DataFrame(), "platform": platform}
    assert f"Versions: Python {platform.python_version()}, pandas {pd.__version__}\n" in note()
    agent.parent.user_ns["Generator"], modules = np.random.Generator, set(sys.modules)
    assert f"Versions: numpy {np.__version__}\n" in note()
    assert set(sys.modules) == modules
    assert "Versions" not in note()


def test_new_files_are_named_once_apart_from_secret_and_ignored_ones(note, tmp_path):
    for folder in ("data", "build", "crowded"):
        (tmp_path / folder).mkdir()
    (tmp_path / ".gitignore").write_text("*.log\nbuild/\n")
    for name in ("old.csv", *(f"crowded/{n}" for n in range(2_100))):
        (tmp_path / name).touch()
    assert "New files" not in note()
    (tmp_path / "plots").mkdir()
    for name in ("april.csv", "data/a\nb.csv", "plots/1.png", "data/run.log", "build/x", ".env", "id_rsa", "crowded/a"):
        (tmp_path / name).touch()
    assert '\nNew files: "april.csv", "plots/", "data/a\\nb.csv"\n' in note()
    assert "New files" not in note()
    for number in range(500):
        (tmp_path / f"part{number}.csv").touch()
    assert len(note()) < 300


def test_under_schema_new_files_are_only_counted(agent, note, tmp_path):
    agent.share = "schema"
    note()
    (tmp_path / "patient Ann.csv").touch()
    assert "New files or folders: 1\n" in (text := note())
    assert "Ann" not in text


def test_a_slow_cell_is_named_once_with_its_time(agent, note, monkeypatch):
    monkeypatch.setattr(prompt, "SLOW_SECONDS", 0.5)
    shell = agent.parent
    shell.extension_manager.load_extension("ipy_agent")
    try:
        note()
        shell.run_cell("import time; time.sleep(0.6)", cell_id="slow")
        for _ in range(10):
            shell.run_cell("pass")
        assert "cell slow took " in (text := note())
        assert text.count(" took ") == 1
        shell.run_cell("pass")
        assert " took " not in note()
    finally:
        shell.extension_manager.unload_extension("ipy_agent")


TABLES = """
import numpy as np, pandas as pd, polars as pl
orders = pd.DataFrame({"shop": [1, 2, 3], "price": [1.5, None, 2], "text": pd.Series(["1", "x", "3"], dtype=object)})
shops = pd.DataFrame({"shop": [1, 1, 2], "city": ["a", "b", "c"]})
cities = shops.drop_duplicates("shop")
left, right = pl.DataFrame({"k": [1, 2]}), pl.DataFrame({"k": [1, 1], "v": [5, 6]})
"""
MULTIPLIED = "the join multiplied the 3 rows of orders"


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        (
            "orders['text'] = pd.to_numeric(orders.text, errors='coerce')",
            "orders: column text object → float64, new missing values in text (1)",
        ),
        ("orders.loc[0, 'price'] = None", "orders: values changed in column price, new missing values in price (1)"),
        ("orders.loc[0, 'text'] = None", "orders: values changed in column text, new missing values in text (1)"),
        ("orders.loc[0, 'price'] = 9", "orders: values changed in column price"),
        ("orders = orders.rename(columns={'price': 'cost'})", "orders: + column cost, − column price"),
        ("orders = orders.head(2)", "orders: 3 → 2 rows"),
        (
            "orders = orders.merge(shops, how='left')",
            f"orders: 3 → 4 rows, + column city, {MULTIPLIED}, new missing values in city (1)",
        ),
        (
            "both = pd.merge(orders, shops, how='left')\nboth = both[['shop']].copy()",
            f"both: new DataFrame, 4 rows × 1 column, {MULTIPLIED}",
        ),
        ("both = orders.merge(cities)", "both: new DataFrame, 2 rows × 4 columns"),
        ("both = cities.merge(orders[['shop']], how='outer').dropna(subset='shop')[['shop']]", "3 rows × 1 column"),
        ("both = orders.merge(cities)\nboth = pd.concat([both] * 3)", "both: new DataFrame, 6 rows × 4 columns"),
        (
            "left = left.join(right, on='k', how='left')",
            "left: 2 → 3 rows, + column v, the join multiplied the 2 rows of left, new missing values in v (1)",
        ),
    ],
)
def test_a_change_line_tells_of_new_missing_values_and_multiplied_rows(agent, use, cell, line):
    exec(TABLES, agent.parent.user_ns)
    assert f"{line}]" in use("insert_cell", source=cell).text


def test_under_schema_new_missing_values_name_no_label_that_may_be_a_value(agent, server):
    agent.share = "schema"
    agent.parent.user_ns["wide"] = pd.DataFrame({"Ann": [1.0, 2.0]})
    server.script(calls("insert_cell", source="wide.iloc[0, 0] = None"), says("Done."))
    agent.ask("Go.")
    assert "new missing values in <label withheld> (1)" in server.requests[-1].results[-1].text
    assert "Ann" not in server.requests[-1].raw


HELPERS = 'def clean(rows):\n    """Tidy."""\n    return rows[1:]\n'


@pytest.mark.parametrize(("name", "is_shown"), [("work/helpers.py", True), ("elsewhere.py", False)])
def test_a_function_comes_with_its_file_and_the_source_that_may_be_read(agent, use, tmp_path, name, is_shown):
    (tmp_path / "work").mkdir()
    file = tmp_path / name if is_shown else tmp_path.parent / f"{tmp_path.name}-{name}"
    file.write_text(HELPERS)
    exec(compile(HELPERS, str(file), "exec"), module := {"__name__": "helpers"})
    agent.parent.user_ns["clean"] = module["clean"]
    text = use("inspect_variable", name="clean").text
    assert f"File: {file}, line 1" in text
    assert "Tidy." in text
    assert ("return rows[1:]" in text) is is_shown
    file.write_text(HELPERS.replace("1:", "2:"))
    assert "rows[" not in use("inspect_variable", name="clean").text


def test_a_librarys_function_comes_with_its_docstring_and_its_code(agent, use):
    agent.parent.user_ns["pd"] = pd
    text = use("inspect_variable", name="pd.to_numeric").text
    assert all(part in text for part in ("numeric.py, line", "Convert argument to a numeric type", "raise ValueError"))
