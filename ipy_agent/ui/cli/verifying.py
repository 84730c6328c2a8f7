"""`ipy-agent verify`."""

import subprocess
import sys
from pathlib import Path

from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import Event, Notice, Report, Waiting
from ipy_agent.core.fileio import state_folder
from ipy_agent.core.text import visible
from ipy_agent.notebook.ipynb import NotebookFile
from ipy_agent.notebook.verify import verify
from ipy_agent.ui.cli.project import active_python
from ipy_agent.ui.cli.view import console
from ipy_agent.ui.terminal_view import TerminalView
from ipy_agent.undo.files.named_paths import named_in_notebook
from ipy_agent.undo.files.record import FileKeeper
from ipy_agent.undo.files.rerun import files_put_back

_COPIES_BYTES = 2_000_000_000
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
    keeper = FileKeeper(folder, state_folder(), lambda: _COPIES_BYTES, lambda: False, shows_diff=lambda _: False)
    named = named_in_notebook([cell.source for cell in notebook.cells if cell.cell_type == "code"], {}, folder)
    try:
        with files_put_back(keeper.record(), named, progress) as files:
            verdict = verify(notebook.cells, folder=folder, frontend=progress, python=python, written=named.mentioned)
    finally:
        progress.end()
        keeper.close()
    for note in files.notes:
        progress.show(Notice(note))
    report = verdict.report(values=True) + files.markdown()
    if sys.stdout.isatty():
        TerminalView().show(Report(report))
    else:
        print(visible(report))
    return verdict.ok


class _Progress(TerminalView):
    def show(self, event: Event) -> None:
        # A log has no spinner, and should still say which cell is taking so long.
        super().show(Notice(event.label) if isinstance(event, Waiting) and not self.console.is_terminal else event)

    def end(self) -> None:
        self._print(None)
