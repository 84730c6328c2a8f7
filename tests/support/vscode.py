"""Real VS Code, as code-server in Chromium, with our extension and a stand-in for Microsoft's Jupyter extension."""

import itertools
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil

from ipy_agent.ui.vscode.install import pack
from tests.support.environments import CHECKOUT
from tests.support.lab import PATIENCE, until

_SETTINGS = {
    "telemetry.telemetryLevel": "off",
    "update.mode": "none",
    "extensions.autoCheckUpdates": False,
    "extensions.ignoreRecommendations": True,
    "workbench.enableExperiments": False,
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": True,
    "git.enabled": False,
    "files.autoSave": "off",
}


class CodeServer:
    """Runs the code-server of the conda environment `prefix`, with `home` as its home. Kernels get `variables`."""

    def __init__(self, prefix, home, variables):
        self.home = home
        env = variables | {
            "HOME": str(home),
            "PATH": f"{prefix / 'bin'}{os.pathsep}{os.defpath}",
            "PYTHONPATH": str(CHECKOUT),
            "STAND_IN_PYTHON": sys.executable,
            "EXTENSIONS_GALLERY": "{}",
        }
        (settings := home / ".local/share/code-server/User/settings.json").parent.mkdir(parents=True)
        settings.write_text(json.dumps(_SETTINGS))
        setup = [sys.executable, "-m", "ipy_agent", "setup", "--vscode"]
        self.setup_report = subprocess.run(setup, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
        pack(Path(__file__).with_name("vscode_stand_in"), home / "stand-in.vsix", {})
        subprocess.run(["code-server", "--install-extension", home / "stand-in.vsix", "--force"], env=env, check=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        options = ["--auth=none", f"--bind-addr=127.0.0.1:{self.port}", "--disable-workspace-trust"]
        options += ["--disable-telemetry", "--disable-update-check", "--disable-proxy"]
        with (home / "server.log").open("w") as log:
            self._process = psutil.Popen(
                ["code-server", *options], env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in [*self._process.children(recursive=True), self._process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()

    def is_up(self):
        assert self._process.poll() is None, (self.home / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Window:
    """One VS Code window on a new folder."""

    def __init__(self, browser, server, name):
        self.folder, self._orders = server.home / name, server.home / f"{name}.orders"
        self.folder.mkdir()
        self._orders.mkdir()
        self._numbers = itertools.count()
        until(server.is_up, "code-server")
        self.page = browser.new_page()
        self.page.set_default_timeout(PATIENCE * 1000)
        self.page.goto(f"http://127.0.0.1:{server.port}/?folder={self.folder}")

    def until(self, condition, what="the condition"):
        return until(condition, what, lambda seconds: self.page.wait_for_timeout(seconds * 1000))

    def order(self, action, file, **details):
        """Have the stand-in extension begin an action. Returns a function that waits for its result."""
        name = self._orders / str(next(self._numbers))
        name.write_text(json.dumps({"action": action, "file": str(file), **details}))
        name.rename(name.with_suffix(".order"))

        def result():
            self.until(name.with_suffix(".done").exists, f"{action} {details}")
            outcome = json.loads(name.with_suffix(".done").read_text())
            assert "error" not in outcome, outcome["error"]
            return outcome.get("value")

        return result

    def new_notebook(self, name, *sources, has_ids=True):
        """Open a notebook of code cells. Their ids are c0, c1 and so on, or it is of format 4.4, which has none."""
        cells = [{**nbformat.v4.new_code_cell(source), "id": f"c{n}"} for n, source in enumerate(sources)]
        cells = [{key: value for key, value in cell.items() if has_ids or key != "id"} for cell in cells]
        metadata = {"language_info": {"name": "python"}}  # Without it, VS Code saves no execution counts.
        notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5 if has_ids else 4}
        (self.folder / name).write_text(json.dumps(notebook))
        return Notebook(self, self.folder / name)

    def card(self):
        """The open question's card, in its tab."""

        def find():
            for frame in self.page.frames:
                with suppress(Exception):  # A frame may go away while it is searched.
                    if frame.locator(".ipa-question").count():
                        return frame.locator(".ipa-question")
            return None

        return self.until(find, "the question's card")


class Notebook:
    def __init__(self, window, file):
        self.window, self.file = window, file
        self.do("open")

    def begin(self, action, **details):
        return self.window.order(action, self.file, **details)

    def do(self, action, **details):
        return self.begin(action, **details)()

    def enter(self, text):
        """Type a new last cell, and start it. Returns a function that waits for its end."""
        self.do("type", text=text)
        return self.begin("run", start=len(self.do("look")) - 1)

    def saved(self):
        """Save once the running cells have ended, and return the file's cells."""
        self.do("save")
        notebook = nbformat.reads(self.file.read_text(), nbformat.NO_CONVERT)
        nbformat.validate(json.loads(self.file.read_text()))
        assert all(("id" in cell) == (notebook.nbformat_minor >= 5) for cell in notebook.cells)
        return notebook.cells
