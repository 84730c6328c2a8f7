import pytest

from tests.support.lab import Jupyter, Tab, browser_profile, write_notebook


@pytest.fixture(scope="package")
def jupyter(tmp_path_factory):
    with Jupyter(tmp_path_factory.mktemp("jupyter")) as running:
        yield running


@pytest.fixture(scope="package")
def browser():
    """One profile for all tabs, so that JupyterLab's files are fetched and compiled once."""
    with browser_profile(1280, 800) as profile:
        yield profile


@pytest.fixture
def open_notebook(jupyter, browser, server):
    """Opens a notebook with the given cells (ids c0, c1, …), in a fresh kernel that talks to `server`."""

    tabs = []

    def open_it(*sources, app="lab", mode="auto", load=True):
        file = jupyter.new_folder() / "analysis.ipynb"
        write_notebook(file, sources)
        tabs.append(tab := Tab(browser, jupyter, file, app))
        tab.use_model(server, mode, load)
        return tab

    yield open_it
    for page in browser.pages:
        page.close()
    jupyter.end_kernels()
    assert not [error for tab in tabs for error in tab.errors]
