"""Running a cell from inside the cell that is already running."""

import asyncio
import sys
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from ipy_agent.core import interrupts
from ipy_agent.kernel import compat
from ipy_agent.kernel.capture import Capture, CellOutput, catching_figures
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.effects import effects_of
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
        patched(cell_history, "agent_is_running", True),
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

    with compat.showing_tracebacks(shell, show_as_text):
        return run_cell(shell, source, cell_id)


@contextmanager
def _nested(shell: Shell) -> Iterator[None]:
    outer = shell.displayhook.exec_result
    numbered = outer is not None and outer.info.store_history and not outer.info.silent
    if numbered:
        compat.keep_execution_count(shell, outer.execution_count)
    offset = int(numbered and compat.COUNTS_AFTERWARDS)
    shell.execution_count += offset
    try:
        yield
    finally:
        shell.execution_count -= offset
        shell.displayhook.exec_result = outer
        compat.forget_display_error(shell)


# Top-level `await` in the agent's code, on the event loop that the user's own cells use.
#
# A task or a connection belongs to one loop. In a kernel that loop is busy with the prompt, so it is run from within.

T = TypeVar("T")

_PENDING_ROUNDS = 20
_PENDING_SECONDS = 0.01


def run_nested(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run on this thread, beside the user's tasks. An interrupt stops this coroutine and spares them."""
    with compat.nested_loop() as (loop, run_until):
        task = loop.create_task(coroutine)
        stopped = False

        def cancel() -> bool:
            nonlocal stopped
            if stopped or asyncio.current_task(loop) is task:  # Code that blocks never sees a cancellation.
                return False
            stopped = True
            loop.call_soon_threadsafe(task.cancel)
            return True

        try:
            with interrupts.diverted(cancel), suppress(asyncio.CancelledError):
                run_until(task)
        finally:
            if task.cancel():
                with suppress(asyncio.CancelledError):
                    run_until(task)
            if task.done() and not task.cancelled():
                task.exception()  # Or asyncio would log an interrupt as an error that nobody retrieved.
        if stopped and task.cancelled():
            raise KeyboardInterrupt
        return task.result()


def run_pending() -> None:
    """Give the loop's tasks and connections a moment, as they get between two cells."""

    async def give_way() -> None:
        deadline = time.monotonic() + _PENDING_SECONDS
        for _ in range(_PENDING_ROUNDS):
            if time.monotonic() < deadline:
                await asyncio.sleep(0)

    run_nested(give_way())
