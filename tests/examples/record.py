"""Make the worked examples and the README's screenshots in real JupyterLab: `python -m tests.examples.record`."""

import tempfile
from pathlib import Path

import nbformat

from tests.examples.examples import EXAMPLES
from tests.support.chat import Chat
from tests.support.lab import Jupyter, Tab, browser_profile, write_notebook
from tests.support.model_server import ModelServer, calls

ROOT = Path(__file__).parents[2]
IMAGES = ROOT / "docs" / "images"


def use_script(tab, server, mode):
    """Serve the script as a `compatible:` model, so that the footers name no real model and no price."""
    variables = {"MODEL": "compatible:scripted-replies", "COMPATIBLE_URL": f"{server.url}/v1", "MODE": mode}
    tab.quietly("".join(f"%env IPY_AGENT_{name}={value}\n" for name, value in variables.items()))


def screenshot_panel(jupyter, browser):
    _, start, prompt = EXAMPLES["penguins"]["cells"]
    file = jupyter.new_folder() / "penguins.ipynb"
    write_notebook(file, [start])
    tab = Tab(browser, jupyter, file)
    tab.page.set_viewport_size({"width": 1280, "height": 1000})
    with ModelServer() as server:
        dropping = calls("insert_cell", source="penguins = measured")
        server.script(*EXAMPLES["penguins"]["replies"][1:], dropping)
        use_script(tab, server, "ask")
        tab.command("application:toggle-left-area")
        tab.run("c0")
        chat = Chat(tab, server).open()
        chat.say(prompt.removeprefix("%%agent\n"))
        for cell in ("Correlation, pooled", "fig, ax"):
            chat.sees(cell)
            chat.button("Approve").click()
        chat.rests("no bill measurements")
        chat.say("Drop those two for good")
        chat.button("Approve").wait_for()
        tab.js("await panel.content.scrollToItem(0)")
        tab.page.wait_for_timeout(2000)
        tab.page.screenshot(path=IMAGES / "panel.png")


def record_notebook(name, example, jupyter, browser):
    introduction, *sources = example["cells"]
    file = jupyter.root / f"{name}.ipynb"
    write_notebook(file, sources)
    tab = Tab(browser, jupyter, file)
    with ModelServer() as server:
        server.script(*example["replies"])
        use_script(tab, server, "auto")
        tab.run(*(f"c{number}" for number in range(len(sources))))
    notebook = tab.save()
    notebook.cells.insert(0, nbformat.v4.new_markdown_cell(introduction, id="about"))
    nbformat.write(notebook, ROOT / "notebooks" / f"{name}.ipynb")
    return tab


def main():
    with tempfile.TemporaryDirectory() as home, Jupyter(home) as jupyter, browser_profile(1000, 1000) as browser:
        tabs = {name: record_notebook(name, example, jupyter, browser) for name, example in EXAMPLES.items()}
        tab = tabs["penguins"]
        tab.command("application:toggle-left-area")
        tab.js("await panel.content.scrollToItem(0)")
        tab.page.wait_for_timeout(2000)
        tab.page.locator(".jp-NotebookPanel").screenshot(path=IMAGES / "notebook.png")
        screenshot_panel(jupyter, browser)


if __name__ == "__main__":
    main()
