"""What goes into a report, and in which order: a notebook's cells without the agent's logs, and what the chat adds."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bs4 import BeautifulSoup

from ipy_agent.kernel.outputs import PANEL_MIME, TURN_MIME
from ipy_agent.notebook.agent_code import AgentCodeStripper, StrippedCell
from ipy_agent.notebook.answers import answer_text, as_cell, is_answer
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.markdown import inert
from ipy_agent.notebook.markers import digest
from ipy_agent.notebook.report.chat import Exchange
from ipy_agent.notebook.report.logs import TurnLog, exchanges_in_panel

Output = dict[str, Any]

# Outside a live page, only its HTML shows that an output is ours. These match what `ui/html.py` has always saved.
_BLOCK = '<div class="mathjax_ignore tex2jax_ignore"'
_TEXT = re.compile(rf"{_BLOCK}>(?!<details|<small|<span|<div style)")
_CALL = re.compile(rf'{_BLOCK}><details( open)?><summary[^>]*><b [^>]*aria-label="(\w+)"')
_PANEL = re.compile(r'<(div|blockquote) class="ipa-|<p>The agent\'s chat panel\.')
_APPROVAL = re.compile(r"^Allow\? \[y\]es.*\n?", re.MULTILINE)  # Jupyter saves what `input()` asked as output.
_ONLY_SET_UP = re.compile(r"(?:\s*+(?:#|[%!](?:pip|conda|mamba|uv) )[^\n]*+)*+\s*+")


@dataclass
class Part:
    kind: Literal["question", "answer", "text", "code"]
    source: str
    cell: Cell | None = None  # None for what comes from a log. A chat's answer gets one if it has figures.
    outputs: list[Output] = field(default_factory=list)
    is_html: bool = False
    unchecked: str = ""  # for an answer from a log: the words that name its unchecked figures


def contents(cells: list[Cell], chat: Sequence[Exchange], *, is_python: bool) -> list[Part]:
    stripper = AgentCodeStripper()
    parts: list[Part] = []
    saved_chat: list[Exchange] = []
    hidden: set[str] = set()  # the questions whose cells are tagged to be left out
    for cell in cells:
        is_code = cell.cell_type == "code"
        stripped = stripper.without_agent(cell.source) if is_code and is_python else StrippedCell(cell.source)
        if "remove-cell" in cell.tags:
            hidden |= {digest(prompt.text) for prompt in stripped.prompts}
        elif cell.cell_type == "markdown" and cell.source.strip():
            parts.append(
                Part("answer", answer_text(cell), cell) if is_answer(cell) else Part("text", cell.source, cell)
            )
        elif is_code and not _repeats_an_answer(cell, parts):
            parts += _parts_of(cell, stripped)
            for panel in filter(_is_panel, cell.outputs):
                saved_chat = _joined(saved_chat, exchanges_in_panel(_text_of(panel, "text/html")))
    # The conversation's copy of an exchange wins over the panel's, since it knows its cells.
    _add_chat(parts, [exchange for exchange in _joined(saved_chat, chat) if digest(exchange.question) not in hidden])
    return [part for part in parts if part.source.strip() or part.outputs]


def _joined(older: Sequence[Exchange], newer: Sequence[Exchange]) -> list[Exchange]:
    """Two records of a chat, which may overlap. A question that was asked several times is kept as often."""
    repeats, kept = Counter(digest(exchange.question) for exchange in newer), []
    for exchange in reversed(older):
        repeats[key := digest(exchange.question)] -= 1
        if repeats[key] < 0:
            kept.append(exchange)
    return [*reversed(kept), *newer]


def is_answered(parts: Sequence[Part], question: int) -> bool:
    return any(part.kind == "answer" for part in parts[question : _end_of(parts, question)])


def _end_of(parts: Sequence[Part], question: int) -> int:
    return next((n for n in range(question + 1, len(parts)) if parts[n].kind == "question"), len(parts))


def _repeats_an_answer(cell: Cell, parts: list[Part]) -> bool:
    """VS Code without our extension gets the answer under the prompt, and again as a `%%markdown` cell."""
    magic, _, body = cell.source.partition("\n")
    answers = (part.source for part in reversed(parts) if part.kind == "answer")
    return magic == "%%markdown" and inert(next(answers, "")).split() == answer_text(replace(cell, source=body)).split()


def _parts_of(cell: Cell, stripped: StrippedCell) -> Iterator[Part]:
    """A code cell's questions, code and results. Where the agent has no cells, its code and answer are in the log."""
    questions = [Part("question", prompt.text) for prompt in stripped.prompts]
    own_code = "" if _ONLY_SET_UP.fullmatch(stripped.source) else stripped.source
    yield from questions[:1]
    yield (code := Part("code", own_code, cell))
    keeps_results, log, is_folded = bool(own_code or questions), TurnLog(), False
    for output in cell.outputs:
        html, plain = _text_of(output, "text/html"), _text_of(output, "text/plain")
        if TURN_MIME in _data_of(output):
            log, is_folded = TurnLog(), bool(re.match(r'.{0,200}aria-label="ok"', html))
        elif _TEXT.match(html):
            log.pieces.append(plain)
        elif call := _CALL.match(html):
            log, keeps_results = TurnLog(), call[2] == "ok" and bool(own_code or questions)
            shown = BeautifulSoup(html, "html.parser").select_one(".highlight") if call[1] and keeps_results else None
            yield (code := Part("code", shown.get_text() if shown else ""))
        elif html.startswith(_BLOCK):
            if log.note(plain):
                if questions or own_code:  # The answer to a command such as /fix is about the code, not the results.
                    yield _answer_in(log)
                log, questions, keeps_results = TurnLog(), questions[1:], bool(own_code or questions[1:])
                yield from questions[:1]
                yield (code := Part("code", ""))
        elif keeps_results and not _is_panel(output):
            _add_result(code.outputs, output, with_errors=bool(own_code))
    # The footer is inside the fold, and an answer that is no cell comes after it.
    if is_folded and (questions or own_code):
        yield _answer_in(log)
    yield from questions[1:]


def _answer_in(log: TurnLog) -> Part:
    return Part("answer", "\n\n".join(log.pieces), unchecked=log.unchecked)


def _add_result(results: list[Output], output: Output, *, with_errors: bool) -> None:
    match output:
        case {"output_type": "stream", "name": "stdout", "text": pieces}:
            # Pieces are joined, since a secret or a progress bar may be split between two.
            before = results.pop()["text"] if results and results[-1]["output_type"] == "stream" else ""
            results.append({**output, "text": before + _APPROVAL.sub("", "".join(pieces))})
        case {"output_type": "error"} if with_errors:
            results.append(output)
        case {"output_type": "display_data" | "execute_result", "data": data} if any(data.values()):
            results.append(output)


def _data_of(output: Output) -> dict[str, Any]:
    data = output.get("data")
    return data if isinstance(data, dict) else {}


def _text_of(output: Output, mime: str) -> str:
    return "".join(_data_of(output).get(mime, ""))


def _is_panel(output: Output) -> bool:
    return PANEL_MIME in _data_of(output) or bool(_PANEL.search(_text_of(output, "text/html"), 0, 200))


def _add_chat(parts: list[Part], chat: Sequence[Exchange]) -> None:
    """Put each exchange around the cells that it made. One with no cell follows the one before it, or goes last."""
    parts[:] = [part for part in parts if part.kind != "answer" or part.source.strip()]
    asked = {digest(part.source): part for part in parts if part.kind == "question"}
    placed: set[str] = set()
    end = len(parts)
    for exchange in chat:
        cell = as_cell(exchange.answer, exchange.figures) if exchange.figures else None
        answer = Part("answer", exchange.answer, cell, is_html=exchange.is_html, unchecked=exchange.unchecked)
        if exchange.place != "chat" and (question := asked.get(digest(exchange.question))):
            position = next(n for n, part in enumerate(parts) if part is question)
            if not is_answered(parts, position):  # The notebook was saved before the turn ended.
                parts.insert(position + 1, answer)
            end = len(parts)
            continue
        made = [n for n, part in enumerate(parts) if _is_from_chat(part.cell, exchange.cell_ids - placed)]
        start, end = (made[0], made[-1] + 1) if made else (end, end)
        loose = [Part("code", cell.source, cell, cell.outputs) for cell in exchange.loose_cells.values()]
        parts[start:end] = [Part("question", exchange.question), *parts[start:end], *loose, answer]
        end += len(loose) + 2
        placed |= exchange.cell_ids


def _is_from_chat(cell: Cell | None, ids: set[str]) -> bool:
    return bool(cell and cell.id in ids and cell.by_agent and not cell.agent_metadata.get("prompt"))
