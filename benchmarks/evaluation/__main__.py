"""Measure a model on a folder of data questions. Its code runs unasked, with your rights. See docs/evaluation.md."""

import argparse
import math
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil

from benchmarks.evaluation import questions, report
from benchmarks.evaluation.in_kernel import Console, Trace
from benchmarks.evaluation.questions import Question
from benchmarks.evaluation.report import Replay, Result, ResultsFolder, Setup, Solver
from benchmarks.harness import ROOT, RealModelWorkspace
from ipy_agent import AgentError, providers
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.verify import verify
from ipy_agent.providers.local_model import start_server
from tests.support.kernel import Kernel

# These change the results, so a run cannot be resumed with other values.
RECORDED_SETTINGS = ("IPY_AGENT_TOOLS", "IPY_AGENT_TOOL_PROTOCOL", "IPY_AGENT_SHARE", "IPY_AGENT_MAX_COST")
CLOCK_FACTOR = 4  # The limit by the clock is this many times longer. It ends a sleep, or a provider's silence.
CHECK_SECONDS = 0.5
PREPARE_SECONDS = 120


class OutOfTime(Exception):
    pass


class KernelEnded(Exception):
    pass


class TimeLimit:
    """Limits the processor time of all child processes: the kernel, what it starts, and the local model.

    A limit by the clock alone would turn a busy machine into wrong answers.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self.reached = seconds, False
        self._started = self._checked = time.monotonic()
        self._before = self._seconds_by_process()
        self._latest = dict(self._before)

    def used(self) -> float:
        self._latest |= self._seconds_by_process()  # A process that has ended keeps its last reading.
        return sum(self._latest.values()) - sum(self._before.values())

    def check(self) -> None:
        if (now := time.monotonic()) - self._checked < CHECK_SECONDS:
            return
        self._checked = now
        if self.used() > self._seconds or now - self._started > self._seconds * CLOCK_FACTOR:
            self.reached = True
            raise OutOfTime("Stopped at the time limit.")

    @staticmethod
    def _seconds_by_process() -> dict[int, float]:
        seconds = {}
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                seconds[child.pid] = sum(child.cpu_times()[:2])
        return seconds


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev eval", description=__doc__)
    add = parser.add_argument
    add("--model", required=True, help="as in the `model` setting, such as anthropic:ID or local")
    add("--data", type=Path, default=ROOT.parent / "shared/data/dabench", help="holds questions.jsonl and tables/")
    add("--level", help="only questions of this level, such as easy")
    add("--sample", type=positive, metavar="N", help="only N questions (default: all)")
    add("--seed", type=int, default=0, help="for the order of the questions (default: 0)")
    add("--bare", action="store_true", help="also put each question to a bare loop with one run-code tool")
    add("--out", type=Path, help="where results are kept and resumed from (default: in the user's cache folder)")
    add("--minutes", type=float, default=math.inf, metavar="T", help="begin no question after T minutes")
    add("--max-steps", type=positive, default=10, metavar="N", help="steps for one question (default: 10)")
    add("--seconds", type=positive, default=600, metavar="S", help="processor time for one question (default: 600)")
    return parser.parse_args(arguments)


def evaluate(options: argparse.Namespace) -> None:
    chosen = questions.sample(questions.load(options.data), options.level, options.sample, options.seed)
    model = providers.resolve_model(options.model, providers.Connection({}, ROOT))
    settings = {name: os.environ[name] for name in RECORDED_SETTINGS if name in os.environ}
    setup = Setup(
        model=model,
        data=options.data.resolve(),
        max_steps=options.max_steps,
        seconds=options.seconds,
        settings=settings,
    )
    out = options.out or platformdirs.user_cache_path("ipy_agent") / "evaluation" / re.sub(r"[^\w.-]+", "-", model)
    results = ResultsFolder(out, setup)
    solvers: list[Solver] = ["agent", "bare"] if options.bare else ["agent"]
    print(f"{model}, with results and transcripts in {out}", flush=True)
    try:
        if any((question.id, solver) not in results.done for question in chosen for solver in solvers):
            ask_all(chosen, solvers, setup, results, time.monotonic() + options.minutes * 60)
    finally:
        finished = [
            question.id for question in chosen if all((question.id, solver) in results.done for solver in solvers)
        ]
        if finished:
            print("\n" + report.table({solver: [results.done[id, solver] for id in finished] for solver in solvers}))
        if left := len(chosen) - len(finished):
            print(f"\n{left} of {len(chosen)} still to do. Run the same command again to go on.")


def ask_all(chosen: list[Question], solvers: list[Solver], setup: Setup, results: ResultsFolder, end: float) -> None:
    with _local_server(setup.model) as local_address:
        for position, question in enumerate(chosen, 1):
            if time.monotonic() > end:
                return
            for solver in solvers:
                if (question.id, solver) not in results.done:
                    print(f"{position:3}/{len(chosen)}  question {question.id:<4} {solver:6}", end="", flush=True)
                    result, transcript = attempt(question, solver, setup, local_address)
                    results.add(result, transcript)
                    print(report.one_line(result), flush=True)


@contextmanager
def _local_server(model: str) -> Iterator[dict[str, str] | None]:
    """Load the local model once for all the kernels of a run, and give its address. None for any other model."""
    provider, _, source = model.partition(":")
    if provider != "local":
        yield None
        return
    server, address = start_server(source, Console())
    with closing(server):
        yield address


def attempt(
    question: Question, solver: Solver, setup: Setup, local_address: dict[str, str] | None
) -> tuple[Result, str]:
    """Put one question to one solver, in a new kernel and folder. Returns the result and the transcript.

    Raises AgentError if the model could not be asked, so that an outage is not scored as a wrong answer.
    """
    if solver == "agent":
        cell = f"%%agent --mode auto --max-steps {setup.max_steps}\n{question.prompt}"
    else:
        cell = _call_in_kernel("ask_bare_loop", setup.model, question.prompt, setup.max_steps)
    with tempfile.TemporaryDirectory(prefix="ipy-agent-eval-", ignore_cleanup_errors=True) as scratch:
        workspace, trace_file = RealModelWorkspace(scratch, setup.model), Path(scratch, "trace.json")
        shutil.copyfile(setup.data / "tables" / question.file_name, workspace.folder / question.file_name)
        with workspace.start_kernel() as kernel:
            # Tracing starts before the agent is loaded, or the agent would tell the model that the user ran that cell.
            for preparation in _call_in_kernel("start_tracing", str(trace_file), local_address), "%load_ext ipy_agent":
                if error := _run(kernel, preparation, TimeLimit(PREPARE_SECONDS)):
                    raise AgentError(f"The kernel could not be prepared. {error}")
            started, limit = time.monotonic(), TimeLimit(setup.seconds)
            error = _run(kernel, cell, limit)
            seconds, processor_seconds = time.monotonic() - started, limit.used()
        trace = Trace.load(trace_file)
        if trace.outage or not (trace.transcript or limit.reached):
            raise AgentError(trace.outage or error)
        answer = "" if error else trace.answer
        replay, reasons = ("no answer", "") if error else _replay(trace.cells, workspace, setup.seconds)
    result = Result(
        id=question.id,
        arm=solver,
        right=question.is_answered_by(answer),
        answer=answer,
        error=error,
        replay=replay,
        figures=0 if error else trace.figures,
        sourced=0 if error else trace.sourced,
        steps=trace.steps,
        usage=trace.usage,
        seconds=round(seconds, 1),
        processor_seconds=round(processor_seconds, 1),
    )
    labels = " ".join(f"@{name}[{value}]" for name, value in question.answers)
    ending = [f"--- {'right' if result.right else 'wrong'}; expected {labels}", error, reasons]
    return result, "\n\n".join(filter(None, [*trace.transcript, *ending])) + "\n"


def _call_in_kernel(function: str, *arguments: object) -> str:
    """A cell that calls a function of in_kernel.py, and leaves no name for the agent to see."""
    return f"__import__('importlib').import_module('{Trace.__module__}').{function}(*{arguments!r})"


def _run(kernel: Kernel, cell: str, limit: TimeLimit) -> str:
    """Run a cell, and return what went wrong, or "" if nothing did."""

    def check(_: object) -> None:
        limit.check()
        if (code := kernel.manager.provisioner.process.poll()) is not None:
            raise KernelEnded(f"The kernel ended (exit code {code}).")

    try:
        reply = kernel.run(cell, interrupt_when=check, timeout=math.inf).reply
    except (OutOfTime, KernelEnded) as stop:
        return str(stop)
    return "" if reply["status"] == "ok" else f"{reply.get('ename')}: {reply.get('evalue')}"


def _replay(cells: list[Cell], workspace: RealModelWorkspace, seconds: float) -> tuple[Replay, str]:
    """Run all the turn's cells in a fresh kernel, as Restart and Run All would. Returns the outcome and its reasons."""
    if not any(cell.execution_count is not None or cell.outputs for cell in cells):
        return "no cell", ""
    console, variables = Console(TimeLimit(seconds).check), os.environ | workspace.variables
    try:
        verdict = verify(cells, folder=workspace.folder, frontend=console, environment=variables)
    except OutOfTime as stop:
        return "fails", f"In a fresh kernel: {stop}"
    if not verdict.total:  # The cells were empty, or only called the agent.
        return "no cell", ""
    return "same" if verdict.ok else "differs" if verdict.ran else "fails", verdict.report(values=True)


def main(arguments: list[str]) -> None:
    try:
        evaluate(parse(arguments))
    except (AgentError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` cleans up and reports, as Ctrl-C does
    main(sys.argv[1:])
