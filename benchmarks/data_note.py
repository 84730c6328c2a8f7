"""How long the note on the user's data takes. The target is 20 ms.

python -m benchmarks.data_note
"""

import statistics
import time
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
import pandas as pd

from ipy_agent.data import EVERYTHING, describe, news, survey


def milliseconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def mixed(number: int) -> dict[str, object]:
    makers = [int, float, str, lambda n: [n] * 50, lambda n: {n: n}, lambda n: np.ones(99), lambda n: lambda: n]
    makers += [lambda n: object(), lambda n: pd.Series([n]), small_frame]
    return {f"v{n}": makers[n % len(makers)](n) for n in range(number)}


def small_frame(n: int) -> pd.DataFrame:
    return pd.DataFrame({"a": [n, n], "b": 1.5, "c": "x", "d": True, "e": pd.Timestamp(0)})


def long_frame(rows: int) -> pd.DataFrame:
    ids = np.arange(rows)
    shops = pd.Series(["north", "south", "east"]).take(ids % 3).reset_index(drop=True)
    return pd.DataFrame({"id": ids, "price": ids / 7, "shop": shops, "kind": shops.astype("category")})


def measure(title: str, variables: dict[str, object]) -> float:
    shell = SimpleNamespace(user_ns=variables, user_ns_hidden={})
    note = milliseconds(lambda: news(None, survey(shell), EVERYTHING), 15)
    close_look = milliseconds(lambda: describe(next(reversed(variables)), shell, EVERYTHING), 3)
    print(f"{title:28}{note:10.1f}{close_look:12.1f}")
    return note


def main() -> None:
    print(f"{'median, ms':28}{'note':>10}{'describe':>12}")
    thousand = measure("1,000 mixed variables", mixed(1_000))
    ten_thousand = measure("10,000 mixed variables", mixed(10_000))
    measure("1,000 frames", {f"df{n}": small_frame(n) for n in range(1_000)})
    measure("10 million rows", {"df": long_frame(10_000_000)})
    measure("100,000 columns", {"df": pd.DataFrame(np.zeros((100, 100_000)))})
    print(f"Ten times the variables take {ten_thousand / thousand:.1f} times as long.")


if __name__ == "__main__":
    main()
