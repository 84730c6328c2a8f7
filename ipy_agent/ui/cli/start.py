"""Starting the program's agent: reading the user's configuration, and finding the project's Python."""

import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from IPython.core.application import ENV_CONFIG_DIRS, SYSTEM_CONFIG_DIRS
from IPython.paths import get_ipython_dir
from traitlets import TraitError
from traitlets.config.loader import Config, PyFileConfigLoader

from ipy_agent.agent import Agent, current
from ipy_agent.core import log_filter
from ipy_agent.core.errors import AgentError
from ipy_agent.kernel.shell import find_shell
from ipy_agent.settings import Options

_TOOL_INSTALL_FILES = ("uv-receipt.toml", "pipx_metadata.json")  # in an environment made by `uv tool` or pipx


@contextmanager
def running_agent(options: Options) -> Iterator[tuple[Agent, list[str]]]:
    """Yields the agent and the project's folders that its Python code may import from. Closes the agent afterwards."""
    if "IPY_AGENT_VERIFYING" in os.environ:
        raise AgentError("A notebook that is being verified must run without a model. Tag this cell `skip-execution`.")
    os.environ.setdefault("MPLBACKEND", "Agg")  # plt.show() must not wait for a window.
    own_path = list(sys.path)
    with warnings.catch_warnings(action="ignore"):
        shell = find_shell()
    # IPython puts an active virtual environment first in sys.path, where its packages would replace our own.
    import_folders = ["", *(folder for folder in sys.path if folder not in own_path)]
    sys.path[:] = own_path
    if os.environ.get("NO_COLOR") or not os.isatty(2):
        shell.colors = "nocolor"
    # A later file overrides an earlier one, so the user's comes after the administrator's.
    folders = [*reversed(SYSTEM_CONFIG_DIRS), *reversed(ENV_CONFIG_DIRS), f"{get_ipython_dir()}/profile_default"]
    files = [file for folder in folders if (file := Path(folder, "ipython_config.py")).is_file()]
    for file in files:
        shell.config.merge(Config(Agent=_agent_section(file)))
    try:
        agent = current()
    except TraitError as error:
        raise AgentError(f"{' or '.join(map(str, files))} holds a wrong setting. {error}") from None
    for name, value in vars(options).items():
        if value is not None:
            setattr(agent, name, value)  # The options become settings, so that /mode and /model can change them.
    agent.session.python = project_python(Path(agent.workspace))
    try:
        with log_filter.our_work():
            yield agent, import_folders
    finally:
        agent.close()


def _agent_section(file: Path) -> Config:
    """Run exactly this configuration file. IPython's own search could also run one in the current folder."""
    try:
        section: Config = PyFileConfigLoader(file.name, path=str(file.parent)).load_config().Agent
    except Exception as error:
        # Going on without the file would drop the limits that it sets, such as deny_commands.
        raise AgentError(f"{file} failed ({type(error).__name__}: {error}). Mend it, and try again.") from None
    return section


def project_python(workspace: Path) -> str:
    """The Python that has the project's packages. It is not our own when this program is installed as a global tool."""
    ours = Path(sys.prefix)
    if python := _python_in(os.environ.get("VIRTUAL_ENV")):
        return python
    if ours.resolve().parent in (workspace, Path.cwd()):  # started as `.venv/bin/ipy-agent`, with nothing activated
        return sys.executable
    if python := _python_in(os.environ.get("CONDA_PREFIX")):
        return python
    # A tool installer's environment lacks the project's packages. uvx keeps it in archive-v*, and first on PATH.
    is_tool = ours.parent.name.startswith("archive-v") or any((ours / name).exists() for name in _TOOL_INSTALL_FILES)
    for folder in map(Path, os.get_exec_path()):
        if not folder.is_absolute() or (is_tool and folder.resolve().parent == ours.resolve()):
            continue
        if python := shutil.which("python", path=folder) or shutil.which("python3", path=folder):
            return python
    return sys.executable


def _python_in(prefix: str | None) -> str | None:
    return shutil.which(str(Path(prefix, "bin", "python").absolute())) if prefix else None
