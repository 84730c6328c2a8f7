"""Many turns in one kernel with seeded faults: python -m benchmarks.endurance [--turns N] [--seed N]"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from tests.endurance.trial import SAMPLES, endure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options, started = parser.parse_args(), time.monotonic()
    if options.turns < SAMPLES:
        parser.error(f"--turns must be at least {SAMPLES}")
    with tempfile.TemporaryDirectory() as folder:
        outcome = endure(Path(folder), options.turns, options.seed)
    seconds = time.monotonic() - started
    print(f"{options.turns} turns in {seconds:.0f} s, and nothing broken after any. The full disk: {outcome.disk}.")
    for name, times in sorted(outcome.seen.items()):
        print(f"  {name:<24}{times:>6,}")
    print("Held after each fifth of the turns:")
    for name in outcome.holdings[0]:
        print(f"  {name:<12}{''.join(f'{held[name]:>14,}' for held in outcome.holdings)}")
    if leaks := outcome.leaks():
        sys.exit(f"MISS: these have not levelled off: {', '.join(leaks)}")


if __name__ == "__main__":
    main()
