"""Telling which front end a request came from, and connecting to its notebook. Only this file tells them apart."""

import threading
from contextlib import suppress
from dataclasses import replace

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Host
from ipy_agent.kernel import compat
from ipy_agent.kernel.shell import Shell, in_kernel
from ipy_agent.notebook import vscode
from ipy_agent.notebook.base import Cell, FrontendInfo, FrontendKind, KernelNotebook
from ipy_agent.notebook.detached import ColabNotebook, DetachedNotebook, PayloadNotebook
from ipy_agent.notebook.jupyterlab import JupyterLabNotebook
from ipy_agent.notebook.page_link import PROTOCOL

_SETUP = "Run `ipy-agent setup` in a terminal (or `!ipy-agent setup` in a cell), then reload the page."
_KEEP = "To keep them as a notebook, run `%agent /cells FILE.ipynb`."
_REMEDIES: dict[FrontendKind, str] = {
    "VS Code": "For real cells with their outputs, run `ipy-agent setup --vscode` in a terminal.",
    "Colab": _KEEP,
    "no page": _KEEP,
}
_HANDED_OVER = "code runs under the prompt, and what worked is handed over as one new cell."
_LIMITS: dict[FrontendKind, str] = {
    "no extension": f"This page lacks the ipy-agent extension, so {_HANDED_OVER}",
    "other version": f"This page has another version of the ipy-agent extension, so {_HANDED_OVER}",
    "VS Code": "In VS Code the agent reads the notebook as last saved, and its cells are added when the turn ends.",
    "Colab": "In Colab the agent reads the notebook but cannot change it, so its cells run under the prompt.",
    "no page": "No notebook page can be reached, so the agent's cells run and show under the prompt.",
    "terminal": "There is no notebook here, so the agent's cells run in place and enter IPython's history.",
}


def frontend_of_request(shell: Shell) -> FrontendInfo:
    """Where the request that the kernel is running came from."""
    if not in_kernel(shell):
        return FrontendInfo("terminal")
    if threading.current_thread() is not threading.main_thread():  # The running request did not start this thread.
        return FrontendInfo("no page")
    request = compat.running_request(shell)
    metadata = request.get("metadata") or {}
    cell_id, protocol = str(metadata.get("cellId") or ""), metadata.get("ipy_agent_page")
    kind: FrontendKind
    if protocol and cell_id:  # Our extension stamps each request. A console may have the stamp, but has no cells.
        kind = "live" if protocol == PROTOCOL else "other version"
    elif "__vsc_ipynb_file__" in shell.user_ns or cell_id.startswith("vscode-notebook-cell"):
        kind = "VS Code"
    elif compat.in_colab():
        kind = "Colab"
    else:
        kind = "no extension" if cell_id and "deletedCells" in metadata else "no page"
    client, source = request.get("header", {}).get("session", ""), request.get("content", {}).get("code", "")
    return (kind == "VS Code" and vscode.find_cell(cell_id, source)) or FrontendInfo(kind, client, cell_id, source)


def frontend_of_widget(shown_in: FrontendInfo) -> FrontendInfo:
    """Where a message from the panel's widget came from, given the request that displayed it."""
    if shown_in.kind == "live VS Code":
        return replace(shown_in, cell_id="", source="")
    return FrontendInfo("no page")


def frontend_of_chat(typed_in: FrontendInfo) -> FrontendInfo:
    """Where work goes on that a request has set up, once that request's cell has ended."""
    return FrontendInfo("live", typed_in.client) if typed_in.has_page_link else frontend_of_widget(typed_in)


def connect(shell: Shell, frontend: Host, info: FrontendInfo, loose_cells: dict[str, Cell]) -> KernelNotebook:
    """`loose_cells` holds the agent's cells if there turns out to be no page to put them in."""
    if info.is_live:
        with suppress(ToolError):
            return (JupyterLabNotebook if info.has_page_link else vscode.VSCodeNotebook)(shell, info, frontend.tick)
    kind = "no page" if info.is_live else info.kind
    notebook_class = {"Colab": ColabNotebook, "VS Code": PayloadNotebook}.get(kind, DetachedNotebook)
    notebook = notebook_class(shell, info, loose_cells, offers_cell=kind not in ("no page", "terminal"))
    notebook.limits = _LIMITS[kind]
    notebook.remedy = _SETUP if info.needs_setup else _REMEDIES.get(kind, "")
    return notebook
