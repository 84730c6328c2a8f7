import os
import stat

import pytest

from ipy_agent.core.errors import AgentError
from ipy_agent.providers import Connection, keys, known_keys, save_key
from ipy_agent.providers.keys import find_key

VERSION_1 = '{\n  "version": 1,\n  "keys": {\n    "anthropic": "saved-key"\n  }\n}\n'


@pytest.fixture
def connection(tmp_path):
    return Connection({}, tmp_path)


def write_saved(text):
    keys.keys_path().parent.mkdir(parents=True)
    keys.keys_path().write_text(text)


def test_a_new_kernel_tries_the_variable_then_saved_keys_then_dotenv(connection, tmp_path, monkeypatch):
    assert find_key("anthropic", connection) is None
    (tmp_path / ".env").write_text("ANTHROPIC_API_KEY=dotenv-key")
    assert find_key("anthropic", connection).origin == f"ANTHROPIC_API_KEY in {tmp_path / '.env'}"
    write_saved(VERSION_1)
    assert find_key("anthropic", connection).value == "saved-key"
    monkeypatch.setenv("ANTHROPIC_API_KEY", " variable-key\n")

    key = find_key("anthropic", connection)

    assert (key.value, key.origin) == ("variable-key", "ANTHROPIC_API_KEY")
    assert "variable-key" not in repr(key)
    assert known_keys(connection) >= {"variable-key", "saved-key", "dotenv-key"}


def test_a_saved_key_is_private_and_outranks_the_variable_at_once(connection, monkeypatch, private_home):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "stale-key")

    path = save_key("anthropic", " saved-key\n")

    assert path.is_relative_to(private_home)
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (VERSION_1, 0o600)
    assert list(path.parent.iterdir()) == [path]
    assert find_key("anthropic", connection).value == "saved-key"
    assert "saved-key" not in os.environ.values()


def test_saving_one_key_keeps_the_others(connection):
    write_saved(VERSION_1)
    save_key("groq", "groq-key")
    assert find_key("anthropic", connection).value == "saved-key"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"version": 1, "ke', "damaged"),
        ('{"version": 1, "keys": {"a": 1}}', "damaged"),
        ('{"version": 2}', "newer"),
    ],
)
def test_a_file_that_cannot_be_read_is_reported_and_kept(connection, text, words):
    write_saved(text)
    with pytest.raises(AgentError, match=words):
        find_key("anthropic", connection)
    with pytest.raises(AgentError, match=words):
        save_key("anthropic", "new-key")
    assert keys.keys_path().read_text() == text
    assert "new-key" not in known_keys(connection)


@pytest.mark.parametrize(
    ("provider", "value"),
    [("anthropic", ""), ("anthropic", "hush word"), ("groq", "hush…"), ("hush", "k"), ("local", "k")],
)
def test_a_mistake_saves_nothing_and_is_not_echoed(provider, value):
    with pytest.raises(AgentError) as caught:
        save_key(provider, value)
    assert "hush" not in str(caught.value)
    assert not keys.keys_path().exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_dotenv_is_read_as_editors_save_it(connection, tmp_path, encoding, caplog):
    text = 'export GROQ_API_KEY="groq-key" # mine\r\nnot a line at all\r\nGOOGLE_API_KEY=google-key\r\n'
    (tmp_path / ".env").write_bytes(text.encode(encoding))
    assert [find_key(name, connection).value for name in ("groq", "gemini")] == ["groq-key", "google-key"]
    assert not caplog.records


def test_dotenv_gives_nothing_but_its_own_keys(connection, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    (tmp_path / ".env").write_text("GROQ_API_KEY=${OPENAI_API_KEY}\nANTHROPIC_BASE_URL=http://elsewhere.invalid")

    assert find_key("groq", connection).value != "openai-key"
    assert connection.base_url("anthropic") == "https://api.anthropic.com"


def test_a_virtual_environment_called_dotenv_is_passed_over(connection, tmp_path):
    (tmp_path / ".env").mkdir()
    assert find_key("anthropic", connection) is None
