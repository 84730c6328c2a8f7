"""`ipy-agent verify`, `export` and `setup`, and the command line itself."""

import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from ipy_agent.ui.cli import main


@pytest.mark.parametrize(("source", "status", "verdict"), [("x = 1", 0, "runs from"), ("print(x)", 1, "does not run")])
def test_verify_gives_its_verdict_as_the_exit_status(tmp_path, capsys, monkeypatch, python_in, source, status, verdict):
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


@pytest.mark.parametrize(
    ("editors", "status", "words"),
    [
        ({}, 0, "Install from VSIX"),
        ({"code": "exit 0", "cursor": "echo too old >&2; exit 1"}, 0, "with code. "),
        ({"cursor": "echo too old >&2; exit 1"}, 1, "cursor did not install the extension: too old"),
    ],
)
def test_setup_for_vscode_uses_each_editor_or_says_where_the_file_is(
    tmp_path, monkeypatch, capsys, editors, status, words
):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name, script in editors.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    assert main(["setup", "--vscode"]) == status
    report = "".join(capsys.readouterr())
    assert words in report
    with zipfile.ZipFile(report.rpartition(" choose ")[2].strip()) as vsix:
        assert {"extension/extension.js", "extension/chat/question.js"} < set(vsix.namelist())
