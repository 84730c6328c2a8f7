"""Large files and large workspaces."""

import os
import re

import pandas as pd
import pytest

from ipy_agent.undo.files import snapshot
from tests.support.model_server import calls, says
from tests.support.talk import say
from tests.undo.files.project import BIG, changes, files_left, stored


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
    assert "copy of sales.csv" in say(project.agent, "Save it.", ["n"]).questions[0].rows[0].warning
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
