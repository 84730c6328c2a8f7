"""A closed window or a `kill` stops the turn as Ctrl+C does, so that its commands and servers end too."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

told_to_exit = threading.Event()


@contextmanager
def as_interrupts() -> Iterator[None]:
    def stop(_number: int, _frame: object) -> None:
        told_to_exit.set()
        raise KeyboardInterrupt

    with ExitStack() as restore:
        for name in ("SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:  # nohup
                restore.callback(signal.signal, number, signal.signal(number, stop))
        yield
