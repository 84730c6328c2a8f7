"""What undo puts back in files, and how it keeps the user's own work."""

import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ipy_agent.settings import Options
from tests.support.model_server import calls, says
from tests.support.talk import Screen, say
from tests.undo.files.project import GIT, LINES, changes, files_left, in_trash, linux_only, stored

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
    assert "outside the workspace" in screen.questions[0].rows[0].warning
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
    assert "does not cover node_modules" in screen.questions[0].rows[0].warning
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
