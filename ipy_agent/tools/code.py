"""run_python and inspect_variable, and running a cell. Results say what the code did to the data."""

from collections.abc import Callable
from dataclasses import replace

from ipy_agent import data
from ipy_agent.core import interrupts
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action, ToolOutput
from ipy_agent.core.text import shorten
from ipy_agent.kernel.analysis import names_in
from ipy_agent.kernel.execute import Execution
from ipy_agent.kernel.outputs import error_line, error_name, read_outputs, without_values
from ipy_agent.notebook.base import MAX_SOURCE, Notebook
from ipy_agent.tools.base import CellOutcome, Context, Output, Steps
from ipy_agent.undo.global_state import GlobalStateRecord

_MAX_CHANGES = 12
_NO_SUCH_COLUMN = ("KeyError", "ColumnNotFoundError")


def run_python(context: Context, /, code: str) -> Steps:
    """Run Python that sees the user's variables, and get its output and last expression.
    For looking and trying: it adds no cell, and the names it binds are gone after this turn."""
    yield Action("code", f"Python: {shorten(code)}", code, "python", code=code, editable="code")

    def run() -> Execution:
        return Execution(None, context.scratch.run(code, lambda text: context.frontend.show(ToolOutput(text))), False)

    settings = GlobalStateRecord()
    with settings.step(code):
        output = _run_and_report(context, code, run, "[No output. To see a value, print it.]", in_scratch=True)
    changed = ["data"] if output.findings else []
    if groups := settings.groups():
        changed.append(f"settings ({', '.join(groups)})")
    if not changed:
        return output
    what = " and ".join(changed)
    return output.noting(f"This changed the user's {what} with no record. Such a change belongs in a cell.")


def inspect_variable(context: Context, /, name: str) -> Steps:
    """Describe a variable without running anything: type, shape, columns and a sample, or signature and source."""
    yield Action("read", f"Inspect {shorten(name)}")

    def describe() -> str:
        sharing = replace(context.sharing(), may_read=lambda file: not context.paths.concern(file, writing=False))
        return data.describe(name, context.shell, sharing)

    text = context.frontend.on_main(describe)
    return Output(text, schema_text=None if context.values else text)


def run_as_cell(context: Context, cell_id: str, source: str) -> Output:
    def run() -> Execution:
        execution = context.notebook.run(cell_id, source)
        context.cells_run.pop(cell_id, None)
        context.cells_run[cell_id] = CellOutcome(source, error_name(execution.outputs), error_line(execution.outputs))
        return _with_next_input(context.notebook, cell_id, execution)

    names = names_in(source)
    borrowed = sorted(context.scratch.names & (names.uses - (names.deferred & names.defines)))
    output = replace(_run_and_report(context, source, run, "[No output.]"), cell_id=cell_id)
    if borrowed:
        return output.noting(f"Cells cannot see what run_python bound to {', '.join(borrowed)}. Define it in a cell.")
    return output


def _run_and_report(
    context: Context, code: str, run: Callable[[], Execution], if_silent: str, *, in_scratch: bool = False
) -> Output:
    context.known_names.saw_code(code)
    step = context.recorder.variables.step(code, context.scratch.values if in_scratch else {})
    with step as found, interrupts.held():  # `run` allows interrupts again, once its patches are in place.
        execution = run()
    if execution.interrupted:
        raise KeyboardInterrupt
    sharing = context.sharing()
    changes = [text for change in found if (text := change.text(data.EVERYTHING))]
    for_model = [text for change in found if (text := change.text(sharing))]
    text, pictures = read_outputs(execution.outputs)
    error = error_name(execution.outputs)
    # A failed `!command` does not fail its cell, as it would not for the user.
    exit_code = next((f"exit code {o['exit_code']}" for o in reversed(execution.outputs) if "exit_code" in o), "")
    summary = error or exit_code or (f"[{execution.count}]" if execution.count else "")
    schema_text = without_values(execution.outputs) or if_silent
    output = Output(text or if_silent, summary, tuple(pictures), failed=bool(error), schema_text=schema_text)
    if len(changes) > _MAX_CHANGES:
        changes[_MAX_CHANGES:] = for_model[_MAX_CHANGES:] = [f"and {len(changes) - _MAX_CHANGES:,} more"]
    output = output.noting("; ".join(for_model)).noting(execution.caveat)
    if error in _NO_SUCH_COLUMN:
        names = names_in(code)
        output = output.noting(
            data.columns_of(data.summarize_variables(context.shell), names.uses | names.defines, sharing)
        )
    return replace(output, findings=tuple(changes))


def _with_next_input(notebook: Notebook, cell_id: str, execution: Execution) -> Execution:
    """If a magic such as %load offered text for a cell, put it there as a front end would, and tell the model."""
    if (offered := execution.next_input) is None or execution.interrupted:
        return execution
    text = offered.text.replace("\r\n", "\n")
    try:
        if len(text) > MAX_SOURCE:
            raise ToolError(f"A cell may hold {MAX_SOURCE:,} characters. Use %run.")
        cell = next((cell for cell in notebook.cells() if cell.id == cell_id), None)
        if offered.replace and cell:
            notebook.require_changeable(cell)
            holder = notebook.edit(cell, text)
        else:
            holder = notebook.insert(text, "code", cell_id if cell else None)
        note = f"Cell {holder} now holds the loaded text, which has not run. Read it, or run it with run_cell."
    except ToolError as error:
        note = f"The loaded text was put in no cell. {error}"
    return replace(execution, caveat=f"{execution.caveat} {note}".strip())
