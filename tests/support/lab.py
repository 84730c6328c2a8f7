"""A real Jupyter server, and a notebook open in real Chromium."""

import itertools
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat

from tests.support.addresses import refusing_url
from tests.support.kernel import eventually

PATIENCE = 90  # seconds to wait for anything in the browser or the server
TURN = "application/vnd.ipy-agent.turn+json"
_CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}
_CELLS = """() => jupyterapp.shell.currentWidget.content.widgets.map((cell) => ({
    ...cell.model.toJSON(), id: cell.model.id, source: cell.model.sharedModel.getSource(),
    prompt: cell.promptNode?.textContent ?? "",
}))"""


def until(condition, what="the condition", pause=time.sleep):
    """Wait for `condition` to return something true, and return that."""
    found = eventually(condition, PATIENCE, lambda: pause(0.05))
    assert found, f"Gave up waiting for {what}."
    return found


@contextmanager
def browser_profile(width, height):
    """One profile of a new Chromium, with windows of this size."""
    from playwright.sync_api import sync_playwright

    system = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=system, args=_CHROMIUM_FLAGS)
        yield chromium.new_context(viewport={"width": width, "height": height})
        chromium.close()


class Jupyter:
    """Serves JupyterLab and Notebook 7 from `home`/root, with our extension installed as by `ipy-agent setup`."""

    def __init__(self, home, *arguments):
        self.root, self.token = Path(home, "root"), secrets.token_hex(8)
        self.root.mkdir()
        self._numbers = itertools.count(1)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        foreign = ("PYTEST_", "IPY_AGENT_", "ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_API_", "GROQ_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        env["IPY_AGENT_OLLAMA_URL"] = refusing_url()
        folders = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR", "XDG_CONFIG_HOME"]
        env |= {name: str(Path(home, name.lower())) for name in [*folders, "XDG_STATE_HOME"]}
        env["JUPYTER_PREFER_ENV_PATH"] = "0"  # An editable install holds an old copy of the extension.
        for name, settings in _SETTINGS.items():
            file = Path(env["JUPYTER_CONFIG_DIR"], "lab", "user-settings", f"{name}.jupyterlab-settings")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(settings))
        subprocess.run([sys.executable, "-m", "ipy_agent", "setup"], env=env, stdout=subprocess.DEVNULL, check=True)
        options = [
            *(f"--port={port}", "--ip=127.0.0.1", "--no-browser", "--allow-root", f"--ServerApp.root_dir={self.root}"),
            *(f"--IdentityProvider.token={self.token}", "--ServerApp.port_retries=0", "--expose-app-in-browser"),
            *("--JupyterNotebookApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"),
            *("--LabApp.news_url=", "--ServerApp.jpserver_extensions=jupyter_lsp=False"),
        ]
        with Path(home, "server.log").open("w") as log:
            command = [sys.executable, "-m", "jupyterlab", *options, *arguments]
            self._process = subprocess.Popen(
                command, cwd=self.root, env=env, stdout=log, stderr=log, stdin=subprocess.DEVNULL
            )
        until(self._is_up, "the Jupyter server")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait(60)

    def api(self, path, method="GET"):
        request = urllib.request.Request(f"{self.url}/api/{path}", method=method)
        request.add_header("Authorization", f"token {self.token}")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.loads(response.read() or "null")

    def new_folder(self):
        folder = self.root / f"work{next(self._numbers)}"
        folder.mkdir()
        return folder

    def end_kernels(self):
        for session in self.api("sessions"):
            self.api(f"sessions/{session['id']}", "DELETE")

    def _is_up(self):
        assert self._process.poll() is None, "The Jupyter server ended."
        try:
            return self.api("status")
        except OSError:
            return False


def write_notebook(file, sources):
    """Write a notebook of code cells, whose ids are c0, c1 and so on."""
    cells = [nbformat.v4.new_code_cell(source, id=f"c{n}") for n, source in enumerate(sources)]
    spec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": spec}), file)


def text_of(cell):
    """The plain text of a cell's outputs."""
    parts = [
        out.get("text") or out.get("data", {}).get("text/plain") or out.get("traceback") or ""
        for out in cell.get("outputs", [])
    ]
    return "\n".join("".join(part) for part in parts)


class Tab:
    """One browser tab with one notebook. `app` is "lab" or "notebook"."""

    def __init__(self, context, jupyter, file, app="lab"):
        self.file, self.folder = file, file.parent
        self.page = context.new_page()
        self.page.set_default_timeout(PATIENCE * 1000)
        self.page.on("dialog", lambda dialog: dialog.accept())
        self.errors = []  # those that our JavaScript did not catch
        self.page.on("pageerror", lambda error: "ipy-agent" in str(error.stack) and self.errors.append(error.stack))
        self.requested = []  # every URL that the page asks for
        self.page.on("request", lambda request: self.requested.append(request.url))
        path = file.relative_to(jupyter.root).as_posix()
        route = f"lab/workspaces/w{secrets.token_hex(3)}/tree" if app == "lab" else "notebooks"
        self.page.goto(f"{jupyter.url}/{route}/{path}?token={jupyter.token}")
        self.await_kernel()

    def await_kernel(self):
        self.page.wait_for_function(
            """() => window.jupyterapp?.shell.currentWidget?.context?.isReady
                && !document.querySelector("#jupyterlab-splash")
                && jupyterapp.shell.currentWidget.sessionContext?.session?.kernel?.connectionStatus === "connected" """
        )

    def js(self, body, argument=None):
        """Run JavaScript that sees `panel`, `kernel` and `arg`."""
        start = "const panel = jupyterapp.shell.currentWidget, kernel = panel.sessionContext.session?.kernel;"
        return self.page.evaluate(f"async (arg) => {{ {start} {body} }}", argument)

    def until(self, condition, what="the condition"):
        """Like the module's `until`, but Playwright goes on handling the page's events meanwhile."""
        return until(condition, what, lambda seconds: self.page.wait_for_timeout(seconds * 1000))

    def command(self, name):
        self.js("await jupyterapp.commands.execute(arg)", name)

    def cells(self):
        return self.page.evaluate(_CELLS)

    def sources(self):
        return [cell["source"] for cell in self.cells()]

    def cell(self, cell_id):
        return next(cell for cell in self.cells() if cell["id"] == cell_id)

    def set_source(self, cell_id, source):
        self.js("panel.model.sharedModel.cells.find((c) => c.getId() === arg[0]).setSource(arg[1])", [cell_id, source])

    def start(self, cell_id):
        """Start a cell without waiting for it.

        One script selects and runs it, because JupyterLab moves the selection half a second after an input() ends.
        """
        self.js(
            """panel.content.activeCellIndex = panel.content.widgets.findIndex((cell) => cell.model.id === arg);
            if (panel.content.activeCell.model.id !== arg) throw new Error(`There is no cell ${arg} to run.`);
            window.running = jupyterapp.commands.execute("notebook:run-cell");""",
            cell_id,
        )

    def finish(self):
        """Wait for the cell that `start` began."""
        ended = self.js(
            """const gaveUp = new Promise((resolve) => setTimeout(resolve, arg, false));
            return Promise.race([window.running.then(() => true), gaveUp]);""",
            PATIENCE * 1000,
        )
        assert ended, f"Gave up waiting for {[cell['source'] for cell in self.cells() if '*' in cell['prompt']]}."

    def run(self, *cell_ids):
        for cell_id in cell_ids:
            self.start(cell_id)
            self.finish()
        return self.cell(cell_ids[-1])

    def run_all(self):
        self.js("window.running = jupyterapp.commands.execute('notebook:run-all-cells')")
        self.finish()

    def append(self, source):
        cell_id = secrets.token_hex(4)
        cell = {"cell_type": "code", "id": cell_id, "source": source, "metadata": {"trusted": True}}
        self.js("panel.model.sharedModel.addCell(arg)", cell)
        return cell_id

    def quietly(self, code):
        """Run code in the kernel with no cell, and return what it prints."""
        return self.js(
            """let printed = "";
            const future = kernel.requestExecute({ code: arg, silent: true, stop_on_error: false });
            future.onIOPub = ({ content }) => { printed += content.text ?? content.traceback?.join("\\n") ?? ""; };
            await future.done;
            return printed.trim();""",
            code,
        )

    def use_model(self, server, mode="auto", load=True):
        """Point the kernel at a `ModelServer` and load the extension, without adding a cell."""
        variables = server.env() | ({} if mode == "ask" else {"IPY_AGENT_MODE": mode})
        printed = self.quietly(f"__import__('os').environ.update({variables!r})\n{'%load_ext ipy_agent' * load}")
        assert not printed, printed

    @property
    def card(self):
        """The open question."""
        return self.page.get_by_role("group", name="The agent asks")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).locator("visible=true")

    def node(self, cell_id):
        """A cell as it is drawn."""
        self.js(
            """const index = panel.content.widgets.findIndex((cell) => cell.model.id === arg);
            panel.content.widgets[index].node.dataset.cell = arg;
            await panel.content.scrollToItem(index);""",
            cell_id,
        )
        return self.page.locator(f'[data-cell="{cell_id}"]').locator("visible=true")

    def answered(self, cell_id):
        """Wait until a prompt has its marker and its folded log, whichever page ran it."""

        def is_done():
            cell = next((cell for cell in self.cells() if cell["id"] == cell_id), None)
            return (
                cell and "--answered" in cell["source"] and TURN in str(cell["outputs"]) and "*" not in cell["prompt"]
            )

        self.until(is_done, f"the answer to {cell_id}")

    def open_beside(self, name):
        """Open another notebook of the same folder in this page, and bring it to the front."""
        self.js(
            """const path = panel.context.path.replace(/[^/]*$/, arg);
            await jupyterapp.commands.execute("docmanager:open", { path });""",
            name,
        )
        self.until(lambda: self.js("return panel.context.path").endswith(name))
        self.await_kernel()

    def switch_to(self, name):
        self.page.get_by_role("tab", name=name).first.click()
        self.until(lambda: self.js("return panel.context.path").endswith(name))

    def interrupt(self):
        self.js("await kernel.interrupt()")

    def save(self):
        name = self.js("await panel.context.save(); return panel.context.path.split('/').pop()")
        return nbformat.read(self.folder / name, nbformat.NO_CONVERT)

    def reload(self):
        self.page.reload()
        self.await_kernel()
