"""A close look at one variable, for the model."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ipy_agent.core.text import clip
from ipy_agent.data.describing import code, engines, models, numeric, objects, tabular
from ipy_agent.data.describing.lookup import look_up
from ipy_agent.data.facts import fact_of
from ipy_agent.data.kinds import Kind
from ipy_agent.data.namespace import user_variables
from ipy_agent.data.scalars import cut, is_secret
from ipy_agent.kernel.shell import Shell

MAX_LENGTH = 6_000

_DETAILS: dict[Kind, Callable[[Any, bool], Iterator[str]]] = {
    Kind.SCALAR: objects.scalar,
    Kind.TEXT: objects.scalar,
    Kind.SEQUENCE: objects.collection,
    Kind.SET: objects.collection,
    Kind.MAPPING: objects.mapping,
    Kind.TABLE: tabular.details,
    Kind.SERIES: tabular.details,
    Kind.ARRAY: numeric.array,
    Kind.TENSOR: numeric.tensor,
    Kind.SPARSE: numeric.sparse,
    Kind.XARRAY: numeric.xarray,
    Kind.LAZY: engines.query,
    Kind.DATABASE: engines.database,
    Kind.ESTIMATOR: models.estimator,
    Kind.NETWORK: models.network,
    Kind.MODULE: code.module,
    Kind.FUNCTION: code.function,
    Kind.CLASS: code.class_,
}


def describe(name: str, shell: Shell, *, values: bool) -> str:
    """Runs none of the user's code. Without `values`, it tells names, types, shapes and counts of missing cells."""
    value, last_name = look_up(name, user_variables(shell), values=values)
    fact = fact_of(value, columns=1)
    lines = [f"{name.strip()}: {fact.summary()}"]
    if is_secret(last_name, value):
        return f"{lines[0]}\nIts name suggests a secret, so the value is not shown."
    try:
        with warnings.catch_warnings(action="ignore"):
            for line in _DETAILS.get(fact.kind, objects.instance)(value, values):
                lines.append(cut(line, MAX_LENGTH - 500))
    except Exception as error:  # Only its kind is told, since the message may quote data.
        lines.append(f"Reading further failed with {type(error).__name__}. Use run_python to look at it.")
    if not values and fact.kind not in (Kind.MODULE, Kind.FUNCTION, Kind.CLASS):
        lines.append("Values are withheld: the user shares only the schema.")
    return clip("\n".join(lines), MAX_LENGTH, "Inspect a part of it, or use run_python.")
