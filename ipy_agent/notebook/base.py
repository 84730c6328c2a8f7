"""What the tools need of a notebook, whether it is in a page, on disk or out of reach."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol


@dataclass(frozen=True)
class Cell:
    id: str
    cell_type: str
    source: str
    execution_count: int | None = None
    outputs: list[dict[str, Any]] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    queued: bool = False  # Run All will run it once the turn has ended
    keeps_outputs: bool = True  # not where they were shown under the prompt

    @classmethod
    def from_json(cls, cell: Mapping[str, Any], id: str | None = None) -> "Cell":
        """From a cell as format 4 holds it. Before 4.5 cells have no id of their own, so one is passed in."""
        return cls(
            id or cell["id"],
            cell["cell_type"],
            "".join(cell.get("source", "")),
            cell.get("execution_count"),
            cell.get("outputs", []),
            cell.get("metadata", {}),
        )

    @property
    def ours(self) -> dict[str, Any]:
        """Besides AGENTS_MARK: its first `id`, that of its `prompt`, and a digest if it is a closing `answer`."""
        found = self.metadata.get(OUR_KEY)
        return found if isinstance(found, dict) else {}

    @property
    def by_agent(self) -> bool:
        return self.ours.get("author") == "agent"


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


# A cell, wherever its notebook is.

OUR_KEY = "ipy_agent"
AGENTS_MARK = {"version": 1, "author": "agent"}


# A cell's place in an open notebook: what the kernel changes, and what undo keeps.


@dataclass(frozen=True)
class Slot:
    notebook: str  # "" for the kernel's own
    id: str
    cell: dict[str, Any] | None  # as notebook files hold it, with its source as one string; None if absent
    above: Sequence[str] = ()  # the ids of the cells above it, nearest first
    is_marker: bool = False  # The change only adds the marker or the closing answer, which is no news to the user.
