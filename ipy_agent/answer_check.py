"""Checking a turn before it ends: every figure in its answer has a source, and it leaves no cell that failed.

Each fault goes back to the model once. What remains is named to the user.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import AnswerChecked, AnswerWithdrawn, Event, Notice, TextDelta
from ipy_agent.core.figures import ROUND, CheckedFigure, Figure, Numbers, figures_in, numbers_in
from ipy_agent.core.messages import Message, Prompt, Reply, ToolResult
from ipy_agent.core.text import shorten, some
from ipy_agent.figure_sources import TypedNumbers, in_prompts, seen_by_model, settings_among
from ipy_agent.loop import History
from ipy_agent.notebook import answers
from ipy_agent.notebook.base import Cell
from ipy_agent.tools.base import Context
from ipy_agent.tools.cells import failed_cells

_NOT_ACCEPTED = "Your answer was not accepted."  # how an objection starts, also in stored conversations
_MAX_NAMED = 20
_MAX_CELLS_READ = 200  # cells whose outputs are searched: those that the turn ran, and then the nearest


def show_sources(figures: Sequence[CheckedFigure], show: Callable[[Event], None]) -> None:
    """For the answer that has just been shown."""
    if figures:
        show(AnswerChecked(tuple(figures)))
    if words := answers.unchecked_words(figures):
        show(Notice(f"{answers.UNCHECKED_NOTICE}{words}", "warning"))


def without_withdrawn(messages: Sequence[Message]) -> list[Message]:
    """Less each answer that went back to the model, unless the turn gave no other."""
    kept: list[Message] = []
    is_answered = is_withdrawn = False
    for message in reversed(messages):
        if not is_withdrawn:
            kept.append(message)
        if isinstance(message, Reply):
            is_answered |= bool(message.text.strip()) and not message.calls
        elif isinstance(message, Prompt) and message.text:
            is_answered = False
        is_withdrawn = is_answered and isinstance(message, Prompt) and message.context.startswith(_NOT_ACCEPTED)
    return kept[::-1]


class AnswerCheck:
    """Checks one turn's answers.

    `subagents` gains the history of each subagent that the turn starts. `outdated` are the figures of an answer that is
    being given again: only a cell's present output is their source.
    """

    def __init__(
        self,
        context: Context,
        history: History,
        subagents: Sequence[History],
        outdated: Collection[str] = (),
    ) -> None:
        self._context, self._history, self._subagents, self._outdated = context, history, subagents, outdated
        replies = (message for message in history.messages if isinstance(message, Reply))
        self._linked = [figure for reply in replies for figure in reply.figures if figure.source == "cell"]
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
        return " ".join([_NOT_ACCEPTED, *faults, "Then give your whole answer again."])

    def bring_back(self) -> str:
        """Show the rejected answer again, for a turn that gave no other. Returns it, or "" if there is none."""
        if self._sent_back:
            self._context.frontend.show(TextDelta(self._sent_back))
        return self._sent_back

    def report(self, answer: str) -> None:
        """Show the user where the answer's figures come from, and what is still wrong."""
        frontend = self._context.frontend
        show_sources(self.figures(answer), frontend.show)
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
        outputs = self._outputs(figures)
        given = in_prompts(figures, messages) - set(self._outdated)
        seen = seen_by_model(figures, [messages, *(each.messages for each in self._subagents)]) - set(self._outdated)
        # If an earlier answer took a figure from a cell, the result that the model saw then may no longer hold.
        linked = Numbers((each.low + each.high) / 2 for each in self._linked if outputs)
        repeated = {figure.text for figure in figures if figure.digits > ROUND and linked.giving(figure)}

        def checked(figure: Figure) -> CheckedFigure:
            is_users_setting = figure.text in given and figure.digits <= ROUND  # An output has it only by chance.
            for cell_id, numbers in () if is_users_setting else outputs:
                # Under `schema`, an output that the model has not seen is no source. Otherwise the model could test
                # guesses at values, by seeing which answers are accepted.
                may_be_unseen = values and (numbers.rules_out_chance(figure) or figure.text in self._outdated)
                if (figure.text in seen or may_be_unseen) and (found := numbers.giving(figure)):
                    return CheckedFigure(figure.text, "cell", cell_id, *found)
            return CheckedFigure(figure.text, "other" if figure.text in given | (seen - repeated) else "none")

        found = list(map(checked, figures))
        rest = [figure for figure, each in zip(figures, found, strict=True) if each.source == "none"]
        settings = settings_among(rest, messages)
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
        typed = TypedNumbers(self._history.messages)

        def shown_by(cell: Cell) -> Numbers:
            text = context.mask(answers.shown_text(cell.outputs))
            return Numbers(numbers_in(text, typed.behind(cell.source) if cell.by_agent else set()))

        cells.sort(key=lambda cell: rank[cell.id])
        found = [(cell.id, shown_by(cell)) for cell in cells if answers.may_be_a_source(cell)]
        return sorted(
            found, key=lambda each: (each[0] not in context.cells_run, -sum(bool(each[1].giving(f)) for f in figures))
        )

    def _was_declined(self) -> bool:
        """Whether the user refused the latest call. The model must not then be told to try again."""
        results = (message for message in reversed(self._history.messages) if isinstance(message, ToolResult))
        return next((result.status == "declined" for result in results if result.status != "skipped"), False)
