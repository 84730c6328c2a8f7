"""A notebook that is open in JupyterLab or Notebook 7, unsaved edits included."""

import json
import secrets
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import TICK, Host
from ipy_agent.kernel import compat
from ipy_agent.kernel.execute import Execution, run_cell
from ipy_agent.kernel.outputs import for_notebook
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook import run_all
from ipy_agent.notebook.base import AGENTS_MARK, OUR_KEY, TOP, Cell, Slot


class Page:
    """One turn's link to the browser tab that has the notebook open."""

    def __init__(self, shell: Shell, frontend: Host, client: str) -> None:
        self._shell, self._frontend = shell, frontend
        self._client = client
        self._turn = secrets.token_hex(4)
        self.lost = False
        self.address: Any = None  # where input() prompts reach this page
        self._changes: list[dict[str, Any]] = []  # the arguments of each `put`, to repeat in a reloaded page

    def ask(self, operation: str, **arguments: Any) -> Any:
        """Raises ToolError if the page refuses, and PageLost if it does not confirm."""
        return self._frontend.on_main(lambda: self._ask(operation, arguments))

    def remember(self, cell_id: str, expected: str | None, cell: dict[str, Any], above: Sequence[str] = ()) -> None:
        """Something that the page holds already, and that a reload would lose unless it was saved."""
        self._changes.append({"path": "", "id": cell_id, "expected": expected, "cell": cell, "above": list(above)})

    def _ask(self, operation: str, arguments: dict[str, Any]) -> Any:
        if self.lost:
            self._find_again()
        try:
            value = self._exchange(self._client, operation, arguments, ANSWER_SECONDS)
        except PageLost:
            self.lost, slow_client = True, self._client
            self._find_again()
            if self._client == slow_client and operation not in ("hello", "read"):  # It may have acted after all.
                raise
            value = self._exchange(self._client, operation, arguments, ANSWER_SECONDS)
        if operation == "put":
            self._changes.append(arguments)
        return value

    def _find_again(self) -> None:
        """After a reload the page has another id, and may still be starting."""
        deadline = time.monotonic() + SEARCH_SECONDS
        while True:
            try:
                client = self._exchange("", "hello", {}, 1)["client"]
                break
            except ToolError:
                if time.monotonic() > deadline:
                    raise _lost() from None
                self._listen(0.3, lambda _: False)
        self._listen(0.3, lambda _: False)  # A further answer must not be taken for the user's input.
        if client != self._client:
            self._put_back(client)
        self._client, self.lost = client, False

    def _put_back(self, client: str) -> None:
        """A reloaded page has the notebook as last saved. It refuses each change that no longer fits."""
        for change in self._changes:
            try:
                self._exchange(client, "put", change | {"again": True}, ANSWER_SECONDS)
            except PageLost:
                raise
            except ToolError:
                continue

    def _exchange(self, client: str, operation: str, arguments: dict[str, Any], patience: float) -> Any:
        request_id = secrets.token_hex(6)
        request = {"id": request_id, "turn": self._turn, "client": client, "operation": operation}
        compat.tell_pages(self._shell, CHANNEL, request | {"arguments": arguments})
        prefix, pieces = f"{CHANNEL}:{request_id}:", list[str]()
        last = "0"
        while last == "0":
            if (text := self._listen(patience, lambda text: text.startswith(prefix))) is None:
                raise _lost()
            last, _, piece = text.removeprefix(prefix).partition(":")
            pieces.append(piece)
            if len(pieces) * len(pieces[0]) > MAX_REPLY:
                raise ToolError("The notebook's outputs are too large to read. Ask the user to clear some.")
        reply = json.loads("".join(pieces))
        if "error" in reply:
            raise ToolError(reply["error"])
        return reply["value"]

    def _listen(self, seconds: float, wanted: Callable[[str], bool]) -> str | None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if not (received := compat.receive_input(self._shell, TICK)):
                self._frontend.tick()
            elif wanted(received[1]):
                self.address = received[0]
                return received[1]
        return None


OnChange = Callable[[Slot, str | None], None]  # takes the slot as it was, and the cell's source now
_UNSEEN = "The page was closed or reloaded while this ran, so the notebook may lack some of its output."


class LiveNotebook:
    """`path` is "" for the kernel's own notebook, and otherwise the page's name for another."""

    in_place = False

    def __init__(
        self, shell: Shell, page: Page, name: str, on_change: OnChange, path: str = "", file: Path | None = None
    ) -> None:
        self.name = name
        self.files = (file,) if file else ()
        self.prompt_id = ""
        self.trail: list[str] = []  # New cells go after the last of these that still exists.
        self._shell, self._page, self._path, self._on_change = shell, page, path, on_change

    def cells(self, outputs: Collection[str] | bool = ()) -> list[Cell]:
        wanted = outputs if outputs is True else list(outputs or ())
        return [
            replace(Cell.from_json(cell), queued=not self._path and run_all.any_will_run(cell.get("queued", ())))
            for cell in self._page.ask("read", path=self._path, outputs=wanted)
        ]

    def insert(self, source: str, cell_type: str, after: str | None, answer: str = "") -> str:
        cell_id = secrets.token_hex(4)
        origin = {
            name: value for name, value in {"id": cell_id, "prompt": self.prompt_id, "answer": answer}.items() if value
        }
        metadata: dict[str, Any] = {OUR_KEY: AGENTS_MARK | origin} | ({"trusted": True} if cell_type == "code" else {})
        above = [] if after == TOP else [after] if after else self.trail[:-21:-1] or ["the end"]
        cell = {"cell_type": cell_type, "source": source, "metadata": metadata}
        self._change(cell_id, None, cell, above, is_marker=bool(answer))
        if after is None or self.trail[-1:] == [after]:
            self.trail.append(cell_id)
        return cell_id

    def edit(self, cell: Cell, source: str) -> str:
        # If it was not known to be queued, nobody has approved running the new source.
        self._change(cell.id, cell.source, {"source": source}, may_run=cell.queued)
        return cell.id

    def mark(self, cell_id: str, before: str, after: str) -> None:
        """Add the answered marker, which undo takes off again."""
        self._on_change(put(self._page, Slot(self._path, cell_id, {"source": after}, is_marker=True), before), after)

    def rewrite(self, cell_id: str, before: str, after: str) -> None:
        """A change of our own to a prompt or a command, which undo leaves alone."""
        put(self._page, Slot(self._path, cell_id, {"source": after}), before)

    def delete(self, cell: Cell) -> None:
        self._change(cell.id, cell.source, None)

    def drop_answer(self, cell: Cell) -> None:
        self._change(cell.id, cell.source, None, is_marker=True)

    def require_changeable(self, cell: Cell) -> None:
        """The page decides, at the moment of the change."""

    def run(self, cell_id: str, source: str) -> Execution:
        begun = self._page.ask("begin", id=cell_id, expected=source)
        self._on_change(Slot(self._path, cell_id, begun["cell"], begun["above"]), source)
        run_all.supersede(begun["queued"], "")
        execution, shown = None, False
        try:
            with compat.answering(self._shell, begun["header"], self._page.address):
                execution = run_cell(self._shell, source, cell_id)
            outputs = for_notebook(execution.outputs)
            self._page.remember(
                cell_id, source, {"source": source, "outputs": outputs, "execution_count": execution.count}
            )
        finally:
            with suppress(ToolError):
                shown = self._page.ask("end", id=cell_id, count=execution and execution.count)
        return execution if shown else replace(execution, caveat=_UNSEEN)

    def _change(
        self,
        cell_id: str,
        expected: str | None,
        cell: dict[str, Any] | None,
        above: Sequence[str] = (),
        may_run: bool = False,
        is_marker: bool = False,
    ) -> None:
        before = put(
            self._page, Slot(self._path, cell_id, cell, above, is_marker), expected, show=True, may_run=may_run
        )
        self._on_change(before, cell["source"] if cell else None)


def put(page: Page, slot: Slot, expected: str | None, *, show: bool = False, may_run: bool = True) -> Slot:
    """Make the notebook hold `slot`, if that cell's source is `expected` (None: absent). Returns what it held."""
    before = page.ask(
        "put", path=slot.notebook, id=slot.id, expected=expected, cell=slot.cell, above=list(slot.above), show=show
    )
    if not slot.notebook:
        run_all.supersede(before["queued"], slot.cell["source"] if slot.cell and may_run else "")
    return Slot(slot.notebook, slot.id, before["cell"], before["above"], slot.is_marker)


# The kernel's end of the bridge to the page (ui/labextension/static/bridge.js).

PROTOCOL = 1
CHANNEL = "ipy_agent"
ANSWER_SECONDS = 10
SEARCH_SECONDS = 8
MAX_REPLY = 500_000_000


class PageLost(ToolError):
    """The page did not answer."""


def _lost() -> PageLost:
    return PageLost(
        "Not confirmed: the page with the notebook does not answer, so its tab may be closed or reloading. "
        "Try once more; if that fails too, the notebook must be opened again."
    )
