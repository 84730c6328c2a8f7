"""A notebook as the model reads it."""

from collections.abc import Callable, Sequence

from ipy_agent.core.messages import Image
from ipy_agent.core.text import clip, count, shorten
from ipy_agent.kernel.notebook.cell import Cell
from ipy_agent.kernel.outputs import MAX_IMAGES, error_name, read_outputs, without_blobs

_WIDTHS = (2000, 600, 200, 80, 30)
_MAX_OUTPUT = 6000

Saw = Callable[[Cell], None]  # told of each cell whose whole source is shown


def outline(cells: Sequence[Cell], prompt_id: str, budget: int, saw: Saw) -> str:
    """Every cell, with as much of its source as there is room for."""
    for width in _WIDTHS:
        entries = [_entry(cell, prompt_id, width) for cell in cells]
        if sum(map(len, entries)) + len(entries) <= budget:
            for cell in cells:
                if _fits(cell, width):
                    saw(cell)
            break
    closing = f"[{count(len(cells), 'cell')}. Pass cell_ids for whole sources and outputs.]"
    return "\n".join([*entries, closing])


def in_full(cells: Sequence[Cell], budget: int, saw: Saw, *, values: bool) -> tuple[str, list[Image]]:
    parts: list[str] = []
    pictures: list[Image] = []
    for position, cell in enumerate(cells):
        text, images = read_outputs(cell.outputs, MAX_IMAGES - len(pictures)) if values else ("", [])
        output = f"\nOutput:\n{clip(text, _MAX_OUTPUT)}" if text else ""
        part = f"{_heading(cell, '')}\n{without_blobs(cell.source)}{output}"
        budget -= len(part) + 1
        if parts and budget < 0:
            parts.append(f"[No room for {count(len(cells) - position, 'more cell')}, from {cell.id}. Ask again.]")
            break
        parts.append(part)
        pictures += images
        if without_blobs(cell.source) == cell.source:
            saw(cell)
    return "\n".join(parts), pictures


def _fits(cell: Cell, width: int) -> bool:
    return len(cell.source) <= width and without_blobs(cell.source) == cell.source


def _entry(cell: Cell, prompt_id: str, width: int) -> str:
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
    facts += ["yours"] * cell.by_agent + ["THE CURRENT PROMPT"] * (cell.id == prompt_id)
    return f"--- cell {cell.id} ({', '.join(facts)})"
