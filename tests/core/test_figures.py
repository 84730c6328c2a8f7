"""Which numbers in an answer are figures, and which outputs give them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import answer_figures
from ipy_agent.core.figures import CheckedFigure, Numbers, figures_in, marked_up, numbers_in
from ipy_agent.notebook.answers import shown_text

SCRIPT = Path(__file__).parents[2] / "ipy_agent/ui/labextension/static/figures.js"


def with_figures_js(names, program):
    """The JSON that the program prints."""
    command = [Path(sys.executable).with_name("deno"), "run", "--allow-read", "-"]
    program = f'import {{ {names} }} from "{SCRIPT.as_uri()}";\n{program}'
    printed = subprocess.run(command, input=program, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    return json.loads(printed.stdout)


def unchecked(answer, output):
    numbers = Numbers(numbers_in(output))
    return [figure.text for figure in figures_in(answer) if not numbers.giving(figure)]


@pytest.mark.parametrize(
    ("answer", "output"),
    [
        ("1,234.57, or about 1235", "1234.5678"),
        ("1234", "1,234"),
        ("120 and 340", "a,120,340"),
        ("**45.7%**, or 45.7 percent", "0.4567"),
        ("It fell by 12%.", "-0.1204"),
        ("1,500,000", "1.5e+06"),
        ("$1.2M, 1.2 million or 1,230k", "1230400.0"),
        ("over 1.2 million", "1280000"),
        ("nearly 2,000", "1940"),
        ("148–170k", "147984.8 169820.4"),
        ("1.234,5 und 12,5 %", "1234.5 0.125"),
        ("1 234 567,9", "1234567.89"),
        ("1,234.5", "1.234,50"),
        ("3,200", "3.2k"),
        (r"$3.1 \times 10^{-5}$ or 3.1×10⁻⁵ or 3.1e-5", "0.0000312"),
        ("£1.2m and $3.4b", "1234567 3412000000"),
        ("总收入为12345.6元，增长了23.4％，约1.2万元", "12345.6 0.234"),
        ("평균은 123.45입니다", "123.451"),
        ("Jan 45, Feb 67", "45 67"),
        ("The results suggest that 87 customers left.", "87"),
        ("`3` of them, then 67.8, and `4` more", "67.8"),
        ("5.1 kg", "5076.02"),
        ("2.0 GB", "2147902113"),
        ("r = .65", "0.6512"),
        ("`5076.02`", "np.float64(5076.016)"),
    ],
)
def test_a_figure_may_be_rounded_scaled_and_separated_otherwise(answer, output):
    assert figures_in(answer)
    assert unchecked(answer, output) == []
    assert unchecked(answer, "77777.77") == [figure.text for figure in figures_in(answer)]


@pytest.mark.parametrize(
    ("answer", "output"),
    [("1234.9", "1234.5678"), ("45.8%", "0.4567"), ("12M", "1200000"), ("2,000", "1700"), ("348", "a348 x1348")],
)
def test_a_figure_that_is_only_near_its_source_is_unchecked(answer, output):
    assert unchecked(answer, output) == [answer]


@pytest.mark.parametrize(
    "answer",
    [
        "There are 12 files, in 3 folders, from 2019 to 2023–24 and the 1990s.",
        "21. First\n22) Second",
        "pandas 2.2.3 on Python 3.11, version 4.2, and v1.5",
        "Q3, ResNet-50, COVID-19, `col_25`, H100, #421, the 95th percentile and a 30-day window",
        "On 2024-03-25 at 14:30, 25 March, March 25 and 25/03/2024",
        "p < 0.001, a 95% confidence interval, an 80/20 split, 100% and per 100,000",
        "```python\nx = 4821.5\n```\nSee [this](https://example.org/4821.5) and `df.head(250)`.",
        "2024年3月25日",
        "See lines 120-135 and load.py:245: HTTP 404 from 127.0.0.1, port 8080, exit code 137, ISO 8601, PEP 484",
        "Next, try a threshold of 0.35.",
    ],
)
def test_counts_years_dates_versions_names_and_code_are_no_figures(answer):
    assert figures_in(answer) == []


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.floats(0.01, 1e9), st.sampled_from(["{:,.2f}", "{:.3f}", "{:.1%}", "{:.2e}", "${:,.1f}"]))
def test_any_way_to_format_a_number_is_traced_to_it(number, form):
    assert unchecked(f"It is {form.format(number)} now.", repr(number)) == []


@pytest.mark.parametrize(
    "piece", ["1", "1,", "1 000", "`", "```\n", "about ", "try 0.5 ", "10^", "<style>", "1.5-", "]("]
)
def test_a_long_run_of_one_thing_is_read_to_its_end(piece):
    text = piece * 20_000
    assert len(figures_in(text)) <= 2
    assert 77.25 in numbers_in(shown_text([{"name": "stdout", "text": f"{text} 77.25"}, {"data": {"text/html": text}}]))


def test_a_figure_must_be_the_more_precise_the_more_numbers_it_could_hit_by_chance():
    figures = figures_in("45%, 45.2%, 6,407 and 6,407.1")
    assert list(map(Numbers([1]).rules_out_chance, figures)) == [False, True, True, True]
    assert list(map(Numbers(range(600)).rules_out_chance, figures)) == [False, False, False, True]


def test_only_whole_figures_in_prose_are_marked_up():
    html = '<p title="34">34, 134, 34.5, x34 &amp; <b>34</b>.</p><pre>34</pre><a href="34">34</a>'
    marked = marked_up(html, [CheckedFigure("34", "none")], lambda _, text: f"[{text}]")
    assert marked == '<p title="34">[34], 134, 34.5, x34 &amp; <b>[34]</b>.</p><pre>34</pre><a href="34">34</a>'


def test_few_honest_answers_are_sent_back_and_most_invented_figures_are_caught():
    sent_back, caught = answer_figures.errors("development")
    assert sum(sent_back) <= len(sent_back) / 10
    assert sum(caught) >= len(caught) * 0.9


def test_the_page_reads_the_same_numbers_from_outputs_as_the_kernel():
    texts = [text for case in answer_figures.cases("development") for text in (*case["outputs"], case["answer"])]
    texts += ["1'234.5 1\u202f234,5 1,23,456 .5 ...7 1.2.3 3.2k 4bn 1e400 2e-30 \x1b[31m12\x1b[0m é12 0x1F"]
    outputs = [[{"name": "stdout", "text": text}] for text in texts]
    html = '<style>td {width: 40px}</style><td id="7">12.5</td><td>&#160;3</td><svg>9</svg>'
    outputs += [
        [{"data": {"text/html": html, "text/plain": ["<Figure size 640x480", " with 1 Axes>"]}}],
        [{"name": "stderr", "text": "55"}, {"data": {"application/vnd.ipy-agent.turn+json": {}, "text/plain": "66"}}],
    ]
    program = f"""const all = {json.dumps(outputs)};
        console.log(JSON.stringify(all.map((each) => numbersIn(shownText(each)).map(String))));"""
    theirs = [set(map(float, numbers)) for numbers in with_figures_js("numbersIn, shownText", program)]
    assert theirs == [numbers_in(shown_text(each)) for each in outputs]
    assert theirs[-2:] == [{12.5, 3}, set()]
