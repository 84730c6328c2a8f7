"""insert_cell."""

import secrets
from typing import Literal

from ipy_agent.core.events import Action
from ipy_agent.core.text import shorten
from ipy_agent.core.tool import Output, Steps
from ipy_agent.kernel.execution import run_in_place
from ipy_agent.kernel.outputs import error_name, read_outputs
from ipy_agent.tools.context import Context


def insert_cell(
    context: Context, /, source: str, cell_type: Literal["code", "markdown"] = "code", run: bool = True
) -> Steps:
    """Add a cell to the notebook. A code cell runs in the user's namespace, unless `run` is false."""
    runs = run and cell_type == "code"
    language: Literal["python", "text"] = "python" if cell_type == "code" else "text"
    yield Action("code" if runs else "add_cell", f"Cell: {shorten(source)}", source, language, in_place=True)
    if not runs:
        return Output("Shown to the user, and not run.", "not run")
    execution = run_in_place(context.shell, source, secrets.token_hex(4))
    if execution.interrupted:
        raise KeyboardInterrupt
    text, pictures = read_outputs(execution.outputs)
    error = error_name(execution.outputs)
    return Output(text or "[No output.]", error or f"[{execution.count}]", tuple(pictures), failed=bool(error))
