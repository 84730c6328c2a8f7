"""`ipy-agent verify`."""

import subprocess
import sys
from pathlib import Path

from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import Event, Notice, Report, Waiting
from ipy_agent.core.text import visible
from ipy_agent.kernel.notebook.file import NotebookFile
from ipy_agent.kernel.verify import verify
from ipy_agent.ui.cli.project import active_python
from ipy_agent.ui.cli.view import console
from ipy_agent.ui.terminal_view import TerminalView

_HAS_IPYKERNEL = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('ipykernel'))"


def verify_file(path: Path) -> bool:
    try:
        notebook = NotebookFile.load(path)
    except ToolError as error:
        raise AgentError(str(error)) from None
    if "python" not in notebook.language:
        raise AgentError(f"{path} is written in {notebook.language}. Only Python notebooks can be verified.")
    progress, folder = _Progress(console(stderr=True)), path.resolve().parent
    python = active_python(folder)
    if python != sys.executable and subprocess.run([python, "-c", _HAS_IPYKERNEL], capture_output=True).returncode:
        progress.show(Notice(f"{python} has no ipykernel, so the project's packages may be missing.", "warning"))
        python = sys.executable
    progress.show(Notice(f"Running {path} with {python}"))
    try:
        verdict = verify(notebook.cells, folder=folder, frontend=progress, python=python)
    finally:
        progress.end()
    if sys.stdout.isatty():
        TerminalView().show(Report(verdict.report(values=True)))
    else:
        print(visible(verdict.report(values=True)))
    return verdict.ok


class _Progress(TerminalView):
    def show(self, event: Event) -> None:
        # A log has no spinner, and should still say which cell is taking so long.
        super().show(Notice(event.label) if isinstance(event, Waiting) and not self.console.is_terminal else event)

    def end(self) -> None:
        self._print(None)
