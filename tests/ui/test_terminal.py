"""Terminal IPython on a real pseudo-terminal, and what stays on its screen."""

import io
import sys

from rich.console import Console

from ipy_agent.core.events import Notice, TextDelta
from ipy_agent.ui.terminal import TerminalView
from tests.support.model_server import calls, hangs, says
from tests.support.terminal import screen_until, spawn


def test_a_user_approves_a_diff_and_a_cell_and_stops_a_turn(server, tmp_path):
    (tmp_path / "f.txt").write_text("one\n")
    edit = calls("edit_file", path="f.txt", old_str="one", new_str="two")
    server.script(edit, calls("insert_cell", source="x = 6\nprint(x * 7)"), hangs(), says("Still **here**."))
    with spawn(
        f"exec {sys.executable} -m IPython --simple-prompt --no-banner --ext ipy_agent", server, tmp_path
    ) as terminal:
        screen_until(terminal, "In [1]")
        terminal.sendline("%agent Go?")
        assert "-one\n  +two" in screen_until(terminal, "[y]es, [n]o, this [t]urn or [a]lways").replace(" \n", "\n")
        terminal.sendline("y")
        assert screen_until(terminal, "[y]es").count("print(x * 7)") == 1
        terminal.sendline("y")
        assert "print(x * 7)" not in screen_until(terminal, "42\r\n")
        screen_until(terminal, "Thinking")
        assert server.hanging.wait(60)
        terminal.sendintr()
        assert "Traceback" not in screen_until(terminal, "the turn was stopped")
        screen_until(terminal, "In [")
        terminal.sendline("%agent Hi.")
        assert "Still here." in screen_until(terminal, "tokens in")
    assert (tmp_path / "f.txt").read_text() == "two\n"


def test_angle_and_square_brackets_in_an_answer_are_shown(agent, server, capsys):
    server.script(says("A List<int> holds <NA> at [bold] :smile:\n\n<class 'int'>\n\n<div>block</div>"))
    agent.ask("Go.")
    screen = capsys.readouterr().out
    assert all(text in screen for text in ("List<int> holds <NA> at [bold] :smile:", "<class 'int'>", "<div>block"))


def test_a_failed_command_keeps_its_last_lines(use, capsys):
    use("run_command", command="seq 101 130; exit 1")
    screen = capsys.readouterr().out
    assert "  129\n  130\n" in screen
    assert "  110\n" not in screen


def test_an_answer_taller_than_the_screen_shows_its_newest_lines():
    screen = io.StringIO()
    view = TerminalView(Console(file=screen, force_terminal=True, height=10, width=40, _environ={"TERM": "xterm"}))
    view.show(TextDelta("".join(f"- item {n}\n" for n in range(50))))
    streaming = screen.getvalue()
    view.show(Notice("The end."))
    assert "item 49" in streaming
    assert "item 0" in screen.getvalue()
