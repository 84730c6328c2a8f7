"""A second attempt at a prompt never builds on the first, in a real page."""

import pytest

from tests.support.lab import text_of
from tests.support.model_server import calls, fails, says

pytestmark = pytest.mark.slow

DATA = "import pandas as pd\ndf = pd.DataFrame({'Fare': [1]})"


def times(server, n):
    server.script(calls("insert_cell", source=f"df['Fare'] *= {n}"), says(f"Times {n}."))


def reword(tab, old, new):
    tab.set_source("c1", tab.cell("c1")["source"].replace(old, new))


def click(tab, *buttons):
    for name in buttons:
        button = tab.page.get_by_role("button", name=name)
        button.wait_for()
        asked = button.element_handle()
        button.click()
        asked.wait_for_element_state("hidden")
    tab.finish()


def fare(tab):
    return int(tab.quietly("print(df.Fare[0])"))


def test_after_run_all_an_edited_prompt_stops_or_reruns_the_cells_above(open_notebook, server):
    tab = open_notebook(DATA, "%%agent\nMultiply by 5.", mode="ask")
    times(server, 5)
    tab.run("c0")
    tab.start("c1")
    click(tab, "Approve")
    tab.run_all()
    reword(tab, "by 5", "by 7")
    sources, asked = tab.sources(), len(server.requests)

    tab.start("c1")
    click(tab, "Decline")
    assert "`df` was left as it is" in text_of(tab.cell("c1"))
    assert (tab.sources(), len(server.requests), fare(tab)) == (sources, asked, 5)

    times(server, 7)
    tab.start("c1")
    click(tab, "Approve", "Approve")
    assert (tab.sources()[2:4], fare(tab)) == (["df['Fare'] *= 7", "Times 7."], 7)
    assert "Reran the cell above" in text_of(tab.cell("c1"))


def test_every_way_of_asking_again_starts_from_the_old_data(open_notebook, server):
    tab = open_notebook(DATA, "%%agent\nMultiply by 2.")
    server.script(calls("insert_cell", source="df['Fare'] *= 2"), fails(400, "Bad."))
    tab.run("c0", "c1")
    times(server, 3)
    tab.run("c1")
    assert fare(tab) == 6  # The same prompt carries on.

    reword(tab, "by 2", "by 4")
    server.script(calls("insert_cell", source="df['Fare'] *= 4"), fails(400, "Bad."))
    tab.run("c1")
    reword(tab, "by 4", "by 11")
    times(server, 11)
    tab.run("c1")
    assert fare(tab) == 11

    reword(tab, "by 11", "by 13")  # and not run
    times(server, 13)
    assert "Not restored" not in text_of(tab.run(tab.append("%agent /retry")))
    assert "by 13" in server.requests[-1].raw
    assert (tab.sources()[2:4], fare(tab)) == (["df['Fare'] *= 13", "Times 13."], 13)
    assert "To ask again" in text_of(tab.run("c1"))

    tab.run(tab.append("df['mine'] = 1"))
    times(server, 17)
    tab.start(retry := tab.append("%agent /retry"))
    click(tab, "Approve")
    assert fare(tab) == 17
    assert "Your cell “df['mine'] = 1” had changed df, and was not rerun." in text_of(tab.cell(retry))

    tab.run_all()
    reword(tab, "by 13", "by 19")
    times(server, 19)
    tab.run("c0", "c1")  # The user has rerun the cells above, so nothing is asked.
    assert fare(tab) == 19

    tab.js("await panel.sessionContext.restartKernel()")
    tab.use_model(server)
    tab.run_all()
    reword(tab, "by 19", "by 23")
    server.script(calls("read_notebook"))
    server.script(calls("edit_cell", cell_id=tab.cells()[2]["id"], source="df['Fare'] *= 23"), says("Done."))
    tab.start("c1")
    click(tab, "Approve")
    assert fare(tab) == 23


def test_run_all_of_a_plot_and_an_export_leaves_an_edited_prompt_nothing_to_ask(open_notebook, server):
    tab = open_notebook(DATA, "%%agent\nReport in red.", mode="ask")
    (tab.folder / "old.txt").write_text("from yesterday")
    export = "import time\nfig = df.plot().figure\ntotal = df.sum()\ndf.to_csv('clean.csv')\n"
    export += "for name in ['old.txt', 'new.txt']:\n    with open(name, 'w') as f: f.write(str(time.time()))"
    server.script(calls("insert_cell", source=export), says("Red."), says("Blue."))
    tab.run("c0")
    tab.start("c1")
    click(tab, "Approve")
    tab.run_all()
    reword(tab, "in red", "in blue")
    tab.run("c1")
    assert tab.sources()[2] == "Blue."


def test_a_rerun_that_cannot_give_the_old_data_asks_nothing_again(open_notebook, server):
    tab = open_notebook("import pandas as pd\ndf = pd.read_csv('in.csv')", "%%agent\nMultiply by 5.", mode="ask")
    (tab.folder / "in.csv").write_text("Fare\n1\n")
    server.script(calls("insert_cell", source="df['Fare'] *= 5\ndf.to_csv('in.csv', index=False)"), says("Done."))
    tab.run("c0")
    tab.start("c1")
    click(tab, "Approve")
    tab.run_all()
    reword(tab, "by 5", "by 7")
    assert "The cells above would load that" in text_of(tab.run("c1"))

    tab.set_source("c0", "import pandas as pd")  # Now no cell makes df.
    times(server, 2)
    prompt = tab.append("%%agent\nMultiply by 2.")
    for cell in tab.cells()[2:4]:
        tab.set_source(cell["id"], "pass")
    tab.start(prompt)
    click(tab, "Approve")
    tab.run(tab.append("df['mine'] = 1"))
    tab.start(retry := tab.append("%agent /retry"))
    click(tab, "Approve")
    assert "No cell above makes `df`" in text_of(tab.cell(retry))
    assert len(server.requests) == 4
