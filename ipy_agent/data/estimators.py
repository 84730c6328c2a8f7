"""What a scikit-learn estimator stores, read without calling it."""

from typing import Any

from ipy_agent.core.static import instance_dict
from ipy_agent.data.containers import first
from ipy_agent.data.kinds import Kind, type_of

_MAX_STEPS = 50


def steps(estimator: object) -> list[tuple[Any, ...]]:
    """The (name, estimator, …) entries of a pipeline, column transformer, union or ensemble."""
    stored = instance_dict(estimator)
    for name in ("steps", "transformers_", "transformers", "transformer_list", "estimators"):
        if type_of(stored.get(name)).kind is Kind.SEQUENCE:
            entries = first(stored[name], _MAX_STEPS)
            return [entry for entry in entries if type(entry) is tuple and len(entry) > 1 and type(entry[0]) is str]
    return []


def is_fitted(estimator: object) -> bool:
    """By scikit-learn's convention: what is learned has a name that ends in an underscore."""
    if "steps" in instance_dict(estimator):
        models = [model for _, model, *_ in steps(estimator) if type_of(model).kind is Kind.ESTIMATOR]
        return bool(models) and is_fitted(models[-1])
    return any(type(name) is str and name.endswith("_") and name[0] != "_" for name in instance_dict(estimator))
