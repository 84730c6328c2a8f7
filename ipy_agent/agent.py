"""The public Agent: its settings, and a session that is made on first use so that loading stays light."""

from __future__ import annotations

import functools
import random
import sys
from typing import TYPE_CHECKING, Any

from ipy_agent.core import log_filter
from ipy_agent.kernel.shell import find_shell, in_kernel
from ipy_agent.settings import Settings

if TYPE_CHECKING:
    from ipy_agent.core.events import Turn
    from ipy_agent.core.messages import Message
    from ipy_agent.kernel.shell import Shell
    from ipy_agent.safety.secrets import Secrets
    from ipy_agent.session import Session
    from ipy_agent.ui.view import View


class Agent(Settings):
    """A conversation with a model that works in this kernel. Keyword arguments are settings."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(find_shell(), **settings)

    def ask(
        self, prompt: str, *, model: str | None = None, mode: str | None = None, max_steps: int | None = None
    ) -> Turn:
        """Take one turn, shown as it happens. The keywords apply to this turn only. Raises AgentError."""
        from ipy_agent.core import interrupts
        from ipy_agent.notebook.frontends import frontend_of_request
        from ipy_agent.session import Caller
        from ipy_agent.settings import Options
        from ipy_agent.turn import take_turn

        caller = Caller(view_for(self.parent), frontend_of_request(self.parent), Options(model, mode, max_steps))
        with interrupts.held(), log_filter.our_work():
            return take_turn(session_of(self), prompt, session_of(self).relayed(caller))

    def panel(self) -> None:
        """Show the chat panel, which shares this agent's conversation."""
        from ipy_agent.ui.panel import show_panel

        with log_filter.our_work():
            show_panel(self)

    @property
    def history(self) -> list[Message]:
        """The conversation so far: prompts, replies and tool results."""
        return list(session_of(self).conversation.history.messages)

    @functools.cached_property
    def _session(self) -> Session:
        from ipy_agent.session import Session

        return Session(self, self.parent, self.panel, self._secrets)

    @functools.cached_property
    def _secrets(self) -> Secrets:
        from ipy_agent.safety.secrets import Secrets

        return Secrets()


@functools.cache
def current() -> Agent:
    """The kernel's own agent: the one behind %%agent."""
    return Agent()


def session_of(agent: Agent) -> Session:
    return agent._session


def learn_secrets(result: Any) -> None:
    """After each cell, since a password may be deleted before the first turn and live on in another string."""
    secrets = current()._secrets
    if result is not None and result.info is not None:
        secrets.learn_cell(result.info.raw_cell)
    secrets.learn_kernel(find_shell().user_ns)


def release(agent: Agent) -> None:
    """Let go of threads and processes. The conversation stays, and the next turn opens what it needs."""
    if panel := sys.modules.get("ipy_agent.ui.panel"):
        panel.close_panel(agent)
    if "_session" in vars(agent):
        session_of(agent).mcp.close()
        session_of(agent).model.close()


def view_for(shell: Shell, *, runs_tasks: bool = False) -> View:
    if in_kernel(shell):
        from ipy_agent.ui.notebook_view import NotebookView

        return NotebookView(shell, runs_tasks=runs_tasks)
    users_stream = random.getstate()  # Importing rich draws a random number.
    from ipy_agent.ui.terminal_view import TerminalView

    random.setstate(users_stream)
    return TerminalView()
