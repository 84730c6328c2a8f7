"""`/report` and `ipy-agent report`: what a colleague gets. tests/browser/test_report_page.py opens the page."""

import base64
import json
import sys
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import AgentError
from ipy_agent.slash_commands import COMMANDS
from ipy_agent.ui.cli import main
from tests.support.model_server import calls, says
from tests.support.reports import PNG, answer, result, shown

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def read(file):
    return BeautifulSoup(Path(file).read_text("utf-8"), "html.parser")


def outline(page):
    """Each part of the page, as its class and its words."""
    for label in page.select(".label, summary"):
        label.extract()
    return [(part["class"][0], " ".join(part.get_text(" ").split())) for part in page.select("main > [class]")]


@pytest.fixture
def report(tmp_path):
    def make(*cells):
        nbformat.write(new_notebook(cells=list(cells)), tmp_path / "sales.ipynb")
        assert main(["report", str(tmp_path / "sales.ipynb")]) == 0
        return read(tmp_path / "sales.html")

    return make


def test_the_layers_below_the_commands_know_their_names():
    assert sorted(magic_syntax.COMMAND_NAMES) == sorted(COMMANDS)


@pytest.mark.parametrize(
    ("name", "questions", "answers", "charts"), [("penguins", 1, 1, 1), ("diabetes", 2, 2, 0), ("tour", 4, 0, 0)]
)
def test_the_worked_examples(tmp_path, capsys, name, questions, answers, charts):
    assert main(["report", str(NOTEBOOKS / f"{name}.ipynb"), str(tmp_path / "a.html")]) == 0
    page = read(tmp_path / "a.html")
    assert [len(page.select(kind)) for kind in (".question", ".answer", "img")] == [questions, answers, charts]
    assert f"{questions} question" in capsys.readouterr().out
    assert page.title.text == page.h1.text
    assert not page.select("script, link, details[open]")
    for text in page.select(".text"):
        text.extract()
    assert not [noise for noise in ("%agent", "--answered", "load_ext", "tokens in", "$0") if noise in page.main.text]


def test_only_questions_results_and_answers_stay(report):
    page = report(
        new_code_cell("%pip install pandas", outputs=[new_output("stream", text="Collecting pandas")]),
        new_code_cell("%load_ext ipy_agent"),
        new_code_cell("%%agent --answered 12345678 --mode auto\nIs <b>a</b> *up*?"),
        new_code_cell(
            "total",
            outputs=[
                new_output("stream", name="stderr", text="FutureWarning"),
                new_output("stream", text="10%\r\x1b[1m100%\n"),
                new_output("execute_result", {"text/plain": "<Axes: >"}),
                new_output("error", ename="KeyError", evalue="'a'", traceback=["/home/me/private.py"]),
            ],
        ),
        answer("It costs <span>\\$</span>5 and <span>\\$</span>6."),
        new_code_cell("%agent /cost", outputs=[new_output("display_data", {"text/plain": "$0.12"})]),
        new_code_cell("# %agent /report"),
        new_markdown_cell("A note to myself", metadata={"tags": ["remove-cell"]}),
        new_code_cell("%agent And next year?"),
    )
    assert outline(page) == [
        ("question", "Is <b>a</b> *up*?"),
        ("code", "total"),
        ("results", "100% KeyError: 'a'"),
        ("answer", "It costs $5 and $6."),
        ("question", "And next year? No answer is saved."),
    ]
    assert page.title.text == "sales"


def test_figures_link_to_their_result_and_an_old_answer_says_so(report, capsys):
    figures = [
        {"text": "41.5", "source": "cell", "cell_id": "mean", "low": 41.45, "high": 41.55},
        {"text": "870", "source": "cell", "cell_id": "total", "low": 869.5, "high": 870.5},
        {"text": "12%", "source": "none"},
        {"text": "365", "source": "other"},
    ]
    text = "Mean 41.5, total 870, up 12% in 365 days.\n\n> ⚠ **Unchecked:** no output gives 12%."
    page = report(result("mean", "41.52"), result("total", "910"), answer(text, figures))
    targets = {link.text: page.select_one(link["href"]).text.strip() for link in page.select("a.figure")}
    assert targets == {"41.5": "41.52", "870": "910"}
    assert [mark.text for mark in page.select(".unchecked")] == ["12%"]
    assert page.main.text.count("Unchecked") == 1
    assert page.select_one(".out-of-date").text == "This answer is out of date. The results no longer give 870."
    assert "1 of them out of date" in capsys.readouterr().out
    assert not report(result("mean", "41.52"), result("total", "870"), answer(text, figures)).select(".out-of-date")


def test_a_figure_whose_cell_is_gone_links_to_the_result_above_that_gives_it(report):
    figures = [{"text": "870", "source": "cell", "cell_id": "merged", "low": 869.5, "high": 870.5}]
    page = report(result("sum", "870.2"), result("other", "910"), answer("It is 870.", figures), result("late", "870"))
    assert [page.select_one(link["href"]).text.strip() for link in page.select("a.figure")] == ["870.2"]


def test_the_models_html_stays_text_and_other_html_is_cleaned(report):
    markup = '<b onclick="a()" class="answer" style="color:red;position:fixed">b</b> <a href="javascript:a()">c</a>'
    page = report(answer(markup), new_markdown_cell(markup), shown({"text/html": f"</article></main>{markup}<!--"}))
    assert page.select_one(".answer div").text.strip() == markup
    for part in page.select(".text, .results"):
        assert (part.b.attrs, part.a.attrs) == ({"style": "color:red"}, {})


def test_a_styled_table_keeps_its_colours_and_no_style_sheet(report):
    import pandas as pd

    page = report(shown({"text/html": pd.DataFrame({"a": [1, 2]}).style.highlight_max(color="#ff0").to_html()}))
    assert [cell.get("style") for cell in page.select("td")] == [None, "background-color: #ff0"]
    assert not page.main.select("style")


def test_only_the_users_own_pictures_in_the_notebooks_folder_are_embedded(report, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("private") / "scan.png"
    for file in (tmp_path / "my plot.png", tmp_path / ".hidden.png", outside):
        file.write_bytes(base64.b64decode(PNG))
    (tmp_path / "link.png").symlink_to(outside)
    (tmp_path / "notes.png").write_text("no picture")
    refused = [outside, f"../{outside.parent.name}/scan.png", "link.png", ".hidden.png", "notes.png", "a%00.png"]
    page = report(
        new_markdown_cell("![a](my%20plot.png) ![b](attachment:b.png)", attachments={"b.png": {"image/png": PNG}}),
        new_markdown_cell(" ".join(f"![c]({address})" for address in refused)),
        answer("![d](my%20plot.png)"),
        shown({"text/html": '<img alt="e" src="my plot.png">'}),
    )
    assert [(image["alt"], image["src"]) for image in page.select("img")] == [
        (alt, f"data:image/png;base64,{PNG}") for alt in "ab"
    ]
    assert page.main.text.count("A picture is left out") == len(refused) + 2


@pytest.mark.parametrize(
    ("tex", "expected"),
    [
        (r"R^2", "<msup><mi>R</mi><mn>2</mn></msup>"),
        (r"\frac12 \le \beta_i", "<mfrac><mn>1</mn><mn>2</mn></mfrac><mo>≤</mo><msub><mi>β</mi><mi>i</mi></msub>"),
        (r"\text{<b>}", "<mtext>&lt;b&gt;</mtext>"),
        (r"\href{a}{b}", r"<code>\href{a}{b}</code>"),
        (r"a}+b", "<code>a}+b</code>"),
        (r"{a^", "<code>{a^</code>"),
    ],
)
def test_maths_is_typeset_or_else_shown_as_typed(report, tex, expected):
    assert expected in str(report(answer(f"So ${tex}$.")).select_one(".answer"))


def test_a_chart_that_needs_the_web_gives_way_to_its_picture_or_a_note(report, capsys):
    import altair as alt

    chart = alt.Chart(alt.Data(values=[{"a": 1}])).mark_bar()._repr_mimebundle_()
    widget = {"application/vnd.jupyter.widget-view+json": {"model_id": "a"}, "text/plain": "IntSlider(value=0)"}
    on_a_map = {"application/vnd.plotly.v1+json": {"data": [{"type": "scattermap"}]}}
    page = report(shown(chart), shown(widget), shown(on_a_map), shown(widget | {"image/png": PNG}))
    assert [piece.find(True).name for piece in page.select("article")] == ["p", "p", "p", "img"]
    assert "in place of 3 outputs" in capsys.readouterr().out


def test_known_secrets_are_masked_everywhere(report, tmp_path, monkeypatch):
    secrets = ["made-up-key-4f9a1c", "env&Tok3n_81hx_Qz", "dotenv-9d2Kq7Lm", "literal-7Hq2Zp9x"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", secrets[0])
    monkeypatch.setenv("SHOP_TOKEN", secrets[1])
    (tmp_path / ".env").write_text(f"DB_PASSWORD={secrets[2]}\n")
    text = " ".join(secrets)
    escaped = text.replace("&", "&amp;")
    page = report(
        new_markdown_cell(f"# {text}\n[a](https://example.invalid/{secrets[0]})"),
        new_code_cell(f"%%agent\n{text}"),
        new_code_cell(f"use({text!r})", outputs=[new_output("stream", text=piece) for piece in (text[:9], text[9:])]),
        shown({"text/html": f'<p title="{escaped}">{escaped}</p>'}),
        shown({"image/svg+xml": f"<svg><text>{escaped}</text></svg>"}),
        answer(text),
        new_code_cell(f'password = "{secrets[3]}"'),
    )
    everything = str(page) + page.text + base64.b64decode(page.img["src"].partition(",")[2]).decode()
    assert not [secret for secret in secrets if secret[-8:] in everything]
    assert page.select_one(".answer").text.count("[secret hidden]") == 4


def test_an_earlier_report_is_replaced_and_no_other_file(report, tmp_path, capsys):
    report(new_markdown_cell("first"))
    assert "second" in report(new_markdown_cell("second")).text
    (tmp_path / "mine.html").write_text("<!DOCTYPE html>\nmine")
    (tmp_path / "folder.html").mkdir()
    for name, error in {
        "mine.html": "exists, and is not a report",
        "gone/../mine.html": "exists, and is not a report",
        "folder.html": "exists, and is not a report",
        "sales.ipynb": "A report is an HTML file",
        "mine.html/a.html": "cannot be written",
    }.items():
        assert main(["report", str(tmp_path / "sales.ipynb"), str(tmp_path / name)]) == 1
        assert error in capsys.readouterr().err
    assert (tmp_path / "mine.html").read_text().endswith("mine")


@pytest.mark.parametrize(
    ("text", "error"), [(None, "does not exist"), ('{"cells": [', "not a valid notebook"), ("", "nothing to report")]
)
def test_a_bad_notebook_gets_a_clear_error(tmp_path, capsys, text, error):
    if text is not None:
        (tmp_path / "a.ipynb").write_text(text)
    assert main(["report", str(tmp_path / "a.ipynb")]) == 1
    assert error in capsys.readouterr().err
    assert not (tmp_path / "a.html").exists()


def test_an_old_format_and_odd_outputs_are_read(tmp_path):
    old = {"cell_type": "code", "input": "1 + 1", "outputs": [{"output_type": "pyout", "text": "2", "metadata": {}}]}
    outputs = [
        7,
        {"output_type": "display_data", "data": {"image/png": "a", "text/plain": "\ud800"}, "metadata": 1},
        {"output_type": "stream", "name": "stdout", "text": ["a"], "data": 1},
        {"output_type": "display_data", "data": {"text/html": "<![odd[ <div>" * 3}},
        {"output_type": "display_data", "data": {"text/html": "<div>" * 3000 + "deep"}},
    ]
    for document, expected in [
        ({"nbformat": 3, "nbformat_minor": 0, "metadata": {}, "worksheets": [{"cells": [old]}]}, "2"),
        ({"nbformat": 4, "cells": [{"cell_type": "code", "source": "a", "outputs": outputs}]}, "deep"),
    ]:
        (tmp_path / "a.ipynb").write_text(json.dumps(document))
        assert main(["report", str(tmp_path / "a.ipynb")]) == 0
        assert expected in read(tmp_path / "a.html").select_one(".results").text


def test_without_nbconvert_the_error_names_the_extra(agent, monkeypatch):
    monkeypatch.setitem(sys.modules, "nbconvert", None)
    with pytest.raises(AgentError, match=r"needs nbconvert.*\.\[report\]"):
        agent.ask("/report")


def test_with_no_notebook_the_conversation_is_the_report(agent, server, tmp_path):
    assert "nothing to report" in agent.ask("/report").text
    server.stands_by_answers = False
    final = says("It is **42**, or 97%.")
    server.script(calls("insert_cell", source="6 * 7"), says("A draft: 43."), final, says("Undone."))
    agent.ask("What is six times seven?")
    agent.ask("Forget this one.")
    agent.ask("/undo")
    assert "1 question, 1 answer" in agent.ask("/report").text
    assert outline(read(tmp_path / "report.html")) == [
        ("question", "What is six times seven?"),
        ("code", "6 * 7"),
        ("answer", "It is 42 , or 97% . Unchecked: no output gives 97%."),
    ]
    assert len(server.requests) == 4
    assert "Saved 1 cell" in agent.ask("/cells work.ipynb").text
    with pytest.raises(AgentError, match=r"work\.ipynb exists\. Choose"):
        agent.ask("/cells work.ipynb")


def test_the_code_and_the_answer_are_taken_from_the_log_under_a_prompt(warm_kernel, server, report):
    def ran(source):
        outputs = [{k: v for k, v in each.items() if k != "transient"} for each in warm_kernel.run(source).outputs]
        return new_code_cell(source, outputs=nbformat.from_dict(outputs))

    server.stands_by_answers = False
    server.script(
        calls("insert_cell", source="print('wrong'); 1 / 0"),
        calls("insert_cell", source="print(6 * 7)"),
        says("A draft: 43."),
        says("It is 42.\n\nOr 97%."),
    )
    page = report(ran("%%agent --mode auto\nWhat is six times seven?"), ran("x = 1\n%agent /cost"))
    assert outline(page) == [
        ("question", "What is six times seven?"),
        ("code", "print ( 6 * 7 )"),
        ("results", "42"),
        ("answer", "It is 42. Or 97%. Unchecked: no output gives 97%."),
        ("code", "x = 1"),
    ]
