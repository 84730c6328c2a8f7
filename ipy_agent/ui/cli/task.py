"""`ipy-agent "task"`: one turn, with its answer on stdout and everything else on stderr."""

import os
import select
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from typing import TextIO

from ipy_agent.core import events
from ipy_agent.core.errors import AgentError
from ipy_agent.core.text import size, visible
from ipy_agent.session import Session
from ipy_agent.settings import Options
from ipy_agent.slash_commands import command_in
from ipy_agent.tools.text_files import encoding_of
from ipy_agent.ui.cli.start import running_agent
from ipy_agent.ui.terminal import ProgramView, make_console

MAX_PIPED_BYTES = 100_000_000
_SILENT_PIPE_SECONDS = 3  # After this long with no input, the user is told what the program waits for.
_OPTION_FOR_COMMAND = {"mode": "--mode", "model": "--model", "share": "IPY_AGENT_SHARE"}


def run_task(task: str | None, options: Options) -> None:
    """With no `task`, the piped input is the task."""
    with (
        suppress(BrokenPipeError),  # The reader of stdout may leave early, as `head` does.
        _reserve_stdout() as stdout,
        redirect_stdout(sys.stderr),
        running_agent(options) as (agent, import_folders),
    ):
        if stdout.isatty() and os.path.sameopenfile(stdout.fileno(), 2):
            view = ProgramView(make_console(stderr=True), import_folders)
        else:
            view = _AnswerToStdout(import_folders, stdout)
        prompt = _with_piped_input(task, agent.session, view)
        if not prompt.strip():
            raise AgentError('There is no task. Give one, as in ipy-agent "Explain this project", or see --help.')
        _refuse_chat_only_command(prompt)
        agent.session.undo_history.offers_undo = False
        agent.submit(prompt, view, Options())


def _reserve_stdout() -> TextIO:
    """Returns the real stdout. All other output, of child processes and exit handlers too, now goes to stderr."""
    stdout = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")
    os.dup2(2, 1)
    return stdout


def _with_piped_input(task: str | None, session: Session, view: ProgramView) -> str:
    piped = b"" if os.isatty(0) or command_in(task or "") else _read_stdin(view)
    if task is None:
        return piped.decode(encoding_of(piped), "replace").removeprefix("\ufeff").replace("\r\n", "\n")
    if not piped.strip() or not task.strip():
        return task
    # The input is attached as a file, so it is paged, `share` applies to it, and an @name in it attaches nothing.
    file = session.long_results.folder / "piped-input.txt"
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.write_bytes(piped)
    return f'{task}\n\nThe input piped to you: @"{file}"'


def _refuse_chat_only_command(task: str) -> None:
    """Refuse a command whose effect would be lost when this run ends, rather than appear to obey it."""
    name, arguments = command_in(task) or ("", "")
    if name in _OPTION_FOR_COMMAND and arguments:
        instead = _OPTION_FOR_COMMAND[name]
        raise AgentError(f"/{name} would end with this run. Use {instead}, or set it in ipython_config.py.")
    if name in ("undo", "redo", "retry", "resume") and arguments != "list":
        raise AgentError(f"/{name} needs a conversation that goes on. Use it in the chat: `ipy-agent` alone.")


def _read_stdin(view: ProgramView) -> bytes:
    if sys.platform != "win32" and not select.select([0], [], [], _SILENT_PIPE_SECONDS)[0]:
        view.show(events.Notice("Waiting for piped input. If there is none, run this with `< /dev/null`."))
    with open(0, "rb", closefd=False) as stream:
        data = stream.read(MAX_PIPED_BYTES + 1)
    if len(data) > MAX_PIPED_BYTES:
        raise AgentError(f"The piped input is over {size(MAX_PIPED_BYTES)}. Save it, and name the file in the task.")
    return data


class _AnswerToStdout(ProgramView):
    """Writes the closing answer to stdout. Text is held back, since it is only a remark if a tool call follows."""

    def __init__(self, import_folders: Sequence[str], stdout: TextIO) -> None:
        super().__init__(make_console(stderr=True), import_folders)
        self._stdout = stdout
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
                if event == events.Waiting():  # A new request starts, so held text is from an answer that broke off.
                    self._held.clear()
                super().show(event)

    def _write(self, text: str) -> None:
        self.clear_live_area()
        text = text.strip("\n")
        print(visible(text) if self._stdout.isatty() else text, file=self._stdout, flush=True)
