"""All that an agent keeps from one turn to the next."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ipy_agent import providers
from ipy_agent.compaction import size_of
from ipy_agent.conversation import Conversation
from ipy_agent.conversation_log import Log, Origin
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import ConversationChanged, Frontend, Host, Notice
from ipy_agent.core.fileio import Lease, temporary_lease
from ipy_agent.core.model import Model
from ipy_agent.data import KnownNames
from ipy_agent.kernel.shell import Shell, kernel_name
from ipy_agent.loop import History
from ipy_agent.model_choice import OpenModel, connection_of, trusted_connection
from ipy_agent.model_requests import Window
from ipy_agent.notebook.frontends import FrontendInfo, Notebooks
from ipy_agent.notebook.jupyterlab import OnChange
from ipy_agent.relay import Onlooker, Relay
from ipy_agent.safety.paths import PathRules, resolve
from ipy_agent.safety.permissions import Gate
from ipy_agent.safety.redaction import Outbound
from ipy_agent.safety.sandbox import Sandbox
from ipy_agent.safety.saved_choices import allowed_folders
from ipy_agent.safety.secrets import Secrets
from ipy_agent.safety.shell_rules import CommandRules
from ipy_agent.settings import Options, Settings
from ipy_agent.tools.mcp_client import McpServers
from ipy_agent.undo.manager import Undoing


@dataclass(frozen=True)
class Caller:
    frontend: Host
    place: FrontendInfo
    options: Options


@dataclass(frozen=True)
class Status:
    model: str
    models: list[str]
    context_used: float | None  # a share of the model's window, if that is known
    cost: float | None
    can_undo: bool
    problem: str  # why no turn can be taken, or ""


class Session:
    def __init__(self, settings: Settings, shell: Shell, show_panel: Callable[[], None], secrets: Secrets) -> None:
        self.show_panel = show_panel
        self.settings = settings
        self.shell = shell
        self.model = OpenModel()
        self._lease = temporary_lease()
        self.private_folder = resolve(self._lease.folder)
        self.results_folder = self.private_folder / "results"  # The model may read it.
        self.outbound = Outbound(self.results_folder, secrets)
        self.known_names = KnownNames(shell)
        self.conversation = self.new_conversation()
        self.undoing = Undoing(settings, shell)
        self.always: set[str] = set()
        self.onlookers: list[Onlooker] = []
        self.mcp = McpServers()
        self.python = sys.executable  # the one that commands use
        self.said: dict[str, str] = {}  # what the user was last told, by topic
        self.windows: dict[str, Window] = {}  # by model
        self._busy = threading.Lock()
        weakref.finalize(self, _release, self.model, self.mcp, self._lease)

    @property
    def busy(self) -> bool:
        return self._busy.locked()

    def new_conversation(self) -> Conversation:
        self.outbound.values = self.settings.share == "samples"
        history, log = History(self.outbound), Log()
        history.on_change, log.enabled = log.write, self.settings.log_conversations
        return Conversation(history, log, self.outbound.values)

    def align_sharing(self, frontend: Frontend) -> None:
        """Values cannot be taken out of a conversation, since the model repeats them in its own words."""
        old, values = self.conversation, self.settings.share == "samples"
        if old.values and not values:
            self.conversation = replace(self.new_conversation(), usage=old.usage, priced=old.priced)
            if old.history.messages:
                frontend.show(ConversationChanged())
                frontend.show(Notice("The conversation so far may hold values, so a new one starts here."))
        self.outbound.values = self.conversation.values = values

    def origin(self, notebooks: Notebooks) -> Origin:
        notebook = str(min(notebooks.own_files, default=""))
        return Origin(
            self.settings.workspace, notebook, notebooks.anchor, kernel_name(self.shell), self.outbound.values
        )

    def relayed(self, caller: Caller) -> Caller:
        """Every prompt and command starts here."""
        self.outbound.secrets.learn(providers.known_keys(connection_of(self.settings)))
        self.learn_secrets()
        relay = Relay(caller.frontend, self.onlookers, self.outbound.text, self.outbound.question)
        if not self.busy:
            self.align_sharing(relay)
        return replace(caller, frontend=relay)

    def open_model(self, caller: Caller) -> Model:
        name = caller.options.model or self.settings.model
        return self.model.get(name, trusted_connection(name, self.settings, caller.frontend))

    def learn_secrets(self, mentions: str = "", scratch: Mapping[str, object] | None = None) -> None:
        """`mentions` is text that may name secret files, and `scratch` holds what run_python has bound."""
        secrets = self.outbound.secrets
        secrets.learn_cells(list(self.shell.history_manager.input_hist_raw))
        secrets.learn_kernel(self.shell.user_ns)
        secrets.learn_kernel(scratch or {})
        secrets.learn_files(Path(self.settings.workspace), mentions)

    def gate(self, mode: str, frontend: Frontend) -> Gate:
        settings = self.settings
        rules = CommandRules(settings.allow_commands, settings.deny_commands, sandboxed=settings.sandbox != "off")
        return Gate(mode, self.path_rules(), self.always, frontend, rules)

    def sandbox(self) -> Sandbox:
        return Sandbox(self.settings.sandbox, Path(self.settings.workspace), self.private_folder)

    def rewind(self, caller: Caller, turns: int, *, back: bool = True) -> str:
        """Undo or redo, and return the report."""
        report = self.undoing.go(self.notebooks(caller), caller.frontend, turns, back=back)
        caller.frontend.show(ConversationChanged())
        return report

    def status(self) -> Status:
        connection, conversation = connection_of(self.settings), self.conversation
        model, models, problem = "", [], ""
        try:
            models = providers.usable_models(connection, ask_servers=False)
            model = providers.resolve_model(self.settings.model, connection)
            providers.require_usable(model, connection)
        except AgentError as error:
            problem = str(error)
        window = self.windows.get(model)
        room = window.characters if window else None
        used = min(size_of(conversation.history.messages) / room, 1.0) if room else None
        return Status(model, models, used, conversation.usage.cost, bool(self.undoing.journal.done), problem)

    def path_rules(self) -> PathRules:
        workspace = Path(self.settings.workspace)
        return PathRules(workspace, readable=[self.results_folder, *allowed_folders(workspace)])

    def notebooks(self, caller: Caller, on_change: OnChange = lambda *_: None) -> Notebooks:
        return Notebooks(self.shell, caller.frontend, caller.place, self.conversation.loose_cells, on_change)

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        # Waiting could deadlock: the running turn may need the thread that we are on.
        if not self._busy.acquire(blocking=False):
            raise AgentError("The agent is in the middle of a turn. Wait for it, or stop it, and try again.")
        try:
            yield
        finally:
            self._busy.release()


def _release(model: OpenModel, mcp: McpServers, lease: Lease) -> None:
    mcp.close()
    model.close()
    lease.end()


# The state of a session at a glance, for a header.


# Who sent a prompt or a command, and from where.
