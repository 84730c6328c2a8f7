"""The IPython shell that the agent works in."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

Shell = Any  # InteractiveShell is largely untyped, and front ends add to it.


def find_shell() -> Shell:
    """The running shell or, in a plain script, a new one with an empty namespace."""
    if shell := get_ipython():
        return shell
    main = sys.modules["__main__"]
    try:
        return InteractiveShell.instance(config=Config(HistoryManager={"hist_file": ":memory:"}))
    finally:
        sys.modules["__main__"] = main


def in_kernel(shell: Shell) -> bool:
    return getattr(shell, "kernel", None) is not None


def kernel_name(shell: Shell) -> str:
    """The same after a restart, and another for each kernel that a server starts."""
    return Path(getattr(shell.kernel.parent, "connection_file", "")).stem if in_kernel(shell) else ""


def show_pages(shell: Shell) -> None:
    """`len?` answers with a payload, which would land on the outer cell."""
    payloads = shell.payload_manager.read_payload()
    for page in [payload for payload in payloads if payload.get("source") == "page"]:
        payloads.remove(page)
        shell.display_pub.publish(page["data"])


def without_pdb(shell: Shell) -> AbstractContextManager[None]:
    """With `%pdb on`, an error in the agent's code would hold up the turn at `ipdb>`."""
    debugger = shell.debugger
    return patched(shell, "debugger", lambda force=False: None if shell.call_pdb else debugger(force))


@contextmanager
def keeping_interrupts(shell: Shell) -> Iterator[None]:
    """A kernel takes back the handler that a cell set for interrupts. If it stayed, the turn could not be stopped."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if handler and in_kernel(shell) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


@contextmanager
def patched(target: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute for a while, and leave no trace of it. What other code sets there meanwhile stays."""
    was_own = name in vars(target) or hasattr(type(getattr(type(target), name, None)), "__set__")
    previous = getattr(target, name, None)
    setattr(target, name, value)
    try:
        yield
    finally:
        if getattr(target, name, None) is value:
            if was_own:
                setattr(target, name, previous)
            else:
                delattr(target, name)
