"""Two people in one notebook. tests/slow/test_other_versions.py installs what this needs."""

import pytest
from playwright.sync_api import expect

from tests.support.chat import Chat
from tests.support.lab import Tab, text_of
from tests.support.model_server import calls, says

pytest.importorskip("jupyter_collaboration")


def test_both_see_the_question_and_each_cell_once(open_notebook, jupyter, browser, server):
    tab = open_notebook("%%agent\nGo.", mode="ask")
    assert tab.js("return panel.model.collaborative")
    with browser.browser.new_context() as elsewhere:
        other = Tab(elsewhere, jupyter, tab.file)
        server.script(calls("insert_cell", source="print(6 * 7)"), says("Done."))
        tab.start("c0")
        expect(other.card).to_contain_text("print(6 * 7)")
        other.button("Approve").click()
        for page in (tab, other):
            page.answered("c0")
            expect(page.card).to_have_count(0)
            assert [(cell["source"], text_of(cell)) for cell in page.cells()[1:]] == [
                ("print(6 * 7)", "42\n"),
                ("Done.", ""),
            ]
        other.button("Undo").click()
        Chat(other, server).rests("Undid")
        tab.until(lambda: tab.sources() == ["%%agent\nGo."])
        assert not other.errors
