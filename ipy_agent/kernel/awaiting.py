"""Top-level `await` inside a cell that is itself running on the kernel's event loop."""

import asyncio
import atexit
import functools
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

T = TypeVar("T")


@functools.cache
def _second_loop() -> asyncio.AbstractEventLoop:
    # One for good, so that a client opened in one of the agent's cells still works in the next.
    loop = asyncio.new_event_loop()
    atexit.register(loop.close)
    return loop


def run_nested(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run on this thread, with the kernel's loop set aside: thread-bound objects and interrupts keep working."""
    with ExitStack() as restore:
        if outer_loop := asyncio._get_running_loop():
            if outer_task := asyncio.current_task():
                asyncio._leave_task(outer_loop, outer_task)
                restore.callback(asyncio._enter_task, outer_loop, outer_task)
            asyncio._set_running_loop(None)
            restore.callback(asyncio._set_running_loop, outer_loop)
        loop = _second_loop()
        task = loop.create_task(coroutine)
        try:
            return loop.run_until_complete(task)
        finally:
            if task.cancel():
                with suppress(asyncio.CancelledError):
                    loop.run_until_complete(task)
