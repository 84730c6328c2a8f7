"""All that an agent keeps from one turn to the next, and how a turn gets its notebook and its executor from that."""

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from ipy_agent import providers
from ipy_agent.compaction import size_of
from ipy_agent.conversation import Conversation
from ipy_agent.conversation_log import Origin
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import ConversationChanged, Event, Frontend, Host, Notice
from ipy_agent.core.fileio import Lease, state_folder, temporary_lease
from ipy_agent.core.model import Model
from ipy_agent.data import KnownNames
from ipy_agent.kernel import compat, subprocesses
from ipy_agent.kernel.scratch import Scratch
from ipy_agent.kernel.shell import Shell, kernel_name
from ipy_agent.model_choice import OpenModel, connection_of, trusted_connection
from ipy_agent.model_requests import ContextWindow
from ipy_agent.notebook.base import FrontendInfo, KernelNotebook
from ipy_agent.notebook.frontends import connect
from ipy_agent.safety.paths import PathRules, resolve
from ipy_agent.safety.permissions import Policy
from ipy_agent.safety.redaction import (
    RESULT_LIMIT,
    SMALL_RESULT_LIMIT,
    LongResults,
    Redactor,
    learn_secrets,
    masked_text,
)
from ipy_agent.safety.sandbox import Sandbox
from ipy_agent.safety.saved_choices import allowed_folders
from ipy_agent.safety.secrets import Secrets
from ipy_agent.safety.shell_rules import CommandRules
from ipy_agent.settings import Options, Settings
from ipy_agent.tools.base import Context
from ipy_agent.tools.executor import Executor
from ipy_agent.tools.mcp_client import McpServers
from ipy_agent.tools.mcp_transports import learn_entry_secrets
from ipy_agent.undo.files.trash import Trash
from ipy_agent.undo.undo_redo import UndoHistory


@dataclass(frozen=True)
class Caller:
    """Who sent a prompt or a command: how to reach them, where they typed it, and their options for it."""

    frontend: Host
    info: FrontendInfo
    options: Options


@dataclass(frozen=True)
class SessionStatus:
    """What a front end shows in its header."""

    model: str
    models: list[str]
    context_used: float | None  # a share of the model's context window, if that is known
    cost: float | None
    undoable: str  # the id of the turn that /undo would take back, or ""
    problem: str  # why no turn can be taken, or ""


class Pairable(Protocol):
    """What `/pair` needs. `pair/pairing.py` is above the commands, since it uses the chat and its queue."""

    def start(self, caller: Caller) -> str: ...

    def stop(self) -> bool: ...


class Session:
    def __init__(self, settings: Settings, shell: Shell, secrets: Secrets, pairing: Callable[[], Pairable]) -> None:
        self.settings, self.shell, self.secrets, self.pairing = settings, shell, secrets, pairing
        self.end_outside_work: Callable[[], None] | None = None  # set while an outside agent's piece of work is open
        self.conversation = Conversation.new(settings)
        self.undo_history = UndoHistory(settings, shell)
        self.known_names = KnownNames(shell)
        self.always_allowed: set[str] = set()  # what the user has answered "always" to
        self.onlookers: dict[Frontend, Callable[[Event], None]] = {}  # front ends that also show the others' turns
        self.model, self.mcp = OpenModel(), McpServers(functools.partial(masked_text, secrets))
        self.context_windows: dict[str, ContextWindow] = {}  # by model
        self.python = sys.executable  # the one that commands use
        lease = temporary_lease()
        self.private_folder = resolve(lease.folder)
        self.long_results = LongResults(self.private_folder / "results")
        self._shown_notices: dict[str, str] = {}  # by topic
        self._busy = threading.Lock()
        weakref.finalize(self, _release, self.model, self.mcp, lease)

    @property
    def workspace(self) -> Path:
        return Path(self.settings.workspace)

    @property
    def busy(self) -> bool:
        return self._busy.locked()

    @contextmanager
    def exclusively(self, *, ends_outside_work: bool = True) -> Iterator[None]:
        """Refuses during a turn. Waiting could deadlock, since that turn may need the thread that we are on."""
        if not self._busy.acquire(blocking=False):
            raise AgentError("The agent is in the middle of a turn. Wait for it, or stop it, and try again.")
        try:
            if ends_outside_work and self.end_outside_work:
                self.end_outside_work()
            yield
        finally:
            self._busy.release()

    def notebook(self, caller: Caller) -> KernelNotebook:
        """A new connection to the kernel's own notebook, which holds until the conversation is replaced or undone."""
        return connect(self.shell, caller.frontend, caller.info, self.conversation.loose_cells)

    def executor(self, caller: Caller, *, small_model: bool = False) -> Executor:
        """An executor for one turn or one command, with the settings as they are now."""
        settings, conversation = self.settings, self.conversation
        rules = CommandRules(settings.allow_commands, settings.deny_commands, sandboxed=settings.sandbox != "off")
        policy = Policy(caller.options.mode or settings.mode, self.path_rules(), rules)
        notebook, scratch = self.notebook(caller), Scratch(self.shell)
        result_limit = SMALL_RESULT_LIMIT if small_model else RESULT_LIMIT
        context = Context(
            frontend=caller.frontend,
            shell=self.shell,
            scratch=scratch,
            notebook=notebook,
            mode=policy.mode,
            paths=policy.paths,
            redactor=Redactor(self.secrets, conversation.shares_values, result_limit, self.long_results),
            known_names=self.known_names,
            recorder=self.undo_history.recorder(caller.frontend, notebook, scratch),
            trash=Trash(state_folder() / "trash"),
            python=self.python,
            environment=functools.partial(
                subprocesses.for_commands, self.python, self.private_folder / "bin", providers.KEY_VARIABLES
            ),
            sandbox=self.sandbox(),
            check_command=settings.check_command,
            seen_files=conversation.seen_files,
            seen_cells=conversation.seen_cells,
            todos=conversation.todos,
            small_model=small_model,
        )
        return Executor(context, policy, self.always_allowed)

    def path_rules(self) -> PathRules:
        return PathRules(self.workspace, readable=[self.long_results.folder, *allowed_folders(self.workspace)])

    def sandbox(self) -> Sandbox:
        return Sandbox(self.settings.sandbox, self.workspace, self.private_folder)

    def open_model(self, caller: Caller) -> Model:
        name = caller.options.model or self.settings.model
        if compat.in_colab():
            providers.read_colab_secrets(name, connection_of(self.settings), caller.frontend)
            self.secrets.learn(providers.known_keys(connection_of(self.settings)))
        return self.model.get(name, trusted_connection(name, self.settings, caller.frontend))

    def disconnect(self) -> None:
        """End the MCP servers and the connection to the model. The next turn starts them again."""
        self.mcp.close()
        self.model.close()

    def learn_secrets(self) -> None:
        self.secrets.learn(providers.known_keys(connection_of(self.settings)))
        for entry in self.settings.mcp_servers.values():
            learn_entry_secrets(self.secrets, entry)
        learn_secrets(self.secrets, self.shell, self.workspace)

    def mask(self, text: str) -> str:
        return masked_text(self.secrets, text)

    def apply_sharing(self, frontend: Frontend) -> None:
        """Follow the `share` setting. Going to `schema` starts a new conversation, since the old one holds values."""
        old, shares_values = self.conversation, self.settings.share == "samples"
        if old.shares_values and not shares_values:
            self.conversation = replace(Conversation.new(self.settings), usage=old.usage, known_cost=old.known_cost)
            if old.history.messages:
                frontend.show(ConversationChanged())
                frontend.show(Notice("The conversation so far may hold values, so a new one starts here."))
        self.conversation.shares_values = shares_values

    def notify_once(self, frontend: Frontend, topic: str, notice: Notice) -> None:
        """Show `notice`, unless it is empty or is the last one that the user saw on this topic."""
        if notice.text and self._shown_notices.get(topic) != notice.text:
            frontend.show(notice)
        self._shown_notices[topic] = notice.text

    def origin(self, notebook: KernelNotebook) -> Origin:
        """Where a turn is taken, for the conversation's log."""
        file, kernel = str(min(notebook.own_files, default="")), kernel_name(self.shell)
        return Origin(self.settings.workspace, file, notebook.anchor, kernel, self.conversation.shares_values)

    def undo(self, caller: Caller, turns: int, *, redo: bool = False) -> str:
        """Undo or redo this many turns, and return the report."""
        report = self.undo_history.move(self.notebook(caller), caller.frontend, turns, redo=redo)
        caller.frontend.show(ConversationChanged())
        return report

    def status(self) -> SessionStatus:
        connection, conversation = connection_of(self.settings), self.conversation
        model, models, problem = "", [], ""
        try:
            models = providers.usable_models(connection, at_a_glance=True)
            model = providers.resolve_model(self.settings.model, connection)
            providers.require_usable(model, connection)
        except AgentError as error:
            problem = str(error)
        window = self.context_windows.get(model)
        room = window.characters if window else None
        used = min(size_of(conversation.history.messages) / room, 1.0) if room else None
        undoable = "".join(entry.turn for entry in self.undo_history.journal.done[-1:])
        return SessionStatus(model, models, used, conversation.usage.cost, undoable, problem)


def _release(model: OpenModel, mcp: McpServers, lease: Lease) -> None:
    mcp.close()
    model.close()
    lease.end()
