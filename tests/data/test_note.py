import gc
import sys
import weakref

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from ipy_agent.data import EVERYTHING, Sharing, suggestions, summarize_variables, user_variables, variables_note


def test_only_the_users_own_names_count(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    real = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    for cell in ("x = 1", "x + 1", "_mine = 2; exit = 'north'"):
        real.run_cell(cell, store_history=True)
    assert user_variables(real) == {"x": 1, "_mine": 2, "exit": "north"}


def test_a_survey_keeps_nothing_alive(shell):
    shell.run("class Own: pass\nown = Own(); df = pd.DataFrame({own: [1]}); arr = np.ones(3)")
    references = [weakref.ref(shell.user_ns[name]) for name in ("Own", "own", "df", "arr")]
    kept = summarize_variables(shell)
    shell.run("del Own, own, df, arr")
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
    assert "df" in kept


def test_the_first_note_tells_everything_with_data_first(shell):
    shell.run("df = pd.DataFrame({'a': np.zeros(500_000), 'b': 1}); rate = 0.2\nimport json\ndef clean(): pass")
    assert variables_note(None, summarize_variables(shell), EVERYTHING).splitlines() == [
        "df: DataFrame, 500,000 rows × 2 columns, 8 MB",
        "  a (float64), b (int64)",
        "rate: float = 0.2",
        "Modules: np = numpy, pd = pandas, json",
        "Functions: clean",
    ]


def test_a_later_note_tells_only_what_changed(shell):
    before = summarize_variables(shell.run("rows, rate, old, same = [1], 0.2, 1, 2"))
    assert variables_note(before, summarize_variables(shell), EVERYTHING) == ""
    shell.run("rows.append(2); rate = 0.3; del old")
    assert variables_note(before, summarize_variables(shell), Sharing(values=False)).splitlines() == [
        "rows: list, 2 items (1 → 2 items)",
        "rate: float (value changed)",
        "Gone: old",
    ]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("df['b'] = 1; del df['a']", "(+ column b, − column a)"),
        ("df['a'] = 0.5", "(column a int64 → float64)"),
        ("df = df[['z', 'a']]", "(columns reordered)"),
        ("df = df.a", "(DataFrame → Series, 1 row)"),
        ("grid = grid.reshape(2, 2)", "(shape (4,) → (2, 2))"),
        ("df = df.copy()", "(replaced)"),
    ],
)
def test_a_later_note_says_how_a_variable_changed(shell, code, expected):
    before = summarize_variables(shell.run("df, grid = pd.DataFrame({'a': [1], 'z': 2}), np.ones(4)"))
    assert expected in variables_note(before, summarize_variables(shell.run(code)), EVERYTHING)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("['age', 'fare']", "list = ['age', 'fare']"),
        ("{'depth': 3, 'rates': (0.1, None)}", "dict = {'depth': 3, 'rates': (0.1, None)}"),
        ("np.array([0.5, 2])", "ndarray, shape (2,), float64 = [0.5, 2.0]"),
        ("list(range(13))", "list, 13 items"),
        ("['word ' * 20] * 2", "list, 2 items"),
        ("[pd.DataFrame()]", "list, 1 item"),
        ("{'user': 'ann', 'password': 'hunter2'}", "dict, 2 items"),
        ("[('password', 'hunter2')]", "list, 1 item"),
        ("__import__('collections').namedtuple('Login', 'password')('hunter2')", "Login, 1 item"),
    ],
)
def test_a_short_value_is_shown_unless_it_may_be_secret_or_only_the_schema_is_shared(shell, code, expected):
    now = summarize_variables(shell.run(f"x = {code}; auth = ('ann', 'hunter2')"))
    lines = variables_note(None, now, EVERYTHING).splitlines()
    assert {f"x: {expected}", "auth: tuple, 2 items"} <= set(lines)
    assert " = " not in variables_note(None, now, Sharing(values=False)).partition("Modules")[0]


def test_a_change_inside_a_short_value_is_news(shell):
    before = summarize_variables(shell.run("options = {'month': 3}"))
    after = summarize_variables(shell.run("options['month'] = 4"))
    assert variables_note(before, after, EVERYTHING) == "options: dict = {'month': 4} (value changed)"


def test_the_note_is_bounded_and_says_what_it_left_out(shell):
    shell.run("wide = pd.DataFrame(np.zeros((2, 50_000)))")
    shell.user_ns |= {f"number_{n}": n for n in range(30_000)} | {f"function_{n}": len for n in range(500)}
    shell.run("newest = wide.copy()")
    note = variables_note(None, summarize_variables(shell), EVERYTHING)
    assert len(note) <= 2_500
    assert note.startswith("newest: DataFrame, 2 rows × 50,000 columns")
    assert "Left out for room" in note


def test_tables_beyond_the_budget_for_columns_are_not_taken_for_changed(shell):
    before = summarize_variables(shell.run("for n in range(200): globals()[f'df{n}'] = pd.DataFrame({'a': [1]})"))
    after = summarize_variables(shell.run("extra = df0.copy()"))
    assert variables_note(before, after, EVERYTHING) == "extra: DataFrame, 1 row × 1 column\n  a (int64)"


def test_a_half_built_object_is_known_by_its_type(shell):
    now = summarize_variables(shell.run("broken = object.__new__(pd.DataFrame)"))
    assert "broken: DataFrame" in variables_note(None, now, EVERYTHING)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("", "Find the data files in this folder and load one"),
        ("sales = pd.DataFrame({'id': [1], 'day': pd.Timestamp(0), 'total': 2.0})", "Plot total over day in sales"),
        ("birds = pd.DataFrame({'species': ['a'], 'mass': 2})", "Compare mass by species in birds"),
        ("signal = np.ones(9)", "Plot signal"),
    ],
)
def test_suggestions_fit_the_data(shell, code, expected):
    prompts = suggestions(summarize_variables(shell.run(code)))
    assert expected in prompts
    assert len(set(prompts)) == 3
