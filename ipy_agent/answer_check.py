"""Checking a turn before it ends: every figure in its answer has a source, and it leaves no cell that failed.

Each fault goes back to the model once. What remains is named to the user.
"""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import AnswerChecked, AnswerWithdrawn, Notice, TextDelta
from ipy_agent.core.figures import ROUND, CheckedFigure, Figure, Numbers, figures_in, numbers_in
from ipy_agent.core.messages import Message, Prompt, Reply, ToolResult
from ipy_agent.core.text import shorten, some
from ipy_agent.kernel.analysis import parse_cell
from ipy_agent.loop import History
from ipy_agent.notebook import answers
from ipy_agent.notebook.base import Cell
from ipy_agent.tools.base import Context
from ipy_agent.tools.cells import failed_cells

_MAX_NAMED = 20
_UNCHECKED = re.compile(r"[Nn]o output gives .*")  # as in an objection, or under an earlier answer
_CELL_NAMES = re.compile(r"\b(?:[Cc]ell|id) (?=\d*[a-f]|\d{8}\b)[\da-f-]{8,}|at position \d+ of \d+|\bIn ?\[\d+\]")
_MAX_CELLS_READ = 200  # cells whose outputs are searched: those that the turn ran, and then the nearest
_MAX_CALLS_READ = 50  # the latest calls, whose code is searched for settings
_ONLY_SHOW = {"print", "display", "format", "round", "dict", "DataFrame", "Series", "array", "Markdown", "write"}


class AnswerCheck:
    """Checks one turn's answers.

    `subagents` gains the history of each subagent that the turn starts. `outdated` are the figures of an answer that is
    being given again: only a cell's present output counts as their source.
    """

    def __init__(
        self, context: Context, history: History, subagents: Sequence[History], outdated: Collection[str] = ()
    ) -> None:
        self._context, self._history, self._subagents, self._outdated = context, history, subagents, outdated
        self._objected_to: set[str] = set()
        self._sent_back = ""
        self._latest: tuple[tuple[str, int], list[CheckedFigure]] | None = None

    def objection(self, answer: str) -> str:
        """What the model must mend before this answer stands, or "" if it stands."""
        faults, notices = [], []
        if "cells" not in self._objected_to and not self._was_declined() and (cells := failed_cells(self._context)):
            self._objected_to.add("cells")
            faults += [f"Cell {cell.id} failed, so the notebook no longer runs from the top." for cell in cells]
            faults.append("Mend it or remove it. If it must stay, say why.")
            notices.append("a cell has failed")
        unchecked = [figure.text for figure in self.figures(answer) if figure.source == "none"]
        if "figures" not in self._objected_to and unchecked:
            self._objected_to.add("figures")
            named = some(unchecked, _MAX_NAMED)
            faults.append(f"No output gives {named}. Compute each with code in a cell and print it, or leave it out.")
            notices.append(f"no output gives {named}")
        if not faults:
            return ""
        self._sent_back = answer.strip() or self._sent_back
        self._context.frontend.show(AnswerWithdrawn())
        self._context.frontend.show(Notice(f"{answers.SENT_BACK_NOTICE}: {', and '.join(notices)}."))
        return " ".join(["Your answer was not accepted.", *faults, "Then give your whole answer again."])

    def bring_back(self) -> str:
        """Show the rejected answer again, for a turn that gave no other. Returns it, or "" if there is none."""
        if self._sent_back:
            self._context.frontend.show(TextDelta(self._sent_back))
        return self._sent_back

    def report(self, answer: str) -> None:
        """Show the user where the answer's figures come from, and what is still wrong."""
        frontend, figures = self._context.frontend, self.figures(answer)
        if figures:
            frontend.show(AnswerChecked(tuple(figures)))
        if words := answers.unchecked_words(figures):
            frontend.show(Notice(f"{answers.UNCHECKED_NOTICE}{words}", "warning"))
        for cell in failed_cells(self._context):
            stops = " Run All will stop there." if self._context.notebook.has_order else ""
            error = self._context.cells_run[cell.id].error
            frontend.show(Notice(f"The cell “{shorten(cell.source, 60)}” still fails, with {error}.{stops}", "warning"))

    def figures(self, answer: str) -> list[CheckedFigure]:
        key = answer, len(self._history.messages)
        if not self._latest or self._latest[0] != key:
            self._latest = key, self._check(found) if (found := figures_in(answer)) else []
        return self._latest[1]

    def _check(self, figures: list[Figure]) -> list[CheckedFigure]:
        messages, values = self._history.messages, self._context.values
        given = _in_prompts(figures, messages) - set(self._outdated)
        seen = _seen_by_model(figures, [messages, *(each.messages for each in self._subagents)]) - set(self._outdated)
        outputs = self._outputs(figures)

        def checked(figure: Figure) -> CheckedFigure:
            for cell_id, numbers in outputs if figure.text not in given else ():
                # Under `schema`, an output that the model has not seen is no source. Otherwise the model could test
                # guesses at values, by seeing which answers are accepted.
                may_be_unseen = values and (numbers.rules_out_chance(figure) or figure.text in self._outdated)
                if (figure.text in seen or may_be_unseen) and (found := numbers.giving(figure)):
                    return CheckedFigure(figure.text, "cell", cell_id, *found)
            return CheckedFigure(figure.text, "other" if figure.text in given | seen else "none")

        found = list(map(checked, figures))
        rest = [figure for figure, each in zip(figures, found, strict=True) if each.source == "none"]
        settings = _settings_among(rest, messages)
        return [CheckedFigure(each.text, "other") if each.text in settings else each for each in found]

    def _outputs(self, figures: list[Figure]) -> list[tuple[str, Numbers]]:
        """The numbers that each cell shows now. The turn's own cells come first, and then those with most figures."""
        context, cells = self._context, list[Cell]()
        with suppress(ToolError):  # If the page has gone, the figures get no links.
            ids = [cell.id for cell in context.notebook.live_cells() if cell.outputs]
            end = ids.index(context.notebook.anchor) if context.notebook.anchor in ids else len(ids)
            nearest = [*reversed(context.cells_run), *reversed(ids[:end]), *ids[end:]]
            rank = {cell_id: n for n, cell_id in enumerate(list(dict.fromkeys(nearest))[:_MAX_CELLS_READ])}
            cells = [cell for cell in context.notebook.cells(outputs=rank) if cell.id in rank] if ids else []
        found = [
            (cell.id, Numbers(numbers_in(context.mask(answers.shown_text(cell.outputs)), _typed_in(cell))))
            for cell in sorted(cells, key=lambda cell: rank[cell.id])
            if answers.may_be_a_source(cell)
        ]
        return sorted(
            found, key=lambda each: (each[0] not in context.cells_run, -sum(bool(each[1].giving(f)) for f in figures))
        )

    def _was_declined(self) -> bool:
        """Whether the user refused the latest call. The model must not then be told to try again."""
        results = (message for message in reversed(self._history.messages) if isinstance(message, ToolResult))
        return next((result.status == "declined" for result in results if result.status != "skipped"), False)


def without_source(answer: str, messages: Sequence[Message]) -> list[str]:
    """The figures that the conversation does not give. For measuring, where there is no notebook to look in."""
    figures = figures_in(answer)
    sourced = _in_prompts(figures, messages) | _seen_by_model(figures, [messages]) | _settings_among(figures, messages)
    return [figure.text for figure in figures if figure.text not in sourced]


def _in_prompts(figures: Sequence[Figure], messages: Sequence[Message]) -> set[str]:
    """The figures that the user wrote."""
    asked = Numbers(numbers_in("\n".join(message.text for message in messages if isinstance(message, Prompt))))
    return {figure.text for figure in figures if asked.giving(figure)}


def _settings_among(figures: Sequence[Figure], messages: Sequence[Message]) -> set[str]:
    """The figures that state the method and no result, as "500 trees" does after `n_estimators=500`."""
    calls = [call for message in messages if isinstance(message, Reply) for call in message.calls] if figures else []
    code = [call.arguments.get("source") or call.arguments.get("code") for call in calls[-_MAX_CALLS_READ:]]
    settings = Numbers(value for each in code if isinstance(each, str) for value in _settings_in(each))
    return {figure.text for figure in figures if settings.giving(figure)}


def _settings_in(code: str) -> Iterator[float]:
    """The round numbers that the code computes with, and the whole ones that it passes to a function among others."""
    nodes = list(ast.walk(tree)) if (tree := parse_cell(code)) else []
    assignments = (node for node in nodes if isinstance(node, ast.Assign))
    named = {name.id: node.value for node in assignments for name in node.targets if isinstance(name, ast.Name)}
    for node in nodes:
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), arguments, keywords) if name not in _ONLY_SHOW:
                operands = [*arguments, *(keyword.value for keyword in keywords)]
            case ast.Compare(left, _, rest):
                operands = [left, *rest]
            case ast.BinOp(left, _, right):
                operands = [left, right]
            case _:
                continue
        for operand in (named.get(each.id, each) if isinstance(each, ast.Name) else each for each in operands):
            is_plain = isinstance(operand, ast.Constant | ast.UnaryOp | ast.List | ast.Tuple | ast.Dict)
            is_argument = isinstance(node, ast.Call) and len(operands) > 1 and isinstance(operand, ast.Constant)
            constants = [each.value for each in ast.walk(operand) if isinstance(each, ast.Constant)] if is_plain else []
            for value in (each for each in constants if isinstance(each, int | float) and each < 1e300):
                if float(f"{value:.{ROUND}g}") == value or (is_argument and isinstance(value, int)):
                    yield from (value, 1 - value) if 0 < value < 1 else [value]  # The rest, as in an 80% share.


def _seen_by_model(figures: Sequence[Figure], conversations: Sequence[Sequence[Message]]) -> set[str]:
    """The figures that the model was shown. The first conversation is its own, and the rest are its subagents'."""
    seen = set[str]()
    for numbers in _shown_to_model(conversations):
        seen |= {figure.text for figure in figures if numbers.giving(figure)}
        if len(seen) == len(figures):
            break
    return seen


def _shown_to_model(conversations: Sequence[Sequence[Message]]) -> Iterator[Numbers]:
    """The numbers in notes, attachments and results, less those that the model's own calls put there.

    They come in batches, from one prompt to the next and the latest first, so that a search can stop early.
    Notes and read_notebook also repeat the model's earlier code and answers, which are no source either.
    """
    for position, messages in enumerate(conversations):
        starts = [n for n, message in enumerate(messages) if isinstance(message, Prompt)]
        written = {
            n: numbers_in(f"{each.text}\n{_arguments(each)}")
            for n, each in enumerate(messages)
            if isinstance(each, Reply)
        }
        for start, end in reversed(list(zip(starts, [*starts[1:], len(messages)], strict=False))):
            found, typed, tools = set[float](), set[float](), dict[str, str]()
            earlier = set[float]().union(*(numbers for n, numbers in written.items() if n < start))
            for message in messages[start:end]:
                if isinstance(message, Reply):
                    typed |= numbers_in(_arguments(message))
                    tools = {call.id: call.name for call in message.calls}
                elif isinstance(message, ToolResult):
                    if (tool := tools.get(message.call_id)) != "delegate":
                        found |= _results_in(message.text, typed | earlier if tool == "read_notebook" else typed)
                elif not position:
                    found |= _results_in(message.context, earlier)
            yield Numbers(found)


def _results_in(text: str, typed: set[float]) -> set[float]:
    """The numbers in `text`, less those that are typed, that it calls unchecked, or that only name a cell."""
    return numbers_in(_CELL_NAMES.sub("", text), typed | numbers_in(" ".join(_UNCHECKED.findall(text))))


def _arguments(reply: Reply) -> str:
    return "\n".join(str(value) for call in reply.calls for value in call.arguments.values())


def _typed_in(cell: Cell) -> set[float]:
    return numbers_in(cell.source) if cell.by_agent else set()
