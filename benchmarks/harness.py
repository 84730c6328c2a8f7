"""What the benchmarks share: a row of results, and a real kernel in a scratch folder."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.kernel import Kernel, Ran
from tests.support.model_server import ModelServer

ROOT = Path(__file__).parents[1]
LOAD_AGENT = '%load_ext ipy_agent\n%config Agent.mode = "auto"'
NO_INSTALLS = {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "CONDA_OFFLINE": "true"}
_COLUMNS = "{:<46}{:>11}{:>11}  {:<6}{}"
# Benchmarks keep their state in `get_ipython().meta`. The agent would describe and snapshot a variable, at a cost.
_STOPWATCH = """
def _watch(events):
    from time import perf_counter, process_time
    starts, times = [], []  # `starts` is a stack, because the agent's cells run inside the cell that is timed.
    def stop(_):
        if starts:
            times.append([end - start for end, start in zip((perf_counter(), process_time()), starts.pop())])
    events.register("pre_run_cell", lambda _: starts.append((perf_counter(), process_time())))
    events.register("post_run_cell", stop)
    return times
get_ipython().meta.times = _watch(get_ipython().events)
del _watch
"""


@dataclass(frozen=True)
class Row:
    """One result, with its target if it has one."""

    what: str
    result: float
    template: str  # formats the result and the target
    detail: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self) -> bool:
        too_high = self.at_most is not None and not self.result <= self.at_most
        return too_high or (self.at_least is not None and not self.result >= self.at_least)

    def __str__(self) -> str:
        bounds = {"≤": self.at_most, "≥": self.at_least}
        targets = [f"{sign} {self.template.format(bound)}" for sign, bound in bounds.items() if bound is not None]
        verdict = "MISS" if self.missed else "ok" if targets else ""
        return _COLUMNS.format(self.what, " ".join(targets), self.template.format(self.result), verdict, self.detail)


def ratio(what: str, seconds: float, baseline_seconds: float, at_most: float | None = None) -> Row:
    detail = f"{seconds * 1000:,.1f} ms / {baseline_seconds * 1000:,.1f} ms"
    return Row(what, seconds / baseline_seconds, "{:.2f}×", detail, at_most)


def print_table(rows: Iterable[Row]) -> int:
    """Print each row as soon as it is measured. Returns the exit status: 1 if a target was missed."""
    print(_COLUMNS.format("what", "target", "result", "", "from"), flush=True)
    missed = False
    for row in rows:
        print(row, flush=True)
        missed |= row.missed
    return int(missed)


@dataclass(frozen=True)
class CellTime:
    """Seconds from the start of a cell to its end."""

    clock: float
    processor: float  # of all the kernel's threads


class TimedKernel(Kernel):
    """A kernel that times its cells, and reads none of the developer's saved keys, settings or conversations."""

    def __init__(self, scratch: Path, variables: dict[str, str], python: Path | str) -> None:
        self.folder = scratch / "work"
        self.folder.mkdir()
        private = {name: str(scratch / name) for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "IPYTHONDIR")}
        super().__init__(self.folder, private | {"PYTHONPATH": str(ROOT)} | variables, python, ["--log-level=ERROR"])
        self.do(_STOPWATCH)

    def do(self, code: str) -> Ran:
        """Run a cell that must succeed."""
        ran = self.run(code, timeout=600)
        assert ran.ok, ran.error
        return ran

    def time(self, code: str) -> CellTime:
        self.do(code)
        return CellTime(*self.value("get_ipython().meta.times[-1]"))


@contextmanager
def timed_kernel(variables: dict[str, str], python: Path | str = sys.executable) -> Iterator[TimedKernel]:
    """A new kernel with no agent. Of the variables that choose a model or a key, it has only those given."""
    for name in [name for name in os.environ if name.startswith(("IPY_AGENT_", "ANTHROPIC_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch, TimedKernel(Path(scratch), variables, python) as kernel:
        yield kernel


@contextmanager
def scripted_agent() -> Iterator[tuple[TimedKernel, ModelServer]]:
    """A new kernel whose agent is in mode auto, and the loopback server that plays its model."""
    with ModelServer() as server, timed_kernel(server.env()) as kernel:
        kernel.do(LOAD_AGENT)
        yield kernel, server
        assert not server.refusals, server.refusals


class RealModelWorkspace:
    """An empty workspace inside `scratch`, for a real model. It uses the developer's keys, and installs nothing."""

    def __init__(self, scratch: str, model: str) -> None:
        self.scratch, self.folder = Path(scratch), Path(scratch, "work")
        self.folder.mkdir()
        self.variables = NO_INSTALLS | {
            "IPY_AGENT_MODEL": model,
            "IPY_AGENT_WORKSPACE": str(self.folder),
            "IPYTHONDIR": str(self.scratch / "ipython"),  # no start-up files, and no history left behind
            "XDG_STATE_HOME": str(self.scratch / "state"),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        }

    def start_kernel(self) -> Kernel:
        sockets = self.scratch if os.name == "posix" else None
        try:
            return Kernel(self.folder, self.variables, socket_folder=sockets, output=subprocess.DEVNULL)
        except RuntimeError as error:
            sys.exit(f"A kernel did not start ({error}). Check that this Python has ipykernel.")
