"""Whether the cells that a turn left give the same outputs in a fresh kernel."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks.evaluation.console import Console
from benchmarks.evaluation.limit import OUT_OF_TIME, Limit, OutOfTime
from benchmarks.evaluation.results import Replay
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.verify import verify
from ipy_agent.notebook.verify.diagnosis import code_cells

NO_ANSWER: tuple[Replay, str] = ("no answer", "")  # A turn that did not finish left no analysis.


def replay(cells: list[Cell], folder: Path, environment: Mapping[str, str], seconds: float) -> tuple[Replay, str]:
    """The outcome and the reasons. Every cell is run, failed ones included, as Restart and Run All would."""
    if not any(step.runs and step.has_run_before for step in code_cells(cells)):
        return "no cell", ""
    try:
        verdict = verify(cells, folder=folder, frontend=Console(Limit(seconds).check), environment=environment)
    except OutOfTime:
        return "fails", f"In a fresh kernel: {OUT_OF_TIME}"
    return "same" if verdict.ok else "differs" if verdict.ran else "fails", verdict.report(values=True)
