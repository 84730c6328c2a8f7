"""Answered cells: a prompt in a live notebook is answered once, and Run All then passes it by."""

import hashlib
import re
from contextlib import suppress
from dataclasses import replace

from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import AnswerMoved, Frontend, Notice
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.frontends import FrontendInfo, Notebooks
from ipy_agent.notebook.jupyterlab import LiveNotebook
from ipy_agent.notebook.markdown import inert
from ipy_agent.settings import without_marker

_MAGIC = re.compile(rf"({magic_syntax.ABOVE}(?:%%agent|%agent(?=[^\n]*(?:\n\s*#[^\n]*)*\s*\Z)))(?!\S)([^\n]*)")


def digest(text: str) -> str:
    """Version 1 of the marker. Editors and git change line ends and trailing spaces, so those do not count."""
    plain = "\n".join(line.rstrip() for line in text.strip().splitlines())
    return hashlib.sha256(plain.encode("utf-8", "replace")).hexdigest()[:8]


def holds_only_a_prompt(place: FrontendInfo) -> bool:
    return place.kind == "live" and bool(place.cell_id and _MAGIC.match(place.source))


def prompt_in(source: str) -> str:
    """Of a cell that holds only a prompt. Nothing for any other."""
    if not (match := _MAGIC.match(source)):
        return ""
    body = source[match.end() :].strip("\r\n") if match[1].endswith("%%agent") else ""
    return "\n".join(filter(None, [magic_syntax.leading_options(match[2])[1], body])).rstrip()


def earlier_cells(cells: list[Cell], prompt_id: str) -> list[Cell]:
    """What this prompt's cell produced when it was last asked."""
    originals = [cell for cell in cells if cell.ours.get("id") == cell.id]  # A copy is the user's own.
    return [cell for cell in originals if prompt_id and cell.ours.get("prompt") == prompt_id]


def revise(notebooks: Notebooks, earlier: list[Cell]) -> str:
    """Have new cells follow the earlier ones, and return what the model must know of those."""
    kept = [cell.id for cell in earlier if not _is_untouched_answer(cell)]
    if not kept or not isinstance(notebooks.own, LiveNotebook):
        return ""
    notebooks.own.trail += kept
    return (
        f"This prompt was asked before, perhaps in other words, and produced cells {', '.join(kept)}. "
        "Read them, and revise them to fit instead of adding the same work again."
    )


def mark(notebooks: Notebooks, prompt: str, answer: str, earlier: list[Cell], frontend: Frontend) -> None:
    """The answer goes in first: a marker without it would lose the answer at the next Run All."""
    notebook, place = notebooks.own, notebooks.place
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


def unmark(notebooks: Notebooks) -> None:
    """Drop a marker that no longer matches, lest a failed turn leave one that the old wording would match."""
    place = notebooks.place
    if isinstance(notebooks.own, LiveNotebook) and (match := _MAGIC.match(place.source)):
        source = f"{match[1]}{without_marker(match[2])}{place.source[match.end() :]}"
        with suppress(ToolError):
            if source != place.source:
                notebooks.own.rewrite(place.cell_id, place.source, source)
                notebooks.place = replace(place, source=source)


def _is_untouched_answer(cell: Cell) -> bool:
    return cell.ours.get("answer") == digest(cell.source)


# A command that has acted comments itself out of its cell.


def comment_out(notebooks: Notebooks, command: str) -> None:
    """Keep a command that must not happen twice from acting again when Run All comes by."""
    if not isinstance(notebooks.own, LiveNotebook):
        return
    with suppress(ToolError):
        for cell in notebooks.own.cells():
            if cell.id == notebooks.place.cell_id:
                notebooks.own.rewrite(cell.id, cell.source, commented(cell.source, command))


def commented(source: str, command: str) -> str:
    def without_key(text: str) -> str:
        return "".join(text.partition("/setkey")[:2]) if command == "setkey" else text

    def comment(line: re.Match[str]) -> str:
        indent, magic, arguments = line.groups()
        if magic_syntax.leading_options(arguments)[1].split()[:1] != [f"/{command}"]:
            return line[0]
        # An indented line leaves a `pass`, so that its block stays valid.
        return f"{indent}{'pass  ' * bool(indent)}# {without_key(magic)}"

    if magic_syntax.CELL.match(source):
        return "\n".join(f"# {line}" for line in without_key(source).strip().split("\n"))
    return re.sub(r"^([ \t]*)(%agent[ \t](.*))", comment, source, flags=re.MULTILINE)
