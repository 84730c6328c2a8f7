"""A cell, wherever its notebook is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

OUR_KEY = "ipy_agent"
AGENTS_MARK = {"version": 1, "author": "agent"}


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
