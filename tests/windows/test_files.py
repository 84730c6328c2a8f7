"""Names, locks, tasks and undo, where Windows differs."""

import ctypes
import json
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from ipy_agent.data.files import stored_tables
from ipy_agent.tools import tasks
from tests.support.model_server import says
from tests.support.talk import say

LOCKED = "open in a program such as Excel"


def names(folder="."):
    return [path.name for path in Path(folder).iterdir()]


def short_name(path):
    buffer = ctypes.create_unicode_buffer(500)
    assert ctypes.windll.kernel32.GetShortPathNameW(str(path), buffer, 500)
    return Path(buffer.value).name


@pytest.mark.parametrize("mention", [r"sub\b.csv", "sub/b.csv", r"SUB\B.CSV", r"{root}\sub\b.csv"])
def test_a_mention_attaches_the_file(agent, server, tmp_path, mention):
    Path("sub").mkdir()
    Path("sub/b.csv").write_text("city,n\nOslo,1\n")
    server.script(says("Done."))
    say(agent, f"Look at @{mention.format(root=tmp_path)}.")
    assert "Oslo" in str(server.requests[-1].body)


def test_every_spelling_is_one_file_in_the_workspace(use, user, tmp_path):
    Path("Notes.txt").write_bytes(b"one\r\n")
    assert "one" in use("read_file", path=str(tmp_path / "notes.TXT").swapcase()).text
    assert use("edit_file", path="NOTES.txt.", old_str="one", new_str="two").text == "Saved Notes.txt."
    assert (names(), Path("notes.txt").read_bytes(), user.questions) == (["Notes.txt"], b"two\r\n", [])


@pytest.mark.parametrize("name", [".ENV", ".env.", ".env ", r"sub\..\.Env", "short"])
def test_a_secret_file_asks_under_any_spelling(use, user, name):
    Path(".env").write_text("COLOUR=teal\n")
    user.answer, name = "n", short_name(Path(".env").absolute()) if name == "short" else name
    assert name != ".env"
    assert "teal" not in use("read_file", path=name).text
    use("write_file", path=name, content="")
    assert ["may hold secrets" in question.rows[0].warning for question in user.questions] == [True, True]
    assert Path(".env").read_text() == "COLOUR=teal\n"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (".env::$DATA", "cannot hold ':'"),
        ("a.txt:hidden", "cannot hold ':'"),
        ("what?.txt", "cannot hold '?'"),
        ("NUL", "device"),
        ("con.txt", "device"),
        (r"\\?\C:\.env", "Use a drive letter"),
    ],
)
def test_a_name_that_is_no_plain_file_gets_a_clear_message(use, name, cause):
    assert cause in use("read_file", path=name).text
    assert cause in use("write_file", path=name, content="x").text
    assert not names()


def test_a_tilde_is_the_home_folder_only_by_itself(ollama, use, user):
    Path("~$book.txt").write_text("mine")
    assert "mine" in use("read_file", path="~$book.txt").text
    user.answer = "n"
    use("read_file", path=r"~\a.txt")
    assert f"{Path.home() / 'a.txt'} is outside" in user.questions[0].rows[0].warning


def test_another_drive_is_outside_the_workspace(use, user):
    user.answer = "n"
    use("read_file", path=r"Q:\data.csv")
    assert "outside the workspace" in user.questions[0].rows[0].warning


def test_a_locked_file_is_left_whole_with_a_clear_message(use, locked):
    Path("a.txt").write_text("kept")
    with locked("a.txt"):
        assert "kept" in use("read_file", path="a.txt").text
        assert LOCKED in use("write_file", path="a.txt", content="new").text
        assert LOCKED in use("delete_file", path="a.txt").text
    with locked("a.txt", readable=False):
        assert LOCKED in use("read_file", path="a.txt").text
        assert LOCKED in use("search_files", pattern="kept").text
    assert (names(), Path("a.txt").read_text()) == (["a.txt"], "kept")


def test_data_files_are_profiled_by_the_child_process(ollama, use, locked, monkeypatch):
    import pandas

    monkeypatch.setattr(stored_tables, "_MAX_SECONDS", 120)  # Imports are slow under Wine.
    table = pandas.DataFrame({"city": ["Zürich", "東京"]})
    table.to_excel("é b.xlsx", index=False)
    table.to_parquet("é b.parquet")
    with closing(sqlite3.connect("é b.db")) as connection:
        table.to_sql("cities", connection, index=False)
    for name in names():
        assert "東京" in use("read_file", path=name).text
        with locked(name, readable=False):
            assert LOCKED in use("read_file", path=name).text


def test_tasks_are_saved_under_a_lock_that_leaves_no_file(use, monkeypatch):
    use("tasks", action="write", items=[{"text": "one"}])
    monkeypatch.setattr(tasks, "LOCK_SECONDS", 0.2)
    with tasks._locked(Path(tasks.NAME), lambda: None):
        assert "Another program has held" in use("tasks", action="edit", items=[{"text": "two"}]).text
    use("tasks", action="edit", items=[{"text": "three"}])
    assert [task["text"] for task in json.loads(Path(tasks.NAME).read_text())["tasks"]] == ["one", "three"]
    assert names(".tasks") == ["task.json"]


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "echo new> run.bat& echo new> made.txt",
        r"del /q data\a.csv",
        "rd /s /q data",
        "ren run.bat other.bat",
        "ren run.bat between& ren between RUN.bat",
    ],
)
def test_undo_puts_back_what_a_command_changed(ollama, agent, use, user, command):
    Path("data").mkdir()
    Path("data/a.csv").write_bytes(b"a\r\n1\x1a\n")
    Path("run.bat").write_bytes(b"rem old\r\n")
    before, user.answer = contents(), "y"
    use("run_command", command=command)
    assert contents() != before
    report = say(agent, "/undo").text
    assert contents() == before, report


def test_undo_removes_a_new_read_only_file(ollama, agent, use):
    use("run_python", code=f"import os\nopen('a.txt', 'w').close()\nos.chmod('a.txt', {stat.S_IREAD})")
    assert names() == ["a.txt"]
    say(agent, "/undo")
    assert not names()


def test_undo_names_a_locked_file_and_leaves_it_whole(agent, use, locked):
    Path("a.txt").write_text("old")
    use("write_file", path="a.txt", content="new")
    with locked("a.txt"):
        assert LOCKED in say(agent, "/undo").text
    assert contents() == {"a.txt": b"new"}
