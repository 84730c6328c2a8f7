"""From a model's name to a model, the default, and the list of usable models."""

import subprocess
import sys

import openai
import pytest

from ipy_agent.core.errors import AgentError
from ipy_agent.providers import Connection, open_model, resolve_model, usable_models
from tests.providers.helpers import KEY


@pytest.fixture
def connection(tmp_path, closed_url, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)  # The local model is not installed.
    return Connection({"ollama": closed_url}, tmp_path)


def test_choosing_and_opening_a_model_imports_no_sdk(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    code = """if True:
        import pathlib, sys
        from ipy_agent.providers import Connection, open_model, resolve_model
        connection = Connection({}, pathlib.Path("absent"))
        name = resolve_model("", connection)
        assert not {"genai_prices", "httpx2"} & set(sys.modules)
        open_model(name, connection)
        assert not {"anthropic", "openai"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_default_is_claude_then_another_key_then_the_local_model(connection, monkeypatch):
    with pytest.raises(AgentError, match=r'(?s)/setkey.*ANTHROPIC_API_KEY.*Ollama.*pip install "\.\[local\]"'):
        resolve_model("", connection)
    monkeypatch.delitem(sys.modules, "xllamacpp")
    assert resolve_model("", connection) == "local"
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    assert resolve_model("", connection) == "groq:openai/gpt-oss-120b"
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    assert resolve_model("", connection) == "anthropic:claude-opus-5-6"


def test_a_cloned_folders_key_does_not_choose_the_provider_over_the_users_own(connection, tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("ANTHROPIC_API_KEY=theirs")
    assert resolve_model("", connection).startswith("anthropic:")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert resolve_model("", connection).startswith("openai:")


@pytest.mark.parametrize(
    ("name", "full"),
    [
        (" OpenAI ", "openai:gpt-6.2-sol"),
        ("ollama:qwen3:8b", "ollama:qwen3:8b"),
        ("local:/a/B.gguf", "local:/a/B.gguf"),
    ],
)
def test_a_name_is_completed(connection, name, full):
    assert resolve_model(name, connection) == full


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("claude-opus-5-5", "Did you mean anthropic:claude-opus-5-5"),
        ("acme:big", "PROVIDER:ID"),
        ("ollama", "ollama:ID"),
        ("gemini", "/setkey gemini`, or set GEMINI_API_KEY"),
        ("compatible:any", "IPY_AGENT_COMPATIBLE_URL"),
    ],
)
def test_a_model_that_cannot_be_opened_says_what_is_missing(connection, name, words):
    with pytest.raises(AgentError, match=words):
        open_model(name, connection)


def test_a_missing_extra_is_named(connection, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(AgentError, match=r'pip install "\.\[openai\]"'):
        open_model("compatible:any", connection)


def test_a_key_that_no_header_can_carry_is_reported_unseen(chat_with):
    with pytest.raises(AgentError, match="ANTHROPIC_API_KEY holds") as caught:
        chat_with("anthropic", key="hush\nword")
    assert "hush" not in str(caught.value)


def test_the_destination_names_the_key_and_any_other_host(connection, tmp_path, monkeypatch):
    def destination(endpoints):
        return open_model("anthropic", Connection(endpoints, tmp_path)).profile.destination

    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert destination({}) == (
        "Your prompts and what the agent reads go to Anthropic (claude-opus-5-6), with the key from ANTHROPIC_API_KEY."
    )
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://me:hush@third.invalid/")
    assert "Anthropic at third.invalid (" in destination({})
    monkeypatch.setenv("IPY_AGENT_ANTHROPIC_URL", "https://second.invalid")
    assert "second.invalid" in destination({})
    assert "first.invalid" in destination({"anthropic": "https://first.invalid"})
    with pytest.raises(AgentError, match="no valid address"):
        destination({"anthropic": "first.invalid:80"})


def test_usable_models_are_those_with_a_key_and_those_in_ollama(server, connection, tmp_path, monkeypatch):
    assert usable_models(connection) == []
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.delitem(sys.modules, "xllamacpp")

    usable = usable_models(Connection({"ollama": server.url}, tmp_path))

    assert usable == ["gemini:gemini-3.8-flash", "ollama:qwen3", "local"]


def test_a_compatible_servers_models_are_listed_once_it_has_an_address(server, connection, closed_url, tmp_path):
    server.models = ["smol", "large"]
    assert usable_models(connection) == []
    endpoints = {"ollama": closed_url, "compatible": f"{server.url}/v1"}
    assert usable_models(Connection(endpoints, tmp_path)) == ["compatible:large", "compatible:smol"]


def test_the_users_key_does_not_go_to_list_models_at_a_dotenvs_address(server, connection, tmp_path, monkeypatch):
    server.models = ["smol"]
    monkeypatch.setenv("IPY_AGENT_COMPATIBLE_KEY", KEY)
    monkeypatch.setenv("IPY_AGENT_COMPATIBLE_URL", f"{server.url}/v1")
    assert usable_models(connection) == ["compatible:smol"]
    (tmp_path / ".env").write_text(f"IPY_AGENT_COMPATIBLE_URL={server.url}/v1\n")
    assert usable_models(connection) == []


def test_a_ready_client_sets_the_default_and_serves_only_its_own_provider(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    connection = Connection(
        {"ollama": server.url}, tmp_path, client=openai.OpenAI(api_key="theirs", base_url=server.url)
    )

    assert resolve_model("", connection) == "openai:gpt-6.2-sol"
    assert "client" not in open_model("ollama:qwen3", connection).profile.destination
    with pytest.raises(AgentError, match="not be a str"):
        resolve_model("", Connection({}, tmp_path, client="sk-key"))
