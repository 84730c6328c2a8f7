"""An answer's figures in a real page, in the default mode: linked, unchecked, out of date and refreshed."""

import re

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

from ipy_agent.ui.cli import main
from tests.support.chat import Chat
from tests.support.model_server import calls, says

TOTAL = "print(sum(range(month * 100)) / 7)"  # 6407.14… for March, and 11400 for April
MARCH, APRIL = "March took **$6,407**, so $r = 6407.1$.", "April took 11.4k."
MARK = "> ⚠ **Out of date:** the cells no longer give 6,407, 6407.1.\n\n"


def active(tab):
    return tab.js("return panel.content.activeCell.model.id")


def set_month(tab, month, *cells):
    tab.set_source("c0", f"month = {month}")
    tab.run("c0", *cells)


def ask_about_march(open_notebook, server, *answers):
    tab = open_notebook("month = 3", "%%agent\nHow did we do?", mode="ask")
    server.stands_by_answers = False
    server.script(calls("insert_cell", source=TOTAL), *map(says, answers))
    tab.run("c0")
    tab.start("c1")
    tab.button("Approve").click()
    tab.answered("c1")
    return tab, *(cell["id"] for cell in tab.cells()[2:4])


def test_a_figure_leads_to_its_cell_and_its_answer_goes_out_of_date_and_is_refreshed(open_notebook, server):
    tab, source, answer = ask_about_march(open_notebook, server, MARCH)
    clean = tab.cell(answer)["source"]
    assert "](" not in clean
    tab.node(answer).get_by_role("link", name="6,407").click()
    tab.until(lambda: active(tab) == source)

    set_month(tab, 4, source)
    expect(tab.node(answer)).to_contain_text("Out of date: the cells no longer give 6,407")
    saved = tab.save().cells[3]
    assert saved.source == MARK + clean
    assert (saved.metadata.ipy_agent.figures.version, len(saved.metadata.ipy_agent.figures.out_of_date)) == (1, 2)

    server.script(says(MARCH), says(APRIL))  # The old answer is attached, and must not vouch for itself.
    tab.button("Refresh answer").click()
    chat = Chat(tab, server)
    chat.rests("/undo takes this turn back")
    tab.until(lambda: tab.sources()[3:] == [APRIL])
    assert "11400.0" in server.requests[-2].raw
    new = tab.cells()[3]
    assert new["metadata"]["ipy_agent"]["prompt"] == "c1"
    expect(tab.node(new["id"]).get_by_role("link", name="11.4k")).to_be_visible()

    chat.say("/undo")
    tab.until(lambda: tab.sources()[3:] == [MARK + clean])
    set_month(tab, 3, source)
    tab.until(lambda: tab.sources()[3:] == [clean])
    expect(tab.node(answer).get_by_role("button", name="Refresh answer")).to_have_count(0)


@pytest.mark.slow
def test_an_answer_follows_its_cell_through_a_split_and_is_marked_once_that_is_replaced(open_notebook, server):
    tab, source, answer = ask_about_march(open_notebook, server, MARCH)
    tab.set_source(source, f"{TOTAL}\nprint('done')")
    tab.js("panel.content.activeCellIndex = 2; panel.content.mode = 'edit'; await panel.content.activeCell.ready")
    tab.js("panel.content.activeCell.editor.setCursorPosition({ line: 1, column: 0 })")
    tab.command("notebook:split-cell-at-cursor")
    parts = [cell["id"] for cell in tab.cells()[2:4]]
    set_month(tab, 4, *parts)
    expect(tab.node(answer)).to_contain_text("Out of date")
    set_month(tab, 3, *parts)
    expect(tab.node(answer)).not_to_contain_text("Out of date")
    tab.node(answer).get_by_role("link", name="6,407").click()
    tab.until(lambda: active(tab) == parts[0])

    april = calls("insert_cell", source=TOTAL.replace("month", "4"), after=parts[1])
    server.script(april, calls("read_notebook", cell_ids=parts))
    server.script(*(calls("delete_cell", cell_id=part) for part in parts), says(APRIL))
    tab.run(tab.append("%agent --mode auto Redo it for April"))
    expect(tab.node(answer)).to_contain_text("Out of date: the cells no longer give 6,407")


@pytest.mark.slow
def test_a_link_leads_to_the_cell_that_has_taken_the_place_of_its_source(open_notebook, server):
    tab, _, answer = ask_about_march(open_notebook, server, MARCH)
    tab.set_source("c0", f"month = 3\n{TOTAL}")
    tab.run("c0")
    tab.js("panel.model.sharedModel.deleteCell(2); panel.content.activeCellIndex = 1")
    tab.node(answer).get_by_role("link", name="6,407").click()
    tab.until(lambda: active(tab) == "c0")


@pytest.mark.slow
def test_a_later_answer_cannot_repeat_a_figure_that_its_cell_has_stopped_giving(open_notebook, server):
    tab, source, _ = ask_about_march(open_notebook, server, MARCH)
    set_month(tab, 4, source)
    server.script(says("It is 6,407."), says(APRIL))
    tab.run(tab.append("%agent What is it now?"))
    assert "No output gives 6,407" in server.requests[-1].prompts[-1]


@pytest.mark.slow
def test_a_figure_that_the_user_typed_too_is_linked_to_its_cell(open_notebook, server):
    tab, _, _ = ask_about_march(open_notebook, server, "See above.")
    server.script(says("Yes, 6,407."))
    tab.run(tab.append("%agent Finance has 6,407. Do we agree?"))
    expect(tab.page.get_by_role("link", name="6,407")).to_be_visible()


@pytest.mark.slow
def test_a_refresh_keeps_an_answer_that_the_user_edited_and_a_report_has_no_replaced_one(open_notebook, server):
    tab, source, answer = ask_about_march(open_notebook, server, MARCH)

    def refresh(month, text):
        set_month(tab, month, source)
        server.script(says(text))
        tab.run(tab.append("%agent /refresh"))
        return [cell["source"] for cell in tab.cells() if cell["cell_type"] == "markdown"]

    assert refresh(4, APRIL) == [APRIL]
    assert refresh(3, "It took 6,407.") == ["It took 6,407."]
    tab.run(tab.append("%agent /report"))
    report = tab.file.with_suffix(".html").read_text()
    assert ("It took" in report, "11.4k" in report) == (True, False)

    answer = tab.cells()[3]["id"]
    tab.set_source(answer, "It took 6,407. Ask the north shop.")
    old, new = refresh(4, APRIL)
    assert (old.endswith("Ask the north shop."), new) == (True, APRIL)


@pytest.mark.slow
def test_a_number_typed_in_one_cell_and_printed_by_the_next_is_unchecked(open_notebook, server):
    tab = open_notebook("%%agent\nHow did we do?", mode="auto")
    cells = (calls("insert_cell", source=source) for source in ("total = 6407.1", "print(total)"))
    server.script(*cells, says("It took 6,407.1."))
    tab.run("c0")
    tab.answered("c0")
    assert tab.sources()[3].endswith("no output gives 6,407.1.")


@pytest.mark.slow
def test_an_unchecked_figure_is_marked_and_a_marked_answer_is_still_undone(open_notebook, server):
    tab, source, answer = ask_about_march(open_notebook, server, *["It took 6,407, up 12.5%."] * 2)
    expect(tab.node(answer).get_by_title("No output gives this figure").first).to_have_text("12.5%")
    assert tab.save().cells[3].source == "It took 6,407, up 12.5%.\n\n> ⚠ **Unchecked:** no output gives 12.5%."
    assert "It took" not in str(tab.cell("c1")["outputs"])  # The draft that was sent back is gone.
    tab.reload()
    expect(tab.node(answer).get_by_role("link", name="6,407")).to_be_visible()

    set_month(tab, 4, source)
    expect(tab.button("Refresh answer")).to_be_visible()
    tab.start(command := tab.append("%agent /verify"))
    tab.button("Approve").click()
    tab.finish()
    expect(tab.node(command)).to_contain_text("no longer given: 6,407")
    tab.run(tab.append("%agent /undo"))
    assert answer not in [cell["id"] for cell in tab.cells()]


@pytest.mark.slow
def test_in_the_chat_too_figures_are_linked_marked_and_refreshed(open_notebook, server):
    tab = open_notebook("month = 3", TOTAL, mode="ask")
    tab.run("c0", "c1")
    chat = Chat(tab, server).open()
    server.script(says("March took 6,407, up 12.5%."))  # The model has not read the user's cell, which gives one.
    chat.say("How did we do?")
    chat.rests("Unchecked: no output gives 12.5%.")
    expect(chat.log.get_by_title("No output gives this figure")).to_have_text("12.5%")
    expect(chat.log.get_by_text("March took")).to_have_count(1)
    tab.run("c0")
    chat.log.get_by_role("link", name="6,407").click()
    tab.until(lambda: active(tab) == "c1")

    set_month(tab, 4, "c1")
    chat.sees("Out of date: the cells no longer give 6,407.")
    server.script(says(APRIL))
    chat.button("Refresh answer").click()
    expect(chat.log.get_by_role("link", name="11.4k")).to_be_visible()


@pytest.mark.slow
def test_a_chats_answer_stays_checked_after_a_restart_and_in_each_kind_of_report(open_notebook, server):
    def reported():
        page = BeautifulSoup(tab.file.with_suffix(".html").read_text(), "html.parser")
        answers = [" ".join(answer.get_text(" ").split()) for answer in page.select(".answer")]
        return answers, [link.text for link in page.select("a.figure")]

    tab = open_notebook("month = 3", TOTAL, "%agent /panel", mode="ask")
    tab.run("c0", "c1", "c2")
    chat = Chat(tab, server)
    server.stands_by_answers = False
    server.script(says("It took 9,999."), says("March took 6,407, up 12.5%."))
    chat.say("How did we do?")
    chat.rests("Unchecked: no output gives 12.5%.")
    tab.save()
    assert main(["report", str(tab.file)]) == 0
    assert reported()[1] == ["6,407"]

    set_month(tab, 4, "c1")
    chat.sees("Out of date: the cells no longer give 6,407.")
    server.script(says(APRIL))
    chat.button("Refresh answer").click()
    chat.rests(APRIL)
    tab.save()
    assert main(["report", str(tab.file)]) == 0
    (old, new), _ = from_the_file = reported()
    assert re.search(r"out of date.* 6,407.*March took.*Unchecked.*12\.5%", old)
    assert "11.4k" in new
    assert "out of date" not in new

    tab.js("await panel.sessionContext.restartKernel()")
    tab.use_model(server, "ask")
    tab.run("c2")
    chat.say("/resume")
    chat.rests("Brought back")
    for words in "Out of date: the cells no longer give 6,407.", "Unchecked: no output gives 12.5%.":
        expect(chat.log.get_by_text(words)).to_have_count(1)
    expect(chat.log).not_to_contain_text("9,999")
    chat.log.get_by_role("link", name="11.4k").click()
    tab.until(lambda: active(tab) == "c1")
    chat.say("/report")
    chat.rests("1 of them out of date")
    assert reported() == from_the_file
    tab.save()
    assert main(["report", str(tab.file)]) == 0
    assert reported() == from_the_file
    expect(chat.log).not_to_contain_text("Give the whole answer again")


@pytest.mark.slow
def test_a_typed_refresh_finds_the_chats_answer_and_the_chats_button_replaces_a_cells(open_notebook, server):
    tab, source, _ = ask_about_march(open_notebook, server, MARCH)
    chat = Chat(tab, server).open()
    set_month(tab, 4, source)
    server.script(says(APRIL))
    chat.button("Refresh answer").click()
    chat.rests(APRIL)
    assert tab.sources()[3:] == [APRIL]

    server.script(says("Still 11,400."))
    chat.say("And now?")
    chat.rests("Still 11,400.")
    tab.js("panel.model.sharedModel.deleteCell(3)")
    set_month(tab, 3, source)
    server.script(says("Back at 6,407."))
    chat.say("/refresh")
    chat.rests("Back at 6,407.")
    chat.say("/refresh")
    chat.rests("No answer is out of date")


@pytest.mark.slow
def test_under_schema_a_cells_output_does_not_confirm_a_guess(open_notebook, server):
    tab = open_notebook("month = 3", TOTAL, "%agent /share schema", "%%agent\nGuess", mode="ask")
    server.script(says("It is 6,407.1."))
    tab.run("c0", "c1", "c2", "c3")
    assert "No output gives 6,407.1" in server.requests[-1].prompts[-1]


@pytest.mark.slow
def test_a_failed_cell_that_the_agent_leaves_is_named_and_fix_mends_it(open_notebook, server):
    tab = open_notebook("%%agent\nDivide", "%agent /fix", mode="ask")
    server.script(calls("insert_cell", source="1 / 0"), says("Done."))
    tab.start("c0")
    tab.button("Approve").click()
    tab.answered("c0")
    expect(tab.node("c0").get_by_text("still fails, with ZeroDivisionError. Run All will stop there.")).to_be_visible()
    server.script(says("It divides by zero."))
    tab.run("c1")
    assert f"Cell {tab.cells()[1]['id']} failed. Read it" in server.requests[-1].prompts[-1]
