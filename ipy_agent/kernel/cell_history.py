"""The cells that have run in this kernel, and the user's last error, so that "why did that fail?" needs nothing pasted.

`%load_ext` imports this module, so its own imports must stay light.
"""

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
from ipy_agent.kernel.outputs import format_frames
from ipy_agent.kernel.shell import Shell

_MAX_USER_CELLS = 20
_MAX_RUNS = 1000
_MAX_TEXT = 20_000
_CALLS_THE_AGENT = re.compile(rf"{magic_syntax.ABOVE}(%%agent|%agent\b.*\s*\Z|%load_ext ipy_agent\s*\Z)")


@dataclass(frozen=True)
class CellRun:
    """One run of a cell. It holds text only: an exception would keep its frames, and their data, alive."""

    number: int  # rises with each run, also where cells have no execution count
    began: float  # by `time.monotonic`
    started: float  # by `time.time`, to compare with the times of files
    seconds: float
    by_agent: bool
    count: int | None
    sent_id: str  # the cell's id, as the request gave it
    source: str
    error_name: str = ""
    frames: str = ""
    message: str = ""

    @property
    def cell_id(self) -> str:
        return cell_history.cell_ids.get(self.sent_id, self.sent_id)

    @property
    def succeeded(self) -> bool:
        return not self.error_name


class UserCellListener(Protocol):
    def after_users_cell(self) -> None: ...


class CellHistory:
    def __init__(self) -> None:
        self.cells: deque[CellRun] = deque(maxlen=_MAX_USER_CELLS)  # the user's, those with a syntax error included
        self.runs: deque[CellRun] = deque(maxlen=_MAX_RUNS)  # the user's and the agent's, if their code started
        self.last_failure: CellRun | None = None  # the user's, until that cell runs without an error
        self.cell_ids: dict[str, str] = {}  # by the URI that VS Code sends in place of an id, as far as they are known
        self.listeners: weakref.WeakSet[UserCellListener] = weakref.WeakSet()
        self.started = time.time()  # A cell that is not among `runs` ran before this.
        self.agent_is_running = False  # While this is set, the cell that runs is the agent's.
        self._numbers = itertools.count(1)
        # When the latest cell started, by both clocks. An agent's cell runs inside the user's, so each has an entry.
        self._starts = {by_agent: (time.monotonic(), time.time()) for by_agent in (False, True)}

    def start(self, shell: Shell) -> None:
        self.started = time.time()
        self._before_cell(None)  # The cell that loads the extension has begun already.
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def stop(self, shell: Shell) -> None:
        shell.events.unregister("pre_run_cell", self._before_cell)
        shell.events.unregister("post_run_cell", self._after_cell)

    def users_cells(self, since: float, naming: str = "") -> list[CellRun]:
        """The user's runs that began after `since`, a reading of `time.monotonic`, and whose source holds `naming`."""
        return [run for run in list(self.runs) if run.began > since and not run.by_agent and naming in run.source]

    def _before_cell(self, _info: object) -> None:
        self._starts[self.agent_is_running] = time.monotonic(), time.time()

    def _after_cell(self, result: Any) -> None:
        if result is None or result.info is None:
            return
        source, cell_id = result.info.raw_cell[:_MAX_TEXT], result.info.cell_id or ""
        error = result.error_before_exec or result.error_in_exec
        known_id = self.cell_ids.get(cell_id, cell_id)
        if self.last_failure and error is None and cell_id and known_id == self.last_failure.cell_id:
            self.last_failure = None
        if isinstance(error, AgentError) or _CALLS_THE_AGENT.match(source) or not source.strip():
            return
        by_agent = self.agent_is_running
        (began, started), now = self._starts[by_agent], time.monotonic()
        times = now if by_agent else began, started, now - began
        run = CellRun(next(self._numbers), *times, by_agent, result.execution_count, cell_id, source, *_describe(error))
        if result.error_before_exec is None:
            self.runs.append(run)
        if by_agent:
            return
        self.cells.append(run)
        if error is not None and not isinstance(error, KeyboardInterrupt):
            self.last_failure = run
        for listener in list(self.listeners):
            listener.after_users_cell()


def _describe(error: BaseException | None) -> tuple[str, ...]:
    """The error's name, frames and message."""
    if error is None:
        return ()
    frames = traceback.extract_tb(error.__traceback__)[1:]  # The first frame is IPython's own.
    message = "".join(traceback.format_exception_only(error))
    return type(error).__name__, format_frames(frames), clip(message, _MAX_TEXT)


cell_history = CellHistory()
