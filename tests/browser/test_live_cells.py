"""The agent's cells in a real page."""

import re

import nbformat
import pytest

from tests.support.lab import Tab, text_of, write_notebook
from tests.support.model_server import calls, says

PLOT = "import matplotlib.pyplot as plt\nplt.scatter([1, 2, 3], [2, 4, 3]);"


def last_cell_id(request):
    return re.findall(r"cell (\w{8})\b", " ".join(result.text for result in request.results))[-1]


def results(server):
    return [request.results[-1] for request in server.requests if request.results]


@pytest.mark.parametrize("app", ["lab", pytest.param("notebook", marks=pytest.mark.slow)])
def test_cells_appear_in_order_with_native_outputs_and_counts(open_notebook, server, app):
    tab = open_notebook(
        "import pandas as pd\ndf = pd.DataFrame({'a': [1, None, 3]})", "%%agent\nGo", "last = 1", app=app
    )
    sources = [
        "df = df.dropna()\ndf",
        PLOT,
        "handle = display('hi', display_id=True)\nhandle.update('updated')",
        "import ipywidgets\nipywidgets.IntSlider(7, description='Level')",
        "from tqdm import tqdm\nfor _ in tqdm(range(3)): pass",
        "%%bash\necho from bash",
        "import asyncio\nawait asyncio.sleep(0.01, 'awaited')",
        "name = input('Name? ')\nprint('Hello', name)",
    ]
    server.script(*(calls("insert_cell", source=source) for source in sources))
    server.script(calls("insert_cell", source="1 / 0"))
    server.script(lambda request: calls("edit_cell", cell_id=last_cell_id(request), source="1 / 2"), says("Done."))
    tab.run("c0")
    tab.start("c1")
    tab.page.locator(".jp-Stdin-input").fill("Ada")
    tab.page.keyboard.press("Enter")
    tab.finish()

    cells = tab.cells()
    assert [cell["source"] for cell in cells[2:]] == [*sources, "1 / 2", "Done.", "last = 1"]
    assert [cell.get("execution_count") for cell in cells] == [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, None, None]
    assert cells[2]["outputs"][0]["output_type"] == "execute_result"
    assert "<table" in "".join(cells[2]["outputs"][0]["data"]["text/html"])
    assert "image/png" in cells[3]["outputs"][0]["data"]
    for position, text in {4: "updated", 6: "3/3", 7: "from bash", 8: "awaited", 9: "Hello Ada", 10: "0.5"}.items():
        assert text in text_of(cells[position])
        assert any(text in result.text for result in results(server))
    assert "df: 3 → 2 rows" in results(server)[0].text
    assert "df: 3 → 2 rows" in text_of(cells[1])
    assert len(results(server)[1].images) == 1
    assert "iVBOR" not in results(server)[1].text
    assert "ZeroDivisionError" in results(server)[8].text
    tab.js("await panel.content.scrollToItem(5)")
    tab.page.locator(".ipy-agent-cell .widget-slider").wait_for()
    assert tab.run("c2")["execution_count"] == 13
    saved = tab.save()
    nbformat.validate(saved)
    assert not any("transient" in output for cell in saved.cells for output in cell.get("outputs", []))


@pytest.mark.slow
def test_a_new_cell_stays_drawn_when_the_page_measures_it_in_an_idle_moment(open_notebook, server):
    tab = open_notebook("%%agent\nGo", "last = 1")
    # The order in which JupyterLab 4.2 loses the cell: measuring starts before it is drawn, and ends afterwards.
    tab.js(
        """panel.content.notebookConfig = { ...panel.content.notebookConfig, windowingMode: "full" };
        await new Promise(requestIdleCallback);
        window.requestIdleCallback = (work) => queueMicrotask(() => work({ timeRemaining: () => 50 }));
        const ready = new Promise((resolve) => { window.endMeasuring = resolve; });
        panel.model.cells.changed.connect((_, { newIndex }) => {
            Object.defineProperty(panel.content.widgets[newIndex], "ready", { value: ready });
        });"""
    )
    server.script(calls("insert_cell", source="input('Name? ')"), says("Done."))
    tab.start("c0")
    tab.page.locator(".jp-Stdin-input").wait_for()
    tab.js(
        """const settle = async () => { for (let n = 0; n < 30; n++) await new Promise(requestAnimationFrame); };
        await settle();
        endMeasuring();
        await settle();"""
    )
    assert tab.page.locator(".ipy-agent-cell").is_visible()  # The input alone counts as visible at no opacity.
    tab.page.locator(".jp-Stdin-input").fill("Ada")
    tab.page.keyboard.press("Enter")
    tab.finish()
    assert "'Ada'" in text_of(tab.cells()[1])


def test_the_users_cells_are_changed_only_with_consent_and_as_last_read(open_notebook, server):
    tab = open_notebook("a = 1", "b = a + oops", "c = b * 2", "%%agent\nTidy up.", "%agent /fix", mode="ask")
    tab.set_source("c0", "a = 1  # typed, and not saved")
    tab.quietly("b = 0")
    tab.run("c0", "c2", "c1")
    server.script(calls("read_notebook"), calls("edit_cell", cell_id="c1", source="b = a + 1"), says("Mended."))
    tab.start("c4")
    tab.page.get_by_role("button", name="Approve").wait_for()
    assert "-b = a + oops\n+b = a + 1" in tab.card.inner_text()
    tab.page.get_by_role("button", name="Approve").click()
    tab.finish()
    assert "NameError" in server.requests[0].raw
    assert "typed, and not saved" in results(server)[0].text
    assert "now stale: c2" in results(server)[1].text
    assert "Now stale: cell 3" in text_of(tab.cell("c4"))
    saved = [cell.source for cell in tab.save().cells]
    assert saved == ["a = 1  # typed, and not saved", "b = a + 1", "c = b * 2", "%%agent\nTidy up.", "# %agent /fix"]
    assert not tab.page.locator(".jp-Dialog").count()

    server.script(
        calls("edit_cell", cell_id="c2", source="c = 0", run=False),
        calls("write_file", path="analysis.ipynb", content="{}"),
        calls("delete_file", path="analysis.ipynb"),
        says("I could not."),
    )
    tab.start("c3")
    tab.page.get_by_role("button", name="Approve").wait_for()
    tab.set_source("c2", "c = b * 3")  # while the question is on the screen
    tab.page.get_by_role("button", name="Approve").click()
    tab.finish()
    edited, written, deleted = server.requests[-1].results[-3:]
    assert "has been changed" in edited.text
    assert tab.cell("c2")["source"] == "c = b * 3"
    assert "open notebook" in written.text
    assert "open notebook" in deleted.text


@pytest.mark.slow
def test_typing_goes_on_undisturbed_and_an_interrupt_stops_cell_and_turn(open_notebook, server):
    tab = open_notebook("%%agent\nWork.", "")
    wait = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)"
    server.script(calls("insert_cell", source=wait), *[calls("insert_cell", source=f"print({n})") for n in range(4)])
    server.script(calls("insert_cell", source="print('asleep', flush=True)\ntime.sleep(3600)"))
    tab.start("c0")
    tab.until(lambda: len(tab.cells()) == 3)
    tab.page.locator(".jp-Cell .cm-content").last.click()
    tab.page.keyboard.type("mine = ")
    (tab.folder / "go").touch()
    typed = "mine = "
    while "asleep" not in text_of(tab.cells()[-2]):
        tab.page.keyboard.type("d", delay=100)  # In command mode, two of these would delete a cell.
        typed += "d"
    assert tab.cells()[-2]["prompt"] == "[*]:"
    tab.interrupt()
    tab.finish()
    cells = tab.cells()
    assert (len(cells), cells[-1]["source"]) == (8, typed)
    assert "KeyboardInterrupt" in text_of(cells[-2])
    assert cells[-2]["prompt"] == "[7]:"
    assert cells[0]["source"] == "%%agent\nWork."
    assert "Interrupted" in text_of(cells[0])


@pytest.mark.slow
def test_a_second_tab_is_left_alone_and_a_renamed_notebook_is_still_known(open_notebook, jupyter, browser, server):
    tab = open_notebook("%%agent\nOne.")
    tab.js("await panel.context.rename('renamed.ipynb')")
    second = Tab(browser, jupyter, tab.folder / "renamed.ipynb")
    server.script(calls("insert_cell", source="1"), calls("write_file", path="renamed.ipynb", content="{}"), says("A."))
    tab.run("c0")
    assert (len(tab.cells()), len(second.cells())) == (3, 1)
    assert "open notebook" in results(server)[-1].text


@pytest.mark.slow
def test_a_failed_repr_in_the_agents_cell_does_not_fail_the_prompt(open_notebook, server):
    tab = open_notebook("%%agent\nGo.", "print('reached')")
    server.script(calls("insert_cell", source="class Odd:\n    def __repr__(self): return 1 / 0\nOdd()"), says("Done."))
    tab.command("notebook:run-all-cells")
    assert text_of(tab.cell("c1")) == "reached\n"


@pytest.mark.slow
def test_a_notebook_that_is_open_in_another_tab_is_changed_there(open_notebook, jupyter, browser, server):
    tab = open_notebook("%%agent\nOne.", "%%agent\nTwo.", "%agent /undo", app="notebook")
    write_notebook(tab.folder / "other.ipynb", ["x = 1"])
    other = Tab(browser, jupyter, tab.folder / "other.ipynb", "notebook")
    other.set_source("c0", "unsaved = 1")
    server.script(calls("insert_cell", path="other.ipynb", source="y = 2"))
    server.script(calls("write_file", path="other.ipynb", content="{}"), says("Done."))
    tab.run("c0")
    assert other.sources() == ["unsaved = 1", "y = 2"]
    assert "open notebook" in results(server)[-1].text
    tab.run("c2")
    assert other.sources() == ["unsaved = 1"]
    other.page.close()
    server.script(calls("insert_cell", path="other.ipynb", source="z = 3"), says("Done."))
    tab.run("c1")
    assert [cell.source for cell in nbformat.read(other.file, 4).cells] == ["x = 1", "z = 3"]


@pytest.mark.slow
def test_load_fills_the_agents_cell_under_a_prompt_with_a_comment(open_notebook, server):
    tab = open_notebook("# Step 2\n%%agent\nGo.")
    (tab.folder / "clean.py").write_text("cleaned = True\n")
    server.script(calls("insert_cell", source="%load clean.py"), says("Done."))
    tab.run("c0", "c0")
    prompt, *rest = tab.sources()
    assert re.fullmatch(r"# Step 2\n%%agent --answered \w+\nGo.", prompt)
    assert rest == ["# %load clean.py\ncleaned = True\n", "Done."]


@pytest.mark.slow
def test_large_outputs_are_read_and_another_open_notebook_is_changed_through_the_page(open_notebook, server):
    big = "display({'text/plain': 'big 🐧', 'application/x-test': 'é' * 5_500_000}, raw=True)"
    tab = open_notebook(big, "%%agent\nGo.")
    write_notebook(tab.folder / "other.ipynb", ["x = 1"])
    on_disk = (tab.folder / "other.ipynb").read_bytes()
    tab.js(
        """window.other = await jupyterapp.commands.execute("docmanager:open", {
            path: panel.context.path.replace("analysis", "other"), kernelPreference: { canStart: false } });
        await other.context.ready;"""
    )
    tab.page.get_by_role("tab", name="analysis.ipynb").click()
    tab.until(lambda: len(tab.cells()) == 2)
    server.script(calls("read_notebook", cell_ids=["c0"]), calls("read_file", path="other.ipynb"))
    server.script(calls("edit_cell", path="other.ipynb", cell_id="c0", source="x = 2"), says("Done."))
    tab.run("c0", "c1")
    assert "big 🐧" in results(server)[0].text
    assert tab.js("return other.model.sharedModel.cells[0].getSource()") == "x = 2"
    assert (tab.folder / "other.ipynb").read_bytes() == on_disk


@pytest.mark.slow
def test_a_page_without_the_extension_says_so_and_gets_the_working_code_as_a_cell(open_notebook, server):
    tab = open_notebook("%%agent\nGo.", "%agent /doctor", app="notebook")
    assert "is live" in text_of(tab.run("c1"))
    tab.page.route("**/ipy-agent/**", lambda route: route.abort())
    tab.reload()
    assert "ipy-agent setup" in text_of(tab.run("c1"))
    server.script(calls("insert_cell", source="print(6 * 7)"), says("Done."))
    assert "42" in text_of(tab.run("c0"))
    assert tab.sources() == ["%%agent\nGo.", "print(6 * 7)", "%agent /doctor"]
