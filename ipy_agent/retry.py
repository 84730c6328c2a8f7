"""/retry, and running an edited prompt again: both undo the first attempt, so the second starts from the same state.

If undo cannot take a variable or a file back, the user is offered a rerun of the cells above. Otherwise we refuse.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from ipy_agent import data
from ipy_agent.core import interrupts, magic_syntax
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Notice, Question, Report, Turn
from ipy_agent.core.text import clip, count, joined, shorten
from ipy_agent.data.objects import Kind
from ipy_agent.kernel.analysis import names_in
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.effects import effects_of
from ipy_agent.kernel.outputs import error_name
from ipy_agent.notebook import answers, markers
from ipy_agent.notebook.base import Cell, KernelNotebook
from ipy_agent.notebook.report.chat import exchanges_in
from ipy_agent.session import Caller, Session
from ipy_agent.settings import Options
from ipy_agent.turn import OldAnswer, require_sendable, take_turn
from ipy_agent.undo.cells import CellRecord
from ipy_agent.undo.files.named_paths import named_in_notebook
from ipy_agent.undo.files.record import FileRecord
from ipy_agent.undo.journal import Entry, parts_of
from ipy_agent.undo.variables import VariableRecord

REFRESH_TASK = (
    "Cells have run again since your answer, and no longer give its figures. Give the whole answer again, from "
    "their outputs as they are now, and change no cell. If they now cover something else, say what."
)
REFRESH_IN_CHAT = f"{REFRESH_TASK} The old answer is earlier in this conversation."
_MAX_NAMED = 12
_MAX_SHOWN = 1_500  # characters of the cells to rerun, which the user has on the screen anyway
_OR_GO_ON = "To go on from the state as it is, write a new prompt."
_MADE_AFRESH = (Kind.MODULE, Kind.FIGURE)  # Any attempt imports or draws these anew, so a leftover does no harm.


def retry(session: Session, correction: str, caller: Caller) -> Turn:
    with session.exclusively():
        done, undone = session.undo_history.journal.done, session.undo_history.journal.undone
        if not done and not undone:
            raise AgentError("There is no turn to retry.")
        is_undone = undone and not (done and done[-1].turn == undone[-1].turn)
        last = undone[-1] if is_undone else done[-1]
        if last.origin != "prompt":
            step = "/rerun" if last.origin == "rerun" else "an outside agent's work"
            raise AgentError(f"The last step was {step}, which has no prompt to ask again. /undo takes it back.")
        given = {name: value for name, value in asdict(caller.options).items() if value is not None}
        caller = replace(caller, options=Options(**last.options | given))
        require_sendable(prompt := f"{last.prompt}\n{correction}".rstrip())
        _start_again(session, caller, last, last.cell_id)

        # The prompt is asked in its own cell, if it has one: undo took the marker off, and Run All would ask again.
        notebook = session.notebook(caller)
        if last.prompt.startswith(REFRESH_TASK):
            old = next(_out_of_date(notebook, tuple(magic_syntax.CELL_MENTION.findall(last.prompt))), None)
            return take_turn(session, prompt, caller, refreshes=old)
        cell = next((cell for cell in notebook.live_cells() if cell.id == last.cell_id), None)
        if not (cell and markers.prompt_in(cell.source)):
            return take_turn(session, prompt, caller)
        source = _with_correction(cell.source, correction)
        notebook.rewrite(cell.id, cell.source, source)
        caller = replace(caller, info=replace(caller.info, cell_id=cell.id, source=source))
        return take_turn(session, markers.prompt_in(source), caller, answers_cell=True)


def refresh(session: Session, arguments: str, caller: Caller) -> Turn:
    """Give an answer again: the one whose cell is named, or else the last that is out of date.

    The button under an answer in the chat sends the figures that are out of date, and the cells that gave them.
    """
    with session.exclusively():
        notebook, named = session.notebook(caller), tuple(magic_syntax.CELL_MENTION.findall(arguments))
        cells = notebook.live_cells()
        listed = magic_syntax.CELL_MENTION.sub("", arguments).strip()
        if named and listed and not any(answers.is_answer(cell) and cell.id.startswith(named) for cell in cells):
            in_chat = OldAnswer(listed.split(", "), named)
            in_cells = _out_of_date(notebook, ())  # The chat also shows the answers that are cells.
            old = next((each for each in in_cells if set(in_chat.figures) <= set(each.figures)), in_chat)
        elif found := [*_out_of_date(notebook, named)] or ([] if named else _out_of_date_in_chat(session, notebook)):
            old = found[0]
        else:
            raise AgentError("No answer is out of date. For a new one, ask the question again.")
        attached = [f"@cell:{cell.id}" for cell in cells if cell.id in old.sources]
        task = REFRESH_TASK if old.cell else REFRESH_IN_CHAT
        return take_turn(session, " ".join([task, *attached]), caller, refreshes=old)


def _out_of_date(notebook: KernelNotebook, named: tuple[str, ...]) -> Iterator[OldAnswer]:
    """The answers that are out of date, among the `named` cells or else among all. The last comes first."""
    given = [cell for cell in notebook.live_cells() if answers.is_answer(cell) and cell.id.startswith(named or "")]
    cells = notebook.cells(outputs=True) if given else []
    for cell in reversed(given):
        if gone := answers.out_of_date(cell, cells):
            yield OldAnswer(gone, [cell.id, *(figure.cell_id for figure in answers.figures_of(cell))], cell)


def _out_of_date_in_chat(session: Session, notebook: KernelNotebook) -> list[OldAnswer]:
    """The chat's last answer with linked figures, if it is out of date. Those before it may have been given again."""
    exchanges = exchanges_in(session.conversation.history.messages, ())
    for exchange in reversed([each for each in exchanges if each.place == "chat"]):
        if sources := [figure.cell_id for figure in exchange.figures if figure.source == "cell"]:
            gone = answers.out_of_date(answers.as_cell(exchange.answer, exchange.figures), notebook.cells(outputs=True))
            return [OldAnswer(gone, sources)] if gone else []
    return []


def undo_earlier_attempt(session: Session, prompt: str, caller: Caller) -> None:
    """Before a prompt's cell is answered again. An unchanged prompt that failed keeps its work, and carries it on."""
    journal, cell_id = session.undo_history.journal, caller.info.cell_id
    latest = [entries[-1] for entries in (journal.done, journal.undone) if entries]
    is_ours = partial(markers.is_asked_again, caller.info, caller.options.answered, prompt)
    last = next((entry for entry in latest if entry.cell_id == cell_id and is_ours(entry.prompt)), None)
    is_done = bool(journal.done) and last is journal.done[-1]
    if not (last and is_done and last.failed and markers.digest(last.prompt) == markers.digest(prompt)):
        _start_again(session, caller, last, cell_id)
    if not caller.info.is_live and (last or caller.options.answered):
        state = "" if last else " Its work was not undone."
        text = f"This prompt was asked before.{state} Delete the cells that it added then, or Run All will run both."
        caller.frontend.show(Notice(text, "warning"))


def _with_correction(source: str, correction: str) -> str:
    """Add the correction to the prompt in its cell, so that the notebook says what was really asked."""
    addition = f"\n{correction}" if magic_syntax.CELL.match(source) else f" {' '.join(correction.split())}"
    start, last_line, end = source.rpartition(markers.prompt_in(source).splitlines()[-1])
    return f"{start}{last_line}{addition.rstrip()}{end}"


def _start_again(session: Session, caller: Caller, last: Entry | None, cell_id: str) -> None:
    """Undo `last`, and the failed turns that it carried on. `last` is None if the journal no longer has the turn."""
    done, notebook, frontend = session.undo_history.journal.done, session.notebook(caller), caller.frontend
    cells = notebook.live_cells()
    attempt_ids = {cell.id for cell in markers.earlier_cells(cells, cell_id)} | (last.cells if last else set())
    if not last and not attempt_ids:
        return
    session.open_model(caller)  # If no model can be used, this raises before anything is undone.
    start = next((at for at, cell in enumerate(cells) if cell.id == cell_id), None)
    if start is None:
        start = next((at for at, cell in enumerate(cells) if cell.id in attempt_ids), 0)
    attempt = _Attempt(session.shell.user_ns, attempt_ids, [cell for cell in cells[:start] if _can_rerun(cell)])
    variables: dict[str, str] = {}
    must_rerun = False
    while True:
        is_done = bool(done) and last is done[-1]
        variables |= frontend.on_main(partial(attempt.variables_left, last, is_done))
        files = frontend.on_main(partial(attempt.files_left, last, is_done)) if last else []
        if not must_rerun and (variables or files):
            _require_consent_to_rerun(caller, [*variables.values(), *files], attempt.above)
            must_rerun = True
        if not (last and is_done):
            break
        if isinstance(record := last.records.get("cells"), CellRecord):
            record.forget(cell_id)  # The user may just have rewritten the prompt, which undo must not take back.
        frontend.show(Report(session.undo(caller, 1)))
        if done and done[-1].turn == last.turn:
            raise AgentError("The first attempt could not be undone in full, so nothing was asked again.")
        if not (cell_id and done and done[-1].cell_id == cell_id and done[-1].failed):
            break
        last = done[-1]
    if must_rerun:
        _rerun_above(notebook, caller, attempt, set(variables))


@dataclass(frozen=True)
class _Attempt:
    """An earlier attempt at a prompt, and what would be left of it after undo. `is_done` means not yet undone."""

    namespace: dict[str, object]
    cell_ids: set[str]  # of the cells that it wrote
    above: list[Cell]  # the cells above it that can be rerun

    def variables_left(self, entry: Entry | None, is_done: bool) -> dict[str, str]:
        """A sentence for each variable from before the attempt that would still show its work, by name."""
        record = entry.records.get("variables") if entry else None
        if entry and isinstance(record, VariableRecord):
            found = record.remains_by_name() if is_done else record.not_restored
            affected = self._affected(set(found), since=entry.ended)
        else:
            affected = self._affected(set(), since=0) & _defined_by(self.above)
            found = {name: f"`{name}` was changed by this prompt's earlier cells." for name in sorted(affected)}
        return {
            name: sentence
            for name, sentence in found.items()
            if name in affected
            and (name not in self.namespace or data.summarize(self.namespace[name]).type.kind not in _MADE_AFRESH)
        }

    def files_left(self, entry: Entry, is_done: bool) -> list[str]:
        """A sentence for each file that would still show the attempt's work. Raises if a rerun would load one."""
        records = [part for part in parts_of(entry.records.get("files")) if isinstance(part, FileRecord)]
        return [sentence for record in records for sentence in self._files_left_by(record, entry, is_done)]

    def _files_left_by(self, record: FileRecord, entry: Entry, is_done: bool) -> list[str]:
        if not (left := record.remains_by_path() if is_done else record.not_restored()):
            return []
        sources_above = [cell.source for cell in self.above]
        existed_before = left.keys() - (record.created() if is_done else set())
        inputs = {path for path in existed_before if any(Path(path).name in source for source in sources_above)}
        if spoilt := sorted(inputs - self._overwritten_by(sources_above)):
            raise AgentError(
                f"Nothing was asked again. {_why([left[path] for path in spoilt])} The cells above would load that. "
                f"`/undo` leaves any earlier version in the trash: put it back, rerun them, and try again. {_OR_GO_ON}"
            )
        # Run All may have exported a PDF or a workbook again, with another date in it. If no cell reads such a file
        # back, the second attempt cannot build on it.
        runs = [run for run in list(cell_history.runs) if run.began > entry.ended and run.cell_id in self.cell_ids]
        reruns = list({run.source for run in runs})
        read_back = {path for path in existed_before if "\n".join(reruns).count(Path(path).name) > 1}
        exports = self._overwritten_by(reruns) - inputs - read_back
        return [sentence for path, sentence in left.items() if path not in exports]

    def _overwritten_by(self, sources: list[str]) -> set[str]:
        return named_in_notebook(sources, self.namespace, Path.cwd()).overwritten

    def _affected(self, names: set[str], since: float) -> set[str]:
        """Follow `names` through the cells run since: what is computed from them joins, and what is rebuilt leaves."""
        for run in (run for run in list(cell_history.runs) if run.began > since):
            if run.cell_id in self.cell_ids:
                names |= effects_of(run.source, self.namespace).written()
            elif (cell := names_in(run.source)).uses & names:
                names |= cell.defines | cell.mutates
            elif run.succeeded:
                names -= cell.defines
        return names


def _require_consent_to_rerun(caller: Caller, leftovers: list[str], above: list[Cell]) -> None:
    why = _why(leftovers)
    if above:
        detail = clip("\n\n".join(cell.source.strip() for cell in above), _MAX_SHOWN)
        question = Question(f"Rerun {_the_cells(above)}, and then ask again?", detail, "python", why.replace("`", ""))
        if caller.frontend.ask(question).approved:
            return
    raise AgentError(
        f"Nothing was asked again. {why} Rerun the cells above that make the data, and try again. {_OR_GO_ON}"
    )


def _rerun_above(notebook: KernelNotebook, caller: Caller, attempt: _Attempt, names: set[str]) -> None:
    """Rerun the cells above the attempt, which must make each variable in `names` afresh."""
    namespace, cells = attempt.namespace, notebook.cells()  # Read again, since undo may have changed their source.
    above_ids = {cell.id for cell in attempt.above}
    above = [cell for cell in cells if cell.id in above_ids]
    # A cell may bind a name without showing it, as `%run` does. For such names, see whether the object is replaced.
    old_ids = {name: id(namespace.get(name)) for name in names - _defined_by(above) if name.isidentifier()}
    for cell in above:
        with interrupts.held():
            execution = caller.frontend.on_main(partial(notebook.run, cell.id, cell.source))
        if execution.interrupted:
            raise KeyboardInterrupt
        if error := error_name(execution.outputs):
            raise AgentError(f"The cell “{shorten(cell.source, 40)}” failed with {error}. Mend it, and try again.")
    if kept := [name for name in sorted(old_ids) if id(namespace.get(name)) == old_ids[name]]:
        why = _why([f"No cell above makes `{name}`." for name in kept])
        raise AgentError(f"Nothing was asked again. {why} Make it afresh, and try again. {_OR_GO_ON}")
    caller.frontend.show(Notice(f"Reran {_the_cells(above)}, so this attempt starts afresh."))
    for cell in cells:
        if cell.id not in above_ids | attempt.cell_ids and cell.execution_count and _can_rerun(cell):
            found = names_in(cell.source)
            if lost := sorted((found.defines | found.mutates) & names):
                text = f"Your cell “{shorten(cell.source, 40)}” had changed {joined(lost)}, and was not rerun."
                caller.frontend.show(Notice(text, "warning"))


def _can_rerun(cell: Cell) -> bool:
    is_skipped = "skip-execution" in cell.tags
    has_prompt = magic_syntax.is_ours(cell.source) or any(map(magic_syntax.LINE.match, cell.source.splitlines()))
    return cell.cell_type == "code" and bool(cell.source.strip()) and not has_prompt and not is_skipped


def _defined_by(cells: list[Cell]) -> set[str]:
    return {name for cell in cells for name in names_in(cell.source).defines}


def _why(leftovers: list[str]) -> str:
    more = [f"There are {len(leftovers) - _MAX_NAMED:,} more."] if len(leftovers) > _MAX_NAMED else []
    return " ".join(["A second attempt would build on what is left of the first.", *leftovers[:_MAX_NAMED], *more])


def _the_cells(cells: list[Cell]) -> str:
    return "the cell above" if len(cells) == 1 else f"the {count(len(cells), 'cell')} above"
