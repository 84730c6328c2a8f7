"""run_cell with "stale", on a notebook whose cells have run in this process."""

import time
from pathlib import Path

import nbformat
import pytest

from tests.support.model_server import calls, reply, says
from tests.support.talk import say


class Notebook:
    """Runs cells as a user would, and saves after each change."""

    def __init__(self, agent, server, sources):
        self.agent, self.server, self.shell = agent, server, agent.parent
        self.cells = [nbformat.v4.new_code_cell(source, id=f"c{n}") for n, source in enumerate(sources)]
        self.shell.user_ns["__vsc_ipynb_file__"] = str(Path.cwd() / "n.ipynb")
        self.run(*range(len(sources)))

    def run(self, *positions):
        for position in positions:
            cell = self.cells[position]
            cell.execution_count = self.shell.run_cell(cell.source, store_history=True, cell_id=cell.id).execution_count
        nbformat.write(nbformat.v4.new_notebook(cells=self.cells), "n.ipynb")

    def edit(self, position, source):
        self.cells[position].source = source
        self.run()

    def run_stale(self):
        """The positions of the cells that were run."""
        self.server.script(calls("run_cell", cell_id="stale"), says("Done."))
        say(self.agent, "Bring it up to date.")
        lines = self.server.requests[-1].results[-1].text.split("\n")
        return [int(line.removeprefix("--- cell c")) for line in lines if line.startswith("--- cell")]


@pytest.fixture
def notebook(agent, server, watched_cells):
    return lambda *sources: Notebook(agent, server, sources)


def write_later(file, text):
    time.sleep(0.03)  # A file's time is only as fine as the system's tick.
    file.write_text(text)


@pytest.mark.parametrize(
    ("sources", "edit", "ran_by_hand", "expected"),
    [
        (["a = 1", "b = a", "c = 2", "print(b)", "print(c)"], (0, "a = 2"), [], [0, 1, 3]),
        (["a = 1", "b = a", "c = 2", "print(b)", "print(c)"], (0, "a = 2"), [0], [1, 3]),
        (["a = 1", "b = a", "print(b)"], (0, "a = 2"), [0, 1, 2], []),
        (["a = 1", "print(a)"], (0, "a = 1  # the rate"), [], []),
        (["import math", "print(math.pi)"], (0, "import math, json"), [0], []),
        (["def f(): return rate", "rate = 2", "f()"], (1, "rate = 3"), [1], [2]),
        (["m = 3", "rows = [3, 4]", "rows = [r for r in rows if r == m]", "print(rows)"], (0, "m = 4"), [0], [1, 2, 3]),
        (["rows = [3, 4]", "rows = rows[:1]", "print(rows)"], (1, "rows = rows[1:]"), [1], [0, 1, 2]),
        (["n = 1", "rows = []", "rows.append(n)", "print(rows)"], (0, "n = 2"), [], [0, 1, 2, 3]),
        (["k = 1", "t = k", "print(t)", "t = 5", "print(t + 1)"], (0, "k = 2"), [0], [1, 2, 3, 4]),
        (["k = 1", "fig = k; print(fig)", "fig = 5; print(fig)"], (0, "k = 2"), [0], [1]),
        (["k = 1", "print(k, file=open('k.txt', 'w'))", "print(open('k.txt').read())"], (0, "k = 2"), [0], [1, 2]),
    ],
)
def test_after_the_users_edits_and_runs_the_kernel_ends_as_a_run_from_the_top_would(
    notebook, sources, edit, ran_by_hand, expected
):
    book = notebook(*sources)
    book.edit(*edit)
    book.run(*ran_by_hand)
    assert book.run_stale() == expected
    assert book.run_stale() == []
    fresh = {}
    exec("\n".join(cell.source for cell in book.cells), fresh)
    for name in fresh.keys() & {"a", "b", "rows", "t"}:
        assert book.shell.user_ns[name] == fresh[name]


@pytest.mark.parametrize(
    "reading",
    ["open('in.txt').read()", "(Path('.') / NAME).read_text()", "open(f'./{NAME}').read()"],
)
def test_a_changed_input_file_makes_its_readers_stale(notebook, tmp_path, reading):
    (tmp_path / "in.txt").write_text("March")
    book = notebook("from pathlib import Path\nNAME = 'in.txt'", f"text = {reading}", "size = len(text)", "other = 1")
    assert book.run_stale() == []
    write_later(tmp_path / "in.txt", "April!")
    assert book.run_stale() == [1, 2]
    assert (book.shell.user_ns["size"], book.run_stale()) == (6, [])


def test_a_database_that_later_cells_write_to_is_no_changed_input(notebook):
    connect = "import sqlite3, time\ncon = sqlite3.connect('a.db')"
    assert notebook(connect, "time.sleep(0.05); con.execute('create table t (a)'); con.close()").run_stale() == []


def test_a_cell_from_another_kernel_is_not_stale_and_is_marked(notebook, use):
    book = notebook("a = 1", "print(a)")
    book.cells.append(nbformat.v4.new_code_cell("launch(a)", id="c2", execution_count=book.cells[0].execution_count))
    book.cells[2].metadata.tags = ["parameters"]
    book.run(0)
    assert book.run_stale() == [1]
    assert "--- cell c2 (code, not run in this kernel, tagged parameters)" in use("read_notebook").text


def test_a_list_stops_at_a_failure_and_each_cell_is_judged_by_itself(notebook, agent, server, tmp_path):
    book = notebook("n = 1", "m = 1 / n", "done = m", "!touch ran")
    book.edit(0, "n = 0")
    (tmp_path / "ran").unlink()
    agent.mode, agent.deny_commands = "ask", ["touch"]
    server.script(reply(calls=[("run_cell", {"cell_ids": ["c3", "stale"]}), ("run_cell", {"cell_id": "stale"})]))
    server.script(says("It failed."))
    screen = say(agent, "Go.", answers="y")
    first, second = server.requests[-1].results
    assert len(screen.questions) == 1
    assert (first.is_error, "ZeroDivisionError" in first.text, "after the failure: cell c2" in first.text) == (
        True,
    ) * 3
    assert "an earlier call in this reply failed" in second.text
    assert not (tmp_path / "ran").exists()


def test_one_reply_edits_a_module_and_runs_what_depends_on_it_under_one_question(notebook, agent, server, module):
    module("scoring", "def score(): return 1\n")
    book = notebook("import json\nfrom scoring import score", "best = score()", "json.dumps(1)", "print(best)")
    agent.mode = "ask"
    edit = ("edit_file", {"path": "scoring.py", "old_str": "1", "new_str": "2"})
    server.script(reply(calls=[edit, ("run_cell", {"cell_id": "stale"})]), says("Done."))
    (question,) = say(agent, "Go.", answers="y").questions
    assert [row.detail for row in question.rows[1:]] == [book.cells[n].source for n in (0, 1, 3)]
    assert [bool(row.warning) for row in question.rows] == [False, True, False, False]
    assert book.shell.user_ns["best"] == 2


LOAD = "import pandas as pd\ndf = pd.DataFrame({'month': [3, 4, 4], 'paid': [1.0, 2.0, None]})"
TOTAL = "out = df.to_json()"
SCALE = "def scale(frame, by):\n    frame['paid'] *= by"
REWORK = {
    "a filter, run again by hand": (["m = 3", LOAD, "df = df[df.month == m]", TOTAL], (0, "m = 4"), [0, 2, 3]),
    "a change in place, edited and run": ([LOAD, "df['paid'] *= 2", TOTAL], (1, "df['paid'] *= 3"), [1]),
    "a column made from itself": ([LOAD, "df['paid'] = df.paid * 2", TOTAL], (1, "df['paid'] = df.paid * 3"), [1]),
    "a timed fill": (
        [LOAD, "%%time\ndf.fillna(0, inplace=True)", TOTAL],
        (1, "%%time\ndf.fillna(9, inplace=True)"),
        [1],
    ),
    "a column renamed": ([LOAD, "df['a'] = 1", TOTAL], (1, "df['b'] = 1"), [1]),
    "a filter commented out": ([LOAD, "df = df.dropna()", TOTAL], (1, "# df = df.dropna()"), []),
    "a filter commented out and run": ([LOAD, "df = df.dropna()", TOTAL], (1, "# df = df.dropna()"), [1]),
    "a filter given its own name": ([LOAD, "df = df.dropna()", TOTAL], (1, "full = df.dropna()"), [1]),
    "a function that changes its argument": (["k = 2", LOAD, SCALE, "scale(df, k)", TOTAL], (0, "k = 3"), []),
    "the same, by keyword": (["k = 2", LOAD, SCALE, "n = scale(by=k, frame=df)", TOTAL], (0, "k = 3"), [0]),
    "a function that changes a global": (
        ["k = 2", LOAD, "def scale():\n    df['paid'] *= k", "scale()", TOTAL],
        (0, "k = 3"),
        [],
    ),
    "a name used three times": (["k = 1", "t = k", "t = 5", "out = t + k", "t = 6"], (0, "k = 2"), []),
    "a name bound again from above": (["k = 1", "t = 0", "t = 5", "out = t + k"], (0, "k = 2"), [1]),
    "a deleted input": (["k = 1", "raw = [1]", "out = raw * k", "del raw"], (0, "k = 2"), []),
}


@pytest.mark.parametrize("case", REWORK)
def test_rework_in_place_ends_with_the_result_of_a_run_from_the_top(notebook, case):
    sources, edit, ran_by_hand = REWORK[case]
    book = notebook(*sources)
    book.edit(*edit)
    book.run(*ran_by_hand)
    book.run_stale()
    fresh = {}
    exec("\n".join(cell.source.removeprefix("%%time") for cell in book.cells), fresh)
    assert (book.shell.user_ns["out"], book.run_stale()) == (fresh["out"], [])


@pytest.mark.parametrize("edited", ["df['twice'] = df.paid * 3", "df['twice'] = df.paid * 2"])
def test_setting_a_column_anew_needs_no_fresh_frame(notebook, edited):
    book = notebook(LOAD, "df['twice'] = df.paid * 2", TOTAL)
    book.edit(1, edited)
    book.run(1)
    assert book.run_stale() == [2]


@pytest.mark.parametrize(
    ("imports", "call"), [("from tidy import scale as by", "by(df, k)"), ("import tidy as t", "%time t.scale(df, k)")]
)
def test_a_modules_function_that_changes_its_argument_gets_a_fresh_one(notebook, module, imports, call):
    module("tidy", SCALE)
    book = notebook(imports, "k = 2", LOAD, call, "out = df.paid.sum()")
    book.edit(1, "k = 3")
    assert (book.run_stale(), book.shell.user_ns["out"]) == ([1, 2, 3, 4], 9)


def test_code_below_a_command_that_has_commented_itself_out_can_be_stale(notebook):
    book = notebook("size = 1", "# %agent /undo\ntotal = size + 1")
    book.edit(0, "size = 2")
    book.run(0)
    assert book.run_stale() == [1]
