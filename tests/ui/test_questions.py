"""What the user reads before they answer a question, in each front end."""

import re
from html import unescape

import pytest

from ipy_agent import AgentError
from tests.support.model_server import calls, says
from tests.support.page import Page

LINES = "\n".join(f"echo {'x' * 400}{number}" for number in range(60))
TEXT = f"{LINES}\nls #\r\x1b[2K\u202e\u200b <!-- [conceal] tail"
SPELT_OUT = f"{LINES}ls#⟨U+000D⟩⟨U+001B⟩[2K⟨U+202E⟩⟨U+200B⟩<!--[conceal]tail"


@pytest.fixture(
    params=[calls("run_command", command=f"touch a\n{TEXT}"), calls("run_python", code=f"print('''{TEXT}''')")],
    ids=["command", "code"],
)
def long_call(request, server):
    server.script(request.param, says("Not allowed."))


def shows_all(screen):
    return "".join(SPELT_OUT.split()) in "".join(screen.split())


def untagged(html):
    return unescape(re.sub("<[^>]+>", "", html))


def test_a_cell_shows_all_that_will_run_with_hiding_characters_spelt_out(warm_kernel, long_call):
    ran = warm_kernel.run("%agent Go.", answers=["n"])
    assert shows_all(ran.questions[0][1])
    assert any(shows_all(untagged(message["content"].get("data", {}).get("text/html", ""))) for message in ran.messages)


def test_the_panel_shows_all_that_will_run_with_hiding_characters_spelt_out(warm_kernel, long_call):
    page = Page(warm_kernel)
    page.send("send", text="Go.")
    question = page.question()
    page.send("answer", id=question["id"], choice="decline", text="")
    page.rest()
    assert shows_all(untagged(question["rows"][0]["html"]))


def test_a_terminal_shows_all_that_will_run_with_hiding_characters_spelt_out(agent, long_call, capsys):
    with pytest.raises(AgentError):  # Nobody can answer here.
        agent.ask("Go.", mode="ask")
    assert shows_all(capsys.readouterr().out)
