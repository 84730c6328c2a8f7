import re

import nbformat
import pytest
from nbformat.v4 import new_notebook

from ipy_agent.ui.cli import main


@pytest.fixture
def export(tmp_path, capsys):
    """Run `ipy-agent export` on a notebook of these cells. Returns the copy and the summary."""

    def run(*cells):
        nbformat.write(new_notebook(cells=list(cells), metadata={"title": "T"}), tmp_path / "in.ipynb")
        assert main(["export", str(tmp_path / "in.ipynb"), str(tmp_path / "out.ipynb")]) == 0
        return nbformat.read(tmp_path / "out.ipynb", 4), capsys.readouterr().out.removesuffix("\n")

    return run


@pytest.fixture
def read_ids(use):
    """Have the model read a closed notebook, as it must before it changes a cell. Returns the ids that it sees."""
    return lambda name: re.findall(r"^--- cell (\S+)", use("read_notebook", path=name).text, re.MULTILINE)
