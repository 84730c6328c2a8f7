"""All that an agent keeps from one turn to the next."""

import functools
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ipy_agent.core.errors import AgentError
from ipy_agent.kernel.notebook.desk import Desk
from ipy_agent.kernel.notebook.live import OnChange
from ipy_agent.kernel.shell import Shell
from ipy_agent.safety.outbound import Outbound
from ipy_agent.safety.paths import PathRules, resolve
from ipy_agent.session.caller import Caller
from ipy_agent.session.conversation import Conversation
from ipy_agent.session.models import OpenModel
from ipy_agent.session.settings import Settings


class Session:
    def __init__(self, settings: Settings, shell: Shell) -> None:
        self.settings = settings
        self.shell = shell
        self.model = OpenModel()
        self.private_folder = resolve(tempfile.mkdtemp(prefix="ipy-agent-"))
        self.outbound = Outbound(functools.partial(_made, self.private_folder / "results"))
        self.conversation = Conversation(self.outbound)
        self.always: set[str] = set()
        self.destination = ""  # where the user was last told that their data goes
        self.limits = ""  # what they were last told that their front end cannot do
        self._busy = threading.Lock()
        weakref.finalize(self, _release, self.model, self.private_folder)

    def path_rules(self) -> PathRules:
        return PathRules(Path(self.settings.workspace), readable=[self.private_folder / "results"])

    def desk(self, caller: Caller, on_change: OnChange = lambda *_: None) -> Desk:
        return Desk(self.shell, caller.frontend, caller.place, self.conversation.loose_cells, on_change)

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        # Waiting could deadlock: the running turn may need the thread that we are on.
        if not self._busy.acquire(blocking=False):
            raise AgentError("The agent is in the middle of a turn. Wait for it, or stop it, and try again.")
        try:
            yield
        finally:
            self._busy.release()


def _made(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _release(model: OpenModel, private_folder: Path) -> None:
    model.close()
    shutil.rmtree(private_folder, ignore_errors=True)
