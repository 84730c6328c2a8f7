import runpy
from html import unescape
from pathlib import Path

import pytest

from ipy_agent import AgentError
from tests.support.model_server import calls, reply, says

CALLS = {
    "edit": ("write_file", {"path": "edit", "content": ""}),
    "delete": ("delete_file", {"path": "delete"}),
    "command": ("run_command", {"command": "touch command"}),
    "code": ("run_python", {"code": "open('code', 'w').close()"}),
    "cell": ("insert_cell", {"source": "open('cell', 'w').close()"}),
}


@pytest.mark.parametrize(
    ("mode", "free", "asks"),
    [
        ("read-only", set(), False),
        ("suggest", set(), False),
        ("ask", set(), True),
        ("edits", {"edit"}, True),
        ("auto", set(CALLS), False),
    ],
)
def test_where_nobody_can_answer_only_what_the_mode_allows_happens(agent, server, mode, free, asks):
    Path("delete").write_text("readable")
    server.script(reply(calls=[("read_file", {"path": "delete"}), *CALLS.values()]), says("Done."))
    if asks:
        with pytest.raises(AgentError, match=r"nobody can answer.*--mode"):
            agent.ask("Go.", mode=mode)
    else:
        agent.ask("Go.", mode=mode)
    assert {name for name in CALLS if Path(name).exists() != (name == "delete")} == free
    assert server.requests[-1].results[0].text == "readable"


def test_a_headless_kernel_finishes_the_turn_and_then_fails_the_cell(warm_kernel, server, tmp_path):
    server.script(reply(calls=[CALLS["edit"]]), says("I would have written it."))
    ran = warm_kernel.run("%agent Go.")
    assert "I would have written it." in ran.text
    assert "--mode" in ran.error
    assert not (tmp_path / "edit").exists()


@pytest.mark.parametrize(
    ("step", "shown"),
    [
        (calls("run_command", command=f"echo {'x' * 300}\necho <b> && touch z"), f"{'x' * 300}\necho <b> && touch z"),
        (calls("run_command", command="touch z #\r\x1b[2Kls"), "touch z #⟨U+000D⟩⟨U+001B⟩[2Kls"),
        (calls("run_python", code="a = 1\nb = 2"), "a = 1\nb = 2"),
        (calls("edit_file", path="f.txt", old_str="two", new_str="2"), " one\n-two\n+2"),
        (calls("delete_file", path="f.txt"), "Delete f.txt"),
    ],
)
def test_the_exact_action_is_on_the_screen_before_the_question(warm_kernel, server, tmp_path, step, shown):
    (tmp_path / "f.txt").write_text("one\ntwo\n")
    server.script(step, says("Fine."))
    [(request, screen)] = warm_kernel.run("%agent Go.", answers=[""]).questions
    assert shown in screen
    assert "[y]es" in request["prompt"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"f.txt": "one\ntwo\n"}


@pytest.mark.parametrize(
    ("answer", "heard"),
    [
        ("y", "Created"),
        (" Yes ", "Created"),
        ("", "declined"),
        ("n", "declined"),
        ("yes, but call it B.txt", "yes, but call it B.txt"),
    ],
)
def test_only_a_plain_yes_is_yes_and_a_sentence_reaches_the_model(warm_kernel, server, tmp_path, answer, heard):
    server.script(reply(calls=[CALLS["edit"]]), says("Fine."))
    assert warm_kernel.run("%agent Go.", answers=[answer]).ok
    assert heard in server.requests[-1].results[0].text
    assert (tmp_path / "edit").exists() == (heard == "Created")


def test_always_lasts_across_cells_and_covers_only_its_kind(warm_kernel, server, tmp_path):
    server.script(calls("write_file", path="a", content=""), says("Fine."))
    warm_kernel.run("%agent Go.", answers=["a"])
    server.script(reply(calls=[CALLS["edit"], CALLS["code"]]), says("Fine."))
    [(_, screen)] = warm_kernel.run("%agent Go.", answers=["n"]).questions
    assert "open('code'" in screen
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "edit"]


def test_always_for_a_command_does_not_cover_what_is_joined_to_it(warm_kernel, server, tmp_path):
    joined = [f"git status {joint} touch marker" for joint in ("&&", ";", "|")]
    server.script(*[calls("run_command", command=c) for c in ["git status", "git status -s", *joined]], says("Fine."))
    ran = warm_kernel.run("%agent Go.", answers=["a", "n", "n", "n"])
    assert [command in screen for command, (_, screen) in zip(joined, ran.questions[1:], strict=True)] == [True] * 3
    assert joined[0] in unescape(ran.html)
    assert not (tmp_path / "marker").exists()


def test_a_path_outside_the_workspace_asks_even_in_auto(warm_kernel, server, tmp_path, private_home):
    (tmp_path / "link").symlink_to(private_home)
    server.script(calls("write_file", path="link/a.txt", content=""), says("Fine."))
    [(_, screen)] = warm_kernel.run("%agent --mode auto Go.", answers=[""]).questions
    assert "outside the workspace" in screen
    assert not (private_home / "a.txt").exists()


@pytest.mark.parametrize(("folder", "is_shown"), [("my-packages", False), ("site-packages", True)])
def test_source_from_outside_the_workspace_is_shown_only_for_installed_code(
    agent, use, tmp_path_factory, folder, is_shown
):
    (file := tmp_path_factory.mktemp("elsewhere") / folder / "private.py").parent.mkdir()
    file.write_text("def rate():\n    return 'the formula'\n")
    agent.parent.user_ns["rate"] = runpy.run_path(str(file))["rate"]
    assert ("the formula" in use("inspect_variable", name="rate").text) == is_shown
