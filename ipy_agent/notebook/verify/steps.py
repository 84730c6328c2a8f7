"""The code cells of a notebook, as the fresh kernel will get them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ipy_agent.core.text import inline_code, shorten
from ipy_agent.kernel.analysis.names import Names, names_in
from ipy_agent.notebook.agent_code import Stripper
from ipy_agent.notebook.base import Cell


@dataclass(frozen=True, eq=False)
class Step:
    position: int  # among all cells, from 1
    cell: Cell
    code: str  # without the agent's own
    names: Names
    needs_agent: frozenset[str]

    def __str__(self) -> str:
        return f"cell {self.position} ({inline_code(shorten(self.cell.id))})"

    @property
    def title(self) -> str:
        return "C" + str(self)[1:]

    @property
    def runs(self) -> bool:
        return bool(self.code.strip()) and not self.tagged("skip-execution")

    @property
    def has_run_before(self) -> bool:
        return self.cell.execution_count is not None or bool(self.cell.outputs)

    def tagged(self, tag: str) -> bool:
        tags = self.cell.metadata.get("tags")
        return isinstance(tags, list) and tag in tags


def steps_of(cells: Sequence[Cell]) -> list[Step]:
    stripper, steps = Stripper(), []
    for position, cell in enumerate(cells, 1):
        if cell.cell_type == "code" and cell.source.strip():
            stripped = stripper.without_agent(cell.source)
            steps.append(Step(position, cell, stripped.source, names_in(stripped.source), stripped.needs))
    return steps
