"""Notebooks that are open in VS Code with our extension, read and changed in the editor, unsaved edits included.

The requests go over `vscode_link.py`, and `ui/vscode/extension/cells.js` carries them out.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ipy_agent.core import interrupts
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import TICK
from ipy_agent.kernel import compat
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.execute import Execution, run_cell
from ipy_agent.kernel.output_area import OutputArea
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook.base import CellState, FrontendInfo, NotebookUnreachable, add_change
from ipy_agent.notebook.live import LiveNotebook, put_arguments
from ipy_agent.notebook.page_link import Json
from ipy_agent.notebook.vscode_link import Window, WindowLost, windows

GIVE_UP_SECONDS = 60.0
GLANCE_SECONDS = 5.0  # for a window that may not be ours, or that has already failed to answer
_REFRESH_SECONDS = (1.0, 10.0)  # first and longest; each refresh of a running cell is a step in the editor's own undo
_NO_ANSWER = (
    "Not confirmed: the VS Code window with the notebook has closed or does not answer. "
    "End the turn, and give the code that is left to add or run in your answer."
)


def find_cell(uri: str, source: str) -> FrontendInfo | None:
    """Where the running cell is, if a window with our extension has it. `uri` is what VS Code sent as its id."""
    if not (uri and (found := _find({"cell": uri, "source": source}, interrupts.deliver))):
        return None
    window, place = found
    return FrontendInfo("live VS Code", window.id, place["id"], source, place["notebook"])


def _find(what: Json, tick: Callable[[], None]) -> tuple[Window, Json] | None:
    """Several windows may show one file. The one that started this kernel wins, and then the last to have the focus."""
    import psutil

    candidates, found = windows(), []
    ancestors = {process.pid for process in psutil.Process().parents()} if candidates else set()
    for window in sorted(candidates, key=lambda window: window.pid not in ancestors):
        is_parent = window.pid in ancestors
        with suppress(WindowLost, ToolError):
            place = window.request("find", what, tick, GIVE_UP_SECONDS if is_parent else GLANCE_SECONDS)
            if place and is_parent:
                return window, place
            if place and place["matches"]:
                found.append((window, place))
    return max(found, key=lambda each: each[1]["focused"], default=None)


class WindowRequests:
    """One turn's requests to its window. They follow the notebook if the window is reloaded."""

    def __init__(self, info: FrontendInfo, tick: Callable[[], None]) -> None:
        self._info, self._tick = info, tick
        self._window_id, self._has_failed = info.client, False

    def request(self, operation: str, **arguments: Any) -> Any:
        return self.send(operation, arguments, self._tick)

    def send(self, operation: str, arguments: Json, tick: Callable[[], None], *, waits_for_user: bool = False) -> Any:
        patience = GLANCE_SECONDS if self._has_failed else GIVE_UP_SECONDS
        # Replacing the running cell would make VS Code drop its request.
        arguments = {"notebook": self._info.notebook, "running": self._info.cell_id, **arguments}
        try:
            reply = self._window(tick).request(operation, arguments, tick, math.inf if waits_for_user else patience)
        except WindowLost:
            self._has_failed = True
            raise NotebookUnreachable(_NO_ANSWER) from None
        self._has_failed = False
        return reply

    def put(self, state: CellState, expected: str | None, *, show: bool = False, may_run: bool = True) -> CellState:
        before = self.request("put", **put_arguments(state, expected), show=show, may_run=may_run)
        return replace(state, cell=before["cell"], above=before["above"])

    def _window(self, tick: Callable[[], None]) -> Window:
        if window := next((window for window in windows() if window.id == self._window_id), None):
            return window
        if not (found := _find({"notebook": self._info.notebook, "id": self._info.cell_id}, tick)):
            raise WindowLost
        self._window_id = found[0].id
        return found[0]


class VSCodeNotebook(LiveNotebook):
    """The kernel's own notebook. Making one greets the window, and raises ToolError if that fails."""

    def __init__(self, shell: Shell, info: FrontendInfo, tick: Callable[[], None]) -> None:
        self._shell, self._window = shell, WindowRequests(info, tick)
        super().__init__(self._window, info)
        cell_history.cell_ids |= self._greet()["ids"]

    def run(self, cell_id: str, source: str) -> Execution:
        """Only the extension that owns the kernel may run a cell, so we collect the outputs and put them there."""
        area = OutputArea()

        def put(count: int | None, tick: Callable[[], None], **details: Any) -> Json:
            cell = {"source": source, "outputs": area.outputs(), "execution_count": count}
            arguments = put_arguments(CellState("", cell_id, cell), source) | {"is_run": True, **details}
            before: Json = self._window.send("put", arguments, tick)
            return before

        before = put(None, interrupts.deliver, show=True)
        add_change(self.changes, CellState("", cell_id, before["cell"], before["above"]), source)
        with (
            _refreshing(area, lambda: put(None, lambda: None)),
            compat.detouring_output(self._shell, area.take, self._read_line),
        ):
            execution = run_cell(self._shell, source, cell_id)
        try:
            put(execution.count, interrupts.deliver, show=True)
        except ToolError as error:
            area.show_here(self._shell)
            return replace(execution, caveat=f"The cell ran, but its outputs could not be put in it. {error}")
        return execution

    def _read_line(self, prompt: str, password: bool) -> str:
        try:
            arguments = {"prompt": prompt, "password": password}
            return str(self._window.send("input", arguments, interrupts.deliver, waits_for_user=True))
        except ToolError:
            raise EOFError("The VS Code window with the notebook has closed.") from None

    def _find_files(self, hello: Json) -> None:
        """The extension runs beside the kernel, so their paths agree. A notebook that was never saved has no file."""
        self.own_files = {Path(os.path.realpath(hello["path"]))} if hello["is_saved"] else set()
        self.other_files = {Path(os.path.realpath(path)): path for path in hello["others"]}


@contextmanager
def _refreshing(area: OutputArea, refresh: Callable[[], object]) -> Iterator[None]:
    """Call `refresh` on a thread while the outputs grow, so that a long cell shows its progress."""
    ended = threading.Event()

    def watch() -> None:
        (pause, longest), shown = _REFRESH_SECONDS, 0
        with suppress(ToolError):
            while not ended.wait(pause):
                if area.version != shown:
                    shown, pause = area.version, min(pause * 1.3, longest)
                    refresh()

    thread = threading.Thread(target=watch, name="ipy_agent outputs", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        while thread.is_alive():  # A late refresh must not overwrite the final outputs.
            thread.join(TICK)
            interrupts.deliver()
