"""What the tools work with during one turn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ipy_agent.core.events import Host, Todo
from ipy_agent.core.tool import Output
from ipy_agent.data import EVERYTHING, KnownNames, Sharing
from ipy_agent.kernel.notebook.desk import Desk
from ipy_agent.kernel.scratch import Scratch
from ipy_agent.kernel.shell import Shell
from ipy_agent.safety.paths import PathRules
from ipy_agent.safety.sandbox import Sandbox
from ipy_agent.tools.ledger import Ledger
from ipy_agent.tools.recording import Recorder
from ipy_agent.undo.trash import Trash


@dataclass(frozen=True)
class Context:
    frontend: Host
    shell: Shell
    scratch: Scratch
    paths: PathRules
    ledger: Ledger
    trash: Trash
    environment: Callable[[], dict[str, str]]
    python: str  # the one that commands use
    sandbox: Sandbox
    recorder: Recorder
    learn_secrets: Callable[[str, Mapping[str, object]], None]
    check_command: str
    result_limit: int
    desk: Desk
    cells_seen: dict[tuple[tuple[Path, ...], str], str]  # each cell's source when the model last saw all of it
    mode: str
    values: bool  # whether data values may reach the model
    known_names: KnownNames
    mask: Callable[[str], str]  # for use before text is cut, which could leave half a secret
    todos: list[Todo]
    delegate: Callable[[str], Output]

    def sharing(self) -> Sharing:
        """What the model may be told of the variables as they are now. Call it on the main thread."""
        return EVERYTHING if self.values else self.known_names.sharing()

    @property
    def room(self) -> int:
        """How much of a result may be content, with the rest left for notes."""
        return self.result_limit - 400
