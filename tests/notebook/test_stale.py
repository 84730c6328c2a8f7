"""After an edit, the model is told which later cells are out of date."""

import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook


@pytest.mark.parametrize(
    "sources, changed, stale",
    [
        (["a = 1", "b = a", "c = 2", "print(b)", "print(c)"], 0, [1, 3]),
        (["df = load()", "df['x'] = 1", "df.x.sum()"], 1, [2]),
        (["a = 1", "a = 2", "print(a)"], 0, []),
        (["print(a)", "a = 1", "d['k'] = a", "d"], 1, [2, 3]),
        (["def f(): return g()", "def g(): return rate", "rate = 2", "f()"], 2, [3]),
        (["max = 3", "print(max)", "!echo {max}"], 0, [1, 2]),
    ],
)
def test_stale_cells_are_those_that_depend_on_the_change(use, read_ids, sources, changed, stale):
    cells = [new_code_cell(source, id=f"c{n}", execution_count=n + 1) for n, source in enumerate(sources)]
    nbformat.write(new_notebook(cells=[*cells, new_markdown_cell("a", id="c9")]), "n.ipynb")
    read_ids("n.ipynb")

    result = use("edit_cell", path="n.ipynb", cell_id=f"c{changed}", source=f"{sources[changed]}  # again")

    assert not result.is_error
    assert [int(n) for n in re.findall(r"\bc(\d)\b", result.text.partition("stale")[2])] == stale
