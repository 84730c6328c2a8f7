"""The notebooks that ship, run from the top."""

import json
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.examples.examples import EXAMPLES
from tests.support.lab import text_of
from tests.support.model_server import says

FOLDER = Path(__file__).parents[2] / "notebooks"


def executed(name, folder):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    nbformat.validate(notebook)
    return nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()


@pytest.fixture(autouse=True)
def scripted_model(server, monkeypatch):
    for name, value in server.env().items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_worked_example_gives_the_figures_in_its_answers_with_no_model(name, server, tmp_path):
    notebook = executed(name, tmp_path)
    outputs = "\n".join(text_of(cell) for cell in notebook.cells)
    answers = json.dumps([cell.source for cell in notebook.cells if "answer" in cell.metadata.get("ipy_agent", {})])
    for figure in EXAMPLES[name]["figures"]:
        assert figure in outputs
        assert figure.lstrip("-") in answers
    assert "not from a live model" in notebook.cells[0].source
    assert server.requests == []


def test_the_tour_runs_from_the_top(server, tmp_path):
    server.always(says("A scripted reply."))
    notebook = executed("tour", tmp_path)
    asked = [cell for cell in notebook.cells if cell.source.startswith("%%agent")]
    assert len(server.requests) == len(asked) + 1  # one more for /fix
    assert all("A scripted reply." in text_of(cell) for cell in asked)
