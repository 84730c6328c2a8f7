"""verify_notebook, which /verify shares."""

from pathlib import Path

from ipy_agent import data
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import Action, Event, Forwarding, Host, ToolOutput, Waiting
from ipy_agent.core.text import count, size
from ipy_agent.core.tool import Output, Steps
from ipy_agent.kernel.notebook.desk import Desk
from ipy_agent.kernel.shell import Shell
from ipy_agent.tools.context import Context


def verify_notebook(context: Context, /) -> Steps:
    """Run the whole notebook in a fresh kernel, and report what fails, differs or leans on hidden state."""
    return verification(context.desk, context.shell, context.frontend)


def verification(desk: Desk, shell: Shell, frontend: Host) -> Steps:
    import psutil

    from ipy_agent.kernel.verify import verify
    from ipy_agent.kernel.verify.steps import steps_of

    cells = desk.own.cells(outputs=True)
    sources = [step.code for step in steps_of(cells) if step.runs]
    if not sources:
        raise ToolError("There is no notebook with code to run here. For a file, use `ipy-agent verify NB.ipynb`.")
    yield Action(
        "command",  # It runs in a process of its own, and leaves the kernel free.
        f"Run {count(len(sources), 'cell')} again in a fresh kernel, side effects and all",
        "\n\n# %%\n".join(sources),
        "python",
        warning=_memory_warning(),
        code="\n".join(map(shell.transform_cell, sources)),
        scope="Python code",
    )
    names = frontend.on_main(lambda: list(data.user_variables(shell)))
    folder = next((file.parent for file in desk.own_files if file.exists()), Path(shell.starting_dir))
    at_start = psutil.Process().environ()  # What a cell has set since is hidden state too.
    try:
        verdict = verify(
            cells, folder=folder, frontend=_InsideTheCall(frontend), live_names=names, environment=at_start
        )
    except AgentError as error:
        raise ToolError(str(error)) from None
    summary = "runs from the top" if verdict.ok else "other outputs" if verdict.ran else "does not run from the top"
    return Output(verdict.report(values=True), summary, failed=not verdict.ran, bare=verdict.report(values=False))


def _memory_warning() -> str:
    import psutil

    used, free = psutil.Process().memory_info().rss, data.free_memory()
    if used < free:
        return ""
    return f"Memory is short: this kernel holds {size(used)}, a second may need as much, and {size(free)} is free."


class _InsideTheCall(Forwarding):
    """Progress as the call's live output, where a spinner of its own would end the call's line."""

    _last = ""

    def show(self, event: Event) -> None:
        if isinstance(event, Waiting) and event.label != self._last:
            self._last = event.label
            self._frontend.show(ToolOutput(f"\r{event.label} "))
