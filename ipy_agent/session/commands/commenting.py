"""A command that has acted comments itself out of its cell."""

import re
from contextlib import suppress

from ipy_agent.core.errors import ToolError
from ipy_agent.kernel.notebook.desk import Desk
from ipy_agent.kernel.notebook.live import LiveNotebook


def comment_out(desk: Desk, command: str) -> None:
    """Keep a command that must not happen twice from acting again when Run All comes by."""
    if not isinstance(desk.own, LiveNotebook):
        return
    with suppress(ToolError):
        for cell in desk.own.cells():
            if cell.id == desk.place.cell_id:
                desk.own.rewrite(cell.id, cell.source, _commented(cell.source, command))


def _commented(source: str, command: str) -> str:
    if command == "setkey":
        source = re.sub(r"/setkey\b.*", "/setkey", source)
    if source.lstrip().startswith("%%agent"):
        return "\n".join(f"# {line}" for line in source.strip().split("\n"))
    line = re.compile(rf"^([ \t]*)(%agent[ \t]+(?:--\S+[ \t]+(?:\S+[ \t]+)?)*/{command}\b.*)", re.MULTILINE)
    # An indented line leaves a `pass`, so that its block stays valid.
    return line.sub(lambda found: f"{found[1]}{'pass  ' * bool(found[1])}# {found[2]}", source)
