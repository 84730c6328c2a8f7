"""The user's choices for a workspace: whether keys from its .env are used, and which folders are open."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ipy_agent
from ipy_agent import AgentError
from tests.support.model_server import API_KEY, calls, says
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


@pytest.fixture
def saved(private_home, tmp_path):
    """Where a choice for the workspace is kept. The name is part of the stored format."""

    def file(kind):
        (folder := private_home / "xdg_config_home/ipy_agent" / kind).mkdir(parents=True, exist_ok=True)
        return folder / f"{hashlib.sha256(bytes(tmp_path.resolve())).hexdigest()[:16]}.json"

    return file


def track(folder):
    for arguments in (["init", "-q"], ["add", "-f", ".env"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True)


def test_a_yes_is_asked_once_for_each_workspace(keyless, server, saved, tmp_path, tmp_path_factory):
    track(tmp_path)
    [question] = say(keyless, "Hi.", answers=["y"]).questions
    assert ".env holds a key for Anthropic" in question.detail
    assert say(ipy_agent.Agent(workspace=tmp_path), "Hi.").questions == []
    assert len(server.requests) == 2
    assert API_KEY not in saved("dotenv").read_text()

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


def test_answers_in_format_1_still_hold(keyless, saved, tmp_path):
    (tmp_path / ".env").write_text(f"ANTHROPIC_API_KEY={STRANGERS}\n")
    shutil.copy(Path(__file__).parents[1] / "samples" / "dotenv-answers-v1.json", saved("dotenv"))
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


# /allow

FORMAT_1 = '{"version": 1, "workspace": "/home/a/study", "folders": ["/data/census", "/mnt/shared files"]}'


@pytest.fixture
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared data").resolve()
    (folder / "a.txt").write_text("the figures")
    return folder


def test_a_folder_is_opened_for_reading_listed_and_closed(warm_kernel, server, outside, tmp_path, tmp_path_factory):
    def asks(name, **arguments):
        server.script(calls(name, path=str(outside / "a.txt"), **arguments), says("Fine."))
        return bool(warm_kernel.run("%agent --mode auto Go.", answers=["n"]).questions)

    assert warm_kernel.run(f'%agent /allow "{outside}"').ok
    for workspace, is_open in ((tmp_path, True), (tmp_path_factory.mktemp("another"), False)):
        assert (str(outside) in say(ipy_agent.Agent(workspace=workspace), "/allow").text) == is_open
    assert not asks("read_file")
    assert server.requests[-1].results[-1].text == "the figures"
    assert asks("write_file", content="")
    assert str(outside) in warm_kernel.run("%agent /allow").text
    assert warm_kernel.run(f"%agent /allow --remove {outside}").ok
    assert asks("read_file")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "said"), [("/no/such", "nothing at"), ("--remove", "Name the"), ("--remove /usr", "not on the list")]
)
def test_a_slip_is_explained(warm_kernel, arguments, said):
    assert said in warm_kernel.run(f"%agent /allow {arguments}").error


def test_folders_in_format_1_are_read_and_written(agent, saved, outside, tmp_path):
    saved("allowed").write_text(FORMAT_1)
    listed = say(agent, "/allow").text
    assert "/data/census" in listed and "/mnt/shared files" in listed
    say(agent, f"/allow {outside}")
    say(agent, f"/allow --remove {outside}")
    assert json.loads(saved("allowed").read_text()) == json.loads(FORMAT_1) | {"workspace": str(tmp_path)}


@pytest.mark.parametrize("text", ["{", "[]", FORMAT_1.replace("1", "2"), '{"version": 1, "folders": ["", 3]}'])
def test_a_record_that_cannot_be_read_opens_nothing_and_is_named(agent, server, saved, outside, text):
    saved("allowed").write_text(text.replace("/data/census", str(outside)))
    server.script(calls("read_file", path=str(outside / "a.txt")), says("Fine."))
    assert len(say(agent, "Go.", answers=["n"]).questions) == 1
    with pytest.raises(AgentError, match=saved("allowed").name):
        say(agent, "/allow")


@pytest.mark.parametrize("text", ['{"version": 1, "workspace": "/home/a/study"}', "{"])
def test_a_record_of_share_schema_holds_even_if_it_is_damaged(saved, tmp_path, text):
    saved("schema").write_text(text)
    assert ipy_agent.Agent(workspace=tmp_path).share == "schema"
