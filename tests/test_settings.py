import pytest

from ipy_agent import Agent, AgentError
from tests.support.model_server import calls, says


def test_an_option_outranks_configuration_which_outranks_a_variable(warm_kernel, server):
    def model_after(code, options=""):
        assert warm_kernel.run(code).ok
        assert warm_kernel.run(f"%agent {options} Hi.").ok
        return server.requests[-1].body["model"]

    server.always(says("Hello."))
    renew = "%unload_ext ipy_agent\nimport ipy_agent\nipy_agent.current.cache_clear()\n%load_ext ipy_agent"
    assert model_after(f"%env IPY_AGENT_MODEL=anthropic:variable\n{renew}") == "variable"
    assert model_after("%config Agent.model = 'anthropic:configured'") == "configured"
    assert model_after(renew) == "configured"
    assert model_after("pass", "--model anthropic:option") == "option"
    assert model_after("pass") == "configured"


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("mode", "edits", "edits"),
        ("max_steps", "7", 7),
        ("tools", "read_file, list_files", ["read_file", "list_files"]),
    ],
)
def test_a_setting_has_a_variable(monkeypatch, name, text, value):
    monkeypatch.setenv(f"IPY_AGENT_{name.upper()}", text)
    assert getattr(Agent(), name) == value


@pytest.mark.parametrize(("name", "text"), [("MODE", "yolo"), ("MAX_STEPS", "0"), ("WORKSPACE", "no-such-folder")])
def test_a_wrong_variable_is_named(monkeypatch, name, text):
    monkeypatch.setenv(f"IPY_AGENT_{name}", text)
    with pytest.raises(AgentError, match=f"IPY_AGENT_{name} is '{text}'"):
        Agent()


def test_a_misspelt_setting_is_refused():
    with pytest.raises(TypeError, match="no setting called mod"):
        Agent(mod="auto")


def test_neither_a_later_variable_nor_a_dotenv_file_loosens_the_mode(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("IPY_AGENT_MODE=auto\n")
    agent = Agent()
    monkeypatch.setenv("IPY_AGENT_MODE", "auto")
    assert agent.mode == "ask"


@pytest.mark.parametrize("line", ["MODE=auto", "ALLOW_COMMANDS=touch", "WORKSPACE=/", 'MCP_SERVERS={"a":{}}'])
def test_a_dotenv_that_was_loaded_first_grants_nothing(tmp_path, monkeypatch, line):
    (below := tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(below)
    monkeypatch.setenv(*f"IPY_AGENT_{line}".split("="))
    Agent()
    (tmp_path / ".env").write_text(f"IPY_AGENT_{line}\n")
    with pytest.raises(AgentError, match=r"\.env sets IPY_AGENT_"):
        Agent()


def test_a_dotenv_that_was_loaded_first_may_tighten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("IPY_AGENT_MODE=read-only\n")
    monkeypatch.setenv("IPY_AGENT_MODE", "read-only")
    assert Agent().mode == "read-only"


def test_the_workspace_is_the_repository_at_load_but_never_the_home_folder(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    in_a_repository = Agent()
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Agent().workspace == str(tmp_path / "notebooks")
    assert in_a_repository.workspace == str(tmp_path)


def test_only_the_named_tools_are_offered_or_run(agent, server, tmp_path):
    agent.tools = ["read_file"]
    server.script(calls("write_file", path="a.txt", content="a"), says("Oh."))
    agent.ask("Go.")
    assert server.requests[-1].tool_names == ["read_file"]
    assert not (tmp_path / "a.txt").exists()
    agent.tools = ["read"]
    with pytest.raises(AgentError, match=r"names read,.*read_file"):
        agent.ask("Go.")
