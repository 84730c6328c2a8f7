"""Running a notebook from the top in a fresh kernel, and reporting what fails, differs or depends on hidden state."""

import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ipy_agent.core.events import Frontend, Waiting
from ipy_agent.core.text import count, visible
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.verify.compare import OutputRecorder
from ipy_agent.notebook.verify.diagnosis import CellFailure, CodeCell, Diagnosis, Finding, Section, code_cells
from ipy_agent.notebook.verify.fresh_kernel import FreshKernel, KernelDied, fresh_kernel

_MAX_LISTED = 20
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
        """Whether it also gave the stored outputs. A changed result is often the only sign of hidden state."""
        return self.ran and not any(finding.section is Section.DIFFERENCES for finding in self.findings)

    def report(self, *, values: bool) -> str:
        """Markdown. Without `values` it holds names and kinds of error, but no message and no output."""
        parts = [self._headline()]
        for section in Section:
            findings = [finding for finding in self.findings if finding.section is section]
            if findings and section.value:
                parts.append(f"**{section.value}**")
            parts += [_as_markdown(finding, values) for finding in findings[:_MAX_LISTED]]
            if len(findings) > _MAX_LISTED:
                parts.append(f"- And {len(findings) - _MAX_LISTED:,} more.")
        return "\n\n".join(parts)

    def _headline(self) -> str:
        tally = f"{self.executed:,} of {count(self.total, 'code cell')} ran in a fresh kernel"
        if self.skipped:
            tally += f"; {self.skipped:,} more skipped (the agent's own, or tagged `skip-execution`)"
        if not self.ran:
            return f"**The notebook does not run from the top.** {tally}."
        if not self.ok:
            return f"**The notebook runs from the top, but gives other outputs than it shows.** {tally}."
        return f"**The notebook runs from the top.** {tally}."


def verify(
    cells: Sequence[Cell],
    *,
    folder: Path,
    frontend: Frontend,
    live_names: Collection[str] | None = None,
    python: str = sys.executable,
    environment: Mapping[str, str] | None = None,
    written: set[str] | None = None,
) -> Verification:
    """Run the cells in a fresh kernel. `live_names` are the variables of the kernel that this is called in.

    `written` gets the paths that the run is seen to change, however it ends.
    A cell has no time limit. Raises AgentError if no kernel starts.
    """
    all_code = code_cells(cells)
    runnable = [cell for cell in all_code if cell.runs]
    diagnosis, recorder = Diagnosis(all_code, live_names, folder), OutputRecorder()
    findings: list[Finding] = []
    fresh_names: set[str] | None = None
    executed = 0
    frontend.show(Waiting("Starting a fresh kernel", 0, len(runnable)))
    environment = os.environ if environment is None else environment
    with fresh_kernel(python, folder, environment, frontend.tick, set() if written is None else written) as kernel:
        try:
            for cell in runnable:
                frontend.show(Waiting(f"Running cell {cell.position}", executed, len(runnable)))
                if failure := _run(cell, kernel, recorder, folder):
                    findings += diagnosis.explain(failure)
                    break
                executed += 1
        except KernelDied as death:
            advice = "Look for `exit()`, a crash in compiled code, or a want of memory."
            findings.append(Finding(Section.FAILURE, f"{cell.title} ends the kernel ({death}). {advice}"))
        else:
            fresh_names = set(kernel.evaluate(_NAMES).split()) or None
    frontend.show(Waiting("Comparing outputs", executed, len(runnable)))

    failed = runnable[executed] if executed < len(runnable) else None
    defined = fresh_names or {name for cell in runnable[:executed] for name in cell.names.defines}
    findings += diagnosis.other_missing_names(failed, defined)
    for cell in runnable[:executed]:
        frontend.tick()
        findings += _compare(cell, recorder)
    findings += diagnosis.notes(None if failed else fresh_names)
    return Verification(tuple(findings), executed, len(runnable), len(all_code) - len(runnable))


def _run(cell: CodeCell, kernel: FreshKernel, recorder: OutputRecorder, folder: Path) -> CellFailure | None:
    reply = kernel.execute(cell.code, lambda sent: recorder.add(cell.position, sent["msg_type"], sent["content"]))
    if reply["status"] == "ok" or cell.tagged("raises-exception"):
        return None
    traceback = "\n".join(reply.get("traceback", []))
    now = Path(kernel.evaluate(_FOLDER) or folder)
    return CellFailure(cell, reply.get("ename", "an error"), reply.get("evalue", ""), traceback, now)


def _compare(cell: CodeCell, recorder: OutputRecorder) -> Iterator[Finding]:
    stored = cell.stored
    if not (cell.has_run_before and stored.keeps_outputs):
        return
    if cell.code != stored.source and stored.outputs:
        yield Finding(Section.NOTES, f"{cell.title} is not compared: its output may be the agent's.")
    elif recorder.is_too_large(cell.position):
        yield Finding(Section.NOTES, f"{cell.title} has too much output to compare.")
    elif difference := recorder.difference(cell.position, stored.outputs):
        lines = "stored: {}\nnow:    {}".format(*difference)
        yield Finding(Section.DIFFERENCES, f"{cell.title} gives another output.", lines)


def _as_markdown(finding: Finding, values: bool) -> str:
    bullet = "" if finding.section is Section.FAILURE else "- "
    if not (values and finding.values):
        return bullet + finding.text
    # The values go in an indented block, because they could close a fence.
    margin = " " * (len(bullet) + 4)
    return f"{bullet}{finding.text}\n\n" + "\n".join(margin + line for line in visible(finding.values).split("\n"))
