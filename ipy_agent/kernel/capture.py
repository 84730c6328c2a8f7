"""Collecting what running code puts out, in the form that notebook files use."""

import base64
import io
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakSet

from ipy_agent.core import interrupts, log_filter
from ipy_agent.core.text import BoundedText
from ipy_agent.kernel import compat
from ipy_agent.kernel.outputs import format_frames
from ipy_agent.kernel.shell import Shell, patched

CellOutput = dict[str, Any]

MAX_OUTPUTS = 1000

# Tasks inherit this, also on another thread's event loop, where `%%bash` runs.
_owner: ContextVar[object] = ContextVar("ipy_agent_capture", default=None)


class Capture:
    """With `on_text`, output is kept off the screen and its text is handed over as it comes.

    A traceback starts at the first file that `is_users`.
    """

    def __init__(
        self, shell: Shell, is_users: Callable[[str], bool], on_text: Callable[[str], None] | None = None
    ) -> None:
        self._shell = shell
        self._is_users = is_users
        self._last_error: tuple[int, CellOutput] = 0, {}  # its id, since it would keep its frames' data alive
        self._on_text = on_text
        self._outputs: list[CellOutput] = []
        self._dropped = 0
        self._clear_on_next = False
        self._runner = threading.current_thread()
        self._bystanders: WeakSet[threading.Thread] = WeakSet()
        self._token = object()  # Tasks may keep this for good, and must not keep the outputs.
        self._route: Callable[[], AbstractContextManager[None]] = nullcontext
        self._ours = threading.local()
        self._writes = 0
        self._active = False

    @contextmanager
    def active(self, *, native: bool = True) -> Iterator[None]:
        """`native` is false for code that is known to write nothing straight to a file descriptor."""
        shell, hook = self._shell, self._shell.displayhook
        watchers = {compat.descriptor_watcher(stream) for stream in (sys.stdout, sys.stderr)}
        # What the user's own background threads print has nothing to do with this code, but an idle pool may serve it.
        idle = compat.idle_pool_threads()
        self._bystanders.update({thread for thread in threading.enumerate() if thread.ident not in idle} - watchers)
        self._route = compat.output_route(shell)
        taps: list[tuple[object, str, Callable[..., None]]] = [
            (sys.stdout, "write", self._saw_text),
            (sys.stderr, "write", self._saw_text),
            (shell.display_pub, "publish", self._saw_display),
            (shell.display_pub, "clear_output", self._saw_clear),
            (hook, "write_format_data", self._saw_display),
            (hook, "write_output_prompt", lambda: None),
        ]
        with ExitStack() as stack:
            stack.callback(_owner.reset, _owner.set(self._token))
            stack.enter_context(log_filter.users_code())
            stack.enter_context(patched(self, "_active", True))
            stack.enter_context(self._noting_new_bystanders())
            for target, name, record in taps:
                stack.enter_context(patched(target, name, partial(self._tap, getattr(target, name), record)))
            show_traceback = partial(self._tap, compat.traceback_display(shell), self._saw_traceback)
            stack.enter_context(compat.showing_tracebacks(shell, show_traceback))
            # In a terminal, `!command` would otherwise bypass sys.stdout.
            stack.enter_context(patched(shell, "system", shell.system_piped))
            yield
            if native and any(watchers):
                self._await_descriptors()

    def outputs(self) -> list[CellOutput]:
        outputs = [{**o, "text": str(o["text"])} if "text" in o else o for o in self._outputs]
        if self._dropped:
            note = f"[{self._dropped:,} outputs left out]\n"
            outputs.insert(MAX_OUTPUTS // 2, {"output_type": "stream", "text": note})
        return outputs

    def add(self, output: CellOutput) -> None:
        if self._clear_on_next:
            self._saw_clear()
        self._outputs.append(output)
        if len(self._outputs) > MAX_OUTPUTS:
            del self._outputs[MAX_OUTPUTS // 2]
            self._dropped += 1

    def add_error(self, error: BaseException) -> None:
        """Record `error` with a plain traceback. If it was recorded as it was shown, it moves to the end."""
        if id(error) == self._last_error[0]:
            self._outputs = [output for output in self._outputs if output is not self._last_error[1]]
        frames = list(traceback.extract_tb(error.__traceback__))
        start = next((i for i, frame in enumerate(frames) if self._is_users(frame.filename)), len(frames))
        place = format_frames(frames[start:])
        text = "".join([place, *traceback.format_exception_only(error)]).splitlines()
        output = {"output_type": "error", "ename": type(error).__name__, "traceback": text, "frames": place}
        self._last_error = id(error), output
        self.add(output)

    def _tap(self, original: Callable[..., Any], record: Callable[..., None], *args: Any, **kwargs: Any) -> Any:
        if getattr(self._ours, "busy", False) or not self._is_the_codes():
            return original(*args, **kwargs)
        # While we draw, or while a terminal prints a display, what is written is not the code's output.
        self._ours.busy = True
        try:
            with interrupts.held():
                record(*args, **kwargs)
            if self._on_text is None:
                with nullcontext() if threading.current_thread() is self._runner else self._route():
                    return original(*args, **kwargs)
            return len(args[0]) if args and isinstance(args[0], str) else None
        finally:
            self._ours.busy = False

    def _noting_new_bystanders(self) -> AbstractContextManager[None]:
        """A bystander's own threads are bystanders too, as with a timer that sets the next, or a server."""
        usual = threading.Thread.start

        def start(thread: threading.Thread) -> None:
            if not self._is_the_codes():
                self._bystanders.add(thread)
            usual(thread)

        return patched(threading.Thread, "start", start)

    def _is_the_codes(self) -> bool:
        """The running thread is a bystander too, when it serves one of the user's tasks during an `await`."""
        if not self._active:  # The code may have kept one of the taps.
            return False
        return _owner.get() is self._token or threading.current_thread() not in self._bystanders

    def _saw_text(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self._writes += 1
        if self._clear_on_next or not self._outputs or "text" not in self._outputs[-1]:
            self.add({"output_type": "stream", "text": BoundedText()})
        self._outputs[-1]["text"].add(text)
        if self._on_text and threading.current_thread() is self._runner:
            self._on_text(text)

    def _saw_display(self, data: dict[str, Any], *_: Any, **options: Any) -> None:
        display_id = (options.get("transient") or {}).get("display_id")
        if not options.get("update"):
            self.add({"output_type": "display_data", "data": data, "display_id": display_id})
            return
        for output in self._outputs:
            if output.get("display_id") == display_id:
                output["data"] = data

    def _saw_traceback(self, _kind: object, error: object, _lines: object) -> None:
        """Also for errors that IPython shows and does not raise, as from a `__repr__`, a plot or `%run`."""
        if isinstance(error, BaseException):
            self.add_error(error)

    def _saw_clear(self, wait: bool = False) -> None:
        self._clear_on_next = wait
        if not wait:
            self._outputs.clear()
            self._dropped = 0

    def _await_descriptors(self) -> None:
        """Output written straight to a file descriptor arrives late: wait until it goes quiet."""
        for _ in range(50):
            writes = self._writes
            time.sleep(0.004)
            if writes == self._writes:
                return


# Plots where no inline backend draws them, as in a terminal, and leaving the user's backend as it was.


def _open_figures() -> set[int]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return set(pyplot.get_fignums()) if pyplot else set()


@contextmanager
def catching_figures(capture: Capture, *, close: bool) -> Iterator[None]:
    """Add the figures that the code opens, and that nothing shows, to its outputs."""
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


@contextmanager
def keeping_backend(shell: Shell) -> Iterator[None]:
    """Undo a `matplotlib.use("Agg")` or a `%matplotlib`, after which the user's plots would stop with no word."""
    before, hooks = compat.matplotlib_backend(), list(shell.events.callbacks["post_execute"])
    try:
        yield
    finally:
        if before and compat.matplotlib_backend() != before:
            sys.modules["matplotlib"].rcParams["backend"] = before
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                with suppress(ImportError):  # The user's own first plot will say so.
                    pyplot.switch_backend(before)
            for hook in hooks:  # `%matplotlib` removes the one that draws inline figures.
                shell.events.register("post_execute", hook)
