"""A real kernel in a scratch folder, a model on loopback, and a stopwatch on each cell."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.kernel import Kernel, Ran
from tests.support.model_server import ModelServer

ROOT = Path(__file__).parents[2]
LOAD = '%load_ext ipy_agent\n%config Agent.mode = "auto"'
# What a benchmark keeps in the kernel goes in `meta`. As a variable, the agent would survey and protect it.
STOPWATCH = """
def _watch(events):
    from time import perf_counter, process_time
    starts, costs = [], []  # The agent's cells run inside the one that is timed.
    def stop(_):
        if starts:
            costs.append([end - start for end, start in zip((perf_counter(), process_time()), starts.pop())])
    events.register("pre_run_cell", lambda _: starts.append((perf_counter(), process_time())))
    events.register("post_run_cell", stop)
    return costs
get_ipython().meta.costs = _watch(get_ipython().events)
del _watch
"""


@dataclass(frozen=True)
class Cost:
    clock: float
    processor: float  # of all the kernel's threads


class Stage(Kernel):
    """It sees none of the developer's keys, settings or saved conversations."""

    def __init__(self, home: Path, variables: dict[str, str], python: Path | str) -> None:
        self.folder = home / "work"
        self.folder.mkdir()
        private = {name: str(home / name) for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "IPYTHONDIR")}
        super().__init__(self.folder, private | {"PYTHONPATH": str(ROOT)} | variables, python, ["--log-level=ERROR"])
        self.do(STOPWATCH)

    def do(self, code: str) -> Ran:
        ran = self.run(code, timeout=600)
        assert ran.ok, ran.error
        return ran

    def time(self, code: str) -> Cost:
        self.do(code)
        return Cost(*self.value("get_ipython().meta.costs[-1]"))


@contextmanager
def stage(variables: dict[str, str], python: Path | str = sys.executable) -> Iterator[Stage]:
    for name in [name for name in os.environ if name.startswith(("IPY_AGENT_", "ANTHROPIC_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as home, Stage(Path(home), variables, python) as kernel:
        yield kernel


@contextmanager
def agent_and_model() -> Iterator[tuple[Stage, ModelServer]]:
    with ModelServer() as server, stage(server.env()) as kernel:
        kernel.do(LOAD)
        yield kernel, server
        assert not server.refusals, server.refusals
