"""What all notebooks that are open in an editor share: each is read with `read` and changed with `put`.

A front end supplies the `Requests` that reach its editor, and the way in which a cell is run.
"""

import secrets
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, Protocol

from ipy_agent.core.errors import ToolError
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
    add_change,
)
from ipy_agent.notebook.detached import ClosedNotebook
from ipy_agent.notebook.page_link import Json
from ipy_agent.notebook.stale import last_needed

AT_THE_END = ["no such cell"]  # The page puts a cell last if none of the cells that it should follow exists.
_MAX_ANCHORS = 20


class Requests(Protocol):
    """One turn's requests to its editor. They raise ToolError if it refuses, and NotebookUnreachable if it is gone."""

    def request(self, operation: str, **arguments: Any) -> Any: ...

    def put(self, state: CellState, expected: str | None, *, show: bool = False, may_run: bool = True) -> CellState:
        """Give a cell this state, if its source is `expected` (None: absent). Returns the state that it had.

        If Run All has queued the cell, its new source runs only with `may_run`.
        """


def put_arguments(state: CellState, expected: str | None) -> Json:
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

    def __init__(self, page: Requests, path: str, changes: list[CellChange], prompt_id: str = "") -> None:
        self.name = PurePath(path).name
        self.changes, self.prompt_id = changes, prompt_id
        self._page, self._path = page, path
        self._anchors: list[str] = []  # A new cell goes below the last of these that still exists.

    def cells(self, outputs: Collection[str] | bool = ()) -> list[Cell]:
        wanted = outputs if outputs is True else list(outputs or ())
        return [
            replace(Cell.from_json(cell), queued=not self._path and run_all.any_will_run(cell.get("queued", ())))
            for cell in self._page.request("read", path=self._path, outputs=wanted)
        ]

    def insert(self, source: str, cell_type: str, after: str | None) -> str:
        return self._insert(source, cell_type, after, {})

    def _insert(
        self, source: str, cell_type: str, after: str | None, more: Mapping[str, Any], *, is_marker: bool = False
    ) -> str:
        """`more` is added to our metadata."""
        cell_id = secrets.token_hex(4)
        origin = {"id": cell_id, "prompt": self.prompt_id, **more}
        metadata: dict[str, Any] = {OUR_KEY: AGENTS_MARK | {name: value for name, value in origin.items() if value}}
        if cell_type == "code":
            metadata["trusted"] = True
        if after:
            above = [] if after == TOP else [after]
        else:
            above = list(reversed(self._anchors[-_MAX_ANCHORS:])) or AT_THE_END
        cell = {"cell_type": cell_type, "source": source, "metadata": metadata}
        self._change(CellState(self._path, cell_id, cell, above, is_marker=is_marker), None)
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


class LiveNotebook(OpenNotebook, KernelNotebook):
    """The kernel's own notebook, where the agent's cells are real ones."""

    output_under_prompt = False

    def __init__(self, page: Requests, info: FrontendInfo) -> None:
        KernelNotebook.__init__(self, info)
        OpenNotebook.__init__(self, page, "", self.changes, info.cell_id)

    def _greet(self) -> Json:
        """Learn the notebook's name and files, and where new cells go. Returns all that the editor said."""
        hello: Json = self._page.request("hello", prompt=self.prompt_id)
        self.name = PurePath(hello["path"]).name
        self.anchor = self.prompt_id or hello.get("active", "")
        self.selected = hello.get("selected", ())
        self.continue_after([self.anchor] if self.anchor else [])
        self._find_files(hello)
        return hello

    @abstractmethod
    def _find_files(self, hello: Json) -> None:
        """Set `own_files` and `other_files`."""

    def insert(self, source: str, cell_type: str, after: str | None) -> str:
        # In the chat the selection may be an accident, and a cell above what it needs would break Run All.
        if not (after or self.prompt_id) and cell_type == "code":
            self._anchors += last_needed(self.cells(), self._anchors, source)
        return super().insert(source, cell_type, after)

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

    def insert_answer(self, source: str, metadata: Mapping[str, Any]) -> bool:
        self._insert(source, "markdown", None, metadata, is_marker=True)
        return True

    def insert_answer_below(self, old: Cell, source: str, metadata: Mapping[str, Any]) -> None:
        self._insert(source, "markdown", old.id, metadata)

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
