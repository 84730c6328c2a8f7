"""`%load_ext ipy_agent` beside `import anthropic`, each as the first cell of a new kernel."""

import tempfile
from collections.abc import Iterator

from benchmarks.speed.rows import Row, ratio
from benchmarks.speed.stage import Cost, stage

ROUNDS = 3
CELLS = ("%load_ext ipy_agent", "import anthropic")
RESIDENT = "__import__('psutil').Process().memory_info().rss"


def first_cell(code: str, bytecode: str) -> tuple[Cost, int]:
    with stage({"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}) as kernel:
        before = kernel.value(RESIDENT)
        return kernel.time(code), kernel.value(RESIDENT) - before


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as bytecode:
        rounds = [[first_cell(code, bytecode) for code in CELLS] for _ in range(1 + ROUNDS)]
    ours, theirs = zip(*rounds[1:], strict=True)  # The first round compiles both sides.
    for what, clock in {"%load_ext / import anthropic": "clock", "  in processor time": "processor"}.items():
        yield ratio(what, *(min(getattr(cost, clock) for cost, _ in side) for side in (ours, theirs)), at_most=0.1)
    added, by_sdk = (max(memory for _, memory in side) / 2**20 for side in (ours, theirs))
    yield Row("%load_ext, memory added", added, "{:.1f} MiB", f"import anthropic adds {by_sdk:.0f} MiB", 10)
