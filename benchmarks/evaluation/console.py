"""A front end for the parts that run outside a turn."""

from collections.abc import Callable
from dataclasses import dataclass

from ipy_agent.core.events import Answer, Event, Notice, Question


@dataclass
class Console:
    tick: Callable[[], None] = lambda: None

    def show(self, event: Event) -> None:
        if isinstance(event, Notice):
            print(event.text, flush=True)

    def ask(self, question: Question) -> Answer:
        return Answer("nobody")
