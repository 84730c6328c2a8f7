"""The results of an evaluation: how they are stored, and how they are printed."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import NormalDist, mean, median
from typing import Literal

from pydantic import BaseModel, ValidationError

from ipy_agent import AgentError
from ipy_agent.core.fileio import write_atomically
from ipy_agent.core.messages import Usage
from ipy_agent.core.text import count, dollars, encodable, shorten, visible

Z = NormalDist().inv_cdf(0.975)

Solver = Literal["agent", "bare"]  # who is asked: our agent, or the bare loop
Replay = Literal["same", "differs", "fails", "no cell", "no answer"]  # what the turn's cells do in a fresh kernel


class Setup(BaseModel):
    """How a run was set up. Results are counted together only if all of this is the same."""

    version: Literal[1] = 1
    model: str
    data: Path
    max_steps: int
    seconds: float
    settings: dict[str, str]


class Result(BaseModel):
    """One question, put to one solver: a line of results.jsonl."""

    id: int
    arm: Solver
    right: bool
    answer: str
    error: str
    replay: Replay
    figures: int = 0  # in the answer
    sourced: int = 0  # those of them that have a source
    steps: int
    usage: Usage
    seconds: float
    processor_seconds: float


class ResultsFolder:
    """Holds setup.json, results.jsonl and transcripts/. Opening it again resumes the run."""

    def __init__(self, folder: Path, setup: Setup) -> None:
        self._file, self._transcripts = folder / "results.jsonl", folder / "transcripts"
        self._transcripts.mkdir(parents=True, exist_ok=True)
        written = self._file.read_bytes() if self._file.exists() else b""
        whole = written[: written.rfind(b"\n") + 1]  # A run that was killed may have left half a line.
        try:
            results = [Result.model_validate_json(line) for line in whole.splitlines()]
            before = Setup.model_validate_json((folder / "setup.json").read_bytes()) if results else setup
        except (ValidationError, FileNotFoundError):
            raise AgentError(
                f"{folder} holds results that this version cannot read. Name another with --out."
            ) from None
        for name, value in before:
            if value != getattr(setup, name):
                raise AgentError(f"The results in {folder} were made with {name} {value}. Name another with --out.")
        write_atomically(folder / "setup.json", setup.model_dump_json(indent=2).encode())
        if whole != written:
            write_atomically(self._file, whole)
        self.done = {(result.id, result.arm): result for result in results}

    def add(self, result: Result, transcript: str) -> None:
        (self._transcripts / f"{result.id}-{result.arm}.txt").write_text(encodable(transcript), "utf-8")
        with self._file.open("a", encoding="utf-8") as file:
            file.write(result.model_dump_json() + "\n")
        self.done[result.id, result.arm] = result


def interval(hits: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval, which holds for small samples and for shares near 0 or 1."""
    centre = (hits + Z**2 / 2) / (total + Z**2)
    reach = Z * math.sqrt(hits * (total - hits) / total + Z**2 / 4) / (total + Z**2)
    return max(centre - reach, 0), min(centre + reach, 1)


def one_line(result: Result) -> str:
    verdict = "right" if result.right else "wrong"
    ending = visible(shorten(result.error or result.answer, 60))
    return f"{verdict}  {count(result.steps, 'step'):>8} {result.seconds:5.0f} s  {ending}"


def table(solvers: Mapping[Solver, Sequence[Result]]) -> str:
    """Each solver has results for the same questions, in the same order."""
    rows = [["", *solvers], *([name, *map(figure, solvers.values())] for name, figure in _FIGURES.items())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if "bare" in solvers:
        pairs = [(ours.right, bare.right) for ours, bare in zip(solvers["agent"], solvers["bare"], strict=True)]
        lines.append(
            f"\nOnly the agent was right on {pairs.count((True, False))}, "
            f"and only the bare loop on {pairs.count((False, True))}."
        )
    return "\n".join(lines)


def _share(hits: Sequence[bool]) -> str:
    return f"{sum(hits)} of {len(hits)} ({mean(hits):.0%})" if hits else "0 of 0"


def _usage(results: Sequence[Result]) -> Usage:
    return sum((result.usage for result in results), Usage())


_FIGURES: dict[str, Callable[[Sequence[Result]], str]] = {
    "Right": lambda rs: _share([r.right for r in rs]),
    "  95% interval": lambda rs: "{:.0%} to {:.0%}".format(*interval(sum(r.right for r in rs), len(rs))),
    "Stopped with no answer": lambda rs: _share([bool(r.error) for r in rs]),
    "Runs again": lambda rs: _share([r.replay == "same" for r in rs]),
    "Right, and runs again": lambda rs: _share([r.right and r.replay == "same" for r in rs]),
    "Of the answered, runs again": lambda rs: _share([r.replay == "same" for r in rs if not r.error]),
    "Figures with a source": lambda rs: _share([n < r.sourced for r in rs for n in range(r.figures)]),
    "Steps, mean": lambda rs: f"{mean(r.steps for r in rs):.1f}",
    "Input tokens, mean": lambda rs: f"{_usage(rs).input_tokens / len(rs):,.0f}",
    "  of those, cached": lambda rs: f"{_usage(rs).cache_read_tokens / len(rs):,.0f}",
    "Output tokens, mean": lambda rs: f"{_usage(rs).output_tokens / len(rs):,.0f}",
    "Cost, in all": lambda rs: dollars(_usage(rs).cost),
    "Seconds, median": lambda rs: f"{median(r.seconds for r in rs):.0f}",
    "Processor seconds, median": lambda rs: f"{median(r.processor_seconds for r in rs):.0f}",
}
