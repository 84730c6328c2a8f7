"""What ipywidgets show. A widget's display holds only its first state, so the present one is read from the kernel."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from ipy_agent.core.text import bounded
from ipy_agent.kernel.html_text import html_text
from ipy_agent.kernel.shell import Shell, in_kernel, patched

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_MAX_WIDGETS = 500
_MAX_VALUE = 2000


def widget_outputs(view: object) -> list[dict[str, Any]] | None:
    """Ordinary outputs that stand for a displayed widget. None if it is closed or belongs to an earlier kernel."""
    library = sys.modules.get("ipywidgets")
    if library is None or not isinstance(view, dict):
        return None
    root = library.widget_serialization["from_json"](f"IPY_MODEL_{view.get('model_id')}", None)
    if not isinstance(root, library.Widget):
        return None
    outputs: list[dict[str, Any]] = []
    waiting = [root]
    for _ in range(_MAX_WIDGETS):
        if not waiting:
            break
        widget = waiting.pop()
        if isinstance(widget, library.Box):
            waiting += reversed(widget.children)
        elif isinstance(widget, library.Output):
            outputs += widget.outputs
        elif isinstance(widget, library.Image) and widget.format != "url":
            outputs.append({"output_type": "display_data", "data": {"image/png": bytes(widget.value)}})
        else:
            outputs.append({"output_type": "stream", "text": _describe(widget, library)})
    return outputs


def _describe(widget: Any, library: Any) -> str:
    if isinstance(widget, library.HTML | library.HTMLMath | library.Label):
        return html_text(f"{widget.description} {widget.value}")
    # ipywidgets' own repr gives the state that differs from the defaults, but never a password.
    text = repr(widget)
    for part in ("layout", "style"):
        text = text.replace(f", {part}={getattr(widget, part, None)!r}", "")
    return bounded(text, _MAX_VALUE)


@contextmanager
def output_widgets_in_use(shell: Shell) -> Iterator[list[str]]:
    """The ids of the Output widgets whose `with` block is running, the innermost last. The list stays up to date.

    The page draws all outputs in that widget, and a `clear_output` there clears nothing else.
    """
    in_use: list[str] = []
    session = shell.kernel.session if in_kernel(shell) else None
    usual: Any = session and session.send

    def send(stream: object, kind: object, content: Any = None, *rest: Any, **named: Any) -> Any:
        match kind, content:
            case "comm_msg", {"comm_id": str(widget), "data": {"state": {"msg_id": str(request)}}}:
                in_use[:] = [other for other in in_use if other != widget] + ([widget] if request else [])
        return usual(stream, kind, content, *rest, **named)

    with patched(session, "send", send) if session else nullcontext():
        yield in_use
