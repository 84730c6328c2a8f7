"""Many turns in one kernel with seeded faults: python -m benchmarks.endurance [--turns N] [--seed N]"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, print_table
from tests.endurance.trial import MAX_GROWTH, SAMPLES, endure

TURNS, SEED = 500, 1


def endurance(turns: int = TURNS, seed: int = SEED) -> Iterator[Row]:
    """`endure` raises if a turn breaks anything. The rows say what the turns met, and what the kernel held."""
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        outcome = endure(Path(folder), turns, seed)
    seconds = time.monotonic() - started
    yield Row(f"{turns} turns, with nothing broken after any", seconds, "{:.0f} s", f"the full disk: {outcome.disk}")
    for name, times in sorted(outcome.counts.items()):
        yield Row(f"  {name}", times, "{:,}")
    for name, at_most in MAX_GROWTH.items():
        samples = "; ".join(f"{sample[name]:,}" for sample in outcome.resources)
        yield Row(f"growth in {name}", outcome.growth(name), "{:,}", f"after each fifth: {samples}", at_most)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=TURNS)
    parser.add_argument("--seed", type=int, default=SEED)
    options = parser.parse_args()
    if options.turns < SAMPLES:
        parser.error(f"--turns must be at least {SAMPLES}")
    sys.exit(print_table(endurance(options.turns, options.seed)))
