"""Whether a Dask or Spark cluster holds a variable's data, told from what this process already knows.

Dask's own `futures_of` optimizes the query first, which can start tasks.
"""

import sys
from itertools import islice
from typing import Any

from ipy_agent.core.introspection import attributes, instance_dict
from ipy_agent.data.objects import type_of

PERSISTED, CANCELLED = "persisted", "cancelled"

_MAX_NODES = 2_000  # of a Dask query
_FUTURES_OF_A_LAYER = 20  # A collection's futures are cancelled together, so a few stand for all.


def cluster_state(value: object) -> str:
    """PERSISTED if the cluster keeps the data or the query's input, CANCELLED if it no longer does, or else ""."""
    stored = attributes(value)
    if type_of(value).library == "pyspark":
        # The pandas API on Spark wraps the frame that it has cached.
        return PERSISTED if (instance_dict(stored.get("_cached")) or stored).get("is_cached") is True else ""
    if "distributed" not in sys.modules:
        return ""
    statuses = set(map(future_status, _futures([value, stored.get("_expr"), stored.get("dask"), stored.get("_dask")])))
    return CANCELLED if CANCELLED in statuses else PERSISTED if statuses else ""


def future_status(future: object) -> str:
    """A future's status as the client last heard it: "pending", "finished", "error", "lost" or "cancelled"."""
    return str(attributes(attributes(future).get("_state")).get("status", ""))


def _futures(waiting: list[Any]) -> list[object]:
    found, seen = [], set[int]()
    while waiting and len(seen) < _MAX_NODES:
        node = waiting.pop()
        if id(node) in seen:
            continue
        seen.add(id(node))
        if type(node) is dict:
            waiting += islice(node.values(), _FUTURES_OF_A_LAYER)
        elif (type_of(node).library, type_of(node).known_as) == ("distributed", "Future"):
            found.append(node)
        elif type_of(node).library == "dask":
            stored = instance_dict(node)
            waiting += [*stored.get("operands", ()), *stored.get("layers", {}).values(), stored.get("mapping")]
    return found
