"""An event loop of our own, since the kernel's is busy with the cell that is waiting for us."""

import asyncio
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from ipy_agent.core import log_filter

CLOSE_SECONDS = 5

T = TypeVar("T")

_begun: ContextVar[list[AsyncGenerator[Any, Any]]] = ContextVar("begun")


class ClosingGenerators:
    """A stream that is left early leaves the SDK's nested generators suspended. The collector would finish them
    from the kernel's thread, racing ours, and print the error under one of the user's cells."""

    async def __aenter__(self) -> None:
        self._generators: list[AsyncGenerator[Any, Any]] = []
        _begun.set(self._generators)

    async def __aexit__(self, *_: object) -> None:
        for generator in self._generators:
            with suppress(Exception):
                await generator.aclose()


def _note_generators() -> None:
    usual = sys.get_asyncgen_hooks().firstiter

    def note(generator: AsyncGenerator[Any, Any]) -> None:
        _begun.get([]).append(generator)
        if usual:
            usual(generator)

    sys.set_asyncgen_hooks(firstiter=note)


class LoopThread:
    def __init__(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        self._clean_up = clean_up
        self._loop = asyncio.new_event_loop()
        self._loop.call_soon(_note_generators)  # The hooks belong to the loop's thread alone.
        self._thread = threading.Thread(target=self._run, name="ipy_agent-model", daemon=True)
        self._thread.start()

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        if threading.current_thread() is not self._thread:  # The garbage collector may call from anywhere.
            self._thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        try:
            self._loop.run_forever()
            with log_filter.our_work():
                self._loop.run_until_complete(self._wind_down())
        finally:
            self._loop.close()

    async def _wind_down(self) -> None:
        running = asyncio.all_tasks() - {asyncio.current_task()}
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        await self._clean_up()
        await self._loop.shutdown_asyncgens()
