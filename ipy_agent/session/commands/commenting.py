"""A command that has acted comments itself out of its cell."""

import re
from contextlib import suppress

from ipy_agent.core import magics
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
                desk.own.rewrite(cell.id, cell.source, commented(cell.source, command))


def commented(source: str, command: str) -> str:
    def without_key(text: str) -> str:
        return "".join(text.partition("/setkey")[:2]) if command == "setkey" else text

    def comment(line: re.Match[str]) -> str:
        indent, magic, arguments = line.groups()
        if magics.leading_options(arguments)[1].split()[:1] != [f"/{command}"]:
            return line[0]
        # An indented line leaves a `pass`, so that its block stays valid.
        return f"{indent}{'pass  ' * bool(indent)}# {without_key(magic)}"

    if magics.CELL.match(source):
        return "\n".join(f"# {line}" for line in without_key(source).strip().split("\n"))
    return re.sub(r"^([ \t]*)(%agent[ \t](.*))", comment, source, flags=re.MULTILINE)
