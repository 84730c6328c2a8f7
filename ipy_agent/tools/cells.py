"""The tools that change and run cells. They work on any `Notebook`."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal

from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action, Effect, Language
from ipy_agent.core.text import count, diff, shorten, some, tally
from ipy_agent.kernel.analysis import names_in, parse_cell
from ipy_agent.notebook.base import MAX_SOURCE, TOP, Cell, Notebook
from ipy_agent.notebook.markdown import inert
from ipy_agent.notebook.stale import orphaned, read_too_early, stale_after
from ipy_agent.safety.secrets import unmasked
from ipy_agent.tools.base import Context, Output, Steps, finish
from ipy_agent.tools.code import run_as_cell
from ipy_agent.tools.edit_files import nearest_line
from ipy_agent.tools.jupytext import with_pair_named
from ipy_agent.tools.read_cells import CellIds, find_cell, may_share_source, notebook_at, short_ids, whole_id
from ipy_agent.tools.stale_cells import as_planned, dependencies

STALE = "stale"  # in place of a cell's id
_MAX_NAMED = 20
_IN_ORDER = "Run All has queued it, and runs it in its order after this turn."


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
    notebook = notebook_at(context, path)
    source = _prepared(unmasked(source, "", context.mask), cell_type)
    runs = run and _can_run(context, notebook, cell_type)
    effect: Effect = "code" if runs else "edit" if notebook.files else "add_cell"
    title = f"Cell: {_title_of(source)}"
    action = _action(context, notebook, effect, title, source, _language(cell_type), source if runs else "")
    if after not in ("", TOP) and not notebook.files:  # A closed notebook may be read only once this is approved.
        find_cell(notebook.cells_around(after), after)
    yield replace(action, editable="source")
    cell_id, place = _insert(context, notebook, source, cell_type, after, path)
    context.seen_cells[notebook.files, cell_id] = source
    if runs:
        return run_as_cell(context, cell_id, source).headed(f"Added and ran cell {cell_id}{place}.")
    if cell_type == "code":
        return _with_jupytext_note(notebook, Output.plain(f"Added cell {cell_id}{place}, not run.", "not run"))
    return _with_jupytext_note(notebook, Output.plain(f"Added cell {cell_id}{place}."))


def _insert(
    context: Context, notebook: Notebook, source: str, cell_type: str, after: str, path: str
) -> tuple[str, str]:
    """The new cell's id, and words for its position if that is not the usual one."""
    last = context.last_inserted.get(path, "")
    if not (after or last) or not notebook.has_order:
        return notebook.insert(source, cell_type, after or None), ""
    cells = notebook.cells() if all(file.exists() for file in notebook.files) else []
    ids = [cell.id for cell in cells]
    if after and after != TOP:
        after = find_cell(cells, after).id
    after = after or (last if last in ids else "")
    cell_id = context.last_inserted[path] = notebook.insert(source, cell_type, after or None)
    position = ids.index(after) + 2 if after in ids else 1
    return cell_id, f" at position {position} of {len(ids) + 1}" if after else ""


def edit_cell(
    context: Context,
    /,
    cell_id: str,
    source: str | None = None,
    old_str: str = "",
    new_str: str | None = None,
    run: bool = True,
    path: str = "",
) -> Steps:
    """Change a cell, and run it unless `run` is false: give its whole `source`, or `old_str` (which must match once)
    and `new_str`. Mend a failed cell with this."""
    if (source is None) == (not old_str) or (old_str and new_str is None):
        raise ToolError("Give either `source`, or both `old_str` and `new_str`.")
    notebook = notebook_at(context, path)
    cells, cell = _cell_to_change(context, notebook, cell_id, in_part=source is None)
    editable = "new_str" if source is None else "source"
    source = _replaced(context, cell, old_str, new_str or "") if source is None else source
    source = _prepared(unmasked(source, cell.source, context.mask), cell.cell_type, cell.source)
    runs = run and _can_run(context, notebook, cell.cell_type) and not _queued_before(cell, cells)
    will_run = runs or cell.queued
    changes = diff(cell.source, source, whole=will_run)
    title = f"Edit cell: {_title_of(source)}"
    action = _action(
        context, notebook, "code" if will_run else "edit", title, changes, "diff", source if will_run else ""
    )
    also: Effect | None = "edit" if will_run and not cell.by_agent else None
    own_id = cell.id if notebook is context.notebook else ""
    yield replace(action, also=also, editable=editable, cell_id=own_id, new_source=source)
    cell_id, name = notebook.edit(cell, source), short_ids(cells)[cell.id]
    name = name if cell_id == cell.id else cell_id
    if context.seen_cells.get((notebook.files, cell.id)) == cell.source:
        context.seen_cells[notebook.files, cell_id] = source
    if not runs:
        output = Output.plain(f"Changed cell {name}, not run.", tally(changes))
        output = _with_jupytext_note(notebook, output.noting(_IN_ORDER) if cell.queued else output)
    else:
        output = run_as_cell(context, cell_id, source).headed(f"Changed and ran cell {name}.")
    changed = [replace(other, source=source) if other is cell else other for other in cells]
    if cell.cell_type == "code" and (lost := orphaned(changed, cell.source)):
        names = some(lost, 10)
        output = output.noting(f"No cell defines {names} any more, so a fresh run would fail. Put those lines back.")
    if output.failed or cell.cell_type != "code":
        return output
    if not own_id:
        return _with_stale_cells(output, stale_after(changed, cell.id), cells)
    return _with_stale_cells(output, list(dependencies(context, notebook.cells_around(cell_id)).stale()), cells)


def _replaced(context: Context, cell: Cell, old: str, new: str) -> str:
    """The source with `new` in place of `old`. The masked source is searched, so guessing a secret reveals nothing."""
    source, old = context.mask(cell.source).replace("\r\n", "\n"), old.replace("\r\n", "\n")
    if old not in source:
        raise ToolError(f"old_str was not found in that cell.{nearest_line(old, source, context.mask)}")
    if source.find(old) != source.rfind(old):
        raise ToolError(f"old_str is in that cell {max(source.count(old), 2)} times. Add the lines around it.")
    return source.replace(old, new)


def delete_cell(context: Context, /, cell_id: str, path: str = "") -> Steps:
    """Delete a cell."""
    notebook = notebook_at(context, path)
    _, cell = _cell_to_change(context, notebook, cell_id)
    action = _action(context, notebook, "edit", f"Delete cell: {_title_of(cell.source)}", diff(cell.source, ""), "diff")
    yield replace(action, also="delete", cell_id=cell.id if notebook is context.notebook else "")
    notebook.delete(cell)
    return _with_jupytext_note(
        notebook, Output.plain(f"Deleted cell {cell_id}. Any variables that it made are still in the kernel.")
    )


def move_cells(context: Context, /, cell_ids: CellIds, after: str, path: str = "") -> Steps:
    """Move cells, with their outputs and in the order given, to below the cell `after`, or to the "top"."""
    notebook = notebook_at(context, path)
    _require_read(context, notebook)
    cells = notebook.cells()
    moving = list({cell.id: cell for cell in (find_cell(cells, cell_id) for cell_id in cell_ids)}.values())
    target = None if after == TOP else find_cell(cells, after)
    if not notebook.has_order:
        raise ToolError("The user's notebook cannot be reached from here, so its cells cannot be moved.")
    if not moving or target in moving:
        raise ToolError("Name the cells to move, and as `after` a cell that is not among them.")
    if any(cell.queued or (notebook is context.notebook and cell.id == context.notebook.prompt_id) for cell in moving):
        raise ToolError("The current prompt, and cells that Run All has queued, stay where they are.")
    place = f"below “{_title_of(target.source)}”" if target else "to the top"
    listing = "\n".join(_title_of(cell.source) for cell in moving)
    yield _action(context, notebook, "edit", f"Move {count(len(moving), 'cell')} {place}", listing, "text")
    notebook.move(moving, target.id if target else TOP)
    staying = [cell for cell in cells if cell not in moving]
    start = staying.index(target) + 1 if target else 0
    output = Output.plain(f"Moved {count(len(moving), 'cell')}, from position {start + 1} of {len(cells)} on.")
    if early := read_too_early([*staying[:start], *moving, *staying[start:]]) - read_too_early(cells):
        warning = f"A run from the top would now use {some(sorted(early), 10)} before the cell that defines it."
        output = output.reporting(warning)
    return _with_jupytext_note(notebook, output)


def run_cell(context: Context, /, cell_id: str = "", cell_ids: CellIds | None = None) -> Steps:
    """Run cells as they are, in the order given, until one fails. The id "stale" stands for every cell that an edit,
    a run, or a changed module or file has left out of date, after your calls before this one."""
    if cell_id == STALE or cell_ids:  # The executor has not split it: there was nothing to run, or an id is wrong.
        if cells_to_run(context, cell_id, cell_ids):
            raise ToolError("The notebook has just changed. Send this again.")
        yield Action("read", "Run the stale cells")
        return Output.plain("No cell is stale.", "none is stale")
    if not cell_id:
        raise ToolError('Give `cell_id` or `cell_ids`: ids from read_notebook, or "stale".')
    notebook = context.notebook
    cell = find_cell(cells := as_planned(context, notebook.cells_around(cell_id)), cell_id)
    if earlier := _queued_before(cell, cells):
        raise ToolError(f"Not run. {_IN_ORDER} To see it sooner, first run {', '.join(earlier[:_MAX_NAMED])}.")
    _require_code(context, cell)
    title = f"Run cell: {_title_of(cell.source)}"
    action = _action(context, notebook, "code", title, cell.source, "python", cell.source)
    yield replace(action, cell_id=cell.id, new_source=cell.source)
    return run_as_cell(context, cell.id, cell.source)


def cells_to_run(
    context: Context, /, cell_id: str = "", cell_ids: list[str] | None = None
) -> dict[str, dict[str, Any]]:
    """Splits a call of run_cell that names several cells into one for each."""
    if cell_id != STALE and not cell_ids:
        return {}
    cells, chosen = context.notebook.cells(), list[str]()
    for given in filter(None, [cell_id, *(cell_ids or ())]):
        if given == STALE:
            queued = {cell.id for cell in cells if cell.queued}
            chosen += [other for other in dependencies(context, cells).to_run_again() if other not in queued]
        else:
            _require_code(context, cell := find_cell(cells, given))
            chosen.append(cell.id)
    names = short_ids(cells)
    return {f"cell {names[other]}": {"cell_id": other} for other in chosen}


def run_code(context: Context, /, code: str) -> Steps:
    """Run Python code, and get what it prints."""
    latest = next(reversed(context.cells_run), None)
    if failed := next((cell for cell in failed_cells(context) if cell.id == latest and cell.by_agent), None):
        steps = edit_cell(context, failed.id, _with_groundwork(code, failed.source, context.cells_run[failed.id].line))
    else:
        steps = insert_cell(context, code.strip("\n"))
    yield replace(next(steps), editable="code")
    return finish(steps)


def _with_groundwork(code: str, failed: str, failed_at: int) -> str:
    """`code`, below those lines of the failed attempt that it builds on, such as loading the table.

    Only the names that the attempt made afresh count. Changing an older variable again would change it twice.
    """
    lines, tree = failed.split("\n"), parse_cell(failed)
    ends = dict.fromkeys(each.end_lineno or 0 for each in (tree.body if tree else ()))
    statements = ["\n".join(lines[start:end]).strip("\n") for start, end in pairwise([0, *ends]) if end < failed_at]
    made = names_in("\n".join(statements))
    own, needed, kept = made.defines - made.uses, set(names_in(code).uses), [code.strip("\n")]
    for statement in reversed(statements):
        if ((names := names_in(statement)).defines | names.mutates) & needed & own:
            kept.insert(0, statement)
            needed |= names.uses
    return "\n".join(kept)


def failed_cells(context: Context) -> list[Cell]:
    """The cells that failed when this turn last ran them, and are still as they were then."""
    failed = {cell_id: run for cell_id, run in context.cells_run.items() if run.error}
    try:
        cells = context.notebook.cells_around(next(iter(failed))) if failed else []
    except ToolError:
        return []
    return [
        cell
        for cell in cells
        if cell.id in failed and cell.source == failed[cell.id].source and "raises-exception" not in cell.tags
    ]


def _require_code(context: Context, cell: Cell) -> None:
    if cell.cell_type != "code" or cell.id == context.notebook.prompt_id:
        raise ToolError(f"Cell {cell.id} holds text or the current prompt, so there is nothing to run.")


def _with_jupytext_note(notebook: Notebook, output: Output) -> Output:
    """Only a closed notebook can fall out of step with its pair. Jupyter saves both halves of an open one."""
    return output if notebook.is_open else with_pair_named(output, notebook.files[0])


def _require_read(context: Context, notebook: Notebook) -> None:
    """Planning a change reads the notebook, which for another file may need the user's approval."""
    if any(file not in context.seen_files for file in notebook.files):
        raise ToolError(f"Read {notebook.name} first, with read_notebook.")


def _cell_to_change(
    context: Context, notebook: Notebook, cell_id: str, *, in_part: bool = False
) -> tuple[list[Cell], Cell]:
    """All the cells, and the one to change. A change `in_part` keeps the rest, so the model need not have seen that."""
    seen = {other: source for (files, other), source in context.seen_cells.items() if files == notebook.files}
    if whole_id(cell_id, seen) not in seen:
        if not in_part:
            raise ToolError(f"Read cell {shorten(cell_id)} first, with read_notebook and cell_ids.")
        _require_read(context, notebook)
    cells = notebook.cells_around(cell_id)
    cell = find_cell(cells, cell_id)
    notebook.require_changeable(cell)
    if notebook is context.notebook and cell.id == context.notebook.prompt_id:
        raise ToolError("That cell holds the current prompt, so it stays as it is.")
    if in_part and not may_share_source(context, cell):
        raise ToolError("That cell's text may hold data values, which are not shared. Leave it to the user.")
    if not in_part and seen.get(cell.id) != cell.source:
        raise ToolError(f"Cell {cell_id} changed since you read it. Read it again, and keep those changes.")
    if notebook is context.notebook:
        cell = find_cell(cells := as_planned(context, cells), cell.id)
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


def _with_stale_cells(output: Output, stale: list[str], cells: list[Cell]) -> Output:
    names, ids = short_ids(cells), set(stale)
    found = [(position, cell) for position, cell in enumerate(cells, 1) if cell.id in ids]
    if not found:
        return output
    for_user = some([f"{position} ({shorten(cell.source, 30)})" for position, cell in found], _MAX_NAMED)
    output = output.noting(f"These cells are now stale: {some([names[cell.id] for _, cell in found], _MAX_NAMED)}.")
    return replace(output, findings=(*output.findings, f"Now stale: cell {for_user}"))
