import os

import pytest


def seeds(count, fast):
    """The seeds of a test with random input. Only those in `fast` run in the fast suite.

    `UNDO_SEEDS=100:200` in the environment chooses others.
    """
    chosen = range(*map(int, os.environ.get("UNDO_SEEDS", str(count)).split(":")))
    return [pytest.param(seed, marks=[] if seed in fast else [pytest.mark.slow]) for seed in chosen]
