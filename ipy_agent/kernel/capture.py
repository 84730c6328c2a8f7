"""Collecting the text, displays, plots and errors of the agent's code, in the form that notebook files use."""

import base64
import io
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakSet

from ipy_agent.core import interrupts, log_filter
from ipy_agent.core.text import BoundedText
from ipy_agent.kernel import compat
from ipy_agent.kernel.outputs import format_error
from ipy_agent.kernel.shell import Shell, patched
from ipy_agent.kernel.widgets import output_widgets_in_use

CellOutput = dict[str, Any]

_MAX_OUTPUTS = 1000

# The token of the capture that started the running code. asyncio tasks inherit it, also on the thread of `%%bash`.
_owner: ContextVar[object] = ContextVar("ipy_agent_capture", default=None)


class Capture:
    """Records what the agent's code shows, and leaves out what the user's threads and tasks print meanwhile.

    A traceback begins at the first frame whose file name passes `starts_traceback`.
    Besides the fields of a notebook's outputs, one may have `exit_code` (it reports a `!command` that failed),
    `is_elsewhere` (it updates an earlier cell's display) and `widget` (the Output widget that shows it).
    With `on_text`, nothing reaches the screen, and text is handed to that function as it comes.
    """

    def __init__(
        self, shell: Shell, starts_traceback: Callable[[str], bool], on_text: Callable[[str], None] | None = None
    ) -> None:
        self._shell = shell
        self._starts_traceback = starts_traceback
        self._last_error: tuple[int, CellOutput] = 0, {}  # by id: an exception keeps its frames' data alive
        self._on_text = on_text
        self._outputs: list[CellOutput] = []
        self._dropped = 0
        self._clear_on_next: set[str] = set()  # the areas to clear: a widget's id, or "" for the cell itself
        self._widgets: list[str] = []
        self._process = os.getpid()
        self._runner = threading.current_thread()
        self._users_threads: WeakSet[threading.Thread] = WeakSet()
        self._token = object()  # Not `self`: a long-lived task would keep the outputs alive.
        self._route: Callable[[], AbstractContextManager[None]] = nullcontext
        self._inside_tap = threading.local()
        self._writes = 0
        self._active = False

    @contextmanager
    def active(self, *, may_write_descriptors: bool = True) -> Iterator[None]:
        """Record inside the block. With `may_write_descriptors`, also wait for late output from file descriptors."""
        shell, hook = self._shell, self._shell.displayhook
        watchers = {compat.descriptor_watcher(stream) for stream in (sys.stdout, sys.stderr)}
        # Threads that already run are the user's, except idle pool workers, to which this code may hand a job.
        idle = compat.idle_pool_threads()
        self._users_threads.update({thread for thread in threading.enumerate() if thread.ident not in idle} - watchers)
        self._route = compat.output_route(shell)
        taps: list[tuple[object, str, Callable[..., None]]] = [
            (sys.stdout, "write", self._record_text),
            (sys.stderr, "write", self._record_text),
            (shell.display_pub, "publish", self._record_display),
            (shell.display_pub, "clear_output", self._record_clear),
            (hook, "write_format_data", self._record_display),
            (hook, "write_output_prompt", lambda: None),
            (shell, "showtraceback", self._record_current_error),  # It prints an exception group as plain text.
        ]
        with ExitStack() as stack:
            stack.callback(_owner.reset, _owner.set(self._token))
            stack.enter_context(log_filter.users_code())
            stack.enter_context(patched(self, "_active", True))
            stack.enter_context(self._noting_new_threads())
            self._widgets = stack.enter_context(output_widgets_in_use(shell))
            stack.enter_context(compat.watching_forks(shell, self._record_message))
            for target, name, record in taps:
                stack.enter_context(patched(target, name, partial(self._tap, getattr(target, name), record)))
            show_traceback = partial(self._tap, compat.traceback_display(shell), self._record_traceback)
            stack.enter_context(compat.showing_tracebacks(shell, show_traceback))
            stack.enter_context(patched(shell, "system", self._run_command))
            yield
            if may_write_descriptors and any(watchers):
                self._wait_for_descriptors()

    def outputs(self) -> list[CellOutput]:
        outputs = [{**o, "text": str(o["text"])} if "text" in o else o for o in self._outputs]
        if self._dropped:
            note = f"[{self._dropped:,} outputs left out]\n"
            outputs.insert(_MAX_OUTPUTS // 2, {"output_type": "stream", "text": note})
        return outputs

    def add(self, output: CellOutput) -> None:
        if self._area in self._clear_on_next:
            self._record_clear()
        self._outputs.append(output | {"widget": self._area} if self._area else output)
        if len(self._outputs) > _MAX_OUTPUTS:
            del self._outputs[_MAX_OUTPUTS // 2]
            self._dropped += 1

    def add_error(self, error: BaseException) -> None:
        """Record `error` with a plain traceback. If it is already the last error recorded, it moves to the end."""
        if id(error) == self._last_error[0]:
            self._outputs = [output for output in self._outputs if output is not self._last_error[1]]
        text, place = format_error(error, self._starts_traceback)
        name = type(error).__name__
        self.add({"output_type": "error", "ename": name, "traceback": text.splitlines(), "frames": place})
        self._last_error = id(error), self._outputs[-1]

    @property
    def _area(self) -> str:
        return "".join(self._widgets[-1:])

    def _run_command(self, command: str) -> None:
        """Runs `!command` through sys.stdout, which a terminal would bypass, and records a status that is not 0."""
        shell = self._shell
        expanded = shell.var_expand(command, depth=1)  # IPython would look for `$name` in this frame.

        def keep(*_: object, **__: object) -> str:
            restore.close()
            return str(expanded)

        with ExitStack() as restore:
            restore.enter_context(patched(shell, "var_expand", keep))
            shell.system_piped(command)
        if (status := shell.user_ns.get("_exit_code")) and isinstance(status, int) and self._is_captured():
            self.add({"output_type": "stream", "text": f"[exit code {status}]", "exit_code": status})

    def _tap(self, original: Callable[..., Any], record: Callable[..., None], *args: Any, **kwargs: Any) -> Any:
        """Stands in for a method that shows output: records the call, then passes it on."""
        if getattr(self._inside_tap, "busy", False) or not self._is_captured():
            return original(*args, **kwargs)
        # Text written from here on is not recorded again: it is our own drawing, or a terminal printing a display.
        self._inside_tap.busy = True
        try:
            with interrupts.held():
                record(*args, **kwargs)
            if self._on_text is None:
                with nullcontext() if threading.current_thread() is self._runner else self._route():
                    return original(*args, **kwargs)
            return len(args[0]) if args and isinstance(args[0], str) else None
        finally:
            self._inside_tap.busy = False

    def _noting_new_threads(self) -> AbstractContextManager[None]:
        """A thread started by one of the user's threads, such as a repeating timer, is the user's too."""
        usual = threading.Thread.start

        def start(thread: threading.Thread) -> None:
            if not self._is_captured():
                self._users_threads.add(thread)
            usual(thread)

        return patched(threading.Thread, "start", start)

    def _is_captured(self) -> bool:
        """Whether the caller is the agent's code. During an `await`, the user's tasks run on the same thread."""
        # The code may have kept a reference to a patched method. A fork's output comes back as a message.
        if not self._active or os.getpid() != self._process:
            return False
        return _owner.get() is self._token or threading.current_thread() not in self._users_threads

    def _record_text(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self._writes += 1
        if not text:
            return
        area, last = self._area, self._outputs[-1] if self._outputs else {}
        kept = last.get("text")
        if area in self._clear_on_next or not isinstance(kept, BoundedText) or last.get("widget", "") != area:
            self.add({"output_type": "stream", "text": (kept := BoundedText())})
        kept.add(text)
        if self._on_text and threading.current_thread() is self._runner:
            self._on_text(text)

    def _record_display(self, data: dict[str, Any], *_: Any, **options: Any) -> None:
        display_id = (options.get("transient") or {}).get("display_id")
        if not options.get("update"):
            self.add({"output_type": "display_data", "data": data, "display_id": display_id})
            return
        updated = [output for output in self._outputs if output.get("display_id") == display_id]
        for output in updated:
            output["data"] = data
        if not updated:
            self.add({"output_type": "display_data", "data": data, "display_id": display_id, "is_elsewhere": True})

    def _record_message(self, kind: str, content: dict[str, Any]) -> bool:
        """Records what a forked process sent to the page. Returns whether the page is to get it."""
        if kind == "stream":
            self._record_text(content["text"])
        elif kind in ("display_data", "update_display_data"):
            self._record_display(content["data"], transient=content.get("transient"), update=kind != "display_data")
        else:
            return True
        return self._on_text is None

    def _record_current_error(self, exc_tuple: tuple[object, ...] | None = None, *_: Any, **__: Any) -> None:
        error = exc_tuple[1] if exc_tuple else sys.exception() or getattr(sys, "last_value", None)
        self._record_traceback(None, error, None)

    def _record_traceback(self, _kind: object, error: object, _lines: object) -> None:
        """Catches the errors that IPython shows and does not raise, as from a `__repr__`, a plot or `%run`."""
        if isinstance(error, BaseException):
            self.add_error(error)

    def _record_clear(self, wait: bool = False) -> None:
        area = self._area
        if wait:
            self._clear_on_next.add(area)
            return
        self._clear_on_next.discard(area)
        # Clearing the cell also removes its widgets. A command's status is on no screen, so it stays.
        self._outputs = [o for o in self._outputs if "exit_code" in o or (area and o.get("widget") != area)]
        self._dropped = self._dropped if area else 0

    def _wait_for_descriptors(self) -> None:
        """Output written straight to a file descriptor, or by a fork, arrives late: wait until it goes quiet."""
        for _ in range(50):
            writes = self._writes
            time.sleep(0.004)
            if writes == self._writes and not compat.output_is_on_its_way(self._shell):
                return


def _open_figures() -> set[int]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return set(pyplot.get_fignums()) if pyplot else set()


@contextmanager
def catching_figures(capture: Capture, *, close: bool) -> Iterator[None]:
    """Add the figures that the code leaves open to its outputs. In a terminal, no inline backend draws them."""
    before = _open_figures()
    yield
    if not (opened := sorted(_open_figures() - before)):
        return
    pyplot = sys.modules["matplotlib.pyplot"]
    current = pyplot.gcf().number
    for number in opened:
        png = io.BytesIO()
        try:
            pyplot.figure(number).savefig(png, format="png", bbox_inches="tight")
            data = {"image/png": base64.b64encode(png.getvalue()).decode()}
        except Exception as error:
            data = {"text/plain": f"[a figure that cannot be drawn: {type(error).__name__}]"}
        capture.add({"output_type": "display_data", "data": data})
        if close:
            pyplot.close(number)
    if pyplot.fignum_exists(current):
        pyplot.figure(current)  # The next `plt.plot` must go where it would have gone.
