"""Running the cells from the top, and putting together the verdict."""

import ast
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ipy_agent.core.events import Frontend, Waiting
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.verify.compare import Recording
from ipy_agent.notebook.verify.diagnosis import CellFailure, CodeCell, HiddenState, cause_of, code_cells
from ipy_agent.notebook.verify.fresh_kernel import FreshKernel, KernelDied, fresh_kernel
from ipy_agent.notebook.verify.report import Finding, Verification

# These lean on no name that a notebook is likely to rebind.
_NAMES = "' '.join(__import__('builtins').globals())"
_FOLDER = "__import__('os').getcwd()"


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
    steps = code_cells(cells)
    runnable = [step for step in steps if step.runs]
    hidden, recording = HiddenState(steps, live_names), Recording()
    findings: list[Finding] = []
    fresh: set[str] | None = None
    executed = 0
    frontend.show(Waiting("Starting a fresh kernel", 0, len(runnable)))
    environment = os.environ if environment is None else environment
    with fresh_kernel(python, folder, environment, frontend.tick, set() if written is None else written) as kernel:
        try:
            for step in runnable:
                frontend.show(Waiting(f"Running cell {step.position}", executed, len(runnable)))
                if failure := _run(step, kernel, recording, folder):
                    cause = cause_of(failure, hidden, folder, None if live_names is None else _current_folder())
                    findings += filter(None, [failure.finding(), cause])
                    break
                executed += 1
        except KernelDied as death:
            advice = "Look for `exit()`, a crash in compiled code, or a want of memory."
            findings.append(Finding("died", f"{step.title} ends the kernel ({death}). {advice}", step.cell.id))
        else:
            fresh = set(names.split()) if (names := _text(kernel, _NAMES)) else None
    frontend.show(Waiting("Comparing outputs", executed, len(runnable)))

    failed = runnable[executed] if executed < len(runnable) else None
    known = fresh or {name for step in runnable[:executed] for name in step.names.defines}
    explained = {finding.name for finding in findings}
    findings += [finding for finding in hidden.foreseen(failed, known) if finding.name not in explained]
    for step in runnable[:executed]:
        frontend.tick()
        findings += _compare(step, recording)
    findings += hidden.notes(None if failed else fresh, {finding.name for finding in findings})
    return Verification(tuple(findings), executed, len(runnable), len(steps) - len(runnable))


def _run(step: CodeCell, kernel: FreshKernel, recording: Recording, folder: Path) -> CellFailure | None:
    reply = kernel.execute(step.code, lambda sent: recording.add(step.position, sent["msg_type"], sent["content"]))
    if reply["status"] == "ok" or step.tagged("raises-exception"):
        return None
    traceback = "\n".join(reply.get("traceback", []))
    now = Path(_text(kernel, _FOLDER) or folder)
    return CellFailure(step, reply.get("ename", "an error"), reply.get("evalue", ""), traceback, now)


def _compare(step: CodeCell, recording: Recording) -> Iterator[Finding]:
    if not (step.has_run_before and step.cell.keeps_outputs):
        return
    if step.code != step.cell.source and step.cell.outputs:
        yield Finding("not_compared", f"{step.title} is not compared: its output may be the agent's.", step.cell.id)
    elif recording.is_too_large(step.position):
        yield Finding("not_compared", f"{step.title} has too much output to compare.", step.cell.id)
    elif difference := recording.difference(step.position, step.cell.outputs):
        lines = "stored: {}\nnow:    {}".format(*difference)
        yield Finding("differs", f"{step.title} gives another output.", step.cell.id, values=lines)


def _text(kernel: FreshKernel, expression: str) -> str:
    with suppress(KernelDied, SyntaxError, ValueError):  # The notebook may have changed how values are shown.
        return str(ast.literal_eval(kernel.evaluate(expression) or "''"))
    return ""


def _current_folder() -> Path | None:
    with suppress(OSError):  # It may have been deleted.
        return Path.cwd()
    return None
