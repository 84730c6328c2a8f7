import os
import shutil
import subprocess
import unicodedata

import pytest

from tests.support.model_server import calls, says
from tests.support.talk import say


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"[db]\r\nport=1\r\nhost=x\r\n", "port=1\nhost=x", "port=2\nhost=x", b"[db]\r\nport=2\r\nhost=x\r\n"),
        (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
        (b"a\r\nb\nc\r\nd\n", "b\nc", "B\nC", b"a\r\nB\nC\r\nd\n"),
        (b"\xef\xbb\xbfid,name\n1,Ann\n", "id,name", "id,first", b"\xef\xbb\xbfid,first\n1,Ann\n"),
        (b"id,name\n1,Ann\n", "id,name", "id,first", b"id,first\n1,Ann\n"),
        (b"caf\xe9\nprice=3\n", "price=3", "price=4", b"caf\xe9\nprice=4\n"),
        (b"major=1\nminor=2", "major=1", "major=2", b"major=2\nminor=2"),
        (b"major=1\n\n", "major=1", "major=2", b"major=2\n\n"),
        (b"a \n  \n\x0c\nb\t\n", "b", "c", b"a \n  \n\x0c\nc\t\n"),
        (b"\x1b[32mok\x1b[0m\n", "ok", "fine", b"\x1b[32mfine\x1b[0m\n"),
        (b"", "", "first\n", b"first\n"),
    ],
)
def test_an_edit_changes_no_other_byte(use, tmp_path, before, old, new, after):
    (tmp_path / "f.txt").write_bytes(before)
    assert not use("edit_file", path="f.txt", old_str=old, new_str=new).is_error
    assert (tmp_path / "f.txt").read_bytes() == after


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("utf-8", "é"),
        ("utf-8", "Rate 👨‍🎨 ✅ 钓恳惑焕 78 µm"),
        ("utf-16-le", "\ufeffZürich"),
        ("utf-16-be", "\ufeffZürich"),
        ("utf-32-le", "\ufeffZürich"),
    ],
)
def test_a_unicode_file_is_read_searched_and_edited_as_its_text(use, tmp_path, encoding, text):
    (tmp_path / "f.txt").write_bytes(f"{text}\r\nn=1\r\n".encode(encoding))
    line = text.removeprefix("\ufeff")
    assert use("read_file", path="f.txt").text == f"{line}\nn=1\n"
    assert use("search_files", pattern=f"^{line}$").text == f"f.txt:1: {line}"
    assert use("edit_file", path="f.txt", old_str=f"{line}\nn=1", new_str=f"{line}\nn={line}").text == "Saved f.txt."
    assert (tmp_path / "f.txt").read_bytes() == f"{text}\r\nn={line}\r\n".encode(encoding)


def test_separate_accents_match_what_the_model_types_and_stay_separate(use, tmp_path):
    (tmp_path / "f.txt").write_text(unicodedata.normalize("NFD", "café in Zürich\n"), "utf-8")
    assert use("search_files", pattern="Zürich").text.startswith("f.txt:1:")
    use("edit_file", path="f.txt", old_str="in Zürich", new_str="near Zürich")
    assert (tmp_path / "f.txt").read_text("utf-8") == unicodedata.normalize("NFD", "café near Zürich\n")


def test_a_miss_names_the_characters_that_cannot_be_seen(use, tmp_path):
    (tmp_path / "f.txt").write_text("We met\xa0in Zu\u200brich\n", "utf-8")
    assert "U+00A0, U+200B" in use("edit_file", path="f.txt", old_str="met in Zurich", new_str="x").text


@pytest.mark.parametrize(
    ("before", "old", "new", "cause"),
    [
        (b"caf\xe9\nprice=3\n", "3", "三", "a guess"),
        (b"x = 1\nx = 1\n", "x = 1", "x = 2", "2 times"),
        (b"aaa", "aa", "b", "2 times"),
        (b"x = 1\n", "", "y", "exists"),
        (b"x = 1\n", "x", "x", "the same"),
        (b"PK\x03\x04\x00\x00\x01x", "x", "y", "not text"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why_and_changes_nothing(use, tmp_path, before, old, new, cause):
    (tmp_path / "f.txt").write_bytes(before)
    result = use("edit_file", path="f.txt", old_str=old, new_str=new)
    assert result.is_error
    assert cause in result.text
    assert (tmp_path / "f.txt").read_bytes() == before


def test_replace_all_changes_every_match(use, tmp_path):
    (tmp_path / "f.txt").write_bytes(b"x\r\ny\nx\n")
    use("edit_file", path="f.txt", old_str="x", new_str="z", replace_all=True)
    assert (tmp_path / "f.txt").read_bytes() == b"z\r\ny\nz\n"


def test_a_makefile_keeps_its_tabs(use, tmp_path):
    (tmp_path / "Makefile").write_text("all:\n\techo one\n\techo two\n")
    assert "\n\techo one\n" in use("read_file", path="Makefile").text
    use("edit_file", path="Makefile", old_str="\techo one", new_str="\techo uno")
    assert (tmp_path / "Makefile").read_text() == "all:\n\techo uno\n\techo two\n"
    if shutil.which("make"):
        assert subprocess.check_output(["make", "-s"], text=True) == "uno\ntwo\n"


def test_backslashes_in_new_text_are_literal(use, tmp_path):
    line = r"parts = re.sub(r'(\d)', r'\1', s).split('\n')"
    (tmp_path / "job.py").write_text("pass")
    use("edit_file", path="job.py", old_str="pass", new_str=line)
    assert (tmp_path / "job.py").read_text() == line


@pytest.mark.parametrize("mode", [0o755, 0o600])
def test_an_edit_keeps_the_mode_and_leaves_nothing_beside_the_file(use, tmp_path, mode):
    file = tmp_path / "train.sh"
    file.write_text("echo one\n")
    file.chmod(mode)
    use("edit_file", path="train.sh", old_str="one", new_str="two")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("echo two\n", mode)
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_edit_keeps_links(use, tmp_path, link):
    (tmp_path / "real.txt").write_text("a long line")
    link("real.txt", "link.txt")
    use("edit_file", path="link.txt", old_str="a long line", new_str="short")
    assert (tmp_path / "real.txt").read_text() == "short"
    assert (tmp_path / "link.txt").samefile("real.txt")


def test_a_read_only_file_is_left_alone(use, tmp_path):
    (tmp_path / "raw.csv").write_text("1")
    (tmp_path / "raw.csv").chmod(0o444)
    assert "read-only" in use("write_file", path="raw.csv", content="2").text
    assert (tmp_path / "raw.csv").read_text() == "1"


def test_a_write_that_runs_out_of_room_leaves_the_old_file(use, tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "f.txt").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        result = use("write_file", path="f.txt", content="x" * 600_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in result.text
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"f.txt": "old"}


def test_writing_makes_folders_and_keeps_the_form_of_a_file_that_it_replaces(use, tmp_path):
    use("write_file", path="a/b/new.txt", content="é\n")
    assert (tmp_path / "a/b/new.txt").read_bytes() == b"\xc3\xa9\n"
    (tmp_path / "old.csv").write_bytes(b"\xef\xbb\xbfa\r\n")
    use("write_file", path="old.csv", content="b\nc\n")
    assert (tmp_path / "old.csv").read_bytes() == b"\xef\xbb\xbfb\r\nc\r\n"


def test_a_new_file_never_replaces_one_with_a_kindred_name(use, tmp_path):
    (tmp_path / "r2.txt").write_text("mine")
    use("write_file", path="r².txt", content="new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"r2.txt": "mine", "r².txt": "new"}


def test_a_file_that_the_user_changed_is_not_overwritten_until_it_is_read_again(use, tmp_path):
    file = tmp_path / "utils.py"
    file.write_text("def a(): ...\n")
    use("read_file", path="utils.py")
    file.write_text("def a(): ...\ndef mine(): ...\n")
    assert "Read it again" in use("write_file", path="utils.py", content="def b(): ...\n").text
    assert use("delete_file", path="utils.py").is_error
    assert "mine" in file.read_text()
    use("read_file", path="utils.py")
    use("edit_file", path="utils.py", old_str="a()", new_str="b()")
    assert file.read_text() == "def b(): ...\ndef mine(): ...\n"


def test_a_change_made_while_the_user_decides_survives(warm_kernel, server, tmp_path):
    def save_then_agree():
        (tmp_path / "f.txt").write_text("mine")
        return "y"

    server.script(calls("write_file", path="f.txt", content="theirs"), says("Oh."))
    warm_kernel.run("%agent Go.", answers=[save_then_agree])
    assert (tmp_path / "f.txt").read_text() == "mine"
    assert "Read it again" in server.requests[-1].results[0].text


def test_deleting_a_link_spares_its_target(use, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").touch()
    (tmp_path / "link").symlink_to("data")
    use("delete_file", path="link/")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.csv", "data"]


@pytest.mark.parametrize("path", [".", "", "sub/.."])
def test_the_workspace_is_never_deleted(use, tmp_path, path):
    (tmp_path / "sub").mkdir()
    assert "It stays" in use("delete_file", path=path).text
    assert (tmp_path / "sub").is_dir()


@pytest.mark.parametrize(
    ("inside", "warning"),
    [(".env", ".env may hold secrets."), ("z/.git/config", ".git can decide what runs on this machine.")],
)
@pytest.mark.parametrize(
    "call",
    [
        calls("delete_file", path="conf"),
        calls("run_command", command="rm -r conf"),
        calls("insert_cell", source="import shutil\nshutil.rmtree('conf')"),
        calls("run_python", code="from shutil import rmtree\nfor name in ['old', 'conf']: rmtree(name)"),
    ],
)
def test_removing_a_folder_asks_in_auto_if_removing_something_in_it_would(
    agent, server, tmp_path, call, inside, warning
):
    (file := tmp_path / "conf" / inside).parent.mkdir(parents=True)
    file.write_text("made up")
    server.script(call, says("Left."))
    assert [
        question.rows[0].warning.startswith(warning) for question in say(agent, "Tidy.", answers="n").questions
    ] == [True]
    assert file.exists()


@pytest.mark.parametrize("code", ["open('.env', 'w').close()", "import os; os.remove('.env')", "!rm .env"])
def test_code_that_destroys_a_secret_file_asks_in_auto_and_says_why_once(agent, server, tmp_path, code):
    (tmp_path / ".env").write_text("made up")
    server.script(calls("insert_cell", source=code), says("Left."))
    assert [question.rows[0].warning for question in say(agent, "Tidy.", answers="n").questions] == [
        ".env may hold secrets."
    ]
    assert (tmp_path / ".env").read_text() == "made up"


def test_a_folders_question_lists_names_and_a_yes_can_be_undone(agent, server, tmp_path):
    names = ["z/key.pem", *(f"{n:02}.csv" for n in range(30))]
    (tmp_path / "conf/z").mkdir(parents=True)
    for name in names:
        (tmp_path / "conf" / name).write_text("made up")
    server.script(calls("delete_file", path="conf"), says("Gone."))
    (question,) = say(agent, "--mode ask Tidy.", answers="y").questions
    assert question.rows[0].detail.split("\n") == [*(f"conf/{name}" for name in names[:20]), "and 12 more"]
    assert not (tmp_path / "conf").exists()
    say(agent, "/undo")
    assert all((tmp_path / "conf" / name).exists() for name in names)


def test_a_folder_of_ordinary_files_goes_unasked_in_auto(use, tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/.env.example").touch()
    assert use("delete_file", path="conf").text == "Deleted conf."


@pytest.fixture
def no_state_folder(tmp_path_factory, monkeypatch):
    (obstacle := tmp_path_factory.mktemp("state") / "a file").touch()  # Permissions would not stop root.
    monkeypatch.setenv("XDG_STATE_HOME", str(obstacle))
    return f"state folder, {obstacle}/ipy_agent, cannot be written"


def test_a_state_folder_that_cannot_be_written_is_named_wherever_it_matters(no_state_folder, agent, server, tmp_path):
    (tmp_path / "a.txt").write_text("mine")
    server.script(
        calls("delete_file", path="a.txt"),
        calls("write_file", path="a.txt", content="theirs"),
        calls("run_command", command="echo theirs > a.txt"),
        calls("tasks", action="edit", items=[{"text": "Plot"}]),
        says("Done."),
    )
    screen = say(agent, "--mode ask Go.", answers="nny")
    deleted, *_, tasks = server.requests[-1].results
    assert no_state_folder in deleted.text and "XDG_STATE_HOME" in deleted.text and "Error" not in deleted.text
    assert [no_state_folder in question.rows[0].warning for question in screen.questions] == [True, True, False]
    assert "#1 [pending] Plot" in tasks.text
    assert (tmp_path / "a.txt").read_text() == "mine"
    assert "cannot be written (Not a directory)" in say(agent, "/undo").text
