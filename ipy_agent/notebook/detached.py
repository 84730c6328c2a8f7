"""Where no page can be reached: cells run under the prompt, and the user's notebook is at most read."""

import secrets
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from ipy_agent.core.errors import ToolError
from ipy_agent.kernel.execute import Execution, run_in_place
from ipy_agent.kernel.outputs import error_name
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook.base import AGENTS_MARK, OUR_KEY, Cell

MAX_CELLS = 200


class DetachedNotebook:
    """`own` holds the agent's cells, and lasts as long as the conversation."""

    name = "the notebook"
    files: tuple[Path, ...] = ()
    in_place = True

    def __init__(self, shell: Shell, own: dict[str, Cell], read_users: Callable[[], list[Cell]]) -> None:
        self._shell, self._own, self._read_users = shell, own, read_users
        self._worked: dict[str, str] = {}

    def cells(self, outputs: Collection[str] | bool = ()) -> list[Cell]:
        return [*self._read_users(), *self._own.values()]

    def cells_around(self, cell_id: str) -> list[Cell]:
        """All the cells, if they can be read. The agent's own do not depend on the user's saved file."""
        try:
            return self.cells()
        except ToolError:
            if cell_id not in self._own:
                raise
            return list(self._own.values())

    def insert(self, source: str, cell_type: str, after: str | None) -> str:
        cell = Cell(secrets.token_hex(4), cell_type, source, metadata={OUR_KEY: AGENTS_MARK}, keeps_outputs=False)
        self._own[cell.id] = cell
        if len(self._own) > MAX_CELLS:
            del self._own[next(iter(self._own))]
        self._worked[cell.id] = source if cell_type == "code" else ""
        return cell.id

    def edit(self, cell: Cell, source: str) -> str:
        self._own[cell.id] = replace(cell, source=source)
        self._worked[cell.id] = source if cell.cell_type == "code" else ""
        return cell.id

    def delete(self, cell: Cell) -> None:
        del self._own[cell.id]
        self._worked.pop(cell.id, None)

    def require_changeable(self, cell: Cell) -> None:
        if cell.id not in self._own:
            raise ToolError(
                "The user's notebook cannot be reached from here, so their cells cannot be changed. "
                "Put the new code in a cell of your own with insert_cell, and tell them which cell it replaces."
            )

    def run(self, cell_id: str, source: str) -> Execution:
        execution = run_in_place(self._shell, source, cell_id)
        if cell_id in self._own:
            self._own[cell_id] = replace(self._own[cell_id], execution_count=execution.count)
            self._worked[cell_id] = "" if error_name(execution.outputs) else source
        return execution

    def working_code(self) -> str:
        """This turn's cells, less those that were left failing."""
        return "\n\n".join(filter(None, self._worked.values()))
