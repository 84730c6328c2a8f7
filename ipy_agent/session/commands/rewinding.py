"""/undo, /redo and /retry."""

from dataclasses import asdict, replace

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Report
from ipy_agent.kernel.notebook.live import LiveNotebook
from ipy_agent.session.caller import Caller
from ipy_agent.session.options import Options
from ipy_agent.session.session import Session
from ipy_agent.session.turn import take_turn


def undo(session: Session, turns: str, caller: Caller) -> str:
    with session.exclusively():
        return session.rewind(caller, _number(turns, "undo"))


def redo(session: Session, turns: str, caller: Caller) -> str:
    with session.exclusively():
        return session.rewind(caller, _number(turns, "redo"), back=False)


def retry(session: Session, correction: str, caller: Caller) -> str:
    with session.exclusively():
        if not session.undoing.journal.done:
            raise AgentError("There is no turn to retry.")
        last = session.undoing.journal.done[-1]
        given = {name: value for name, value in asdict(caller.options).items() if value is not None}
        caller = replace(caller, options=Options(**last.options | given))
        session.open_model(caller)  # With no usable model, undo nothing.
        caller.frontend.show(Report(session.rewind(caller, 1)))
    # In its own cell, if it has one: that cell has just lost its marker, and Run All would ask it again.
    desk = session.desk(caller)
    cell = next((cell for cell in desk.own.cells() if cell.id == last.cell_id), None) if desk.page else None
    if cell and isinstance(desk.own, LiveNotebook) and last.prompt.rstrip() in cell.source:
        # The correction joins the prompt, so that the notebook says what was really asked.
        addition = f"\n{correction}" if "%%agent" in cell.source else f" {' '.join(correction.split())}"
        start, asked, end = cell.source.rpartition(last.prompt.rstrip())
        prompt = f"{asked}{addition}".rstrip()
        source = f"{start}{prompt}{end}"
        desk.own.rewrite(cell.id, cell.source, source)
        place = replace(caller.place, cell_id=cell.id, source=source)
        take_turn(session, prompt, replace(caller, place=place), answers_cell=True)
    else:
        take_turn(session, f"{last.prompt}\n{correction}".rstrip(), caller)
    return ""


def _number(text: str, command: str) -> int:
    if text and not (text.isdecimal() and len(text) < 6 and int(text) > 0):
        raise AgentError(f"Use `/{command}`, or `/{command} N` for several turns.")
    return int(text or 1)
