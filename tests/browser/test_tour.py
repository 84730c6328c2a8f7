"""The tour's steps that need a page, followed as they are written."""

import re
import shutil

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

from tests.support.chat import Chat
from tests.support.environments import CHECKOUT
from tests.support.lab import Tab, text_of
from tests.support.model_server import calls, says

pytestmark = pytest.mark.slow

REFRESHED = "Adelie 3,742 g, Chinstrap 3,800 g and Gentoo 5,020 g."


@pytest.fixture
def tab(jupyter, browser, server):
    opened = Tab(browser, jupyter, shutil.copy(CHECKOUT / "notebooks/tour.ipynb", jupyter.new_folder() / "tour.ipynb"))
    opened.use_model(server, "ask", load=False)
    yield opened
    opened.page.close()
    jupyter.end_kernels()


def test_data_is_changed_and_undone_and_an_answer_is_rerun_refreshed_and_reported(tab, server):
    def approve(cell_id):
        tab.start(cell_id)
        tab.card.get_by_role("button", name=re.compile("^Approve")).click()
        tab.finish()

    tab.run("load")
    server.script(calls("insert_cell", source="penguins = penguins.dropna()"), says("Removed."))
    approve("drop")
    tab.node("drop").locator("summary").first.click()
    expect(tab.node("drop").get_by_text("penguins: 344 → 333 rows", exact=True)).to_be_visible()
    assert text_of(tab.run("undo-run", "undo-check")) == "344"

    server.script(says("Adelie 3,696 g, Chinstrap 3,694 g and Gentoo 5,071 g."))
    tab.run("year", "masses", "quote")
    tab.set_source("year", tab.cell("year")["source"].replace("2007", "2008"))
    approve("rerun")
    server.script(says(REFRESHED))
    tab.node("rework")
    tab.button("Refresh answer").click()
    Chat(tab, server).rests(REFRESHED)
    (answer,) = (cell for cell in tab.cells() if cell["source"] == REFRESHED)
    assert {figure["cell_id"] for figure in answer["metadata"]["ipy_agent"]["figures"]["items"]} == {"masses"}

    tab.run("report-run")
    report = BeautifulSoup(tab.file.with_suffix(".html").read_text(), "html.parser")
    assert [link.text for link in report.select("a.figure")] == ["3,742", "3,800", "5,020"]
    assert not report.select(".out-of-date")
