"""Which of its figures an answer's cell still states, and which are out of date."""

import pytest

from ipy_agent.core.figures import CheckedFigure, figures_in
from ipy_agent.notebook.answers import as_cell, figures_of, out_of_date
from ipy_agent.notebook.base import Cell


def showing(text):
    return Cell("source", "code", "total", 1, [{"output_type": "stream", "name": "stdout", "text": text}])


@pytest.mark.parametrize("text", ["**1.2** million", r"$45.7\%$", "$48{,}213$", "`45.7`%", "_45.7_ %"])
def test_a_figure_with_markup_inside_it_can_go_out_of_date(text):
    (figure,) = figures_in(text)
    answer = as_cell(text, [checked := CheckedFigure(figure.text, "cell", "source", *figure.ranges[0])])
    assert figures_of(answer) == [checked]
    assert out_of_date(answer, [showing("7")]) == [figure.text]


@pytest.mark.parametrize("cells", [[], [Cell("source", "code", "total")]], ids=["deleted", "cleared"])
def test_a_marked_answer_stays_out_of_date_until_a_cell_gives_its_figure_again(cells):
    answer = as_cell("It is 6,407.", [CheckedFigure("6,407", "cell", "source", 6406.5, 6407.5)])
    assert out_of_date(answer, cells) == []
    answer.agent_metadata["figures"]["out_of_date"] = ["6,407"]
    assert out_of_date(answer, cells) == ["6,407"]
    assert out_of_date(answer, [showing("6407")]) == []
