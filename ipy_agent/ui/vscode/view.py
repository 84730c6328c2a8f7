"""Showing a turn under its prompt in VS Code, where our extension asks each question with a card."""

from concurrent.futures import Future

from ipy_agent.core import interrupts
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Answer, Question
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook.base import FrontendInfo
from ipy_agent.notebook.page_link import Json
from ipy_agent.notebook.vscode import WindowRequests
from ipy_agent.ui.cell_output import CellOutputView
from ipy_agent.ui.question_card import ask_with_card, take_answer


class VSCodeView(CellOutputView):
    def __init__(self, shell: Shell, info: FrontendInfo, *, runs_tasks: bool) -> None:
        super().__init__(shell, runs_tasks=runs_tasks)
        self._window = WindowRequests(info, interrupts.deliver)

    def read(self, question: Question) -> Answer:
        card: Json = {}

        def wait(answer: Future[Answer]) -> Answer:
            if reply := self._window.send("ask", card, interrupts.deliver, waits_for_user=True):
                take_answer(reply | {"id": question.id})
                return answer.result()
            return Answer("dismiss")

        try:
            return ask_with_card(question, card.update, wait)
        except ToolError:
            # The window may have taken the kernel's client with it, and input() would then wait for ever.
            return Answer("nobody")
