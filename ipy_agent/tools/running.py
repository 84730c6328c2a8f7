"""run_command."""

import importlib
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from ipy_agent.core.events import Action
from ipy_agent.core.text import as_on_screen, shorten
from ipy_agent.core.tool import Output, Steps
from ipy_agent.kernel import process
from ipy_agent.tools.context import Context

MAX_TIMEOUT = 24 * 3600


def run_command(
    context: Context, /, command: str, timeout: Annotated[float, Field(gt=0, le=MAX_TIMEOUT)] = 120
) -> Steps:
    """Run a shell command, such as `python script.py`. It gets no input, and is killed after `timeout` seconds."""
    yield Action("command", f"Run {shorten(command)}", command, "bash", command=command)
    return execute(context, command, timeout)


def execute(context: Context, command: str, timeout: float) -> Output:
    """Run a command that the gate has let through."""
    finished = process.run(context.sandbox.wrapped(command), context.environment(), timeout, context.frontend)
    importlib.invalidate_caches()  # A package may have just been installed.
    text = as_on_screen(finished.output).rstrip("\n")
    shown = "[Output that only the user can see.]" if text else "[No output.]"
    output = Output(text or shown, bare=shown)
    if finished.exit_code == 0:
        return output
    if finished.exit_code is None:
        note = f"Timed out after {timeout:g} s, and was killed. If it needs longer, pass a larger timeout."
        return replace(output.noting(note), summary="timed out", failed=True)
    status = f"exit code {finished.exit_code}"
    return replace(output.noting(status), summary=status, failed=True)
