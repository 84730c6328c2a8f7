"""The link to VS Code and its mishaps, with no editor. tests/slow/test_vscode.py has the real one."""

import json
import os
import socket
import subprocess
import threading
from pathlib import Path

import deno
import pytest

from ipy_agent.core.fileio import state_folder
from ipy_agent.notebook import vscode, vscode_link
from ipy_agent.notebook.base import FrontendInfo, NotebookUnreachable
from tests.support.model_server import calls, says

URI = "vscode-notebook-cell:/a.ipynb#W0"
PROMPT = "%agent --mode auto Go."


class FakeWindow(subprocess.Popen):
    def __init__(self, prompt=PROMPT, focused=0, **mishap):
        script = Path(__file__).parents[1] / "support" / "fake_window.cjs"
        options = json.dumps({"prompt": prompt, "focused": focused, **mishap})
        command = [deno.find_deno_bin(), "run", "--allow-all", "--no-config", script, options]
        super().__init__(command, stdout=subprocess.PIPE, env=os.environ | {"DENO_NO_UPDATE_CHECK": "1"})
        assert self.next_step() == "ready"
        self.link = next(window for window in vscode_link.windows() if window.pid == self.pid)

    def next_step(self):
        return json.loads(self.stdout.readline())

    def end(self):
        self.kill()
        self.communicate()


@pytest.fixture
def open_window():
    opened = []
    yield lambda **options: opened.append(FakeWindow(**options)) or opened[-1]
    for window in opened:
        if not window.stdout.closed:
            window.end()


@pytest.fixture
def run_in_vscode(warm_kernel, monkeypatch):
    def run(code, **options):
        with monkeypatch.context() as patch:
            patch.setattr(warm_kernel.client.session, "metadata", {"cellId": URI})
            return warm_kernel.run(code, **options)

    return run


def test_only_the_user_can_read_the_secret_and_nothing_is_served_without_it(open_window):
    link = open_window().link
    file = state_folder() / "vscode" / f"{link.id}.json"
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    for greeting in b'hi\nwrong\n{"operation": "read", "arguments": {}}\n', b"hi\n" + b"x" * 1000:
        with socket.create_connection(("127.0.0.1", link.port), timeout=30) as stranger:
            stranger.sendall(greeting)
            assert b"cell_type" not in stranger.makefile("rb").read()
    large = {"text": "é\n😀" * 500_000}
    assert link.request("echo", large, lambda: None, 60) == large


def test_a_program_on_a_dead_windows_port_learns_nothing_and_is_not_believed():
    heard = []

    def impersonate():
        with server.accept()[0] as connection, connection.makefile("rb") as lines:
            heard.append(lines.readline())
            connection.sendall(b"0" * 64 + b"\n")
            heard.append(lines.read())

    with socket.create_server(("127.0.0.1", 0)) as server:
        (folder := state_folder() / "vscode").mkdir(parents=True)
        entry = {"protocol": 1, "pid": os.getpid(), "port": server.getsockname()[1], "secret": "made-up"}
        (folder / "dead.json").write_text(json.dumps(entry))
        (folder / "damaged.json").write_text('{"protocol": 1')
        (thread := threading.Thread(target=impersonate)).start()
        assert vscode.find_cell(URI, PROMPT) is None
        thread.join()
    assert (len(heard[0]), heard[1]) == (33, b"")


def test_among_windows_with_one_file_the_last_in_focus_that_has_the_cell_is_chosen(open_window):
    _, chosen, _ = open_window(focused=1), open_window(focused=2), open_window(focused=3, prompt="edited")
    assert vscode.find_cell(URI, PROMPT).client == chosen.link.id


def test_a_silent_window_is_given_up_and_a_reloaded_one_is_found_again(open_window, monkeypatch):
    first = open_window(hangs="read")
    requests = vscode.WindowRequests(FrontendInfo("live VS Code", first.link.id, "prompt"), lambda: None)
    monkeypatch.setattr(vscode, "GIVE_UP_SECONDS", 0.2)
    with pytest.raises(NotebookUnreachable):
        requests.request("read")
    first.end()
    second = open_window()
    assert [cell["source"] for cell in requests.request("read")] == [PROMPT]
    assert [file.stem for file in (state_folder() / "vscode").iterdir()] == [second.link.id]


def test_if_the_window_dies_in_mid_turn_the_outputs_and_the_answer_stay_under_the_prompt(
    open_window, run_in_vscode, warm_kernel, server
):
    open_window(exits="put outputs")
    server.script(
        calls("insert_cell", source="n = 6 * 7\nprint(n, 'printed')\nn + 1"),
        calls("insert_cell", source="n = 0"),
        says("All that is left."),
    )
    ran = run_in_vscode(PROMPT)
    assert ran.ok, ran.error
    assert all(text in ran.text for text in ("42 printed", "43", "All that is left.", "could not be marked"))
    assert "could not be put in it" in server.requests[1].results[-1].text
    assert "Not confirmed" in server.requests[2].results[-1].text
    assert warm_kernel.value("n") == 42


@pytest.mark.parametrize("mishap", [{}, {"exits": "ask"}, {"hangs": "ask"}], ids=["closed", "crashed", "interrupted"])
def test_a_question_that_gets_no_answer_runs_nothing(open_window, run_in_vscode, server, tmp_path, mishap):
    window = open_window(prompt="%agent Go.", **mishap)
    server.script(calls("insert_cell", source="open('ran', 'w')"), says("Not allowed."))
    is_asked = (lambda _: "ask" in iter(window.next_step, None)) if "hangs" in mishap else None
    ran = run_in_vscode("%agent Go.", interrupt_when=is_asked)
    assert not (tmp_path / "ran").exists()
    assert len(server.requests) == (1 if is_asked else 2)
    if is_asked:
        assert "KeyboardInterrupt" in ran.error
        assert window.next_step() == "abandoned"


def test_a_cell_gets_its_outputs_as_a_front_end_would_show_them(open_window, run_in_vscode, server):
    window = open_window()
    source = """\
import sys
from IPython.display import clear_output
print("cleared")
clear_output(wait=True)
shown = display("old", display_id=True)
shown.update("new")
print("10%\\r99%", file=sys.stderr)
1 / 0"""
    server.script(calls("insert_cell", source=source), says("It fails."))
    ran = run_in_vscode(PROMPT)
    assert {output["output_type"] for output in ran.outputs} == {"display_data"}
    prompt, cell, answer = window.link.request("read", {}, lambda: None, 60)
    display, progress, error = cell["outputs"]
    assert display["data"] == {"text/plain": "'new'"}
    assert (progress["name"], progress["text"], error["evalue"]) == ("stderr", "99%\n", "division by zero")
    assert (answer["source"], prompt["source"][:17]) == ("It fails.", "%agent --answered")
