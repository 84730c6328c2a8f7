"""/setkey checks a key, and a key that is tied to a person gets its workspace."""

import json
import socket

import pytest

import ipy_agent
from ipy_agent import AgentError
from tests.support.model_server import API_KEY, says
from tests.support.talk import say

NEW = "made-up-key-24680"
WORKSPACE = "wrkspc_01MadeUp"


@pytest.fixture
def saved(private_home):
    file = private_home / "xdg_config_home" / "ipy_agent" / "keys.json"
    return lambda: json.loads(file.read_text()) if file.exists() else {}


@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini", "groq"])
def test_a_good_key_is_checked_for_free_and_saved(agent, server, saved, provider):
    assert "It works." in say(agent, f"/setkey {provider}", answers=[NEW]).text
    (headers,) = server.listings
    assert NEW in (headers.get("x-api-key") or headers["authorization"])
    assert (saved(), server.requests) == ({"version": 1, "keys": {provider: NEW}}, [])


@pytest.mark.parametrize(
    ("provider", "refusal"),
    [
        ("anthropic", (401, "invalid x-api-key")),
        ("openai", (401, f"Wrong: {NEW}")),
        ("gemini", (400, "API key not valid.")),
    ],
)
def test_a_refused_key_is_named_at_once_and_replaces_nothing(agent, server, saved, provider, refusal):
    say(agent, f"/setkey {provider} the-good-one-1357")
    server.bad_keys[NEW] = refusal
    with pytest.raises(AgentError, match="refused that key") as raised:
        say(agent, f"/setkey {provider} {NEW}")
    assert (NEW in str(raised.value), saved()["keys"]) == (False, {provider: "the-good-one-1357"})


@pytest.mark.parametrize(
    "refusal", [(401, "Missing scopes: api.model.read"), (403, "Not in your region"), (503, "Down")]
)
def test_a_key_that_cannot_be_checked_is_kept(agent, server, saved, refusal):
    server.bad_keys[NEW] = refusal
    assert refusal[1] in say(agent, f"/setkey openai {NEW}").text
    assert saved()["keys"] == {"openai": NEW}


def test_having_no_network_does_not_lose_the_key(agent, saved):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        agent.endpoints = {"anthropic": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        assert "Could not reach Anthropic" in say(agent, f"/setkey {NEW}").text
    assert saved()["keys"] == {"anthropic": NEW}


def test_the_check_goes_to_no_address_from_a_dotenv(agent, server, saved, tmp_path):
    (tmp_path / ".env").write_text(f"ANTHROPIC_BASE_URL={server.url}\n")
    assert "was not checked" in say(agent, f"/setkey anthropic {NEW}").text
    assert (server.listings, saved()["keys"]) == ([], {"anthropic": NEW})


def test_the_workspace_comes_from_its_variable_and_goes_to_anthropic_alone(agent, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", WORKSPACE)
    server.workspace = WORKSPACE
    server.script(says("Hello."))
    assert agent.ask("Hi.").text == "Hello."
    server.workspace = None
    assert "It works." in say(agent, f"/setkey groq {NEW}").text


def test_a_turn_asks_for_the_workspace_until_it_is_right_and_later_agents_have_it(agent, server, saved, tmp_path):
    server.workspace = WORKSPACE
    server.always(says("Hello."))
    with pytest.raises(AgentError, match="Set ANTHROPIC_WORKSPACE_ID") as raised:
        say(agent, "Hi.")
    assert "/reset" not in str(raised.value)
    screen = say(agent, "Hi.", answers=["wrkspc_wrong", f" {WORKSPACE} "])
    assert ("Hello." in screen.text, "did not take" in screen.questions[1].title) == (True, True)
    assert (list(saved()["workspaces"].values()), API_KEY in str(saved())) == ([WORKSPACE], False)
    later = ipy_agent.Agent(workspace=tmp_path)
    assert later.ask("Hi.").text == "Hello."
    later.close()


def test_setkey_saves_the_workspace_with_that_key_only(agent, server):
    server.workspace = WORKSPACE
    server.always(says("Hello."))
    assert "It works." in say(agent, "/setkey", answers=[NEW, WORKSPACE]).text
    assert not say(agent, "Hi.").questions
    server.workspace = None
    say(agent, "/setkey another-key-97531")
    assert not say(agent, "Hi.").questions
