"""Notebooks that are open in JupyterLab or Notebook 7, read and changed in the page, unsaved edits included.

The requests go over `page_link.py`, and `ui/labextension/static/cells.js` carries them out.
"""

import os
import secrets
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.kernel import compat
from ipy_agent.kernel.execute import Execution, run_cell
from ipy_agent.kernel.outputs import for_notebook
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook import run_all
from ipy_agent.notebook.base import (
    AGENTS_MARK,
    OUR_KEY,
    TOP,
    Cell,
    CellChange,
    CellState,
    FrontendInfo,
    KernelNotebook,
    Notebook,
    NotebookUnreachable,
    add_change,
)
from ipy_agent.notebook.detached import ClosedNotebook
from ipy_agent.notebook.page_link import Json, Page, PageSilent, page_link
from ipy_agent.notebook.stale import last_needed

_MAX_ANCHORS = 20
_AT_THE_END = ["no such cell"]  # The page puts a cell last if none of the cells that it should follow exists.
_NO_ANSWER = (
    "Not confirmed: the page with the notebook has not answered for a long time, so its tab may be closed. "
    "End the turn, and say what is left to do."
)


class _Requests:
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
        """Give a cell this state, if its source is `expected` (None: absent). Returns the state that it had.

        If Run All has queued the cell, its new source runs only with `may_run`.
        """
        before = self.request("put", **_put(state, expected), show=show)
        self.page.remember(_put(state, expected))
        if not (state.notebook or state.is_move):
            run_all.supersede(before["queued"], (state.source or "") if may_run else "")
        return replace(state, cell=before["cell"], above=before["above"])


def _put(state: CellState, expected: str | None) -> Json:
    return {
        "path": state.notebook,
        "id": state.id,
        "above": list(state.above),
        "expected": expected,
        "cell": state.cell,
        "move": state.is_move,
    }


class OpenNotebook(Notebook):
    """A notebook in one of the page's tabs. `path` is the page's name for it, or "" for the kernel's own."""

    def __init__(self, page: _Requests, path: str, changes: list[CellChange], prompt_id: str = "") -> None:
        self.name = PurePosixPath(path).name
        self.changes, self.prompt_id = changes, prompt_id
        self._page, self._path = page, path
        self._anchors: list[str] = []  # A new cell goes below the last of these that still exists.

    def cells(self, outputs: Collection[str] | bool = ()) -> list[Cell]:
        wanted = outputs if outputs is True else list(outputs or ())
        return [
            replace(Cell.from_json(cell), queued=not self._path and run_all.any_will_run(cell.get("queued", ())))
            for cell in self._page.request("read", path=self._path, outputs=wanted)
        ]

    def insert(self, source: str, cell_type: str, after: str | None, answer_digest: str = "") -> str:
        cell_id = secrets.token_hex(4)
        origin = {"id": cell_id, "prompt": self.prompt_id, "answer": answer_digest}
        metadata: dict[str, Any] = {OUR_KEY: AGENTS_MARK | {name: value for name, value in origin.items() if value}}
        if cell_type == "code":
            metadata["trusted"] = True
        if after:
            above = [] if after == TOP else [after]
        else:
            above = list(reversed(self._anchors[-_MAX_ANCHORS:])) or _AT_THE_END
        cell = {"cell_type": cell_type, "source": source, "metadata": metadata}
        self._change(CellState(self._path, cell_id, cell, above, is_marker=bool(answer_digest)), None)
        if after is None or self._anchors[-1:] == [after]:
            self._anchors.append(cell_id)
        return cell_id

    def edit(self, cell: Cell, source: str) -> str:
        # Running the new source was approved only if the cell was then known to be queued.
        self._change(CellState(self._path, cell.id, {"source": source}), cell.source, may_run=cell.queued)
        return cell.id

    def delete(self, cell: Cell) -> None:
        self._change(CellState(self._path, cell.id, None), cell.source)

    def move(self, cells: Sequence[Cell], after: str) -> None:
        above = [] if after == TOP else [after]
        for cell in cells:
            self._change(CellState(self._path, cell.id, {"source": cell.source}, above, is_move=True), cell.source)
            above = [cell.id]

    def _change(self, state: CellState, expected: str | None, *, may_run: bool = False) -> None:
        add_change(self.changes, self._page.put(state, expected, show=True, may_run=may_run), state.source)


class JupyterLabNotebook(OpenNotebook, KernelNotebook):
    """The kernel's own notebook. Making one greets the page, and raises ToolError if that fails."""

    output_under_prompt = False

    def __init__(self, shell: Shell, info: FrontendInfo, tick: Callable[[], None]) -> None:
        page_link.start(shell)
        page = page_link.page(info.client)
        KernelNotebook.__init__(self, info)
        OpenNotebook.__init__(self, _Requests(page, tick), "", self.changes, info.cell_id)
        self._shell = shell
        hello = self._page.request("hello", prompt=info.cell_id)
        page.path, self.name = hello["path"], PurePosixPath(hello["path"]).name
        self.anchor = info.cell_id or hello.get("active", "")
        self.selected = hello.get("selected", ())
        self.continue_after([self.anchor] if self.anchor else [])
        self._find_files(hello)
        if info.cell_id:  # When the notebook was last saved, the prompt's cell may have been missing or still empty.
            cell = {"cell_type": "code", "source": info.source, "metadata": {"trusted": True}}
            prompt = CellState("", info.cell_id, cell, hello.get("above", _AT_THE_END))
            page.remember(_put(prompt, None))
            page.remember(_put(prompt, ""))
            if "above" not in hello and page.client != info.client:  # The tab was closed before it was greeted.
                page.move_to(page.client)

    def insert(self, source: str, cell_type: str, after: str | None, answer_digest: str = "") -> str:
        # In the chat the selection may be an accident, and a cell above what it needs would break Run All.
        if not (after or self.prompt_id) and cell_type == "code":
            self._anchors += last_needed(self.cells(), self._anchors, source)
        return super().insert(source, cell_type, after, answer_digest)

    def run(self, cell_id: str, source: str) -> Execution:
        """The page sends an empty request for the cell, and we answer in its name, so the outputs land in the cell."""
        page = self._page.page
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
            page.remember(_put(CellState("", cell_id, cell), source))
            if page.client != client:  # The new page has missed what was printed while it loaded.
                end["cell"] = cell
        finally:
            with page_link.lock:
                page.running.pop(cell_id, None)
                page.post("end", end)
        return execution

    def notebook_at(self, file: Path) -> Notebook:
        self._find_files(self._page.request("hello"))  # The user may have opened or renamed a notebook meanwhile.
        if file in self.own_files:
            return self
        if file not in self.other_files:
            return ClosedNotebook(file)
        other = OpenNotebook(self._page, self.other_files[file], self.changes)
        other.files = (file,)
        return other

    def live_cells(self) -> list[Cell]:
        return self.cells()

    def rewrite(self, cell_id: str, before: str, after: str) -> None:
        self._page.put(CellState("", cell_id, {"source": after}), before)
        if cell_id == self.prompt_id:
            self.prompt_source = after

    def continue_after(self, cell_ids: Sequence[str]) -> None:
        self._anchors += cell_ids

    def insert_answer(self, source: str, digest: str) -> bool:
        self.insert(source, "markdown", None, answer_digest=digest)
        return True

    def mark_answered(self, marked_source: str, old_answers: Sequence[Cell]) -> None:
        for cell in old_answers:
            with suppress(ToolError):
                self._change(CellState("", cell.id, None, is_marker=True), cell.source)
        marked = CellState("", self.prompt_id, {"source": marked_source}, is_marker=True)
        before = self._page.put(marked, self.prompt_source)
        never_run: Json = {"outputs": [], "execution_count": None}  # Undo must not bring back the unfinished log.
        add_change(self.changes, replace(before, cell=(before.cell or {}) | never_run), marked_source)

    def restore(self, state: CellState, expected: str | None) -> CellState:
        return self._page.put(state, expected)

    def _find_files(self, hello: dict[str, Any]) -> None:
        """The page knows paths from the server's root. The kernel may know that root by another name, or not at all."""
        own, started = PurePosixPath(hello["path"]), Path(self._shell.starting_dir)
        roots = [Path(hello["root"]).expanduser()] if hello["root"] else []
        if started.parts[len(started.parts) - len(own.parent.parts) :] == own.parent.parts:
            roots.append(started.joinpath(*[".."] * len(own.parent.parts)))
        roots = [Path(os.path.realpath(root)) for root in roots if (root / own).exists()][:1]
        self.own_files = {Path(os.path.realpath(root / own)) for root in roots}
        self.other_files = {Path(os.path.realpath(root / path)): path for root in roots for path in hello["others"]}
