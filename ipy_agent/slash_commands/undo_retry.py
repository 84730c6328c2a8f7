"""/undo, /redo and /retry."""

from dataclasses import asdict, replace

from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import AgentError
from ipy_agent.notebook import markers
from ipy_agent.notebook.jupyterlab import LiveNotebook
from ipy_agent.retry import start_again
from ipy_agent.session import Caller, Session
from ipy_agent.settings import Options
from ipy_agent.turn import take_turn


def undo(session: Session, turns: str, caller: Caller) -> str:
    with session.exclusively():
        return session.rewind(caller, _number(turns, "undo"))


def redo(session: Session, turns: str, caller: Caller) -> str:
    with session.exclusively():
        return session.rewind(caller, _number(turns, "redo"), back=False)


def retry(session: Session, correction: str, caller: Caller) -> str:
    with session.exclusively():
        done, undone = session.undoing.journal.done, session.undoing.journal.undone
        if not done and not undone:
            raise AgentError("There is no turn to retry.")
        is_undone = undone and not (done and done[-1].turn is undone[-1].turn)
        last = undone[-1] if is_undone else done[-1]
        given = {name: value for name, value in asdict(caller.options).items() if value is not None}
        caller = replace(caller, options=Options(**last.options | given))
        start_again(session, caller, last, last.cell_id)
    # In its own cell, if it has one: that cell has just lost its marker, and Run All would ask it again.
    notebooks = session.notebooks(caller)
    cell = next((cell for cell in notebooks.own.cells() if cell.id == last.cell_id), None) if notebooks.page else None
    worded = markers.prompt_in(cell.source) if cell else ""  # The user may have reworded it since.
    if cell and worded and isinstance(notebooks.own, LiveNotebook):
        # The correction joins the prompt, so that the notebook says what was really asked.
        addition = f"\n{correction}" if magic_syntax.CELL.match(cell.source) else f" {' '.join(correction.split())}"
        start, last_line, end = cell.source.rpartition(worded.splitlines()[-1])
        source = f"{start}{last_line}{addition.rstrip()}{end}"
        notebooks.own.rewrite(cell.id, cell.source, source)
        caller = replace(caller, place=replace(caller.place, cell_id=cell.id, source=source))
        take_turn(session, markers.prompt_in(source), caller, answers_cell=True, is_retry=True)
    else:
        take_turn(session, f"{last.prompt}\n{correction}".rstrip(), caller)
    return ""


def _number(text: str, command: str) -> int:
    if text and not (text.isdecimal() and len(text) < 6 and int(text) > 0):
        raise AgentError(f"Use `/{command}`, or `/{command} N` for several turns.")
    return int(text or 1)
