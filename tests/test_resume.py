"""The conversation's log, and bringing it back."""

import os
import secrets
import time
from pathlib import Path

import pytest

import ipy_agent
from ipy_agent import AgentError
from tests.support.kernel import Kernel
from tests.support.model_server import calls, reply, says
from tests.support.talk import say

SAMPLE = Path(__file__).parent / "samples" / "conversation-v1.jsonl"
FIGURES = '{"figures": [{"text": "97%", "source": "none", "cell_id": "", "low": 0.0, "high": 0.0}]}\n'


@pytest.fixture
def later(agent, tmp_path):
    """A second agent in the same place, as after a restart."""
    made = ipy_agent.Agent(mode="auto", workspace=tmp_path)
    yield made
    made.close()


def log_folder():
    return Path(os.environ["XDG_STATE_HOME"], "ipy_agent", "conversations")


def saved_logs():
    return list(log_folder().glob("*.jsonl"))


def plant(text, workspace):
    file = log_folder() / f"20260101-000000-{secrets.token_hex(4)}.jsonl"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text.replace("WORKSPACE", str(workspace)))
    return file


def test_a_kernel_killed_in_the_middle_of_a_call_is_resumed_by_the_next(server, tmp_path):
    server.script(says("Hello, Ada."), calls("run_python", code="open('started', 'w')\n__import__('time').sleep(60)"))
    with Kernel(tmp_path, server.env()) as first:
        first.run("%load_ext ipy_agent\n%agent My name is Ada.")
        first.client.execute("%agent --mode auto Wait.")
        deadline = time.monotonic() + 60
        while not (tmp_path / "started").exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
    with Kernel(tmp_path, server.env()) as second:
        assert "Brought back 2 prompts" in second.run("%load_ext ipy_agent\n%agent /resume").text
        server.script(says("Ada."))
        assert second.run("%agent Who am I?").ok
    request = server.requests[-1]
    assert "My name is Ada." in request.raw
    assert "its variables are gone" in request.raw
    assert "interrupted" in request.results[0].text


def test_the_first_format_still_opens(agent, server, tmp_path):
    plant(SAMPLE.read_text(), tmp_path)
    say(agent, "/resume")
    assert [message.text for message in agent.history[:4]] == ["My name is Ada.", "", "sales.csv", "Hello, Ada."]
    assert "$0.75" in say(agent, "/cost").text


@pytest.mark.parametrize("missing", [1, 20, 150])
def test_a_write_cut_short_loses_only_the_last_message(agent, tmp_path, missing):
    plant(SAMPLE.read_text()[:-missing], tmp_path)
    say(agent, "/resume")
    assert [message.text for message in agent.history[:-1]] == ["My name is Ada.", "", "sales.csv"]


@pytest.mark.parametrize("lost", ['{"prompt"', "list_files", "first file", "second file"])
def test_a_log_that_lacks_a_line_is_mended_into_a_history_that_providers_take(agent, later, server, tmp_path, lost):
    agent.mode = later.mode = "ask"
    (tmp_path / "a.txt").write_text("first file")
    (tmp_path / "b.txt").write_text("second file")
    both = reply(calls=[("read_file", {"path": "a.txt"}), ("read_file", {"path": "b.txt"})])
    server.script(calls("list_files"), both, says("Read."))
    say(agent, "Read them.")
    (file,) = saved_logs()
    lines = file.read_text().splitlines(keepends=True)
    lines.remove(next(line for line in lines if lost in line))
    file.write_text("".join(lines))

    say(later, "/resume")
    server.script(says("Two."))
    assert "Two." in say(later, "How many?").text
    for result, text in zip(server.requests[-1].results[-2:], ["first file", "second file"], strict=True):
        assert result.text.startswith("The log has no result" if text == lost else text)


def test_a_newer_or_damaged_log_is_named_and_left_alone(agent, tmp_path):
    file = plant(SAMPLE.read_text().replace('"version": 1', '"version": 2'), tmp_path)
    with pytest.raises(AgentError, match="newer ipy_agent"):
        say(agent, "/resume")
    file.write_text(file.read_text().replace('"version": 2', '"version": 1').replace('"status": "ok"', '"status": 4'))
    with pytest.raises(AgentError, match="damaged"):
        say(agent, "/resume")
    assert file.exists()


def test_the_log_is_private_outside_the_workspace_and_follows_undo(agent, later, server, tmp_path):
    server.script(says("One."), says("Two."))
    say(agent, "First.")
    say(agent, "Second.")
    say(agent, "/undo")
    (file,) = saved_logs()
    assert file.stat().st_mode & 0o777 == 0o600
    assert not list(tmp_path.iterdir())
    say(later, "/resume")
    assert later.history[:-1] == agent.history


def test_an_unchecked_figure_stays_marked_and_is_in_the_log_only_with_its_answer(agent, later, server, tmp_path):
    server.script(says("Hello."), says("It rose 97%."))
    say(agent, "First.")
    say(agent, "Second.")
    (file,) = saved_logs()
    assert file.read_text().endswith(FIGURES)
    say(agent, "/undo")
    assert "97%" not in file.read_text()
    say(agent, "/redo")
    say(later, "/resume")
    assert [log.read_text().count(FIGURES) > 0 for log in saved_logs()] == [True, True]
    say(later, "/report")
    assert "no output gives 97%" in (tmp_path / "report.html").read_text()


def test_an_answer_in_the_same_words_leaves_an_earlier_ones_sources_alone(agent, server, tmp_path):
    server.always(says("It rose 97%."))
    say(agent, "First.")
    say(agent, "Was it 97%?")
    say(agent, "/undo")
    say(agent, "/report")
    assert "no output gives 97%" in (tmp_path / "report.html").read_text()


def test_a_second_resume_keeps_the_turns_since_the_first(agent, later, server):
    server.script(says("One."), says("Two."))
    say(agent, "First.")
    say(later, "/resume")
    say(later, "Second.")
    assert "already back" in say(later, "/resume").text
    assert later.history[-1].text == "Two."


def test_the_log_can_be_turned_off(agent, later, server):
    agent.log_conversations = False
    server.script(says("One."))
    say(agent, "First.")
    assert saved_logs() == []
    with pytest.raises(AgentError, match="no earlier conversation"):
        say(later, "/resume")


def test_old_logs_are_pruned(agent, server, tmp_path):
    old, recent = plant(SAMPLE.read_text(), tmp_path), plant(SAMPLE.read_text(), tmp_path)
    os.utime(old, (0, time.time() - 31 * 86400))
    server.script(says("One."))
    say(agent, "First.")
    assert (old.exists(), recent.exists()) == (False, True)


def test_another_notebooks_conversation_comes_back_only_by_number(agent, tmp_path):
    plant(SAMPLE.read_text().replace('"notebook": ""', '"notebook": "/elsewhere/other.ipynb"'), tmp_path)
    with pytest.raises(AgentError, match="/resume list"):
        say(agent, "/resume")
    assert "1. `My name is Ada.` in `other.ipynb`" in say(agent, "/resume list").text
    assert "Brought back 1 prompt" in say(agent, "/resume 1").text


def test_a_log_that_cannot_be_written_is_reported_and_the_turn_goes_on(agent, server):
    folder = log_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.write_text("in the way")
    server.script(says("Hello."))
    assert "could not be logged" in say(agent, "Hi.").text


def test_history_is_exported_as_markdown_and_never_over_another_file(agent, server, tmp_path):
    server.script(says("It is **42**."))
    say(agent, "What is it?")
    say(agent, "/history chat.md")
    say(agent, "/history chat.md")
    assert "> What is it?\n\n**Agent**\n\nIt is **42**." in (tmp_path / "chat.md").read_text()
    (tmp_path / "notes.md").write_text("mine")
    with pytest.raises(AgentError, match="Choose another name"):
        say(agent, "/history notes.md")


def test_a_new_kernel_does_not_save_its_empty_conversation_over_an_export(agent, later, server, tmp_path):
    server.script(says("Kept."))
    say(agent, "Hi.")
    say(agent, "/history chat.md")
    say(later, "/history chat.md")
    assert "Kept." in (tmp_path / "chat.md").read_text()


def test_a_conversation_that_shared_no_values_goes_on_so(agent, later, server):
    agent.share = "schema"
    server.script(says("Hello."))
    say(agent, "Hi.")
    assert "`schema` again" in say(later, "/resume").text
    assert later.share == "schema"
    assert "Hi." in say(later, "/history").text
