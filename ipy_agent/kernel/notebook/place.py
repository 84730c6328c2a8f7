"""Which front end a request came from, and what can be done there."""

import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ipy_agent.kernel import internals
from ipy_agent.kernel.notebook.page import PROTOCOL
from ipy_agent.kernel.shell import Shell, in_kernel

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
class Place:
    kind: Kind
    client: str = ""  # the page's id
    cell_id: str = ""  # the cell that holds the prompt, if one does
    source: str = ""  # that cell's source

    @property
    def takes_new_cell(self) -> bool:
        return self.kind in ("no extension", "other version", "VS Code", "Colab")


def place_of_request(shell: Shell) -> Place:
    if not in_kernel(shell):
        return Place("terminal")
    if threading.current_thread() is not threading.main_thread():  # The running request is someone else's.
        return Place("no page")
    request = internals.running_request(shell)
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
    return Place(
        kind, request.get("header", {}).get("session", ""), cell_id, request.get("content", {}).get("code", "")
    )


def saved_file(shell: Shell) -> Path | None:
    """Where the front end said that the notebook was when the kernel started. A rename makes this stale."""
    name = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
    if not isinstance(name, str) or not name.endswith(".ipynb"):
        return None
    # Older servers give a path relative to their root, and start the kernel in the notebook's folder.
    return Path(os.path.realpath(name if Path(name).is_absolute() else Path(shell.starting_dir, Path(name).name)))
