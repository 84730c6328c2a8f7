"""Questions and finished turns in a real page, in the default mode."""

import shutil
import threading
from pathlib import Path

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.support.chat import Chat
from tests.support.lab import TURN, Tab, text_of
from tests.support.model_server import calls, fails, gated, reply, says


def cells(*sources):
    return reply(calls=[("insert_cell", {"source": source}) for source in sources])


def test_nine_calls_take_one_click_and_the_turn_folds_to_a_line_with_undo(open_notebook, server):
    prompt = f"%%agent\nIf it's not too much, {'count and ' * 30}stop."
    tab = open_notebook(prompt, "last = 1", mode="ask")
    sources = [f"n{number} = {number}\nn{number}" for number in range(9)]
    server.script(cells(*sources), says("Nine of them."))
    tab.start("c0")
    expect(tab.card.locator("pre")).to_have_text(sources)
    expect(tab.card).to_be_in_viewport(ratio=1)
    assert not tab.page.locator(".jp-Stdin").count()
    tab.button("Approve all").click()
    tab.finish()

    expect(tab.card).to_have_count(0)
    assert tab.sources()[1:] == [*sources, "Nine of them.", "last = 1"]
    node = tab.node("c0")
    line = node.locator(".jp-OutputArea-output")
    expect(line).to_have_count(1)
    expect(line.locator("summary").first).to_contain_text("Added 9 cells and 9 variables.")
    assert line.bounding_box()["height"] < 40
    assert node.locator(".cm-scroller").evaluate("(editor) => editor.scrollWidth <= editor.clientWidth")
    colours = "(parts) => new Set(parts.map((part) => getComputedStyle(part).color)).size"
    assert node.locator(".cm-line, .cm-line span").evaluate_all(colours) == 1

    saved = tab.save()
    nbformat.validate(saved)
    (output,) = saved.cells[0].outputs
    assert output.data[TURN]["version"] == 1
    assert "Allow?" not in str(saved)
    assert "<button" not in output.data["text/html"]
    exported, _ = HTMLExporter(template_name="basic").from_notebook_node(saved)
    assert exported.index("Added 9 cells") < exported.index("Nine of them.")

    node.get_by_role("button", name="Undo").dblclick()
    Chat(tab, server).rests("Undid")
    assert tab.sources() == [prompt, "last = 1"]
    assert (tab.cell("c0")["outputs"], tab.quietly("print('n0' in dir())")) == ([], "False")
    assert "nothing to undo" not in Chat(tab, server).root.inner_text()


@pytest.mark.slow
def test_calls_are_left_out_amended_declined_with_words_or_allowed_for_the_turn(open_notebook, server):
    tab = open_notebook("%%agent\nOne.", "%%agent\nTwo.", mode="ask")
    server.script(cells("a = 1", "b = 2", "c = 3"), cells("d = 4"), cells("e = 5"), cells("f = 6"))
    server.script(calls("write_file", path=".env", content="A=1"), says("Done."), cells("g = 7"), says("Done."))
    tab.start("c0")
    tab.card.get_by_role("checkbox", name="b = 2").uncheck()
    tab.card.get_by_role("button", name="Edit").last.click()
    tab.page.keyboard.type("0")
    tab.reload()
    expect(tab.card.get_by_label("Code of step 3")).to_have_value("c = 30")
    tab.button("Approve 2 of 3").click()

    expect(tab.card).to_contain_text("d = 4")
    _, left_out, amended = server.requests[-1].results
    assert "left this call out" in left_out.text
    assert "c = 30" in amended.text
    tab.card.get_by_label("What to do instead").fill("Call it e.")
    expect(tab.button("Approve")).to_be_disabled()
    tab.page.keyboard.press("Enter")
    expect(tab.card).to_contain_text("e = 5")
    tab.button("For the rest of this turn").click()
    expect(tab.card).to_contain_text(".env")
    expect(tab.card.get_by_role("button")).to_have_text(["Edit", "Approve", "Decline"])
    tab.button("Decline").click()
    tab.answered("c0")
    assert tab.sources()[1:6] == ["a = 1", "c = 30", "e = 5", "f = 6", "Done."]
    assert "You said: Call it e." in text_of(tab.cell("c0"))

    tab.start("c1")
    expect(tab.card).to_contain_text("g = 7")
    tab.button("Decline").click()
    tab.finish()


@pytest.mark.slow
def test_a_question_leaves_the_typing_alone_is_wholly_in_view_and_is_answered_by_keys(open_notebook, server):
    tab = open_notebook("%%agent\nGo.", *["'filler'\n\n\n"] * 12, "", mode="ask")
    typing, code = threading.Event(), "\n".join(f"line{number} = {number}" for number in range(15))
    server.script(gated(typing, cells(code)), says("Done."))
    tab.start("c0")
    editor, keys = tab.node("c13").locator(".cm-content"), tab.page.keyboard
    editor.click()
    keys.type("mine = ")
    typing.set()
    typed = "mine = "
    while not tab.card.count() or len(typed) < 15:
        keys.type("y", delay=100)
        typed += "y"
    keys.type("es\n")
    assert tab.cell("c13")["source"] == f"{typed}es\n"
    expect(editor).to_be_in_viewport()
    for part in (tab.card.locator("pre"), tab.button("Approve"), tab.button("Decline")):
        expect(part).to_be_in_viewport(ratio=1)
    notebook = tab.page.locator(".jp-NotebookPanel-notebook").bounding_box()
    assert notebook["y"] + notebook["height"] <= tab.card.bounding_box()["y"]

    expect(tab.card).to_contain_text("Ctrl+K")
    keys.press("Control+k")
    expect(tab.button("Approve")).to_be_focused()
    keys.press("Enter")
    tab.finish()
    expect(editor).to_be_focused()
    assert tab.save().cells[1].source == code


@pytest.mark.slow
def test_a_dead_question_has_no_buttons_and_its_old_ones_approve_nothing(open_notebook, server):
    tab = open_notebook("%%agent\nA.", "%%agent\nB.", mode="ask")
    server.script(cells("a = 1"), cells("b = 1"), says("Declined."))
    tab.start("c0")
    expect(tab.button("Approve")).to_be_enabled()
    old = tab.card.element_handle()
    tab.interrupt()
    tab.finish()
    expect(tab.button("Approve")).to_have_count(0)
    expect(tab.node("c0").locator("summary").first).to_contain_text("Interrupted")
    tab.start("c1")
    expect(tab.card).to_contain_text("b = 1")
    old.evaluate("(card) => { document.body.append(card); card.querySelector('.ipa-primary').click(); card.remove(); }")
    tab.page.wait_for_timeout(500)
    tab.button("Decline").click()
    tab.finish()
    assert tab.quietly("print('a' in dir(), 'b' in dir())") == "False False"
    assert [cell.source.split("\n")[-1] for cell in tab.save().cells] == ["A.", "B.", "Declined."]


@pytest.mark.slow
def test_a_change_to_a_cell_shows_at_that_cell_before_and_after(open_notebook, server):
    tab = open_notebook("rate = 5", *["'filler'\n\n\n"] * 10, "%%agent\nMake it 7.", mode="ask")
    server.script(calls("read_notebook"), calls("edit_cell", cell_id="c0", source="rate = 7"), says("Done."))
    tab.start("c11")
    diff = tab.page.locator(".jp-Cell .ipa-cell-diff")
    expect(diff.locator("pre")).to_have_text("-rate = 5\n+rate = 7")
    expect(diff).to_be_in_viewport(ratio=1)
    assert tab.cell("c0")["source"] == "rate = 5"
    tab.button("Approve").click()
    tab.finish()
    assert "rate = 5" not in str(tab.save().cells[0])
    tab.reload()
    tab.node("c0").get_by_text("Changed by the agent").click()
    expect(diff.locator("pre")).to_have_text("-rate = 5\n+rate = 7")
    tab.run(tab.append("%agent /undo"))
    expect(diff).to_have_count(0)


@pytest.mark.slow
def test_a_command_that_fails_or_finds_a_fault_can_be_run_again(open_notebook, server):
    commands = [
        "%agent /setkey groq",
        "%agent /fix",
        "%agent /verify",
        "%agent /setkey nobody gsk_0123456789abcdefghij",
    ]
    tab = open_notebook("hidden + 1", *commands, mode="ask")
    tab.start("c1")
    expect(tab.card.get_by_label("API key")).to_be_focused()
    tab.button("Cancel").click()
    tab.finish()
    assert "No cell is failing" in text_of(tab.run("c2"))
    server.script(fails(400, "Not today."))
    assert "Not today." in text_of(tab.run("c0", "c2"))
    tab.start("c3")
    tab.button("Approve").click()
    tab.finish()
    assert "does not run from the top" in text_of(tab.cell("c3"))
    tab.run("c4")
    assert [cell.source for cell in tab.save().cells[1:]] == [*commands[:3], "%agent /setkey nobody"]

    server.script(says("Define it."))
    tab.set_source("c0", "1")
    tab.run("c2", "c0")
    tab.start("c3")
    tab.button("Approve").click()
    tab.finish()
    assert [tab.cell(name)["source"] for name in ("c2", "c3")] == ["# %agent /fix", "# %agent /verify"]


@pytest.mark.slow
def test_a_folded_turn_of_version_1_opens_to_its_log(jupyter, browser):
    file = shutil.copy(Path(__file__).parents[1] / "samples" / "folded-turn-v1.ipynb", jupyter.new_folder())
    tab = Tab(browser, jupyter, Path(file))
    tab.node("c0").get_by_text("Added 2 cells and 9 variables.").first.click()
    expect(tab.node("c0").get_by_text("Correlation, pooled").first).to_be_visible()
    expect(tab.button("Undo")).to_have_count(0)
    tab.page.close()
