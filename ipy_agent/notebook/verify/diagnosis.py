"""The code cells of a notebook, as the fresh kernel will get them."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePath

from ipy_agent.core.text import as_on_screen, clip, inline_code, shorten, some
from ipy_agent.kernel.analysis import Names, is_predefined, names_in
from ipy_agent.kernel.outputs import without_blobs
from ipy_agent.notebook.agent_code import Stripper
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.verify.report import Finding, Kind


@dataclass(frozen=True, eq=False)
class CodeCell:
    position: int  # among all cells, from 1
    cell: Cell
    code: str  # without the agent's own
    names: Names
    needs_agent: frozenset[str]

    def __str__(self) -> str:
        return f"cell {self.position} ({inline_code(shorten(self.cell.id))})"

    @property
    def title(self) -> str:
        return "C" + str(self)[1:]

    @property
    def runs(self) -> bool:
        return bool(self.code.strip()) and not self.tagged("skip-execution")

    @property
    def has_run_before(self) -> bool:
        return self.cell.execution_count is not None or bool(self.cell.outputs)

    def tagged(self, tag: str) -> bool:
        tags = self.cell.metadata.get("tags")
        return isinstance(tags, list) and tag in tags


def code_cells(cells: Sequence[Cell]) -> list[CodeCell]:
    stripper, steps = Stripper(), []
    for position, cell in enumerate(cells, 1):
        if cell.cell_type == "code" and cell.source.strip():
            stripped = stripper.without_agent(cell.source)
            steps.append(CodeCell(position, cell, stripped.source, names_in(stripped.source), stripped.needs))
    return steps


# Hidden state: what the notebook leans on, but does not make when it is run from the top.

_MAX_NAMED = 10
_OUTPUT_HISTORY = re.compile(r"_\d+")


class HiddenState:
    def __init__(self, steps: Sequence[CodeCell], live: Collection[str] | None) -> None:
        self.steps = steps
        self._live = None if live is None else set(live)
        self._definers: dict[str, list[CodeCell]] = {}
        self._deleters: dict[str, list[CodeCell]] = {}
        for step in steps:
            for name in step.names.defines:
                self._definers.setdefault(name, []).append(step)
            for name in step.names.deletes:
                self._deleters.setdefault(name, []).append(step)

    def why_missing(self, name: str, step: CodeCell) -> Finding:
        kind, reason = self._reason(name, step)
        return Finding(kind, f"{step.title} needs {inline_code(shorten(name))}, {reason}", step.cell.id, name)

    def _reason(self, name: str, step: CodeCell) -> tuple[Kind, str]:
        definers = self._definers.get(name, [])
        earlier = [other for other in definers if other.position < step.position]
        ran = [other for other in earlier if other.runs]
        deleters = [other for other in self._deleters.get(name, []) if other.runs and other.position < step.position]
        if any(name in other.needs_agent for other in self.steps):
            return "needs_agent", "which comes from the agent, and the agent is skipped. Put the result in a cell."
        if deleters and ran and deleters[-1].position >= ran[-1].position:
            return "deleted", f"which {deleters[-1]} deletes. Move the `del` further down."
        if ran:
            return "conditional", f"but the line of {ran[-1]} that defines it was not reached."
        if earlier:
            return "skipped_definition", f"which only {earlier[-1]} defines, and that is tagged `skip-execution`."
        if later := [other for other in definers if other.position > step.position]:
            return "out_of_order", f"which is defined only later, in {later[0]}. Move that definition up."
        if _OUTPUT_HISTORY.fullmatch(name):
            return "history", "the output of an earlier run. Give that value a name in a cell."
        nowhere = "no cell above defines" if definers else "no cell defines"
        if self._live and name in self._live:
            origin = "It came from scratch code, or from a cell since changed or deleted"
            return "kernel_only", f"which lives in the kernel but which {nowhere}. {origin}: define it in a cell."
        return "undefined", f"which {nowhere}. Define or import it above."

    def foreseen(self, failed: CodeCell | None, fresh: Collection[str]) -> Iterator[Finding]:
        """What the run did not get as far as to show. `fresh` holds the names that it ended with."""
        known, opaque = set(fresh), False
        for step in self.steps:
            if not step.runs:
                continue
            ahead = failed is not None and step.position >= failed.position
            opaque |= ahead and step.names.opaque
            for name in sorted(step.names.uses - known):
                if name in step.names.deferred or not ahead:
                    # A function may use what a later cell defines, and the run has proved the other uses.
                    suspect = name in step.names.deferred and name not in self._definers and name in (self._live or ())
                else:
                    suspect = not opaque
                if suspect:
                    known.add(name)
                    yield self.why_missing(name, step)
            if ahead:
                known |= step.names.defines

    def notes(self, fresh: Collection[str] | None, named: Collection[str | None]) -> Iterator[Finding]:
        """`fresh` is None unless the run reached the end."""
        steps = [step for step in self.steps if step.runs]
        counted = [(step.cell.execution_count, step) for step in steps if step.cell.execution_count is not None]
        if late := [step for (count, step), (following, _) in pairwise(counted) if count > following]:
            text = f"The execution counts are out of order: {some(late, _MAX_NAMED)} last ran after the next code cell."
            yield Finding("counts", text, late[0].cell.id)
        if counted and (never := [step for step in steps if not step.has_run_before]):
            yield Finding(
                "never_run", f"Never run in the notebook as it stands: {some(never, _MAX_NAMED)}.", never[0].cell.id
            )
        if self._live and fresh is not None:
            extra = self._live.difference(fresh, self._definers, named)
            if names := [
                inline_code(shorten(name)) for name in sorted(extra) if not is_predefined(name) and name[0] != "_"
            ]:
                text = f"In the kernel but defined by no cell, so gone after a restart: {some(names, _MAX_NAMED)}."
                yield Finding("leftover", text)


# From the error that stopped the run to its likely cause.

MAX_TRACEBACK = 2500
_UNDEFINED = re.compile(r"name '(\w+)' is not defined")
_QUOTED = re.compile(r"""['"`]([^'"`\n]{1,1000})['"`]""")
_FINDS_MODULES = re.compile(r"sys\.path|(pip|conda|uv) +(install|add)\b|%%writefile|%%file")


@dataclass(frozen=True)
class CellFailure:
    step: CodeCell
    error: str
    message: str
    traceback: str
    folder: Path  # the fresh kernel's, at that moment

    def finding(self) -> Finding:
        shown = as_on_screen(self.traceback).strip("-\n") or f"{self.error}: {self.message}"
        text = f"{self.step.title} fails with {inline_code(shorten(self.error))}."
        return Finding("error", text, self.step.cell.id, values=clip(without_blobs(shown), MAX_TRACEBACK))


def cause_of(failure: CellFailure, hidden: HiddenState, start: Path, live_folder: Path | None) -> Finding | None:
    step = failure.step
    undefined = _UNDEFINED.match(failure.message) if failure.error == "NameError" else None
    # A name that is in no cell may be data, as from `eval`.
    if undefined and any(re.search(rf"\b{undefined[1]}\b", other.code) for other in hidden.steps):
        return hidden.why_missing(undefined[1], step)
    later = [other for other in hidden.steps if other.position > step.position]
    quoted = _QUOTED.findall(failure.message[:5000])
    cause: tuple[Kind, str] | None
    if failure.error == "FileNotFoundError":
        path = quoted[-1] if quoted else failure.message[:1000].removesuffix(" not found.")
        cause = _missing_file(path, failure.folder, start, live_folder, later)
    else:
        cause = _other_cause(failure, quoted, later)
    return cause and Finding(cause[0], f"{step.title} {cause[1]}", step.cell.id)


def _missing_file(path: str, now: Path, start: Path, live: Path | None, later: list[CodeCell]) -> tuple[Kind, str]:
    if now != start.resolve() and _exists(start / path):
        return "working_directory", "misses a file of the notebook's folder, because the code above has left it."
    if live and live != now and _exists(live / path):
        return "working_directory", (
            "needs a file that is found only from the live kernel's folder, which no cell above changes to. "
            "Give its path from the notebook's folder."
        )
    if (name := PurePath(path).name) and (other := next((step for step in later if name in step.code), None)):
        return "missing_file", f"needs a file that is not there. If {other} makes it, move that cell up."
    return "missing_file", "needs a file that is not there. Restore it, or make it in a cell above."


def _other_cause(failure: CellFailure, quoted: list[str], later: list[CodeCell]) -> tuple[Kind, str] | None:
    step, error = failure.step, failure.error
    if error == "StdinNotImplementedError":
        return (
            "input",
            "asks for typed input, which nobody gives here. Set the value in code, or tag it `skip-execution`.",
        )
    if error == "AgentSkipped":
        return "needs_agent", "calls the agent, which is skipped. Put the result in a cell."
    if error == "ModuleNotFoundError":
        if other := next((other for other in later if _FINDS_MODULES.search(other.code)), None):
            return "missing_module", f"imports a module that is not found. If {other} provides it, move that cell up."
        return "missing_module", "imports a module that is not found. Install it, or extend `sys.path` in a cell."
    if error == "UsageError" and "not found" in failure.message:
        return "missing_magic", "uses a magic that no cell above loads. Add its `%load_ext`."
    if error == "KeyError" and "Out[" in step.code and failure.message.isdecimal():
        return "history", "reads the output of an earlier run from `Out`. Give that value a name in a cell."
    if error == "KeyError" and quoted and re.search(rf"environ\[.{re.escape(quoted[0])}.\]", step.code):
        return "environment", "reads an environment variable that no cell above sets."
    if error not in ("KeyError", "AttributeError", "IndexError", "ColumnNotFoundError") or not step.names.uses:
        return None
    for other in later:
        shared = step.names.uses & (other.names.mutates | other.names.defines)
        if shared and any(re.search(rf"""['".]{re.escape(key)}(?!\w)""", other.code) for key in quoted[-5:]):
            return "out_of_order", f"seems to need the change that {other} makes to `{min(shared)}` later. Move it up."
    if step.cell.execution_count is not None and not any(out["output_type"] == "error" for out in step.cell.outputs):
        names = ", ".join(f"`{name}`" for name in sorted(step.names.uses)[:10])
        return (
            "changed_in_kernel",
            f"worked when it last ran. Unless it has been edited since, what it reads ({names}) was not as the cells "
            "above leave it.",
        )
    return None


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # Such as a name that is too long.
        return False
