"""Who sent a prompt or a command, and from where."""

from dataclasses import dataclass

from ipy_agent.core.events import Host
from ipy_agent.kernel.notebook.place import Place
from ipy_agent.session.options import Options


@dataclass(frozen=True)
class Caller:
    frontend: Host
    place: Place
    options: Options
