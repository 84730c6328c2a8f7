"""Notebooks that no page connects us to: VS Code, Colab, a terminal, a batch run, and files that are not open."""

import os
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.fileio import write_atomically
from ipy_agent.kernel import compat
from ipy_agent.kernel.execute import Execution, run_in_place
from ipy_agent.kernel.outputs import error_name
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook import markers
from ipy_agent.notebook.base import AGENTS_MARK, OUR_KEY, Cell, FrontendInfo, KernelNotebook, Notebook
from ipy_agent.notebook.ipynb import NotebookFile

MAX_LOOSE_CELLS = 200


class DetachedNotebook(KernelNotebook):
    """The user's cells can only be read, from the saved file. The agent's run under the prompt.

    `loose_cells` holds the agent's cells for as long as the conversation lasts. With `offers_cell`, the front end
    can show one new cell below the prompt when the turn ends.
    """

    name = "the notebook"
    has_order = False

    def __init__(self, shell: Shell, info: FrontendInfo, loose_cells: dict[str, Cell], *, offers_cell: bool) -> None:
        super().__init__(info)
        self.own_files = set(filter(None, [_saved_file(shell)]))
        self._shell, self._loose_cells, self._offers_cell = shell, loose_cells, offers_cell
        self._to_hand_over: dict[str, None] = {}  # the ids of the cells that this turn wrote or ran, in order

    def cells(self, outputs: Collection[str] | bool = ()) -> list[Cell]:
        return [*self._users_cells(), *self._loose_cells.values()]

    def cells_around(self, cell_id: str) -> list[Cell]:
        try:
            return self.cells()
        except ToolError:
            if cell_id not in self._loose_cells:
                raise
            return list(self._loose_cells.values())  # A damaged saved file must not lock the agent's own cells.

    def insert(self, source: str, cell_type: str, after: str | None) -> str:
        cell = Cell(secrets.token_hex(4), cell_type, source, metadata={OUR_KEY: AGENTS_MARK}, keeps_outputs=False)
        self.edit(cell, source)
        if len(self._loose_cells) > MAX_LOOSE_CELLS:
            del self._loose_cells[next(iter(self._loose_cells))]
        return cell.id

    def edit(self, cell: Cell, source: str) -> str:
        self._keep(replace(cell, source=source), failed=False)
        return cell.id

    def delete(self, cell: Cell) -> None:
        del self._loose_cells[cell.id]

    def require_changeable(self, cell: Cell) -> None:
        if cell.id not in self._loose_cells:
            raise ToolError(
                "The user's notebook cannot be reached from here, so their cells cannot be changed. "
                "Put the new code in a cell of your own with insert_cell, and tell them which cell it replaces."
            )

    def run(self, cell_id: str, source: str) -> Execution:
        execution = run_in_place(self._shell, source, cell_id)
        if cell_id in self._loose_cells:
            cell = replace(self._loose_cells[cell_id], execution_count=execution.count)
            self._keep(cell, failed=bool(error_name(execution.outputs)))
        return execution

    def notebook_at(self, file: Path) -> Notebook:
        if file in self.own_files:
            return self
        if self.prompt_id and file.is_file():
            with suppress(ToolError):  # After a rename, only the prompt's cell shows that the file is this notebook.
                if any(cell.id == self.prompt_id for cell in NotebookFile.load(file).cells):
                    return self
        return ClosedNotebook(file)

    def end_turn(self) -> None:
        """Offer the code that worked as one new cell, so that it is not left in an output."""
        code = "\n\n".join(cell.source for cell in self._turns_cells() if cell.cell_type == "code")
        if self._offers_cell and code:
            self._shell.set_next_input(code)

    def _keep(self, cell: Cell, *, failed: bool) -> None:
        noted = {"failed": failed, "prompt": self._prompt_key()}
        self._loose_cells[cell.id] = replace(cell, metadata={OUR_KEY: cell.agent_metadata | noted})
        self._to_hand_over[cell.id] = None

    def _prompt_key(self) -> str:
        """The cell's id alone is not enough, since VS Code gives it to another cell when the notebook is reopened."""
        return f"{self.prompt_id} {markers.digest(markers.prompt_in(self.prompt_source))}"

    def _turns_cells(self) -> list[Cell]:
        return working(self._loose_cells[key] for key in self._to_hand_over if key in self._loose_cells)

    def _users_cells(self) -> list[Cell]:
        return next((NotebookFile.load(file).cells for file in self.own_files if file.is_file()), [])


class PayloadNotebook(DetachedNotebook):
    """VS Code without our extension. When the running cell ends, it carries out each `set_next_input` payload.

    A payload rewrites that cell, or adds a code cell straight below it. No other cell can be changed.
    """

    def __init__(self, shell: Shell, info: FrontendInfo, loose_cells: dict[str, Cell], *, offers_cell: bool) -> None:
        super().__init__(shell, info, loose_cells, offers_cell=offers_cell)
        self._answer = ""
        for payload in shell.payload_manager.read_payload():
            if payload.get("replace"):  # An earlier command in the same cell has rewritten it.
                self.prompt_source = payload["text"]

    def rewrite(self, cell_id: str, before: str, after: str) -> None:
        if cell_id == self.prompt_id and after != before:
            self._send(after, replace=True)

    def insert_answer(self, source: str, metadata: Mapping[str, Any]) -> bool:
        self._answer = source
        return False  # Its cell arrives unrun, so the answer also stays under the prompt.

    def mark_answered(self, marked_source: str, old_answers: Sequence[Cell]) -> None:
        self._send(marked_source, replace=True)

    def end_turn(self) -> None:
        """A prompt that carries on from a failed turn gets that turn's cells again, since the new ones go on top."""
        if markers.prompt_in(self.prompt_source):
            key = self._prompt_key()
            earlier = [cell.id for cell in self._loose_cells.values() if cell.agent_metadata.get("prompt") == key]
            self._to_hand_over = dict.fromkeys(earlier)
        answer = [Cell("", "markdown", self._answer)] if self._answer else []
        for cell in [*self._turns_cells(), *answer]:
            self._send(cell.source if cell.cell_type == "code" else f"%%markdown\n{cell.source}", replace=False)

    def _send(self, text: str, *, replace: bool) -> None:
        """The payload goes first in the list, which puts its cell below those that were sent before it."""
        payloads = self._shell.payload_manager.read_payload()
        if replace:
            payloads[:] = [payload for payload in payloads if not payload.get("replace")]
        payloads.insert(0, {"source": "set_next_input", "text": text, "replace": replace})


class ColabNotebook(DetachedNotebook):
    """Colab keeps no file beside the kernel, but its page sends the cells on request."""

    def _users_cells(self) -> list[Cell]:
        cells = compat.colab_cells()
        return [Cell.from_json(cell, cell.get("metadata", {}).get("id", f"c{n}")) for n, cell in enumerate(cells, 1)]


class ClosedNotebook(Notebook):
    """A notebook that no page has open. Each change is written to its file at once."""

    is_open = False

    def __init__(self, path: Path) -> None:
        self.name, self.files, self._path = path.name, (path,), path

    def cells(self, outputs: Collection[str] | bool = ()) -> list[Cell]:
        return NotebookFile.load(self._path).cells

    def insert(self, source: str, cell_type: str, after: str | None) -> str:
        file = NotebookFile.load(self._path) if self._path.exists() else NotebookFile.new()
        data, cell_id = file.inserted(source, cell_type, after)
        write_atomically(self._path, data)
        return cell_id

    def edit(self, cell: Cell, source: str) -> str:
        data, cell_id = self._load_if_unchanged(cell).edited(cell.id, source)
        write_atomically(self._path, data)
        return cell_id

    def delete(self, cell: Cell) -> None:
        write_atomically(self._path, self._load_if_unchanged(cell).deleted(cell.id))

    def move(self, cells: Sequence[Cell], after: str) -> None:
        write_atomically(self._path, NotebookFile.load(self._path).moved([cell.id for cell in cells], after))

    def _load_if_unchanged(self, cell: Cell) -> NotebookFile:
        file = NotebookFile.load(self._path)
        if not any((other.id, other.source) == (cell.id, cell.source) for other in file.cells):
            raise ToolError(f"Cell {cell.id} has been changed. Read it again.")
        return file


def working(loose_cells: Iterable[Cell]) -> list[Cell]:
    """The cells worth keeping: all but the empty ones, and those whose last run failed."""
    return [cell for cell in loose_cells if cell.source.strip() and not cell.agent_metadata.get("failed")]


def _saved_file(shell: Shell) -> Path | None:
    """Where the front end said that the notebook was when the kernel started. A rename makes this stale."""
    name = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
    if not isinstance(name, str) or not name.endswith(".ipynb"):
        return None
    # Older servers give a path relative to their root, and start the kernel in the notebook's folder.
    return Path(os.path.realpath(name if Path(name).is_absolute() else Path(shell.starting_dir, Path(name).name)))
