"""An agent for this process, with the user's own configuration."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from IPython.paths import get_ipython_dir
from traitlets import TraitError
from traitlets.config.loader import Config, PyFileConfigLoader

from ipy_agent.core.errors import AgentError
from ipy_agent.kernel.shell import find_shell
from ipy_agent.session.options import Options
from ipy_agent.session.session import Session
from ipy_agent.ui.agent import current, release, session_of
from ipy_agent.ui.cli.project import active_python


@contextmanager
def started(options: Options) -> Iterator[tuple[Session, list[str]]]:
    """The session, and the project's folders that the agent's Python code may import from."""
    os.environ.setdefault("MPLBACKEND", "Agg")  # plt.show() must not wait for a window.
    ours = list(sys.path)
    with warnings.catch_warnings(action="ignore"):
        shell = find_shell()
    # IPython puts an active environment's packages first, where they would replace those that we need.
    imports = ["", *(folder for folder in sys.path if folder not in ours)]
    sys.path[:] = ours
    if os.environ.get("NO_COLOR") or not os.isatty(2):
        shell.colors = "nocolor"
    file = Path(get_ipython_dir(), "profile_default", "ipython_config.py")
    shell.config.merge(Config(Agent=_configured(file)))
    try:
        agent = current()
    except TraitError as error:
        raise AgentError(f"{file} holds a wrong setting. {error}") from None
    for name, value in vars(options).items():
        if value is not None:
            setattr(agent, name, value)  # As settings, so that /mode and /model can change them.
    session = session_of(agent)
    session.python = active_python(Path(agent.workspace))
    session.show_panel = _no_panel
    try:
        yield session, imports
    finally:
        release(agent)


def _configured(file: Path) -> Config:
    """Only the profile's file: IPython's own search would also run one in the current folder."""
    if not file.is_file():
        return Config()
    try:
        section: Config = PyFileConfigLoader(file.name, path=str(file.parent)).load_config().Agent
    except Exception as error:
        # To go on without it would drop its limits, such as deny_commands.
        raise AgentError(f"{file} failed ({type(error).__name__}: {error}). Mend it, and try again.") from None
    return section


def _no_panel() -> None:
    raise AgentError("The panel needs a notebook. Here, `ipy-agent` alone opens a chat.")
