import pytest

from ipy_agent.ui.terminal_view import TerminalView


@pytest.fixture
def approving(agent, monkeypatch):
    """The default mode, with a user who answers yes."""
    agent.mode = "ask"
    monkeypatch.setattr(TerminalView, "read", lambda view, question: "y")
