"""/verify after the cells have really run: it names the variables that differ, and passes a correct notebook."""

import re

import nbclient
import pytest
from nbformat.v4 import new_notebook

from tests.notebook.test_verify import code, findings, save

PASSES = "**The notebook runs from the top.**"
LOAD = "import pandas as pd\ndf = pd.DataFrame({'Name': ['Zanzibar', None], 'Fare': [98765.0, None]})\nn = len(df)"


@pytest.fixture
def verify(agent, use, tmp_path, monkeypatch):
    """The report on a notebook of these cells, after `ran` has run in the live kernel."""

    def run(cells, ran):
        monkeypatch.setenv("JPY_SESSION_NAME", save(tmp_path, *cells))
        for source in ran:
            assert agent.parent.run_cell(source, store_history=True).success, source
        return use("verify_notebook").text

    return run


def differing(report):
    return re.findall(r"^- `(\w+)` in this kernel differs", report, re.MULTILINE)


@pytest.mark.parametrize("share", ["samples", "schema"])
def test_a_cell_that_was_run_twice_names_its_variable(agent, verify, share):
    agent.share = share
    cells = [f"{LOAD}\npeek = df.sample(1)", 'df["Fare"] /= 100']

    report = verify(cells, [*cells, cells[1]])

    assert "but gives other variables than this kernel holds" in report
    assert findings(report)[0] == (
        "`df` in this kernel differs from a fresh run's. "
        'A cell that changes it ran 2 times: `df["Fare"] /= 100` (cell 2, id `c2`).'
    )
    assert differing(report) == ["df"]
    assert ("differs in: column 'Fare'" in report) == (share == "samples")
    assert not re.search("Zanzibar|987", report)


@pytest.mark.parametrize(
    ("step", "adds_up"),
    [
        ("df['Fare'] *= 1.2", True),
        ("df.Fare = 1 + df.Fare", True),
        ("df['Fare'] = df['Fare'].round(2)", False),
        ("df['later'] = df['now'] + 1", False),
        ("df['sum'] = 0\ndf['sum'] += df['now']", False),
    ],
)
def test_a_column_from_the_clock_does_not_excuse_arithmetic_that_ran_twice(verify, step, adds_up):
    cells = [LOAD, "import time\ndf['now'] = time.time_ns() % 10**9", step]
    report = verify(cells, [*cells, step])
    assert ("A cell that changes it ran 2 times" in report) == adds_up != report.startswith(PASSES)


@pytest.mark.parametrize(("ending", "passes"), [("", True), (".sort('k')", False)])
def test_polars_may_give_groups_in_any_order_unless_they_are_sorted(verify, ending, passes):
    source = f"import polars as pl\nprint(pl.DataFrame({{'k': range(90), 'v': 1}}).group_by('k').sum(){ending})"
    assert verify([code(source, 1, "other rows\n")], []).startswith(PASSES) == passes


# How each variable is made, and code in no cell that changes it.
CHANGED = {
    "number": ("1", "number = 2"),
    "small": ("1e-6", "small *= 2"),
    "text": ("'ab'", "text = 'ba'"),
    "nested": ("{'a': [1, {'b': 0.5}], 'c': object()}", "nested['a'][1]['b'] = 0.6"),
    "swapped": ("{'a': 1, 'b': 2}", "swapped.update(a=2, b=1)"),
    "counts": ("collections.Counter('aab')", "counts.update('a')"),
    "members": ("{'a', 'b'}", "members.add('c')"),
    "array": ("np.arange(1e6)", "array[123_457] = 0"),
    "whole": ("np.arange(6).reshape(2, 3)", "whole[0] += [1, 0, -1]"),
    "huge": ("np.broadcast_to(1.0, (10**6, 10**5))", "huge = np.broadcast_to(2.0, huge.shape)"),
    "seeded": ("np.random.default_rng(0).random(3)", "seeded += 1"),
    "sampled": ("df.sample(2, random_state=0)", "sampled['Fare'] += 1"),
    "filled": ("df.copy()", "filled['Fare'] = filled.Fare.fillna(0)"),
    "renamed": ("df.copy()", "renamed.columns = ['A', 'B']"),
    "words": ("df.Name.astype('category')", "words = words.cat.rename_categories(['x'])"),
    "dates": ("pd.date_range('2020', periods=3, tz='UTC')", "dates += pd.Timedelta('1h')"),
    "nullable": ("pd.Series([1, None], dtype='Int64')", "nullable += 1"),
    "polar": ("pl.DataFrame({'a': [1, None], 'b': ['x', 'y']})", "polar = polar.with_columns(pl.col('a') * 2)"),
    "tables": ("{'train': df.copy()}", "tables['train']['Fare'] *= 2"),
}


def test_each_kind_of_data_is_compared(verify):
    cells = [f"import collections, numpy as np, polars as pl\n{LOAD}"]
    cells += [f"{name} = {value}" for name, (value, _) in CHANGED.items()]

    report = verify(cells, [*cells, *(change for _, change in CHANGED.values())])

    assert differing(report) == list(CHANGED)


HARMLESS = [
    "import os, random, sqlite3, tempfile, time, uuid, datetime, numpy as np, pandas as pd, polars as pl",
    "draw = random.random()\nderived = [draw * 2]",
    "rng = np.random.default_rng()\nnoise = rng.normal(size=3)",
    "def pick(): return pd.Series(range(999)).sample(5)",
    "picked = pick()\nrows = list(range(99))\nrandom.shuffle(rows)",
    "some = pl.Series(range(999)).sample(5)",
    "start = time.perf_counter()\ntimes = {}\ntimes['a'] = time.perf_counter() - start\nstamp = pd.Timestamp('now')",
    "with tempfile.TemporaryDirectory() as folder:\n    path = folder + '/a'\ntoken = str(uuid.uuid4())",
    "letters = set('abcdefghij')\ncodes = {letter: n for n, letter in enumerate(letters)}\nby = dict.fromkeys(letters)",
    "groups = pl.DataFrame({'k': list('abcdefgh'), 'v': range(8)}).group_by('k').sum()",
    "missing = [float('nan'), np.array([np.nan, np.inf]), pd.NaT]\nloop = []\nloop.append(loop)",
    "link = sqlite3.connect(':memory:')\nstream = iter([1, 2])\nheld = [stream, link, lambda: 1]",
    "class Loud(list):\n    def __iter__(self): raise SystemExit\n    __len__ = __eq__ = __repr__ = __iter__",
    "loud = Loud([1])\ntotal = 0.3\nsingle = np.float32([1, 2])",
    "for i in range(3): temporary = i",
    "for i in range(5): temporary = i",
]


def test_a_correct_notebook_passes_however_its_cells_were_run(agent, verify):
    noise = "total = 0.1 + 0.2; single += 1e-7"
    report = verify(HARMLESS, [*HARMLESS, *reversed(HARMLESS), noise])

    assert report.startswith(PASSES), report
    assert re.search(r"depend on chance: `derived`, `draw`, `noise`, `picked`", report)
    assert "depend on the clock: `stamp`, `start`, `times`." in report
    assert not re.search("`(total|single|missing|loop|held|loud|i|temporary|letters|groups)`", report)
    assert list(agent.parent.user_ns["stream"]) == [1, 2]


def test_a_seeded_draw_that_was_made_twice_is_hidden_state(verify):
    cells = ["import random\nrandom.seed(1)", "x = random.random()"]

    assert differing(verify(cells, [*cells, cells[1]])) == ["x"]


def test_cells_that_have_not_run_yet_and_unknown_sources_are_only_noted(verify):
    cells = ["import os\nparent = os.getppid()", "rows = [1]", "rows.append(2)"]

    report = verify(cells, cells[:2])

    assert report.startswith(PASSES)
    assert re.search(r"ran once and in order .*: `parent`\.\n\n.*have not run in this kernel.*: `rows`\.", report)


CHARTS = {
    "Plotly": "px.scatter(df, x='x', y='y')",
    "Plotly's HTML": "px.line(df, x='x', y='y').show(renderer='notebook_connected')",
    "Altair": "alt.Chart(df).mark_point().encode(x='x', y='y')",
    "Bokeh": "p = bp.figure(); p.scatter(df.x, df.y); bp.show(p)",
    "matplotlib": "df.plot(x='x', y='y')",
    "Styler": "df.style.highlight_max()",
}
STEADY = [
    "bp.output_notebook()",
    "bp.figure().line([1], [2])",
    "import ipywidgets; ipywidgets.IntSlider()",
    "import sys, tqdm.notebook\nlist(tqdm.trange(3, file=sys.stdout)), list(tqdm.notebook.trange(3))",
    "from sklearn import svm, pipeline\npipeline.make_pipeline(svm.SVR(), verbose=True).fit([[1]], [1])",
    "import dask.array, duckdb\nlazy, query = dask.array.ones(9), duckdb.sql('select 1')\nlazy",
    "print(set('abcdefgh')); {f'a long name, number {n}' for n in range(20)}",
    "import tempfile; tempfile.TemporaryDirectory().name",
    "import numpy as np; pd.Series(np.random.rand(9)).plot()",
    "import matplotlib.pyplot as plt\nfig, ax = plt.subplots()\nax.plot(np.random.rand(9));",
    "fig",
    "pd.Series(np.random.rand(9)).to_csv('drawn.csv')",
    "pd.read_csv('drawn.csv')",
    "def error_bar(): return vars(np.random)['default_rng'](None).random()\nerror_bar()",
    "!echo $$",
]


@pytest.mark.slow
@pytest.mark.parametrize("changed", [False, True])
def test_charts_differ_only_if_their_data_does(tmp_path, use, monkeypatch, changed):
    imports = "import altair as alt, bokeh.plotting as bp, pandas as pd, plotly.express as px"
    sources = [imports, "df = pd.DataFrame({'x': range(20), 'y': [1.0] * 19 + [2]})", *STEADY, *CHARTS.values()]
    notebook = new_notebook(cells=list(map(code, sources)))
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    if changed:
        notebook.cells[1].source += "\ndf.loc[10, 'y'] = 1.5"
    monkeypatch.setenv("JPY_SESSION_NAME", save(tmp_path, *notebook.cells))

    report = use("verify_notebook").text

    named = re.findall(r"than the stored one, in .*\(cell (\d+),", report)
    assert [sources[int(position) - 1] for position in named] == (list(CHARTS.values()) if changed else []), report
    assert report.startswith(PASSES) != changed
