"""`ipy-agent "task"`: the answer on stdout, and all else on stderr."""

import os
import select
import sys
from collections.abc import Sequence
from typing import TextIO

from ipy_agent.agent import Agent
from ipy_agent.core import events
from ipy_agent.core.errors import AgentError
from ipy_agent.core.text import size, visible
from ipy_agent.session import Session
from ipy_agent.settings import Options
from ipy_agent.slash_commands import command_in
from ipy_agent.tools.text_files import encoding_of
from ipy_agent.ui.cli.view import ProgramView, console

MAX_PIPED_BYTES = 100_000_000
_PATIENCE_SECONDS = 3
_INSTEAD = {"mode": "--mode", "model": "--model", "share": "IPY_AGENT_SHARE"}


def do_task(agent: Agent, imports: Sequence[str], task: str | None, answer: TextIO) -> None:
    on_one_screen = answer.isatty() and os.path.sameopenfile(answer.fileno(), 2)
    view = ProgramView(console(stderr=True), imports) if on_one_screen else _AnswerApart(imports, answer)
    piped = b"" if os.isatty(0) or command_in(task or "") else _piped_input(view)
    if task is None:
        task = piped.decode(encoding_of(piped), "replace").removeprefix("\ufeff").replace("\r\n", "\n")
    elif piped.strip() and task.strip():
        task += f'\n\nThe input piped to you: @"{_kept(agent.session, piped)}"'
    if not task.strip():
        raise AgentError('There is no task. Give one, as in ipy-agent "Explain this project", or see --help.')
    _refuse_what_would_not_last(task)
    agent.session.undo_history.offers_undo = False
    agent.submit(task, view, Options())


def _refuse_what_would_not_last(task: str) -> None:
    name, arguments = command_in(task) or ("", "")
    if name in _INSTEAD and arguments:
        raise AgentError(f"/{name} would end with this run. Use {_INSTEAD[name]}, or set it in ipython_config.py.")
    if name in ("undo", "redo", "retry", "resume") and arguments != "list":
        raise AgentError(f"/{name} needs a conversation that goes on. Use it in the chat: `ipy-agent` alone.")


def _piped_input(view: ProgramView) -> bytes:
    if sys.platform != "win32" and not select.select([0], [], [], _PATIENCE_SECONDS)[0]:
        view.show(events.Notice("Waiting for piped input. If there is none, run this with `< /dev/null`."))
    with open(0, "rb", closefd=False) as stream:
        data = stream.read(MAX_PIPED_BYTES + 1)
    if len(data) > MAX_PIPED_BYTES:
        raise AgentError(f"The piped input is over {size(MAX_PIPED_BYTES)}. Save it, and name the file in the task.")
    return data


def _kept(session: Session, piped: bytes) -> str:
    """As an attached file it is data: it is paged, `share` applies to it, and an @name in it attaches nothing."""
    file = session.long_results.folder / "piped-input.txt"
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.write_bytes(piped)
    return str(file)


class _AnswerApart(ProgramView):
    """Text waits until a call shows that it was a remark on the way, and not the answer."""

    def __init__(self, imports: Sequence[str], answer: TextIO) -> None:
        super().__init__(console(stderr=True), imports)
        self._answer = answer
        self._held: list[str] = []

    def show(self, event: events.Event) -> None:
        match event:
            case events.TextDelta(text):
                self._held.append(text)
                super().show(events.Waiting("Writing"))
            case events.Report(markdown):
                self._write(markdown)
            case events.TurnEnded(turn) if turn.text.strip():
                self._held.clear()
                super().show(event)
                self._write(turn.text)
            case events.ToolStarted() | events.TurnEnded():
                super().show(events.TextDelta("".join(self._held)))
                self._held.clear()
                super().show(event)
            case _:
                if event == events.Waiting():  # A new request, perhaps to replace a broken answer.
                    self._held.clear()
                super().show(event)

    def _write(self, text: str) -> None:
        self._print(None)
        text = text.strip("\n")
        print(visible(text) if self._answer.isatty() else text, file=self._answer, flush=True)
