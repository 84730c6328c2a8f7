"""Showing a turn in the output of a notebook cell."""

import secrets
import time
from typing import Any

from IPython.core.error import StdinNotImplementedError

from ipy_agent.core.events import TICK, Answer, Event, Question, ToolFinished, TurnEnded, TurnStarted, Waiting
from ipy_agent.kernel import compat
from ipy_agent.kernel.execute import run_pending
from ipy_agent.kernel.shell import Shell
from ipy_agent.ui.html import IN_CELL
from ipy_agent.ui.view import Block, Call, Text, Thinking, View, input_answer, plain_text


class CellOutputView(View):
    """Each block is one display, which is updated as the block grows.

    With `runs_tasks`, the user's asyncio tasks keep running while the model answers, as they do between two cells.
    """

    draws_lazily = True

    def __init__(self, shell: Shell, *, runs_tasks: bool) -> None:
        super().__init__()
        self._shell = shell
        self._open_display: str | None = None  # the id of the display that the next drawing replaces
        self._answer_displays: list[str] = []  # the ids of the displays that hold the latest run of text
        self._runs_tasks, self._in_turn = runs_tasks, False
        self._tasks_ran_at = 0.0

    def show(self, event: Event) -> None:
        if isinstance(event, ToolFinished) and isinstance(self._open, Call) and event.is_withheld:
            # The model cannot see this plot, and no cell shows it.
            self._open.images = () if event.result.cell_id else event.result.images
        super().show(event)
        if isinstance(event, TurnStarted | TurnEnded):
            self._in_turn = isinstance(event, TurnStarted)
        elif isinstance(event, Waiting):
            self._run_tasks()

    def tick(self) -> None:
        super().tick()
        if time.monotonic() - self._tasks_ran_at > TICK / 2:
            self._run_tasks()

    def draw(self, block: Block, *, final: bool) -> None:
        growing = isinstance(block, Text) and not final
        data = {"text/html": IN_CELL.render(block, final=final), "text/plain": "…" if growing else plain_text(block)}
        update = self._open_display is not None
        display_id = self._open_display or secrets.token_hex(8)
        # The id is cleared before sending and set after it. Whenever an interrupt lands, the next drawing then neither
        # overwrites a final block nor updates a display that was never sent.
        if final:
            self._open_display = None
        with compat.publishing_at_once(self._shell):
            self.publish(display_id, block, data, update=update, final=final)
        if final:
            self._answer_displays = [*self._answer_displays, display_id] if isinstance(block, Text) else []
        else:
            self._open_display = display_id

    def publish(self, display_id: str, block: Block | None, data: dict[str, Any], *, update: bool, final: bool) -> None:
        self._shell.display_pub.publish(data, transient={"display_id": display_id}, update=update)

    def retract_answer(self) -> None:
        if self._answer_displays:
            self._open_display = self._answer_displays[0]  # The next block overwrites this one. The rest are blanked.
        for display_id in self._answer_displays[1:]:
            self.publish(display_id, None, {"text/plain": ""}, update=True, final=True)
        self._answer_displays = []

    def read(self, question: Question) -> Answer:
        try:
            return input_answer(question)
        except StdinNotImplementedError:
            return Answer("nobody")

    def _run_tasks(self) -> None:
        if self._runs_tasks and self._in_turn and isinstance(self._open, Waiting | Text | Thinking):
            run_pending()
            self._tasks_ran_at = time.monotonic()
