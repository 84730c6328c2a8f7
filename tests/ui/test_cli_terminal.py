"""The program on a real pseudo-terminal."""

import io
import os
import re
import sys

import pexpect
from rich.console import Console

from ipy_agent.core.events import Notice, TextDelta
from ipy_agent.core.fileio import state_folder
from ipy_agent.core.text import as_on_screen
from ipy_agent.ui.cli import typed
from ipy_agent.ui.cli.boxes import BoxedView
from tests.support.model_server import API_KEY, calls, hangs, says

PROGRAM = f"{sys.executable} -m ipy_agent"


def spawn(command, server, folder, **variables):
    variables = os.environ | server.env() | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"} | variables
    terminal = pexpect.spawn("sh", ["-c", command], cwd=folder, env=variables, encoding="utf-8", timeout=60)
    terminal.logfile_read = io.StringIO()
    return terminal


def until(terminal, text):
    terminal.expect_exact(text)
    return as_on_screen(terminal.before)


def test_a_chat_without_colour_asks_survives_ctrl_c_and_keeps_no_key(server, tmp_path):
    (tmp_path / "mine.py").write_text("value = 6 * 7")
    server.script(
        calls("update_todos", todos=[{"text": "Look", "status": "in_progress"}]),
        calls("delegate", task="Find the value."),
        calls("run_python", code="import mine; mine.value"),
        says("It is there."),
        hangs(),
        says("Still here."),
    )
    with spawn(f"exec {PROGRAM}", server, tmp_path, NO_COLOR="1") as terminal:

        def enter(line):
            screen = until(terminal, "\x1b[?2004h")  # The input line has taken over.
            terminal.send(f"{line}\r")
            return screen

        assert "ask: asks before" in enter(f"Go, with {API_KEY}")
        screen = until(terminal, "[y]es")
        assert all(text in screen for text in ("╭─ You", "╭─ Tools", "◐ Look", "import mine"))
        terminal.sendline("y")
        assert server.hanging.wait(60)
        terminal.sendintr()
        screen = enter("/setkey groq some-odd-value-1")
        assert "│   ✓ Python: import mine" in screen
        assert "Interrupted" in screen
        assert "^C" not in screen
        enter("help")
        assert "/cost" in enter("Hi.")
        assert "│ Still here." in enter("exit")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
    assert server.requests[3].results[-1].text == "42"
    assert not re.search(r"\x1b\[(\d+;)*[349][0-8][;m]", terminal.logfile_read.getvalue())
    history = state_folder() / "chat-history-1"
    assert re.findall(r"^\+(.*)", history.read_text(), re.M)[:2] == ["Go, with [secret hidden]", "/setkey"]
    assert history.stat().st_mode & 0o777 == 0o600


def test_with_every_stream_redirected_the_question_is_asked_at_the_terminal(server, tmp_path):
    server.script(calls("write_file", path="a.txt", content="new line"), says("Done."))
    with spawn(f"echo y | {PROGRAM} Write. > out 2> log", server, tmp_path) as terminal:
        assert "+new line" in until(terminal, "[y]es")
        assert not (tmp_path / "a.txt").exists()
        terminal.sendline("y")
        terminal.expect(pexpect.EOF)
    assert (tmp_path / "out").read_text() == "Done.\n"
    assert (tmp_path / "a.txt").read_text() == "new line"


def test_a_long_answer_is_one_box(monkeypatch):
    monkeypatch.setattr("ipy_agent.ui.view._REDRAW_SECONDS", 0)
    view = BoxedView(Console(file=(screen := io.StringIO()), width=40), [])
    for number in range(30):
        view.show(TextDelta(f"Paragraph {number} 表 {'word ' * 20}\n\n"))
    view.show(Notice("End."))
    top, *inside, bottom, _ = screen.getvalue().splitlines()
    assert (top[:8], bottom[0], {line[0] + line[-1] for line in inside}) == ("╭─ Agent", "╰", {"││"})
    assert sum("Paragraph" in line for line in inside) == 30


def test_the_history_of_format_1_is_read_and_stays_small(monkeypatch):
    monkeypatch.setattr(typed, "MAX_FILE_BYTES", 1000)
    state_folder().mkdir(parents=True)
    (file := state_folder() / "chat-history-1").write_text("\n# 2026-01-01 10:00:00\n+two\n+lines\n")
    history = typed.PrivateHistory(str, lasting=True)
    assert list(history.load_history_strings()) == ["two\nlines"]
    for number in range(100):
        history.append_string(f"prompt {number}")
    assert list(history.load_history_strings())[:2] == ["prompt 99", "prompt 98"]
    assert file.stat().st_size < 1100
