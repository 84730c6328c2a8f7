"""A turn outlasts what happens to its page, in the default mode, and the notebook says what happened."""

import threading

import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.chat import Chat
from tests.support.lab import Tab, text_of, until
from tests.support.model_server import calls, gated, says

pytestmark = pytest.mark.timeout(300)

PLOT = "import matplotlib.pyplot as plt\nplt.scatter([1, 2, 3], [2, 4, 3]);"
SLOW = "import os, time\nprint('begun', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.05)\nprint(7 * 7)"


def cell(source):
    return calls("insert_cell", source=source)


def add_prompt(tab, position=1):
    prompt = {"cell_type": "code", "id": "new", "source": "%%agent\nGo."}
    tab.js(f"panel.model.sharedModel.insertCell({position}, arg)", prompt)


def test_a_double_run_is_one_turn_with_its_question_in_view(open_notebook, server):
    tab = open_notebook("%%agent\nGo.", mode="ask")
    server.script(cell("6 * 7"), says("Done."))
    tab.node("c0").locator(".cm-content").click()
    for _ in range(2):
        tab.page.keyboard.press("Control+Enter")
    expect(tab.card).to_be_in_viewport(ratio=1)
    tab.page.keyboard.press("Control+Enter")
    expect(tab.node("c0")).to_contain_text("waits for your answer")
    tab.button("Approve").click()
    tab.answered("c0")
    assert tab.quietly("print('free')") == "free"
    saved = tab.save().cells
    assert [(cell.source, cell.get("execution_count")) for cell in saved[1:]] == [("6 * 7", 2), ("Done.", None)]
    assert (saved[0].execution_count, len(saved[0].outputs), len(server.requests)) == (1, 1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_a_reload_at_any_moment_keeps_the_question_the_turn_and_the_users_typing(open_notebook, server, app):
    tab = open_notebook("first = 1", "%%agent\nAn earlier prompt.", mode="ask", app=app)
    reloaded = threading.Event()
    server.script(gated(reloaded, cell(PLOT)), cell(SLOW), says("Done."))
    add_prompt(tab)
    tab.set_source("c0", "first = 1  # not saved")
    tab.start("new")
    tab.until(lambda: server.requests)
    tab.reload()  # before the question
    reloaded.set()
    tab.button("Approve").click()
    expect(tab.card).to_contain_text("begun")
    tab.reload()  # while it waits
    expect(tab.node("new")).to_contain_text("waits for your answer")
    tab.button("Approve").click()
    tab.until(lambda: "begun" in text_of(tab.cells()[3]) if len(tab.cells()) > 4 else False)
    tab.reload()  # while the agent's cell runs
    tab.until(lambda: [cell["prompt"] for cell in tab.cells()].count("[*]:") == 2)
    (tab.folder / "go").touch()
    tab.answered("new")
    tab.reload()  # after the turn

    saved = tab.save()
    nbformat.validate(saved)
    first, prompt, plot, slow, answer, earlier = saved.cells
    assert (first.source, answer.source, earlier.outputs) == ("first = 1  # not saved", "Done.", [])
    assert ["Added 2 cells" in text_of(prompt), len(prompt.outputs), prompt.execution_count] == [True, 1, 1]
    assert "image/png" in plot.outputs[0].data
    assert text_of(slow) == "begun\n49\n"
    expect(tab.node("new").get_by_role("button", name="Undo")).to_be_visible()


@pytest.mark.slow
def test_a_turn_waits_for_a_closed_tab_and_is_put_back_in_the_next(open_notebook, jupyter, browser, server):
    tab = open_notebook("first = 1", "last = 1", mode="ask")
    server.script(cell(PLOT), cell(SLOW), cell("'third'"), says("Done."))
    add_prompt(tab)
    tab.start("new")
    tab.button("For the rest of this turn").click()
    tab.until(lambda: len(tab.cells()) == 5 and "begun" in text_of(tab.cells()[3]))
    tab.page.close()
    (tab.folder / "go").touch()
    until(lambda: len(server.requests) == 3)

    tab = Tab(browser, jupyter, tab.file)
    tab.answered("new")
    saved = tab.save().cells
    assert [cell.source for cell in saved[2:]] == [PLOT, SLOW, "'third'", "Done.", "last = 1"]
    assert ("image/png" in saved[2].outputs[0].data, text_of(saved[3])) == (True, "begun\n49\n")
    assert "Added 3 cells" in text_of(saved[1])


@pytest.mark.slow
def test_a_turn_that_gave_up_on_its_page_says_so_in_another_browser(open_notebook, jupyter, browser, server):
    tab = open_notebook("first = 1", mode="ask")
    tab.quietly("from ipy_agent.notebook import page_link; page_link.GIVE_UP_SECONDS = page_link.TAKEOVER_SECONDS = 3")
    closed = threading.Event()
    server.script(cell("'kept'"), gated(closed, cell("'lost'")), says("The page is gone."))
    add_prompt(tab)
    tab.start("new")
    tab.button("Always").click()
    tab.until(lambda: len(server.requests) == 2)
    tab.page.close()
    closed.set()
    until(lambda: len(server.requests) == 3)
    assert "Not confirmed" in server.requests[-1].results[-1].text
    until(lambda: jupyter.api("kernels")[0]["execution_state"] == "idle")

    with browser.browser.new_context() as other:
        tab = Tab(other, jupyter, tab.file)
        Chat(tab, server).open()
        tab.until(lambda: len(tab.cells()) == 3 and "could not be marked" in text_of(tab.cell("new")))
        expect(tab.node("new")).to_contain_text("The page is gone.")
        assert [cell.source for cell in tab.save().cells] == ["first = 1", "%%agent\nGo.", "'kept'"]


@pytest.mark.slow
def test_a_page_that_is_busy_drawing_declines_nothing_and_is_not_taken_for_closed(open_notebook, server):
    tab = open_notebook("%%agent\nGo.", mode="ask")
    chart = "from IPython.display import Javascript\nJavascript('for (const t = Date.now(); Date.now() - t < 13000;);')"
    server.script(cell(chart), cell("'next'"), says("Done."))
    tab.start("c0")
    tab.button("Approve").click()
    expect(tab.card).to_contain_text("'next'")
    tab.button("Approve").click()
    tab.answered("c0")
    heard = [result.text for result in server.requests[-1].results]
    assert [text.startswith("Added and ran") and "reloaded" not in text for text in heard] == [True, True]
    assert [cell.source for cell in tab.save().cells[1:]] == [chart, "'next'", "Done."]


@pytest.mark.slow
def test_a_kernel_that_dies_in_the_agents_cell_says_so_and_offers_to_resume(open_notebook, server):
    tab = open_notebook("%%agent\nGo.", mode="ask")
    server.script(cell("import os\nos._exit(1)"))
    tab.start("c0")
    tab.button("Approve").click()
    tab.page.locator(".jp-Dialog-button").click()
    node = tab.node("c0")
    expect(node).to_contain_text("The kernel stopped in the middle of this turn")
    assert not node.locator("animateTransform").count()
    assert "[*]:" not in [cell["prompt"] for cell in tab.cells()]
    assert "%agent /resume" in text_of(tab.save().cells[0])

    tab.use_model(server, "ask", load=False)
    tab.button("Resume").click()
    chat = Chat(tab, server)
    chat.rests("Brought back 1 prompt")
    chat.sees("Insert cell import os")
    assert "insert_cell" not in chat.root.inner_text()


@pytest.mark.slow
def test_a_notebook_that_was_saved_in_mid_turn_shows_no_spinner_later(open_notebook, jupyter, browser, server):
    tab = open_notebook("%%agent\nGo.", mode="ask")
    server.script(cell("1"))
    tab.start("c0")
    expect(tab.node("c0")).to_contain_text("waits for your answer")
    tab.save()
    tab.page.close()
    jupyter.end_kernels()
    tab = Tab(browser, jupyter, tab.file)
    expect(tab.node("c0")).to_contain_text("This turn had not ended when the notebook was saved.")
    assert not tab.node("c0").locator("animateTransform").count()


@pytest.mark.slow
def test_closing_the_first_of_two_views_ends_neither_the_chat_nor_the_turn(open_notebook, server):
    tab = open_notebook("%%agent\nGo.", mode="ask")
    chat = Chat(tab, server).open()
    server.script(cell("6 * 7"), says("Done."), cell("'from the chat'"), says("Still here."))
    tab.start("c0")
    tab.card.wait_for()
    tab.js("window.first = panel; await jupyterapp.commands.execute('docmanager:clone')")
    tab.until(lambda: tab.js("return panel !== first"))
    tab.js("first.close()")
    tab.until(lambda: tab.js("return first.isDisposed"))
    tab.button("Approve").click()
    tab.answered("c0")
    chat.say("More")
    chat.button("Approve").click()
    chat.rests("Still here.")
    saved = tab.save().cells
    assert [text_of(cell) for cell in saved[1:]] == ["42", "", "'from the chat'"]
    assert len(saved[0].outputs) == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_typing", [True, False])
def test_a_reload_selects_the_same_cell_again_but_never_takes_the_keyboard(open_notebook, server, is_typing):
    tab = open_notebook("# notes", *["pass"] * 200, "%%agent\nHello", mode="ask")
    server.script(says("Hello."))
    tab.node("c201")
    tab.run("c201")
    tab.answered("c201")
    tab.reload()
    if is_typing:
        tab.node("c0").locator(".cm-content").click()
    tab.js("await panel.content.widgets[201].ready; await new Promise(requestAnimationFrame)")
    state = tab.js("return [panel.content.activeCellIndex, panel.content.mode]")
    assert state == ([0, "edit"] if is_typing else [201, "command"])
