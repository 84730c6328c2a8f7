"""The panel's open question. An answer names the question's id, so a click meant for another approves nothing."""

from collections.abc import Callable
from concurrent.futures import Future, wait

from ipy_agent.core.events import TICK, Answer, Question
from ipy_agent.core.text import visible
from ipy_agent.ui.panel import cards
from ipy_agent.ui.panel.transcript import Transcript


class Asking:
    def __init__(self, transcript: Transcript, tick: Callable[[], None]) -> None:
        self._transcript, self._tick = transcript, tick
        self._open: dict[str, tuple[Question, Future[Answer]]] = {}

    def read(self, question: Question) -> Answer:
        answer = Future[Answer]()
        self._open[question.id] = question, answer
        shown = {"html": cards.question(question), "always": visible(question.always), "secret": question.secret}
        self._transcript.set(question={"id": question.id, "takes_advice": question.takes_advice, **shown})
        try:
            while not wait([answer], TICK).done:
                self._tick()
            self._tick()  # A Stop that came before the answer wins.
            return answer.result()
        finally:
            self._open.pop(question.id, None)
            self._transcript.set(question=None)

    def answer(self, question_id: str, choice: str, text: str) -> None:
        if not (asked := self._open.pop(question_id, None)):
            return
        question, answer = asked
        if choice == "always" and question.always:
            answer.set_result(Answer("always"))
        elif choice in ("approve", "always"):
            answer.set_result(Answer("approve", text.strip() if question.secret else ""))
        else:
            answer.set_result(Answer("decline", "" if question.secret else text.strip()))
