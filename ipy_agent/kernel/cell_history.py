"""The cells that the user ran, and their last error, so that "why did that fail?" needs nothing pasted."""

import itertools
import re
import time
import traceback
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any, Protocol

from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import AgentError
from ipy_agent.core.text import clip
from ipy_agent.kernel.outputs import where
from ipy_agent.kernel.shell import Shell

_KEPT = 20
_KEPT_SOURCES = 1000
_MAX_TEXT = 20_000
_OURS = re.compile(rf"{magic_syntax.ABOVE}(%%agent|%agent\b.*\s*\Z|%load_ext ipy_agent\s*\Z)")


@dataclass(frozen=True)
class Ran:
    number: int  # rises with each cell, also where cells have no execution count
    count: int | None
    cell_id: str
    source: str
    error_name: str = ""
    frames: str = ""
    message: str = ""


@dataclass(frozen=True)
class Run:
    began: float  # by `time.monotonic`
    cell_id: str
    source: str
    by_agent: bool
    succeeded: bool


class Listener(Protocol):
    def after_users_cell(self) -> None: ...


class Activity:
    """Keeps text only: holding an exception would keep its frames, and their data, alive."""

    def __init__(self) -> None:
        self.cells: deque[Ran] = deque(maxlen=_KEPT)
        self.last_failure: Ran | None = None
        self._numbers = itertools.count(1)
        self.runs: deque[Run] = deque(maxlen=_KEPT_SOURCES)  # the agent's too
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
        self._began_at = 0.0
        self.agents_turn = False  # While this is set, the cells that run are not the user's.

    def start(self, shell: Shell) -> None:
        shell.events.register("pre_run_cell", self._began)
        shell.events.register("post_run_cell", self._ended)

    def stop(self, shell: Shell) -> None:
        shell.events.unregister("pre_run_cell", self._began)
        shell.events.unregister("post_run_cell", self._ended)

    def users_cells(self, since: float, naming: str = "") -> list[Run]:
        """Those that began after this reading of `time.monotonic`."""
        return [run for run in list(self.runs) if run.began > since and not run.by_agent and naming in run.source]

    def _began(self, _info: object) -> None:
        if not self.agents_turn:
            self._began_at = time.monotonic()

    def _ended(self, result: Any) -> None:
        if result is None or result.info is None:
            return
        source, cell_id = result.info.raw_cell[:_MAX_TEXT], result.info.cell_id or ""
        error = result.error_before_exec or result.error_in_exec
        if self.last_failure and error is None and cell_id and cell_id == self.last_failure.cell_id:
            self.last_failure = None
        if isinstance(error, AgentError) or _OURS.match(source) or not source.strip():
            return
        began = time.monotonic() if self.agents_turn else self._began_at
        if result.error_before_exec is None:
            self.runs.append(Run(began, cell_id, source, self.agents_turn, succeeded=error is None))
        if self.agents_turn:
            return
        self.cells.append(Ran(next(self._numbers), result.execution_count, cell_id, source, *_describe(error)))
        if error is not None and not isinstance(error, KeyboardInterrupt):
            self.last_failure = self.cells[-1]
        for listener in list(self.listeners):
            listener.after_users_cell()


def _describe(error: BaseException | None) -> tuple[str, ...]:
    if error is None:
        return ()
    frames = traceback.extract_tb(error.__traceback__)[1:]  # The first is IPython's.
    message = "".join(traceback.format_exception_only(error))
    return type(error).__name__, where(frames), clip(message, _MAX_TEXT)


activity = Activity()
