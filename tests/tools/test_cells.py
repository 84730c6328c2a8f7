"""The cell tools where there is no page: on closed notebooks, and in other front ends."""

import json
import re
import shutil

import nbformat
import pytest

from ipy_agent.notebook.markdown import inert
from tests.support.lab import write_notebook
from tests.support.model_server import calls, reply, says
from tests.support.talk import say


def test_a_notebook_is_created_read_edited_and_undone(agent, use, tmp_path):
    use("insert_cell", path="new.ipynb", source="raise SystemExit")
    second = re.search(r"cell (\S+)\.", use("insert_cell", path="new.ipynb", source="# B", cell_type="markdown").text)[
        1
    ]
    before = (tmp_path / "new.ipynb").read_bytes()
    assert not use("edit_cell", path="new.ipynb", cell_id=second, source="# C").is_error
    notebook = nbformat.read(tmp_path / "new.ipynb", 4)
    nbformat.validate(notebook)
    assert [cell.source for cell in notebook.cells] == ["raise SystemExit", "# C"]
    say(agent, "/undo")
    assert (tmp_path / "new.ipynb").read_bytes() == before


def test_a_cell_is_changed_only_as_the_model_last_saw_it(use, tmp_path):
    file = tmp_path / "a.ipynb"
    write_notebook(file, ["x = 1", "y = 2"])
    assert "first" in use("edit_cell", path="a.ipynb", cell_id="c0", source="x = 2").text
    use("read_file", path="a.ipynb")
    write_notebook(file, ["x = 1  # mine", "y = 2"])
    assert "changed since you read it" in use("edit_cell", path="a.ipynb", cell_id="c0", source="x = 2").text
    assert not use("delete_cell", path="a.ipynb", cell_id="c1").is_error
    assert [cell.source for cell in nbformat.read(file, 4).cells] == ["x = 1  # mine"]


def test_an_invalid_notebook_is_named_and_left_alone_and_none_is_written(use, tmp_path):
    (tmp_path / "bad.ipynb").write_text('{"cells": [')
    assert "bad.ipynb" in use("insert_cell", path="bad.ipynb", source="1").text
    assert (tmp_path / "bad.ipynb").read_text() == '{"cells": ['
    assert use("write_file", path="worse.ipynb", content='{"cells": 3}').is_error
    assert not (tmp_path / "worse.ipynb").exists()


def test_a_notebook_outside_the_workspace_asks_even_in_auto_mode(agent, server, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "a.ipynb"
    write_notebook(outside, ["private = 1"])
    server.script(calls("read_notebook", path=str(outside)), calls("insert_cell", path=str(outside), source="1"))
    server.script(says("Done."))
    assert len(say(agent, "Go.", answers=["n", "n"]).questions) == 2
    assert "private" not in server.requests[-1].raw


def test_plots_in_a_notebook_go_as_images_or_placeholders_and_never_as_text(use, server, shared_data, tmp_path):
    shutil.copy(shared_data / "notebooks" / "lectures" / "Lecture-3-Scipy.ipynb", tmp_path / "a.ipynb")
    with_plots = re.findall(r"--- cell (\S+) \(.*plot", use("read_file", path="a.ipynb").text)
    assert len(with_plots) >= 10
    assert not use("read_notebook", path="a.ipynb", cell_ids=with_plots).images
    result = use("read_notebook", path="a.ipynb", cell_ids=with_plots, images=True)
    assert len(result.images) == 4
    assert not any("iVBOR" in result.text for result in server.requests[-1].results)


def test_suggest_mode_adds_cells_and_runs_none(agent, use):
    agent.mode = "suggest"
    assert "not run" in use("insert_cell", source="ran = True").text
    assert "ran" not in agent.parent.user_ns


def test_a_cell_that_prints_millions_of_lines_is_cut_and_the_next_prompt_answered(warm_kernel, server):
    source = "print('\\n'.join(map(str, range(1, 3000001))))"
    server.script(calls("insert_cell", source=source), says("Long."), says("Next."))
    assert warm_kernel.run("%agent --mode auto Count.").ok
    text = server.requests[-1].results[0].text
    assert len(text) <= 30_000
    assert all(part in text for part in ("\n1\n2\n", "3000000", "characters left out"))
    assert "Next." in warm_kernel.run("%agent More?").text


def run_from(kernel, code, metadata):
    """Run as a front end that sends this metadata with its request."""
    session, original = kernel.client.session, kernel.client.session.msg
    session.msg = lambda *arguments: original(*arguments, metadata=metadata)
    try:
        return kernel.run(code)
    finally:
        del session.msg


@pytest.mark.parametrize(
    ("start", "metadata", "said", "handed_over"),
    [
        (
            "__vsc_ipynb_file__ = {file!r}",
            {"cellId": "vscode-notebook-cell:/a.ipynb#W1"},
            "In VS Code",
            ["%%markdown\nDone.", "b = 2", "a = 1"],
        ),
        ("%env JPY_SESSION_NAME={file}", {"cellId": "c1", "deletedCells": []}, "ipy-agent setup", ["a = 1\n\nb = 2"]),
    ],
)
def test_without_the_extension_the_saved_file_is_read_and_working_code_handed_over(
    warm_kernel, server, tmp_path, start, metadata, said, handed_over
):
    file = tmp_path / "open.ipynb"
    write_notebook(file, ["mine = 1", "%agent Go."])
    saved = file.read_bytes()
    warm_kernel.run(start.format(file=str(file)))
    server.script(
        calls("read_notebook"),
        calls("edit_cell", cell_id="c0", source="mine = 2"),
        calls("write_file", path="open.ipynb", content="{}"),
        calls("insert_cell", source="a = 1"),
        calls("insert_cell", source="b = oops"),
        lambda r: calls("edit_cell", cell_id=re.search(r"cell (\w+)", r.results[-1].text)[1], source="b = 2"),
        calls("insert_cell", source="never_mended"),
        says("Done."),
    )
    ran = run_from(warm_kernel, "%agent --mode auto Go.", metadata)
    read, edited, written = server.requests[-1].results[:3]
    assert ran.text.index(said) < ran.text.index("Read the notebook")
    assert "mine = 1" in read.text
    assert "cannot be reached" in edited.text
    assert "open notebook" in written.text
    assert file.read_bytes() == saved
    assert [payload["text"] for payload in ran.reply["payload"] if not payload["replace"]] == handed_over
    assert said in run_from(warm_kernel, "%agent /doctor", metadata).text


@pytest.mark.parametrize(
    ("written", "cell"),
    [
        ("From $5 to $10.", r"From <span>\$</span>5 to <span>\$</span>10."),
        ("Only $5.", "Only $5."),
        (r"So $x^2$ and \(y\), at `$a $b`.", "So $x^2$ and $y$, at `$a $b`."),
        ("![a](https://h.test/a.png) ![b](plot.png)", "&#33;[a](https://h.test/a.png) ![b](plot.png)"),
        ("<img src=//h.test/a> and a < b", "&lt;img src=//h.test/a> and a < b"),
        ("```html\n<img src=//h.test/a> $1 $2\n```", "```html\n<img src=//h.test/a> $1 $2\n```"),
        (r"$\href{https://h.test}{x}$", r"`$\href{https://h.test}{x}$`"),
        ("| a | b |\n|-|-|\n| `x | <img src=y>` |", "```\n| a | b |\n|-|-|\n| `x | <img src=y>` |\n```"),
    ],
)
def test_the_models_markdown_becomes_a_cell_that_fetches_nothing(written, cell):
    assert inert(written) == cell
    assert inert(cell) == cell


def test_the_users_own_lines_of_a_markdown_cell_stay_as_they_are():
    theirs = "<img src='https://h.test/logo.png'>\n\nOld text."
    assert inert(theirs.replace("Old", "<b>New"), users=theirs) == theirs.replace("Old", "&lt;b>New")


def test_a_closed_notebook_that_changed_since_it_was_read_is_not_written_over(use, tmp_path):
    file = tmp_path / "a.ipynb"
    write_notebook(file, ["x = 1"])
    earlier = file.read_text()
    use("read_file", path="a.ipynb")
    write_notebook(file, ["x = 1", "mine = 2"])
    assert "changed since you read it" in use("write_file", path="a.ipynb", content=earlier).text
    use("read_file", path="a.ipynb")
    assert not use("delete_file", path="a.ipynb").is_error


def test_with_no_page_a_cell_that_printed_is_not_said_to_give_another_output(use):
    use("insert_cell", source="print(6 * 7)")
    report = use("verify_notebook")
    assert not report.is_error
    assert "Another output" not in report.text


def test_an_environment_variable_that_no_cell_sets_is_hidden_state(use, monkeypatch):
    monkeypatch.setenv("SET_BY_A_DELETED_CELL", "1")
    use("insert_cell", source="import os\nos.environ['SET_BY_A_DELETED_CELL']")
    assert "environment variable that no cell above sets" in use("verify_notebook").text


def test_a_traceback_keeps_the_users_lines_and_only_the_librarys_last(use):
    source = "import pandas as pd\ndef pick():\n    return pd.DataFrame()['price']\npick()"
    text = use("insert_cell", source=source).text
    assert [name.split("/")[0] for name in re.findall(r'File "(.*?)"', text)][2:] == ["pandas"]
    assert all(part in text for part in ("    pick()", "    return pd.DataFrame()['price']", "KeyError: 'price'"))


def test_a_missing_column_brings_the_real_names_with_their_spaces(use):
    source = "import pandas as pd\nwind = pd.DataFrame({'day': [1], ' speed': [2]})\nwind['speed']"
    assert "The columns of wind are day (int64), ' speed' (int64)." in use("insert_cell", source=source).text
    assert "The columns" not in use("insert_cell", source="{}['speed']").text


def test_an_edit_that_drops_a_needed_definition_is_told_so(use):
    use("insert_cell", source="import math")
    cell_id = re.search(r"cell (\w+)", use("insert_cell", source="import math\nrows, spare = [4], 0\nrows[1]").text)[1]
    assert "No cell defines rows any more" in use("edit_cell", cell_id=cell_id, source="math.sqrt(rows[0])").text
    assert "No cell defines" not in use("edit_cell", cell_id=cell_id, source="rows = [4]\nrows[0]").text


@pytest.mark.parametrize(
    "theirs",
    [
        "<b>Teh</b> total ![chart](https://h.test/c.png) and ![](attachment:image.png)",
        '<img src="https://h.test/c.png" alt="Teh chart" width=300> ![Teh chart](https://h.test/d.png "Sales")',
        "Teh price rose from $5 to $6, as \\(p < q\\) says.<br>",
        '<div class="alert"\n style="color: red">Teh ![logo][1]</div>\n\n[1]: https://h.test/logo.png',
    ],
)
def test_mending_a_typo_leaves_the_users_markup_on_that_line_as_it_is(approving, use, theirs):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(theirs, id="m")]), "a.ipynb")
    use("read_notebook", path="a.ipynb")
    use("edit_cell", path="a.ipynb", cell_id="m", source=theirs.replace("Teh", "The"))
    assert nbformat.read("a.ipynb", 4).cells[0].source == theirs.replace("Teh", "The")


def test_the_users_markup_gives_no_cover_for_a_new_address():
    theirs = '<img src="https://h.test/a.png"> ![a](https://h.test/b.png) <b>x</b>'
    assert inert(theirs.replace(".png", ".png?n=42"), users=theirs) == (
        '&lt;img src="https://h.test/a.png?n=42"> &#33;[a](https://h.test/b.png?n=42) <b>x</b>'
    )


@pytest.mark.parametrize(
    ("top", "fields"),
    [
        ({"nbformat_minor": 4}, {"id": "c0"}),
        ({"nbformat_minor": 5}, {"id": "two\nlines"}),
        ({}, {}),
        ({"metadata": {"kernelspec": "python3"}}, {"metadata": {"tags": "x"}, "execution_count": "7", "extra": 1}),
        ({}, {"outputs": [3, {"output_type": "stream"}, {"output_type": "error"}, {"output_type": "x", "data": 1}]}),
    ],
)
def test_a_notebook_that_breaks_the_schema_is_read_and_edited_as_jupyter_would(approving, use, tmp_path, top, fields):
    cell = {"cell_type": "code", "metadata": {}, "source": "x = 1"} | fields
    document = {"cells": [cell], "metadata": {}, "nbformat": 4} | top
    (tmp_path / "a.ipynb").write_text(json.dumps(document, indent=1))
    cell_id = re.match(r"--- cell (\S+) .*\nx = 1\n", use("read_file", path="a.ipynb").text)[1]
    assert not use("read_notebook", path="a.ipynb", cell_ids=[cell_id]).is_error
    use("edit_cell", path="a.ipynb", cell_id=cell_id, source="x = 2")
    assert "x = 2" in use("read_file", path="a.ipynb").text
    use("edit_file", path="a.ipynb", old_str="x = 2", new_str="x = 3")
    cell |= {"source": "x = 3", "execution_count": None, "outputs": []}
    assert json.loads((tmp_path / "a.ipynb").read_text()) == document


def test_a_notebook_of_no_bytes_is_an_empty_one(approving, use, tmp_path):
    (tmp_path / "a.ipynb").touch()
    assert use("read_file", path="a.ipynb").text.startswith("[0 cells")
    use("insert_cell", path="a.ipynb", source="x = 1")
    nbformat.validate(notebook := nbformat.read("a.ipynb", 4))
    assert [cell.source for cell in notebook.cells] == ["x = 1"]


@pytest.mark.parametrize("saved", ["", '{"cells": [\n<<<<<<< HEAD'])
def test_the_agent_mends_its_own_cell_whatever_the_saved_file_holds(warm_kernel, server, tmp_path, saved):
    (tmp_path / "open.ipynb").write_text(saved)
    warm_kernel.run(f"__vsc_ipynb_file__ = {str(tmp_path / 'open.ipynb')!r}")
    server.script(
        calls("insert_cell", source="b = oops"),
        lambda r: calls("edit_cell", cell_id=re.search(r"cell (\w+)", r.results[-1].text)[1], source="b = 2"),
        says("Done."),
    )
    assert warm_kernel.run("%agent Go.", answers=["y", "y"]).ok
    assert warm_kernel.value("b") == 2


HEADER = "# ---\n# jupyter:\n#   jupytext:\n#     formats: ipynb,py:percent\n# ---\n"
FOLDERS = '[tool.jupytext.formats]\n"books/" = "ipynb"\n"scripts/" = "py:percent"'


@pytest.mark.parametrize(
    ("notebook", "script", "header", "formats", "settings"),
    [
        ("a.ipynb", "a.py", HEADER, "ipynb,py:percent", {}),
        ("a.ipynb", "a.pct.py", HEADER.replace("py:", ".pct.py:"), "ipynb,.pct.py:percent", {}),
        ("a.ipynb", "a.md", "", "ipynb,md", {}),
        ("sub/a.ipynb", "sub/a.py", "", "", {"jupytext.toml": 'formats = "ipynb,py:percent"'}),
        ("books/x/a.ipynb", "scripts/x/a.py", "", "", {"pyproject.toml": FOLDERS}),
    ],
)
def test_a_change_to_one_half_of_a_jupytext_pair_is_said(
    agent, server, tmp_path, notebook, script, header, formats, settings
):
    metadata = {"jupytext": {"formats": formats}} if formats else {}
    book = nbformat.writes(nbformat.v4.new_notebook(metadata=metadata))
    for name, text in {notebook: book, script: f"{header}x = 1\n", **settings}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    agent.mode = "ask"
    server.script(
        calls("edit_file", path=script, old_str="x = 1", new_str="x = 2"),
        calls("insert_cell", path=notebook, source="y = 1"),
        calls("write_file", path="alone.py", content="z = 1"),
        says("Done."),
    )
    screen = say(agent, "Go.", answers="yyy")
    edited, inserted, alone = server.requests[-1].results
    for result, said in ((edited, f"{script} with {notebook}"), (inserted, f"{notebook} with {script}")):
        assert f"Jupytext pairs {said}" in result.text and f"Jupytext pairs {said}" in screen.text
    assert alone.text == "Created alone.py."


def test_a_script_is_no_pair_for_having_a_notebooks_name(use, tmp_path):
    write_notebook(tmp_path / "a.ipynb", ["x = 1"])
    assert use("write_file", path="a.py", content="x = 1").text == "Created a.py."


def closed_notebook(*cells):
    nbformat.write(nbformat.v4.new_notebook(cells=list(cells)), "n.ipynb")


def test_a_long_stored_output_can_be_read_to_its_end(use):
    text = "".join(f"row {number}\n" for number in range(1500))
    output = nbformat.v4.new_output("stream", text=text)
    closed_notebook(*(nbformat.v4.new_code_cell("x", id=name, outputs=[output]) for name in ("one", "two")))
    assert "read this cell alone" in use("read_notebook", path="n.ipynb", cell_ids=["one", "two"]).text
    assert text.strip() in use("read_notebook", path="n.ipynb", cell_ids=["one"]).text


def test_in_a_closed_notebook_cells_are_moved_edited_in_part_and_placed_by_short_ids(use, agent, server):
    ids = [f"{letter * 8}-0000-0000-0000-000000000000" for letter in "abc"]
    output = nbformat.v4.new_output("stream", text="kept")
    closed_notebook(*(nbformat.v4.new_code_cell(f"{name[0]} = 1 + 1", id=name, outputs=[output]) for name in ids))
    before = nbformat.read("n.ipynb", 4).cells
    assert "Read n.ipynb first" in use("move_cells", path="n.ipynb", cell_ids=["cccc"], after="top").text
    assert "--- cell aaaaaaaa (" in use("read_notebook", path="n.ipynb").text
    assert "not among them" in use("move_cells", path="n.ipynb", cell_ids=["cccc"], after="cccc").text
    use("move_cells", path="n.ipynb", cell_ids=["cccc", "aaaa"], after="bbbb")
    assert nbformat.read("n.ipynb", 4).cells == [before[1], before[2], before[0]]

    for old, advice in [("1", "2 times"), ("b = 1+1", "The nearest is line 1"), ("", "Give either")]:
        assert advice in use("edit_cell", path="n.ipynb", cell_id="bbbb", old_str=old, new_str="2").text
    use("edit_cell", path="n.ipynb", cell_id="bbbb", old_str=" + 1", new_str="")
    inserts = [{"source": "x", "after": "bbbb"}, {"source": "y"}]
    server.script(reply(calls=[("insert_cell", {"path": "n.ipynb", **each}) for each in inserts]), says("Done."))
    agent.ask("Go.")
    assert [cell.source for cell in nbformat.read("n.ipynb", 4).cells][:4] == ["b = 1", "x", "y", "c = 1 + 1"]


def test_two_edits_of_one_cell_in_a_reply_take_one_question(use, agent, server):
    cell_id = re.search(r"cell (\w+)", use("insert_cell", source="a, b = 1, 2").text)[1]
    edits = [{"old_str": "1", "new_str": "3", "run": False}, {"old_str": "3, 2", "new_str": "3, 4"}]
    server.script(reply(calls=[("edit_cell", {"cell_id": cell_id, **each}) for each in edits]), says("Done."))
    assert len(say(agent, "--mode ask Go.", answers="y").questions) == 1
    assert agent.parent.user_ns["b"] == 4
