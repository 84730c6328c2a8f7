"""The widget: the page's code, and the way to and from it. Its synced state never holds the conversation."""

import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
from traitlets import Unicode

from ipy_agent.kernel import compat
from ipy_agent.kernel.shell import Shell
from ipy_agent.ui.panel.transcript import Json

_STATIC = Path(__file__).with_name("static")


def _joined(pattern: str) -> str:
    return "\n".join(file.read_text("utf-8") for file in sorted(_STATIC.glob(pattern)))


class ChatWidget(anywidget.AnyWidget):
    """`receive` gets each message with the id of the page that sent it."""

    # A widget is one module, so ours are joined and share their top-level names.
    _esm = re.sub(r'^import .* from "\./\w+\.js";$', "", _joined("*.js"), flags=re.MULTILINE)
    _css = _joined("*.css")
    panel_id = Unicode().tag(sync=True)

    def __init__(self, shell: Shell, receive: Callable[[Json, str], None]) -> None:
        panel_id = secrets.token_hex(16)
        super().__init__(model_id=panel_id, panel_id=panel_id)

        def by_comm(_widget: object, content: Json, _buffers: object) -> None:
            receive(content, compat.running_request(shell)["header"]["session"])

        def by_control(message: dict[str, Any]) -> None:
            receive(message["content"], message["header"]["session"])

        self.on_msg(by_comm)
        # Comm messages wait while a cell runs, and Stop must not. See static/link.js.
        self.stop_listening = compat.handle_requests(shell, "control", f"ipy_agent_{panel_id}", by_control)
