"""The public `Agent`, through which every front end sends what the user typed.

`%load_ext` imports this file, so everything heavy is imported on first use.
"""

from __future__ import annotations

import functools
import random
import threading
from typing import TYPE_CHECKING, Any

from ipy_agent.core import log_filter
from ipy_agent.core.errors import AgentError
from ipy_agent.kernel.shell import find_shell, in_kernel
from ipy_agent.settings import Options, Settings

if TYPE_CHECKING:
    from ipy_agent.core.events import Host, Turn
    from ipy_agent.core.messages import Message
    from ipy_agent.kernel.shell import Shell
    from ipy_agent.message_queue import MessageQueue
    from ipy_agent.pair.pairing import Pairing
    from ipy_agent.safety.secrets import Secrets
    from ipy_agent.session import Session
    from ipy_agent.ui.panel import Panel
    from ipy_agent.ui.view import View


class Agent(Settings):
    """A conversation with a model that works in this kernel. Keyword arguments are settings."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(find_shell(), **settings)
        self._panel: Panel | None = None
        self._opening = threading.Lock()

    def ask(
        self, prompt: str, *, model: str | None = None, mode: str | None = None, max_steps: int | None = None
    ) -> Turn:
        """Take one turn, or run one /command, shown as it happens. The keywords apply to this turn only.

        Raises AgentError.
        """
        with default_view(self.parent) as view:
            return self.submit(prompt, view, Options(model, mode, max_steps))

    def submit(self, text: str, frontend: Host, options: Options) -> Turn:
        """Run a prompt or a /command on this thread, and show it in `frontend`. `queue` does so on another thread."""
        from ipy_agent.core.events import Turn
        from ipy_agent.notebook.frontends import frontend_of_request
        from ipy_agent.session import Caller
        from ipy_agent.submit import submit

        if text.strip() == "/panel":
            self.panel()
            return Turn()
        return submit(self.session, text, Caller(frontend, frontend_of_request(self.parent), options))

    def panel(self) -> None:
        """Show the chat panel, which shares this agent's conversation. There is one, however often it is shown."""
        if not in_kernel(self.parent):
            raise AgentError("The panel needs a notebook. In a terminal, use %agent, or run `ipy-agent` for a chat.")
        with log_filter.our_work():
            self.chat().display()

    def chat(self) -> Panel:
        """The panel, whether or not a cell shows it. The page's Agent button asks for it from another thread."""
        from ipy_agent.ui.panel import Panel

        with self._opening:
            is_default = bool(current.cache_info().currsize) and self is current()
            self._panel = self._panel or Panel(self.session, self.queue, is_default=is_default)
            return self._panel

    @property
    def history(self) -> list[Message]:
        """The conversation so far: prompts, replies and tool results."""
        return list(self.session.conversation.history.messages)

    def close(self) -> None:
        """End this agent's threads and processes. The conversation stays, and the next turn starts what it needs."""
        if pairing := vars(self).pop("pairing", None):
            pairing.stop()
        if queue := vars(self).pop("queue", None):
            queue.close()
        if self._panel:
            self._panel.close()
        self._panel = None
        if "session" in vars(self):
            self.session.disconnect()

    @functools.cached_property
    def session(self) -> Session:
        """All that lasts from one turn to the next."""
        from ipy_agent.session import Session

        # Two threads may get here at once, and must get the same one.
        made = Session(self, self.parent, self.secrets, lambda: self.pairing)
        session: Session = vars(self).setdefault("session", made)
        return session

    @functools.cached_property
    def queue(self) -> MessageQueue:
        """Runs messages in order on a thread of its own, so that a turn needs no cell and leaves the kernel free."""
        from ipy_agent.message_queue import MessageQueue

        return MessageQueue(self.session)

    @functools.cached_property
    def pairing(self) -> Pairing:
        """Lets an outside agent call our tools, once `/pair` has started it."""
        from ipy_agent.pair.pairing import Pairing

        return Pairing(self.session, self.queue, self.chat())

    @functools.cached_property
    def secrets(self) -> Secrets:
        """The values to mask. They are collected from the first cell on, before there is a session."""
        from ipy_agent.safety.secrets import Secrets

        return Secrets()


@functools.cache
def current() -> Agent:
    """The kernel's own agent: the one behind %%agent."""
    return Agent()


def default_view(shell: Shell, *, runs_tasks: bool = False) -> View:
    """A view that draws in the running cell's output or, outside a kernel, in the terminal."""
    if in_kernel(shell):
        from ipy_agent.notebook.frontends import frontend_of_request
        from ipy_agent.ui.cell_output import CellOutputView
        from ipy_agent.ui.live_prompt import LivePromptView
        from ipy_agent.ui.vscode.view import VSCodeView

        if (info := frontend_of_request(shell)).has_page_link:
            return LivePromptView(shell, info, runs_tasks=runs_tasks)
        if info.kind == "live VS Code":
            return VSCodeView(shell, info, runs_tasks=runs_tasks)
        return CellOutputView(shell, runs_tasks=runs_tasks)
    random_state = random.getstate()  # Importing rich draws a random number, which would shift the user's sequence.
    from ipy_agent.ui.terminal import TerminalView

    random.setstate(random_state)
    return TerminalView()
