"""The open question. Each has an id of its own, so that a click meant for another approves nothing."""

import secrets
from collections.abc import Callable
from concurrent.futures import Future, wait

from ipy_agent.core.events import TICK, Question
from ipy_agent.core.text import visible
from ipy_agent.ui.panel import cards
from ipy_agent.ui.panel.transcript import Transcript
from ipy_agent.ui.view import typed_answer


class Asking:
    def __init__(self, transcript: Transcript, tick: Callable[[], None]) -> None:
        self._transcript, self._tick = transcript, tick
        self._open: dict[str, tuple[Question, Future[str]]] = {}

    def read(self, question: Question) -> str:
        key, answer = secrets.token_hex(8), Future[str]()
        self._open[key] = question, answer
        shown = {"html": cards.question(question), "always": visible(question.always), "secret": question.secret}
        self._transcript.set(question={"id": key, "steers": question.steers, **shown})
        try:
            while not wait([answer], TICK).done:
                self._tick()
            self._tick()  # A Stop that came first wins.
            return answer.result()
        finally:
            self._open.pop(key, None)
            self._transcript.set(question=None)

    def answer(self, key: str, choice: str, text: str) -> None:
        if not (asked := self._open.pop(key, None)):
            return
        question, answer = asked
        if question.secret:
            answer.set_result(text if choice == "approve" else "")
        elif choice in ("approve", "always"):
            answer.set_result("a" if choice == "always" and question.always else "y")
        else:  # Whatever is typed beside Decline declines.
            answer.set_result(f'"{text}"' if typed_answer(question, text).approved else text)
