"""Verifying leaves the workspace's files as it found them."""

import re
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from ipy_agent.ui.cli import main
from tests.support.model_server import calls, says
from tests.support.talk import Screen, say

WRITES = """import os, pathlib, polars
pathlib.Path('labels.csv').write_text('cat')
pathlib.Path('same.csv').write_text('same')
polars.DataFrame({'a': [1]}).write_parquet(TABLE)
for name in map(str.lower, ['COMPUTED', 'GONE']):
    open(name.strip(), 'w').write('new')
del name"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def notebook(agent, server, tmp_path):
    """The user has said "always" to Python, and the agent has run the given cells."""
    agent.mode, agent.parent.starting_dir, started_in = "ask", str(tmp_path), agent.parent.starting_dir

    def run(*sources):
        server.script(*[calls("insert_cell", source=source) for source in sources], says("Done."))
        say(agent, "Go on.", ["a"])

    yield run
    agent.parent.starting_dir = started_in


@pytest.mark.parametrize("line", ["/verify", "Check it."])
def test_files_are_put_back_and_those_that_came_out_different_are_named(agent, server, notebook, tmp_path, line):
    notebook("TABLE = 'table.parquet'", WRITES)
    for name in ("labels.csv", "computed", "table.parquet"):
        (tmp_path / name).write_text("edited by hand")
    (tmp_path / "gone").unlink()
    before = contents(tmp_path)
    server.script(calls("verify_notebook"), says("Done."))
    screen = say(agent, line)
    report = screen.text if line == "/verify" else server.requests[-1].results[-1].text
    assert (contents(tmp_path), screen.questions) == (before, [])
    assert "Came out different: `computed`, `labels.csv`, `table.parquet`\n- Made by the run: `gone`" in report
    assert Path(re.search(r"kept for 7 days in `(\S+)`", screen.text)[1], "labels.csv").read_text() == "cat"
    assert "Changed" not in screen.text


@pytest.mark.parametrize("stops", [False, True])
def test_what_the_user_saves_meanwhile_stays_also_after_an_interrupt(agent, notebook, tmp_path, monkeypatch, stops):
    def tick(_screen):
        if labels.read_text() == "cat" and not thesis.exists():
            thesis.write_text("chapter 2")
            if stops:
                raise KeyboardInterrupt

    labels, thesis = tmp_path / "labels.csv", tmp_path / "thesis.md"
    notebook("import pathlib, time\npathlib.Path('labels.csv').write_text('cat')\ntime.sleep(0.2)")
    labels.write_text("dog")
    monkeypatch.setattr(Screen, "tick", tick)
    if stops:
        with pytest.raises(KeyboardInterrupt):
            say(agent, "/verify")
    else:
        assert [question.detail for question in say(agent, "/verify", ["n"]).questions] == ["thesis.md: created"]
    assert contents(tmp_path) == {"labels.csv": b"dog", "thesis.md": b"chapter 2"}


def test_the_command_line_puts_files_back_too(tmp_path, capsys):
    nbformat.write(new_notebook(cells=[new_code_cell("open('labels.csv', 'w').close()")]), tmp_path / "a.ipynb")
    (tmp_path / "labels.csv").write_text("dog")
    assert main(["verify", str(tmp_path / "a.ipynb")]) == 0
    assert "Came out different: `labels.csv`" in capsys.readouterr().out
    assert (tmp_path / "labels.csv").read_text() == "dog"
