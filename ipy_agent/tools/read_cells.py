"""read_notebook: an outline of all the cells, or some of them whole, with their outputs."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated

from pydantic import Field

from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action
from ipy_agent.core.messages import Image
from ipy_agent.core.text import clip, count, shorten
from ipy_agent.kernel.outputs import MAX_IMAGES, error_name, read_outputs, without_blobs
from ipy_agent.notebook.base import Cell, Notebook
from ipy_agent.tools.base import Context, Output, Steps
from ipy_agent.tools.stale_cells import counts_in_this_kernel
from ipy_agent.tools.text_files import locate

CellIds = Annotated[list[str], Field(max_length=200)]

_OUTLINE_WIDTHS = (2000, 600, 200, 80, 30)  # characters of each cell, tried in turn until the outline fits
_MAX_OUTPUT = 6000  # characters of one cell's output, among several cells
_SHORTEST_PREFIX = 4
_SHORT_ID, _LONG_ID = 8, 20  # characters
_WITHHELD_TEXT = "[Text that only the user can see.]"


def read_notebook(context: Context, /, cell_ids: CellIds | None = None, images: bool = False, path: str = "") -> Steps:
    """Outline the notebook, unsaved edits included, or give the named cells with outputs, and plots if `images`.
    In all cell tools, `path` means another notebook."""
    notebook = notebook_at(context, path)
    yield Action("read", f"Read {notebook.name}", paths=notebook.files)
    for file in notebook.files:
        context.seen_files.note(file)
    cells = notebook.cells(cell_ids or [])
    reader = _CellReader(context, notebook, cells)
    if cell_ids:
        return reader.in_full([find_cell(cells, cell_id) for cell_id in cell_ids], MAX_IMAGES if images else 0)
    return reader.outline(cells)


def notebook_at(context: Context, path: str) -> Notebook:
    if not path:
        return context.notebook
    file = locate(path)
    if file.suffix != ".ipynb":
        raise ToolError("`path` must name an .ipynb file. For the current notebook, leave it out.")
    return context.notebook.notebook_at(file)


def find_cell(cells: Sequence[Cell], cell_id: str) -> Cell:
    by_id = {cell.id: cell for cell in reversed(cells)}
    if cell := by_id.get(whole_id(cell_id, by_id)):
        return cell
    raise ToolError(f"There is no cell with the id {shorten(cell_id)}. read_notebook lists the ids.")


def whole_id(given: str, ids: Collection[str]) -> str:
    """The start of a long id is enough, if no other starts so. Short ids count only whole: `c1` is not `c12`."""
    if given in ids or len(given) < _SHORTEST_PREFIX:
        return given
    fitting = [whole for whole in ids if whole.startswith(given)]
    if len(fitting) > 1:
        raise ToolError(f"Several cells' ids start with {shorten(given)}: {', '.join(fitting[:5])}. Give more of it.")
    return fitting[0] if fitting else given


def short_ids(cells: Sequence[Cell]) -> dict[str, str]:
    """What the model is told for each id. JupyterLab's have 36 characters, which cost many tokens."""
    starts = Counter(cell.id[:_SHORT_ID] for cell in cells)
    return {
        cell.id: cell.id[:_SHORT_ID] if len(cell.id) > _LONG_ID and starts[cell.id[:_SHORT_ID]] == 1 else cell.id
        for cell in cells
    }


def may_share_source(context: Context, cell: Cell) -> bool:
    """When no values are shared, Markdown is withheld, since it quotes results."""
    return context.values or cell.cell_type == "code"


def source_for_model(context: Context, cell: Cell) -> str:
    return context.mask(cell.source) if may_share_source(context, cell) else _WITHHELD_TEXT


def mark_as_seen(context: Context, notebook: Notebook, cell: Cell) -> None:
    """Only a cell that the model has seen whole may be replaced or deleted."""
    if may_share_source(context, cell) and without_blobs(cell.source) == cell.source:
        context.seen_cells[notebook.files, cell.id] = cell.source


class _CellReader:
    def __init__(self, context: Context, notebook: Notebook, cells: Sequence[Cell]) -> None:
        self._context, self._notebook, self._ids = context, notebook, short_ids(cells)
        is_own = notebook is context.notebook
        self._prompt_id = context.notebook.prompt_id if is_own else ""
        self._have_run = counts_in_this_kernel(context, cells) if is_own else None

    def outline(self, cells: Sequence[Cell]) -> Output:
        """Every cell, with as much of its source as there is room for."""
        parts = [(self._heading(cell), without_blobs(source_for_model(self._context, cell))) for cell in cells]
        for width in _OUTLINE_WIDTHS:
            entries = [f"{heading}\n{_start_of(source, width)}" for heading, source in parts]
            if sum(map(len, entries)) + len(entries) <= self._context.room:
                for cell, (_, source) in zip(cells, parts, strict=True):
                    if len(source) <= width:
                        mark_as_seen(self._context, self._notebook, cell)
                break
        closing = f"[{count(len(cells), 'cell')}. Pass cell_ids for whole sources and outputs.]"
        return Output.plain("\n".join([*entries, closing]), count(len(cells), "cell"))

    def in_full(self, cells: Sequence[Cell], max_images: int) -> Output:
        """One cell's output is not cut here. The executor keeps what is too long in a file, for reading on."""
        context, room = self._context, self._context.room
        parts: list[str] = []
        pictures: list[Image] = []
        for position, cell in enumerate(cells):
            text, images = read_outputs(cell.outputs, max_images - len(pictures)) if context.values else ("", [])
            if len(cells) > 1:
                text = clip(context.mask(text), _MAX_OUTPUT, "To see them, read this cell alone.")
            output = f"\nOutput:\n{text}" if text else ""
            part = f"{self._heading(cell)}\n{without_blobs(source_for_model(context, cell))}{output}"
            room -= len(part) + 1
            if parts and room < 0:
                rest = count(len(cells) - position, "more cell")
                parts.append(f"[No room for {rest}, from {self._ids[cell.id]}. Ask again.]")
                break
            parts.append(part)
            pictures += images
            mark_as_seen(context, self._notebook, cell)
        if context.values and not max_images and any(map(_plots, cells)):
            parts.append("[To see the plots, set images.]")
        text = "\n".join(parts)
        return Output(text, count(len(cells), "cell"), tuple(pictures), schema_text=None if context.values else text)

    def _heading(self, cell: Cell) -> str:
        facts = [cell.cell_type]
        if cell.cell_type == "code":
            facts.append(self._last_run(cell))
        if error := error_name(cell.outputs):
            facts.append(f"failed with {error}")
        elif plots := _plots(cell):
            facts.append(count(plots, "plot"))
        elif cell.outputs:
            facts.append("has output")
        if cell.tags:
            facts.append(f"tagged {shorten(' '.join(map(str, cell.tags)))}")
        if cell.by_agent:
            facts.append("yours")
        if cell.id == self._prompt_id:
            facts.append("THE CURRENT PROMPT")
        return f"--- cell {self._ids[cell.id]} ({', '.join(facts)})"

    def _last_run(self, cell: Cell) -> str:
        if not cell.execution_count:
            return "not run"
        if self._have_run is None or cell.id in self._have_run or magic_syntax.is_or_was_ours(cell.source):
            return f"In[{cell.execution_count}]"
        return "not run in this kernel"


def _plots(cell: Cell) -> int:
    return sum(any(kind.startswith("image/") for kind in output.get("data") or ()) for output in cell.outputs)


def _start_of(source: str, width: int) -> str:
    if len(source) <= width:
        return source
    return f"{source[:width] if width > 100 else shorten(source, width)} […]"
