"""What the user reads before they answer."""

import io
import re
from html import unescape

import pytest
from rich.console import Console

from ipy_agent.ui import html, plain, terminal_view
from ipy_agent.ui.panel import cards
from tests.support.permissions import Guarded, code, command

LINES = [f"echo {'x' * 400}{number}" for number in range(60)]


def in_a_terminal(question):
    console = Console(file=io.StringIO(), width=60)
    console.print(terminal_view._question(question))
    return console.file.getvalue()


def untagged(markup):
    return unescape(re.sub("<[^>]+>", "", markup))


@pytest.mark.parametrize("kind", [command, code])
@pytest.mark.parametrize(
    "view",
    [plain.render, in_a_terminal, lambda q: untagged(html._question(q)), lambda q: untagged(cards.question(q))],
    ids=["plain", "terminal", "notebook", "panel"],
)
def test_every_view_shows_all_that_will_run_with_hiding_characters_spelt_out(project, view, kind):
    user = Guarded(project, "ask")
    user.verdict(kind("\n".join([*LINES, "ls #\r\x1b[2K\u202e\u200b <!-- [conceal] tail"])))
    shown = "".join(view(user.question).split())
    assert "".join(LINES).replace(" ", "") + "ls#⟨U+000D⟩⟨U+001B⟩[2K⟨U+202E⟩⟨U+200B⟩<!--[conceal]tail" in shown
