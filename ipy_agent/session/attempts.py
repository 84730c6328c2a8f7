"""Asking a prompt again, from the state that its first attempt started from."""

from ipy_agent import data
from ipy_agent.core import interrupts, magics
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Question, Report
from ipy_agent.core.text import count, shorten
from ipy_agent.data.objects import Kind
from ipy_agent.kernel.activity import activity
from ipy_agent.kernel.analysis.effects import effects_of
from ipy_agent.kernel.analysis.names import names_in
from ipy_agent.kernel.notebook.cell import Cell
from ipy_agent.kernel.notebook.desk import Desk
from ipy_agent.kernel.outputs import error_name
from ipy_agent.safety.gate import APPROVING
from ipy_agent.session import answered
from ipy_agent.session.caller import Caller
from ipy_agent.session.session import Session
from ipy_agent.undo.cells import CellRecord
from ipy_agent.undo.journal import Entry
from ipy_agent.undo.variables import VariableRecord

_MAX_NAMED = 12
_REMADE = (Kind.MODULE, Kind.FIGURE)  # Any attempt imports or draws these anew.


def before_prompt(session: Session, prompt: str, caller: Caller) -> None:
    """A prompt that failed, and is unchanged, keeps its work so far, to be carried on."""
    journal, cell_id = session.undoing.journal, caller.place.cell_id
    last = next(
        (entries[-1] for entries in (journal.done, journal.undone) if entries and entries[-1].cell_id == cell_id), None
    )
    is_done = bool(journal.done) and last is journal.done[-1]
    if not (last and is_done and last.failed and answered.digest(last.prompt) == answered.digest(prompt)):
        start_again(session, caller, last, cell_id)


def start_again(session: Session, caller: Caller, last: Entry | None, cell_id: str) -> None:
    """Undo `last`, and the failed turns that it carried on. What cannot go back takes a rerun, or else stops us."""
    done, desk, frontend = session.undoing.journal.done, session.desk(caller), caller.frontend
    cells = desk.own.cells() if desk.page else []
    own = {cell.id for cell in answered.earlier_cells(cells, cell_id)} | (last.cells if last else set())
    if not last and not own:
        return
    session.open_model(caller)  # With no usable model, undo nothing.
    first = next((at for at, cell in enumerate(cells) if cell.id == cell_id), None)
    first = next((at for at, cell in enumerate(cells) if cell.id in own), 0) if first is None else first
    above, rerun = [cell for cell in cells[:first] if _runs_again(cell)], False
    while True:
        is_done = bool(done) and last is done[-1]
        if not rerun and (remains := _remains(session, desk, caller, last, is_done, own, above)):
            _offer_rerun(caller, remains, above)
            rerun = True
        if not (last and is_done):
            break
        if isinstance(record := last.records.get("cells"), CellRecord):
            record.forget(cell_id)  # The user may just have rewritten it.
        frontend.show(Report(session.rewind(caller, 1)))
        if done and done[-1].turn is last.turn:
            raise AgentError("The first attempt could not be undone in full, so nothing was asked again.")
        if not (cell_id and done and done[-1].cell_id == cell_id and done[-1].failed):
            break
        last = done[-1]
    if rerun:
        ids = {cell.id for cell in above}
        _rerun(desk, caller, [cell for cell in desk.own.cells() if cell.id in ids])  # Undo may have changed them.


def _runs_again(cell: Cell) -> bool:
    is_skipped = "skip-execution" in cell.metadata.get("tags", ())
    has_prompt = magics.is_ours(cell.source) or any(map(magics.LINE.match, cell.source.splitlines()))
    return cell.cell_type == "code" and bool(cell.source.strip()) and not has_prompt and not is_skipped


def _remains(
    session: Session, desk: Desk, caller: Caller, last: Entry | None, is_done: bool, own: set[str], above: list[Cell]
) -> list[str]:
    """A sentence for each thing from before the attempt that would still show its work."""
    namespace = session.shell.user_ns

    def of_variables() -> list[str]:
        record = last.records.get("variables") if last else None
        if last and isinstance(record, VariableRecord):
            found = record.remains_by_name() if is_done else record.not_restored
            marked = _marked(namespace, set(found), own, since=last.ended)
        else:
            defined = {name for cell in above for name in names_in(cell.source).defines}
            marked = _marked(namespace, set(), own, since=0) & defined
            found = {name: f"`{name}` was changed by this prompt's earlier cells." for name in sorted(marked)}
        return [
            sentence
            for name, sentence in found.items()
            if name in marked and (name not in namespace or data.fact_of(namespace[name]).kind not in _REMADE)
        ]

    files = last.records.get("files") if last and is_done else None
    return caller.frontend.on_main(lambda: of_variables() + (files.remains() if files else []))


def _marked(namespace: dict[str, object], names: set[str], own: set[str], since: float) -> set[str]:
    """Follow the attempt's mark on `names` through the cells run since. One that builds a variable afresh clears it."""
    for run in (run for run in list(activity.runs) if run.began > since):
        if run.cell_id in own:
            names |= effects_of(run.source, namespace).written()
        elif (cell := names_in(run.source)).uses & names:
            names |= cell.defines | cell.mutates
        elif run.succeeded:
            names -= cell.defines
    return names


def _offer_rerun(caller: Caller, remains: list[str], above: list[Cell]) -> None:
    """Returns only on a yes."""
    more = [f"There are {len(remains) - _MAX_NAMED:,} more."] * (len(remains) > _MAX_NAMED)
    why = " ".join(["A second attempt would build on what is left of the first.", *remains[:_MAX_NAMED], *more])
    if above:
        detail = "\n".join(shorten(cell.source, 80) for cell in above)
        title = f"Rerun the {count(len(above), 'cell')} above, and then ask again?"
        if (caller.frontend.ask(Question(title, detail, "python", why)) or "").strip().lower() in APPROVING:
            return
    raise AgentError(
        f"Nothing was asked again. {why} Rerun the cells above that make the data, and try again. "
        "To go on from the state as it is, write a new prompt."
    )


def _rerun(desk: Desk, caller: Caller, cells: list[Cell]) -> None:
    for cell in cells:
        with interrupts.held():
            execution = caller.frontend.on_main(lambda: desk.own.run(cell.id, cell.source))  # noqa: B023 (runs at once)
        if execution.interrupted:
            raise KeyboardInterrupt
        if error := error_name(execution.outputs):
            raise AgentError(f"The cell “{shorten(cell.source, 40)}” failed with {error}. Mend it, and try again.")
