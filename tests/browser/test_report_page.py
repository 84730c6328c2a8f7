"""A report as Chromium shows it, and `/report` in JupyterLab."""

import http.server
import json
import threading

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_markdown_cell, new_notebook
from playwright.sync_api import expect

from ipy_agent.ui.cli import main
from tests.support.chat import Chat
from tests.support.model_server import calls, says
from tests.support.reports import answer, result, shown


@pytest.fixture
def listener():
    """The address of a server on loopback, and the paths that it has been asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_the_page_draws_its_charts_fetches_nothing_and_runs_no_script_of_the_notebooks(browser, listener, tmp_path):
    url, asked = listener
    run = "console.log('ran')"
    markup = (
        f'<table><tr><td background="{url}/td" style="background:url({url}/css)">{"wide" * 90}</td></tr></table>'
        f'<script>{run}</script><script src="{url}/js"></script><img src="{url}/img" onerror="{run}">'
        f'<link rel="stylesheet" href="{url}/link"><style>@import "{url}/import";</style>'
        f'<iframe src="{url}/frame"></iframe>'
        f'<meta http-equiv="refresh" content="0;url={url}/meta"><svg onload="{run}"></svg>\n\n![a]({url}/markdown)'
    )
    layout = {"title": {"text": f"</script><script>{run}</script>"}, "images": [{"source": f"{url}/plotly"}]}
    cells = [
        new_markdown_cell(markup),
        shown({"text/html": markup}),
        shown({"text/markdown": markup}),
        shown({"application/javascript": run}),
        shown({"image/svg+xml": f'<svg xmlns="http://www.w3.org/2000/svg"><image href="{url}/svg"/></svg>'}),
        shown({"application/vnd.plotly.v1+json": {"data": [{"type": "bar", "y": [1, 2, 3]}], "layout": layout}}),
        result("mean", "41.52"),
        answer(f"It is 41.5.\n\n{markup}", [{"text": "41.5", "source": "cell", "cell_id": "mean", "high": 42}]),
    ]
    nbformat.write(new_notebook(cells=cells), tmp_path / "a.ipynb")
    assert main(["report", str(tmp_path / "a.ipynb")]) == 0
    logged = []
    with browser.new_page() as page:
        page.on("console", lambda message: logged.append(message.text))
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto((tmp_path / "a.html").as_uri())
        expect(page.frame_locator("iframe").locator(".bars .point")).to_have_count(3, timeout=60_000)
        assert page.evaluate("document.querySelector('iframe').contentDocument") is None
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_role("link", name="41.5").click()
        expect(page.locator(":target")).to_have_text("41.52")
    assert "ran" not in logged
    assert not asked


@pytest.mark.slow
def test_report_has_unsaved_cells_and_the_chat_and_is_not_run_again(open_notebook, server):
    def outline():
        page = BeautifulSoup(tab.file.with_suffix(".html").read_text(), "html.parser")
        return [part.text.strip() for part in page.select(".question h2, article, .answer > div")]

    tab = open_notebook("%%agent\nSix times seven?", "%agent /panel", "%agent /report")
    server.script(calls("insert_cell", source="6 * 7"), says("It is 42."))
    tab.run("c0")
    tab.answered("c0")
    tab.run("c1")
    chat = Chat(tab, server)
    server.script(calls("insert_cell", source="7 * 8"), says("It is 56."))
    chat.say("Seven times eight?")
    chat.rests("It is 56.")
    server.script(says("Never mind."))
    chat.say("A slip")
    chat.rests("Never mind.")
    chat.say("/undo")
    chat.rests("Undid")
    chat.say("/cost")
    chat.rests("This conversation")
    tab.run("c2")
    assert outline() == ["Six times seven?", "42", "It is 42.", "Seven times eight?", "56", "It is 56."]
    assert BeautifulSoup(tab.file.with_suffix(".html").read_text(), "html.parser").select("a.figure")[1].text == "56"
    tab.until(lambda: "# %agent /report" in tab.sources())

    tab.save()  # With no kernel, the chat comes from the saved panel.
    assert "ipa-user" in json.dumps(nbformat.read(tab.file, 4))
    assert main(["report", str(tab.file)]) == 0
    assert outline() == ["Six times seven?", "42", "It is 42.", "56", "Seven times eight?", "It is 56."]


@pytest.mark.slow
def test_every_kind_of_report_has_each_answer_that_stands_once(open_notebook, server):
    def outline():
        page = BeautifulSoup(tab.file.with_suffix(".html").read_text(), "html.parser")
        return [" ".join(part.text.split()) for part in page.select(".question h2, .answer > div")]

    def check_both_reports():
        tab.file.with_suffix(".html").unlink(missing_ok=True)
        chat.say("/report")
        tab.until(tab.file.with_suffix(".html").exists)
        chat.rests("Wrote")
        assert outline() == expected
        tab.save()
        assert main(["report", str(tab.file)]) == 0
        assert outline() == expected

    sources = "%%agent\nGo on", "%%agent\nA slip", "1 / 0", "%agent /fix", "x = 1", "%agent /panel"
    tab = open_notebook(*sources, mode="ask")
    server.script(says("From a cell."), says("Deleted."), says("Left as it is."))
    tab.run("c5", "c0", "c1", "c2", "c3", "c4")
    assert tab.sources()[3] == "Deleted."
    tab.js("panel.model.sharedModel.deleteCellRange(2, 4)")
    tab.node("c5")
    chat = Chat(tab, server)
    for text, reply in ("Go on", "First."), ("Go on", "Second."), ("Why?", "At length."), ("/retry Briefly.", "So."):
        server.script(says(reply))
        chat.say(text)
        chat.rests(reply)
    tab.set_source("c4", "x = 2")
    chat.say("/rerun")
    tab.button("Approve").click()
    chat.rests("Ran 1 cell again")
    chat.say("/undo")
    chat.rests("Undid /rerun")
    expected = ["Go on", "From a cell.", "Go on", "First.", "Go on", "Second.", "Why? Briefly.", "So."]
    check_both_reports()

    tab.js("await panel.sessionContext.restartKernel()")
    tab.use_model(server, "ask")
    tab.run("c5")
    chat.say("/resume")
    chat.rests("Brought back")
    check_both_reports()
