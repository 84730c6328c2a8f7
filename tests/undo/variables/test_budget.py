"""The memory that undo takes, and what it says where that is not enough."""

import gc
import tracemalloc
import weakref
from types import SimpleNamespace

import pytest

from tests.support.model_server import calls, says
from tests.support.talk import say
from tests.undo.mutations import PANDAS

pytestmark = pytest.mark.filterwarnings("ignore")

MB = 1_000_000
ARRAYS = PANDAS + "a, b, c = np.zeros(500_000), np.zeros(500_000), np.zeros(500_000)"  # 4 MB each


def peak_of(action):
    """The most bytes that `action` had allocated at once. Tests compare it with arrays far larger than any noise."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def alive(references):
    gc.collect()
    return sum(reference() is not None for reference in references)


def test_the_oldest_changes_make_room_and_are_named(notebook):
    notebook.agent.undo_memory_mb = 10
    notebook.run(ARRAYS)
    for name in "abc":
        notebook.turn(f"{name} += 1; made_{name} = 1")
    reports = [notebook.undo() for _ in range(3)]
    assert [report.restored for report in reports] == [["c"], ["b"], []]
    assert (reports[2].left, reports[2].removed) == (
        ["`a` cannot be restored: it did not fit in undo's memory."],
        ["made_a"],
    )


def test_nothing_gives_way_to_a_step_that_reads_or_to_what_can_never_fit(notebook):
    notebook.agent.undo_memory_mb = 6
    notebook.run(ARRAYS + "; huge = np.zeros(2_000_000)").turn("a += 1")
    notebook.turn("b.sum()", "huge += 1")
    assert [notebook.undo().restored for _ in range(2)] == [[], ["a"]]


def test_only_the_part_of_an_array_that_changed_is_kept(notebook):
    notebook.agent.undo_memory_mb = 5
    notebook.run(ARRAYS).turn("a[0] = 1", "b[0] = 1", "c[0] = 1", "a[-1] = 1")
    assert (notebook.undo().restored, notebook["a.any() or b.any() or c.any()"]) == (["a", "b", "c"], False)


@pytest.mark.parametrize("step", ["{box}['data'][0] = 1", "{box}['note'] = 1"])
@pytest.mark.parametrize("mine", ["del {box}", "del {box}['data']", "{box} = None"])
def test_what_the_user_deletes_stays_within_the_budget(step, mine, notebook):
    notebook.agent.undo_memory_mb = 10  # room for one of the arrays
    notebook.run(PANDAS)
    arrays = []
    for box in ("one", "two", "three"):
        arrays.append(weakref.ref(notebook.run(f"{box} = {{'data': np.ones(1_000_000)}}")[f"{box}['data']"]))
        notebook.turn(step.format(box=box))
        notebook.run(mine.format(box=box))
    assert alive(arrays) <= 1


def test_what_the_user_puts_into_a_changed_part_and_drops_with_it_stays_within_the_budget(notebook):
    notebook.agent.undo_memory_mb = 10  # room for one of the arrays
    notebook.run(PANDAS + "box = {}")
    arrays = []
    for _ in range(4):
        notebook.run("box['part'] = {}").turn("box['part']['note'] = 1")
        arrays.append(weakref.ref(notebook.run("box['part']['data'] = np.ones(1_000_000)")["box['part']['data']"]))
        notebook.run("del box['part']")
    assert alive(arrays) <= 1


def test_a_file_in_memory_counts_against_the_budget(notebook):
    notebook.agent.undo_memory_mb = 10
    notebook.run("import io")
    files = [weakref.ref(notebook.run(f"file{n} = io.BytesIO(bytes(8_000_000))")[f"file{n}"]) for n in range(4)]
    for n in range(4):
        notebook.turn(f"del file{n}")
    assert [file() is not None for file in files] == [False, False, False, True]


@pytest.mark.parametrize("step", ["float(array[0])", "df.head()", "df.a.sum()", "df['b'] = np.int8(1)", "n = len(df)"])
def test_reading_or_adding_a_column_copies_nothing(step, notebook):
    notebook.run(PANDAS + "array = np.zeros(10_000_000); df = pd.DataFrame({'a': array}, copy=False)").turn(
        "print(open)"
    )
    assert peak_of(lambda: notebook.turn(step)) < 40 * MB  # half of a copy


@pytest.mark.parametrize("step", ["df.iloc[0, 0] = 1", "array[0] = 1"])
def test_what_does_not_fit_is_neither_copied_nor_made_to_copy_itself(step, notebook):
    notebook.agent.undo_memory_mb = 1
    notebook.run(PANDAS + "array = np.zeros(10_000_000); df = pd.DataFrame({'a': array})").turn("print(open)")
    assert peak_of(lambda: notebook.turn(step)) < 40 * MB  # half of a copy
    assert "too large for undo's memory (80 MB)" in notebook.undo().left[0]


def test_undo_takes_only_a_share_of_the_free_memory(notebook, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=9 * MB))
    assert "too large for undo's memory" in notebook.run(ARRAYS).turn("a += 1").text


def test_deleting_what_does_not_fit_frees_it_within_the_step(notebook):
    notebook.agent.undo_memory_mb = 1
    notebook.run(ARRAYS + "; import weakref; x = {'data': a}; ref = weakref.ref(a); del a")
    notebook.turn("del x; freed = ref() is None")
    assert notebook["freed"]


def test_a_record_does_not_keep_alive_what_the_turn_made(notebook):
    notebook.run(PANDAS).turn("made = pd.DataFrame({'a': [1]})")
    reference = weakref.ref(notebook["made"])
    notebook.run("del made")
    assert reference() is None
    assert notebook.undo().left == []


@pytest.mark.parametrize(
    ("huge", "step"), [("[0] * 6_000_000", "x[1] = 1"), ("[[] for _ in range(400_000)]", "x[1].append(1)")]
)
def test_a_huge_list_is_watched_and_its_name_can_still_be_restored(huge, step, notebook):
    original = notebook.run(f"x = {huge}")["x"]
    assert "holds more than" not in notebook.turn("n = len(x)").text
    assert "holds more than undo follows" in notebook.turn(step).questions[0].rows[0].warning
    assert "holds more than undo follows" in notebook.undo().left[0]
    notebook.turn("x = None")
    assert notebook.undo().restored == ["x"]
    assert notebook["x"] is original


def test_a_column_of_millions_of_strings_is_within_the_limits(notebook):
    notebook.run(PANDAS + "x = pd.Series(np.full(6_000_000, 'text', dtype=object), dtype=object)").turn(
        "x[5] = 'other'"
    )
    assert (notebook.undo().left, notebook["x[5]"]) == ([], "text")


CROWDED = """
import io, sqlite3
big, array, small = pd.DataFrame({'a': np.zeros(50_000)}), np.zeros(50_000), [1]
rows, file, db = (i for i in range(3)), io.StringIO(), sqlite3.connect(':memory:')
cursor = db.cursor()
"""
ANNOUNCED = {
    "big.dropna(inplace=True)": "changes `big` (40",
    "big.loc[0, 'a'] = 1": "changes `big`",
    "%time big.pop('a')": "changes `big`",
    "%memit -r 2 big.pop('a')": "changes `big`",
    "%prun -s cumulative -r big.pop('a')": "changes `big`",
    "%%timeit -n 1\nbig.pop('a')": "changes `big`",
    "big = big.dropna()": "replaces or deletes `big`",
    "del array": "replaces or deletes `array`",
    "array.sort()": "changes `array`",
    "np.random.shuffle(array)": "changes `array`",
    "np.sqrt(array, out=array)": "changes `array`",
    "next(rows)": "uses up `rows`",
    "[row for i, row in enumerate(rows)]": "uses up `rows`",
    "file.write('a')": "writes through `file`",
    "db.execute(f'DELETE FROM {small}')": "writes through `db`",
    "db.cursor().execute('drop table t')": "writes through `db`",
    "big.to_sql('t', con=db)": "writes through `db`",
}
HARMLESS = [
    "big.describe(); big.dropna(inplace=False); big.add(1); np.sort(array); list(array)",
    "small.append(big.a.sum()); small[0] = array[0]",
    "big['b'] = 1",
    "copy = big.copy(); copy['a'] = 1",
    "[array for array in small]",
    "def later(): big.dropna(inplace=True)",
    "rows = iter(small); next(rows)",
    "with open('a') as file: file.read()",
    "print(rows, file.getvalue())",
    "pd.read_sql('select * from updates', db); db.execute('select replace(a, 1, 2) from t')",
    "for row in cursor.execute('select 1'): pass",
    "not python (",
]


def test_only_code_that_is_plainly_beyond_undo_is_announced(notebook, server):
    notebook.agent.undo_memory_mb = 0
    notebook.run(PANDAS + CROWDED)
    for code, words in (ANNOUNCED | dict.fromkeys(HARMLESS, "")).items():
        server.script(calls("run_python", code=code), says("Done."))
        warning = say(notebook.agent, "Go on.", ["n"]).questions[0].rows[0].warning
        assert (words in warning, bool(warning)) == (True, bool(words)), code


def test_a_step_leaves_the_collector_on_and_keeps_no_passing_class_alive(notebook):
    reference = weakref.ref(type(notebook.run("x = type('Row', (), {'__module__': 'json'})()")["x"]))
    notebook.turn("n = 1 if x else 0")
    assert gc.isenabled()
    notebook.run("del x")
    gc.collect()
    assert reference() is None
