"""Running a notebook from the top in a fresh kernel, and reporting what fails, differs or depends on hidden state."""

import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ipy_agent.core.events import Frontend, Waiting
from ipy_agent.core.text import count, joined, some, visible
from ipy_agent.notebook import answers
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.verify.chance import CLOCK, Chance
from ipy_agent.notebook.verify.compare import OutputRecorder
from ipy_agent.notebook.verify.diagnosis import CellFailure, CodeCell, Diagnosis, Finding, Section, code_cells
from ipy_agent.notebook.verify.fresh_kernel import FreshKernel, KernelDied, fresh_kernel
from ipy_agent.notebook.verify.launcher import DRAWS
from ipy_agent.notebook.verify.variables import LiveKernel, compare_variables

_MAX_LISTED = 20
_MAX_UNPARSED = 200
# Expressions for the fresh kernel. They use no name that a notebook is likely to rebind.
_NAMES = "' '.join(__import__('builtins').globals())"
_FOLDER = "__import__('os').getcwd()"


@dataclass(frozen=True)
class Verification:
    findings: tuple[Finding, ...]
    executed: int  # code cells that ran to their end
    total: int  # code cells to run
    skipped: int  # the agent's own, and those tagged `skip-execution`

    @property
    def ran(self) -> bool:
        """Whether the notebook ran to the end."""
        return self.executed == self.total

    @property
    def ok(self) -> bool:
        """Whether the run also reproduced the stored outputs and the live variables. If not, state is hidden."""
        return self.ran and not self.differs(Section.DIFFERENCES) and not self.differs(Section.VARIABLES)

    def differs(self, section: Section) -> bool:
        return any(finding.section is section for finding in self.findings)

    def report(self, *, values: bool) -> str:
        """Markdown. Without `values` it holds names and kinds of error, but no message and no output."""
        parts = [self._headline()]
        for section in Section:
            findings = [finding for finding in self.findings if finding.section is section]
            if findings and section.value:
                parts.append(f"**{section.value}**")
            most = _MAX_UNPARSED if section is Section.SYNTAX else _MAX_LISTED
            parts += [_as_markdown(finding, values) for finding in findings[:most]]
            if len(findings) > most:
                parts.append(f"- And {len(findings) - most:,} more.")
        return "\n\n".join(parts)

    def _headline(self) -> str:
        tally = f"{self.executed:,} of {count(self.total, 'code cell')} ran in a fresh kernel"
        if self.skipped:
            tally += f"; {self.skipped:,} more skipped (the agent's own, or tagged `skip-execution`)"
        if not self.ran:
            return f"**The notebook does not run from the top.** {tally}."
        if self.differs(Section.DIFFERENCES):
            return f"**The notebook runs from the top, but gives other outputs than it shows.** {tally}."
        if not self.ok:
            return f"**The notebook runs from the top, but gives other variables than this kernel holds.** {tally}."
        if self.differs(Section.ANSWERS):
            return f"**The notebook runs from the top, but an answer is out of date.** {tally}."
        return f"**The notebook runs from the top.** {tally}."


def verify(
    cells: Sequence[Cell],
    *,
    folder: Path,
    frontend: Frontend,
    live: LiveKernel | None = None,
    linked: bool = False,
    python: str = sys.executable,
    environment: Mapping[str, str] | None = None,
    written: set[str] | None = None,
) -> Verification:
    """Run the cells in a fresh kernel. `live` is the kernel that this is called in, if it is the notebook's.

    With `linked`, findings name cells by links that JupyterLab follows.
    `written` gets the paths that the run is seen to change, however it ends.
    A cell has no time limit. Raises AgentError if no kernel starts.
    """
    all_code = code_cells(cells, linked=linked)
    runnable = [cell for cell in all_code if cell.runs]
    diagnosis, run = Diagnosis(all_code, live.names if live else None, folder), _FreshRun(folder)
    findings: list[Finding] = []
    fresh_names: set[str] | None = None
    executed = 0
    frontend.show(Waiting("Starting a fresh kernel", 0, len(runnable)))
    environment = os.environ if environment is None else environment
    with fresh_kernel(python, folder, environment, frontend.tick, set() if written is None else written) as kernel:
        try:
            for cell in runnable:
                frontend.show(Waiting(f"Running cell {cell.position}", executed, len(runnable)))
                if failure := run.execute(cell, kernel):
                    findings += diagnosis.explain(failure)
                    break
                executed += 1
        except KernelDied as death:
            advice = "Look for `exit()`, a crash in compiled code, or a want of memory."
            findings.append(Finding(Section.FAILURE, f"The kernel ends ({death}) in {cell}. {advice}"))
        else:
            fresh_names = set(kernel.evaluate(_NAMES).split()) or None
            if live and executed == len(runnable):
                frontend.show(Waiting("Comparing variables", executed, len(runnable)))
                findings += compare_variables(live, kernel, runnable, run.chance)
    frontend.show(Waiting("Comparing outputs", executed, len(runnable)))

    failed = runnable[executed] if executed < len(runnable) else None
    defined = fresh_names or {name for cell in runnable[:executed] for name in cell.names.defines}
    findings += diagnosis.other_missing_names(failed, defined)
    for cell in runnable[:executed]:
        frontend.tick()
        findings += run.compare(cell)
    findings += run.notes()
    findings += diagnosis.notes(None if failed else fresh_names)
    findings += _answers_out_of_date(cells, all_code)
    return Verification(tuple(findings), executed, len(runnable), len(all_code) - len(runnable))


def _answers_out_of_date(cells: Sequence[Cell], code: Sequence[CodeCell]) -> Iterator[Finding]:
    for position, answer in enumerate(cells, 1):
        if gone := answers.out_of_date(answer, cells):
            ids = {figure.cell_id for figure in answers.figures_of(answer) if figure.text in gone}
            sources = some([cell for cell in code if cell.stored.id in ids], 5)
            cause = f"{sources} ran again" if sources else "the cell that it rests on is gone"
            text = f"The answer in cell {position} is out of date, since {cause}. `/refresh` rewrites it."
            yield Finding(Section.ANSWERS, text, f"no longer given: {some(gone, _MAX_LISTED)}")


class _FreshRun:
    """What the cells showed in the fresh kernel, and what that depends on."""

    def __init__(self, folder: Path) -> None:
        self.recorder, self.chance = OutputRecorder(), Chance()
        self._folder = folder
        self._unsteady: dict[str, list[CodeCell]] = {}  # the cells whose output differs harmlessly, by the reason
        self._seconds: dict[CodeCell, float] = {}
        self._causes: dict[CodeCell, set[str]] = {}

    def execute(self, cell: CodeCell, kernel: FreshKernel) -> CellFailure | None:
        started, record = time.monotonic(), self.recorder.add
        reply = kernel.execute(cell.code, lambda sent: record(cell.position, sent["msg_type"], sent["content"]))
        self._seconds[cell] = time.monotonic() - started
        if reply["status"] == "ok" or cell.tagged("raises-exception"):
            moved = [payload["moved"] for payload in reply.get("payload", []) if payload.get("source") == DRAWS]
            self._causes[cell] = self.chance.follow(cell.code, moved)
            return None
        traceback = "\n".join(reply.get("traceback", []))
        now = Path(kernel.evaluate(_FOLDER) or self._folder)
        return CellFailure(cell, reply.get("ename", "an error"), reply.get("evalue", ""), traceback, now)

    def compare(self, cell: CodeCell) -> Iterator[Finding]:
        stored, causes = cell.stored, self._causes[cell]
        # A clock may have been started in an earlier cell.
        seconds = sum(self._seconds.values()) if CLOCK in causes else self._seconds[cell]
        if not (cell.has_run_before and stored.keeps_outputs):
            return
        if cell.code != stored.source and stored.outputs:
            yield Finding(Section.NOTES, f"Output that may be the agent's is not compared, in {cell}.")
        elif self.recorder.is_too_large(cell.position):
            yield Finding(Section.NOTES, f"Too much output to compare, in {cell}.")
        elif found := self.recorder.difference(cell.position, stored.outputs, seconds, CLOCK in causes):
            lines = f"stored: {found.stored}\nnow:    {found.now}"
            if causes:
                self._unsteady.setdefault(f"Output that depends on {joined(sorted(causes))}", []).append(cell)
            elif found.only_in_order:
                self._unsteady.setdefault("The same lines in another order", []).append(cell)
            else:
                yield Finding(Section.DIFFERENCES, f"Another output than the stored one, in {cell}.", lines)

    def notes(self) -> list[Finding]:
        return [Finding(Section.NOTES, f"{why}, in {some(cells, 5)}.") for why, cells in self._unsteady.items()]


def _as_markdown(finding: Finding, values: bool) -> str:
    bullet = "" if finding.section is Section.FAILURE else "- "
    if not (values and finding.values):
        return bullet + finding.text
    # The values go in an indented block, because they could close a fence.
    margin = " " * (len(bullet) + 4)
    return f"{bullet}{finding.text}\n\n" + "\n".join(margin + line for line in visible(finding.values).split("\n"))
