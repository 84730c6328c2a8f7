"""Every use of ipykernel's and IPython's private parts, so that a new release can break this file alone."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import IPython

from ipy_agent.kernel.shell import Shell, in_kernel, patched

ShowTraceback = Callable[[type[BaseException], BaseException, list[str]], None]

# Before this release a cell's number was used up only when the cell ended.
COUNTS_AFTERWARDS = IPython.version_info < (9, 7)


def descriptor_watcher(stream: object) -> threading.Thread | None:
    """The thread that forwards what C code and child processes write straight to the file descriptor."""
    return getattr(stream, "watch_fd_thread", None)


def traceback_display(shell: Shell) -> ShowTraceback:
    show: ShowTraceback = shell._showtraceback
    return show


def showing_tracebacks(shell: Shell, show: ShowTraceback) -> AbstractContextManager[None]:
    return patched(shell, "_showtraceback", show)


def keep_execution_count(shell: Shell, number: int) -> None:
    """Make the running request's reply carry `number`, where it would carry that of the last nested cell."""
    if not in_kernel(shell) or "finish_metadata" in vars(shell.kernel):
        return
    kernel = shell.kernel
    request_id = kernel.get_parent("shell")["header"]["msg_id"]
    finish = kernel.finish_metadata

    def finish_once(parent: Any, metadata: Any, reply: dict[str, Any]) -> Any:
        if parent["header"]["msg_id"] == request_id:
            del kernel.finish_metadata
            reply["execution_count"] = number
        return finish(parent, metadata, reply)

    kernel.finish_metadata = finish_once
