"""Which front end a request came from, and what can be done there."""

import os
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Host
from ipy_agent.kernel import compat
from ipy_agent.kernel.shell import Shell, in_kernel
from ipy_agent.notebook.base import Cell, Notebook
from ipy_agent.notebook.detached import DetachedNotebook
from ipy_agent.notebook.ipynb import ClosedNotebook, NotebookFile
from ipy_agent.notebook.jupyterlab import PROTOCOL, LiveNotebook, OnChange, Page

Kind = Literal["live", "no extension", "other version", "VS Code", "Colab", "no page", "terminal"]

SETUP = "Run `ipy-agent setup` in a terminal (or `!ipy-agent setup` in a cell), then reload the page."
_HANDED_OVER = "code runs under the prompt, and what worked is handed over as one new cell."
LIMITS: dict[Kind, str] = {
    "live": "",
    "no extension": f"This page lacks the ipy-agent extension, so {_HANDED_OVER} {SETUP}",
    "other version": f"This page has another version of the ipy-agent extension, so {_HANDED_OVER} {SETUP}",
    "VS Code": f"In VS Code the agent reads the notebook as last saved; {_HANDED_OVER}",
    "Colab": f"In Colab the agent reads the notebook but cannot change it; {_HANDED_OVER}",
    "no page": "No notebook page can be reached, so the agent's cells run and show under the prompt.",
    "terminal": "There is no notebook here, so the agent's cells run in place and enter IPython's history.",
}


@dataclass(frozen=True)
class FrontendInfo:
    kind: Kind
    client: str = ""  # the page's id
    cell_id: str = ""  # the cell that holds the prompt, if one does
    source: str = ""  # that cell's source

    @property
    def takes_new_cell(self) -> bool:
        return self.kind in ("no extension", "other version", "VS Code", "Colab")


def frontend_of_request(shell: Shell) -> FrontendInfo:
    if not in_kernel(shell):
        return FrontendInfo("terminal")
    if threading.current_thread() is not threading.main_thread():  # The running request is someone else's.
        return FrontendInfo("no page")
    request = compat.running_request(shell)
    metadata = request.get("metadata") or {}
    cell_id, protocol = str(metadata.get("cellId") or ""), metadata.get("ipy_agent_page")
    kind: Kind
    if protocol and cell_id:  # A console has the extension's stamp at most, and no cells.
        kind = "live" if protocol == PROTOCOL else "other version"
    elif "__vsc_ipynb_file__" in shell.user_ns or cell_id.startswith("vscode-notebook-cell"):
        kind = "VS Code"
    elif "google.colab" in sys.modules:
        kind = "Colab"
    else:
        kind = "no extension" if cell_id and "deletedCells" in metadata else "no page"
    return FrontendInfo(
        kind, request.get("header", {}).get("session", ""), cell_id, request.get("content", {}).get("code", "")
    )


def saved_file(shell: Shell) -> Path | None:
    """Where the front end said that the notebook was when the kernel started. A rename makes this stale."""
    name = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
    if not isinstance(name, str) or not name.endswith(".ipynb"):
        return None
    # Older servers give a path relative to their root, and start the kernel in the notebook's folder.
    return Path(os.path.realpath(name if Path(name).is_absolute() else Path(shell.starting_dir, Path(name).name)))


# The notebooks that one turn can reach: the kernel's own, others open in the page, and closed ones.


class Notebooks:
    """`loose_cells` holds the agent's cells where there is no page to put them in."""

    def __init__(
        self, shell: Shell, frontend: Host, place: FrontendInfo, loose_cells: dict[str, Cell], on_change: OnChange
    ) -> None:
        self.place = place
        self.limits = LIMITS[place.kind]
        self.page: Page | None = None
        self.anchor = ""  # the cell that new ones follow
        self.own: LiveNotebook | DetachedNotebook = DetachedNotebook(shell, loose_cells, self._users_cells)
        self.own_files: set[Path] = set(filter(None, [saved_file(shell)]))
        self.other_files: dict[Path, str] = {}  # with the page's name for each
        self._shell, self._on_change = shell, on_change
        if place.kind == "live":
            self._connect(Page(shell, frontend, place.client))

    def notebook_at(self, file: Path) -> Notebook:
        if self.page:
            self._locate(self.page.ask("hello"))
        if self._is_own(file):
            return self.own
        if self.page and (path := self.other_files.get(file)):
            return LiveNotebook(self._shell, self.page, file.name, self._on_change, path, file)
        return ClosedNotebook(file)

    def require_closed(self, path: Path) -> None:
        """Writing over an open notebook's file would lose the user's unsaved edits, or be lost to their next save."""
        if path.suffix == ".ipynb":
            is_open = not isinstance(self.notebook_at(path), ClosedNotebook)
        else:
            is_open = path.is_dir() and any(file.is_relative_to(path) for file in (*self.own_files, *self.other_files))
        if is_open:
            raise ToolError(f"{path.name} is or holds an open notebook, so it is left alone. Use the cell tools.")

    def hand_over(self) -> None:
        """Offer the code that worked as one new cell, so that it is not left in an output."""
        if self.place.takes_new_cell and isinstance(self.own, DetachedNotebook) and (code := self.own.working_code()):
            self._shell.set_next_input(code)

    def _connect(self, page: Page) -> None:
        try:
            hello = page.ask("hello", prompt=self.place.cell_id)
        except ToolError:
            self.limits = LIMITS["no page"]
            return
        self.page = page
        if self.place.cell_id:  # When last saved, the prompt's cell may have been missing or still empty.
            prompt = {"cell_type": "code", "source": self.place.source, "metadata": {"trusted": True}}
            page.remember(self.place.cell_id, None, prompt, hello.get("above", ["the end"]))
            page.remember(self.place.cell_id, "", prompt)
        self.own = LiveNotebook(self._shell, page, PurePosixPath(hello["path"]).name, self._on_change)
        self.own.prompt_id = self.place.cell_id
        self.anchor = self.place.cell_id or hello.get("active", "")
        self.own.trail += filter(None, [self.anchor])
        self._locate(hello)

    def _locate(self, hello: dict[str, Any]) -> None:
        """The page knows paths from the server's root. The kernel may know that root by another name, or none."""
        own, started = PurePosixPath(hello["path"]), Path(self._shell.starting_dir)
        roots = [Path(hello["root"]).expanduser()] if hello["root"] else []
        if started.parts[len(started.parts) - len(own.parent.parts) :] == own.parent.parts:
            roots.append(started.joinpath(*[".."] * len(own.parent.parts)))
        roots = [Path(os.path.realpath(root)) for root in roots if (root / own).exists()][:1]
        self.own_files = {Path(os.path.realpath(root / own)) for root in roots}
        self.other_files = {Path(os.path.realpath(root / path)): path for root in roots for path in hello["others"]}

    def _is_own(self, file: Path) -> bool:
        if file in self.own_files:
            return True
        if self.page or not self.place.cell_id or not file.is_file():
            return False
        with suppress(ToolError):  # With no page to ask, this finds it after a rename too.
            return any(cell.id == self.place.cell_id for cell in NotebookFile.load(file).cells)
        return False

    def _users_cells(self) -> list[Cell]:
        if self.place.kind == "Colab":
            reply = sys.modules["google.colab"]._message.blocking_request("get_ipynb", timeout_sec=10)
            cells = reply["ipynb"]["cells"] if reply else []
            return [Cell.from_json(cell, cell["metadata"].get("id", f"c{n}")) for n, cell in enumerate(cells, 1)]
        return next((NotebookFile.load(file).cells for file in self.own_files if file.is_file()), [])
