"""The chat as a widget, for pages that lack our extension. It carries the same JavaScript that the extension runs."""

import re
from pathlib import Path

import anywidget
from traitlets import Unicode

_STATIC = Path(__file__).parents[1] / "labextension" / "static" / "chat"


def _joined(pattern: str) -> str:
    return "\n".join(file.read_text("utf-8") for file in sorted(_STATIC.glob(pattern)))


class ChatWidget(anywidget.AnyWidget):
    """The conversation is never part of the widget's synced state, which Jupyter may save in the notebook."""

    # anywidget takes one JavaScript module, so ours are joined. Their top-level names must differ, and each import
    # must fit on one line.
    _esm = re.sub(r'^import .* from "\./\w+\.js";$', "", _joined("*.js"), flags=re.MULTILINE)
    _css = _joined("*.css")
    panel_id = Unicode().tag(sync=True)
