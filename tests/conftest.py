import os
import sys
from pathlib import Path

import pytest

from tests.support.addresses import refusing_url

SHARED_DATA = Path(__file__).parents[1].parent / "shared" / "data"
FOREIGN_PREFIXES = ("IPY_AGENT_", "ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_API_", "GROQ_", "OLLAMA_")


def pytest_configure():
    """Fixtures that outlive a test start before `private_home`. They must not find the developer's Ollama either."""
    os.environ["IPY_AGENT_OLLAMA_URL"] = refusing_url()


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test sees the developer's keys or settings. Caches are left alone: the model lives there."""
    home = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(FOREIGN_PREFIXES)]:
        monkeypatch.delenv(name)
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "IPYTHONDIR", "JUPYTER_CONFIG_DIR"):
        monkeypatch.setenv(name, str(home / name.lower()))
    monkeypatch.setenv("IPY_AGENT_OLLAMA_URL", refusing_url())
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

    for name, value in server.env().items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    made = ipy_agent.Agent(mode="auto", workspace=tmp_path)
    namespace = made.parent.user_ns  # One shell serves the whole process.
    before = dict(namespace)
    del made.parent.history_manager.input_hist_raw[1:]  # The code of earlier tests would vouch for labels, or not.
    yield made
    made.close()
    namespace.clear()
    namespace.update(before)


@pytest.fixture
def use(agent, server):
    """Have the model make one call, and return the result as the model receives it."""
    from tests.support.model_server import calls, says

    def call(name, /, **arguments):
        server.script(calls(name, **arguments), says("Done."))
        agent.ask("Go on.")
        return server.requests[-1].results[-1]

    return call


@pytest.fixture
def kernel(server, tmp_path):
    """A real kernel in `tmp_path`, with the extension loaded and the default settings, that talks to `server`."""
    from tests.support.kernel import Kernel

    with Kernel(tmp_path, server.env()) as running:
        loaded = running.run("%load_ext ipy_agent")
        assert loaded.ok, loaded.error
        yield running


@pytest.fixture(scope="session")
def _lasting_kernel(tmp_path_factory):
    from tests.support.kernel import Kernel

    folder = tmp_path_factory.mktemp("kernel")
    with Kernel(folder, {"IPYTHONDIR": str(folder / "ipython")}) as running:
        yield running


@pytest.fixture
def warm_kernel(_lasting_kernel, server, tmp_path):
    """Like `kernel` and seconds quicker: the process is shared, while its agent, names and variables are new."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"} | server.env()
    renewed = _lasting_kernel.run(
        f"""
import os, ipy_agent
get_ipython().extension_manager.unload_extension("ipy_agent")
get_ipython().config.pop("Agent", None)
ipy_agent.current.cache_clear()
os.environ.clear()
os.environ.update({variables!r})
os.chdir({str(tmp_path)!r})
%reset -f
%load_ext ipy_agent
"""
    )
    assert renewed.ok, renewed.error
    return _lasting_kernel


@pytest.fixture
def watched_cells(agent):
    """The hooks that `%load_ext` adds, for the shell of `agent`."""
    from ipy_agent.ui import magic

    shell = agent.parent
    shell.history_manager.input_hist_raw[:] = [""] * shell.execution_count  # Each run stands at its count.
    magic.cell_history.start(shell)
    shell.events.register("post_run_cell", magic.user_modules.notice_imports)
    yield
    shell.events.unregister("post_run_cell", magic.user_modules.notice_imports)
    magic.cell_history.stop(shell)
    magic.cell_history.__init__()


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module that this process can import, and forgets it afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    packages = set()

    def write(name, source):
        packages.add(name.partition("/")[0])
        (file := tmp_path / f"{name}.py").parent.mkdir(exist_ok=True)
        file.write_text(source)
        return file

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]
