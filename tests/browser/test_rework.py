"""Redoing and reordering earlier work in a real page, in the default mode."""

import pytest
from playwright.sync_api import expect

from tests.support.chat import Chat
from tests.support.lab import text_of
from tests.support.model_server import calls, reply, says

ANALYSIS = [
    "month = 3",
    "sales = [(3, 10), (3, 20), (4, 70)]",
    "sales = [sale for sale in sales if sale[0] == month]",
    "amounts = [amount for _, amount in sales]",
    "total = sum(amounts)",
    "unrelated = 'slow'",
    "mean = total / len(amounts)",
    "label = f'Month {month}'",
    "print(label, total)",
    "print(label, mean)",
]
PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2]);"


def counts(tab):
    return [cell.get("execution_count") for cell in tab.cells()]


@pytest.mark.slow
def test_next_month_takes_one_reply_and_one_approval_and_rerun_needs_no_model(open_notebook, server):
    tab = open_notebook(*ANALYSIS, mode="ask", load=False)
    tab.run_all()  # before the agent is loaded
    before = counts(tab)
    chat = Chat(tab, server).open()
    edit = ("edit_cell", {"cell_id": "c0", "old_str": "3", "new_str": "4"})
    server.script(reply(calls=[edit, ("run_cell", {"cell_id": "stale"})]), says("April is in."))
    chat.say("Redo it for next month")
    expect(tab.card.get_by_role("checkbox")).to_have_count(9)
    chat.button("Approve all").click()
    chat.rests("April is in.")
    assert len(server.requests) == 2
    assert [text_of(tab.cell(name)) for name in ("c8", "c9")] == ["Month 4 70\n", "Month 4 70.0\n"]
    assert tab.cell("c5")["execution_count"] == before[5]

    chat.say("/undo")
    chat.rests("Undid")
    chat.say("/rerun")
    chat.rests("No cell is stale.")
    assert (text_of(tab.cell("c9")), counts(tab)) == ("Month 3 15.0\n", before)

    tab.set_source("c4", "total = sum(amounts) * 2")
    server.script(says("Four are."))
    chat.say("Is anything out of date?")
    chat.rests("Four are.")
    assert "Stale cells: c4 (it has been edited), c6 (it uses total), c8" in server.requests[-1].raw
    command = tab.append("%agent /rerun")
    tab.start(command)
    tab.button("Approve all").click()
    tab.finish()
    assert "Ran 4 cells again." in text_of(tab.cell(command))
    assert (text_of(tab.cell("c9")), tab.sources()[-1], len(server.requests)) == (
        "Month 3 30.0\n",
        "# %agent /rerun",
        3,
    )
    assert "No cell is stale." in text_of(tab.run(tab.append("%agent /rerun")))
    tab.run(tab.append("%agent /undo"))
    assert (text_of(tab.cell("c9")), tab.quietly("print(total)")) == ("Month 3 15.0\n", "30")


@pytest.mark.slow
def test_six_cells_move_in_one_call_with_their_outputs_and_undo_moves_them_back(open_notebook, server):
    tab = open_notebook("first = 1", "'a'", PLOT, "first + 1", "'c'", "'d'", "'e'", "%%agent\nTidy.", mode="ask")
    tab.run(*(f"c{number}" for number in range(7)))
    tab.js("panel.model.cells.get(2).setMetadata('tags', ['figure'])")
    before = tab.save().cells[:7]
    order = [6, 5, 4, 3, 2, 1]
    server.script(calls("move_cells", cell_ids=[f"c{n}" for n in order], after="top"), says("Moved."))
    tab.start("c7")
    tab.button("Approve").click()
    tab.finish()
    assert "would now use first before" in server.requests[-1].results[0].text
    expect(tab.node("c7")).to_contain_text("Moved 6 cells.")
    tab.reload()
    assert tab.save().cells[:7] == [before[n] for n in [*order, 0]]
    expect(tab.node("c2").locator(".jp-OutputArea img")).to_be_visible()
    tab.run(tab.append("%agent /undo"))
    assert tab.save().cells[:7] == before


@pytest.mark.slow
def test_the_note_has_the_real_selection_and_cells_follow_one_that_was_placed(open_notebook, server):
    tab = open_notebook("one = 1", "two = 2", "three = 3", "four = 4", mode="ask")
    chat = Chat(tab, server).open()
    server.script(says("None."))
    chat.say("Which?")
    chat.rests("None.")
    assert "The user has selected no cell." in server.requests[-1].raw
    tab.node("c1").locator(".jp-InputPrompt").click()
    tab.page.keyboard.press("Shift+ArrowDown")
    inserts = [("insert_cell", {"source": f"new{n} = 0", "after": "" if n else "c0"}) for n in range(6)]
    server.script(reply(calls=[("edit_cell", {"cell_id": "c2", "source": "three = 33"}), *inserts]), says("Both."))
    chat.say("And now?")
    chat.button("Approve all").click()
    chat.rests("Both.")
    assert r"selected 2 cells:\n--- cell c1 (code)\ntwo = 2\n--- cell c2 (code)\nthree = 3" in server.requests[-1].raw
    assert "at position 7 of 10" in server.requests[-1].results[-1].text
    assert tab.sources() == ["one = 1", *(f"new{n} = 0" for n in range(6)), "two = 2", "three = 33", "four = 4"]


@pytest.mark.slow
def test_a_change_in_place_starts_afresh_and_no_reason_names_a_file_under_schema(open_notebook, server):
    writes = "who = 'rabiznaZ'[::-1]\nprint(1, file=open(f'{who}.txt', 'w'), flush=True)"
    reads = "n = len(open(f'{who}.txt').read())"
    tab = open_notebook("paid = {'a': 1}", "paid['a'] *= 2", "print(paid)", writes, reads, mode="ask")
    tab.run_all()
    chat = Chat(tab, server).open()
    edit = ("edit_cell", {"cell_id": "c1", "old_str": "2", "new_str": "3"})
    server.script(reply(calls=[edit, ("run_cell", {"cell_id": "stale"})]), says("Tripled."))
    chat.say("Triple it")
    expect(tab.card.get_by_role("checkbox")).to_have_count(4)
    chat.button("Approve all").click()
    chat.rests("Tripled.")
    assert text_of(tab.cell("c2")) == "{'a': 3}\n"

    tab.quietly("get_ipython().run_line_magic('config', 'Agent.share = \"schema\"'); open(f'{who}.txt', 'w').close()")
    server.script(says("One is."))
    chat.say("Is anything out of date?")
    chat.rests("One is.")
    assert "c4 (a file that it reads has changed)" in server.requests[-1].raw
    assert "Zanzibar" not in server.requests[-1].raw
