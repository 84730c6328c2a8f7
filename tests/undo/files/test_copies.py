"""The store of copies, and its budget."""

import errno
import os
import shutil

import pytest

from ipy_agent.core.fileio import state_folder, write_atomically
from ipy_agent.undo.files import copies
from tests.undo.files.project import files_left, program, stored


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
