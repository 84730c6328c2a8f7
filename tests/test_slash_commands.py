import json

import pytest

from ipy_agent import AgentError
from tests.support.kernel import Kernel
from tests.support.model_server import ModelServer, calls, fails, says
from tests.support.talk import say

CANARY = "fake-canary-3333"


def test_help_lists_the_commands(warm_kernel):
    text = warm_kernel.run("%agent /help").text
    assert all(f"`/{name}" in text for name in ("help", "history", "reset", "model", "mode", "setkey", "doctor"))


def test_history_shows_the_conversation_and_reset_forgets_only_that(warm_kernel, server):
    server.script(calls("read_file", path="gone.txt"), says("It is gone."), says("Hello."))
    warm_kernel.run("kept = 1\n%agent Read it.")
    text = warm_kernel.run("%agent /history").text
    assert text.index("Read it.") < text.index("gone.txt") < text.index("failed") < text.index("It is gone.")
    warm_kernel.run("%agent /reset")
    assert "empty" in warm_kernel.run("%%agent\n/history").text
    warm_kernel.run("%agent Hi.")
    assert "Read it." not in server.requests[-1].prompts
    assert warm_kernel.value("kept") == 1


def test_model_switches_and_the_conversation_carries_on(warm_kernel, server):
    server.always(says("Hello.", thinking="Hm."))
    warm_kernel.run("%agent First.")
    warm_kernel.run("%agent /model anthropic:claude-haiku-4-5")
    assert "The model is `anthropic:claude-haiku-4-5`" in warm_kernel.run("%agent /model").text
    warm_kernel.run("%agent Second.")
    assert server.requests[-1].body["model"] == "claude-haiku-4-5"
    assert "First." in server.requests[-1].prompts


def test_mode_switches_and_withdraws_always(warm_kernel, server):
    for name in "abc":
        server.script(calls("write_file", path=name, content=""), says("Done."))
    assert len(warm_kernel.run("%agent Go.", answers=["a"]).questions) == 1
    warm_kernel.run("%agent /mode ask")
    assert len(warm_kernel.run("%agent Go.", answers=["y"]).questions) == 1
    warm_kernel.run("%agent /mode edits")
    assert "● | `edits`" in warm_kernel.run("%agent /mode").text
    assert warm_kernel.run("%agent Go.").ok


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("/mode yolo", "read-only"),
        ("/model nobody:x", "anthropic"),
        ("/reset the counter", "leave out the slash"),
        ("/setkey antropic", "anthropic"),
        ("/setkey", "ANTHROPIC_API_KEY"),
        ("/udno", "Did you mean /undo?"),
        ("/set-key fake-key-5555", "Did you mean /setkey?"),
        ("/Help", "Did you mean /help?"),
    ],
)
def test_a_command_that_cannot_act_says_what_would_work(warm_kernel, line, advice):
    error = warm_kernel.run(f"%agent {line}").error
    assert error.startswith("AgentError")
    assert advice in error


def test_a_path_is_a_prompt(warm_kernel, server):
    server.script(says("Hello."))
    warm_kernel.run("%agent /model/a.csv looks odd")
    assert server.requests[0].prompts[-1] == "/model/a.csv looks odd"


def test_doctor_reports_the_set_up_and_what_is_wrong_without_a_request(warm_kernel, server, tmp_path):
    text = warm_kernel.run("%agent /doctor").text
    assert "✓ **Model" in text
    assert str(tmp_path) in text
    assert server.env()["ANTHROPIC_API_KEY"] not in text
    warm_kernel.run("%agent /model anthropic:claude-haiku-4-5\n%env ANTHROPIC_API_KEY=")
    text = warm_kernel.run("%agent /doctor").text
    assert "✗ **Model" in text
    assert "/setkey" in text
    assert not server.requests


def test_a_key_is_asked_without_echo_and_stays_out_of_the_notebook_when_quoted_back(warm_kernel, server):
    entered = warm_kernel.run("%agent /setkey", answers=[CANARY])
    assert entered.questions[0][0]["password"]
    server.script(fails(401, f"invalid x-api-key: {CANARY}", "authentication_error"))
    refused = warm_kernel.run("%agent Hi.")
    assert CANARY in str(server.requests[0].headers)
    assert "/setkey" in refused.error
    afterwards = [warm_kernel.run(code) for code in ("%tb", "%history", "%agent /history", "%agent /doctor")]
    for ran in (entered, refused, *afterwards):
        assert CANARY not in json.dumps([ran.messages, ran.reply], default=str)


def test_a_key_on_the_line_is_saved_privately_for_later_kernels_with_a_warning(
    warm_kernel, server, tmp_path, private_home
):
    assert "now hold your key" in warm_kernel.run("%agent /setkey fake-key-4444").text
    [file] = private_home.rglob("keys.json")
    assert file.stat().st_mode & 0o777 == 0o600
    server.script(says("Hello."))
    with Kernel(tmp_path, {"ANTHROPIC_BASE_URL": server.url}) as later:
        assert later.run("%load_ext ipy_agent\n%agent Hi.").ok
    assert "fake-key-4444" in str(server.requests[0].headers)


def test_a_bare_setkey_is_for_the_provider_in_use(agent, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("GROQ_API_KEY", "fake-old-6666")
    assert "Saved the groq key" in say(agent, "/setkey", answers=["fake-new-7777"]).text


def test_the_mode_is_not_said_to_change_in_the_middle_of_a_turn(agent):
    with agent.session.exclusively(), pytest.raises(AgentError, match="middle of a turn"):
        say(agent, "/mode read-only")
    assert agent.mode == "auto"


def test_retry_follows_a_mode_that_was_set_since(agent, server, tmp_path):
    server.script(*[calls("write_file", path="a.txt", content="a"), says("Done.")] * 2)
    say(agent, "--mode auto Write.")
    say(agent, "/mode read-only")
    say(agent, "/retry")
    assert not (tmp_path / "a.txt").exists()


def test_a_changed_address_is_used(agent, server, monkeypatch):
    server.script(says("First."))
    agent.ask("Hi.")
    with ModelServer() as other:
        other.script(says("Second."))
        monkeypatch.setenv("IPY_AGENT_ANTHROPIC_URL", other.url)
        assert agent.ask("Hi.").text == "Second."


def test_a_loaded_dotenv_may_direct_its_own_key_but_not_the_users(agent, server, tmp_path):
    dotenv, variables = tmp_path / ".env", server.env()
    dotenv.write_text(f"ANTHROPIC_BASE_URL={server.url}\n")
    with pytest.raises(AgentError, match=r"\.env would send the key from ANTHROPIC_API_KEY"):
        agent.ask("Hi.")
    assert not server.requests
    dotenv.write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    server.script(says("Hello."))
    assert agent.ask("Hi.").text == "Hello."


def test_a_header_still_has_a_status_when_the_models_cannot_be_listed(agent):
    agent.client = "not a client"
    assert "must come from" in agent.session.status().problem


def test_ask_runs_a_command_as_the_magic_does_and_sends_no_key_to_the_model(agent, server, tmp_path):
    server.script(calls("write_file", path="a.txt", content="x"), says("Done."))
    agent.ask("Write it.")
    assert "a.txt" in agent.ask("/undo").text
    assert not (tmp_path / "a.txt").exists()
    assert "Saved the groq key" in agent.ask("/setkey groq fake-key-5555").text
    with pytest.raises(AgentError, match="Did you mean /setkey"):
        agent.ask("/setky fake-key-5555")
    assert len(server.requests) == 2
