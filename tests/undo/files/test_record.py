"""Which changes to files undo takes to be the agent's."""

import gc
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ipy_agent import AgentError
from tests.support.model_server import calls, says
from tests.support.talk import say
from tests.undo.files.project import changes, in_trash, linux_only, program, save_in_jupyter, stored


@pytest.mark.parametrize("answers", [(), ("n",)])
def test_what_others_wrote_during_a_step_stays_through_retry(project, answers):
    thesis = project.put("thesis.md", "draft")
    agents = "open('agents.txt', 'w').close()"
    project.turn(project.meanwhile(lambda: (thesis.write_text("chapter 2"), project.put("results.csv", "1")), agents))
    project.server.script(says("Again."))
    screen = say(project.agent, "/retry", answers)
    assert [question.detail for question in screen.questions] == ["results.csv: created\nthesis.md: +1 −1"]
    assert (project.names(), thesis.read_text()) == (["results.csv", "thesis.md"], "chapter 2")
    assert "may not be the agent's work: `results.csv`, `thesis.md`" in screen.text


def test_a_yes_takes_uncertain_changes_back_and_the_trash_keeps_them(project):
    thesis = project.put("thesis.md", "draft")
    screen = project.turn(project.meanwhile(lambda: (thesis.write_text("chapter 2"), project.put("a/b.csv", "1"))))
    assert "2 files changed meanwhile." in screen.text
    kept = in_trash(project.undo("y"))
    assert (project.names(), thesis.read_text()) == (["thesis.md"], "draft")
    project.turn()  # There is no /redo now.
    gc.collect()
    assert ((kept / "thesis.md").read_text(), (kept / "a/b.csv").read_text()) == ("chapter 2", "1")


def test_an_uncertain_deletion_that_stays_leaves_the_file_in_the_trash(project):
    project.turn(project.meanwhile(project.put("notes.txt", "mine").unlink))
    assert (in_trash(project.undo(), "was left") / "notes.txt").read_text() == "mine"


def test_a_file_saved_in_jupyter_stays_even_if_the_step_names_it(project):
    project.turn(project.meanwhile(lambda: save_in_jupyter(project, "thesis.md"), "open('thesis.md', 'a').close()"))
    assert "you saved it" in project.undo("y")
    assert (project / "thesis.md").read_text() == "mine"


def test_an_earlier_save_in_jupyter_does_not_hide_the_agents_change(project):
    save_in_jupyter(project, "job.sh")
    project.run("chmod +x job.sh")
    assert "Files restored: `job.sh`" in project.undo()


@pytest.mark.parametrize(
    "source",
    [
        "df.to_csv(PATH)",
        "df.to_csv(OUT / 'a.csv')",
        "df.to_csv(f'{OUT}/a.csv')",
        "df.to_csv(os.path.join('out', 'a' + '.csv'))",
        "df.to_csv(config['path'])",
        "df.to_csv(path_or_buf=OUT.joinpath('a').with_suffix('.csv'))",
        "(OUT / 'a.csv').write_text('new')",
        "path = PATH[::-1][::-1]\ndf.to_csv(path)",
        "for name in ['a', 'b']:\n    df.to_csv(OUT / f'{name}.csv')",
        "for n in range(3):\n    df.to_csv(f'out/part{n}.csv')",
        "for path in OUT.glob('a*'):\n    path.unlink()",
        "with open(PATH, 'a') as file:\n    file.write('more')",
        "np.save('out/weights', [1])",
        "shutil.copytree('out', 'backup', ignore=lambda *_: ['theirs.csv'])",
        "os.makedirs('new/plots')\nopen(f'new/plots/{id(df)}', 'w').close()",
        "export()",
        "%%time\ndf.to_csv(PATH)",
        "!echo new > {PATH}",
        "subprocess.run(['cp', '/dev/null', PATH])",
        "%run script.py",
        "!{sys.executable} script.py",
    ],
)
def test_a_path_that_the_step_names_is_the_agents_and_its_neighbour_is_not(project, source):
    project.put("out/a.csv", "old"), project.put("script.py", "open('out/a.csv', 'w').close()")
    project.variables.update(os=os, sys=sys, shutil=shutil, subprocess=subprocess, np=np, df=pd.DataFrame({"a": [1]}))
    project.variables.update(PATH="out/a.csv", OUT=Path("out"), config={"path": "out/a.csv"})
    project.agent.parent.run_cell("def export():\n    df.to_csv(PATH)", store_history=True)
    before = project.names()
    screen = project.turn(project.meanwhile(lambda: project.put("out/theirs.csv", "theirs"), source))
    assert any("perhaps" not in item.what for name, item in changes(screen).items() if "/" in name)
    project.undo()
    assert (project.names(), (project / "out/a.csv").read_text()) == (sorted([*before, "out/theirs.csv"]), "old")


@pytest.mark.parametrize(
    ("source", "is_scanned"),
    [
        ("df.shape", False),
        ("df['b'] = 2\ndf.head().to_csv(PATH, index=False)", False),
        ("with open('a.csv', 'a') as file:\n    file.write(str(df))", False),
        ("FILE.write_text('new')", False),
        ("PATH += '.csv'\ndf.to_csv(PATH)", True),
        ("df.to_csv(PATH)\ndf.to_html('a.html'.upper())", True),
        ("df.to_parquet('a.parquet', partition_cols=['a'])", True),
        ("with open(PATH, 'w') as file:\n    file = open('b'.upper(), 'w')\n    file.close()", True),
    ],
)
def test_the_workspace_is_copied_only_for_code_that_may_write_anywhere(project, source, is_scanned):
    project.put("a.csv", "old"), project.put("unrelated", "x" * 100_000)
    project.variables.update(df=pd.DataFrame({"a": [1], "c": [1]}), PATH="a.csv", FILE=Path("a.csv"))
    project.cell(source)
    assert not project.server.requests[-1].results[-1].is_error
    assert (stored() >= 100_000) == is_scanned
    project.undo("y")
    assert (project.names(), (project / "a.csv").read_text()) == (["a.csv", "unrelated"], "old")


def test_reading_or_running_a_file_does_not_make_a_change_to_it_the_agents(project):
    project.put("results.csv", "a\n1\n")
    project.put("job.sh", "echo '# mine' >> job.sh; echo 2 >> results.csv; exit\n")
    project.run("cat results.csv; bash job.sh")
    project.put("other.csv", "a\n1\n")
    reading = "import pandas\npandas.read_csv('other.csv')\nopen('other.csv').close()"
    project.turn(project.meanwhile(lambda: project.put("other.csv", "theirs"), reading))
    assert "`other.csv`" in project.undo().partition("may not be the agent's")[2]
    assert "`job.sh`, `results.csv`" in project.undo().partition("may not be the agent's")[2]


def test_a_commit_to_a_database_that_another_program_has_open_survives(project):
    opening = "import sqlite3; db = sqlite3.connect('app.db')\n"
    with program(opening + "db.executescript('pragma journal_mode=wal; create table t(x)')", project.root) as tell:
        project.cell(opening + "db.execute('insert into t values (1)'); db.commit(); db.close()")
        report = project.undo("y")
        tell("db.execute('insert into t values (2)'); db.commit()")
    assert re.search(r"Not restored.*app\.db-wal.* open in .*process \d+", report)
    with closing(sqlite3.connect(project / "app.db")) as database:
        assert database.execute("select x from t").fetchall() == [(1,), (2,)]


def test_the_log_of_a_running_job_is_left_alone_without_a_question(project):
    with program("log = open('train.log', 'a', buffering=1); log.write('1\\n')", project.root) as tell:
        screen = project.turn(project.meanwhile(lambda: tell("log.write('2\\n')")))
        undone = say(project.agent, "/undo", ["y"])
        tell("log.write('3\\n')")
    assert "train.log" not in changes(screen)
    assert not [question for question in undone.questions if "train.log" in question.detail]
    assert (project / "train.log").read_text() == "1\n2\n3\n"


def test_a_file_that_a_program_has_opened_since_the_turn_stays(project):
    project.run("echo 1 > train.log")
    with program("log = open('train.log', 'a', buffering=1)", project.root) as tell:
        assert "train.log alone: it was open in" in project.undo()
        tell("log.write('2\\n')")
    assert (project / "train.log").read_text() == "1\n2\n"


@linux_only
def test_a_file_that_the_kernel_is_writing_is_not_swapped_from_under_it(project):
    with project.put("run.log", "old\n").open("a", buffering=1) as log:
        project.variables["log"] = log
        project.cell("log.write('the agent\\n')")
        assert "run.log alone: it was open in this kernel" in project.undo()
        log.write("later\n")
    assert (project / "run.log").read_text().endswith("later\n")


@linux_only
def test_a_database_that_the_kernel_has_locked_keeps_its_lock(project):
    with closing(sqlite3.connect(project / "a.db", isolation_level=None)) as database:
        database.executescript("create table t(x); begin exclusive")
        project.run("true")
        reader = [sys.executable, "-c", "import sqlite3; sqlite3.connect('a.db', 0).execute('select * from t')"]
        assert b"locked" in subprocess.run(reader, capture_output=True).stderr


def test_jupyters_own_files_are_no_change(project):
    screen = project.run("touch .jupyter_ystore.db-journal; mkdir .ipynb_checkpoints; touch .ipynb_checkpoints/a")
    assert "/undo" not in screen.text


def test_a_refused_retry_names_only_the_agents_changes_that_would_stay_and_touches_nothing(project):
    project.put("a", "1\n"), project.put("b", "1\n")
    writing = project.meanwhile(lambda: project.put("theirs", ""), "open('a', 'w').close()")
    project.turn(writing, calls("delete_file", path="b"), calls("write_file", path="out/c", content="c"))
    for name in ("a", "b", "theirs"):
        project.put(name, "mine\n")
    with pytest.raises(AgentError) as refusal:
        say(project.agent, "/retry")
    assert sorted(re.findall(r"Left (.*?) alone", str(refusal.value))) == ["a", "b"]
    assert project.names() == ["a", "b", "out", "out/c", "theirs"]
