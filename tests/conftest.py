import os
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
FOREIGN_PREFIXES = ("IPY_AGENT_", "ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_API_", "GROQ_")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test sees the developer's keys or settings. Caches are left alone: the model lives there."""
    home = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(FOREIGN_PREFIXES)]:
        monkeypatch.delenv(name)
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "IPYTHONDIR", "JUPYTER_CONFIG_DIR"):
        monkeypatch.setenv(name, str(home / name.lower()))
    return home


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the outside test data is not beside this checkout")
    return SHARED_DATA


@pytest.fixture
def server():
    from tests.support.model_server import ModelServer

    with ModelServer() as running:
        yield running
        assert not running.refusals


@pytest.fixture
def agent(server, tmp_path, monkeypatch):
    """An Agent in this process, in mode auto, that works in `tmp_path` and talks to `server`."""
    import ipy_agent
    from ipy_agent.ui.agent import release

    for name, value in server.env().items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    made = ipy_agent.Agent(mode="auto", workspace=tmp_path)
    namespace = made.parent.user_ns  # One shell serves the whole process.
    before = dict(namespace)
    yield made
    release(made)
    namespace.clear()
    namespace.update(before)


@pytest.fixture
def kernel(server, tmp_path):
    """A real kernel in `tmp_path`, with the extension loaded and the default settings, that talks to `server`."""
    from tests.support.kernel import Kernel

    with Kernel(tmp_path, server.env()) as running:
        loaded = running.run("%load_ext ipy_agent")
        assert loaded.ok, loaded.error
        yield running
