"""The program's chat, on a real pseudo-terminal."""

import os
import re
import sys
from pathlib import Path

import pexpect
import pytest

from tests.support.model_server import API_KEY, calls, fails, hangs, says
from tests.support.terminal import screen_until, spawn

PROGRAM = f"exec {sys.executable} -m ipy_agent"


@pytest.fixture
def history():
    return Path(os.environ["XDG_STATE_HOME"], "ipy_agent/chat-history-1")


def enter(terminal, line):
    """Type a line once the input line is ready for it, and return what was printed before."""
    screen = screen_until(terminal, "\x1b[?2004h")
    terminal.send(f"{line}\r")
    return screen


def test_a_chat_without_colour_asks_survives_ctrl_c_and_keeps_no_key(server, tmp_path, history):
    (tmp_path / "mine.py").write_text("value = 6 * 7")
    server.script(
        calls("update_todos", todos=[{"text": "Look", "status": "in_progress"}]),
        calls("delegate", task="Find the value."),
        calls("run_python", code="import mine; mine.value"),
        says("It is there."),
        hangs(),
        says("Still here."),
    )
    with spawn(PROGRAM, server, tmp_path, NO_COLOR="1") as terminal:
        assert "ask: asks before" in enter(terminal, f"Go, with {API_KEY}")
        screen = screen_until(terminal, "[y]es")
        assert all(text in screen for text in ("╭─ You", "╭─ Tools", "◐ Look", "import mine"))
        terminal.sendline("y")
        assert server.hanging.wait(60)
        terminal.sendintr()
        screen = enter(terminal, "/setkey groq some-odd-value-1")
        assert "│   ✓ Python: import mine" in screen
        assert "Interrupted" in screen
        assert "^C" not in screen
        enter(terminal, "help")
        assert "/cost" in enter(terminal, "Hi.")
        assert "│ Still here." in enter(terminal, "exit")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
    assert server.requests[3].results[-1].text == "42"
    assert not re.search(r"\x1b\[(\d+;)*[349][0-8][;m]", terminal.logfile_read.getvalue())
    assert re.findall(r"^\+(.*)", history.read_text(), re.M)[:2] == ["Go, with [secret hidden]", "/setkey"]
    assert history.stat().st_mode & 0o777 == 0o600


def test_a_long_answer_is_one_box_and_an_error_spells_its_command_for_the_chat(server, tmp_path):
    answer = "".join(f"Paragraph #{number} 表 {'word ' * 20}\n\n" for number in range(30))
    server.script(says(answer, delay=0.005), fails(401, "bad key"))
    with spawn(PROGRAM, server, tmp_path, TERM="dumb") as terminal:  # A dumb one never erases what it printed.
        terminal.sendline("Go.")
        _, _, box = screen_until(terminal, "tokens in").partition("╭─ Agent")
        screen_until(terminal, "›")
        terminal.sendline("Again.")
        screen_until(terminal, "╭─ Error")
        assert "`/setkey" in screen_until(terminal, "╰")
    _top, *inside, bottom, _footer = box.splitlines()
    assert (bottom[0], {line[0] + line[-1] for line in inside}) == ("╰", {"││"})
    assert sum("Paragraph" in line for line in inside) == 30


def test_the_history_of_format_1_is_read_and_stays_small(server, tmp_path, history):
    entry = "\n# 2026-01-01 10:00:00\n+{}\n".format
    history.parent.mkdir(parents=True)
    history.write_text(entry("old " * 1000) * 300 + entry("two\n+lines"))
    server.script(says("Recalled."))
    with spawn(PROGRAM, server, tmp_path) as terminal:
        enter(terminal, "help")
        screen_until(terminal, "\x1b[?2004h")
        terminal.send("\x12two")  # Ctrl+R
        screen_until(terminal, "reverse-i-search")
        terminal.send("\r\r")
        screen_until(terminal, "Recalled.")
    assert server.requests[0].prompts[-1].endswith("two\nlines")
    assert history.stat().st_size < 510_000
    assert re.findall(r"^\+(.*)", history.read_text(), re.M)[-5:] == ["two", "lines", "help", "two", "lines"]
