"""What /undo does to variables, beyond the table of mutations."""

import pytest

from tests.support.model_server import calls, says
from tests.undo.mutations import FRAME, MODELS, PANDAS

pytestmark = pytest.mark.filterwarnings("ignore")

# Too large to be copied just in case, so that on pandas 3 only copy-on-write protects it.
LARGE = PANDAS + "df = pd.DataFrame(np.zeros((600_000, 2)), columns=['a', 'b'])\n"


def test_the_summary_and_the_report_say_what_happened_to_each_name(notebook):
    notebook.run("a, b, c, same = [1], 2, 3, [4]; alias = a")
    screen = notebook.turn("b = 5; del c; d = temporary = 6", "a.append(2); del temporary; same.sort()")
    assert "Added 1 variable. Changed 3 variables. Removed 1 variable." in screen.text
    report = notebook.undo()
    assert (report.restored, report.removed) == (["a", "alias", "b", "c"], ["d"])


def test_a_step_that_only_reads_changes_nothing(notebook):
    notebook.run(PANDAS + MODELS + FRAME + "pairs = x.set_index(['n', 'b']); column = x['s'].astype(object)")
    screen = notebook.turn(
        "repr(x); x.describe(); x.groupby('n').b.sum(); x.loc[10]; x.values; x.T; x.copy(); x.merge(x, on='n'); clean;",
        "column.str.upper(); pairs.loc[1]; pairs.index.levels; x.t.dt.year; x.c.cat.codes; forest.predict(X);",
    )
    assert not notebook.result.is_error
    assert "/undo" not in screen.text
    assert notebook.undo().left == []


def test_a_step_that_fails_can_be_undone(notebook):
    notebook.run("x = [1]").turn("x.append(2); raise ValueError")
    assert (notebook.undo().restored, notebook["x"]) == (["x"], [1])


def test_a_step_that_is_interrupted_can_be_undone(notebook):
    with pytest.raises(KeyboardInterrupt):
        notebook.run("x = [1]").turn("x.append(2); raise KeyboardInterrupt")
    assert (notebook.undo().restored, notebook["x"]) == (["x"], [1])


@pytest.mark.parametrize(
    "step",
    [
        "%time x[5] = 1",
        "%%time\nx[5] = 1",
        "!echo\nx[5] = 1",
        "%run -i poke.py",
        "np.add(x, 1, x);",
        "np.clip(x, 1, 2, x);",
        "x.clip(1, 2, x);",
        "np.add.at(x, [5], 1)",
        "np.copyto(x, 1)",
        "np.asarray(x)[5] = 1",
        "x.reshape(-1, 2)[5] = 1",
        "for part in [x]: part += 1",
        "box = []; box.append(x); box[0][5] = 1",
        "def poke(a): a[5] = 1\npoke(x)",
        "list(map(lambda a: a.fill(1), [x]));",
        "fill = x.fill; fill(1)",
        "np.ndarray.fill(x, 1)",
        "from numpy import copyto as put_in\nput_in(x, 1)",
        "if len(x) < 0: x = []\nx[5] = 1",
    ],
)
def test_a_large_array_comes_back_however_it_was_written_to(step, notebook, tmp_path):
    (tmp_path / "poke.py").write_text("x[5] = 1")
    notebook.run(PANDAS + "x = np.zeros(2_000_000)").turn(step)
    assert notebook["x.any()"]
    assert "x" in notebook.undo().restored
    assert not notebook["x.any()"]


def test_an_object_hidden_among_plain_data_comes_back(notebook):
    notebook.run("""
        class Tally:
            n = 0
            def count(self): self.n += 1
        rows = [{'a': n} for n in range(9_000)]
        rows[7_777] = Tally()
    """).turn("rows[7_777].count()")
    assert (notebook.undo().restored, notebook["rows[7_777].n"]) == (["rows"], 0)


def test_what_a_callback_changes_is_restored_on_a_yes_if_small_and_named_if_large(notebook):
    notebook.run(PANDAS + "import traitlets\nsmall, large = [1], np.zeros(2_000_000)").run("""
        class Slider(traitlets.HasTraits):
            value = traitlets.Int()
        slider = Slider()
        slider.observe(lambda change: (small.append(2), large.fill(1)))
    """).turn("slider.value = 1")
    report = notebook.undo("y")  # The tests' own server is another thread.
    assert (report.restored, notebook["small"]) == (["small"], [1])
    assert "`large` cannot be restored: it was changed by code that does not name it." in report.left


def test_a_change_through_a_name_of_run_python_comes_back(notebook):
    notebook.run("rows = [{'a': n} for n in range(9_000)]")
    notebook.turn(calls("run_python", code="row = rows[7_777]"), calls("run_python", code="row['a'] = -1"))
    assert (notebook.undo().left, notebook["rows[7_777]"]) == ([], {"a": 7_777})


@pytest.mark.parametrize(
    ("setup", "step"),
    [
        ("", "df.iloc[5, 0] = 1"),
        ("", "df['a'] += 1"),
        ("", "df['a'] = 1.0"),
        ("", "df['a'].array[5] = 1"),
        ("def poke(frame): frame['a'].array[5] = 1", "poke(df)"),
        ("column = df['a'].array", "column[5] = 1"),
    ],
)
def test_a_large_frame_comes_back(setup, step, notebook):
    notebook.run(LARGE + setup).turn(step)
    assert notebook["df.a.any()"]
    assert (notebook.undo().left, notebook["df.a.any()"]) == ([], False)


@pytest.mark.skipif("int(__import__('pandas').__version__[0]) < 3", reason="needs copy-on-write")
def test_a_restored_frame_is_still_apart_from_its_copies(notebook):
    notebook.run(LARGE + "copy = df.reset_index(drop=True)").turn("df['a'] = 1.0; df['b'] = 1.0")
    notebook.run("copy.iloc[0, 0] = 7").undo()
    notebook.run("df.iloc[1, 1] = 8")
    assert notebook["df.sum().tolist(), copy.sum().tolist()"] == ([0, 8], [7, 0])

    notebook.run(LARGE).turn("df['a'] = 1.0")
    notebook.run("taken = df['b']").undo()
    notebook.run("df.iloc[1, 1] = 8; taken.iloc[2] = 9")
    assert notebook["df.b.sum(), taken.sum()"] == (8, 9)


def test_nesting_deeper_than_the_recursion_limit_comes_back(notebook):
    notebook.run("x = last = []\nfor _ in range(10_000): last.append([]); last = last[0]")
    notebook.turn("end = x\nwhile end: end = end[0]\nend.append(1)")
    notebook.undo()
    assert notebook["last"] == []


@pytest.mark.parametrize("mine", ["df.iloc[77, 1] = 5", "df.attrs['a'] = 1", "df = df.copy()", "df['b'].array[77] = 5"])
def test_a_variable_that_the_user_changed_stays_whole_and_the_rest_comes_back(mine, notebook):
    notebook.run(LARGE + "other = [1]").turn("df['c'] = 1; other.append(2)")
    before = notebook.run(mine)["df.copy()"]
    report = notebook.undo()
    assert report.left == ["`df` was left as it is, because it has been changed since."]
    assert notebook["df"].equals(before)
    assert (report.restored, notebook["other"]) == (["other"], [1])


@pytest.mark.parametrize(
    ("made", "mine"),
    [
        ("{'rows': [1.5]}", "made['rows'][0] += 1; made['rows'][0] += 1"),
        ("[{'label': 'a', 'n': n} for n in range(150_000)]", "for row in made[777:797]: row['label'] = 'b'"),
        ("[[] for n in range(400_000)]", "made[777].append(1)"),
    ],
)
def test_a_new_variable_that_the_user_worked_on_is_a_named_conflict(made, mine, notebook):
    notebook.turn(f"made = {made}; spare = 1")
    report = notebook.run(mine).undo()
    assert (report.removed, [sentence.split()[0] for sentence in report.left]) == (["spare"], ["`made`"])
    assert "made" in notebook.variables()


def test_a_variable_too_large_to_check_goes_if_the_user_only_read_it(notebook):
    notebook.turn("made = [[] for n in range(400_000)]")
    assert notebook.run("len(made)").undo().removed == ["made"]


def test_what_shares_data_with_a_conflict_is_named_too(notebook):
    notebook.run("inner = [1]; outer = [inner]").turn("inner.append(2)")
    left = notebook.run("outer.append('mine')").undo().left
    assert left[0] == "`inner` was left as it is, because it shares data with `outer`."
    assert notebook["outer"] == [[1, 2], "mine"]


def test_looking_at_a_variable_is_no_conflict(notebook):
    notebook.run(PANDAS + FRAME).turn("x['z'] = 1; y = x.set_index(['n', 'b']); m = np.ma.array([1, 2], mask=[0, 1])")
    notebook.run("repr(x); x.describe(); x.values; x['a']; x.copy(); y.loc[1]; repr(y); repr(m); mine = x")
    assert notebook.undo().left == []


def test_looking_at_a_graph_or_a_cached_property_is_no_conflict_and_leaves_nothing_stale(notebook):
    pytest.importorskip("networkx")
    notebook.run("""
        import functools, networkx as nx
        class Order:
            def __init__(self): self.prices = [1]
            @functools.cached_property
            def total(self): return sum(self.prices)
            @functools.cached_property
            def notes(self): return []
        G, order = nx.path_graph(3), Order()
        order.notes.append('first')
    """).turn("G.add_edge(0, 9); order.prices.append(10); order.notes.append('second')")
    notebook.run("list(G.edges); G.degree[0]; G.adj; nx.shortest_path(G, 0, 9); order.total")
    assert notebook.undo().left == []
    assert notebook["list(G.edges), order.total, order.notes"] == ([(0, 1), (1, 2)], 1, ["first"])


def test_a_cache_filled_from_undone_data_is_cleared_and_an_older_one_stays(notebook):
    notebook.run("""
        import functools
        prices = [1]
        total, slow = functools.cache(lambda: sum(prices)), functools.cache(lambda: object())
        first = slow()
    """).turn("prices.append(10); total(); slow();")
    assert "The cache of `total` was cleared." in notebook.undo().text
    assert notebook["total(), slow() is first"] == (1, True)


def test_sqlalchemy_models_work_after_undo(notebook):
    pytest.importorskip("sqlalchemy")
    notebook.run("""
        import sqlalchemy as sa
        from sqlalchemy import orm
        Base = orm.declarative_base()
        class Shop(Base):
            __tablename__, id = 'shop', sa.Column(sa.Integer, primary_key=True)
        class Sale(Base):
            __tablename__, id = 'sale', sa.Column(sa.Integer, primary_key=True)
            shop_id = sa.Column(sa.ForeignKey('shop.id'))
            shop = orm.relationship(Shop, backref='sales')
        engine = sa.create_engine('sqlite://')
        Base.metadata.create_all(engine)
        session = orm.Session(engine)
    """).turn("n = session.query(Shop).count() + session.query(Sale).count()")
    notebook.undo()
    assert notebook["len(Sale(shop=Shop()).shop.sales)"] == 1


def test_a_later_cell_that_reads_what_undo_removes_is_named(notebook):
    notebook.turn("rate = 0.2")
    notebook.run("price = 100 * rate").run("rated = 'other'")
    text = notebook.undo().text
    assert "Your cell “price = 100 * rate” reads `rate`, which is now gone." in text
    assert "rated" not in text


THREAD = """
    import threading
    best, scores, go, done = 0, [], threading.Event(), threading.Event()
    def train(log):
        global best
        go.wait()
        best = 7
        scores.append(7)
        log.append('epoch')
        done.set()
    log = []
    threading.Thread(target=train, args=(log,)).start()
"""


def test_what_only_another_thread_changed_stays(notebook):
    notebook.run(THREAD).turn("go.set(); done.wait(); n = len(scores) + best + len(log)")
    report = notebook.undo()
    assert (report.questions, report.removed, report.restored) == ([], ["n"], [])
    assert notebook["best, scores, log"] == (7, [7], ["epoch"])


@pytest.mark.parametrize(("answers", "scores"), [((), [7, 1]), (("n",), [7, 1]), (("y",), [])])
def test_what_a_thread_and_the_agent_both_changed_goes_only_on_a_yes(answers, scores, notebook):
    notebook.run(THREAD).turn("go.set(); done.wait(); scores.append(1)")
    report = notebook.undo(*answers)
    assert report.questions[0].detail == "scores: changed in place"
    assert notebook["best, scores"] == (7, scores)


def test_none_of_the_users_code_runs(notebook):
    notebook.run("""
        import collections, numpy as np, pandas as pd
        _calls = []
        def spy(name, base):
            def method(*args, **kwargs):
                _calls.append(name)
                return getattr(base, name)(*args, **kwargs)
            return method
        def nosy(base, *more):
            names = '__eq__ __hash__ __getattribute__ __getstate__ __reduce_ex__ __deepcopy__ __sizeof__ __repr__'
            return {name: spy(name, base) for name in (*names.split(), '__len__', '__iter__', '__bool__', *more)}
        Meta = type('Meta', (type,), nosy(type))
        Thing = Meta('Thing', (), nosy(object) | {'size': property(spy('size', object))})
        Rows, Table = Meta('Rows', (list,), nosy(list)), Meta('Table', (dict,), nosy(dict, 'items', 'keys'))
        Grid = type('Grid', (np.ndarray,), nosy(np.ndarray, 'view', 'copy', '__array_finalize__'))
        thing = Thing()
        x = [thing, Rows([thing] * 200), Table(a=thing), {thing}, collections.OrderedDict({thing: 1})]
        x.append(np.zeros(3).view(Grid))
        frame = pd.DataFrame({'o': ['text'] * 500}, dtype=object); frame.iloc[1, 0] = thing
        lazy = (_calls.append('started') for _ in range(3))
        _calls.clear()
    """).turn("x.append(1); frame['n'] = 1; print(id(lazy), id(thing), id(Thing))")
    assert notebook.undo().restored == ["frame", "x"]
    assert notebook["_calls"] == []


def test_a_snapshot_that_fails_does_not_fail_the_step(notebook, monkeypatch):
    monkeypatch.setattr("ipy_agent.undo.variables.VariableKeeper.room", lambda _: 1 / 0)
    screen = notebook.run("x = bytearray(200_000)").turn("x[0] = 1")
    assert notebook["x[0]"] == 1
    assert "could not be recorded" in screen.text
    assert "could not be recorded" in notebook.undo().left[0]


def test_a_panic_of_polars_over_a_frame_does_not_end_the_turn(notebook):
    notebook.run("import polars as pl; x = pl.DataFrame({'a': [1], 'b': [2]})")
    notebook.turn("x.replace_column(0, x['b']); x = x", "n = 1")  # Two columns then have one name.
    assert notebook["n"] == 1


def test_a_large_variable_is_not_named_for_a_part_that_comes_back(notebook):
    notebook.run(PANDAS + "rows = [1]; x = {'rows': rows, 'big': np.zeros(2_000_000)}\ndef add(): rows.append(2)")
    notebook.turn("add()")
    report = notebook.undo()
    assert (report.restored, report.left, notebook["rows"]) == (["rows", "x"], [], [1])


def test_only_what_the_turn_touched_is_named(notebook):
    screen = notebook.run("""
        import sqlite3
        used, unused, db = iter([1, 2]), iter([1, 2]), sqlite3.connect(':memory:')
        def take(): return next(used)
    """).turn("first = take(); rows = db.execute('select 1').fetchall()")
    assert "`used` is or holds an iterator, and what was done to that stays." in screen.text
    assert "`db`" not in screen.text
    assert [sentence.split("`")[1] for sentence in notebook.undo().left] == ["db", "used"]


def test_a_mapped_file_that_the_step_cuts_short_does_not_kill_the_kernel(notebook):
    notebook.run(PANDAS + "np.save('a.npy', np.ones(500_000)); a = np.load('a.npy', mmap_mode='r+')")
    screen = notebook.turn("np.save('a.npy', np.zeros(3)); print(open('a.npy').close(), id(a))")
    assert "`a` cannot be restored" in screen.text


def test_what_the_users_task_changed_while_the_agent_awaited_stays(warm_kernel, server):
    warm_kernel.run(
        "import asyncio\nticks = []\nasync def tick():\n  while True:\n    ticks.append(await asyncio.sleep(0.01))"
    )
    warm_kernel.run("task = asyncio.create_task(tick())")
    server.script(calls("insert_cell", source="await asyncio.sleep(0.1)\nn = len(ticks)"), says("Done."))
    warm_kernel.run("%agent Wait a little.", answers=["y"])
    assert "ticks" not in server.requests[-1].results[-1].text
    assert "ticks" not in warm_kernel.run("task.cancel()\n%agent /undo", answers=[]).text
    assert warm_kernel.value("len(ticks) > 2, 'n' in globals()") == (True, False)


def test_an_iterator_that_was_used_up_and_then_rebound_is_named(notebook):
    notebook.run("rows = iter([1, 2])").turn("rows = list(rows)")
    assert notebook.undo().left == ["`rows` is or holds an iterator, and what was done to that stays."]


def test_a_closed_file_is_no_cause_for_doubt(notebook):
    notebook.run("with open('o', 'w') as file: job = {'log': file}").turn("job['n'] = len(file.name)")
    assert notebook.undo().left == []
