"""Asking a prompt again, from the state that its first attempt started from."""

from functools import partial
from pathlib import Path

from ipy_agent import data
from ipy_agent.core import interrupts, magic_syntax
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Notice, Question, Report
from ipy_agent.core.text import clip, count, joined, shorten
from ipy_agent.data.objects import Kind
from ipy_agent.kernel.analysis import names_in
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.effects import effects_of
from ipy_agent.kernel.outputs import error_name
from ipy_agent.notebook import markers
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.frontends import Notebooks
from ipy_agent.session import Caller, Session
from ipy_agent.undo.cells import CellRecord
from ipy_agent.undo.files.named_paths import named_in_notebook
from ipy_agent.undo.files.record import FileRecord
from ipy_agent.undo.journal import Entry
from ipy_agent.undo.variables import VariableRecord

_MAX_NAMED = 12
_MAX_SHOWN = 1_500  # characters of the cells to rerun, which the user has before them anyway
_OR_GO_ON = "To go on from the state as it is, write a new prompt."
_REMADE = (Kind.MODULE, Kind.FIGURE)  # Any attempt imports or draws these anew.


def before_prompt(session: Session, prompt: str, caller: Caller) -> None:
    """A prompt that failed, and is unchanged, keeps its work so far, to be carried on."""
    journal, cell_id = session.undoing.journal, caller.place.cell_id
    last = next(
        (entries[-1] for entries in (journal.done, journal.undone) if entries and entries[-1].cell_id == cell_id), None
    )
    is_done = bool(journal.done) and last is journal.done[-1]
    if not (last and is_done and last.failed and markers.digest(last.prompt) == markers.digest(prompt)):
        start_again(session, caller, last, cell_id)


def start_again(session: Session, caller: Caller, last: Entry | None, cell_id: str) -> None:
    """Undo `last`, and the failed turns that it carried on. What cannot go back takes a rerun, or else stops us."""
    done, notebooks, frontend = session.undoing.journal.done, session.notebooks(caller), caller.frontend
    cells = notebooks.own.cells() if notebooks.page else []
    own = {cell.id for cell in markers.earlier_cells(cells, cell_id)} | (last.cells if last else set())
    if not last and not own:
        return
    session.open_model(caller)  # With no usable model, undo nothing.
    first = next((at for at, cell in enumerate(cells) if cell.id == cell_id), None)
    first = next((at for at, cell in enumerate(cells) if cell.id in own), 0) if first is None else first
    above = [cell for cell in cells[:first] if _runs_again(cell)]
    variables: dict[str, str] = {}
    rerun = False
    while True:
        is_done = bool(done) and last is done[-1]
        variables |= frontend.on_main(partial(_variables_left, session, last, is_done, own, above))
        files = frontend.on_main(partial(_files_left, session, last, is_done, own, above)) if last else []
        if not rerun and (variables or files):
            _offer_rerun(caller, [*variables.values(), *files], above)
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
        _rerun(session, notebooks, caller, {cell.id for cell in above}, own, set(variables))


def _runs_again(cell: Cell) -> bool:
    is_skipped = "skip-execution" in cell.metadata.get("tags", ())
    has_prompt = magic_syntax.is_ours(cell.source) or any(map(magic_syntax.LINE.match, cell.source.splitlines()))
    return cell.cell_type == "code" and bool(cell.source.strip()) and not has_prompt and not is_skipped


def _variables_left(
    session: Session, last: Entry | None, is_done: bool, own: set[str], above: list[Cell]
) -> dict[str, str]:
    """A sentence for each variable from before the attempt that would still show its work."""
    namespace = session.shell.user_ns
    record = last.records.get("variables") if last else None
    if last and isinstance(record, VariableRecord):
        found = record.remains_by_name() if is_done else record.not_restored
        marked = _marked(namespace, set(found), own, since=last.ended)
    else:
        marked = _marked(namespace, set(), own, since=0) & _defined_by(above)
        found = {name: f"`{name}` was changed by this prompt's earlier cells." for name in sorted(marked)}
    return {
        name: sentence
        for name, sentence in found.items()
        if name in marked and (name not in namespace or data.fact_of(namespace[name]).kind not in _REMADE)
    }


def _files_left(session: Session, last: Entry, is_done: bool, own: set[str], above: list[Cell]) -> list[str]:
    """A sentence for each file that would still show the attempt's work. Raises if a rerun would load one."""
    record = last.records.get("files")
    if not isinstance(record, FileRecord):
        return record.remains() if record and is_done else []
    if not (left := record.remains_by_path() if is_done else record.not_restored()):
        return []

    def overwritten(sources: list[str]) -> set[str]:
        return named_in_notebook(sources, session.shell.user_ns, Path.cwd()).overwritten

    sources_above, created = [cell.source for cell in above], record.created() if is_done else set()
    older = left.keys() - created
    inputs = {path for path in older if any(Path(path).name in source for source in sources_above)}
    if spoilt := sorted(inputs - overwritten(sources_above)):
        raise AgentError(
            f"Nothing was asked again. {_why([left[path] for path in spoilt])} The cells above would load that. "
            f"`/undo` leaves any earlier version in the trash: put it back, rerun them, and try again. {_OR_GO_ON}"
        )
    # Run All writes a PDF or a workbook again with another date in it. Such an export is nothing to build on.
    reruns = list({run.source for run in list(cell_history.runs) if run.began > last.ended and run.cell_id in own})
    read_back = {path for path in older if "\n".join(reruns).count(Path(path).name) > 1}
    exports = overwritten(reruns) - inputs - read_back
    return [sentence for path, sentence in left.items() if path not in exports]


def _defined_by(cells: list[Cell]) -> set[str]:
    return {name for cell in cells for name in names_in(cell.source).defines}


def _marked(namespace: dict[str, object], names: set[str], own: set[str], since: float) -> set[str]:
    """Follow the attempt's mark on `names` through the cells run since. One that builds a variable afresh clears it."""
    for run in (run for run in list(cell_history.runs) if run.began > since):
        if run.cell_id in own:
            names |= effects_of(run.source, namespace).written()
        elif (cell := names_in(run.source)).uses & names:
            names |= cell.defines | cell.mutates
        elif run.succeeded:
            names -= cell.defines
    return names


def _why(remains: list[str]) -> str:
    more = [f"There are {len(remains) - _MAX_NAMED:,} more."] if len(remains) > _MAX_NAMED else []
    return " ".join(["A second attempt would build on what is left of the first.", *remains[:_MAX_NAMED], *more])


def _the_cells(cells: list[Cell]) -> str:
    return "the cell above" if len(cells) == 1 else f"the {count(len(cells), 'cell')} above"


def _offer_rerun(caller: Caller, remains: list[str], above: list[Cell]) -> None:
    """Returns only on a yes."""
    why = _why(remains)
    if above:
        detail = clip("\n\n".join(cell.source.strip() for cell in above), _MAX_SHOWN)
        question = Question(f"Rerun {_the_cells(above)}, and then ask again?", detail, "python", why.replace("`", ""))
        if caller.frontend.ask(question).approved:
            return
    raise AgentError(
        f"Nothing was asked again. {why} Rerun the cells above that make the data, and try again. {_OR_GO_ON}"
    )


def _rerun(
    session: Session, notebooks: Notebooks, caller: Caller, ids: set[str], own: set[str], names: set[str]
) -> None:
    """Run the cells with these `ids`, which must make each of `names` afresh."""
    namespace, cells = session.shell.user_ns, notebooks.own.cells()  # Undo may have changed them.
    above = [cell for cell in cells if cell.id in ids]
    # A cell may bind a name out of sight, as `%run` does.
    unseen = {name: id(namespace.get(name)) for name in names - _defined_by(above) if name.isidentifier()}
    for cell in above:
        with interrupts.held():
            execution = caller.frontend.on_main(partial(notebooks.own.run, cell.id, cell.source))
        if execution.interrupted:
            raise KeyboardInterrupt
        if error := error_name(execution.outputs):
            raise AgentError(f"The cell “{shorten(cell.source, 40)}” failed with {error}. Mend it, and try again.")
    if kept := [f"No cell above makes `{name}`." for name in sorted(unseen) if id(namespace.get(name)) == unseen[name]]:
        raise AgentError(f"Nothing was asked again. {_why(kept)} Make it afresh, and try again. {_OR_GO_ON}")
    caller.frontend.show(Notice(f"Reran {_the_cells(above)}, so this attempt starts afresh."))
    for cell in cells:
        if cell.id not in ids | own and cell.execution_count and _runs_again(cell):
            found = names_in(cell.source)
            if lost := sorted((found.defines | found.mutates) & names):
                text = f"Your cell “{shorten(cell.source, 40)}” had changed {joined(lost)}, and was not rerun."
                caller.frontend.show(Notice(text, "warning"))
