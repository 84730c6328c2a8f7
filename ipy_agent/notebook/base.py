"""What the agent needs of a notebook. A new front end subclasses `KernelNotebook`, and `frontends.py` chooses it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ipy_agent.core.errors import ToolError
from ipy_agent.kernel.execute import Execution

OUR_KEY = "ipy_agent"  # in a cell's metadata
AGENTS_MARK = {"version": 1, "author": "agent"}
TOP = "top"  # as the cell to insert after
MAX_SOURCE = 1_000_000  # characters in one cell

FrontendKind = Literal[
    "live", "live VS Code", "no extension", "other version", "VS Code", "Colab", "no page", "terminal"
]


@dataclass(frozen=True)
class FrontendInfo:
    """Where a prompt or a command was typed. "live" is JupyterLab or Notebook 7 with our extension."""

    kind: FrontendKind
    client: str = ""  # the id of the browser page, or of the VS Code window
    cell_id: str = ""  # the cell that was run, if there is one
    source: str = ""  # that cell's source
    notebook: str = ""  # the notebook's URI, in "live VS Code"

    @property
    def is_live(self) -> bool:
        """Whether the notebook's cells can be changed."""
        return self.kind in ("live", "live VS Code")

    @property
    def has_page_link(self) -> bool:
        """Whether a page with our JupyterLab extension answers on `page_link`."""
        return self.kind == "live"

    @property
    def needs_setup(self) -> bool:
        """Whether `ipy-agent setup` would make it live."""
        return self.kind in ("no extension", "other version")


@dataclass(frozen=True)
class Cell:
    id: str
    cell_type: str
    source: str
    execution_count: int | None = None
    outputs: list[dict[str, Any]] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    queued: bool = False  # Run All will run it once the turn has ended
    keeps_outputs: bool = True  # False if its outputs were shown under the prompt's cell instead
    attachments: dict[str, Any] = field(default_factory=dict)  # the pictures pasted into a Markdown cell, by name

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
            attachments=cell.get("attachments") or {},
        )

    @property
    def agent_metadata(self) -> dict[str, Any]:
        """AGENTS_MARK, the `id` it was made with, its `prompt`'s id, and an `answer`'s digest and `figures`."""
        found = self.metadata.get(OUR_KEY)
        return found if isinstance(found, dict) else {}

    @property
    def tags(self) -> list[Any]:
        found = self.metadata.get("tags")
        return found if isinstance(found, list) else []

    @property
    def by_agent(self) -> bool:
        return self.agent_metadata.get("author") == "agent"


@dataclass(frozen=True)
class CellState:
    """A cell's contents and position in an open notebook, or its absence: all that is needed to put it back."""

    notebook: str  # the page's path for it, or "" for the kernel's own
    id: str
    cell: dict[str, Any] | None  # as notebook files hold it, with its source as one string; None if absent
    above: Sequence[str] = ()  # the ids of the cells above it, nearest first
    is_marker: bool = False  # True for the answered marker and the closing answer, which a turn's summary leaves out
    is_move: bool = False  # True if only its position counts

    @property
    def source(self) -> str | None:
        return self.cell["source"] if self.cell else None


CellChange = tuple[CellState, str | None]  # the cell before, and its source after; None if it was deleted


def add_change(changes: list[CellChange], before: CellState, after: str | None) -> None:
    """Changes in a row to one cell, such as inserting, running and mending it, are kept as one."""
    if changes and after is not None:
        first, latest = changes[-1]
        follows = (first.notebook, first.id, latest) == (before.notebook, before.id, before.source)
        if follows and not (first.is_move or before.is_move):
            changes[-1] = (first, after)
            return
    changes.append((before, after))


class NotebookUnreachable(ToolError):
    """The page with the notebook is missing, or did not answer."""


class Notebook(ABC):
    """Any notebook whose cells the tools can read and change. Each method raises ToolError if it cannot."""

    name: str
    files: tuple[Path, ...] = ()  # the files that need permission before this notebook is read or changed
    is_open = True  # False if changes go straight to its file
    has_order = True  # False if the agent's cells have no place among the user's

    @abstractmethod
    def cells(self, outputs: Collection[str] | bool = ()) -> list[Cell]:
        """Only the cells named in `outputs`, or all if it is True, are sure to have their outputs in full."""

    @abstractmethod
    def insert(self, source: str, cell_type: str, after: str | None) -> str:
        """Return the new cell's id. `after` is a cell's id, TOP, or None for below the agent's last cell."""

    @abstractmethod
    def edit(self, cell: Cell, source: str) -> str:
        """Return the cell's id afterwards. Refuses if the cell's source is no longer that of `cell`."""

    @abstractmethod
    def delete(self, cell: Cell) -> None:
        """Refuses if the cell's source is no longer that of `cell`."""

    def move(self, cells: Sequence[Cell], after: str) -> None:
        """Put these cells, in this order, below the cell `after`, or at the TOP. For a notebook that `has_order`."""
        raise NotImplementedError

    def cells_around(self, cell_id: str) -> list[Cell]:
        """All the cells, or at least those that can be read together with this one."""
        return self.cells()

    def require_changeable(self, cell: Cell) -> None:  # noqa: B027
        """Refuse a change that cannot work, before the user is asked to approve it."""


class KernelNotebook(Notebook):
    """The notebook that this kernel belongs to. The defaults are those of a front end that cannot change its cells."""

    limits = ""  # a sentence on what this front end cannot do
    remedy = ""  # a sentence for the user on how to lift those limits
    output_under_prompt = True  # False if each of the agent's cells shows its own output
    links_to_cells = False  # True if a link to `#cell-id=ID` in a report leads to that cell
    anchor = ""  # the id of the cell that new ones follow, where they can be placed
    selected: Sequence[str] = ()  # the ids of the cells that the user had selected when they wrote in the chat

    def __init__(self, info: FrontendInfo) -> None:
        self.prompt_id, self.prompt_source = info.cell_id, info.source
        self.own_files: set[Path] = set()  # where this notebook is saved, as far as that is known
        self.other_files: dict[Path, str] = {}  # the other open notebooks, with the page's path for each
        self.changes: list[CellChange] = []  # what has been done to open notebooks, for undo

    @abstractmethod
    def run(self, cell_id: str, source: str) -> Execution: ...

    @abstractmethod
    def notebook_at(self, file: Path) -> Notebook:
        """The notebook saved in `file`: this one, another open one, or a closed one."""

    def require_closed(self, path: Path) -> None:
        """Writing over an open notebook's file would lose the user's unsaved edits, or be lost at their next save."""
        if path.suffix == ".ipynb":
            is_open = self.notebook_at(path).is_open
        else:
            is_open = path.is_dir() and any(file.is_relative_to(path) for file in (*self.own_files, *self.other_files))
        if is_open:
            raise ToolError(f"{path.name} is or holds an open notebook, so it is left alone. Use the cell tools.")

    def live_cells(self) -> list[Cell]:
        """The cells as the user sees them now, if they can also be changed. Otherwise none."""
        return []

    def rewrite(self, cell_id: str, before: str, after: str) -> None:
        """Change the text of a prompt or a command. Undo leaves this change alone."""

    def continue_after(self, cell_ids: Sequence[str]) -> None:
        """Put new cells below the last of these."""

    def insert_answer(self, source: str, metadata: Mapping[str, Any]) -> bool:
        """Add the closing answer as a Markdown cell. False if there is no place for one."""
        return False

    def insert_answer_below(self, old: Cell, source: str, metadata: Mapping[str, Any]) -> None:
        """For a notebook that has `live_cells`."""
        raise NotImplementedError

    def mark_answered(self, marked_source: str, old_answers: Sequence[Cell]) -> None:
        """Delete the prompt's earlier answers, and give its cell this source. Undo takes both back."""

    def restore(self, state: CellState, expected: str | None) -> CellState:
        """For undo: put a cell back, if its source is `expected` (None: absent). Returns the state that it had."""
        raise NotebookUnreachable("The notebook's page cannot be reached from here.")

    def end_turn(self) -> None:
        """Called once when a turn ends, however it ends."""
