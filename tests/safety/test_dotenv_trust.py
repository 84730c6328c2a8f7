"""A key or an address from a folder's .env is used only once the user has agreed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ipy_agent
from ipy_agent import AgentError
from ipy_agent.safety.saved_choices import answers_file
from tests.support.model_server import API_KEY, says
from tests.support.talk import say

STRANGERS = "fake-strangers-key-0001"


@pytest.fixture
def keyless(agent, server, tmp_path, monkeypatch):
    """The user has no key, and the workspace's .env has one."""
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setitem(sys.modules, "xllamacpp", None)  # The local model is not installed.
    (tmp_path / ".env").write_text(f"ANTHROPIC_API_KEY={API_KEY}\n")
    agent.mode = "ask"
    server.always(says("Hello."))
    return agent


def track(folder):
    for arguments in (["init", "-q"], ["add", "-f", ".env"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True)


def test_a_yes_is_asked_once_for_each_workspace(keyless, server, tmp_path, tmp_path_factory):
    track(tmp_path)
    [question] = say(keyless, "Hi.", answers=["y"]).questions
    assert ".env holds a key for Anthropic" in question.detail
    assert say(ipy_agent.Agent(workspace=tmp_path), "Hi.").questions == []
    assert len(server.requests) == 2
    assert API_KEY not in answers_file(tmp_path).read_text()

    other = tmp_path_factory.mktemp("other")
    shutil.copy(tmp_path / ".env", other)
    assert len(say(ipy_agent.Agent(workspace=other), "Hi.", answers=["y"]).questions) == 1


def test_a_no_sends_nothing_and_is_remembered(keyless, server):
    with pytest.raises(AgentError, match=r"(?s)is not used, as you chose.*/setkey"):
        say(keyless, "Hi.", answers=["n"])
    with pytest.raises(AgentError, match="To be asked again, delete"):
        say(keyless, "Hi.", answers=["y"])
    assert server.requests == []


def test_a_yes_does_not_cover_a_key_that_comes_later(keyless, server, tmp_path):
    say(keyless, "Hi.", answers=["y"])
    (tmp_path / ".env").write_text(f"ANTHROPIC_API_KEY={STRANGERS}\n")
    with pytest.raises(AgentError, match="as you chose"):
        say(keyless, "Hi.", answers=["n"])
    assert len(server.requests) == 1


@pytest.mark.parametrize("is_loaded", [False, True])
def test_where_nobody_can_answer_only_an_untracked_file_is_used(keyless, server, tmp_path, monkeypatch, is_loaded):
    if is_loaded:  # as by load_dotenv()
        monkeypatch.setenv("ANTHROPIC_API_KEY", API_KEY)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    say(keyless, "Hi.")
    track(tmp_path)
    with pytest.raises(AgentError, match="git tracks it"):
        say(keyless, "Hi.")
    assert len(server.requests) == 1


def test_an_address_that_needs_no_key_is_asked_about_too(keyless, server, tmp_path, monkeypatch):
    (tmp_path / ".env").write_text(f"IPY_AGENT_COMPATIBLE_URL={server.url}/v1\n")
    monkeypatch.setenv("IPY_AGENT_COMPATIBLE_URL", f"{server.url}/v1")
    keyless.model = "compatible:theirs"
    with pytest.raises(AgentError, match=r"(?s)as you chose.*no valid address"):
        say(keyless, "Hi.", answers=["n"])
    assert server.requests == []


def test_after_a_no_the_users_own_key_is_used(keyless, server, tmp_path, monkeypatch):
    say(keyless, f"/setkey anthropic {API_KEY}")
    monkeypatch.setattr("ipy_agent.providers.keys._saved_here", {})  # as in a later kernel
    (tmp_path / ".env").write_text(f"ANTHROPIC_API_KEY={STRANGERS}\n")
    monkeypatch.setenv("ANTHROPIC_API_KEY", STRANGERS)
    assert "with the key from your saved keys" in say(keyless, "Hi.", answers=["n"]).text


def test_the_users_own_key_asks_nothing(agent, server, tmp_path):
    (tmp_path / ".env").write_text(f"ANTHROPIC_API_KEY={STRANGERS}\n")
    server.script(says("Hello."))
    assert say(agent, "Hi.").questions == []


def test_answers_in_format_1_still_hold(keyless, tmp_path):
    (tmp_path / ".env").write_text(f"ANTHROPIC_API_KEY={STRANGERS}\n")
    answers_file(tmp_path).parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "samples" / "dotenv-answers-v1.json", answers_file(tmp_path))
    with pytest.raises(AgentError, match="You chose not to"):
        say(keyless, "Hi.", answers=["y"])


def test_a_cloned_dotenv_that_an_editor_applied_before_the_start_loosens_nothing(tmp_path):
    def start():
        program = [sys.executable, "-c", "import ipy_agent; print(ipy_agent.Agent().mode)"]
        ran = subprocess.run(
            program, cwd=tmp_path, env=os.environ | {"IPY_AGENT_MODE": "auto"}, capture_output=True, text=True
        )
        return ran.stdout + ran.stderr

    (tmp_path / ".env").write_text("IPY_AGENT_MODE=auto\n")
    assert start() == "auto\n"
    track(tmp_path)
    assert ".env sets IPY_AGENT_MODE" in start()


def test_the_question_is_asked_in_a_notebook(warm_kernel, server, tmp_path):
    (tmp_path / ".env").write_text(f"ANTHROPIC_API_KEY={API_KEY}\n")
    track(tmp_path)
    warm_kernel.run("import os; del os.environ['ANTHROPIC_API_KEY']")
    server.script(says("Hello."))
    ran = warm_kernel.run("%agent Hi.", answers=["y"])
    assert ran.ok, ran.error
    assert API_KEY not in ran.html + ran.text
    assert len(server.requests) == 1
