"""A warm 20-step turn beside a bare loop over the SDK, by turns in one kernel."""

from collections.abc import Iterator
from statistics import median

from benchmarks.speed import jobs
from benchmarks.speed.rows import Row, ratio
from benchmarks.speed.stage import Cost, Stage, agent_and_model
from tests.support.model_server import ModelServer

ROUNDS = 9
BARE = "get_ipython().meta.bare"
TABLE = "import pandas as pd\nsales = pd.DataFrame({'price': range(10_000)})"


def by_turns(kernel: Stage, server: ModelServer, steps: list[object], setup: str) -> Iterator[tuple[Cost, Cost]]:
    def timed(cell: str) -> Cost:
        kernel.do(setup)
        server.requests.clear()
        server.script(*steps)
        cost = kernel.time(cell)
        assert [result.is_error for result in server.requests[-1].results] == [False] * (jobs.STEPS - 1)
        return cost

    timed(f"%agent {jobs.PROMPT}")
    kernel.do("from benchmarks.speed import bare_loop")
    kernel.do(f"{BARE} = bare_loop.BareLoop({server.requests[0].body}, vars())")
    timed(f"{BARE}.turn()")
    for _ in range(ROUNDS):
        yield timed(f"%agent {jobs.PROMPT}"), timed(f"{BARE}.turn()")


def measure() -> Iterator[Row]:
    with agent_and_model() as (kernel, server):
        jobs.write_tables(kernel.folder, jobs.STEPS)
        for what, steps, setup, target in [
            ("20 steps reading files / bare SDK loop", jobs.reading(), "%agent /reset", 1.5),
            ("20 steps running cells, with undo / bare loop", jobs.running(), f"%agent /reset\n{TABLE}", 2),
        ]:
            sides = list(zip(*by_turns(kernel, server, steps, setup), strict=True))
            for label, clock in {what: "clock", "  in processor time": "processor"}.items():
                yield ratio(label, *(median(getattr(cost, clock) for cost in side) for side in sides), at_most=target)
