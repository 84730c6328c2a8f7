"""The program with one task, as scripts use it: a real process, mostly with no terminal."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pexpect
import psutil
import pytest

from ipy_agent.ui.cli.start import project_python
from tests.support.model_server import calls, fails, reply, says
from tests.support.terminal import screen_until, spawn


@pytest.fixture
def start(server, tmp_path):
    def process(*arguments, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "ipy_agent", *arguments],
            cwd=tmp_path,
            env=os.environ | server.env() | variables,
            start_new_session=True,
            text=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )

    return process


def configure(text):
    file = Path(os.environ["IPYTHONDIR"], "profile_default", "ipython_config.py")
    file.parent.mkdir(parents=True)
    file.write_text(text)


def test_a_task_takes_piped_input_and_keeps_stdout_for_the_answer(start, server, tmp_path, python_in):
    configure("c.Agent.mode = 'auto'\nprint('from the configuration')")
    (tmp_path / "ipython_config.py").write_text("open('ran', 'w')")
    (tmp_path / "notes.txt").write_text("not for the model")
    python_in(tmp_path / "env")
    noisy = "import atexit, os\natexit.register(print, 'late')\nprint('loud')\nos.write(1, b'raw')"
    server.script(
        reply("Let me see.", [("insert_cell", {"source": noisy}), ("run_command", {"command": "python"})]),
        says("It is **42**."),
    )
    program = start("Sum", "--max-steps", "5", "these.", VIRTUAL_ENV=str(tmp_path / "env"))
    out, err = program.communicate("40\n2 @notes.txt\n")
    assert (program.returncode, out) == (0, "It is **42**.\n"), err
    assert all(text in err for text in ("Let me see.", "loud", "raw", "late"))
    assert not any(text in err for text in ("It is", "\x1b", "Warning", "/undo"))
    assert "2 @notes.txt" in server.requests[0].raw
    assert "not for the model" not in server.requests[0].raw
    assert server.requests[-1].results[-1].text == "the project Python"
    assert "commands use the project's" in server.requests[0].raw
    assert not (tmp_path / "ran").exists()


def test_a_piped_task_that_needs_approval_fails_where_nobody_can_answer(start, server, tmp_path):
    server.script(calls("write_file", path="a.txt", content="a"), says("I could not."))
    program = start()
    out, err = program.communicate("\ufeffWrite a.\r\n")
    assert (program.returncode, out) == (1, ""), err
    assert "I could not." in err
    assert "--mode" in err
    assert "Traceback" not in err
    assert server.requests[0].prompts[-1].strip().endswith("Write a.")
    assert not (tmp_path / "a.txt").exists()


def test_with_every_stream_redirected_the_question_is_asked_at_the_terminal(server, tmp_path):
    server.script(calls("write_file", path="a.txt", content="new line"), says("Done."))
    with spawn(f"echo y | {sys.executable} -m ipy_agent Write. > out 2> log", server, tmp_path) as terminal:
        assert "+new line" in screen_until(terminal, "[y]es")
        assert not (tmp_path / "a.txt").exists()
        terminal.sendline("y")
        terminal.expect(pexpect.EOF)
    assert (tmp_path / "out").read_text() == "Done.\n"
    assert (tmp_path / "a.txt").read_text() == "new line"


def test_an_error_spells_its_command_for_the_shell(start, server):
    server.script(fails(401, "bad key"))
    assert "`ipy-agent /setkey anthropic`" in start("Hi.").communicate()[1]


def test_being_terminated_ends_the_running_command(start, server, tmp_path):
    server.script(calls("run_command", command="echo $$ > new; mv new pid; sleep 100"))
    with start("--mode", "auto", "Wait.") as program:
        program.stdin.close()
        while not (tmp_path / "pid").exists():
            assert program.poll() is None, program.stderr.read()
            time.sleep(0.05)
        program.send_signal(signal.SIGTERM)
        assert program.wait() == 130
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(("task", "advice"), [("/share schema", "IPY_AGENT_SHARE"), ("/undo", "in the chat")])
def test_a_command_that_would_end_with_the_run_is_refused(start, task, advice):
    program = start(task)
    assert advice in program.communicate()[1]
    assert program.returncode == 1


def test_a_broken_configuration_stops_the_program(start):
    configure("c.Agent.mode = read-only")
    program = start("Hi.")
    assert "ipython_config.py failed (NameError" in program.communicate()[1]
    assert program.returncode == 1


def test_the_python_for_commands_is_the_projects_and_not_the_tools(tmp_path, monkeypatch, python_in):
    found = {name: python_in(tmp_path / "all" / name) for name in ("venv", "conda", "path", "tool")}
    (tmp_path / "all/tool/uv-receipt.toml").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "all/tool"))
    monkeypatch.setenv("PATH", f"{tmp_path}/all/tool/bin:{tmp_path}/all/path/bin")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "all/venv"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "all/conda"))
    for name, variable in {"venv": "VIRTUAL_ENV", "conda": "CONDA_PREFIX", "path": "PATH"}.items():
        assert project_python(tmp_path) == found[name]
        monkeypatch.setenv(variable, "")
    assert project_python(tmp_path) == sys.executable
