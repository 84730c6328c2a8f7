"""Finding the IPython shell that the agent works in, and patching it for a while."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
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
    main = sys.modules["__main__"]  # A new shell replaces this with its own module.
    try:
        return InteractiveShell.instance(config=Config(HistoryManager={"hist_file": ":memory:"}))
    finally:
        sys.modules["__main__"] = main


def in_kernel(shell: Shell) -> bool:
    return getattr(shell, "kernel", None) is not None


def kernel_name(shell: Shell) -> str:
    """A name that stays the same across a restart, and differs for each kernel that a server starts."""
    return Path(getattr(shell.kernel.parent, "connection_file", "")).stem if in_kernel(shell) else ""


@contextmanager
def patched(target: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute inside the block, then restore it, unless other code has replaced it meanwhile."""
    # An inherited attribute, such as a method, is restored by deleting ours. A trait or property is set again.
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
