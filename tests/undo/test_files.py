"""Undo of files, as the user meets it."""

import builtins
import errno
import gc
import os
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ipy_agent import AgentError
from ipy_agent.core.fileio import state_folder, write_atomically
from ipy_agent.settings import Options
from ipy_agent.undo.files import copies, filesystem, snapshot
from tests.support.model_server import calls, says
from tests.support.talk import Screen, say

LINES = "".join(f"line {number}\n" for number in range(20))
BIG = os.urandom(300_000)
GIT = "git -c user.name=a -c user.email=a@example.com -c protocol.file.allow=always"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


class Project:
    """A workspace, with an agent in the default mode whose every step is approved."""

    def __init__(self, agent, server, root, monkeypatch):
        self.agent, self.server, self.root, self.monkeypatch = agent, server, root, monkeypatch
        self.variables = agent.parent.user_ns

    def __truediv__(self, name):
        return self.root / name

    def put(self, name, data):
        write_atomically(self / name, data.encode() if isinstance(data, str) else data)
        return self / name

    def turn(self, *steps, line="Go on."):
        self.server.script(*steps, says("Done."))
        return say(self.agent, line, ["y"] * len(steps))

    def run(self, *commands):
        return self.turn(*[calls("run_command", command=command) for command in commands])

    def cell(self, source):
        return self.turn(calls("insert_cell", source=source))

    def meanwhile(self, action, source=""):
        """A step during which `action` happens, as if done by someone else."""
        self.monkeypatch.setattr(builtins, "meanwhile", action, raising=False)
        return calls("insert_cell", source=f"{source}\nmeanwhile()".strip())

    def undo(self, *answers):
        return say(self.agent, "/undo", answers).text.replace("\\", "")

    def redo(self):
        return say(self.agent, "/redo").text.replace("\\", "")

    def names(self):
        return sorted(str(path.relative_to(self.root)) for path in self.root.rglob("*"))


@pytest.fixture
def project(agent, server, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "COPY_BYTES", 200_000)
    agent.mode = "ask"
    return Project(agent, server, tmp_path, monkeypatch)


@pytest.fixture
def big(project):
    if not filesystem.is_local(project.root.stat().st_dev):
        pytest.skip("large files are held only on local file systems")
    return project.put("big.bin", BIG)


@pytest.fixture
def outside(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


def stored():
    return sum(path.stat().st_size for path in state_folder().glob("undo/*/[0-9]*"))


def in_trash(report, kind="removed or overwrote"):
    return Path(re.search(rf"{kind} is kept for 7 days in `(\S+)`", report)[1])


def changes(screen):
    return {item.name: item for block in screen.blocks for item in getattr(block, "differences", ())}


def files_left(report):
    return [line for line in report.splitlines() if "Not restored" in line]


@contextmanager
def program(code, folder):
    """Another process, which runs `code` and then each line that it is given."""
    loop = "\nimport sys\nprint(flush=True)\nfor line in sys.stdin: exec(line); print(flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", code + loop], cwd=folder, **pipes) as process:

        def tell(line):
            process.stdin.write(line + "\n")
            assert process.stdout.readline() == "\n"

        process.stdout.readline()
        yield tell


def save_in_jupyter(project, name):
    """The two requests that JupyterLab's Save makes, answered by the real server's code."""
    from jupyter_server.services.contents.filemanager import FileContentsManager

    contents = FileContentsManager(root_dir=str(project.root))
    contents.save({"type": "file", "format": "text", "content": "mine"}, name)
    contents.create_checkpoint(name)


# Whose change is it?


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


# The user's own work


def test_what_the_user_wrote_after_the_turn_stays_through_undo_and_redo(project):
    a = project.put("a.py", LINES)
    project.run("sed -i 's/line 3$/agent/' a.py")
    a.write_text(both := a.read_text() + "mine\n")
    assert (files_left(project.undo()), a.read_text()) == ([], LINES + "mine\n")
    project.redo()
    assert a.read_text() == both


def test_what_the_user_did_between_steps_stays(project, server):
    class EditsBeforeAnswering(Screen):
        def read(self, question):
            if "first" in a.read_text():
                a.write_text(a.read_text().replace("line 9", "mine"))
                a.chmod(0o700)
                project.put("notes.txt", "mine")
            return super().read(question)

    a = project.put("a.py", LINES)
    commands = ["sed -i 's/line 3$/first/' a.py", "sed -i 's/line 15/second/' a.py"]
    server.script(*(calls("run_command", command=command) for command in commands), says("Done."))
    project.agent.submit("Go on.", EditsBeforeAnswering(["y", "y"]), Options())
    assert "second" in a.read_text()
    assert files_left(project.undo("y")) == []
    assert (a.read_text(), stat.S_IMODE(a.stat().st_mode)) == (LINES.replace("line 9", "mine"), 0o700)
    assert project.names() == ["a.py", "notes.txt"]


def test_a_conflict_is_named_and_left_while_the_rest_comes_back(project):
    a, b = project.put("a.py", LINES), project.put("b.py", LINES)
    project.run("sed -i 's/line 3$/agent/' a.py b.py; mkdir out; echo x > out/x")
    a.write_text(mine := a.read_text().replace("agent", "mine"))
    project.put("out/mine", "mine")
    report = project.undo()
    assert (a.read_text(), b.read_text(), project.names()) == (mine, LINES, ["a.py", "b.py", "out", "out/mine"])
    assert "Files restored: `b.py`" in report
    assert "Files removed: `out/x`" in report
    assert "Left a.py alone: changed since" in report
    assert "Left the folder out: it holds other files." in report
    assert (in_trash(report, "was left") / "a.py").read_text() == LINES


@pytest.mark.parametrize(
    ("name", "original", "agents", "users", "merged"),
    [
        ("a", b"A\r\nb\r\n", b"a\r\nb\r\n", b"a\r\nb\r\n\xe9\r\n", b"A\r\nb\r\n\xe9\r\n"),
        ("a", b"A\n", b"a\n", b"a\nmine\n", b"A\nmine\n"),
        ("a", b"A\nb\n", b"a\nb\n", b"A\nb\nc\n", b"A\nb\nc\n"),
        ("a", b"a\nx\n", b"a\n", b"a\ny\n", None),
        ("a", b"a\n", b"a\ndef f():\n", b"a\ndef f():\n  mine\n", None),
        ("a", b"A", b"a\n", b"a\nmine\n", None),
        ("a", b"x\na\n", b"a\n", b"y\na\n", None),
        ("a.json", b"[\n1,\n2,\n3\n]\n", b"[\n[1,\n2,\n3]\n]\n", b"[\n[1,\n2], [5,\n3]\n]\n", None),
    ],
)
def test_a_merge_is_clean_or_refused(project, name, original, agents, users, merged):
    path = project.put(name, original)
    project.cell(f"import pathlib\npathlib.Path({name!r}).write_bytes({agents!r})")
    path.write_bytes(users)
    assert (bool(files_left(project.undo())), path.read_bytes()) == (merged is None, merged or users)


def test_a_file_too_large_to_merge_is_left_and_the_limit_is_named(project):
    path = project.put("a", "first\n" + "line\n" * 500_000)
    project.run("sed -i s/first/FIRST/ a")
    path.write_text(mine := path.read_text() + "mine\n")
    assert "merges no file over 2 MB" in files_left(project.undo())[0]
    assert path.read_text() == mine


def test_a_moved_file_stays_if_its_old_place_is_taken(project):
    project.put("a", "data")
    project.run("mv a b")
    project.put("a", "mine")
    assert len(files_left(project.undo())) == 2
    assert ((project / "a").read_text(), (project / "b").read_text()) == ("mine", "data")


@pytest.mark.parametrize("swapped", ["src", "src/a"])
def test_nothing_is_written_through_a_link_that_was_swapped_in(project, outside, swapped):
    project.put("src/a", "old"), project.put("src/b", "old")
    project.run("echo new > src/a; rm src/b")
    (project / swapped).symlink_to((project / swapped).rename(outside / "moved"))
    assert "src/a" in " ".join(files_left(project.undo()))
    assert ((project / "src/a").read_text(), (outside / "moved/b").exists()) == ("new\n", False)


# The trash


def test_a_deleted_folder_comes_back_whole_whatever_the_budget(project):
    project.agent.undo_disk_mb = 0
    project.put("data/big.bin", BIG), project.put("data/.git/HEAD", "main")
    names = project.names()
    assert "Removed 1 folder." in project.turn(calls("delete_file", path="data")).text
    assert (files_left(project.undo()), project.names()) == ([], names)
    project.put("data/big.bin", "mine")
    assert "Left data alone" in project.redo()


def test_a_new_file_where_a_deleted_one_was_stays_and_the_trash_is_named(project):
    project.put("a", "old")
    project.turn(calls("delete_file", path="a"))
    project.put("a", "mine")
    assert Path(re.search(r"What was deleted is at `(\S+)`", project.undo())[1]).read_text() == "old"
    assert (project / "a").read_text() == "mine"


def test_a_trash_on_another_file_system_works_both_ways(project, monkeypatch):
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("needs a second file system")
    project.put("data/a", "a")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        monkeypatch.setenv("XDG_STATE_HOME", other)
        project.turn(calls("delete_file", path="data"), calls("write_file", path="b", content="b"))
        assert (in_trash(project.undo()) / "b").read_text() == "b"
        assert project.names() == ["data", "data/a"]
        assert (files_left(project.redo()), project.names()) == ([], ["b"])


def test_the_trash_keeps_a_week_and_its_first_version_still_opens(project):
    trash = state_folder() / "trash"
    for name, days in (("20260101-120000-aaaaaaaa", 8), ("20260103-120000-bbbbbbbb", 6)):
        write_atomically(trash / name / "old.csv", b"rows")
        os.utime(trash / name, (time.time() - days * 86400,) * 2)
    project.run("echo new > a")
    kept = in_trash(project.undo())
    assert sorted(trash.iterdir()) == sorted([trash / "20260103-120000-bbbbbbbb", kept])
    assert kept.stat().st_mode & 0o077 == 0


def test_a_new_file_over_the_budget_goes_to_the_trash_and_comes_back(project):
    project.agent.undo_disk_mb = 0
    project.cell("import pathlib\npathlib.Path('out.bin').write_bytes(b'x' * 300_000)")
    assert (files_left(project.undo()), project.names()) == ([], [])
    assert (files_left(project.redo()), (project / "out.bin").stat().st_size) == ([], 300_000)


@contextmanager
def full_disk(monkeypatch):
    def fsync(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        yield


def test_an_undo_that_meets_a_full_disk_can_be_tried_again(project, monkeypatch):
    a = project.put("a", "old")
    project.run("touch earlier")
    project.run("echo new > a; touch b")
    with full_disk(monkeypatch):
        report = project.undo()
    assert "Could not put back a: No space left on device." in report
    assert "`/undo` tries the rest again" in report
    assert (a.read_text(), project.names()) == ("new\n", ["a", "earlier"])
    gc.collect()
    assert (files_left(project.undo()), a.read_text(), project.names()) == ([], "old", ["a", "earlier"])
    project.redo()
    assert (a.read_text(), project.names()) == ("new\n", ["a", "b", "earlier"])


def test_a_failure_that_lasts_does_not_bar_the_way_to_earlier_turns(project, monkeypatch):
    project.put("a", "old")
    project.run("touch earlier")
    project.run("echo new > a")
    with full_disk(monkeypatch):
        assert "`/undo 2` goes on" in project.undo()
        report = say(project.agent, "/undo 2").text.replace("\\", "")
    assert (project.names(), (in_trash(report, "was left") / "a").read_text()) == (["a"], "old")


# Large files and large workspaces


@pytest.mark.parametrize("source", ["few.to_csv(PATH)", "few.to_csv(PATH.upper().lower())"])
def test_a_large_file_that_is_overwritten_through_a_variable_comes_back_in_auto_mode(agent, server, tmp_path, source):
    (tmp_path / "sales.csv").write_bytes(rows := b"1,2,3\n" * 6_000_000)
    agent.parent.user_ns.update(PATH="sales.csv", few=pd.DataFrame({"a": [1]}))
    server.script(calls("insert_cell", source=source), says("Done."))
    say(agent, "Save it.")
    assert (tmp_path / "sales.csv").stat().st_size < 100
    say(agent, "/undo", ["y"] if "upper" in source else [])
    assert (tmp_path / "sales.csv").read_bytes() == rows


@pytest.mark.parametrize("source", ["few.to_csv(PATH)", "PATH2 = PATH\nopen(PATH2, 'w')", "!rm $PATH"])
def test_overwriting_more_than_undo_can_keep_asks_first_in_auto_mode(project, source):
    project.agent.mode, project.agent.undo_disk_mb = "auto", 1
    project.put("sales.csv", BIG * 2)
    project.variables.update(PATH="sales.csv", few=pd.DataFrame({"a": [1]}))
    project.server.script(calls("insert_cell", source=source), says("No."))
    assert "copy of sales.csv" in say(project.agent, "Save it.", ["n"]).questions[0].warning
    assert (project / "sales.csv").read_bytes() == BIG * 2


def test_a_large_file_is_moved_back_as_it_is(project, big):
    inode = big.stat().st_ino
    assert changes(project.run("mkdir data; mv big.bin data/"))["data/big.bin"].what == "moved from big.bin"
    assert (files_left(project.undo()), big.stat().st_ino, project.names()) == ([], inode, ["big.bin"])


@pytest.mark.parametrize("command", ["rm big.bin", "echo x > new; mv new big.bin", "gzip big.bin"])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_large_file_outlives_its_deletion(project, big, outside, command, is_named):
    (outside / "job.sh").write_text(command)
    project.run(command if is_named else f"sh {outside}/job.sh")
    assert files_left(project.undo() if is_named else project.undo("y")) == []
    assert (big.read_bytes(), project.names()) == (BIG, ["big.bin"])


def test_a_step_that_does_not_name_a_large_file_neither_copies_nor_marks_it(project, big):
    before = big.stat()
    project.run("head -c 1 big.bin")
    assert (big.stat().st_ctime_ns, big.stat().st_nlink, stored()) == (before.st_ctime_ns, 1, 0)


@pytest.mark.parametrize("keeps_date", [False, True])
def test_a_large_file_that_was_overwritten_unnamed_is_reported(project, big, keeps_date):
    def overwrite(before=big.stat()):  # noqa: B008
        big.write_bytes(BIG[::-1])
        if keeps_date:
            os.utime(big, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert re.search("(what was in|no copy of) big.bin", project.turn(project.meanwhile(overwrite)).text)
    assert ("big.bin" in files_left(project.undo("y"))[0], big.read_bytes()) == (True, BIG[::-1])


@pytest.mark.parametrize(("folders", "files"), [(1, 600), (2, 290), (30, 20)])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_crowd_of_data_files_does_not_hide_the_source(project, monkeypatch, folders, files, is_named):
    monkeypatch.setattr(snapshot, "ENTRIES", 300)
    for number in range(folders * files):
        (project / f"data/{number % folders}").mkdir(parents=True, exist_ok=True)
        (project / f"data/{number % folders}/{number}").touch()
    module = project.put("src/pkg/sub/m.py", "old")
    project.put("job.sh", command := "sed -i s/old/new/ src/pkg/sub/m.py")
    screen = project.run(command if is_named else "sh job.sh")
    assert "does not cover what is in data" in screen.text
    project.undo(*["y"][is_named:])
    assert module.read_text() == "old"


def test_a_named_file_is_covered_beyond_the_limits(project, monkeypatch):
    monkeypatch.setattr(snapshot, "ENTRIES", 5)
    for number in range(8):
        project.put(f"data/{number}", "old")
    names = project.names()
    project.run("echo new | tee data/1 data/new; rm data/2")
    project.undo()
    assert (project.names(), (project / "data/1").read_text()) == (names, "old")


def test_a_folder_that_a_step_fills_past_the_limit_is_not_taken_for_emptied(project, monkeypatch):
    monkeypatch.setattr(snapshot, "ENTRIES", 5)
    project.put("out/mine", "mine")
    screen = project.turn(project.meanwhile(lambda: [project.put(f"out/{number}", "") for number in range(20)]))
    assert (changes(screen), "what is in out" in screen.text) == ({}, True)


def test_in_a_home_folder_the_folders_of_programs_are_left_out(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root))
    monkeypatch.setenv("XDG_STATE_HOME", str(project / "state"))
    project.put("near", "old"), project.put(".cache/app", "old"), project.put("state/other", "")
    screen = project.turn(project.meanwhile(lambda: [project.put(name, "new") for name in ("near", ".cache/app")]))
    assert "does not cover .cache" in screen.text
    assert [name for name in changes(screen) if not name.startswith("state")] == ["near"]


# What comes back


def test_rewrites_of_the_same_size_and_date_are_told_apart(project):
    path = project.put("a", "0")
    for number in range(1, 4):
        path.write_text(str(number))
        os.utime(path, ns=(0, 0))
        project.cell("import os, pathlib\npathlib.Path('a').write_text('x')\nos.utime('a', ns=(0, 0))")
        project.undo()
        assert path.read_text() == str(number)


@linux_only
def test_a_name_that_is_not_unicode_comes_back(project):
    path = project.put(name := os.fsdecode(b"caf\xe9.csv"), "old")
    project.variables.update(PATH=name, df=pd.DataFrame())
    project.cell("df.to_csv(PATH)")
    assert ("Files restored" in project.undo(), path.read_text()) == (True, "old")


def test_a_restored_module_is_not_shadowed_by_the_agents_bytecode(project, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    module = project.put("helpers.py", "rate = 1")
    project.run(f"echo -n 'rate = 2' > helpers.py; touch -d @1000 helpers.py; {sys.executable} -c 'import helpers'")
    assert list(project.root.glob("__pycache__/helpers.*"))
    project.undo()
    os.utime(module, (1000, 1000))  # as if the undo fell in the same second
    assert subprocess.check_output([sys.executable, "-c", "import helpers; print(helpers.rate)"]) == b"1\n"


@linux_only
@pytest.mark.parametrize(("mode", "length"), [("r", 5), ("r+", 5), ("r", 50_000)])
def test_an_array_that_is_mapped_from_a_file_gets_its_values_back(project, mode, length):
    np.save("a.npy", np.arange(5))
    mapped = np.load("a.npy", mmap_mode=mode)
    project.cell(f"import numpy\nnumpy.save('a.npy', numpy.full({length}, 9))")
    assert list(mapped) == [9] * 5
    assert (files_left(project.undo()), list(mapped)) == ([], [0, 1, 2, 3, 4])


@linux_only
def test_a_mapping_that_the_restored_file_is_too_short_for_is_named_and_stays_readable(project):
    np.save("a.npy", np.arange(5))
    project.cell("import numpy\nnumpy.save('a.npy', numpy.full(9000, 9))")
    mapped = np.load("a.npy", mmap_mode="r")
    assert "mapped from it still shows" in project.undo()
    assert (mapped.sum(), list(np.load("a.npy"))) == (81_000, [0, 1, 2, 3, 4])


@pytest.mark.parametrize(
    "source",
    [
        "for column in df.columns[1:]: df[column].to_csv(f'{column}.csv')",
        "for city, part in df.groupby('city'): part.to_csv(city.lower().replace(' ', '_') + '.csv')",
        "for city in df.city.unique():\n    path = Path('.') / f'{city}.csv'\n    df.to_csv(path)",
        "columns = df.select_dtypes('number').columns\nfor n, c in enumerate(columns): df.to_csv(f'{c}.csv')",
        "df.to_csv('top_%d.csv' % len(df)); df.to_csv('all_{}.csv'.format(len(df)))",
    ],
)
def test_a_file_for_each_column_or_group_is_the_agents_and_its_neighbour_is_not(project, source):
    project.variables.update(df=pd.DataFrame({"city": ["New York", "Oslo"], "a": 1, "b": 2}), Path=Path)
    project.turn(project.meanwhile(lambda: project.put("results.csv", "theirs"), source))
    assert len(project.names()) == 3
    assert [question.detail for question in say(project.agent, "/undo", "n").questions] == ["results.csv: created"]
    assert project.names() == ["results.csv"]


def test_a_hard_link_outside_the_workspace_follows(project, outside):
    (outside / "twin").hardlink_to(path := project.put("a", "old"))
    project.run("echo new > a")
    project.undo()
    assert ((outside / "twin").read_text(), (outside / "twin").samefile(path)) == ("old", True)


@pytest.mark.parametrize("turns", [1, 2])
def test_a_hard_link_in_a_deleted_folder_is_a_link_again(project, turns):
    (path := project / "latest.csv").hardlink_to(twin := project.put("runs/1.csv", "old"))
    steps = calls("delete_file", path="runs"), calls("run_command", command="rm latest.csv")
    for turn in [steps] if turns == 1 else zip(steps):
        project.turn(*turn)
    assert "separate" not in say(project.agent, f"/undo {turns}").text
    assert path.samefile(twin)


def test_a_hard_link_that_cannot_be_made_again_is_named(project, outside):
    (outside / "twin").hardlink_to(path := project.put("a", "old"))
    project.run("rm a")
    assert "The contents of a are back, but as a separate file" in project.undo()
    assert path.read_text() == "old"


def test_a_file_tool_is_covered_outside_the_workspace_with_the_folders_it_made(project, outside):
    project.put("unrelated", "is not copied")
    project.turn(calls("write_file", path=str(outside / "far/away/a.txt"), content="new"))
    assert stored() == 3
    project.undo()
    assert list(outside.iterdir()) == []


def test_a_file_moved_in_from_outside_goes_back(project, outside):
    (outside / "only.csv").write_text("data")
    screen = project.cell(f"import shutil\nshutil.move({str(outside / 'only.csv')!r}, 'here.csv')")
    assert "outside the workspace" in screen.questions[0].warning
    project.undo()
    assert (project.names(), (outside / "only.csv").read_text()) == ([], "data")


def test_git_is_left_alone_and_ignored_data_is_covered(project):
    project.put(".gitignore", "*.csv"), project.put("data.csv", "rows")
    subprocess.run(f"git init -q; git add .; {GIT} commit -qm one", shell=True, check=True)
    assert ".git" not in project.run("git status -s").text
    project.run(f"rm data.csv; {GIT} commit -q --allow-empty -m two")
    repository = {path: path.stat().st_ctime_ns for path in (project / ".git").rglob("*")}
    assert "the change to .git" in files_left(project.undo())[0]
    assert (project / "data.csv").read_text() == "rows"
    assert repository == {path: path.stat().st_ctime_ns for path in (project / ".git").rglob("*")}


def test_a_commit_in_a_submodule_is_named(project, outside):
    commit = f"{GIT} commit -q --allow-empty -m one"
    subprocess.run(f"git init -q; {commit}", shell=True, check=True, cwd=outside)
    subprocess.run(f"git init -q; {GIT} submodule -q add {outside} lib; {commit}", shell=True, check=True)
    project.run(f"cd lib; {commit}")
    assert "the change to lib/.git" in files_left(project.undo())[0]


def test_a_commit_in_the_repository_above_the_workspace_is_named(project):
    subprocess.run("git init -q; mkdir notebooks", shell=True, check=True)
    project.agent.workspace = str(project / "notebooks")
    project.run(f"{GIT} commit -q --allow-empty -m one")
    assert ".git" in files_left(project.undo())[0]


def test_a_moved_project_goes_back_with_its_repository(project):
    project.put("old/.git/HEAD", "main"), project.put("old/a.py", "a")
    names = project.names()
    project.run("mv old new; mkdir new/__pycache__; touch new/__pycache__/a.pyc")
    assert (files_left(project.undo()), project.names()) == ([], names)


def test_environments_are_not_covered_and_a_change_to_one_is_named(project):
    project.put("env/pyvenv.cfg", ""), project.put("env/lib/python3.11/site-packages/a.py", "a")
    project.put("node_modules/a/a.js", "a")
    time.sleep(0.05)
    screen = project.run("ln -s a.py env/lib/python3.11/site-packages/b.py; rm -r node_modules")
    assert "does not cover node_modules" in screen.questions[0].warning
    assert "env and node_modules" in screen.text
    assert stored() == 0


def test_secrets_get_no_diff_and_other_diffs_are_bounded(project):
    making = calls("run_command", command="echo KEY=1 > .env; seq 20000 > long.txt; echo x > temporary")
    secret, long = changes(project.turn(making, calls("delete_file", path="temporary"))).values()
    assert (secret.name, secret.what, secret.diff) == (".env", "created", "")
    assert long.diff.startswith("+1\n+2\n") and len(long.diff) <= 20_000


def test_a_step_that_is_interrupted_is_recorded(project):
    project.server.script(calls("insert_cell", source="open('half', 'w').close()\nraise KeyboardInterrupt"))
    with pytest.raises(KeyboardInterrupt):
        say(project.agent, "Go on.", ["y"])
    assert "Files removed: `half`" in project.undo()


# The store of copies


@pytest.mark.parametrize("fault", ["full disk", "no store"])
def test_a_step_runs_without_copies_and_says_what_it_lacks(project, monkeypatch, fault):
    def full(_path):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "full disk":
        monkeypatch.setattr(copies, "open_private", full)
    else:
        write_atomically(state_folder() / "undo", b"a file is in the way")
    project.put("a", "old")
    assert "cannot bring back what was in a:" in project.run("echo newer > a").text
    assert "what was in a" in files_left(project.undo())[0]


def test_old_turns_are_dropped_to_stay_within_the_budget(project):
    project.agent.undo_disk_mb = 1
    for _ in range(9):
        before = project.put("a", os.urandom(150_000)).read_bytes()
        project.run("head -c 150000 /dev/urandom > a")
        assert stored() <= 1_000_000
    assert (files_left(project.undo()), (project / "a").read_bytes()) == ([], before)


def test_the_store_is_private_and_a_wiped_one_is_filled_again(project):
    path = project.put("a", "old")
    project.run("true")
    store = state_folder() / "undo"
    assert {item.stat().st_mode & 0o077 for item in [*store.glob("*"), *store.glob("*/[0-9]*")]} == {0}
    shutil.rmtree(store)
    project.run("echo new > a")
    assert (files_left(project.undo()), path.read_text()) == ([], "old")


def test_only_the_stores_of_dead_kernels_are_cleared_away(project):
    store = state_folder() / "undo"
    code = f"import os, pathlib; from ipy_agent.core.fileio import Lease; lease = Lease(pathlib.Path({str(store)!r}))"
    with program(code, project.root) as tell:
        (theirs,) = store.iterdir()
        project.run("true")
        assert theirs.exists()
        tell("print(flush=True); os._exit(0)")
    (project / "other").mkdir()
    project.agent.workspace = str(project / "other")
    project.run("true")
    assert (theirs.exists(), len(list(store.iterdir()))) == (False, 2)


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
