"""Undo of the user's own modules, and of what libraries keep for the whole kernel."""

import sys

import pytest

from tests.support.model_server import calls, says

IMPORTS = """
import decimal, logging, os, sys, warnings
import matplotlib as mpl, numpy as np, pandas as pd, polars as pl, sklearn
"""


@pytest.mark.parametrize(
    ("step", "probe", "title"),
    [
        ("decimal.getcontext().prec = 3", "decimal.getcontext().prec", "decimal setting prec"),
        ("pd.set_option('display.max_rows', 5)", "pd.options.display.max_rows", "pandas option display.max_rows"),
        ("pd.options.display.float_format = str", "pd.options.display.float_format", "pandas option"),
        ("np.set_printoptions(precision=2)", "np.get_printoptions()", "numpy print option precision"),
        ("np.seterr(divide='ignore');", "np.geterr()", "numpy error handling divide"),
        ("mpl.rcParams['font.size'] = 30", "mpl.rcParams['font.size']", "matplotlib setting font.size"),
        ("import matplotlib.style; mpl.style.use('ggplot')", "mpl.rcParams['axes.facecolor']", "`matplotlib settings`"),
        ("logging.getLogger('shop').setLevel(10)", "logging.getLogger('shop').level", "log level shop"),
        ("pl.Config.set_tbl_rows(3); os.getcwd();", "repr(pl.Series(range(9)))", "polars setting"),
        ("sklearn.set_config(display='text')", "sklearn.get_config()", "scikit-learn setting display"),
        ("sys.setrecursionlimit(5432)", "sys.getrecursionlimit()", "recursion limit"),
        ("warnings.filterwarnings('ignore', 'boring')", "list(warnings.filters)", "warning filters"),
        ("os.environ['STAGE'] = 'test'", "os.environ.get('STAGE')", "environment variable STAGE"),
        ("sys.path.insert(0, 'src')", "list(sys.path)", "sys.path"),
    ],
)
def test_a_setting_goes_back_and_forth(step, probe, title, notebook):
    notebook.shell.run_cell(IMPORTS)
    start = notebook[probe]
    assert "Changed" in notebook.turn(step).text
    end, report = notebook[probe], notebook.undo()
    assert (notebook[probe], report.left) == (start, [])
    assert end != start
    assert title in report.text
    notebook.redo()
    assert notebook[probe] == end
    notebook.undo()


@pytest.mark.parametrize(
    ("code", "note"),
    [
        ("pd.set_option('display.max_rows', 5)", "settings (pandas option)"),
        ("mpl.rcParams['font.size'] = 30; rows.append(1)", "data and settings (matplotlib setting)"),
        ("with pd.option_context('display.max_rows', 5): print(np.random.rand())", ""),
    ],
)
def test_the_model_is_told_of_settings_that_run_python_leaves_changed(code, note, notebook):
    notebook.run(IMPORTS + "\nrows = []").turn(calls("run_python", code=code))
    text = notebook.result.text
    notebook.undo()
    assert f"This changed the user's {note} with no record." in text if note else "no record" not in text


def test_a_draw_through_an_imported_function_goes_back_with_no_false_conflict(notebook):
    notebook.run("import random; from random import shuffle; rows = [*range(9)]")
    start = notebook["random.getstate()"]
    notebook.turn("shuffle(rows)")
    assert (notebook.undo().left, notebook["random.getstate()"]) == ([], start)


def test_what_the_user_has_set_since_stays(notebook, monkeypatch):
    monkeypatch.setenv("STAGE", "first")
    notebook.run(IMPORTS).turn("os.environ['STAGE'] = 'agent'; sys.path.append('theirs')")
    report = notebook.run("os.environ['STAGE'] = 'user'; sys.path.append('mine')").undo()
    assert notebook["os.environ['STAGE'], 'theirs' in sys.path, 'mine' in sys.path"] == ("user", False, True)
    assert report.left == ["Environment variable STAGE stays as it is: it has been changed since."]


def test_in_a_kernel_settings_go_back_even_if_the_step_imported_their_library(kernel, server):
    kernel.run("import decimal, warnings")
    code = "import pandas as pd\npd.set_option('display.max_rows', 5)\ndecimal.getcontext().prec = 3"
    server.script(calls("insert_cell", source=code), says("Done."))
    kernel.run("%agent Tidy the display.", answers=["y"])
    filters = kernel.value("len(warnings.filters)")
    kernel.run("%agent /undo")
    assert kernel.value("__import__('pandas').options.display.max_rows, decimal.getcontext().prec") == (60, 28)
    assert kernel.value("len(warnings.filters)") == filters  # numpy has added some for its own needs.


def test_a_retry_runs_its_own_version_of_a_module(notebook, server):
    def attempt(n):
        return calls("write_file", path="feat.py", content=f"N = {n}\n"), calls(
            "insert_cell", source="from feat import N"
        )

    notebook.turn(*attempt(1))
    server.script(*attempt(2), says("Done."))
    notebook.command("/retry", ["y", "y"])
    assert notebook["N"] == 2


@pytest.mark.parametrize("reload", ["importlib.reload(helpers);", "importlib.reload(sys.modules['helpers']);"])
def test_a_reloaded_module_goes_back_with_its_file(reload, notebook, tmp_path):
    (file := tmp_path / "helpers.py").write_text("def rate(): return 1\n")
    notebook.run("import importlib, sys, helpers")
    notebook.turn("open('helpers.py', 'w').write('def rate(): return 22\\nEXTRA = 1')", reload)
    assert notebook["helpers.rate()"] == 22
    assert notebook.undo().left == []
    assert (notebook["helpers.rate(), hasattr(helpers, 'EXTRA')"], file.read_text()) == (
        (1, False),
        "def rate(): return 1\n",
    )


def test_what_a_function_changed_in_its_own_module_goes_back(notebook, tmp_path):
    (tmp_path / "ledger.py").write_text("rows = []\ndef add(row): rows.append(row); return len(rows)\n")
    notebook.run("from ledger import add").turn("add(1);")
    assert notebook.undo().restored == ["module ledger"]
    assert notebook["add(1)"] == 1


def test_an_option_that_a_function_sets_goes_back_even_if_the_step_imports_something(notebook, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    notebook.run("import numpy as np\ndef tidy(): np.set_printoptions(linewidth=9)").turn("import colorsys; tidy()")
    notebook.undo()
    assert notebook["np.get_printoptions()['linewidth']"] == 75
