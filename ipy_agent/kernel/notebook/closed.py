"""A notebook that no page has open, changed on disk."""

from collections.abc import Collection
from pathlib import Path

from ipy_agent.core.errors import ToolError
from ipy_agent.core.files import write_atomically
from ipy_agent.kernel.notebook.cell import Cell
from ipy_agent.kernel.notebook.file import NotebookFile


class ClosedNotebook:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        self.files = (path,)
        self._path = path

    def cells(self, outputs: Collection[str] | bool = ()) -> list[Cell]:
        return NotebookFile.load(self._path).cells

    def insert(self, source: str, cell_type: str, after: str | None) -> str:
        file = NotebookFile.load(self._path) if self._path.exists() else NotebookFile.new()
        data, cell_id = file.inserted(source, cell_type, after)
        write_atomically(self._path, data)
        return cell_id

    def edit(self, cell: Cell, source: str) -> str:
        data, cell_id = self._holding(cell).edited(cell.id, source)
        write_atomically(self._path, data)
        return cell_id

    def delete(self, cell: Cell) -> None:
        write_atomically(self._path, self._holding(cell).deleted(cell.id))

    def _holding(self, cell: Cell) -> NotebookFile:
        file = NotebookFile.load(self._path)
        if not any((other.id, other.source) == (cell.id, cell.source) for other in file.cells):
            raise ToolError(f"Cell {cell.id} has been changed. Read it again.")
        return file
