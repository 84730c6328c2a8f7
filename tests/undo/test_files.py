import errno
import gc
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from ipy_agent.core.files import write_atomically
from ipy_agent.undo.files import FileKeeper, limits, store, system
from ipy_agent.undo.files.merge import merge
from ipy_agent.undo.trash import Trash

LINES = "".join(f"line {number}\n" for number in range(20))
BIG = os.urandom(300_000)


class Desk:
    """A workspace, its keeper, and the turns that the keeper may ask to drop."""

    def __init__(self, base):
        self.root, self.folder, self.trash = base / "work", base / "store", Trash(base / "trash")
        self.root.mkdir()
        self.budget, self.older = 10**8, []
        self.keeper = self.new_keeper()
        self.record = self.keeper.record()

    def new_keeper(self):
        return FileKeeper(self.root, self.folder, lambda: self.budget, self.drop, lambda path: path.name != ".env")

    def drop(self):
        return bool(self.older and self.older.pop(0))

    def __truediv__(self, name):
        return self.root / name

    def put(self, name, data):
        write_atomically(self / name, data.encode() if isinstance(data, str) else data)
        return self / name

    def step(self, *paths):
        return self.record.step(paths or None, lambda: None)

    def run(self, command):
        with self.step():
            subprocess.run(command, shell=True, check=True, cwd=self.root)

    def delete(self, name):
        assert self.trash.can_hold(self / name, 0)
        with self.step(self / name):
            return self.trash.put(self / name)

    def names(self):
        return sorted(str(path.relative_to(self.root)) for path in self.root.rglob("*"))

    def stored(self):
        return sum(path.stat().st_size for path in self.folder.glob("*/[0-9]*"))

    def summary(self):
        return {difference.name: difference.what for difference in self.record.differences()}


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COPY_BYTES", 200_000)
    desk = Desk(tmp_path)
    yield desk
    desk.keeper.close()


@pytest.fixture
def big(desk):
    if not system.is_local(desk.root.stat().st_dev):
        pytest.skip("large files are held only on local file systems")
    return desk.put("big.bin", BIG)


def test_a_file_cut_down_to_five_lines_gets_its_bytes_back(desk):
    original = b"\xef\xbb\xbf" + b"caf\xe9 = 1\r\n" * 200
    model = desk.put("model.py", original)
    with desk.step(model):
        desk.put("model.py", "a\nb\nc\nd\n# other functions as before\n")
    assert desk.summary() == {"model.py": "+5 −200"}
    assert desk.record.revert().restored == ["model.py"]
    assert model.read_bytes() == original
    assert desk.names() == ["model.py"]


def test_what_the_user_wrote_after_the_turn_stays_through_undo_and_redo(desk):
    a, b = desk.put("a.py", LINES), desk.put("b.py", "old")
    desk.run("sed -i 's/line 3$/agent/' a.py")
    b.write_text("mine")
    a.write_text(both := a.read_text() + "mine\n")
    reverted = desk.record.revert()
    assert (a.read_text(), b.read_text(), reverted.left) == (LINES + "mine\n", "mine", [])
    reverted.inverse.revert()
    assert a.read_text() == both


def test_what_the_user_did_between_steps_stays(desk):
    a = desk.put("a.py", LINES)
    desk.run("sed -i 's/line 3$/first/' a.py")
    a.write_text(a.read_text().replace("line 9", "mine"))
    a.chmod(0o700)
    desk.put("notes.txt", "mine")
    desk.run("sed -i 's/line 15/second/' a.py")
    assert desk.record.revert().left == []
    assert (a.read_text(), stat.S_IMODE(a.stat().st_mode)) == (LINES.replace("line 9", "mine"), 0o700)
    assert desk.names() == ["a.py", "notes.txt"]


def test_a_conflict_is_named_and_left_while_the_rest_comes_back(desk):
    a, b = desk.put("a.py", LINES), desk.put("b.py", LINES)
    desk.run("sed -i 's/line 3$/agent/' a.py b.py; mkdir out; echo x > out/x")
    a.write_text(mine := a.read_text().replace("agent", "mine"))
    desk.put("out/mine", "mine")
    reverted = desk.record.revert()
    assert (a.read_text(), b.read_text()) == (mine, LINES)
    assert desk.names() == ["a.py", "b.py", "out", "out/mine"]
    assert reverted.left == [
        "Left a.py alone: changed since, in a way that cannot be merged.",
        "Left the folder out: it holds other files.",
    ]


@pytest.mark.parametrize(
    ("base", "one", "other", "merged"),
    [
        (b"a\r\nb\r\n", b"A\r\nb\r\n", b"a\r\nb\r\n\xe9\r\n", b"A\r\nb\r\n\xe9\r\n"),
        (b"a\n", b"A\n", b"a\nmine\n", b"A\nmine\n"),
        (b"a\nb\n", b"A\nb\n", b"A\nb\nc\n", b"A\nb\nc\n"),
        (b"a\n", b"a\nx\n", b"a\ny\n", None),
        (b"a\ndef f():\n", b"a\n", b"a\ndef f():\n  mine\n", None),
        (b"a\n", b"A", b"a\nmine\n", None),
        (b"a\n", b"x\na\n", b"y\na\n", None),
    ],
)
def test_a_merge_is_clean_or_refused(base, one, other, merged):
    assert merge(base, one, other) == merge(base, other, one) == merged


def test_a_merge_that_would_break_json_is_a_conflict(desk):
    path = desk.put("a.json", "[\n1,\n2,\n3\n]\n")
    with desk.step(path):
        path.write_text("[\n[1,\n2,\n3]\n]\n")
    path.write_text(mine := "[\n[1,\n2], [5,\n3]\n]\n")
    assert "a.json" in desk.record.revert().left[0]
    assert path.read_text() == mine


def test_a_deleted_file_comes_back_from_the_trash_with_no_copy_kept(desk):
    results = desk.put("results.csv", "a,b\n")
    results.chmod(0o640)
    desk.delete("results.csv")
    assert (desk.stored(), desk.summary()) == (0, {"results.csv": "deleted"})
    inverse = desk.record.revert().inverse
    assert (results.read_text(), stat.S_IMODE(results.stat().st_mode)) == ("a,b\n", 0o640)
    results.write_text("mine")
    assert "results.csv" in inverse.revert().left[0]
    assert results.read_text() == "mine"


def test_a_deleted_folder_comes_back_whole_whatever_the_budget(desk):
    desk.budget = 0
    desk.put("data/big.bin", BIG), desk.put("data/.git/HEAD", "main")
    names = desk.names()
    desk.delete("data")
    assert desk.record.notes() == []
    reverted = desk.record.revert()
    assert (reverted.restored, reverted.left, desk.names()) == (["data"], [], names)
    assert (desk / "data/big.bin").read_bytes() == BIG


def test_a_trash_on_another_file_system_works_both_ways(desk):
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("needs a second file system")
    desk.put("data/a", "a")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        desk.trash = Trash(Path(other))
        desk.delete("data")
        inverse = desk.record.revert().inverse
        assert (desk / "data/a").read_text() == "a"
        assert (inverse.revert().left, desk.names()) == ([], [])


def test_a_new_file_where_a_deleted_one_was_stays_and_the_trash_is_named(desk):
    desk.put("a", "old")
    place = desk.delete("a")
    desk.put("a", "mine")
    assert str(place) in desk.record.revert().left[0]
    assert (desk / "a").read_text() == "mine"


def test_a_large_file_is_moved_back_without_a_copy(desk, big):
    inode = big.stat().st_ino
    desk.run("mkdir data; mv big.bin data/")
    assert desk.summary() == {"data/big.bin": "moved from big.bin"}
    assert desk.record.revert().left == []
    assert (big.stat().st_ino, desk.stored(), desk.names()) == (inode, 0, ["big.bin"])


@pytest.mark.parametrize("command", ["rm big.bin", "echo x > new; mv new big.bin", "gzip big.bin"])
def test_a_large_file_outlives_its_deletion(desk, big, command):
    desk.run(command)
    assert (desk.record.notes(), desk.stored() < 100) == ([], True)
    assert desk.record.revert().left == []
    assert (big.read_bytes(), desk.names()) == (BIG, ["big.bin"])


def test_a_step_leaves_no_mark_on_a_large_file(desk, big):
    before = big.stat()
    desk.run("true")
    assert (big.stat().st_ctime_ns, big.stat().st_nlink) == (before.st_ctime_ns, 1)


@pytest.mark.parametrize("keeps_date", [False, True])
def test_overwriting_a_large_file_is_foreseen_and_reported(desk, big, keeps_date):
    assert "overwriting cannot be undone" in desk.record.beyond_undo([big])
    before = big.stat()
    with desk.step():
        big.write_bytes(BIG[::-1])
        if keeps_date:
            os.utime(big, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "big.bin" in desk.record.notes()[0]
    reverted = desk.record.revert()
    assert (reverted.restored, "big.bin" in reverted.left[0], big.read_bytes()) == ([], True, BIG[::-1])


def test_deleting_more_than_the_budget_is_foreseen_and_reported(desk, big):
    desk.budget = 100_000
    assert "deleting cannot be undone" in desk.record.beyond_undo([big])
    desk.run("rm big.bin")
    assert "cannot bring back what was in big.bin" in desk.record.notes()[0]


def test_a_new_file_that_redo_could_not_bring_back_is_left(desk):
    desk.budget = 100_000
    with desk.step():
        desk.put("out.bin", BIG)
    assert "/redo" in desk.record.revert().left[0]
    assert desk.names() == ["out.bin"]


def test_a_moved_file_stays_if_its_old_place_is_taken(desk):
    desk.put("a", "data")
    desk.run("mv a b")
    desk.put("a", "mine")
    assert len(desk.record.revert().left) == 2
    assert ((desk / "a").read_text(), (desk / "b").read_text()) == ("mine", "data")


def test_a_file_moved_in_from_outside_is_not_removed(desk, tmp_path):
    (outside := tmp_path / "only.csv").write_text("data")
    if system.born(str(outside)) is None:
        pytest.skip("this file system keeps no time of birth")
    time.sleep(0.05)
    desk.run("cp -p ../only.csv copy.csv; mv ../only.csv .")
    assert "only.csv" in desk.record.revert().left[0]
    assert desk.names() == ["only.csv"]


def test_rewrites_of_the_same_size_and_date_are_told_apart(desk):
    path = desk.put("a", "0")
    for number in range(1, 8):
        path.write_text(str(number))
        os.utime(path, ns=(0, 0))
        desk.record = desk.keeper.record()
        with desk.step():
            path.write_text("x")
            os.utime(path, ns=(0, 0))
        desk.record.revert()
        assert path.read_text() == str(number)


@pytest.mark.parametrize("swapped", ["src", "src/a"])
def test_nothing_is_written_through_a_link_that_was_swapped_in(desk, tmp_path, swapped):
    desk.put("src/a", "old"), desk.put("src/b", "old")
    desk.run("echo new > src/a; rm src/b")
    outside = (desk / swapped).rename(tmp_path / "outside")
    (desk / swapped).symlink_to(outside)
    assert "src/a" in " ".join(desk.record.revert().left)
    assert (desk / "src/a").read_text() == "new\n"
    assert not (outside / "b").exists()


def test_a_hard_link_outside_the_workspace_follows(desk, tmp_path):
    (outside := tmp_path / "outside").hardlink_to(path := desk.put("a", "old"))
    with desk.step(path):
        desk.put("a", "new")
    desk.record.revert()
    assert (outside.read_text(), outside.samefile(path)) == ("old", True)


def test_a_file_tool_is_covered_outside_the_workspace_with_the_folders_it_made(desk, tmp_path):
    desk.put("unrelated", "is not copied")
    with desk.step(path := tmp_path / "far/away/a.txt"):
        write_atomically(path, b"new")
    assert desk.stored() == 3
    assert desk.record.beyond_undo([path], by_file_tool=True) == ""
    assert "outside the workspace" in desk.record.beyond_undo([path])
    assert desk.record.revert().restored == [str(path)]
    assert not (tmp_path / "far").exists()


def test_git_is_left_alone_and_ignored_data_is_covered(desk):
    desk.put(".gitignore", "*.csv"), desk.put("data.csv", "rows")
    git = "git -c user.name=a -c user.email=a@example.com"
    subprocess.run(f"git init -q; git add .; {git} commit -qm one", shell=True, check=True, cwd=desk.root)
    desk.run("git status -s")
    assert desk.record.notes() == []
    desk.run(f"rm data.csv; {git} commit -q --allow-empty -m two")
    repository = {path: path.stat().st_ctime_ns for path in (desk / ".git").rglob("*")}
    reverted = desk.record.revert()
    assert (reverted.restored, ".git" in reverted.left[0]) == (["data.csv"], True)
    assert repository == {path: path.stat().st_ctime_ns for path in (desk / ".git").rglob("*")}


def test_a_moved_project_goes_back_with_its_repository(desk):
    desk.put("old/.git/HEAD", "main"), desk.put("old/a.py", "a")
    names = desk.names()
    desk.run("mv old new; mkdir new/__pycache__; touch new/__pycache__/a.pyc")
    assert (desk.record.notes(), desk.record.revert().left, desk.names()) == ([], [], names)


def test_environments_are_not_covered_and_a_change_to_one_is_noted(desk):
    desk.put("env/pyvenv.cfg", ""), desk.put("env/lib/python3.11/site-packages/a.py", "a")
    desk.put("node_modules/a/a.js", "a")
    assert "env" in desk.record.beyond_undo([desk / "env/pyvenv.cfg"])
    assert "node_modules" in desk.record.beyond_undo([desk.root])
    time.sleep(0.05)
    desk.run("touch env/lib/python3.11/site-packages/b.py; rm -r node_modules")
    assert "env and node_modules" in desk.record.notes()[0]
    assert (desk.stored(), desk.record.revert().restored) == (0, [])


def test_the_open_notebook_and_checkpoints_are_never_restored(desk):
    desk.record.ignore([desk.put("open.ipynb", "old")])
    desk.run("echo new > open.ipynb; mkdir .ipynb_checkpoints; touch .ipynb_checkpoints/a")
    assert (desk.summary(), desk.record.revert().restored) == ({}, [])


def test_a_home_folder_is_covered_nearest_first_and_the_rest_is_named(desk, monkeypatch):
    monkeypatch.setenv("HOME", str(desk.root))
    monkeypatch.setattr(limits, "ENTRIES", 10)
    desk.folder = desk / "state/undo"
    desk.keeper = desk.new_keeper()
    desk.record = desk.keeper.record()
    for name in ["near", ".config/app", *(f"photos/{number}" for number in range(12))]:
        desk.put(name, "old")
    assert "photos" in desk.record.beyond_undo([desk / "photos/1"])
    desk.run("echo new | tee near .config/app photos/1; rm photos/2")
    assert desk.summary() == {"near": "+1 −1"}
    assert ["photos" in note for note in desk.record.notes()] == [True, False]
    assert desk.record.revert().restored == ["near"]


def test_a_folder_that_a_step_fills_past_the_limit_is_not_taken_for_emptied(desk, monkeypatch):
    monkeypatch.setattr(limits, "ENTRIES", 5)
    desk.put("out/mine", "mine")
    desk.run("cd out; seq 20 | xargs touch")
    assert (desk.summary(), "out" in desk.record.notes()[0]) == ({}, True)


def test_secrets_get_no_diff_and_other_diffs_are_bounded(desk):
    desk.run("echo KEY=1 > .env; seq 20000 > long.txt; echo x > temporary")
    desk.delete("temporary")
    secret, long = desk.record.differences()
    assert (secret.name, secret.what, secret.diff) == (".env", "created", "")
    assert long.diff.startswith("+1\n+2\n") and len(long.diff) <= limits.DIFF_CHARACTERS


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_step_that_ends_badly_is_recorded(desk, error):
    with pytest.raises(error), desk.step():
        desk.put("half", "done")
        raise error
    assert desk.record.revert().restored == ["half"]


def test_an_interrupt_while_recording_waits_for_the_record(desk):
    def tick():
        if (desk / "new").exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), desk.record.step(None, tick):
        desk.put("new", "x")
    assert (desk.summary(), desk.record.notes()) == ({"new": "created"}, [])


@pytest.mark.parametrize("fault", ["full disk", "no store"])
def test_a_step_runs_without_copies_and_says_what_it_lacks(desk, monkeypatch, fault):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "full disk":
        monkeypatch.setattr(store, "open_private", full)
    else:
        desk.folder.write_text("a file is in the way")
    desk.put("a", "old")
    desk.run("echo newer > a")
    assert "cannot bring back what was in a:" in desk.record.notes()[0]
    assert desk.record.revert().restored == []


def test_old_turns_are_dropped_to_stay_within_the_budget(desk):
    desk.budget = 450_000
    for _ in range(8):
        with desk.step():
            desk.put("a", os.urandom(100_000))
        assert desk.stored() <= desk.budget
        desk.older.append(desk.record)
        desk.record = desk.keeper.record()
    assert 0 < len(desk.older) < 4
    assert desk.older[-1].revert().restored == ["a"]


def test_the_store_is_made_late_kept_private_and_freed_with_its_records(desk):
    path = desk.put("a", "secret")
    assert (desk.record.beyond_undo([path, Path(os.devnull), desk / "new"]), desk.folder.exists()) == ("", False)
    desk.run("rm a")
    assert {item.stat().st_mode & 0o077 for item in [*desk.folder.glob("*"), *desk.folder.glob("*/[0-9]*")]} == {0}
    assert desk.stored() == 6
    desk.record = None
    gc.collect()
    assert desk.stored() == 0
    desk.keeper.close()
    assert list(desk.folder.iterdir()) == []


def test_only_the_stores_of_dead_kernels_are_cleared_away(desk):
    code = "import os, pathlib, sys; from ipy_agent.core.lease import Lease\n"
    code += "lease = Lease(pathlib.Path(sys.argv[1])); print(lease.folder, flush=True); input(); os._exit(0)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, desk.folder], **pipes) as kernel:
        theirs = Path(kernel.stdout.readline().strip())
        desk.run("true")
        assert theirs.exists()
        kernel.communicate("\n")
    with desk.new_keeper().record().step(None, lambda: None):
        assert (theirs.exists(), len(list(desk.folder.iterdir()))) == (False, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/locks")
def test_a_database_that_the_kernel_has_locked_keeps_its_lock(desk):
    with closing(sqlite3.connect(path := desk / "a.db", isolation_level=None)) as database:
        database.executescript("create table t(x); begin exclusive")
        assert "a.db" in desk.record.beyond_undo([path])
        desk.run("true")
        assert path.stat().st_ino in system.locked_here()


def test_a_file_that_the_kernel_is_writing_is_not_swapped_from_under_it(desk):
    with desk.put("run.log", "old\n").open("a", buffering=1) as log:
        with desk.step():
            log.write("the agent's\n")
        assert "run.log" in desk.record.revert().left[0]
        log.write("later\n")
    assert (desk / "run.log").read_text().endswith("later\n")


def test_a_store_that_was_wiped_is_filled_again(desk):
    path = desk.put("a", "old")
    desk.run("true")
    shutil.rmtree(desk.folder)
    desk.run("echo new > a")
    assert (desk.record.revert().left, path.read_text()) == ([], "old")
