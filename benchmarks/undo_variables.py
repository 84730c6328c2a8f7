"""What undo for variables costs, next to a deep copy made in the same run.

    python benchmarks/undo_variables.py [--pandas2 PYTHON]

PYTHON has pandas 2 and this package's dependencies. With it, a 6 GB frame is also tried under an 8 GB cap (Linux).
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import psutil

from ipy_agent.undo.variables import VariableKeeper

GB = 10**9
CAP = 8 * GB
FRAME = """
import numpy as np, pandas as pd
df = pd.DataFrame(np.ones((10, {rows})).T, columns=list("abcdefghij"), copy=False)
"""


class Kernel:
    def __init__(self, setup, budget=4 * GB, free_memory=lambda: psutil.virtual_memory().available):
        self.namespace = {"__name__": "__main__"}
        exec(setup, self.namespace)
        self.keeper = VariableKeeper(self.namespace, self.names, lambda: budget, free_memory, lambda: False)

    def names(self):
        return [name for name in self.namespace if not name.startswith("_")]

    def step(self, code):
        """The record, and the seconds that recording added."""
        record, start = self.keeper.record(), time.perf_counter()
        with record.step(code):
            own = timed(exec, code, self.namespace)[1]
        return record, time.perf_counter() - start - own


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def peak_bytes(function, *arguments):
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def one_gigabyte():
    kernel = Kernel(FRAME.format(rows=GB // 80))
    df = kernel.namespace["df"]
    copy = statistics.median(timed(df.copy)[1] for _ in range(3))
    print(f"pandas {sys.modules['pandas'].__version__}, 1 GB frame. A deep copy takes {copy * 1000:.0f} ms.")

    def show(label, seconds, target=""):
        print(f"  {label:<52}{seconds * 1000:8.1f} ms {seconds / copy:7.3f} × the copy  {target}")

    for code in ("n = 1", "n = df.a.iloc[:1000].sum()"):
        show(f"step: {code}", statistics.median(kernel.step(code)[1] for _ in range(5)), "(target 50 ms)")
        print(f"    peak memory: {peak_bytes(kernel.step, code) / GB:.3%} of the frame, or of a copy (target 5%)")
    for code in ("df['a'] = df['a'] * 2", "df.loc[5, 'b'] = 2"):
        record, seconds = kernel.step(code)
        show(f"step: {code}", seconds)
        reverted, seconds = timed(record.revert)
        assert reverted.restored == ["df"] and df.iloc[5].sum() == 10
        show("  its undo", seconds, "(target 1 s)")
        del record, reverted


def python_objects():
    print("Added to a step that appends to a list of:")
    for label, setup in {
        "10 million integers": "list(range(10_000_000))",
        "2 million integers": "list(range(2_000_000))",
        "1 million dicts": "[{'a': i} for i in range(1_000_000)]",
        "90,000 dicts": "[{'a': i} for i in range(90_000)]",
    }.items():
        record, seconds = Kernel(f"x = {setup}").step("x.append(1)")
        print(f"  {label:<52}{seconds * 1000:8.1f} ms  {'reported' if record.revert().left else 'restored'}")


def capped():
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    # With a budget above the cap, only the look at free memory stands between undo and a MemoryError.
    kernel = Kernel(FRAME.format(rows=6 * GB // 80), 2 * CAP, lambda: CAP - psutil.Process().memory_info().vms)
    sixth = kernel.namespace["df"].iloc[: GB // 80]
    copy = 6 * timed(sixth.copy)[1]
    del sixth
    print(f"pandas {sys.modules['pandas'].__version__}, 6 GB frame, 8 GB cap. Six 1 GB copies take {copy:.1f} s.")
    for code in (
        "n = df.a.iloc[:1000].sum()",
        "df.iloc[5, 0] = 2",
        "df['k'] = 1.0",
        "del df; df = np.ones(6 * 10**9 // 8)",
    ):
        warning = kernel.keeper.record().beyond_undo(code)
        record, seconds = kernel.step(code)
        print(f"  {code}: {seconds * 1000:.0f} ms, {seconds / copy:.3f} × the copy")
        print(f"    before: {warning or 'no warning'}\n    after: {' '.join(record.notes()) or 'no note'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pandas2", metavar="PYTHON")
    parser.add_argument("--capped", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.capped:
        capped()
    else:
        one_gigabyte()
        python_objects()
        if options.pandas2:
            sys.stdout.flush()
            environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
            subprocess.run([options.pandas2, __file__, "--capped"], env=environment, check=True)
