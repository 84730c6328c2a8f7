"""Top-level `await` in the agent's code, on the event loop that the user's own cells use.

A task or a connection belongs to one loop. In a kernel that loop is busy with the prompt, so it is run from within.
"""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from ipy_agent.core import interrupts
from ipy_agent.kernel import internals

T = TypeVar("T")

_PENDING_ROUNDS = 20
_PENDING_SECONDS = 0.01


def run_nested(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run on this thread, beside the user's tasks. An interrupt stops this coroutine and spares them."""
    with internals.nested_loop() as (loop, run_until):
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
