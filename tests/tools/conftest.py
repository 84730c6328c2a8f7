import pytest

from ipy_agent.ui.terminal_view import TerminalView
from ipy_agent.ui.view import typed_answer


@pytest.fixture
def approving(agent, monkeypatch):
    """The default mode, with a user who answers yes."""
    agent.mode = "ask"
    monkeypatch.setattr(TerminalView, "read", lambda view, question: typed_answer(question, "y"))
