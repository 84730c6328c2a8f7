"""A notebook that is open in JupyterLab or Notebook 7, unsaved edits included."""

import secrets
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.slots import Slot
from ipy_agent.kernel import internals
from ipy_agent.kernel.execution import Execution, run_cell
from ipy_agent.kernel.notebook import queued
from ipy_agent.kernel.notebook.cell import AGENTS_MARK, OUR_KEY, Cell
from ipy_agent.kernel.notebook.page import Page
from ipy_agent.kernel.notebook.protocol import TOP
from ipy_agent.kernel.outputs import for_notebook
from ipy_agent.kernel.shell import Shell

OnChange = Callable[[Slot, str | None], None]  # takes the slot as it was, and the cell's source now
_UNSEEN = "The page was closed or reloaded while this ran, so the notebook may lack some of its output."


class LiveNotebook:
    """`path` is "" for the kernel's own notebook, and otherwise the page's name for another."""

    in_place = False

    def __init__(
        self, shell: Shell, page: Page, name: str, on_change: OnChange, path: str = "", file: Path | None = None
    ) -> None:
        self.name = name
        self.files = (file,) if file else ()
        self.prompt_id = ""
        self.trail: list[str] = []  # New cells go after the last of these that still exists.
        self._shell, self._page, self._path, self._on_change = shell, page, path, on_change

    def cells(self, outputs: Collection[str] | bool = ()) -> list[Cell]:
        wanted = outputs if outputs is True else list(outputs or ())
        return [
            replace(Cell.from_json(cell), queued=not self._path and queued.any_will_run(cell.get("queued", ())))
            for cell in self._page.ask("read", path=self._path, outputs=wanted)
        ]

    def insert(self, source: str, cell_type: str, after: str | None, answer: str = "") -> str:
        cell_id = secrets.token_hex(4)
        origin = {
            name: value for name, value in {"id": cell_id, "prompt": self.prompt_id, "answer": answer}.items() if value
        }
        metadata: dict[str, Any] = {OUR_KEY: AGENTS_MARK | origin} | ({"trusted": True} if cell_type == "code" else {})
        above = [] if after == TOP else [after] if after else self.trail[:-21:-1] or ["the end"]
        cell = {"cell_type": cell_type, "source": source, "metadata": metadata}
        self._change(cell_id, None, cell, above, is_marker=bool(answer))
        if after is None or self.trail[-1:] == [after]:
            self.trail.append(cell_id)
        return cell_id

    def edit(self, cell: Cell, source: str) -> str:
        # If it was not known to be queued, nobody has approved running the new source.
        self._change(cell.id, cell.source, {"source": source}, may_run=cell.queued)
        return cell.id

    def mark(self, cell_id: str, before: str, after: str) -> None:
        """Add the answered marker, which undo takes off again."""
        self._on_change(put(self._page, Slot(self._path, cell_id, {"source": after}, is_marker=True), before), after)

    def rewrite(self, cell_id: str, before: str, after: str) -> None:
        """A change of our own to a prompt or a command, which undo leaves alone."""
        put(self._page, Slot(self._path, cell_id, {"source": after}), before)

    def delete(self, cell: Cell) -> None:
        self._change(cell.id, cell.source, None)

    def drop_answer(self, cell: Cell) -> None:
        self._change(cell.id, cell.source, None, is_marker=True)

    def require_changeable(self, cell: Cell) -> None:
        """The page decides, at the moment of the change."""

    def run(self, cell_id: str, source: str) -> Execution:
        begun = self._page.ask("begin", id=cell_id, expected=source)
        self._on_change(Slot(self._path, cell_id, begun["cell"], begun["above"]), source)
        queued.supersede(begun["queued"], "")
        execution, shown = None, False
        try:
            with internals.answering(self._shell, begun["header"], self._page.address):
                execution = run_cell(self._shell, source, cell_id)
            outputs = for_notebook(execution.outputs)
            self._page.remember(
                cell_id, source, {"source": source, "outputs": outputs, "execution_count": execution.count}
            )
        finally:
            with suppress(ToolError):
                shown = self._page.ask("end", id=cell_id, count=execution and execution.count)
        return execution if shown else replace(execution, caveat=_UNSEEN)

    def _change(
        self,
        cell_id: str,
        expected: str | None,
        cell: dict[str, Any] | None,
        above: Sequence[str] = (),
        may_run: bool = False,
        is_marker: bool = False,
    ) -> None:
        before = put(
            self._page, Slot(self._path, cell_id, cell, above, is_marker), expected, show=True, may_run=may_run
        )
        self._on_change(before, cell["source"] if cell else None)


def put(page: Page, slot: Slot, expected: str | None, *, show: bool = False, may_run: bool = True) -> Slot:
    """Make the notebook hold `slot`, if that cell's source is `expected` (None: absent). Returns what it held."""
    before = page.ask(
        "put", path=slot.notebook, id=slot.id, expected=expected, cell=slot.cell, above=list(slot.above), show=show
    )
    if not slot.notebook:
        queued.supersede(before["queued"], slot.cell["source"] if slot.cell and may_run else "")
    return Slot(slot.notebook, slot.id, before["cell"], before["above"], slot.is_marker)
