"""Running the agent's cell from inside the user's cell, the prompt, which is itself still running."""

import asyncio
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from ipy_agent.core import interrupts
from ipy_agent.kernel import compat
from ipy_agent.kernel.capture import Capture, CellOutput, catching_figures
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.effects import effects_of
from ipy_agent.kernel.shared_area import SharedArea
from ipy_agent.kernel.shell import Shell, in_kernel, patched

T = TypeVar("T")

_PENDING_ROUNDS = 20
_PENDING_SECONDS = 0.01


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
    caveat: str = ""  # a note for the model, added to the outputs
    next_input: NextInput | None = None


def run_cell(shell: Shell, source: str, cell_id: str) -> Execution:
    """Run a cell as the user's own cells run: in their namespace, numbered, and entered in IPython's history."""
    capture = Capture(shell, lambda filename: compat.is_cell_file(shell, filename))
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
        capture.active(may_write_descriptors=not effects_of(source, shell.user_ns).plain),
        catching_figures(capture, close=False),
        _keeping_outer_cell(shell),
        unattended(shell, set_next_input),
        patched(cell_history, "agent_is_running", True),
        patched(shell, "loop_runner", run_nested) if uses_asyncio else nullcontext(),
        patched(shell, "run_code", run_interruptibly),
    ):
        result = shell.run_cell(source, store_history=True, cell_id=cell_id)
        show_pages(shell)
    error = result.error_before_exec or result.error_in_exec
    if error is not None:
        capture.add_error(error)
    # CancelledError means an interrupt only if one came: awaiting a cancelled task raises it too.
    cancelled = isinstance(error, asyncio.CancelledError) and interrupts.delivered() > interrupts_before
    interrupted = cancelled or isinstance(error, KeyboardInterrupt)
    return Execution(result.execution_count, capture.outputs(), interrupted, next_input=next_input)


def run_in_place(shell: Shell, source: str, cell_id: str) -> Execution:
    """Run a cell with its output under the prompt, for front ends where the agent cannot add cells."""

    def show_as_text(_kind: object, _error: object, lines: list[str]) -> None:
        # papermill fails a notebook for any error output, even one that the agent went on to mend.
        print("\n".join(compat.traceback_lines(lines)), file=sys.stderr if in_kernel(shell) else sys.stdout)

    own_area = SharedArea(shell).active() if in_kernel(shell) else nullcontext()
    with compat.showing_tracebacks(shell, show_as_text), own_area:
        return run_cell(shell, source, cell_id)


@contextmanager
def unattended(shell: Shell, on_next_input: Callable[..., None]) -> Iterator[None]:
    """Keep the agent's code from holding up the turn, ending the kernel, or rewriting the prompt's cell."""
    debugger, interrupt_handler = shell.debugger, signal.getsignal(signal.SIGINT)
    try:
        with (
            # With `%pdb on`, an error would wait at `ipdb>`.
            patched(shell, "debugger", lambda force=False: None if shell.call_pdb else debugger(force)),
            patched(shell, "ask_exit", sys.exit),
            patched(shell, "set_next_input", on_next_input),  # The front end would put %load's text in the prompt.
        ):
            yield
    finally:
        # A kernel resets the SIGINT handler after each cell. If the code's handler stayed, Stop would not work.
        if interrupt_handler and in_kernel(shell) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, interrupt_handler)


def show_pages(shell: Shell) -> None:
    """Display the help that `len?` leaves as a pager payload, which would otherwise open on the prompt's cell."""
    payloads = shell.payload_manager.read_payload()
    for page in [payload for payload in payloads if payload.get("source") == "page"]:
        payloads.remove(page)
        shell.display_pub.publish(page["data"])


@contextmanager
def _keeping_outer_cell(shell: Shell) -> Iterator[None]:
    """Keep the prompt's own execution count and result, which IPython would overwrite with the inner cell's."""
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


def run_nested(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a top-level `await` on the event loop of the user's cells. An interrupt cancels it and spares their tasks.

    A task or a connection works on one loop only. In a kernel that loop is busy with the prompt, so it is re-entered.
    """
    with compat.nested_loop() as (loop, run_until):
        task = loop.create_task(coroutine)
        stopped = False

        def cancel() -> bool:
            nonlocal stopped
            if stopped or asyncio.current_task(loop) is task:  # Blocking code needs a real KeyboardInterrupt.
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
                task.exception()  # Otherwise asyncio logs "exception was never retrieved".
        if stopped and task.cancelled():
            raise KeyboardInterrupt
        return task.result()


def run_pending() -> None:
    """Let the user's asyncio tasks run for a moment, as they do between two cells."""

    async def give_way() -> None:
        deadline, idle_rounds = time.monotonic() + _PENDING_SECONDS, 0
        for _ in range(_PENDING_ROUNDS):
            await asyncio.sleep(0)
            idle_rounds = 0 if compat.has_ready_callbacks() else idle_rounds + 1
            if idle_rounds == 2 or time.monotonic() > deadline:  # After one idle round, a socket may hold a reply.
                return

    run_nested(give_way())
