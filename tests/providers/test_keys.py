"""Where a key comes from, as seen in the request that carries it, and saving one."""

import os
import stat

import pytest

from ipy_agent.core.errors import AgentError
from ipy_agent.providers import Connection, known_keys, open_model, save_key
from tests.providers.helpers import Chat
from tests.support.model_server import says

VERSION_1 = '{\n  "version": 1,\n  "keys": {\n    "anthropic": "saved-key"\n  }\n}\n'


@pytest.fixture
def connection(server, tmp_path):
    return Connection({"anthropic": server.url, "groq": f"{server.url}/v1", "gemini": f"{server.url}/v1"}, tmp_path)


@pytest.fixture
def key_sent(server, connection):
    def ask(provider):
        server.script(says("ok"))
        chat = Chat(open_model(provider, connection))
        chat.send("Hello")
        chat.model.close()
        headers = server.requests[-1].headers
        return headers["x-api-key"] or headers["authorization"].removeprefix("Bearer ")

    return ask


@pytest.fixture
def keys_file(private_home):
    return private_home / "xdg_config_home" / "ipy_agent" / "keys.json"


def write(file, text):
    file.parent.mkdir(parents=True)
    file.write_text(text)


def test_a_new_kernel_tries_the_variable_then_saved_keys_then_dotenv(
    connection, key_sent, keys_file, tmp_path, monkeypatch
):
    with pytest.raises(AgentError, match="There is no key"):
        open_model("anthropic", connection)
    (tmp_path / ".env").write_text("ANTHROPIC_API_KEY=dotenv-key")
    assert key_sent("anthropic") == "dotenv-key"
    assert f"from ANTHROPIC_API_KEY in {tmp_path / '.env'}." in open_model("anthropic", connection).profile.destination
    write(keys_file, VERSION_1)
    assert key_sent("anthropic") == "saved-key"
    monkeypatch.setenv("ANTHROPIC_API_KEY", " variable-key\n")
    assert key_sent("anthropic") == "variable-key"

    model = open_model("anthropic", connection)
    assert model.profile.destination.endswith("from ANTHROPIC_API_KEY.")
    assert "variable-key" not in repr(vars(model))
    assert known_keys(connection) >= {"variable-key", "saved-key", "dotenv-key"}


def test_an_auth_token_is_sent_as_a_bearer_token(server, key_sent, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "made-up-token")
    assert key_sent("anthropic") == "made-up-token"
    assert "x-api-key" not in server.requests[-1].headers


def test_a_saved_key_is_private_and_outranks_the_variable_at_once(key_sent, keys_file, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "stale-key")

    path = save_key("anthropic", " saved-key\n")

    assert path == keys_file
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (VERSION_1, 0o600)
    assert list(path.parent.iterdir()) == [path]
    assert key_sent("anthropic") == "saved-key"
    assert "saved-key" not in os.environ.values()


def test_saving_one_key_keeps_the_others(key_sent, keys_file):
    write(keys_file, VERSION_1)
    save_key("groq", "groq-key")
    assert key_sent("anthropic") == "saved-key"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"version": 1, "ke', "damaged"),
        ('{"version": 1, "keys": {"a": 1}}', "damaged"),
        ('{"version": 2}', "newer"),
    ],
)
def test_a_file_that_cannot_be_read_is_reported_and_kept(connection, keys_file, text, words):
    write(keys_file, text)
    with pytest.raises(AgentError, match=words):
        open_model("anthropic", connection)
    with pytest.raises(AgentError, match=words):
        save_key("anthropic", "new-key")
    assert keys_file.read_text() == text
    assert "new-key" not in known_keys(connection)


@pytest.mark.parametrize(
    ("provider", "value"),
    [("anthropic", ""), ("anthropic", "hush word"), ("groq", "hush…"), ("hush", "k"), ("local", "k")],
)
def test_a_mistake_saves_nothing_and_is_not_echoed(keys_file, provider, value):
    with pytest.raises(AgentError) as caught:
        save_key(provider, value)
    assert "hush" not in str(caught.value)
    assert not keys_file.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_dotenv_is_read_as_editors_save_it(key_sent, tmp_path, encoding, caplog):
    text = 'export GROQ_API_KEY="groq-key" # mine\r\nnot a line at all\r\nGOOGLE_API_KEY=google-key\r\n'
    (tmp_path / ".env").write_bytes(text.encode(encoding))
    assert [key_sent(name) for name in ("groq", "gemini")] == ["groq-key", "google-key"]
    assert not caplog.records


def test_dotenv_gives_nothing_but_its_own_keys(key_sent, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    (tmp_path / ".env").write_text("GROQ_API_KEY=${OPENAI_API_KEY}\nANTHROPIC_BASE_URL=http://elsewhere.invalid")

    assert key_sent("groq") != "openai-key"
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropic-key")
    assert "go to Anthropic (" in open_model("anthropic", Connection({}, tmp_path)).profile.destination


def test_a_virtual_environment_called_dotenv_is_passed_over(connection, tmp_path):
    (tmp_path / ".env").mkdir()
    with pytest.raises(AgentError, match="There is no key"):
        open_model("anthropic", connection)
