"""read_notebook, insert_cell, edit_cell, delete_cell and run_cell."""

import re
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from ipy_agent.core import magics
from ipy_agent.core.diff import diff, tally
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action, Effect, Language
from ipy_agent.core.text import count, shorten, some
from ipy_agent.core.tool import Output, Steps
from ipy_agent.kernel.analysis.names import orphaned, stale_after
from ipy_agent.kernel.notebook.cell import Cell
from ipy_agent.kernel.notebook.closed import ClosedNotebook
from ipy_agent.kernel.notebook.detached import DetachedNotebook
from ipy_agent.kernel.notebook.prose import inert
from ipy_agent.kernel.notebook.protocol import TOP, Notebook
from ipy_agent.safety.secrets import unmasked
from ipy_agent.tools.context import Context
from ipy_agent.tools.jupytext import with_pair_named
from ipy_agent.tools.naming import locate
from ipy_agent.tools.outline import in_full, outline
from ipy_agent.tools.python import run_as_cell
from ipy_agent.tools.withholding import WITHHELD_TEXT, without_prose

MAX_SOURCE = 1_000_000
_IN_ORDER = "Run All has queued it, and runs it in its order after this turn."


def read_notebook(
    context: Context, /, cell_ids: Annotated[list[str], Field(max_length=200)] | None = None, path: str = ""
) -> Steps:
    """Outline the notebook, unsaved edits included, or give the named cells with outputs.
    In all cell tools, `path` means another notebook."""
    notebook = _notebook(context, path)
    yield Action("read", f"Read {notebook.name}", paths=notebook.files)
    for file in notebook.files:
        context.ledger.note(file)
    return _read(context, notebook, cell_ids or [])


def _read(context: Context, notebook: Notebook, cell_ids: list[str]) -> Output:
    def saw(cell: Cell) -> None:
        if cell.source != WITHHELD_TEXT:
            context.cells_seen[notebook.files, cell.id] = real[cell.id]

    cells, budget = notebook.cells(cell_ids), context.room
    real = {cell.id: cell.source for cell in cells}
    cells = [replace(cell, source=context.mask(cell.source)) for cell in cells]
    if not context.values:
        cells = [without_prose(cell) for cell in cells]
    if not cell_ids:
        prompt_id = context.desk.place.cell_id if notebook is context.desk.own else ""
        return Output.plain(outline(cells, prompt_id, budget, saw), count(len(cells), "cell"))
    wanted = [_among(cells, cell_id) for cell_id in cell_ids]
    text, pictures = in_full(wanted, budget, saw, values=context.values)
    return Output(text, count(len(wanted), "cell"), tuple(pictures), bare=None if context.values else text)


def insert_cell(
    context: Context,
    /,
    source: str,
    cell_type: Literal["code", "markdown"] = "code",
    after: str = "",
    run: bool = True,
    path: str = "",
) -> Steps:
    """Add a cell, and run it unless `run` is false. It goes below your last one, or `after` a cell id or "top"."""
    notebook = _notebook(context, path)
    source = _prepared(unmasked(source, "", context.mask), cell_type)
    if after not in ("", TOP) and not notebook.files:
        _among(_cells_around(notebook, after), after)
    runs = run and _can_run(context, notebook, cell_type)
    effect: Effect = "code" if runs else "edit" if notebook.files else "add_cell"
    yield _action(context, notebook, effect, f"Cell: {_gist(source)}", source, _language(cell_type), runs and source)
    cell_id = notebook.insert(source, cell_type, after or None)
    context.cells_seen[notebook.files, cell_id] = source
    if runs:
        return run_as_cell(context, cell_id, source).headed(f"Added and ran cell {cell_id}.")
    if cell_type == "code":
        return _saved(notebook, Output.plain(f"Added cell {cell_id}, not run.", "not run"))
    return _saved(notebook, Output.plain(f"Added cell {cell_id}."))


def edit_cell(context: Context, /, cell_id: str, source: str, run: bool = True, path: str = "") -> Steps:
    """Replace a cell's whole source, and run it unless `run` is false. Mend a failed cell with this."""
    notebook = _notebook(context, path)
    cells, cell = _for_change(context, notebook, cell_id)
    source = _prepared(unmasked(source, cell.source, context.mask), cell.cell_type, cell.source)
    runs = run and _can_run(context, notebook, cell.cell_type) and not _queued_before(cell, cells)
    will_run = runs or cell.queued
    changes = diff(cell.source, source, whole=will_run)
    title = f"Edit cell: {_gist(source)}"
    action = _action(context, notebook, "code" if will_run else "edit", title, changes, "diff", will_run and source)
    yield replace(action, also="edit") if will_run and not cell.by_agent else action
    cell_id = notebook.edit(cell, source)
    context.cells_seen[notebook.files, cell_id] = source
    if not runs:
        output = Output.plain(f"Changed cell {cell_id}, not run.", tally(changes)).noting(_IN_ORDER * cell.queued)
        output = _saved(notebook, output)
    else:
        output = run_as_cell(context, cell_id, source).headed(f"Changed and ran cell {cell_id}.")
    changed = [replace(other, source=source) if other is cell else other for other in cells]
    if cell.cell_type == "code" and (lost := orphaned(changed, cell.source)):
        names = some(lost, 10)
        output = output.noting(f"No cell defines {names} any more, so a fresh run would fail. Put those lines back.")
    return output if output.failed else _naming_stale(output, stale_after(changed, cell.id), cells)


def delete_cell(context: Context, /, cell_id: str, path: str = "") -> Steps:
    """Delete a cell."""
    notebook = _notebook(context, path)
    _, cell = _for_change(context, notebook, cell_id)
    action = _action(context, notebook, "edit", f"Delete cell: {_gist(cell.source)}", diff(cell.source, ""), "diff")
    yield replace(action, also="delete")
    notebook.delete(cell)
    return _saved(
        notebook, Output.plain(f"Deleted cell {cell_id}. Any variables that it made are still in the kernel.")
    )


def run_cell(context: Context, /, cell_id: str) -> Steps:
    """Run a cell as it is."""
    notebook = context.desk.own
    cell = _among(cells := _cells_around(notebook, cell_id), cell_id)
    if earlier := _queued_before(cell, cells):
        raise ToolError(f"Not run. {_IN_ORDER} To see it sooner, first run {', '.join(earlier[:20])}.")
    if cell.cell_type != "code" or cell.id == context.desk.place.cell_id:
        raise ToolError(f"Cell {cell_id} holds text or the current prompt, so there is nothing to run.")
    yield _action(context, notebook, "code", f"Run cell: {_gist(cell.source)}", cell.source, "python", cell.source)
    return run_as_cell(context, cell.id, cell.source)


def _notebook(context: Context, path: str) -> Notebook:
    if not path:
        return context.desk.own
    file = locate(path)
    if file.suffix != ".ipynb":
        raise ToolError("`path` must name an .ipynb file. For the current notebook, leave it out.")
    return context.desk.notebook_at(file)


def _saved(notebook: Notebook, output: Output) -> Output:
    """An open notebook is saved by Jupyter, and Jupytext then writes both halves of a pair."""
    return with_pair_named(output, notebook.files[0]) if isinstance(notebook, ClosedNotebook) else output


def _cells_around(notebook: Notebook, cell_id: str) -> list[Cell]:
    return notebook.cells_around(cell_id) if isinstance(notebook, DetachedNotebook) else notebook.cells()


def _among(cells: list[Cell], cell_id: str) -> Cell:
    if cell := next((cell for cell in cells if cell.id == cell_id), None):
        return cell
    raise ToolError(f"There is no cell with the id {shorten(cell_id)}. read_notebook lists the ids.")


def _for_change(context: Context, notebook: Notebook, cell_id: str) -> tuple[list[Cell], Cell]:
    # Before anything is read: only the gate may open a notebook that the model has not seen.
    if (notebook.files, cell_id) not in context.cells_seen:
        raise ToolError(f"Read cell {shorten(cell_id)} first, with read_notebook and cell_ids.")
    cells = _cells_around(notebook, cell_id)
    cell = _among(cells, cell_id)
    if notebook is context.desk.own:
        context.desk.own.require_changeable(cell)
        if cell.id == context.desk.place.cell_id:
            raise ToolError("That cell holds the current prompt, so it stays as it is.")
    if context.cells_seen[notebook.files, cell_id] != cell.source:
        raise ToolError(f"Cell {cell_id} changed since you read it. Read it again, and keep those changes.")
    return cells, cell


def _prepared(source: str, cell_type: str, before: str = "") -> str:
    if len(source) > MAX_SOURCE:
        raise ToolError(f"A cell may hold {MAX_SOURCE:,} characters. Put data in a file, and load it.")
    source = source.replace("\r\n", "\n")  # The editor would, and the cell would then seem changed.
    return inert(source, users=before) if cell_type == "markdown" else source


def _queued_before(cell: Cell, cells: list[Cell]) -> list[str]:
    """Running a queued cell cancels its place in the queue, which is right only if it is next."""
    above = cells[: cells.index(cell)] if cell.queued else []
    return [other.id for other in above if other.queued and not magics.is_ours(other.source)]


def _can_run(context: Context, notebook: Notebook, cell_type: str) -> bool:
    return cell_type == "code" and notebook is context.desk.own and context.mode != "suggest"


def _gist(source: str) -> str:
    """A title's worth, from past the imports, which say little."""
    return shorten(re.sub(r"\A(\s*(import|from) .*\n)+", "", source[:5000]).strip() or source)


def _language(cell_type: str) -> Language:
    return "python" if cell_type == "code" else "text"


def _action(
    context: Context,
    notebook: Notebook,
    effect: Effect,
    title: str,
    detail: str,
    language: Language,
    code: str | bool = "",
) -> Action:
    own = notebook is context.desk.own
    title = title if own else f"{notebook.name}: {title}"
    in_place = own and context.desk.own.in_place
    return Action(effect, title, detail, language, notebook.files, in_place=in_place, code=str(code or ""))


def _naming_stale(output: Output, stale: list[Cell], cells: list[Cell]) -> Output:
    positions = {cell.id: position for position, cell in enumerate(cells, 1)}
    stale = [cell for cell in stale if cell.execution_count][:20]
    if not stale:
        return output
    for_user = ", ".join(f"{positions[cell.id]} ({shorten(cell.source, 30)})" for cell in stale)
    output = output.noting(f"Later cells that depend on it are now stale: {', '.join(cell.id for cell in stale)}.")
    return replace(output, findings=(*output.findings, f"Now stale: cell {for_user}"))
