"""The program as scripts use it: a real process with no terminal."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from ipy_agent.ui.cli import main
from ipy_agent.ui.cli.project import active_python
from tests.support.model_server import calls, reply, says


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


def python_in(prefix, script="echo the project Python"):
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/python").write_text(f"#!/bin/sh\n{script}\n")
    (prefix / "bin/python").chmod(0o755)
    return str(prefix / "bin/python")


def test_a_task_takes_piped_input_and_keeps_stdout_for_the_answer(start, server, tmp_path):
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


def test_the_active_python_is_the_projects_and_not_the_tools(tmp_path, monkeypatch):
    found = {name: python_in(tmp_path / "all" / name) for name in ("venv", "conda", "path", "tool")}
    (tmp_path / "all/tool/uv-receipt.toml").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "all/tool"))
    monkeypatch.setenv("PATH", f"{tmp_path}/all/tool/bin:{tmp_path}/all/path/bin")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "all/venv"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "all/conda"))
    for name, variable in {"venv": "VIRTUAL_ENV", "conda": "CONDA_PREFIX", "path": "PATH"}.items():
        assert active_python(tmp_path) == found[name]
        monkeypatch.setenv(variable, "")
    assert active_python(tmp_path) == sys.executable


@pytest.mark.parametrize(("source", "status", "verdict"), [("x = 1", 0, "runs from"), ("print(x)", 1, "does not run")])
def test_verify_gives_its_verdict_as_the_exit_status(tmp_path, capsys, monkeypatch, source, status, verdict):
    script = "exit 1" if status else f'touch {tmp_path}/used; exec {sys.executable} "$@"'
    monkeypatch.setenv("VIRTUAL_ENV", str(Path(python_in(tmp_path / "env", script)).parents[1]))
    nbformat.write(new_notebook(cells=[new_code_cell(source)]), tmp_path / "a.ipynb")
    assert main(["verify", str(tmp_path / "a.ipynb")]) == status
    out, err = capsys.readouterr()
    assert verdict in out
    assert "Running cell 1" in err
    assert ("has no ipykernel" in " ".join(err.split())) == bool(status)


def test_export_and_setup_do_their_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    nbformat.write(new_notebook(cells=[new_code_cell("%load_ext ipy_agent\nx = 1")]), "a.ipynb")
    assert main(["export", "a.ipynb", "b.ipynb"]) == main(["setup"]) == 0
    assert nbformat.read("b.ipynb", 4).cells[0].source == "x = 1"
    assert (tmp_path / "labextensions/ipy-agent/package.json").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["verify", "gone.ipynb"], "does not exist"), (["--max-steps", "0", "Hi"], "from 1")]
)
def test_a_slip_gets_one_line(capsys, arguments, cause):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(("option", "text"), [("--version", "ipy-agent 0."), ("--help", "export IN.ipynb")])
def test_help_and_version(capsys, option, text):
    with pytest.raises(SystemExit, match="0"):
        main([option])
    assert text in capsys.readouterr().out
