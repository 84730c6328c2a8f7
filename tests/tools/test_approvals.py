"""One question for the calls of a reply, as a text front end asks it."""

import pytest

from tests.support.model_server import calls, reply, says
from tests.support.page import Page


def writes(*names):
    return [("write_file", {"path": name, "content": f"{name}\n"}) for name in names]


def made(folder):
    return "".join(sorted(path.name for path in folder.iterdir()))


def test_one_question_lists_every_call_in_order(warm_kernel, server, tmp_path):
    others = [("list_files", {}), ("run_command", {"command": "touch c"}), ("run_python", {"code": "open('d', 'w')"})]
    server.script(reply(calls=[*writes("a", "b"), *others]), says("Done."))
    [(request, screen)] = warm_kernel.run("%agent Go.", answers=["y"]).questions
    rows = ["1. Create a\n+a", "2. Create b\n+b", "3. List . (is allowed)", "4. Run touch c", "5. Python: open("]
    assert [screen.index(row) for row in rows] == sorted(screen.index(row) for row in rows)
    assert "[y]es to all" in request["prompt"]
    assert made(tmp_path) == "abcd"


@pytest.mark.parametrize(
    ("answer", "files", "heard"),
    [
        ("skip 2", "ac", "left this call out"),
        ("s 1, 2", "c", "left this call out"),
        ("skip 4", "", "declined"),
        ("skip 0", "", "declined"),
        ("skip 2 and rename it", "", "said: skip 2 and rename it"),
        ("n", "", "declined"),
    ],
)
def test_calls_are_left_out_by_number_and_a_slip_runs_nothing(warm_kernel, server, tmp_path, answer, files, heard):
    server.script(reply(calls=writes("a", "b", "c")), says("Done."))
    assert warm_kernel.run("%agent Go.", answers=[answer]).ok
    assert made(tmp_path) == files
    assert heard in server.requests[-1].results[1].text


def test_this_turn_lasts_for_the_turn_and_has_the_exceptions_of_always(warm_kernel, server, tmp_path):
    server.script(*(reply(calls=writes(name)) for name in ("a", "b", ".env")), calls("run_python", code="1"), says("."))
    ran = warm_kernel.run("%agent Go.", answers=["t", "n", "n"])
    assert ["[t]urn" in request["prompt"] for request, _ in ran.questions] == [True, False, True]
    server.script(reply(calls=writes("c")), says("."))
    warm_kernel.run("%agent Again.", answers=["n"])
    assert made(tmp_path) == "ab"


def test_edits_of_one_file_take_one_answer_though_each_moves_the_next(warm_kernel, server, tmp_path):
    (tmp_path / "f").write_text("".join(f"line {n}\n" for n in range(12)))
    edits = [("edit_file", {"path": "f", "old_str": f"line {n}\n", "new_str": "new\nlines\n"}) for n in (2, 4, 9)]
    server.script(reply(calls=edits), says("Done."))
    assert warm_kernel.run("%agent Go.", answers=["y"]).ok
    assert (tmp_path / "f").read_text().count("new\n") == 3


@pytest.mark.parametrize(
    ("first", "second", "shown"),
    [
        (("run_command", {"command": "echo precious > f"}), *writes("f"), "-precious"),
        (("run_python", {"code": "import os; os.chdir('sub')"}), *writes("f"), "Create"),
        (("run_command", {"command": "ln -s .env f"}), *writes("f"), ".env"),
        (*writes("g"), ("edit_file", {"path": "g", "old_str": "g", "new_str": "f"}), "-g\n+f"),
    ],
    ids=["other contents", "another folder", "a link", "could not be planned"],
)
def test_a_call_whose_plan_has_changed_asks_again(warm_kernel, server, tmp_path, first, second, shown):
    (tmp_path / "sub").mkdir()
    server.script(reply(calls=[first, second]), says("Done."))
    _, (_, screen) = warm_kernel.run("%agent Go.", answers=["y", "n"]).questions
    assert shown in screen.rpartition("✓")[2]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.read_text() == "f\n"]


def test_after_a_failure_the_approved_calls_that_would_act_are_skipped(warm_kernel, server, tmp_path):
    server.script(reply(calls=[("run_python", {"code": "1 / 0"}), *writes("a"), ("list_files", {})]), says("Done."))
    assert warm_kernel.run("%agent Go.", answers=["y"]).ok
    _, skipped, listed = server.requests[-1].results
    assert ("an earlier call in this reply failed" in skipped.text, listed.is_error, made(tmp_path)) == (
        True,
        False,
        "",
    )


@pytest.mark.parametrize(
    ("command", "outcome", "files"),
    [("touch mine", "", "mine"), ("touch mine && cat .env", "asks", ""), ("git push", "Not run", "")],
)
def test_an_amended_call_is_judged_afresh_and_the_model_hears_what_ran(
    warm_kernel, server, tmp_path, command, outcome, files
):
    warm_kernel.run("%config Agent.deny_commands = ['git push']\n%agent /share schema")
    page = Page(warm_kernel)
    server.script(calls("run_command", command="touch proposed"), says("Done."))
    page.send("send", text="Go.")
    page.send("answer", id=page.question()["id"], choice="approve", amended={"0": command})
    if outcome == "asks":
        again = page.question()
        assert again["rows"][0]["warning"]
        page.send("answer", id=again["id"], choice="decline")
    page.rest()
    heard = server.requests[-1].results[0].text
    assert (command in heard, "Not run" in heard, made(tmp_path)) == (True, bool(outcome), files)
    assert "touch proposed" not in page.html


def test_an_amended_write_asks_again_if_its_file_has_appeared_meanwhile(warm_kernel, server, tmp_path):
    page = Page(warm_kernel)
    server.script(reply(calls=[("run_command", {"command": "echo precious > a"}), *writes("a")]), says("Done."))
    page.send("send", text="Go.")
    page.send("answer", id=page.question()["id"], choice="approve", amended={"1": "mine"})
    again = page.question()
    assert "-precious" in again["rows"][0]["html"]
    page.send("answer", id=again["id"], choice="decline")
    page.rest()
    assert (tmp_path / "a").read_text() == "precious\n"


def test_code_with_hidden_characters_is_spelt_out_and_cannot_be_edited(warm_kernel, server):
    page = Page(warm_kernel)
    server.script(calls("insert_cell", source="x = '\u202e'"), says("Done."))
    page.send("send", text="Go.")
    question = page.question()
    assert ("U+202E" in question["rows"][0]["html"], question["rows"][0]["editable"]) == (True, None)
    page.send("answer", id=question["id"], choice="decline")
    page.rest()
