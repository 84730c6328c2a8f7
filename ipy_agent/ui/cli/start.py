"""An agent for this process, with the user's own configuration."""

import os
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
from ipy_agent.ui.cli.project import active_python


@contextmanager
def started(options: Options) -> Iterator[tuple[Agent, list[str]]]:
    """The agent, and the project's folders that the agent's Python code may import from."""
    if "IPY_AGENT_VERIFYING" in os.environ:
        raise AgentError("A notebook that is being verified must run without a model. Tag this cell `skip-execution`.")
    os.environ.setdefault("MPLBACKEND", "Agg")  # plt.show() must not wait for a window.
    ours = list(sys.path)
    with warnings.catch_warnings(action="ignore"):
        shell = find_shell()
    # IPython puts an active environment's packages first, where they would replace those that we need.
    imports = ["", *(folder for folder in sys.path if folder not in ours)]
    sys.path[:] = ours
    if os.environ.get("NO_COLOR") or not os.isatty(2):
        shell.colors = "nocolor"
    # An administrator's defaults first, so that the user's outrank them.
    folders = [*reversed(SYSTEM_CONFIG_DIRS), *reversed(ENV_CONFIG_DIRS), f"{get_ipython_dir()}/profile_default"]
    files = [file for folder in folders if (file := Path(folder, "ipython_config.py")).is_file()]
    for file in files:
        shell.config.merge(Config(Agent=_configured(file)))
    try:
        agent = current()
    except TraitError as error:
        raise AgentError(f"{' or '.join(map(str, files))} holds a wrong setting. {error}") from None
    for name, value in vars(options).items():
        if value is not None:
            setattr(agent, name, value)  # As settings, so that /mode and /model can change them.
    agent.session.python = active_python(Path(agent.workspace))
    try:
        with log_filter.our_work():
            yield agent, imports
    finally:
        agent.close()


def _configured(file: Path) -> Config:
    """By name, so that no search for it can run a file in the current folder."""
    try:
        section: Config = PyFileConfigLoader(file.name, path=str(file.parent)).load_config().Agent
    except Exception as error:
        # To go on without it would drop its limits, such as deny_commands.
        raise AgentError(f"{file} failed ({type(error).__name__}: {error}). Mend it, and try again.") from None
    return section
