"""Explaining why a notebook fails from the top, and finding hidden state: what it needs but no cell above provides."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise
from pathlib import Path, PurePath

from ipy_agent.core import magic_syntax
from ipy_agent.core.text import as_on_screen, bounded, inline_code, shorten, some
from ipy_agent.kernel.analysis import Names, is_predefined, magic_in, names_in, parse_cell
from ipy_agent.kernel.outputs import without_blobs
from ipy_agent.notebook.agent_code import AgentCodeStripper
from ipy_agent.notebook.base import Cell

_MAX_NAMED = 10
_MAX_FIRST_LINE = 60
_MAX_MESSAGE = 600
_MAX_FRAMES = 3
_LINKABLE_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_WORD = re.compile(r""""[^"]*"?|'[^']*'?|[^\s"'(\[,]+|.""")  # Half of a secret would not be masked, so none is cut.
_FAILING_LINE = re.compile(r"^-*> *(\d+) +(.*)", re.MULTILINE)  # in IPython's traceback
_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
_OLD_PRINT = re.compile(r"(?:^|:)[ \t]*print[ \t]+[^\s(=]", re.MULTILINE)
# IPython runs such a line as a magic, though it has no `%`.
_AUTOMAGIC = re.compile(r"(pip|conda|uv|cd|ls|ll|cat|cp|mv|rm|mkdir|run|time|timeit|env|matplotlib|load_ext|whos?) .*")
_OUTPUT_HISTORY = re.compile(r"_\d+")
_UNDEFINED = re.compile(r"name '(\w+)' is not defined")
_QUOTED = re.compile(r"""['"`]([^'"`\n]{1,1000})['"`]""")
_PROVIDES_MODULES = re.compile(r"sys\.path|(pip|conda|uv) +(install|add)\b|%%writefile|%%file")


class Section(Enum):
    """The parts of the report, in order, with their headings."""

    FAILURE = ""
    CAUSES = "Causes and hidden state"
    SYNTAX = "Other cells that cannot be parsed"
    VARIABLES = "Variables that differ"
    DIFFERENCES = "Outputs that differ"
    ANSWERS = "Answers that are out of date"
    NOTES = "Also worth knowing"


@dataclass(frozen=True)
class Finding:
    section: Section
    text: str  # Markdown that holds none of the user's data: the cause, and then the cell
    values: str = ""  # plain text that may hold the user's data: a traceback, or the lines that differ


@dataclass(frozen=True, eq=False)
class CodeCell:
    """A code cell as the fresh kernel gets it."""

    position: int  # among all cells, from 1
    stored: Cell
    code: str  # the source without the agent's own code
    names: Names
    needs_agent: frozenset[str]  # the names that it reads and that only the agent's code defined
    linked: bool  # whether the report is for a page that can lead to the cell

    def __str__(self) -> str:
        """Markdown that gives its first line for the user, and its id for the model."""
        line, start = self.code.strip().partition("\n")[0].strip(), ""
        for word in _WORD.finditer(line):
            if word.end() > _MAX_FIRST_LINE:
                start += "…"
                break
            start += word[0]
        if self.linked and _LINKABLE_ID.fullmatch(self.stored.id):
            return f"[{inline_code(start or '…')}](#cell-id={self.stored.id})"
        return f"{inline_code(start or '…')} (cell {self.position}, id {inline_code(shorten(self.stored.id))})"

    @property
    def runs(self) -> bool:
        return bool(self.code.strip()) and not self.tagged("skip-execution")

    @property
    def has_run_before(self) -> bool:
        return self.stored.execution_count is not None or bool(self.stored.outputs)

    def tagged(self, tag: str) -> bool:
        return tag in self.stored.tags


def code_cells(cells: Sequence[Cell], *, linked: bool = False) -> list[CodeCell]:
    stripper, found = AgentCodeStripper(), []
    in_notebook = "".join(f"\n{cell.source}\n" for cell in cells if cell.keeps_outputs and cell.cell_type == "code")
    for position, cell in enumerate(cells, 1):
        # A cell that ran under a prompt must not run twice, once it has been handed over or pasted into the notebook.
        is_copy = not cell.keeps_outputs and f"\n{cell.source.strip()}\n" in in_notebook
        if cell.cell_type == "code" and cell.source.strip() and not is_copy:
            stripped = stripper.without_agent(cell.source)
            found.append(CodeCell(position, cell, stripped.source, names_in(stripped.source), stripped.needs, linked))
    return found


@dataclass(frozen=True)
class CellFailure:
    cell: CodeCell
    error: str
    message: str
    traceback: str
    folder: Path  # the fresh kernel's current folder at that moment

    def short_traceback(self) -> str:
        """The message, and then the lines of the first frames, which are the notebook's own."""
        traceback = as_on_screen(self.traceback)
        frames = [f"  line {number}: {code}" for number, code in _FAILING_LINE.findall(traceback)[:_MAX_FRAMES]]
        parts = [f"{self.error}: {as_on_screen(self.message)}".strip(), "\n".join(frames)]
        return "\n".join(bounded(without_blobs(part), _MAX_MESSAGE) for part in parts if part)


class Diagnosis:
    """`live_names` are the variables in the user's kernel, or None if there is no such kernel."""

    def __init__(self, cells: Sequence[CodeCell], live_names: Collection[str] | None, folder: Path) -> None:
        self._cells, self._folder = cells, folder
        self._in_live_kernel, self._live_names = live_names is not None, set(live_names or ())
        self._reported: set[str] = set()  # Each missing name is reported once.
        self._definers: dict[str, list[CodeCell]] = {}
        for cell in cells:
            for name in cell.names.defines:
                self._definers.setdefault(name, []).append(cell)

    def explain(self, failure: CellFailure) -> Iterator[Finding]:
        """Why the run stopped, and then the later cells that would stop it because they cannot be parsed."""
        cell = failure.cell
        later = [other for other in self._cells if other.position > cell.position]
        error = f"{inline_code(shorten(failure.error))} in {cell}."
        yield Finding(Section.FAILURE, f"{self._cause(failure, later)} {error}".lstrip(), failure.short_traceback())
        for other in later:
            if other.runs and not other.tagged("raises-exception") and not _parses(other.code):
                yield Finding(Section.SYNTAX, f"{_why_unparsed(other)}, in {other}.")

    def _cause(self, failure: CellFailure, later: list[CodeCell]) -> str:
        """Whole sentences, or "" if no more is known than the error says."""
        undefined = _UNDEFINED.match(failure.message) if failure.error == "NameError" else None
        quoted = _QUOTED.findall(failure.message[:5000])
        # A name that appears in no cell may be the user's data, as from `eval`, so it is not repeated.
        if undefined and any(re.search(rf"\b{undefined[1]}\b", other.code) for other in self._cells):
            return self._missing_name(undefined[1], failure.cell)
        if failure.error == "FileNotFoundError":
            path = quoted[-1] if quoted else failure.message[:1000].removesuffix(" not found.")
            return self._missing_file(path, failure.folder, later)
        if failure.error in _SYNTAX_ERRORS and not _parses(failure.cell.code):
            return f"{_why_unparsed(failure.cell)}."
        return _other_cause(failure, quoted, later)

    def other_missing_names(self, failed: CodeCell | None, defined: Collection[str]) -> Iterator[Finding]:
        """The names that would be missed in cells and functions that the run never reached. It ended with `defined`."""
        known, may_define_anything = set(defined), False
        for cell in (cell for cell in self._cells if cell.runs):
            unreached = failed is not None and cell.position >= failed.position
            may_define_anything |= unreached and (cell.names.opaque or not _parses(cell.code))
            for name in sorted(cell.names.uses - known - self._reported):
                if name in cell.names.deferred:  # A function may use a name that a later cell defines.
                    is_missing = name not in self._definers and name in self._live_names
                else:
                    is_missing = unreached and not may_define_anything
                if is_missing:
                    yield Finding(Section.CAUSES, f"{self._missing_name(name, cell)} It is needed in {cell}.")
            if unreached:
                known |= cell.names.defines

    def notes(self, fresh_names: Collection[str] | None) -> Iterator[Finding]:
        """Signs of hidden state that are no fault. `fresh_names` is None unless the run reached the end."""
        cells = [cell for cell in self._cells if cell.runs]
        counted = [(cell.stored.execution_count, cell) for cell in cells if cell.stored.execution_count is not None]
        if late := [cell for (count, cell), (following, _) in pairwise(counted) if count > following]:
            text = f"The execution counts are out of order: {some(late, _MAX_NAMED)} last ran after the next code cell."
            yield Finding(Section.NOTES, text)
        if counted and (never := [cell for cell in cells if not cell.has_run_before]):
            yield Finding(Section.NOTES, f"Never run in the notebook as it stands: {some(never, _MAX_NAMED)}.")
        if fresh_names is not None:
            extra = sorted(self._live_names.difference(fresh_names, self._definers, self._reported))
            if names := [inline_code(shorten(name)) for name in extra if not is_predefined(name) and name[0] != "_"]:
                text = f"In the kernel but defined by no cell, so gone after a restart: {some(names, _MAX_NAMED)}."
                yield Finding(Section.NOTES, text)

    def _missing_name(self, name: str, cell: CodeCell) -> str:
        self._reported.add(name)
        return f"{inline_code(shorten(name))} {self._why_missing(name, cell)}"

    def _why_missing(self, name: str, cell: CodeCell) -> str:
        definers = self._definers.get(name, [])
        earlier = [other for other in definers if other.position < cell.position]
        ran = [other for other in earlier if other.runs]
        deleters = [other for other in self._cells if name in other.names.deletes and other.runs]
        deleters = [other for other in deleters if other.position < cell.position]
        if any(name in other.needs_agent for other in self._cells):
            return "comes from the agent, and the agent is skipped. Put the result in a cell."
        if deleters and ran and deleters[-1].position >= ran[-1].position:
            return f"is deleted by {deleters[-1]}. Move the `del` further down."
        if ran:
            return f"is defined by a line that was not reached, in {ran[-1]}."
        if earlier:
            return f"is defined only by a cell tagged `skip-execution`: {earlier[-1]}."
        if later := [other for other in definers if other.position > cell.position]:
            return f"is defined only later, in {later[0]}. Move that definition up."
        if _OUTPUT_HISTORY.fullmatch(name):
            return "is the output of an earlier run. Give that value a name in a cell."
        nowhere = "no cell above" if definers else "no cell"
        if name in self._live_names:
            origin = "It came from scratch code, or from a cell since changed or deleted"
            return f"lives in the kernel, but {nowhere} defines it. {origin}: define it in a cell."
        return f"is defined by {nowhere}. Define or import it above."

    def _missing_file(self, path: str, failed_in: Path, later: list[CodeCell]) -> str:
        with suppress(OSError):  # The name may be too long, or the live kernel's folder may have been deleted.
            if failed_in != self._folder.resolve() and (self._folder / path).exists():
                return "A file of the notebook's folder is not found, because the code above has left it."
            if self._in_live_kernel and Path.cwd() != failed_in and Path(path).exists():
                return (
                    "A file is found only from the live kernel's folder, which no cell above changes to. "
                    "Give its path from the notebook's folder."
                )
        if (name := PurePath(path).name) and (other := next((cell for cell in later if name in cell.code), None)):
            return f"A file is not there. If {other} makes it, move that cell up."
        return "A file is not there. Restore it, or make it in a cell above."


def _parses(code: str) -> bool:
    if (tree := parse_cell(code)) is None:
        return bool(_AUTOMAGIC.fullmatch(code.strip()))
    match tree.body:
        case [ast.Expr(ast.Call() as call)] if len(magic := magic_in(call)) == 3 and magic[0] in magic_syntax.WRAPPERS:
            return _parses(magic[2])
    return True


def _why_unparsed(cell: CodeCell) -> str:
    return (
        "Python 2's `print` needs parentheses now" if _OLD_PRINT.search(cell.code) else "The code is not valid Python"
    )


def _other_cause(failure: CellFailure, quoted: list[str], later: list[CodeCell]) -> str:
    """`quoted` holds the quoted parts of the error's message."""
    cell, error = failure.cell, failure.error
    if error == "StdinNotImplementedError":
        return "Nobody gives typed input here. Set the value in code, or tag the cell `skip-execution`."
    if error == "AgentSkipped":
        return "The code calls the agent, which is skipped. Put the result in a cell."
    if error == "ModuleNotFoundError":
        if other := next((other for other in later if _PROVIDES_MODULES.search(other.code)), None):
            return f"A module is not found. If {other} provides it, move that cell up."
        return "A module is not found. Install it, or extend `sys.path` in a cell."
    if error == "UsageError" and "not found" in failure.message:  # IPython has no error type for an unknown magic.
        return "No cell above loads this magic. Add its `%load_ext`."
    if error == "KeyError" and "Out[" in cell.code and failure.message.isdecimal():
        return "The code reads the output of an earlier run from `Out`. Give that value a name in a cell."
    if error == "KeyError" and quoted and re.search(rf"environ\[.{re.escape(quoted[0])}.\]", cell.code):
        return "The code reads an environment variable that no cell above sets."
    if error not in ("KeyError", "AttributeError", "IndexError", "ColumnNotFoundError") or not cell.names.uses:
        return ""
    for other in later:
        shared = cell.names.uses & (other.names.mutates | other.names.defines)
        if shared and any(re.search(rf"""['".]{re.escape(key)}(?!\w)""", other.code) for key in quoted[-5:]):
            return f"`{min(shared)}` seems to need the change that {other} makes later. Move that cell up."
    stored = cell.stored
    if stored.execution_count is not None and not any(output["output_type"] == "error" for output in stored.outputs):
        names = ", ".join(f"`{name}`" for name in sorted(cell.names.uses)[:_MAX_NAMED])
        return (
            f"The cell worked when it last ran. Unless it has been edited since, what it reads ({names}) was not as "
            "the cells above leave it."
        )
    return ""
