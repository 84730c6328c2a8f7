"""Answered cells: a prompt in a live notebook is answered once, and Run All then passes it by."""

import hashlib
import re
from contextlib import suppress
from dataclasses import replace

from ipy_agent.core import magics
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import AnswerMoved, Frontend, Notice
from ipy_agent.kernel.notebook.cell import Cell
from ipy_agent.kernel.notebook.desk import Desk
from ipy_agent.kernel.notebook.live import LiveNotebook
from ipy_agent.kernel.notebook.place import Place
from ipy_agent.kernel.notebook.prose import inert
from ipy_agent.session.options import without_marker

_MAGIC = re.compile(rf"({magics.ABOVE}(?:%%agent|%agent(?=[^\n]*(?:\n\s*#[^\n]*)*\s*\Z)))(?!\S)([^\n]*)")


def digest(text: str) -> str:
    """Version 1 of the marker. Editors and git change line ends and trailing spaces, so those do not count."""
    plain = "\n".join(line.rstrip() for line in text.strip().splitlines())
    return hashlib.sha256(plain.encode("utf-8", "replace")).hexdigest()[:8]


def holds_only_a_prompt(place: Place) -> bool:
    return place.kind == "live" and bool(place.cell_id and _MAGIC.match(place.source))


def prompt_in(source: str) -> str:
    """Of a cell that holds only a prompt. Nothing for any other."""
    if not (match := _MAGIC.match(source)):
        return ""
    body = source[match.end() :].strip("\r\n") if match[1].endswith("%%agent") else ""
    return "\n".join(filter(None, [magics.leading_options(match[2])[1], body])).rstrip()


def earlier_cells(cells: list[Cell], prompt_id: str) -> list[Cell]:
    """What this prompt's cell produced when it was last asked."""
    originals = [cell for cell in cells if cell.ours.get("id") == cell.id]  # A copy is the user's own.
    return [cell for cell in originals if prompt_id and cell.ours.get("prompt") == prompt_id]


def revise(desk: Desk, earlier: list[Cell]) -> str:
    """Have new cells follow the earlier ones, and return what the model must know of those."""
    kept = [cell.id for cell in earlier if not _is_untouched_answer(cell)]
    if not kept or not isinstance(desk.own, LiveNotebook):
        return ""
    desk.own.trail += kept
    return (
        f"This prompt was asked before, perhaps in other words, and produced cells {', '.join(kept)}. "
        "Read them, and revise them to fit instead of adding the same work again."
    )


def mark(desk: Desk, prompt: str, answer: str, earlier: list[Cell], frontend: Frontend) -> None:
    """The answer goes in first: a marker without it would lose the answer at the next Run All."""
    notebook, place = desk.own, desk.place
    if not isinstance(notebook, LiveNotebook) or not (match := _MAGIC.match(place.source)):
        return
    marked = f"{match[1]} --answered {digest(prompt)}{without_marker(match[2])}{place.source[match.end() :]}"
    try:
        if answer.strip():
            source = inert(answer.strip().replace("\r\n", "\n"))
            notebook.insert(source, "markdown", None, answer=digest(source))
            frontend.show(AnswerMoved())
        for cell in filter(_is_untouched_answer, earlier):
            with suppress(ToolError):
                notebook.drop_answer(cell)
        notebook.mark(place.cell_id, place.source, marked)
    except ToolError:
        frontend.show(Notice("This cell could not be marked as answered, so running it will ask again.", "warning"))


def unmark(desk: Desk) -> None:
    """Drop a marker that no longer matches, lest a failed turn leave one that the old wording would match."""
    place = desk.place
    if isinstance(desk.own, LiveNotebook) and (match := _MAGIC.match(place.source)):
        source = f"{match[1]}{without_marker(match[2])}{place.source[match.end() :]}"
        with suppress(ToolError):
            if source != place.source:
                desk.own.rewrite(place.cell_id, place.source, source)
                desk.place = replace(place, source=source)


def _is_untouched_answer(cell: Cell) -> bool:
    return cell.ours.get("answer") == digest(cell.source)
