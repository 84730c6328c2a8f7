"""Running a cell from inside the cell that is already running."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from ipy_agent.core import interrupts
from ipy_agent.kernel import internals
from ipy_agent.kernel.activity import activity
from ipy_agent.kernel.analysis.effects import effects_of
from ipy_agent.kernel.awaiting import run_nested
from ipy_agent.kernel.capture import Capture, CellOutput
from ipy_agent.kernel.figures import catching_figures
from ipy_agent.kernel.shell import Shell, in_kernel, keeping_interrupts, patched, show_pages, without_pdb


@dataclass(frozen=True)
class NextInput:
    """Text that a magic such as %load offers, in place of its cell or as a new one below."""

    text: str
    replace: bool = False


@dataclass(frozen=True)
class Execution:
    count: int | None
    outputs: list[CellOutput]
    interrupted: bool
    caveat: str = ""
    next_input: NextInput | None = None


def run_cell(shell: Shell, source: str, cell_id: str) -> Execution:
    """Run as the user's own cells run: in their namespace, numbered, and entered in IPython's history."""
    capture = Capture(shell, lambda filename: shell.compile.format_code_name(filename) is not None)
    run_code = shell.run_code
    next_input = None
    uses_asyncio = shell.loop_runner is shell.loop_runner_map["asyncio"][0]  # %autoawait may have chosen trio
    interrupts_before = interrupts.delivered()

    def set_next_input(text: str, replace: bool = False) -> None:
        nonlocal next_input
        next_input = NextInput(text, replace)

    async def run_interruptibly(*arguments: Any, **options: Any) -> Any:
        with interrupts.allowed():
            return await run_code(*arguments, **options)

    with (
        capture.active(native=not effects_of(source, shell.user_ns).plain),
        catching_figures(capture, close=False),
        _nested(shell),
        keeping_interrupts(shell),
        patched(activity, "agents_turn", True),
        patched(shell, "loop_runner", run_nested) if uses_asyncio else nullcontext(),
        patched(shell, "set_next_input", set_next_input),  # The front end would give the text to the prompt's cell.
        without_pdb(shell),
        patched(shell, "ask_exit", sys.exit),
        patched(shell, "run_code", run_interruptibly),
    ):
        result = shell.run_cell(source, store_history=True, cell_id=cell_id)
        show_pages(shell)
    error = result.error_before_exec or result.error_in_exec
    if error is not None:
        capture.add_error(error)
    # An interrupt cancels a cell that awaits. So does awaiting a cancelled task, which is only an error.
    cancelled = isinstance(error, asyncio.CancelledError) and interrupts.delivered() > interrupts_before
    interrupted = cancelled or isinstance(error, KeyboardInterrupt)
    return Execution(result.execution_count, capture.outputs(), interrupted, next_input=next_input)


def run_in_place(shell: Shell, source: str, cell_id: str) -> Execution:
    """Run with the output under the running cell."""

    def show_as_text(_kind: object, _error: object, lines: list[str]) -> None:
        # papermill fails a notebook for any error output, even one that the agent went on to mend.
        print("\n".join(lines), file=sys.stderr if in_kernel(shell) else sys.stdout)

    with internals.showing_tracebacks(shell, show_as_text):
        return run_cell(shell, source, cell_id)


@contextmanager
def _nested(shell: Shell) -> Iterator[None]:
    outer = shell.displayhook.exec_result
    numbered = outer is not None and outer.info.store_history and not outer.info.silent
    if numbered:
        internals.keep_execution_count(shell, outer.execution_count)
    offset = int(numbered and internals.COUNTS_AFTERWARDS)
    shell.execution_count += offset
    try:
        yield
    finally:
        shell.execution_count -= offset
        shell.displayhook.exec_result = outer
        internals.forget_display_error(shell)
