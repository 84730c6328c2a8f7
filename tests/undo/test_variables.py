import pytest

from tests.undo.mutations import FRAME, MODELS, PANDAS, Kernel

# Too large to be copied just in case, so that on pandas 3 only copy-on-write protects it.
LARGE = PANDAS + "df = pd.DataFrame(np.zeros((600_000, 2)), columns=['a', 'b'])\n"


def test_the_summary_says_what_happened_to_each_name():
    kernel = Kernel("a, b, c, same = [1], 2, 3, [4]; alias = a")
    record = kernel.turn("b = 5; del c; d = temporary = 6", "a.append(2); del temporary; same.sort()")
    assert {difference.name: difference.what for difference in record.differences()} == {
        "a": "changed in place",
        "alias": "changed in place",
        "b": "replaced",
        "c": "deleted",
        "d": "created",
    }
    assert record.revert().restored == ["a", "alias", "b", "c", "d"]


def test_a_step_that_only_reads_keeps_nothing():
    kernel = Kernel(PANDAS + MODELS + FRAME + "pairs = x.set_index(['n', 'b']); column = x['s'].astype(object)")
    record = kernel.turn(
        "repr(x); x.describe(); x.groupby('n').b.sum(); x.loc[10]; x.values; x.T; x.copy(); x.merge(x, on='n')",
        "column.str.upper(); pairs.loc[1]; pairs.index.levels; x.t.dt.year; x.c.cat.codes; forest.predict(X)",
    )
    assert (record.differences(), record.notes(), kernel.keeper.held()) == ([], [], 0)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_step_that_fails_can_be_undone(error):
    kernel = Kernel("x = [1]")
    record = kernel.keeper.record()
    with pytest.raises(error):
        kernel.turn(f"x.append(2); raise {error.__name__}", record=record)
    record.revert()
    assert kernel["x"] == [1]


@pytest.mark.parametrize("hint", ["%time x[5] = 1", "%%time\nx[5] = 1", "!ls\nx[5] = 1", "x?\nx[5] = 1", "%run a.py"])
def test_ipython_syntax_still_says_what_to_protect(hint):
    kernel = Kernel(PANDAS + "x = np.zeros(2_000_000)")
    record = kernel.keeper.record()
    with record.step(hint):
        kernel.run("x[5] = 1")
    assert record.revert().restored == ["x"]
    assert not kernel["x.any()"]


def test_what_the_code_does_not_name_is_restored_if_small_and_reported_if_large():
    kernel = Kernel(PANDAS + "small, large = [1], np.zeros(2_000_000)")
    record = kernel.keeper.record()
    with record.step("pass"):
        kernel.run("small.append(2); large += 1")
    reverted = record.revert()
    assert reverted.restored == ["small"]
    assert reverted.left == ["`large` cannot be restored: it was changed by code that does not name it."]


@pytest.mark.parametrize(
    ("setup", "step"),
    [
        ("", "df.iloc[5, 0] = 1"),
        ("", "df['a'] += 1"),
        ("", "df['a'].array[5] = 1"),
        ("def poke(frame): frame['a'].array[5] = 1", "poke(df)"),
        ("column = df['a'].array", "column[5] = 1"),
    ],
)
def test_a_large_frame_comes_back(setup, step):
    kernel = Kernel(LARGE + setup)
    record = kernel.turn(step)
    assert kernel["df.a.any()"]
    assert record.revert().left == []
    assert not kernel["df.a.any()"]


def test_a_restored_frame_is_still_apart_from_its_copies():
    kernel = Kernel(LARGE + "copy = df.reset_index(drop=True)")
    record = kernel.turn("df['a'] = 1.0; df['b'] = 1.0")
    kernel.run("copy.iloc[0, 0] = 7")
    record.revert()
    kernel.run("df.iloc[1, 1] = 8")
    assert kernel["df.sum().tolist(), copy.sum().tolist()"] == ([0, 8], [7, 0])


def test_nesting_deeper_than_the_recursion_limit_comes_back():
    kernel = Kernel("x = _end = []\nfor _ in range(10_000): _end.append([]); _end = _end[0]")
    kernel.turn("end = x\nwhile end: end = end[0]\nend.append(1)").revert()
    assert kernel["_end"] == []


@pytest.mark.parametrize("mine", ["df.iloc[77, 1] = 5", "df.attrs['a'] = 1", "df = df.copy()", "df['b'].array[77] = 5"])
@pytest.mark.parametrize("later_step", ["pass", "df['d'] = 2"])
def test_a_variable_that_the_user_changed_stays_whole_and_the_rest_comes_back(mine, later_step):
    kernel = Kernel(LARGE + "other = [1]")
    record = kernel.turn("df['c'] = 1; other.append(2)")
    kernel.run(mine)
    kernel.turn(later_step, record=record)
    before = kernel["df.copy()"]
    reverted = record.revert()
    assert reverted.left == ["`df` was left as it is, because it has been changed since."]
    assert kernel["df"].equals(before)
    assert (reverted.restored, kernel["other"]) == (["other"], [1])


def test_a_new_variable_that_the_user_worked_on_is_not_deleted():
    kernel = Kernel()
    record = kernel.turn("made = {'rows': [1.5]}; spare = 1")
    kernel.run("made['rows'][0] += 1; made['rows'][0] += 1")
    assert record.revert().restored == ["spare"]
    assert kernel["made"] == {"rows": [3.5]}


def test_what_shares_data_with_a_conflict_is_named_too():
    kernel = Kernel("inner = [1]; outer = [inner]")
    record = kernel.turn("inner.append(2)")
    kernel.run("outer.append('mine')")
    assert record.revert().left[0] == "`inner` was left as it is, because it shares data with `outer`."
    assert kernel["outer"] == [[1, 2], "mine"]


def test_looking_at_a_variable_is_no_conflict():
    kernel = Kernel(PANDAS + FRAME)
    record = kernel.turn("x['z'] = 1; y = x.set_index(['n', 'b']); m = np.ma.array([1, 2], mask=[0, 1])")
    kernel.run("repr(x); x.describe(); x.values; x['a']; x.copy(); y.loc[1]; repr(y); repr(m); mine = x")
    assert record.revert().left == []


def test_none_of_the_users_code_runs():
    kernel = Kernel("""
import collections, numpy as np, pandas as pd
_calls = []
def spy(name, base):
    def method(*args, **kwargs):
        _calls.append(name)
        return getattr(base, name)(*args, **kwargs)
    return method
def nosy(base, *more):
    names = '__eq__ __hash__ __getattribute__ __getstate__ __reduce_ex__ __deepcopy__ __sizeof__ __repr__ __len__'
    return {name: spy(name, base) for name in (*names.split(), '__iter__', '__bool__', *more)}
Meta = type('Meta', (type,), nosy(type))
Thing = Meta('Thing', (), nosy(object) | {'size': property(spy('size', object))})
Rows, Table = Meta('Rows', (list,), nosy(list)), Meta('Table', (dict,), nosy(dict, 'items', 'keys'))
Grid = type('Grid', (np.ndarray,), nosy(np.ndarray, 'view', 'copy', '__array_finalize__'))
thing = Thing()
x = [thing, Rows([thing] * 200), Table(a=thing), {thing}, collections.OrderedDict({thing: 1}), np.zeros(3).view(Grid)]
frame = pd.DataFrame({'o': ['text'] * 500}, dtype=object); frame.iloc[1, 0] = thing
lazy = (_calls.append('started') for _ in range(3))
_calls.clear()
""")
    code = "x.append(1); frame['n'] = 1; lazy, thing, Thing"
    assert kernel.keeper.record().beyond_undo(code) == ""
    assert [difference.name for difference in kernel.turn(code).differences()] == ["frame", "x"]
    assert kernel["_calls"] == []


def test_a_snapshot_that_fails_does_not_fail_the_step():
    kernel = Kernel("x = [1]", budget=None)
    record = kernel.turn("x.append(2)")
    assert kernel["x"] == [1, 2]
    assert record.notes() == record.revert().left != []


def test_notes_name_only_what_the_turn_touched():
    kernel = Kernel("""
import sqlite3
used, unused, db = iter([1, 2]), iter([1, 2]), sqlite3.connect(':memory:')
def take(): return next(used)
""")
    record = kernel.turn("first = take(); rows = db.execute('select 1').fetchall()")
    assert record.notes() == ["`used` is or holds an iterator, and what was done to that stays."]
    assert [sentence.split("`")[1] for sentence in record.revert().left] == ["db", "used"]
