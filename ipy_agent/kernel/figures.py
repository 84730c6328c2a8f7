"""Plots where no inline backend draws them, as in a terminal."""

import base64
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ipy_agent.kernel.capture import Capture


def _open_figures() -> set[int]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return set(pyplot.get_fignums()) if pyplot else set()


@contextmanager
def catching_figures(capture: Capture, *, close: bool) -> Iterator[None]:
    """Add the figures that the code opens, and that nothing shows, to its outputs."""
    before = _open_figures()
    yield
    for number in sorted(_open_figures() - before):
        pyplot, png = sys.modules["matplotlib.pyplot"], io.BytesIO()
        try:
            pyplot.figure(number).savefig(png, format="png", bbox_inches="tight")
            data = {"image/png": base64.b64encode(png.getvalue()).decode()}
        except Exception as error:
            data = {"text/plain": f"[a figure that cannot be drawn: {type(error).__name__}]"}
        capture.add({"output_type": "display_data", "data": data})
        if close:
            pyplot.close(number)
