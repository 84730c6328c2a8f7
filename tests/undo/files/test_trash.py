"""The trash, and an undo that fails part of the way."""

import gc
import os
import re
import tempfile
import time
from pathlib import Path

import pytest

from ipy_agent.core.fileio import state_folder, write_atomically
from tests.support.model_server import calls
from tests.support.talk import say
from tests.undo.files.project import BIG, files_left, full_disk, in_trash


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
