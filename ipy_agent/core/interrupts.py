"""Putting off a KeyboardInterrupt until a safe point, so that it cannot land between a patch and its undoing.

Inside `held()`, an interrupt is raised only by `deliver()` or inside `allowed()`. Work that reaches neither can still
be stopped by a second interrupt. Only the main thread gets signals, so on other threads all of this does nothing.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType

SAME_PRESS_SECONDS = 1.0  # Two interrupts this close are a double click, which must not abort the clean-up.


class _Handler:
    """The SIGINT handler inside `held()`. It calls the original handler when an interrupt may be raised."""

    def __init__(self, original: Callable[[int, FrameType | None], object]) -> None:
        self.original = original
        self.allowed = True
        self.pending = False
        self.raised = 0
        self._ignore_until = 0.0

    def __call__(self, _number: int, frame: FrameType | None) -> None:
        if (now := time.monotonic()) >= self._ignore_until:
            self._ignore_until = now + SAME_PRESS_SECONDS
            is_second, self.pending = self.pending, True
            if self.allowed or is_second:
                self.deliver(frame)

    def deliver(self, frame: FrameType | None = None) -> None:
        if self.pending:
            self.pending = False
            self.raised += 1
            self.original(signal.SIGINT, frame)


_handler: _Handler | None = None


class _Block:
    """A block in which interrupts are allowed or held.

    It is a class because a `@contextmanager` that an interrupt left suspended would exit at a later garbage collection.
    """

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


class _Stoppable(_Block):
    def __enter__(self) -> None:
        self._raised_before = self._handler.raised
        super().__enter__()

    def __exit__(self, *failure: object) -> None:
        self._handler.allowed = False
        if self._handler.raised > self._raised_before and not isinstance(failure[1], KeyboardInterrupt):
            self._handler.pending = True
        super().__exit__()


class _Outermost(_Block):
    def __enter__(self) -> None:
        global _handler
        super().__enter__()
        signal.signal(signal.SIGINT, self._handler)
        _handler = self._handler

    def __exit__(self, *_: object) -> None:
        global _handler
        _handler, original = None, self._handler.original
        if signal.getsignal(signal.SIGINT) is self._handler:  # The user's code may have set its own.
            signal.signal(signal.SIGINT, original)
        super().__exit__()


def held() -> AbstractContextManager[None]:
    """Put off interrupts inside the block. One that is still pending is raised at the end of the outermost block."""
    if not _on_main_thread():
        return nullcontext()
    if _handler:
        return _Block(_handler, allowed=False)
    original = signal.getsignal(signal.SIGINT)
    return _Outermost(_Handler(original), allowed=False) if callable(original) else nullcontext()


def allowed() -> AbstractContextManager[None]:
    """Let interrupts through again, for the user's or the model's code and for waits that never call `deliver`."""
    return _Block(_handler, allowed=True) if _handler and _on_main_thread() else nullcontext()


def stoppable() -> AbstractContextManager[None]:
    """Like `allowed`, but an interrupt that a finaliser or an `except` swallows inside is raised again later."""
    return _Stoppable(_handler, allowed=True) if _handler and _on_main_thread() else nullcontext()


@contextmanager
def diverted(stop: Callable[[], bool]) -> Iterator[None]:
    """Inside the block an interrupt calls `stop`, and is raised only if that returns False."""
    if not (_handler and _on_main_thread()):
        yield
        return
    handler, original = _handler, _handler.original
    try:
        handler.original = lambda number, frame: stop() or original(number, frame)
        yield
    finally:
        handler.original = original


@contextmanager
def ignored() -> Iterator[None]:
    """Drop all interrupts, even a second one, during short work that must not stop halfway."""
    if not _on_main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def deliver() -> None:
    """Raise the pending interrupt, if there is one."""
    if _handler and _on_main_thread():
        _handler.deliver()


def delivered() -> int:
    """How many interrupts have been raised since the outermost `held` began."""
    return _handler.raised if _handler else 0


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
