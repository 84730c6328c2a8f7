"""Keeping what libraries log on our behalf, such as each HTTP request, out of the user's log."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

# True while the agent's own code runs. asyncio tasks inherit it, also on another thread's event loop.
_ours = ContextVar("ipy_agent_ours", default=False)


class _RecordFactory:
    """Mutes our records. A record factory sees every record, whichever loggers and handlers are added later."""

    def __init__(self, original: Callable[..., logging.LogRecord]) -> None:
        self.original = original

    def __call__(self, *arguments: Any, **options: Any) -> logging.LogRecord:
        record = self.original(*arguments, **options)
        # A user who set a level on the library's own logger, as ANTHROPIC_LOG does, wants its records.
        if _ours.get() and record.name and not _has_own_level(record.name.partition(".")[0]):
            record.levelno = logging.NOTSET - 1  # below every handler's level
        return record


def our_work() -> AbstractContextManager[None]:
    """Mute what libraries log inside the block."""
    if not isinstance(factory := logging.getLogRecordFactory(), _RecordFactory):
        logging.setLogRecordFactory(_RecordFactory(factory))
    return _marked(ours=True)


def users_code() -> AbstractContextManager[None]:
    """Unmute inside `our_work`, for a cell, which logs as if the user had run it."""
    return _marked(ours=False)


def uninstall() -> None:
    if isinstance(factory := logging.getLogRecordFactory(), _RecordFactory):
        logging.setLogRecordFactory(factory.original)


@contextmanager
def _marked(*, ours: bool) -> Iterator[None]:
    token = _ours.set(ours)
    try:
        yield
    finally:
        _ours.reset(token)


def _has_own_level(library: str) -> bool:
    return bool(getattr(logging.root.manager.loggerDict.get(library), "level", logging.NOTSET))
