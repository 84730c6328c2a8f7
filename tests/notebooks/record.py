"""Make the worked examples and the README's screenshot in real JupyterLab: `python -m tests.notebooks.record`."""

import tempfile
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

from tests.notebooks.examples import EXAMPLES
from tests.support.lab import Jupyter, Tab, launch_chromium, write_notebook
from tests.support.model_server import ModelServer

ROOT = Path(__file__).parents[2]


def record(name, example, jupyter, browser):
    introduction, *sources = example["cells"]
    file = jupyter.root / f"{name}.ipynb"
    write_notebook(file, sources)
    tab = Tab(browser, jupyter, file)
    with ModelServer() as server:
        server.script(*example["replies"])
        # The footers then name no real model, and no price.
        variables = {"MODEL": "compatible:scripted-replies", "COMPATIBLE_URL": f"{server.url}/v1", "MODE": "auto"}
        tab.quietly("".join(f"%env IPY_AGENT_{name}={value}\n" for name, value in variables.items()))
        tab.run(*(f"c{number}" for number in range(len(sources))))
    notebook = tab.save()
    notebook.cells.insert(0, nbformat.v4.new_markdown_cell(introduction, id="about"))
    nbformat.write(notebook, ROOT / "notebooks" / f"{name}.ipynb")
    return tab


def main():
    with tempfile.TemporaryDirectory() as home, Jupyter(home) as jupyter, sync_playwright() as playwright:
        browser = launch_chromium(playwright).new_context(viewport={"width": 1000, "height": 1190})
        tabs = {name: record(name, example, jupyter, browser) for name, example in EXAMPLES.items()}
        tab = tabs["penguins"]
        tab.command("application:toggle-left-area")
        tab.js("await panel.content.scrollToItem(0)")
        tab.page.wait_for_timeout(2000)
        tab.page.locator(".jp-NotebookPanel").screenshot(path=ROOT / "docs" / "images" / "notebook.png")


if __name__ == "__main__":
    main()
