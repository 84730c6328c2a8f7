"""Keeping what libraries log on our behalf, such as each HTTP request, out of the user's log."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

# Tasks inherit this, so it also holds in the requests that we hand to another thread's event loop.
_ours = ContextVar("ipy_agent_ours", default=False)


class _RecordFactory:
    """The one hook that sees every record, whichever loggers and handlers are added later."""

    def __init__(self, usual: Callable[..., logging.LogRecord]) -> None:
        self.usual = usual

    def __call__(self, *arguments: Any, **options: Any) -> logging.LogRecord:
        record = self.usual(*arguments, **options)
        # A level set on the library's own logger, as by ANTHROPIC_LOG, asks for its records.
        if _ours.get() and record.name and not _has_own_level(record.name.partition(".")[0]):
            record.levelno = logging.NOTSET - 1  # below every handler's level
        return record


def our_work() -> AbstractContextManager[None]:
    if not isinstance(factory := logging.getLogRecordFactory(), _RecordFactory):
        logging.setLogRecordFactory(_RecordFactory(factory))
    return _marked(ours=True)


def users_code() -> AbstractContextManager[None]:
    """Inside `our_work`, for code that logs as if the user had run it."""
    return _marked(ours=False)


def uninstall() -> None:
    if isinstance(factory := logging.getLogRecordFactory(), _RecordFactory):
        logging.setLogRecordFactory(factory.usual)


@contextmanager
def _marked(*, ours: bool) -> Iterator[None]:
    token = _ours.set(ours)
    try:
        yield
    finally:
        _ours.reset(token)


def _has_own_level(library: str) -> bool:
    return bool(getattr(logging.root.manager.loggerDict.get(library), "level", logging.NOTSET))
