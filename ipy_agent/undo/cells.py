"""What a turn did to the cells of open notebooks. Closed ones are files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ipy_agent.core.diff import diff
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Difference
from ipy_agent.core.slots import Slot
from ipy_agent.core.text import shorten
from ipy_agent.undo.record import Reverted

Put = Callable[[Slot, str | None], Slot]  # if the cell has that source, fill the slot and return what it held


@dataclass
class Pages:
    """The way to the open notebooks. It is set anew for each undo, since a reload makes a new page."""

    put: Put | None = None


@dataclass
class CellRecord:
    pages: Pages
    changes: list[tuple[Slot, str | None]] = field(default_factory=list)  # a slot as it was, and its source after

    def saw(self, before: Slot, after: str | None) -> None:
        if self.changes and after is not None:
            first, latest = self.changes[-1]
            if (first.notebook, first.id, latest) == (before.notebook, before.id, _source(before)):
                self.changes[-1] = (first, after)  # Inserting, running and mending a cell is one change.
                return
        self.changes.append((before, after))

    def forget(self, cell_id: str) -> None:
        self.changes = [change for change in self.changes if (change[0].notebook, change[0].id) != ("", cell_id)]

    def differences(self) -> list[Difference]:
        net: dict[tuple[str, str], tuple[Slot, str | None]] = {}
        for before, after in self.changes:
            key = (before.notebook, before.id)
            net[key] = (net.get(key, (before,))[0], after)
        found = []
        for before, after in net.values():
            old = _source(before)
            if old != after and not before.is_marker:
                what = "added" if old is None else "deleted" if after is None else "edited"
                found.append(Difference(_name(before, after), what, diff(old or "", after or "")))
        return found

    def revert(self) -> Reverted:
        inverse = CellRecord(self.pages)
        restored: dict[tuple[str, str], str] = {}
        left: dict[tuple[str, str], str] = {}
        for before, after in reversed(self.changes):
            key, name = (before.notebook, before.id), _name(before, after)
            if key in left:
                continue
            try:
                if self.pages.put is None:
                    raise ToolError("The notebook's page cannot be reached from here.")
                inverse.saw(self.pages.put(before, after), _source(before))
            except ToolError as error:
                left[key] = f"{name[0].upper()}{name[1:]} was left as it is. {str(error).partition('. Try')[0]}"
                restored.pop(key, None)
            else:
                if not before.is_marker:
                    restored[key] = _name(before, after, "{}")
        return Reverted(inverse, list(restored.values()), list(left.values()))


def _source(slot: Slot) -> str | None:
    return slot.cell["source"] if slot.cell else None


def _name(before: Slot, after: str | None, form: str = "cell “{}”") -> str:
    return form.format(shorten(_source(before) or after or "", 40)) + f" in {before.notebook}" * bool(before.notebook)
