"""Talking to an in-process agent as the panel and the terminal do, and keeping what it shows."""

from ipy_agent.settings import split_options
from ipy_agent.ui.view import View, plain_text, typed_answer


class Screen(View):
    def __init__(self, answers=(), queued=()):
        super().__init__()
        self.blocks, self.drafts, self.questions = [], [], []
        self._answers, self._queued = list(answers), list(queued)

    @property
    def text(self):
        return "\n".join(map(plain_text, self.blocks))

    def draw(self, block, *, final):
        self.drafts.append(repr(block))
        if final:
            self.blocks.append(block)

    def read(self, question):
        self.questions.append(question)
        return typed_answer(question, self._answers.pop(0) if self._answers else None)

    def take_queued(self):
        queued, self._queued = self._queued, []
        return queued


def say(agent, line, answers=(), queued=()):
    screen = Screen(answers, queued)
    options, text = split_options(line)
    agent.submit(text, screen, options)
    return screen
