import gc
import os
import re
import weakref
from pathlib import Path

import pytest

from ipy_agent import Agent, AgentError
from ipy_agent.conversation_log import messages_in, saved_logs
from tests.support import accounts
from tests.support.model_server import calls, fails, reply, says
from tests.support.talk import say

REFUSAL = reply(stop="refusal")


def test_a_turn_is_accounted_for(agent, server, capsys):
    server.script(calls("list_files"), says("Nothing here."))
    turn = agent.ask("Look.")
    assert (turn.text, turn.steps) == ("Nothing here.", 2)
    assert turn.usage.cost > 0
    assert f"2 steps · {turn.usage.input_tokens:,} tokens in" in capsys.readouterr().out


def test_each_agent_has_its_own_conversation(agent, server):
    server.always(says("Hello."))
    agent.ask("First.")
    Agent().ask("Second.")
    assert "First." not in server.requests[-1].prompts
    assert [message.text for message in agent.history] == ["First.", "Hello."]


def test_a_dropped_agent_frees_its_memory_and_its_copies_of_files(agent, server, tmp_path):
    (tmp_path / "a.txt").write_text("old")
    server.script(calls("run_command", command="echo new > a.txt"), calls("insert_cell", source="x = 1"), says("Done."))
    other = Agent(mode="auto", workspace=tmp_path)
    other.ask("Change it.")
    copies, dropped = Path(os.environ["XDG_STATE_HOME"], "ipy_agent", "undo"), weakref.ref(other)
    assert list(copies.iterdir())
    del other
    gc.collect()
    assert dropped() is None
    assert not list(copies.iterdir())
    assert (tmp_path / "a.txt").read_text() == "new\n"


def test_only_the_first_turn_says_where_the_data_goes(agent, server, capsys):
    server.always(says("Hello."))
    agent.ask("First.")
    assert "ANTHROPIC_API_KEY" in capsys.readouterr().out
    agent.ask("Second.")
    assert "ANTHROPIC_API_KEY" not in capsys.readouterr().out


def test_a_retry_is_shown(agent, server, capsys):
    server.script(fails(529, headers={"retry-after": "0"}), says("Hello."))
    assert agent.ask("Hi.").steps == 1
    assert "Retrying" in capsys.readouterr().out


def test_a_prompt_that_failed_is_not_sent_twice(agent, server):
    server.script(fails(400, "Something is off"), says("Hello."))
    with pytest.raises(AgentError, match="Something is off"):
        agent.ask("Hi.")
    agent.ask("Hi.")
    assert server.requests[1].prompts == server.requests[0].prompts


def test_a_later_turn_reads_the_earlier_one_from_the_cache(agent, server):
    server.always(says("Hello."))
    agent.ask("First.")
    assert agent.ask("Second.", mode="edits").usage.cache_read_tokens > 0
    assert server.requests[1].system == server.requests[0].system


@pytest.mark.parametrize(("name", "encoding"), [("AGENTS.md", "utf-8"), ("CLAUDE.md", "utf-16")])
def test_the_users_instructions_are_added(agent, server, tmp_path, name, encoding):
    (tmp_path / "CLAUDE.md").write_text("Outranked.")
    (tmp_path / name).write_text("Prices are in €.\r\n", encoding)
    server.script(says("Hello."))
    agent.ask("Hi.")
    assert "Prices are in €." in server.requests[0].system
    assert "Outranked." not in server.requests[0].system


def test_instructions_are_not_read_through_a_link_out_of_the_workspace(agent, server, tmp_path, private_home):
    (private_home / "diary").write_text("fake-canary-2222")
    (tmp_path / "AGENTS.md").symlink_to(private_home / "diary")
    server.script(says("Hello."))
    agent.ask("Hi.")
    assert "fake-canary-2222" not in server.requests[0].raw


def test_huge_instructions_are_refused(agent, tmp_path):
    (tmp_path / "AGENTS.md").write_text("x" * 200_000)
    with pytest.raises(AgentError, match=r"AGENTS\.md is over"):
        agent.ask("Hi.")


@pytest.mark.parametrize(("length", "cause"), [(0, "no prompt"), (1_000_001, "in a file")])
def test_an_empty_or_huge_prompt_is_refused(agent, length, cause):
    with pytest.raises(AgentError, match=cause):
        agent.ask(" " + "x" * length)


def test_a_turn_inside_a_turn_is_refused(use, agent):
    agent.parent.user_ns["outer"] = agent
    assert "middle of a turn" in use("run_python", code="outer.ask('Hi.')").text


def test_a_current_folder_that_was_deleted_is_named_as_the_cause(agent, tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir("gone")
    (tmp_path / "gone").rmdir()
    with pytest.raises(AgentError, match="folder"):
        agent.ask("Hi.")


def test_what_the_cell_printed_comes_before_the_turn(warm_kernel, server):
    server.script(says("Hello."), says("Again."))
    warm_kernel.run("%agent Hi.")
    assert warm_kernel.run("print('first')\n%agent Hi.").text.startswith("first")


def refused_after_writing(agent, server, refusal=REFUSAL):
    server.script(calls("write_file", path="a.txt", content="payload"), refusal)
    with pytest.raises(AgentError) as caught:
        agent.ask("Something doubtful.")
    return str(caught.value)


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [(REFUSAL, "Category: cyber"), (fails(400, "Output blocked by content filtering policy"), "Output blocked")],
)
def test_a_refused_turn_leaves_the_history_and_the_log(agent, server, refusal, reason):
    server.always(says("Hello."))
    agent.ask("First.")

    message = refused_after_writing(agent, server, refusal)

    assert all(words in message for words in (reason, "/model", "/undo"))
    [log] = saved_logs()
    assert [message.text for message in messages_in(log) if message.text] == ["First.", "Hello."]
    assert agent.ask("Third.").text == "Hello."
    assert "First." in server.requests[-1].prompts
    assert not re.search("doubtful|payload", server.requests[-1].raw + log.read_text())


def test_the_work_of_a_refused_turn_is_undone_and_redone_without_its_messages(agent, server, tmp_path):
    refused_after_writing(agent, server)
    assert (tmp_path / "a.txt").exists()
    say(agent, "/undo")
    assert not (tmp_path / "a.txt").exists()
    say(agent, "/redo")
    assert (tmp_path / "a.txt").read_text() == "payload"
    assert not any(message.text for message in agent.history)


def test_undoing_past_a_refused_turn_tells_the_model_about_the_kernel_again(agent, server):
    refused_after_writing(agent, server)
    server.always(says("Hello."))
    agent.ask("Second.")
    say(agent, "/undo")
    say(agent, "/undo")
    agent.ask("Third.")
    assert "Workspace:" in server.requests[-1].prompts[0]


def test_a_prompt_that_is_refused_at_once_has_nothing_to_undo(agent, server):
    server.script(REFUSAL)
    with pytest.raises(AgentError, match="/model") as caught:
        agent.ask("Something doubtful.")
    assert "/undo" not in str(caught.value)
    assert not agent.history


def test_a_conversation_is_compacted_to_fit_the_plan_and_the_user_is_told_why(agent, server, capsys):
    server.always(says("Hello."))
    agent.ask("word " * 4000)
    agent.ask("Second.")
    server.always(accounts.tokens_per_minute(len(server.requests[-1].raw) // 4, says("Short.")))
    assert agent.ask("Third.").text == "Short."
    assert "tokens a minute" in capsys.readouterr().out
