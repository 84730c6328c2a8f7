"""What the tools need of a notebook, whether it is in a page, on disk or out of reach."""

from collections.abc import Collection
from pathlib import Path
from typing import Protocol

from ipy_agent.kernel.notebook.cell import Cell

TOP = "top"


class Notebook(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def files(self) -> tuple[Path, ...]:
        """What the gate must judge before this notebook is read or changed."""

    def cells(self, outputs: Collection[str] | bool = ()) -> list[Cell]:
        """Only the cells named in `outputs`, or all if it is True, are sure to have their outputs whole."""

    def insert(self, source: str, cell_type: str, after: str | None) -> str:
        """Return the new cell's id."""

    def edit(self, cell: Cell, source: str) -> str:
        """Return the cell's id afterwards. Raises ToolError if it is no longer as `cell` has it."""

    def delete(self, cell: Cell) -> None: ...
