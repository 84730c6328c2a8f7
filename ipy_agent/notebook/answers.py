"""The closing answer as a cell: the sources of its figures, and whether those cells still give them.

In JupyterLab, `labextension/static/answers.js` draws the links, and writes the out-of-date mark as cells run.
"""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ipy_agent.core import magic_syntax
from ipy_agent.core.figures import MAX_FIGURES, CheckedFigure, Numbers, as_read, numbers_in, written_as
from ipy_agent.core.text import some
from ipy_agent.kernel.outputs import error_name, is_our_display
from ipy_agent.notebook.base import OUR_KEY, Cell
from ipy_agent.notebook.markdown import inert

VERSION = 1  # of `figures` in an answer's metadata
MAX_OUTPUT = 200_000  # characters at each end of a cell's outputs, in which figures are looked for
# How the notices under an answer start. A report finds them in saved outputs, so their words must not change.
SENT_BACK_NOTICE = "The answer goes back to the model"
UNCHECKED_NOTICE = "Unchecked: "
EARLIER_NOTICE = "Answered earlier"  # in place of the footer of a turn that the chat did not see happen
_MAX_NAMED = 10
_OUT_OF_DATE = re.compile(r"\A(?:> ⚠ \*\*Out of date:\*\* [^\n]*\n\n)+")
_UNCHECKED = re.compile(r"\n\n> ⚠ \*\*Unchecked:\*\* [^\n]*\Z")
_SHOWN_TYPES = ("text/plain", "text/markdown", "text/latex", "text/html")
_MARKUP = re.compile(r"<(style|script|svg)\b.*?(?:</\1>|\Z)|<[^<>]*>|&#?\w+;", re.DOTALL | re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_OBJECT = re.compile(r"<[^\n]*>")  # as in <Figure size 640x480 with 1 Axes>


def is_answer(cell: Cell) -> bool:
    return cell.cell_type == "markdown" and bool(cell.agent_metadata.get("answer"))


def may_be_a_source(cell: Cell) -> bool:
    """Whether a figure may come from this cell. The log of a prompt or a command only repeats other outputs."""
    return cell.cell_type == "code" and magic_syntax.has_code(cell.source) and not magic_syntax.is_ours(cell.source)


def answer_text(cell: Cell) -> str:
    """The answer without the lines that say that it is out of date or unchecked."""
    return _UNCHECKED.sub("", without_date_mark(cell.source))


def without_date_mark(source: str) -> str:
    return _OUT_OF_DATE.sub("", source)


def unchecked_words(figures: Iterable[CheckedFigure]) -> str:
    """Such as "no output gives 12.5%.", or "" if every figure has a source."""
    texts = [figure.text for figure in figures if figure.source == "none"]
    return f"no output gives {some(texts, _MAX_NAMED)}." if texts else ""


def as_cell(answer: str, figures: Sequence[CheckedFigure]) -> Cell:
    """Unchecked figures are named in the text, so that this also shows where the notebook is only read."""
    source = inert(answer.strip().replace("\r\n", "\n"))
    if words := unchecked_words(figures):
        source += f"\n\n> ⚠ **Unchecked:** {words}"
    items = [{name: value for name, value in vars(figure).items() if value} for figure in figures]
    ours = {"figures": {"version": VERSION, "items": items}} if items else {}
    return Cell("", "markdown", source, metadata={OUR_KEY: ours})


def figures_of(answer: Cell) -> list[CheckedFigure]:
    """The figures that the answer still states. Metadata of another version, or that is damaged, gives none."""
    stored = answer.agent_metadata.get("figures")
    if not isinstance(stored, dict) or stored.get("version") != VERSION:
        return []
    try:
        figures = TypeAdapter(list[CheckedFigure]).validate_python(stored.get("items"))[:MAX_FIGURES]
    except ValidationError:
        return []
    text = as_read(answer_text(answer))
    return [figure for figure in figures if figure.text and written_as([figure.text]).search(text)]


def out_of_date(answer: Cell, cells: Sequence[Cell]) -> list[str]:
    """The figures that none of the answer's source cells gives any more. `figures.js` does the same.

    A cell that has not run to its end tells nothing, so its figures stay as the page last marked them.
    """
    figures = [figure for figure in figures_of(answer) if figure.source == "cell"]
    sources, shown = _sources_of(figures, answer, cells)
    marked = answer.agent_metadata["figures"].get("out_of_date") if figures else None
    return [
        figure.text
        for figure in figures
        if not any(numbers.has(figure.low, figure.high) for numbers in shown.values())
        and (all(map(_has_run, sources[figure.cell_id])) or (isinstance(marked, list) and figure.text in marked))
    ]


def with_present_sources(answer: Cell, cells: Sequence[Cell]) -> list[CheckedFigure]:
    """The answer's figures, each with the cell that gives it now that cells have been split, merged or replaced."""
    figures = figures_of(answer)
    sources, shown = _sources_of([figure for figure in figures if figure.source == "cell"], answer, cells)

    def moved(figure: CheckedFigure) -> CheckedFigure:
        giving = [cell.id for cell in sources.get(figure.cell_id, ()) if shown[cell.id].has(figure.low, figure.high)]
        return replace(figure, cell_id=giving[-1]) if giving and figure.cell_id not in giving else figure

    return list(map(moved, figures))


def _sources_of(
    figures: Sequence[CheckedFigure], answer: Cell, cells: Sequence[Cell]
) -> tuple[dict[str, list[Cell]], dict[str, Numbers]]:
    """The cells that stand for each source, and the numbers that each of those shows."""
    sources = {cell_id: _standing_for(cell_id, answer, cells) for cell_id in {figure.cell_id for figure in figures}}
    read = {cell.id: cell for found in sources.values() for cell in found}
    return sources, {cell_id: Numbers(numbers_in(shown_text(cell.outputs))) for cell_id, cell in read.items()}


def _standing_for(cell_id: str, answer: Cell, cells: Sequence[Cell]) -> list[Cell]:
    """A source cell with its copies and the parts split off it. If it is gone, any cell above may have its code."""
    own = [cell for cell in cells if cell_id in (cell.id, cell.agent_metadata.get("id"))]
    above = itertools.takewhile(lambda cell: cell.id != answer.id, cells)
    return [cell for cell in own or above if may_be_a_source(cell)]


def _has_run(cell: Cell) -> bool:
    return bool(cell.execution_count or cell.outputs) and not error_name(cell.outputs)


def shown_text(outputs: Iterable[Mapping[str, Any]]) -> str:
    """What a reader sees of outputs, less errors, warnings and pictures. `figures.js` does the same."""
    parts = []
    for output in outputs:
        if output.get("name") == "stdout":
            parts.append("".join(output.get("text", "")))
        data = output.get("data") or {}
        if not is_our_display(data):
            for kind in _SHOWN_TYPES:
                text = "".join(data.get(kind, ""))
                parts.append(_MARKUP.sub(" ", text) if kind == "text/html" or _OBJECT.fullmatch(text) else text)
    text = _COLOUR.sub("", "\n".join(parts))
    return text if len(text) <= 2 * MAX_OUTPUT else f"{text[:MAX_OUTPUT]}\n{text[-MAX_OUTPUT:]}"
