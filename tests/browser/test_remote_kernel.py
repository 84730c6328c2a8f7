"""The kernel behind a second Jupyter server, in a folder that does not hold the notebook."""

import pytest

from tests.support.lab import Jupyter, Tab, text_of, write_notebook
from tests.support.model_server import calls, says


@pytest.mark.slow
def test_live_cells_work_through_a_gateway(browser, server, tmp_path_factory):
    with Jupyter(tmp_path_factory.mktemp("far")) as far:
        gateway = (f"--GatewayClient.url={far.url}", f"--GatewayClient.auth_token={far.token}")
        with Jupyter(tmp_path_factory.mktemp("near"), *gateway) as near:
            write_notebook(near.root / "analysis.ipynb", ["only_in_the_page = 1", "%%agent\nGo."])
            tab = Tab(browser, near, near.root / "analysis.ipynb")
            tab.use_model(server, "ask")
            look = "import os\nos.getcwd(), os.listdir()"
            server.script(calls("read_notebook"), calls("insert_cell", source=look), says("Done."))
            tab.start("c1")
            tab.page.get_by_role("button", name="Approve").click()
            tab.finish()
            assert "only_in_the_page" in server.requests[-1].results[0].text
            assert tab.sources()[2:] == [look, "Done."]
            assert text_of(tab.cells()[2]) == repr((str(far.root), []))
            tab.page.close()
