"""Notebooks that are open in JupyterLab or Notebook 7, read and changed in the page, unsaved edits included.

The page's side is in `ui/labextension/static/`: `bridge.js` takes the requests, and `cells.js` carries them out.
"""

import json
import os
import secrets
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import TICK, Host
from ipy_agent.kernel import compat
from ipy_agent.kernel.execute import Execution, run_cell
from ipy_agent.kernel.outputs import for_notebook
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook import run_all
from ipy_agent.notebook.base import (
    AGENTS_MARK,
    OUR_KEY,
    TOP,
    Cell,
    CellChange,
    CellState,
    FrontendInfo,
    KernelNotebook,
    Notebook,
    NotebookUnreachable,
    add_change,
)
from ipy_agent.notebook.detached import ClosedNotebook

PROTOCOL = 1
CHANNEL = "ipy_agent"
ANSWER_SECONDS = 10
RECONNECT_SECONDS = 8
MAX_REPLY = 500_000_000  # characters
_MAX_ANCHORS = 20
_AT_THE_END = ["no such cell"]  # The page puts a cell last if none of the cells that it should follow exists.
_NO_ANSWER = (
    "Not confirmed: the page with the notebook does not answer, so its tab may be closed or reloading. "
    "Try once more; if that fails too, the notebook must be opened again."
)
_OUTPUT_MAY_BE_LOST = "The page was closed or reloaded while this ran, so the notebook may lack some of its output."


class Page:
    """One turn's link to the browser tab. After a reload it finds the new page, and repeats the turn's changes there.

    Replies come over the stdin channel, which is the only one that a kernel reads while a cell runs.
    """

    def __init__(self, shell: Shell, frontend: Host, client: str) -> None:
        self.address: Any = None  # where input() prompts reach this page
        self._shell, self._frontend, self._client = shell, frontend, client
        self._turn = secrets.token_hex(4)
        self._lost = False
        self._to_repeat: list[dict[str, Any]] = []  # the arguments of each "put", for a reloaded page

    def request(self, operation: str, **arguments: Any) -> Any:
        """Raises ToolError if the page refuses, and NotebookUnreachable if it does not answer."""
        return self._frontend.on_main(lambda: self._request(operation, arguments))

    def put(self, state: CellState, expected: str | None, *, show: bool = False, may_run: bool = True) -> CellState:
        """Give a cell this state, if its source is `expected` (None: absent). Returns the state that it had.

        If Run All has queued the cell, its new source runs only with `may_run`.
        """
        where = {"path": state.notebook, "id": state.id, "above": list(state.above)}
        before = self.request("put", **where, expected=expected, cell=state.cell, show=show)
        if not state.notebook:
            run_all.supersede(before["queued"], (state.source or "") if may_run else "")
        return replace(state, cell=before["cell"], above=before["above"])

    def repeat_after_reload(
        self, cell_id: str, expected: str | None, cell: dict[str, Any], above: Sequence[str] = ()
    ) -> None:
        """Note something that the page already holds, and that a reload would lose unless it was saved."""
        self._to_repeat.append({"path": "", "id": cell_id, "expected": expected, "cell": cell, "above": list(above)})

    def _request(self, operation: str, arguments: dict[str, Any]) -> Any:
        if self._lost:
            self._reconnect()
        try:
            value = self._exchange(self._client, operation, arguments, ANSWER_SECONDS)
        except NotebookUnreachable:
            self._lost, silent_client = True, self._client
            self._reconnect()
            if self._client == silent_client and operation not in ("hello", "read"):
                raise  # The page was only slow, and may have made the change, which must not happen twice.
            value = self._exchange(self._client, operation, arguments, ANSWER_SECONDS)
        if operation == "put":
            self._to_repeat.append(arguments)
        return value

    def _reconnect(self) -> None:
        """After a reload the page has another id, and may still be starting."""
        deadline = time.monotonic() + RECONNECT_SECONDS
        while True:
            try:
                client = self._exchange("", "hello", {}, 1)["client"]
                break
            except ToolError:
                if time.monotonic() > deadline:
                    raise NotebookUnreachable(_NO_ANSWER) from None
                self._listen(0.3, lambda _: False)
        self._listen(0.3, lambda _: False)  # A second page's answer must not be taken for the user's input.
        if client != self._client:
            self._repeat_changes(client)
        self._client, self._lost = client, False

    def _repeat_changes(self, client: str) -> None:
        """A reloaded page has the notebook as last saved. It refuses each change that no longer fits."""
        for change in self._to_repeat:
            try:
                self._exchange(client, "put", change | {"again": True}, ANSWER_SECONDS)
            except NotebookUnreachable:
                raise
            except ToolError:
                continue

    def _exchange(self, client: str, operation: str, arguments: dict[str, Any], seconds: float) -> Any:
        """Send one request. Its reply comes in pieces, each `CHANNEL:request id:1 if last, else 0:text`."""
        request_id = secrets.token_hex(6)
        request = {"id": request_id, "turn": self._turn, "client": client, "operation": operation}
        compat.tell_pages(self._shell, CHANNEL, request | {"arguments": arguments})
        prefix, pieces = f"{CHANNEL}:{request_id}:", list[str]()
        is_last = "0"
        while is_last == "0":
            if (text := self._listen(seconds, lambda text: text.startswith(prefix))) is None:
                raise NotebookUnreachable(_NO_ANSWER)
            is_last, _, piece = text.removeprefix(prefix).partition(":")
            pieces.append(piece)
            if len(pieces) * len(pieces[0]) > MAX_REPLY:
                raise ToolError("The notebook's outputs are too large to read. Ask the user to clear some.")
        reply = json.loads("".join(pieces))
        if "error" in reply:
            raise ToolError(reply["error"])
        return reply["value"]

    def _listen(self, seconds: float, is_wanted: Callable[[str], bool]) -> str | None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if not (received := compat.receive_input(self._shell, TICK)):
                self._frontend.tick()
            elif is_wanted(received[1]):
                self.address = received[0]
                return received[1]
        return None


class OpenNotebook(Notebook):
    """A notebook in one of the page's tabs. `path` is the page's name for it, or "" for the kernel's own."""

    def __init__(self, page: Page, path: str, changes: list[CellChange], prompt_id: str = "") -> None:
        self.name = PurePosixPath(path).name
        self.changes, self.prompt_id = changes, prompt_id
        self._page, self._path = page, path
        self._anchors: list[str] = []  # A new cell goes below the last of these that still exists.

    def cells(self, outputs: Collection[str] | bool = ()) -> list[Cell]:
        wanted = outputs if outputs is True else list(outputs or ())
        return [
            replace(Cell.from_json(cell), queued=not self._path and run_all.any_will_run(cell.get("queued", ())))
            for cell in self._page.request("read", path=self._path, outputs=wanted)
        ]

    def insert(self, source: str, cell_type: str, after: str | None, answer_digest: str = "") -> str:
        cell_id = secrets.token_hex(4)
        origin = {"id": cell_id, "prompt": self.prompt_id, "answer": answer_digest}
        metadata: dict[str, Any] = {OUR_KEY: AGENTS_MARK | {name: value for name, value in origin.items() if value}}
        if cell_type == "code":
            metadata["trusted"] = True
        if after:
            above = [] if after == TOP else [after]
        else:
            above = list(reversed(self._anchors[-_MAX_ANCHORS:])) or _AT_THE_END
        cell = {"cell_type": cell_type, "source": source, "metadata": metadata}
        self._change(CellState(self._path, cell_id, cell, above, is_marker=bool(answer_digest)), None)
        if after is None or self._anchors[-1:] == [after]:
            self._anchors.append(cell_id)
        return cell_id

    def edit(self, cell: Cell, source: str) -> str:
        # Running the new source was approved only if the cell was then known to be queued.
        self._change(CellState(self._path, cell.id, {"source": source}), cell.source, may_run=cell.queued)
        return cell.id

    def delete(self, cell: Cell) -> None:
        self._change(CellState(self._path, cell.id, None), cell.source)

    def _change(self, state: CellState, expected: str | None, *, may_run: bool = False) -> None:
        add_change(self.changes, self._page.put(state, expected, show=True, may_run=may_run), state.source)


class JupyterLabNotebook(OpenNotebook, KernelNotebook):
    """The kernel's own notebook. Making one greets the page, and raises ToolError if that fails."""

    output_under_prompt = False

    def __init__(self, shell: Shell, page: Page, info: FrontendInfo) -> None:
        KernelNotebook.__init__(self, info)
        OpenNotebook.__init__(self, page, "", self.changes, info.cell_id)
        self._shell = shell
        hello = page.request("hello", prompt=info.cell_id)
        self.name = PurePosixPath(hello["path"]).name
        self.anchor = info.cell_id or hello.get("active", "")
        self.continue_after([self.anchor] if self.anchor else [])
        self._find_files(hello)
        if info.cell_id:  # When the notebook was last saved, the prompt's cell may have been missing or still empty.
            prompt = {"cell_type": "code", "source": info.source, "metadata": {"trusted": True}}
            page.repeat_after_reload(info.cell_id, None, prompt, hello.get("above", _AT_THE_END))
            page.repeat_after_reload(info.cell_id, "", prompt)

    def run(self, cell_id: str, source: str) -> Execution:
        """The page sends an empty request for the cell, and we answer in its name, so the outputs land in the cell."""
        begun = self._page.request("begin", id=cell_id, expected=source)
        add_change(self.changes, CellState("", cell_id, begun["cell"], begun["above"]), source)
        run_all.supersede(begun["queued"], "")
        execution, shown = None, False
        try:
            with compat.answering(self._shell, begun["header"], self._page.address):
                execution = run_cell(self._shell, source, cell_id)
            cell = {"source": source, "outputs": for_notebook(execution.outputs), "execution_count": execution.count}
            self._page.repeat_after_reload(cell_id, source, cell)
        finally:
            with suppress(ToolError):
                shown = self._page.request("end", id=cell_id, count=execution and execution.count)
        return execution if shown else replace(execution, caveat=_OUTPUT_MAY_BE_LOST)

    def notebook_at(self, file: Path) -> Notebook:
        self._find_files(self._page.request("hello"))  # The user may have opened or renamed a notebook meanwhile.
        if file in self.own_files:
            return self
        if file not in self.other_files:
            return ClosedNotebook(file)
        other = OpenNotebook(self._page, self.other_files[file], self.changes)
        other.files = (file,)
        return other

    def live_cells(self) -> list[Cell]:
        return self.cells()

    def rewrite(self, cell_id: str, before: str, after: str) -> None:
        self._page.put(CellState("", cell_id, {"source": after}), before)
        if cell_id == self.prompt_id:
            self.prompt_source = after

    def continue_after(self, cell_ids: Sequence[str]) -> None:
        self._anchors += cell_ids

    def insert_answer(self, source: str, digest: str) -> bool:
        self.insert(source, "markdown", None, answer_digest=digest)
        return True

    def mark_answered(self, marked_source: str, old_answers: Sequence[Cell]) -> None:
        for cell in old_answers:
            with suppress(ToolError):
                self._change(CellState("", cell.id, None, is_marker=True), cell.source)
        marked = CellState("", self.prompt_id, {"source": marked_source}, is_marker=True)
        add_change(self.changes, self._page.put(marked, self.prompt_source), marked_source)

    def restore(self, state: CellState, expected: str | None) -> CellState:
        return self._page.put(state, expected)

    def _find_files(self, hello: dict[str, Any]) -> None:
        """The page knows paths from the server's root. The kernel may know that root by another name, or not at all."""
        own, started = PurePosixPath(hello["path"]), Path(self._shell.starting_dir)
        roots = [Path(hello["root"]).expanduser()] if hello["root"] else []
        if started.parts[len(started.parts) - len(own.parent.parts) :] == own.parent.parts:
            roots.append(started.joinpath(*[".."] * len(own.parent.parts)))
        roots = [Path(os.path.realpath(root)) for root in roots if (root / own).exists()][:1]
        self.own_files = {Path(os.path.realpath(root / own)) for root in roots}
        self.other_files = {Path(os.path.realpath(root / path)): path for root in roots for path in hello["others"]}
