"""What a turn did to the cells of open notebooks. Closed ones are files."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Difference
from ipy_agent.core.text import diff, shorten
from ipy_agent.notebook.base import Slot
from ipy_agent.undo.journal import Reverted


class OpenNotebooks(Protocol):
    """Both methods raise ToolError, with the reason, if they cannot do their job."""

    def put(self, slot: Slot, expected: str | None) -> Slot:
        """If the cell has the `expected` source, fill the slot and return what it held."""

    def sources(self, notebook: str) -> dict[str, str]:
        """The source of each cell, by id."""


@dataclass
class Pages:
    """The way to the open notebooks. It is set anew for each undo, since a reload makes a new page."""

    current: OpenNotebooks | None = None

    def reach(self) -> OpenNotebooks:
        if self.current is None:
            raise ToolError("The notebook's page cannot be reached from here.")
        return self.current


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

    def _net(self) -> list[tuple[Slot, str | None]]:
        """Each cell as it first was, with its last source. A marker is no news to the user."""
        net: dict[tuple[str, str], tuple[Slot, str | None]] = {}
        for before, after in self.changes:
            key = (before.notebook, before.id)
            net[key] = (net.get(key, (before,))[0], after)
        return [(before, after) for before, after in net.values() if not before.is_marker]

    def written(self) -> set[str]:
        return {before.id for before, after in self._net() if _source(before) != after and not before.notebook}

    def differences(self) -> list[Difference]:
        found = []
        for before, after in self._net():
            old, name = _source(before), _name(before, after)
            if old == after:
                continue
            changes = diff(old or "", after or "")
            if old is None:
                found.append(Difference(name, "added", changes, "added"))
            elif after is None:
                found.append(Difference(name, "deleted", changes, "removed"))
            else:
                found.append(Difference(name, "edited", changes))
        return found

    def uncertain(self) -> list[Difference]:
        return []

    def remains(self) -> list[str]:
        left: list[str] = []
        sources: dict[str, dict[str, str]] = {}
        for before, after in self._net():
            try:
                if before.notebook not in sources:
                    sources[before.notebook] = self.pages.reach().sources(before.notebook)
                if sources[before.notebook].get(before.id) not in (after, _source(before)):
                    raise ToolError("It has been changed since.")
            except ToolError as error:
                left.append(_left(before, after, error))
        return left

    def revert(self, *, uncertain: bool = False) -> Reverted:
        inverse = CellRecord(self.pages)
        left: dict[tuple[str, str], str] = {}
        for before, after in reversed(self.changes):
            if (key := (before.notebook, before.id)) in left:
                continue
            try:
                inverse.saw(self.pages.reach().put(before, after), _source(before))
            except ToolError as error:
                left[key] = _left(before, after, error)
        reverted = Reverted(inverse, left=list(left.values()))
        for before, after in self._net():
            if (before.notebook, before.id) not in left and (before.cell or after is not None):
                (reverted.restored if before.cell else reverted.removed).append(_name(before, after, "{}"))
        return reverted


def _left(before: Slot, after: str | None, error: ToolError) -> str:
    return f"{_name(before, after, 'Cell “{}”')} was left as it is. {str(error).partition('. Try')[0]}"


def _source(slot: Slot) -> str | None:
    return slot.cell["source"] if slot.cell else None


def _name(before: Slot, after: str | None, form: str = "cell “{}”") -> str:
    return form.format(shorten(_source(before) or after or "", 40)) + f" in {before.notebook}" * bool(before.notebook)
