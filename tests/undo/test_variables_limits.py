import gc
import tracemalloc
import weakref

import pytest

from tests.undo.mutations import PANDAS, Kernel

MB = 1_000_000
ARRAYS = PANDAS + "a, b, c = np.zeros(125_000), np.zeros(125_000), np.zeros(125_000)"  # 1 MB each


@pytest.mark.parametrize("step", ["a += 1", "a = None", "del a"])
def test_what_a_record_keeps_counts_until_the_record_is_dropped(step):
    kernel = Kernel(ARRAYS)
    record = kernel.turn(step + "; b.sum()")
    assert MB <= kernel.keeper.held() < 1.1 * MB
    del record
    assert kernel.keeper.held() == 0


def test_an_old_object_that_another_name_holds_costs_nothing():
    kernel = Kernel(ARRAYS + "; alias = a")
    record = kernel.turn("a = None")
    assert record.differences()
    assert kernel.keeper.held() < 1000


def test_the_oldest_record_makes_room():
    kernel = Kernel(ARRAYS, budget=int(2.5 * MB))
    for name in "ab":
        kernel.older.append(kernel.turn(f"{name} += 1"))
    assert kernel.turn("c += 1").revert().restored == ["c"]
    assert [record.differences()[0].name for record in kernel.older] == ["b"]


def test_no_record_is_dropped_for_a_step_that_reads_or_for_what_can_never_fit():
    kernel = Kernel(ARRAYS + "; huge = np.zeros(500_000)", budget=int(1.5 * MB))
    kernel.older.append(kernel.turn("a += 1"))
    kernel.turn("b.sum()", "huge += 1")
    assert len(kernel.older) == 1


def test_steps_that_together_pass_the_budget_lose_only_what_does_not_fit():
    kernel = Kernel(ARRAYS, budget=int(2.5 * MB))
    record = kernel.turn("a += 1", "b += 1", "c += 1")
    assert kernel.keeper.held() <= kernel.budget
    reverted = record.revert()
    assert (len(reverted.restored), len(reverted.left)) == (2, 1)


@pytest.mark.parametrize("limits", [{"budget": MB}, {"free": 20 * MB}])
@pytest.mark.parametrize("step", ["df.iloc[0, 0] = 1", "array[0] = 1"])
def test_what_does_not_fit_is_neither_copied_nor_made_to_copy_itself(limits, step):
    kernel = Kernel(PANDAS + "array = np.zeros(2_000_000); df = pd.DataFrame({'a': array})", **limits)
    tracemalloc.start()
    try:
        record = kernel.turn(step)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * MB
    assert "too large for undo's memory (16 MB)" in record.notes()[0]


def test_deleting_what_does_not_fit_frees_it_within_the_step():
    kernel = Kernel(ARRAYS + "; import weakref; x = {'data': a}; _ref = weakref.ref(a); del a", budget=MB // 2)
    kernel.turn("del x; freed = _ref() is None")
    assert kernel["freed"]


def test_a_record_does_not_keep_alive_what_the_turn_made():
    kernel = Kernel(PANDAS)
    record = kernel.turn("made = pd.DataFrame({'a': [1]})")
    reference = weakref.ref(kernel["made"])
    kernel.run("del made")
    assert reference() is None
    assert record.revert().restored == []


@pytest.mark.parametrize("huge", ["[0] * 10_000_000", "[[] for _ in range(150_000)]"])
def test_a_huge_list_is_watched_and_its_name_can_still_be_restored(huge):
    kernel = Kernel(f"x = {huge}")
    original = kernel["x"]
    assert kernel.turn("n = len(x)").notes() == []
    assert "holds more than undo follows" in kernel.keeper.record().beyond_undo("x[1] = 1")
    assert "holds more than undo follows" in kernel.turn("x[1] = 1").revert().left[0]
    assert kernel.turn("x = None").revert().restored == ["x"]
    assert kernel["x"] is original


def test_a_column_of_millions_of_strings_is_within_the_limits():
    kernel = Kernel(PANDAS + "x = pd.Series(np.full(4_000_000, 'text', dtype=object), dtype=object)")
    assert kernel.turn("x[5] = 'other'").revert().left == []
    assert kernel["x[5]"] == "text"


@pytest.fixture(scope="module")
def crowded():
    setup = """
import io, sqlite3
big, array, small = pd.DataFrame({'a': np.zeros(50_000)}), np.zeros(50_000), [1]
rows, file, db = (i for i in range(3)), io.StringIO(), sqlite3.connect(':memory:')
cursor = db.cursor()
"""
    return Kernel(PANDAS + setup, budget=200_000).keeper.record()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("big.dropna(inplace=True)", "changes `big` (40"),
        ("big.loc[0, 'a'] = 1", "changes `big`"),
        ("%time big.pop('a')", "changes `big`"),
        ("%memit -r 2 big.pop('a')", "changes `big`"),
        ("%prun -s cumulative -r big.pop('a')", "changes `big`"),
        ("%%timeit -n 1\nbig.pop('a')", "changes `big`"),
        ("big = big.dropna()", "replaces or deletes `big`"),
        ("del array", "replaces or deletes `array`"),
        ("array.sort()", "changes `array`"),
        ("np.random.shuffle(array)", "changes `array`"),
        ("np.sqrt(array, out=array)", "changes `array`"),
        ("next(rows)", "uses up `rows`"),
        ("[row for i, row in enumerate(rows)]", "uses up `rows`"),
        ("file.write('a')", "writes through `file`"),
        ("db.execute(f'DELETE FROM {small}')", "writes through `db`"),
        ("db.cursor().execute('drop table t')", "writes through `db`"),
        ("big.to_sql('t', con=db)", "writes through `db`"),
    ],
)
def test_code_that_is_plainly_beyond_undo_is_announced(crowded, code, words):
    assert words in crowded.beyond_undo(code)


@pytest.mark.parametrize(
    "code",
    [
        "big.describe(); big.dropna(inplace=False); big.add(1); np.sort(array); list(array)",
        "small.append(big.a.sum()); small[0] = array[0]",
        "copy = big.copy(); copy['a'] = 1",
        "[array for array in small]",
        "def later(): big.dropna(inplace=True)",
        "rows = iter(small); next(rows)",
        "with open('a') as file: file.read()",
        "print(rows, file.getvalue())",
        "pd.read_sql('select * from updates', db); db.execute('select replace(a, 1, 2) from t')",
        "for row in cursor.execute('select 1'): pass",
        "not python (",
    ],
)
def test_code_that_reads_or_can_be_undone_is_not_announced(crowded, code):
    assert crowded.beyond_undo(code) == ""


def test_a_step_leaves_the_collector_on_and_keeps_no_passing_class_alive():
    kernel = Kernel("x = type('Row', (), {'__module__': 'json'})()")
    reference = weakref.ref(type(kernel["x"]))
    kernel.turn("n = 1 if x else 0")
    assert gc.isenabled()
    kernel.run("del x")
    gc.collect()
    assert reference() is None
