"""Answered cells, undo, /verify and /resume, in a real page."""

import nbclient
import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.chat import Chat
from tests.support.lab import text_of
from tests.support.model_server import calls, says

pytestmark = pytest.mark.slow

ANSWER = "It rose from $5 to $10, as $x^2$ does. ![a](http://127.0.0.1:9/a.png) <img src='http://127.0.0.1:9/b.png'>"


def test_an_answered_notebook_runs_again_with_no_model_and_its_conversation_resumes(open_notebook, server):
    tab = open_notebook(
        "%load_ext ipy_agent\nrows = [1, 2]", "%%agent\nAdd them up.", "%agent /reset", "%agent Double it?"
    )
    server.script(calls("insert_cell", source="total = sum(rows)\ntotal"), says(ANSWER), says("Six."))
    tab.run("c0", "c1", "c2", "c3")
    sources = tab.sources()
    assert sources[1].startswith("%%agent --answered ")
    assert sources[4:] == ["# %agent /reset", f"%agent --answered {sources[5].split()[2]} Double it?", "Six."]
    assert "It rose" not in text_of(tab.cell("c1"))
    answer = tab.page.locator(".jp-MarkdownCell").first
    answer.locator("mjx-container").wait_for()
    assert answer.locator("mjx-container").count() == 1
    assert "from $5 to $10" in answer.inner_text()
    assert not [url for url in tab.requested if ":9/" in url]
    asked = len(server.requests)

    tab.run_all()
    tab.js("await panel.sessionContext.restartKernel()")  # The new kernel has no key.
    tab.run_all()
    assert tab.sources() == sources
    assert text_of(tab.cells()[2]) == "3"
    assert "To ask again" in text_of(tab.cell("c1"))
    saved = tab.save()
    nbclient.NotebookClient(saved, resources={"metadata": {"path": tab.folder}}).execute()
    assert [cell.source for cell in saved.cells] == sources
    assert saved.cells[2].outputs[0].data["text/plain"] == "3"
    assert len(server.requests) == asked

    tab.js("await panel.context.rename('renamed.ipynb')")
    assert "Double it?" in text_of(tab.run(tab.append("%agent /resume")))
    tab.quietly("hidden = 1")
    tab.append("hidden + total")
    verified = tab.run(tab.append("%agent --mode auto /verify"))
    assert "does not run from the top" in text_of(verified)
    assert "hidden" in text_of(verified)
    assert verified["source"] == "%agent --mode auto /verify"
    assert len(server.requests) == asked


def test_undo_redo_retry_and_an_edited_prompt(open_notebook, server):
    tab = open_notebook("rows = [1]\nrows", "print('old')", "%%agent\nAdd two.", "print('last')")
    server.script(calls("read_notebook"), calls("edit_cell", cell_id="c0", source="rows = [1, 1]\nrows"))
    server.script(calls("delete_cell", cell_id="c1"), calls("insert_cell", source="rows.append(2)\nrows"), says("Two."))
    tab.run("c0", "c1")
    before = [(cell["source"], text_of(cell)) for cell in tab.cells()]
    tab.run("c2")
    after = tab.sources()
    assert "Added 1 cell. Changed 1 cell and 1 variable. Removed 1 cell." in text_of(tab.cell("c2"))

    undo = tab.append("%agent /undo")
    assert "Not restored" not in text_of(tab.run(undo))
    assert [(cell["source"], text_of(cell)) for cell in tab.cells()][:2] == before[:2]
    assert tab.sources()[2:] == ["%%agent\nAdd two.", "print('last')", "# %agent /undo"]
    assert tab.quietly("print(rows)") == "[1]"
    tab.run(tab.append("%agent /redo"))
    assert tab.sources()[:-2] == after
    assert text_of(tab.cells()[2]) == "[1, 1, 2]"

    server.script(calls("insert_cell", source="rows.append(3)"), says("Three."))
    tab.set_source("c2", tab.cell("c2")["source"].replace("two", "three"))
    assert "Not restored" not in text_of(tab.run("c2"))
    assert tab.sources()[3:5] == ["rows.append(3)", "Three."]
    assert tab.quietly("print(rows)") == "[1, 3]"
    assert "Add two" not in server.requests[-1].raw

    server.script(calls("insert_cell", source="rows.append(4)"), says("Four."))
    tab.run(tab.append("%agent /retry No, four."))
    assert tab.sources()[2].endswith("\nAdd three.\nNo, four.")
    assert tab.sources()[3:5] == ["rows.append(4)", "Four."]
    assert "To ask again" in text_of(tab.run("c2"))

    tab.set_source(tab.cells()[3]["id"], "rows.append(4)  # mine now")
    assert "Not restored" in text_of(tab.run(tab.append("%agent /undo")))
    assert tab.sources()[3:5] == ["rows.append(4)  # mine now", "print('last')"]
    nbformat.validate(tab.save())


def test_undo_gives_a_rerun_cell_its_output_once_and_a_declined_turn_reports_no_change(open_notebook, server):
    tab = open_notebook("print('hello')", "%%agent\nRun it again.", "%%agent --mode read-only\nAdd a cell.")
    server.script(calls("read_notebook"), calls("run_cell", cell_id="c0"), says("Done."))
    tab.run("c0", "c1")
    on_screen = "return panel.content.widgets[0].outputArea.node.textContent"
    for command in ("/undo", "/redo", "/undo"):
        assert "Not restored" not in text_of(tab.run(tab.append(f"%agent {command}")))
        tab.until(lambda: tab.js(on_screen) == "hello\n", "the output on screen")
        assert [output.text for output in tab.save().cells[0].outputs] == ["hello\n"]

    server.script(calls("run_python", code="x = 1"), says("I may not."))
    assert "/undo" not in text_of(tab.run("c2"))


def test_an_older_prompt_edited_under_run_all_revises_its_cells_and_none_runs_its_old_source(open_notebook, server):
    tab = open_notebook("ran = []", "%%agent\nFirst.", "%%agent\nSecond.")
    server.script(*(calls("insert_cell", source=f"ran.append('old {name}')") for name in "abc"), says("Old answer."))
    server.script(says("Second answer."))
    tab.run("c0", "c1", "c2")
    a, b, c = (cell["id"] for cell in tab.cells()[2:5])
    tab.set_source("c1", tab.cell("c1")["source"].replace("First", "Revised"))
    server.script(calls("run_cell", cell_id=c), calls("edit_cell", cell_id=a, source="ran.append('new a')"))
    server.script(calls("edit_cell", cell_id=b, source="ran.append('new b')", run=False))
    server.script(calls("delete_cell", cell_id=c), says("New answer."))
    tab.run_all()
    assert tab.quietly("print(ran)") == "['new a', 'new b']"
    assert f"first run {a}, {b}" in server.requests[-1].results[-4].text
    assert f"produced cells {a}, {b}, {c}" in server.requests[-1].prompts[-2]
    assert tab.sources()[2:5] == ["ran.append('new a')", "ran.append('new b')", "New answer."]
    assert len(tab.sources()) == 7


def test_a_finding_of_verify_leads_to_its_cell_from_an_output_and_from_the_chat(open_notebook, server):
    plot = "import plotly.express as px\npx.scatter(x=[1.0, 2], y=fares)"
    tab = open_notebook("fares = [7.0, 8]", plot, "fares[0] /= 100", *["pass"] * 40, "%agent /verify")
    tab.run("c0", "c1", "c2", "c2", "c43")
    assert "gives other variables" in text_of(tab.cell("c43"))
    chat = Chat(tab, server).open()
    chat.say("/verify")
    chat.rests("ran 2 times")

    target = tab.node("c2")
    for place in (tab.node("c43"), chat.log):
        tab.js("panel.content.activeCellIndex = 43; await panel.content.scrollToItem(43)")
        expect(target).not_to_be_in_viewport()
        place.get_by_role("link", name="fares[0] /= 100").click()
        expect(target).to_be_in_viewport()
        expect(target).to_contain_class("jp-mod-active")
