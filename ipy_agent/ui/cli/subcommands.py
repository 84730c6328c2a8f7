"""The subcommands that call no model: `ipy-agent verify`, `export`, `report`, `mcp` and `setup`."""

import argparse
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from jupyter_core.paths import jupyter_data_dir

from ipy_agent import providers
from ipy_agent.core.errors import AgentError, ToolError, install_hint
from ipy_agent.core.events import Event, Notice, Report, Waiting
from ipy_agent.core.fileio import state_folder
from ipy_agent.core.text import visible
from ipy_agent.notebook.export import export
from ipy_agent.notebook.ipynb import NotebookFile
from ipy_agent.notebook.report import write_report
from ipy_agent.notebook.verify import verify
from ipy_agent.pair.link import pairs_folder
from ipy_agent.safety.secrets import Secrets
from ipy_agent.ui.cli.start import project_python
from ipy_agent.ui.terminal import TerminalView, make_console
from ipy_agent.ui.vscode.install import install_in_editors
from ipy_agent.undo.files.named_paths import named_in_notebook
from ipy_agent.undo.files.record import FileKeeper
from ipy_agent.undo.files.rerun import files_put_back

_MAX_BACKUP_BYTES = 2_000_000_000  # of the copies from which verify restores the files that the notebook changes
_HAS_IPYKERNEL = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('ipykernel'))"
_OUR_EXTENSION = Path(__file__).parents[1] / "labextension"
# The JupyterLab extensions that the panel needs, by the Python package that ships each.
_WIDGET_EXTENSIONS = {"anywidget": "anywidget", "jupyterlab_widgets": "@jupyter-widgets/jupyterlab-manager"}


def run_subcommand(arguments: argparse.Namespace) -> int:
    """Returns the exit status."""
    match arguments.subcommand:
        case "verify":
            return 0 if _verify(arguments.notebook) else 1
        case "export":
            print(export(arguments.source, arguments.target))
        case "report":
            print(visible(_report(arguments.notebook, arguments.target)))
        case "mcp":
            _serve_mcp(arguments.folder)
        case "setup":
            print(install_in_editors() if arguments.vscode else _setup())
    return 0


def _load(path: Path) -> NotebookFile:
    try:
        return NotebookFile.load(path)
    except ToolError as error:
        raise AgentError(str(error)) from None


def _report(path: Path, target: Path | None) -> str:
    notebook, secrets = _load(path), Secrets()
    secrets.learn(providers.known_keys(providers.Connection({}, path.resolve().parent)))
    secrets.learn_variables(os.environ)
    target = target or path.with_suffix(".html")
    return f"Wrote {target}: {write_report(notebook.cells, path, target, secrets, language=notebook.language)}"


def _serve_mcp(folder: Path | None) -> None:
    try:
        from ipy_agent.ui.cli.mcp_server import serve
    except ImportError:
        raise AgentError(f"This needs version 2 of the `mcp` package: {install_hint('mcp')}.") from None
    serve(folder or pairs_folder())


def _verify(path: Path) -> bool:
    notebook = _load(path)
    if "python" not in notebook.language:
        raise AgentError(f"{path} is written in {notebook.language}. Only Python notebooks can be verified.")
    progress, folder = _ProgressView(make_console(stderr=True)), path.resolve().parent
    python = project_python(folder)
    if python != sys.executable and subprocess.run([python, "-c", _HAS_IPYKERNEL], capture_output=True).returncode:
        progress.show(Notice(f"{python} has no ipykernel, so the project's packages may be missing.", "warning"))
        python = sys.executable
    progress.show(Notice(f"Running {path} with {python}"))
    keeper = FileKeeper(folder, state_folder(), lambda: _MAX_BACKUP_BYTES, lambda: False, shows_diff=lambda _: False)
    named = named_in_notebook([cell.source for cell in notebook.cells if cell.cell_type == "code"], {}, folder)
    try:
        with files_put_back(keeper.record(), named, progress) as files:
            verdict = verify(notebook.cells, folder=folder, frontend=progress, python=python, written=named.mentioned)
    finally:
        progress.clear_live_area()
        keeper.close()
    for note in files.notes:
        progress.show(Notice(note))
    report = verdict.report(values=True) + files.markdown()
    if sys.stdout.isatty():
        TerminalView().show(Report(report))
    else:
        print(visible(report))
    return verdict.ok


class _ProgressView(TerminalView):
    def show(self, event: Event) -> None:
        # A log file cannot hold a spinner, so it gets a line for each cell, which shows where a slow run is.
        super().show(Notice(event.label) if isinstance(event, Waiting) and not self.console.is_terminal else event)


def _setup() -> str:
    """Copy the extensions into the user's own Jupyter folder, where a server in another environment finds them."""
    folder = Path(jupyter_data_dir(), "labextensions")
    sources = {"ipy-agent": _OUR_EXTENSION}
    sources |= {name: _extension_folder(package, name) for package, name in _WIDGET_EXTENSIONS.items()}
    try:
        for name, source in sources.items():
            if source.resolve() != (folder / name).resolve():  # They are the same after `pip install --user`.
                shutil.copytree(source, folder / name, dirs_exist_ok=True, copy_function=shutil.copyfile)
    except OSError as error:
        raise AgentError(f"{folder} cannot be written ({error}). Set JUPYTER_DATA_DIR to a folder of yours.") from None
    return f"Put {', '.join(sources)} in {folder}. Reload the notebook's page to use them."


def _extension_folder(package: str, extension: str) -> Path:
    for file in metadata.files(package) or ():
        if file.as_posix().endswith(f"labextensions/{extension}/package.json"):
            return Path(file.locate()).parent
    raise AgentError(f"The {package} package lacks its JupyterLab extension. Install it again with pip.")
