"""The lines that tell the user and the model what a step did to the data."""

import pytest

from tests.undo.mutations import PANDAS

pytestmark = pytest.mark.filterwarnings("ignore")

DATA = """
    df = pd.DataFrame({"price": np.arange(1204.0), "shop": ["a", "b"] * 602, "gap": [1.0, np.nan] * 602})
    df["kind"], df["count"] = df.shop.astype("category"), pd.array([1, None] * 602)
    df["when"] = pd.Timestamp("2020-01-01", tz="UTC")
    series, arr, masked = df.price.copy(), np.zeros(5000), np.ma.array([1, 2], mask=[0, 0])
    d, rows, tags, x, text = {"k": 1}, [3, -1, 2], {1, 9}, 1, "a" * 500
    parts = {"train": df.copy()}
    loop = [1]; loop.append(loop)
    thing = object()
"""


@pytest.fixture
def shell(notebook):
    return notebook.run(PANDAS)


def done_by(shell, code):
    """As the user sees it, which must be what the model is told."""
    [lines] = [list(block.findings) for block in shell.turn(code).blocks if hasattr(block, "findings")]
    assert not shell.result.is_error
    assert "; ".join(lines) in shell.result.text
    return lines


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("df = df.head(1187).assign(margin=1)", "df: 1,204 → 1,187 rows, + column margin"),
        ("df['price'] = df.price.astype('int64')", "df: column price float64 → int64"),
        ("df = df.drop(columns=['shop', 'gap'])", "df: − columns shop, gap"),
        ("df = df[df.columns[::-1]]", "df: columns reordered"),
        ("df.fillna({'gap': 0}, inplace=True)", "df: values changed in column gap"),
        ("df['price'] *= 2", "df: values changed in column price"),
        ("df.loc[701, 'shop'] = 'z'", "df: values changed in column shop"),
        ("df.loc[701, 'kind'] = 'a'", "df: values changed in column kind"),
        ("df['kind'] = df.kind.cat.rename_categories(['x', 'y'])", "df: values changed in column kind"),
        ("df.loc[701, 'count'] = 1", "df: values changed in column count"),
        ("df.loc[7, 'when'] = pd.NaT", "df: values changed in column when, new missing values in when (1)"),
        ("df = df.sort_values('shop')", "df: rows reordered or replaced"),
        ("df.index += 1", "df: index changed"),
        ("df = df.price", "df: DataFrame → Series, 1,204 rows"),
        ("series.iloc[3] = 0", "series: values changed"),
        ("arr[4321] = 1", "arr: values changed"),
        ("arr = arr.reshape(50, 100)", "arr: shape (5000,) → (50, 100)"),
        ("masked[0] = np.ma.masked", "masked: values changed"),
        ("d['k'] = 2", "d: values changed"),
        ("d['j'] = 2", "d: 1 → 2 items"),
        ("rows.sort()", "rows: values changed"),
        ("rows[1] = -2", "rows: values changed"),
        ("loop[0] = 2", "loop: values changed"),
        ("parts['train']['price'] += 1", "parts: values changed"),
        ("x += 1", "x: value changed"),
        ("text = 'b' + text[1:]", "text: value changed"),
        ("thing = object()", "thing: replaced"),
        ("del x", "x: deleted"),
    ],
)
def test_a_change_is_told_in_a_line(shell, code, text):
    assert done_by(shell.run(DATA), code) == [text]


def test_a_first_binding_is_marked_as_new(shell):
    assert done_by(shell, "totals = pd.Series(range(12))") == ["totals: new Series, 12 rows"]


@pytest.mark.parametrize(
    "code",
    [
        "df.describe(); df.groupby('shop').price.sum(); repr(df); df.T; df.loc[3]",
        "df = df.copy(); arr = arr.copy(); rows = list(rows); x = 1",
        "df['shop'] = df.shop.str.strip()",
        "df = pd.concat([df[:600], df[600:]])",
        "df.index = list(df.index)",
        "tags = {9, 1}",
        "import json\ndef f(): pass\nclass C: pass",
    ],
)
def test_code_that_leaves_the_data_as_it_was_raises_no_alarm(shell, code):
    assert done_by(shell.run(DATA), code) == []


def test_figures_are_not_data(shell):
    pytest.importorskip("matplotlib")
    code = "from matplotlib.figure import Figure; fig = Figure(); axes = fig.subplots(2); lines = axes[0].plot([1])"
    assert done_by(shell, code) == []


@pytest.mark.parametrize(
    ("library", "setup", "reading", "writing", "text"),
    [
        ("polars", "v = lib.DataFrame({'a': [1, 2]})", "v = v.clone()", "v[0, 'a'] = 5", "values changed in column a"),
        ("pyarrow", "v = lib.table({'a': [1, 2]})", "v = v[:]", "v = v.take([1, 0])", "values changed in column a"),
        ("xarray", "v = lib.Dataset({'t': ('x', [1, 2])})", "v.mean()", "v['t'][0] = 5", "values changed"),
        ("scipy.sparse", "v = lib.csr_array(([1, 2], [1, 0], [0, 2]))", "v.toarray()", "v *= 2", "values changed"),
        ("sklearn.svm", "v = lib.SVC()", "repr(v)", "v.fit([[0], [1]], [0, 1])", "not fitted → fitted"),
    ],
)
def test_other_libraries_are_watched_too(shell, library, setup, reading, writing, text):
    shell.shell.user_ns["lib"] = pytest.importorskip(library)
    assert done_by(shell.run(setup), reading) == []
    assert done_by(shell, writing) == [f"v: {text}"]


@pytest.mark.parametrize("step", ["big.loc[1_234_567, 'b'] = -1", "big['b'].array[1_234_567] = -1"])
@pytest.mark.parametrize("values", ["np.ones((2_000_000, 2))", "np.ones((2, 2_000_000)).T"])
def test_one_value_in_millions_of_rows_is_noticed(shell, step, values):
    shell.run(f"big = pd.DataFrame({values}, columns=['a', 'b'], copy=False)")
    assert done_by(shell, step) == ["big: values changed in column b"]


def test_each_name_of_a_changed_object_is_told(shell):
    assert done_by(shell.run("rows = alias = [1]"), "rows.append(2)") == ["rows: 1 → 2 items", "alias: 1 → 2 items"]


def test_a_table_too_wide_to_list_is_told_by_its_width(shell):
    shell.run("wide = pd.DataFrame(np.zeros((2, 20_000)))")
    assert done_by(shell, "wide['last'] = 1") == ["wide: 20,000 → 20,001 columns"]
