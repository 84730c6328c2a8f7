"""A turn in the output of a notebook cell."""

import getpass
import secrets
import time

from IPython.core.error import StdinNotImplementedError

from ipy_agent.core.events import TICK, Answer, Event, Question, TurnEnded, TurnStarted, Waiting
from ipy_agent.kernel import compat
from ipy_agent.kernel.execute import run_pending
from ipy_agent.kernel.shell import Shell
from ipy_agent.ui import html, plain
from ipy_agent.ui.blocks import Block, Text, Thinking, choices
from ipy_agent.ui.view import View, typed_answer


class NotebookView(View):
    """With `runs_tasks`, the kernel's event loop goes on while the model answers, as it does between two cells."""

    draws_lazily = True

    def __init__(self, shell: Shell, *, runs_tasks: bool) -> None:
        super().__init__()
        self._shell = shell
        self._display_id: str | None = None
        self._answer: list[str] = []  # the displays that hold the latest text
        self._runs_tasks, self._in_turn = runs_tasks, False
        self._tasks_ran_at = 0.0

    def show(self, event: Event) -> None:
        super().show(event)
        if isinstance(event, TurnStarted | TurnEnded):
            self._in_turn = isinstance(event, TurnStarted)
        elif isinstance(event, Waiting):
            self._run_tasks()

    def tick(self) -> None:
        super().tick()
        if time.monotonic() - self._tasks_ran_at > TICK / 2:
            self._run_tasks()

    def _run_tasks(self) -> None:
        if self._runs_tasks and self._in_turn and isinstance(self._open, Waiting | Text | Thinking):
            run_pending()
            self._tasks_ran_at = time.monotonic()

    def draw(self, block: Block, *, final: bool) -> None:
        growing = isinstance(block, Text) and not final
        data = {
            "text/html": html.render(block, final=final),
            "text/plain": "…" if growing else plain.render(block),
        }
        update = self._display_id is not None
        display_id = self._display_id or secrets.token_hex(8)
        if final:
            self._display_id = None
        with compat.publishing_at_once(self._shell):
            self._shell.display_pub.publish(data, transient={"display_id": display_id}, update=update)
        if final:
            self._answer = [*self._answer, display_id] if isinstance(block, Text) else []
        else:
            self._display_id = display_id  # Only now: an update to a display that was never sent is lost.

    def retract_answer(self) -> None:
        if self._answer:
            self._display_id = self._answer[0]  # The footer takes its place.
        for display_id in self._answer[1:]:
            self._shell.display_pub.publish({"text/plain": ""}, transient={"display_id": display_id}, update=True)
        self._answer = []

    def read(self, question: Question) -> Answer:
        try:
            return typed_answer(question, (getpass.getpass if question.secret else input)(choices(question)))
        except StdinNotImplementedError:
            return Answer("nobody")
        except EOFError:
            return Answer("dismiss")
