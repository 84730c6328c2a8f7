"""verify_notebook, which is also what /verify runs. The fresh kernel itself is in `notebook/verify/`."""

from pathlib import Path

from ipy_agent import data
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import Action, Event, Forwarding, ToolOutput, Waiting
from ipy_agent.core.text import count, size
from ipy_agent.tools.base import Context, Output, Steps
from ipy_agent.undo.files.named_paths import named_in_notebook
from ipy_agent.undo.files.rerun import files_put_back

RUNS_FROM_THE_TOP = "runs from the top"  # the summary of a run that found no fault


def verify_notebook(context: Context, /) -> Steps:
    """Run the whole notebook in a fresh kernel, and report what fails, differs or leans on hidden state."""
    import psutil

    from ipy_agent.notebook.verify import verify
    from ipy_agent.notebook.verify.diagnosis import code_cells
    from ipy_agent.notebook.verify.variables import LiveKernel

    notebook, shell, frontend = context.notebook, context.shell, context.frontend
    files = context.recorder.files.another()  # a record of its own, which takes back what the run changes
    cells = notebook.cells(outputs=True)
    code = code_cells(cells)
    sources = [step.code for step in code if step.runs]
    if not sources:
        raise ToolError("There is no notebook with code to run here. For a file, use `ipy-agent verify NB.ipynb`.")
    folder = next((file.parent for file in notebook.own_files if file.exists()), Path(shell.starting_dir))
    files.ignore([*notebook.own_files, *notebook.other_files])
    named = frontend.on_main(lambda: named_in_notebook(sources, shell.user_ns, folder))
    yield Action(
        "command",  # and not "code", since it runs in another process and does not need the main thread
        f"Run {count(len(sources), 'cell')} again in a fresh kernel, and put back the files that they change",
        "\n\n# %%\n".join(sources),
        "python",
        warning=" ".join(filter(None, [_memory_warning(), files.beyond_undo(named)])),
        code="\n".join(map(shell.transform_cell, sources)),
        scope="Python code",
    )
    history = shell.history_manager.input_hist_raw
    live = frontend.on_main(lambda: LiveKernel.read(data.user_variables(shell), history, code))
    at_start = psutil.Process().environ()  # as the kernel started: variables that a cell set since are hidden state
    try:
        with files_put_back(files, named, frontend) as report:
            verdict = verify(
                cells,
                folder=folder,
                frontend=_InsideTheCall(frontend),
                live=live,
                linked=notebook.links_to_cells,
                environment=at_start,
                written=named.mentioned,
            )
    except AgentError as error:
        raise ToolError(str(error)) from None
    summary = RUNS_FROM_THE_TOP if verdict.ok else "other results" if verdict.ran else "does not run from the top"
    text, schema_text = (verdict.report(values=values) + report.markdown() for values in (True, False))
    return Output(text, summary, failed=not verdict.ran, schema_text=schema_text, findings=tuple(report.notes))


def _memory_warning() -> str:
    import psutil

    used, free = psutil.Process().memory_info().rss, data.free_memory()
    if used < free:
        return ""
    return f"Memory is short: this kernel holds {size(used)}, a second may need as much, and {size(free)} is free."


class _InsideTheCall(Forwarding):
    """Shows progress as the call's live output. A `Waiting` event would close the call in the view."""

    _last = ""

    def show(self, event: Event) -> None:
        if isinstance(event, Waiting) and event.label != self._last:
            self._last = event.label
            self._frontend.show(ToolOutput(f"\r{event.label} "))
