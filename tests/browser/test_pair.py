"""An outside agent at work in a real page, in the default mode, in a kernel that has no key."""

import pytest
from playwright.sync_api import expect

from tests.support.chat import Chat
from tests.support.lab import Tab, text_of
from tests.support.outside_agent import OutsideAgent, server_command


@pytest.fixture
def paired(open_notebook):
    tab = open_notebook("sizes = [1]", "%agent /pair", mode="ask")
    tab.quietly("del __import__('os').environ['ANTHROPIC_API_KEY']")
    with OutsideAgent(server_command(text_of(tab.run("c0", "c1")))) as outside:
        yield tab, outside


def approved(tab, running):
    tab.button("Approve").click()
    tab.until(running.done)
    return running.result()


def test_its_cells_appear_live_are_approved_in_the_chat_and_are_undone_together(paired, server):
    tab, outside = paired
    chat = Chat(tab, server)
    assert tab.sources()[1] == "# %agent /pair"  # Run All must not pair again.
    outside.call("begin_work", title="Grow the list")
    chat.sees("Scripted Agent: Grow the list")
    for source in ("sizes.append(2)", "print(sizes)"):
        assert not approved(tab, outside.start("insert_cell", source=source)).failed
        tab.run("c1")  # The user works on meanwhile.
    assert tab.sources()[2:] == ["sizes.append(2)", "print(sizes)"]
    assert text_of(tab.cells()[3]) == "[1, 2]\n"
    assert "analysis.ipynb" in outside.call("list_notebooks").text

    chat.root.get_by_role("button", name="Undo").click()
    chat.rests("Undid")
    assert (len(tab.cells()), tab.quietly("print(sizes)")) == (2, "[1]")
    assert server.requests == []


@pytest.mark.slow
def test_a_question_outlasts_a_reload_stop_ends_a_call_and_a_closed_page_refuses(paired, server, jupyter):
    tab, outside = paired
    running = outside.start("insert_cell", source="import time; print('asleep', flush=True); time.sleep(80)")
    expect(tab.card).to_be_visible()
    tab.reload()
    tab.button("Approve").click()
    tab.until(lambda: "asleep" in text_of(tab.cells()[-1]))
    Chat(tab, server).button("Stop").click()
    tab.until(running.done)
    assert "The user stopped this call" in running.result().text
    tab.run("c0")
    assert "does not run" not in approved(tab, outside.start("delete_cell", cell_id=tab.cells()[-1]["id"])).text
    assert "runs from the top" in approved(tab, outside.start("verify_notebook")).text

    tab.page.close()
    assert "not open in a browser" in outside.call("insert_cell", source="1").text
    assert "not open in a browser" in outside.call("run_python", code="1").text
    assert outside.call("undo").text.startswith("Not run. The notebook is not open")
    assert not outside.call("inspect_variable", name="sizes").failed

    again = Tab(tab.page.context, jupyter, tab.file)
    assert not approved(again, outside.start("insert_cell", source="back = True")).failed
    assert "back = True" in again.sources()
