"""An interrupt can land between any two calls, such as a patch and its undoing. So ours wait for a safe point.

While they are `held()`, one is raised only by `deliver()` or where they are `allowed()`. Work that reaches neither
can still be stopped, by a second interrupt. All of this concerns the main thread, which alone gets signals.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType

SAME_PRESS_SECONDS = 1.0  # A double click must not break into the tidying up after its first half.


class _Handler:
    def __init__(self, usual: Callable[[int, FrameType | None], object]) -> None:
        self.usual = usual
        self.allowed = True
        self.waiting = False
        self.raised = 0
        self._deaf_until = 0.0

    def __call__(self, _number: int, frame: FrameType | None) -> None:
        if (now := time.monotonic()) >= self._deaf_until:
            self._deaf_until = now + SAME_PRESS_SECONDS
            insists, self.waiting = self.waiting, True
            if self.allowed or insists:
                self.deliver(frame)

    def deliver(self, frame: FrameType | None = None) -> None:
        if self.waiting:
            self.waiting = False
            self.raised += 1
            self.usual(signal.SIGINT, frame)


_handler: _Handler | None = None


class _Section:
    """Not a generator: one that an interrupt left suspended would finish at some later collection."""

    def __init__(self, handler: _Handler, *, allowed: bool) -> None:
        self._handler, self._inside, self._outside = handler, allowed, handler.allowed

    def __enter__(self) -> None:
        try:
            self._switch(self._inside)
        except BaseException:
            self._handler.allowed = self._outside
            raise

    def __exit__(self, *_: object) -> None:
        self._switch(self._outside)

    def _switch(self, allowed: bool) -> None:
        self._handler.allowed = allowed
        if allowed:
            self._handler.deliver()


class _Stoppable(_Section):
    def __enter__(self) -> None:
        self._raised_before = self._handler.raised
        super().__enter__()

    def __exit__(self, *failure: object) -> None:
        self._handler.allowed = False
        if self._handler.raised > self._raised_before and not isinstance(failure[1], KeyboardInterrupt):
            self._handler.waiting = True
        super().__exit__()


class _Outermost(_Section):
    def __enter__(self) -> None:
        global _handler
        super().__enter__()
        signal.signal(signal.SIGINT, self._handler)
        _handler = self._handler

    def __exit__(self, *_: object) -> None:
        global _handler
        _handler, usual = None, self._handler.usual
        if signal.getsignal(signal.SIGINT) is self._handler:  # The user's code may have set its own.
            signal.signal(signal.SIGINT, usual)
        super().__exit__()


def held() -> AbstractContextManager[None]:
    if not _on_main_thread():
        return nullcontext()
    if _handler:
        return _Section(_handler, allowed=False)
    usual = signal.getsignal(signal.SIGINT)
    return _Outermost(_Handler(usual), allowed=False) if callable(usual) else nullcontext()


def allowed() -> AbstractContextManager[None]:
    """For code that is not ours, and for waits that never call `deliver`."""
    return _Section(_handler, allowed=True) if _handler and _on_main_thread() else nullcontext()


def stoppable() -> AbstractContextManager[None]:
    """Like `allowed`, but one that was swallowed inside, by a finaliser or an `except`, waits to be raised again."""
    return _Stoppable(_handler, allowed=True) if _handler and _on_main_thread() else nullcontext()


@contextmanager
def diverted(stop: Callable[[], bool]) -> Iterator[None]:
    """An interrupt calls `stop`, and is raised only if that returns False."""
    if not (_handler and _on_main_thread()):
        yield
        return
    handler, usual = _handler, _handler.usual
    try:
        handler.usual = lambda number, frame: stop() or usual(number, frame)
        yield
    finally:
        handler.usual = usual


@contextmanager
def ignored() -> Iterator[None]:
    """For work that is short and must not stop halfway, even at a second interrupt."""
    if not _on_main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def deliver() -> None:
    if _handler and _on_main_thread():
        _handler.deliver()


def delivered() -> int:
    """A number that rises with each interrupt, within one outermost `held`."""
    return _handler.raised if _handler else 0


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
