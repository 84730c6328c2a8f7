from dataclasses import dataclass, field

import pytest

from tests.support.model_server import calls, says
from tests.support.talk import say


@dataclass
class User:
    answer: str | None = None  # to every question; None if nobody is there
    questions: list = field(default_factory=list)


@pytest.fixture
def user():
    return User()


@pytest.fixture
def use(agent, server, user):
    """Have the model make one call, with `user` there to answer. Returns the result as the model receives it."""

    def call(name, /, **arguments):
        server.script(calls(name, **arguments), says("Done."))
        user.questions += say(agent, "Go on.", answers=[user.answer]).questions
        return server.requests[-1].results[-1]

    return call


@pytest.fixture
def approving(agent, user):
    """The default mode, with a user who answers yes."""
    agent.mode, user.answer = "ask", "y"
