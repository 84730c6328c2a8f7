"""Notebooks that are open in JupyterLab or Notebook 7, read and changed in the page, unsaved edits included.

The requests go over `page_link.py`, and `ui/labextension/static/cells.js` carries them out.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from ipy_agent.kernel import compat
from ipy_agent.kernel.execute import Execution, run_cell
from ipy_agent.kernel.outputs import for_notebook
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook import run_all
from ipy_agent.notebook.base import (
    CellState,
    FrontendInfo,
    NotebookUnreachable,
    add_change,
)
from ipy_agent.notebook.live import AT_THE_END, LiveNotebook, put_arguments
from ipy_agent.notebook.page_link import Json, Page, PageSilent, page_link

_NO_ANSWER = (
    "Not confirmed: the page with the notebook has not answered for a long time, so its tab may be closed. "
    "End the turn, and say what is left to do."
)


class _PageRequests:
    """One turn's requests to its page. Each waits through a reload, and can be stopped by way of `tick`."""

    def __init__(self, page: Page, tick: Callable[[], None]) -> None:
        self.page, self._tick = page, tick

    def request(self, operation: str, **arguments: Any) -> Any:
        """Raises ToolError if the page refuses, and NotebookUnreachable if it does not answer."""
        try:
            return self.page.request(operation, arguments, self._tick)
        except PageSilent:
            raise NotebookUnreachable(_NO_ANSWER) from None

    def put(self, state: CellState, expected: str | None, *, show: bool = False, may_run: bool = True) -> CellState:
        before = self.request("put", **put_arguments(state, expected), show=show)
        self.page.remember(put_arguments(state, expected))
        if not (state.notebook or state.is_move):
            run_all.supersede(before["queued"], (state.source or "") if may_run else "")
        return replace(state, cell=before["cell"], above=before["above"])


class JupyterLabNotebook(LiveNotebook):
    """The kernel's own notebook. Making one greets the page, and raises ToolError if that fails."""

    links_to_cells = True

    def __init__(self, shell: Shell, info: FrontendInfo, tick: Callable[[], None]) -> None:
        page_link.start(shell)
        page = page_link.page(info.client)
        super().__init__(_PageRequests(page, tick), info)
        self._shell, self._tab = shell, page
        hello = self._greet()
        page.path = hello["path"]
        if info.cell_id:  # When the notebook was last saved, the prompt's cell may have been missing or still empty.
            cell = {"cell_type": "code", "source": info.source, "metadata": {"trusted": True}}
            prompt = CellState("", info.cell_id, cell, hello.get("above", AT_THE_END))
            page.remember(put_arguments(prompt, None))
            page.remember(put_arguments(prompt, ""))
            if "above" not in hello and page.client != info.client:  # The tab was closed before it was greeted.
                page.move_to(page.client)

    def run(self, cell_id: str, source: str) -> Execution:
        """The page sends an empty request for the cell, and we answer in its name, so the outputs land in the cell."""
        page = self._tab
        begun, client = self._page.request("begin", id=cell_id, expected=source), page.client
        add_change(self.changes, CellState("", cell_id, begun["cell"], begun["above"]), source)
        run_all.supersede(begun["queued"], "")
        end: Json = {"id": cell_id, "count": None}
        try:
            with page_link.lock:
                page.running[cell_id] = lambda: {"id": cell_id, "header": begun["header"]}
            with compat.answering(self._shell, begun["header"], page.address):
                execution = run_cell(self._shell, source, cell_id)
            end["count"] = execution.count
            cell = {"source": source, "outputs": for_notebook(execution.outputs), "execution_count": execution.count}
            page.remember(put_arguments(CellState("", cell_id, cell), source))
            if page.client != client:  # The new page has missed what was printed while it loaded.
                end["cell"] = cell
        finally:
            with page_link.lock:
                page.running.pop(cell_id, None)
                page.post("end", end)
        return execution

    def _find_files(self, hello: dict[str, Any]) -> None:
        """The page knows paths from the server's root. The kernel may know that root by another name, or not at all."""
        own, started = PurePosixPath(hello["path"]), Path(self._shell.starting_dir)
        roots = [Path(hello["root"]).expanduser()] if hello["root"] else []
        if started.parts[len(started.parts) - len(own.parent.parts) :] == own.parent.parts:
            roots.append(started.joinpath(*[".."] * len(own.parent.parts)))
        roots = [Path(os.path.realpath(root)) for root in roots if (root / own).exists()][:1]
        self.own_files = {Path(os.path.realpath(root / own)) for root in roots}
        self.other_files = {Path(os.path.realpath(root / path)): path for root in roots for path in hello["others"]}
