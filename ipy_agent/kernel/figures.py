"""Plots where no inline backend draws them, as in a terminal, and leaving the user's backend as it was."""

import base64
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ipy_agent.kernel import internals
from ipy_agent.kernel.capture import Capture
from ipy_agent.kernel.shell import Shell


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
    before, hooks = internals.matplotlib_backend(), list(shell.events.callbacks["post_execute"])
    try:
        yield
    finally:
        if before and internals.matplotlib_backend() != before:
            sys.modules["matplotlib"].rcParams["backend"] = before
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                with suppress(ImportError):  # The user's own first plot will say so.
                    pyplot.switch_backend(before)
            for hook in hooks:  # `%matplotlib` removes the one that draws inline figures.
                shell.events.register("post_execute", hook)
