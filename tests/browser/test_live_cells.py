"""The agent's cells in a real page."""

import re

import nbformat
import pytest

from tests.support.lab import text_of
from tests.support.model_server import calls, says

PLOT = "import matplotlib.pyplot as plt\nplt.scatter([1, 2, 3], [2, 4, 3]);"


def last_cell_id(request):
    return re.findall(r"cell (\w{8})\b", " ".join(result.text for result in request.results))[-1]


def results(server):
    return [request.results[-1] for request in server.requests if request.results]


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_cells_appear_in_order_with_native_outputs_and_counts(open_notebook, server, app):
    tab = open_notebook("import pandas as pd\ndf = pd.DataFrame({'a': [1, None, 3]})", "%%agent\nGo", "last = 1", app=app)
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
