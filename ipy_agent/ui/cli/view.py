"""What one task and the chat share: whom to ask, and what code may import."""

import getpass
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console

from ipy_agent.core.events import Answer, Question, T
from ipy_agent.core.text import visible
from ipy_agent.ui.blocks import choices
from ipy_agent.ui.terminal_view import TerminalView
from ipy_agent.ui.view import typed_answer


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, force_jupyter=False, highlight=False, markup=False, emoji=False)


@contextmanager
def echoing(on: bool) -> Iterator[None]:
    """An echoed key, such as ^C, moves the cursor, and a live area then leaves a line behind."""
    if sys.platform == "win32":
        yield
        return
    import termios

    before, wanted = termios.tcgetattr(0), termios.tcgetattr(0)
    wanted[3] = wanted[3] | termios.ECHO if on else wanted[3] & ~termios.ECHO
    termios.tcsetattr(0, termios.TCSANOW, wanted)
    try:
        yield
    finally:
        with suppress(termios.error):  # The window may be gone.
            termios.tcsetattr(0, termios.TCSANOW, before)


class ProgramView(TerminalView):
    def __init__(self, console: Console, imports: Sequence[str] = ()) -> None:
        super().__init__(console)
        self._imports = imports

    def on_main(self, job: Callable[[], T]) -> T:
        # Only for this while, and last: a cloned folder's files must not stand in for what our libraries import.
        added = [folder for folder in self._imports if folder not in sys.path]
        sys.path.extend(added)
        try:
            return job()
        finally:
            sys.path[:] = [folder for folder in sys.path if folder not in added]

    def ask(self, question: Question) -> Answer:
        if sys.platform != "win32" and os.isatty(0):
            import termios

            termios.tcflush(0, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
        return super().ask(question)

    def read(self, question: Question) -> Answer:
        if os.isatty(0) and os.isatty(2):
            return super().read(question)
        # `< /dev/null` says that nobody is there.
        if sys.platform != "win32" and (os.isatty(0) or not stat.S_ISCHR(os.fstat(0).st_mode)):
            with suppress(OSError):
                return typed_answer(question, self._read_at_the_terminal(question))
        return Answer("nobody")

    def _read_at_the_terminal(self, question: Question) -> str | None:
        import termios

        with open("/dev/tty", errors="replace") as keys, open("/dev/tty", "w", errors="replace") as screen:  # noqa: PTH123
            if os.tcgetpgrp(keys.fileno()) != os.getpgrp():  # In the background, reading would suspend us.
                return None
            if not os.isatty(0):
                termios.tcflush(keys, termios.TCIFLUSH)
            if question.secret:
                with suppress(EOFError):
                    return getpass.getpass(choices(question))
                return ""
            if not os.isatty(2):  # The question has gone to a log, and nobody may approve what they cannot see.
                Console(file=screen, highlight=False).print(self.finished(question))
            print(visible(choices(question)), end="", file=screen, flush=True)
            return keys.readline()
