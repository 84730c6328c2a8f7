"""Giving a cell the text that it asked for, as a front end does after `%load` or `%recall`."""

from dataclasses import replace

from ipy_agent.core.errors import ToolError
from ipy_agent.kernel.execution import Execution
from ipy_agent.kernel.notebook.detached import DetachedNotebook
from ipy_agent.kernel.notebook.live import LiveNotebook

_MAX_TEXT = 1_000_000


def with_next_input(notebook: LiveNotebook | DetachedNotebook, cell_id: str, execution: Execution) -> Execution:
    """Put the text in the notebook, unrun, and add to `execution` what the model must know of that."""
    if (offered := execution.next_input) is None or execution.interrupted:
        return execution
    text = offered.text.replace("\r\n", "\n")
    try:
        if len(text) > _MAX_TEXT:
            raise ToolError(f"A cell may hold {_MAX_TEXT:,} characters. Use %run.")
        cell = next((cell for cell in notebook.cells() if cell.id == cell_id), None)
        if offered.replace and cell:
            notebook.require_changeable(cell)
            holder = notebook.edit(cell, text)
        else:
            holder = notebook.insert(text, "code", cell_id if cell else None)
        note = f"Cell {holder} now holds the loaded text, which has not run. Read it, or run it with run_cell."
    except ToolError as error:
        note = f"The loaded text was put in no cell. {error}"
    return replace(execution, caveat=f"{execution.caveat} {note}".strip())
