"""The cell tools: read_notebook, insert_cell, edit_cell, delete_cell and run_cell. They work on any `Notebook`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action, Effect, Language
from ipy_agent.core.messages import Image
from ipy_agent.core.text import clip, count, diff, shorten, some, tally
from ipy_agent.kernel.outputs import MAX_IMAGES, error_name, read_outputs, without_blobs
from ipy_agent.notebook.base import MAX_SOURCE, TOP, Cell, Notebook
from ipy_agent.notebook.markdown import inert
from ipy_agent.notebook.stale import orphaned, stale_after
from ipy_agent.safety.secrets import unmasked
from ipy_agent.tools.base import Context, Output, Steps
from ipy_agent.tools.code import run_as_cell
from ipy_agent.tools.jupytext import with_pair_named
from ipy_agent.tools.text_files import locate

_OUTLINE_WIDTHS = (2000, 600, 200, 80, 30)  # characters of each cell, tried in turn until the outline fits
_MAX_OUTPUT = 6000  # characters of one cell's output
_MAX_NAMED = 20
_SHORTEST_PREFIX = 4
_WITHHELD_TEXT = "[Text that only the user can see.]"
_IN_ORDER = "Run All has queued it, and runs it in its order after this turn."


def read_notebook(
    context: Context, /, cell_ids: Annotated[list[str], Field(max_length=200)] | None = None, path: str = ""
) -> Steps:
    """Outline the notebook, unsaved edits included, or give the named cells with outputs.
    In all cell tools, `path` means another notebook."""
    notebook = _notebook(context, path)
    yield Action("read", f"Read {notebook.name}", paths=notebook.files)
    for file in notebook.files:
        context.seen_files.note(file)
    return _read(context, notebook, cell_ids or [])


def _read(context: Context, notebook: Notebook, cell_ids: list[str]) -> Output:
    cells = notebook.cells(cell_ids)
    sources = {cell.id: cell.source for cell in cells}
    cells = [replace(cell, source=context.mask(cell.source)) for cell in cells]
    if not context.values:
        cells = [without_prose(cell) for cell in cells]
    if cell_ids:
        wanted = [_find(cells, cell_id) for cell_id in cell_ids]
        text, pictures, shown_whole = _in_full(wanted, context.room, values=context.values)
        schema_text = None if context.values else text
        output = Output(text, count(len(wanted), "cell"), tuple(pictures), schema_text=schema_text)
    else:
        prompt_id = context.notebook.prompt_id if notebook is context.notebook else ""
        text, shown_whole = _outline(cells, prompt_id, context.room)
        output = Output.plain(text, count(len(cells), "cell"))
    for cell in shown_whole:  # Only a cell that the model has seen whole may be changed.
        if context.values or cell.cell_type == "code":
            context.seen_cells[notebook.files, cell.id] = sources[cell.id]
    return output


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
        after = _find(notebook.cells_around(after), after).id
    runs = run and _can_run(context, notebook, cell_type)
    effect: Effect = "code" if runs else "edit" if notebook.files else "add_cell"
    title = f"Cell: {_title_of(source)}"
    action = _action(context, notebook, effect, title, source, _language(cell_type), source if runs else "")
    yield replace(action, editable="source")
    cell_id = notebook.insert(source, cell_type, after or None)
    context.seen_cells[notebook.files, cell_id] = source
    if runs:
        return run_as_cell(context, cell_id, source).headed(f"Added and ran cell {cell_id}.")
    if cell_type == "code":
        return _with_jupytext_note(notebook, Output.plain(f"Added cell {cell_id}, not run.", "not run"))
    return _with_jupytext_note(notebook, Output.plain(f"Added cell {cell_id}."))


def edit_cell(context: Context, /, cell_id: str, source: str, run: bool = True, path: str = "") -> Steps:
    """Replace a cell's whole source, and run it unless `run` is false. Mend a failed cell with this."""
    notebook = _notebook(context, path)
    cells, cell = _cell_to_change(context, notebook, cell_id)
    source = _prepared(unmasked(source, cell.source, context.mask), cell.cell_type, cell.source)
    runs = run and _can_run(context, notebook, cell.cell_type) and not _queued_before(cell, cells)
    will_run = runs or cell.queued
    changes = diff(cell.source, source, whole=will_run)
    title = f"Edit cell: {_title_of(source)}"
    action = _action(
        context, notebook, "code" if will_run else "edit", title, changes, "diff", source if will_run else ""
    )
    also: Effect | None = "edit" if will_run and not cell.by_agent else None
    yield replace(action, also=also, editable="source", cell_id=cell.id if notebook is context.notebook else "")
    cell_id = notebook.edit(cell, source)
    context.seen_cells[notebook.files, cell_id] = source
    if not runs:
        output = Output.plain(f"Changed cell {cell_id}, not run.", tally(changes))
        output = _with_jupytext_note(notebook, output.noting(_IN_ORDER) if cell.queued else output)
    else:
        output = run_as_cell(context, cell_id, source).headed(f"Changed and ran cell {cell_id}.")
    changed = [replace(other, source=source) if other is cell else other for other in cells]
    if cell.cell_type == "code" and (lost := orphaned(changed, cell.source)):
        names = some(lost, 10)
        output = output.noting(f"No cell defines {names} any more, so a fresh run would fail. Put those lines back.")
    return output if output.failed else _with_stale_cells(output, stale_after(changed, cell.id), cells)


def delete_cell(context: Context, /, cell_id: str, path: str = "") -> Steps:
    """Delete a cell."""
    notebook = _notebook(context, path)
    _, cell = _cell_to_change(context, notebook, cell_id)
    action = _action(context, notebook, "edit", f"Delete cell: {_title_of(cell.source)}", diff(cell.source, ""), "diff")
    yield replace(action, also="delete", cell_id=cell.id if notebook is context.notebook else "")
    notebook.delete(cell)
    return _with_jupytext_note(
        notebook, Output.plain(f"Deleted cell {cell_id}. Any variables that it made are still in the kernel.")
    )


def run_cell(context: Context, /, cell_id: str) -> Steps:
    """Run a cell as it is."""
    notebook = context.notebook
    cell = _find(cells := notebook.cells_around(cell_id), cell_id)
    if earlier := _queued_before(cell, cells):
        raise ToolError(f"Not run. {_IN_ORDER} To see it sooner, first run {', '.join(earlier[:_MAX_NAMED])}.")
    if cell.cell_type != "code" or cell.id == context.notebook.prompt_id:
        raise ToolError(f"Cell {cell_id} holds text or the current prompt, so there is nothing to run.")
    yield _action(context, notebook, "code", f"Run cell: {_title_of(cell.source)}", cell.source, "python", cell.source)
    return run_as_cell(context, cell.id, cell.source)


def _notebook(context: Context, path: str) -> Notebook:
    if not path:
        return context.notebook
    file = locate(path)
    if file.suffix != ".ipynb":
        raise ToolError("`path` must name an .ipynb file. For the current notebook, leave it out.")
    return context.notebook.notebook_at(file)


def _with_jupytext_note(notebook: Notebook, output: Output) -> Output:
    """Only a closed notebook can fall out of step with its pair. Jupyter saves both halves of an open one."""
    return output if notebook.is_open else with_pair_named(output, notebook.files[0])


def _find(cells: list[Cell], cell_id: str) -> Cell:
    by_id = {cell.id: cell for cell in reversed(cells)}
    if cell := by_id.get(_whole_id(cell_id, by_id)):
        return cell
    raise ToolError(f"There is no cell with the id {shorten(cell_id)}. read_notebook lists the ids.")


def _whole_id(given: str, ids: Collection[str]) -> str:
    """The start of a long id is enough, if no other starts so. Short ids count only whole: `c1` is not `c12`."""
    fitting = [whole for whole in ids if len(given) >= _SHORTEST_PREFIX and whole.startswith(given)]
    return fitting[0] if len(fitting) == 1 and given not in ids else given


def _cell_to_change(context: Context, notebook: Notebook, cell_id: str) -> tuple[list[Cell], Cell]:
    """All the cells, and the one to change."""
    cell_id = _whole_id(cell_id, [seen for files, seen in context.seen_cells if files == notebook.files])
    # This check comes first, since reading a notebook that the model has not seen may need the user's approval.
    if (notebook.files, cell_id) not in context.seen_cells:
        raise ToolError(f"Read cell {shorten(cell_id)} first, with read_notebook and cell_ids.")
    cells = notebook.cells_around(cell_id)
    cell = _find(cells, cell_id)
    notebook.require_changeable(cell)
    if notebook is context.notebook and cell.id == context.notebook.prompt_id:
        raise ToolError("That cell holds the current prompt, so it stays as it is.")
    if context.seen_cells[notebook.files, cell_id] != cell.source:
        raise ToolError(f"Cell {cell_id} changed since you read it. Read it again, and keep those changes.")
    return cells, cell


def _prepared(source: str, cell_type: str, before: str = "") -> str:
    if len(source) > MAX_SOURCE:
        raise ToolError(f"A cell may hold {MAX_SOURCE:,} characters. Put data in a file, and load it.")
    source = source.replace("\r\n", "\n")  # Jupyter's editor does the same, and the cell would then seem changed.
    return inert(source, users=before) if cell_type == "markdown" else source


def _queued_before(cell: Cell, cells: list[Cell]) -> list[str]:
    """The cells that Run All will run before this one. Running it now, ahead of them, would break their order."""
    above = cells[: cells.index(cell)] if cell.queued else []
    return [other.id for other in above if other.queued and not magic_syntax.is_ours(other.source)]


def _can_run(context: Context, notebook: Notebook, cell_type: str) -> bool:
    return cell_type == "code" and notebook is context.notebook and context.mode != "suggest"


def _title_of(source: str) -> str:
    """The first line after the imports, which say little about a cell."""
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
    code: str = "",
) -> Action:
    own = notebook is context.notebook
    title = title if own else f"{notebook.name}: {title}"
    in_place = own and context.notebook.output_under_prompt
    return Action(effect, title, detail, language, notebook.files, in_place=in_place, code=code)


def _with_stale_cells(output: Output, stale: list[Cell], cells: list[Cell]) -> Output:
    positions = {cell.id: position for position, cell in enumerate(cells, 1)}
    stale = [cell for cell in stale if cell.execution_count][:_MAX_NAMED]
    if not stale:
        return output
    for_user = ", ".join(f"{positions[cell.id]} ({shorten(cell.source, 30)})" for cell in stale)
    output = output.noting(f"Later cells that depend on it are now stale: {', '.join(cell.id for cell in stale)}.")
    return replace(output, findings=(*output.findings, f"Now stale: cell {for_user}"))


def _outline(cells: Sequence[Cell], prompt_id: str, room: int) -> tuple[str, list[Cell]]:
    """Every cell, with as much of its source as there is room for. Also returns the cells that are shown whole."""
    shown_whole = []
    for width in _OUTLINE_WIDTHS:
        entries = [_outline_entry(cell, prompt_id, width) for cell in cells]
        if sum(map(len, entries)) + len(entries) <= room:
            shown_whole = [cell for cell in cells if _fits(cell, width)]
            break
    closing = f"[{count(len(cells), 'cell')}. Pass cell_ids for whole sources and outputs.]"
    return "\n".join([*entries, closing]), shown_whole


def _in_full(cells: Sequence[Cell], room: int, *, values: bool) -> tuple[str, list[Image], list[Cell]]:
    """The cells' sources and outputs as text, their plots, and the cells that are shown whole."""
    parts: list[str] = []
    pictures: list[Image] = []
    shown_whole = []
    for position, cell in enumerate(cells):
        text, images = read_outputs(cell.outputs, MAX_IMAGES - len(pictures)) if values else ("", [])
        output = f"\nOutput:\n{clip(text, _MAX_OUTPUT)}" if text else ""
        part = f"{_heading(cell, '')}\n{without_blobs(cell.source)}{output}"
        room -= len(part) + 1
        if parts and room < 0:
            parts.append(f"[No room for {count(len(cells) - position, 'more cell')}, from {cell.id}. Ask again.]")
            break
        parts.append(part)
        pictures += images
        if without_blobs(cell.source) == cell.source:
            shown_whole.append(cell)
    return "\n".join(parts), pictures, shown_whole


def _fits(cell: Cell, width: int) -> bool:
    return len(cell.source) <= width and without_blobs(cell.source) == cell.source


def _outline_entry(cell: Cell, prompt_id: str, width: int) -> str:
    if _fits(cell, width):
        return f"{_heading(cell, prompt_id)}\n{cell.source}"
    source = without_blobs(cell.source)
    start = source[:width] if width > 100 else shorten(source, width)
    return f"{_heading(cell, prompt_id)}\n{start} […]"


def _heading(cell: Cell, prompt_id: str) -> str:
    facts = [cell.cell_type]
    if cell.cell_type == "code":
        facts.append(f"In[{cell.execution_count}]" if cell.execution_count else "not run")
    if error := error_name(cell.outputs):
        facts.append(f"failed with {error}")
    elif plots := sum(any(kind.startswith("image/") for kind in out.get("data") or ()) for out in cell.outputs):
        facts.append(count(plots, "plot"))
    elif cell.outputs:
        facts.append("has output")
    if cell.by_agent:
        facts.append("yours")
    if cell.id == prompt_id:
        facts.append("THE CURRENT PROMPT")
    return f"--- cell {cell.id} ({', '.join(facts)})"


def without_prose(cell: Cell) -> Cell:
    """The cell as the model may see it when no values are shared. Markdown is withheld, since it quotes results."""
    return cell if cell.cell_type == "code" else replace(cell, source=_WITHHELD_TEXT)
