"""What a turn did to the cells of open notebooks, and putting them back. Closed notebooks are undone as files."""

from __future__ import annotations

from dataclasses import dataclass, field

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Difference
from ipy_agent.core.text import diff, shorten
from ipy_agent.notebook.base import CellChange, CellState, KernelNotebook, NotebookUnreachable, add_change
from ipy_agent.undo.journal import Reverted


@dataclass
class CurrentNotebook:
    """Where cell records find the notebook during an undo. The turn's own connection may not outlive a reload."""

    notebook: KernelNotebook | None = None


@dataclass
class CellRecord:
    current: CurrentNotebook
    changes: list[CellChange] = field(default_factory=list)

    def forget(self, cell_id: str) -> None:
        """Leave this cell of the kernel's own notebook out of any undo."""
        self.changes = [change for change in self.changes if (change[0].notebook, change[0].id) != ("", cell_id)]

    def written(self) -> set[str]:
        """The ids of the cells of the kernel's own notebook whose source the turn changed."""
        return {before.id for before, after in self._net_changes() if before.source != after and not before.notebook}

    def differences(self) -> list[Difference]:
        found = []
        moved = {(before.notebook, before.id) for before, _ in self.changes if before.is_move}
        for before, after in self._net_changes():
            if before.source == after:
                if after is not None and (before.notebook, before.id) in moved:
                    found.append(Difference(f"cell {_name(before, after)}", "moved", kind="moved"))
                continue
            name, lines = f"cell {_name(before, after)}", diff(before.source or "", after or "")
            if before.source is None:
                found.append(Difference(name, "added", lines, "added"))
            elif after is None:
                found.append(Difference(name, "deleted", lines, "removed"))
            else:
                found.append(Difference(name, "edited", lines, cell_id="" if before.notebook else before.id))
        return found

    def uncertain(self) -> list[Difference]:
        return []

    def revert(self, *, uncertain: bool = False) -> Reverted:
        notebook, inverse = self.current.notebook, CellRecord(self.current)
        assert notebook, "UndoHistory.move sets it"
        left: dict[tuple[str, str], str] = {}
        for before, after in reversed(self.changes):
            if (key := (before.notebook, before.id)) in left:
                continue
            try:
                add_change(inverse.changes, notebook.restore(before, after), before.source)
            except ToolError as error:
                why = "The notebook's page cannot be reached." if isinstance(error, NotebookUnreachable) else error
                left[key] = f"Cell {_name(before, after)} was left as it is. {why}"
        reverted = Reverted(inverse, left=list(left.values()))
        for before, after in self._net_changes():
            if (before.notebook, before.id) not in left and (before.cell or after is not None):
                (reverted.restored if before.cell else reverted.removed).append(_name(before, after, quoted=False))
        return reverted

    def _net_changes(self) -> list[CellChange]:
        """Each cell as it first was, with its last source. The answered marker and the answer are left out."""
        net: dict[tuple[str, str], CellChange] = {}
        for before, after in self.changes:
            key = (before.notebook, before.id)
            net[key] = (net.get(key, (before,))[0], after)
        return [(before, after) for before, after in net.values() if not before.is_marker]


def _name(before: CellState, after: str | None, *, quoted: bool = True) -> str:
    start = shorten(before.source or after or "", 40)
    name = f"“{start}”" if quoted else start
    return f"{name} in {before.notebook}" if before.notebook else name
