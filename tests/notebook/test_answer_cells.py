"""Which of its figures an answer's cell still states, and which are out of date."""

import copy
import json
from dataclasses import asdict, replace

import pytest

from ipy_agent.core.figures import CheckedFigure, figures_in
from ipy_agent.notebook.answers import as_cell, figures_of, out_of_date
from ipy_agent.notebook.base import Cell
from tests.core.test_figures import with_figures_js


def showing(text, id="source"):
    outputs = [{"output_type": "stream", "name": "stdout", "text": text}]
    return Cell(id, "code", "total", 1, outputs)


@pytest.mark.parametrize("text", ["**1.2** million", r"$45.7\%$", "$48{,}213$", "`45.7`%", "_45.7_ %"])
def test_a_figure_with_markup_inside_it_can_go_out_of_date(text):
    (figure,) = figures_in(text)
    answer = as_cell(text, [checked := CheckedFigure(figure.text, "cell", "source", *figure.ranges[0])])
    assert figures_of(answer) == [checked]
    assert out_of_date(answer, [showing("7")]) == [figure.text]


ANSWER = replace(as_cell("It is 6,407.", [CheckedFigure("6,407", "cell", "source", 6406.5, 6407.5)]), id="answer")
FAILED = replace(showing(""), outputs=[{"output_type": "error", "ename": "NameError"}])
PART = replace(showing("6407", "part"), metadata={"ipy_agent": {"id": "source"}})
NOT_RUN = [
    Cell("prompt", "code", "# Ask\n%%agent\nWhy?"),
    Cell("undo", "code", "# %agent /undo"),
    Cell("new", "code", ""),
]
# The notebook, and whether the answer is then out of date. None means that it stays as it was marked.
NOTEBOOKS = {
    "as it was": ([showing("6407"), ANSWER], False),
    "another result": ([showing("6407", "all months"), showing("7"), ANSWER], True),
    "cleared": ([Cell("source", "code", "total"), ANSWER], None),
    "failed": ([FAILED, ANSWER], None),
    "split": ([PART, showing("7"), ANSWER], False),
    "split and not run": ([replace(PART, execution_count=None, outputs=[]), showing("7"), ANSWER], None),
    "merged": ([showing("6407", "merged"), ANSWER], False),
    "merged and not run": ([Cell("merged", "code", "total"), ANSWER], None),
    "replaced": ([*NOT_RUN, showing("7", "april"), ANSWER, Cell("below", "code", "total")], True),
    "deleted": ([ANSWER], True),
}
IN_THE_PAGE = """
const toCheck = (cell) => ({
  id: cell.id,
  ours: cell.metadata.ipy_agent,
  code: () => cell.cell_type === "code" ? cell.source : "",
  numbers: () => readOutputs(cell.outputs).numbers,
  hasRun: () => cell.execution_count && !readOutputs(cell.outputs).hasFailed,
});
const check = (cells, before) => outOfDate(figures, cells.map(toCheck), before, "answer").length > 0;
console.log(JSON.stringify(notebooks.map((cells) => [check(cells, []), check(cells, ["6,407"])])));"""


@pytest.mark.parametrize(("cells", "expected"), NOTEBOOKS.values(), ids=NOTEBOOKS)
def test_an_answer_is_out_of_date_once_the_cells_that_stand_for_its_source_have_run_without_its_figure(cells, expected):
    marked = copy.deepcopy(ANSWER)
    marked.agent_metadata["figures"]["out_of_date"] = ["6,407"]
    assert [bool(out_of_date(answer, cells)) for answer in (ANSWER, marked)] == [bool(expected), expected is not False]


def test_the_page_judges_these_notebooks_alike():
    notebooks = json.dumps([list(map(asdict, cells)) for cells, _ in NOTEBOOKS.values()])
    figures = json.dumps(ANSWER.agent_metadata["figures"]["items"])
    found = with_figures_js(
        "outOfDate, readOutputs", f"const notebooks = {notebooks}, figures = {figures};{IN_THE_PAGE}"
    )
    assert found == [[bool(expected), expected is not False] for _, expected in NOTEBOOKS.values()]
