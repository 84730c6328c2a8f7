"""Being watched for undo changes nothing about what a cell does."""

import pytest

from tests.support.model_server import calls
from tests.undo.mutations import PANDAS

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("rows", [2, 600_000])
@pytest.mark.parametrize("grid", ["grid", "grids['a']"])
def test_a_write_to_a_frame_over_an_array_reaches_the_array(rows, grid, notebook):
    notebook.run(PANDAS + f"grids = {{}}; {grid} = np.zeros(({rows}, 2)); df = pd.DataFrame({grid}, copy=False)")
    notebook.turn("df['note'] = 'a'", "df.iloc[0, 0] = 5")
    notebook.run("df.iloc[1, 1] = 6; df.iloc[1, 1] = 0; ")
    assert notebook[f"{grid}[0, 0]"] == 5
    assert (notebook.undo().left, notebook[f"{grid}.any()"]) == ([], False)
    notebook.run("df.iloc[1, 1] = 6")
    assert notebook[f"{grid}[1, 1]"] == 6


@pytest.mark.parametrize(
    ("setup", "step"),
    [
        ("f = open('o', 'w'); f.write('a')", "f = None"),
        ("f = open('o', 'w'); f.write('a')", "f = open('other', 'w')"),
        ("f = open('o', 'w'); f.write('a')", "f = open('o'); f = open('o')"),  # The last may get the first one's id.
        ("f = {'log': open('o', 'w')}; f['log'].write('a')", "del f"),
        ("f = {'log': open('o', 'w')}; f['log'].write('a')", "f.clear()"),
        ("f = open('o', 'w'); f.write('a')\ndef drop():\n  global f\n  f = None", "drop()"),
        ("def g():\n  with open('o', 'w') as f:\n    yield f.write('a')\nf = g(); next(f)", "del f"),
        ("class F:\n  def __del__(self): open('o', 'w').write('a')\nf = F()", "del f"),
    ],
)
def test_what_a_cell_lets_go_of_is_closed_at_once_and_undo_names_it(setup, step, notebook):
    notebook.run(setup).turn(f"{step}\ntext = open('o').read()")
    assert notebook["text"] == "a"
    assert any(sentence.startswith("`f` cannot be restored") for sentence in notebook.undo().left)


def test_run_python_lets_go_of_its_own_file(notebook):
    steps = ["f = open('o', 'w'); f.write('a')", "f.write('b'); f = None; print(open('o').read())"]
    notebook.turn(*(calls("run_python", code=code) for code in steps))
    assert notebook.result.text.startswith("ab")


def test_a_file_two_levels_down_is_closed_when_the_step_ends(notebook):
    notebook.run("job = {'logs': [open('o', 'w')]}; job['logs'][0].write('a')").turn("job['logs'] = []")
    assert notebook["open('o').read()"] == "a"


@pytest.mark.parametrize("mine", ["del job", "del job['log']"])
def test_a_record_does_not_keep_open_what_the_user_lets_go_of(mine, notebook):
    notebook.run("job = {'log': open('o', 'w')}; job['log'].write('a')").turn("job['n'] = 1")
    assert notebook.run(mine)["open('o').read()"] == "a"


def test_deleting_a_cursor_releases_its_lock(notebook):
    notebook.run("""
        import sqlite3
        db, other = sqlite3.connect('a.db'), sqlite3.connect('a.db', timeout=0)
        db.executescript('create table t (a); insert into t values (1), (2), (3)')
        cur = db.execute('select * from t'); cur.fetchone()
    """).turn("del cur\nother.execute('insert into t values (4)'); other.commit()")
    assert not notebook.result.is_error


def test_a_closed_file_and_an_idle_connection_come_back(notebook):
    notebook.run("import sqlite3\nwith open('o', 'w') as f: db = sqlite3.connect(':memory:')").turn("f = db = None")
    assert notebook.undo().restored == ["db", "f"]
