"""Savers for Dask and Spark. They ask nothing of the cluster, and so start no work there."""

from __future__ import annotations

from dataclasses import replace

from ipy_agent.core.introspection import attributes, instance_dict
from ipy_agent.data.clusters import CANCELLED, PERSISTED, cluster_state, future_status
from ipy_agent.data.objects import Kind, type_of
from ipy_agent.undo.variables.savers import ObjectState, OpaqueSaver, Saver

# The attributes that hold a collection's query. A change in place, such as `frame["a"] = 1`, replaces one of them.
_QUERY = ("_expr", "dask", "_dask", "_internal_frame", "_anchor", "_col_label")
# The pandas API on Spark builds these again from the query when they are missing.
_REBUILT = ("_psseries", "_repr_pandas_cache")
DROPPED = "persisted data that the cluster has dropped. Persist it again from its source"


class QuerySaver(Saver):
    """For a lazy collection. Its query never changes once built, so it is kept whole and not walked."""

    def save(self, obj: object, max_items: int) -> ObjectState:
        whole, stored = super().save(obj, max_items), attributes(obj)
        return ObjectState(
            obj,
            self,
            scalars=tuple(id(stored.get(name)) for name in _QUERY),
            referents=[stored.get("_anchor")],  # the frame that a series of the pandas API on Spark writes to
            restore_data=(whole.attributes, whole.cached, cluster_state(obj)),
        )

    def restore(self, state: ObjectState) -> None:
        stored, cached, _ = state.restore_data
        super().restore(replace(state, attributes=stored, cached=cached))
        for name in _REBUILT:
            instance_dict(state.obj).pop(name, None)

    def outside_change(self, old: ObjectState, now: ObjectState) -> str:
        before, after = old.restore_data[-1], now.restore_data[-1]
        if before == PERSISTED and (after == CANCELLED or (not after and old.same(now))):
            return DROPPED
        if not before and after == PERSISTED and old.same(now):
            return "a frame that is now cached, and stays so until you call `unpersist()`"
        return ""


def is_cancelled(value: object) -> bool:
    """Whether the value is a collection whose persisted data the cluster has dropped."""
    return type_of(value).kind is Kind.LAZY and cluster_state(value) == CANCELLED


class FutureSaver(OpaqueSaver):
    """Undo does not keep a future alive, since dropping one is how its task is stopped."""

    opaque_name = "a Dask future"

    def read(self, state: ObjectState, max_items: int) -> None:
        state.scalars = future_status(state.obj) == CANCELLED


BY_NAME: dict[str, type[Saver]] = {
    **dict.fromkeys(("dask.DaskMethodsMixin", "pyspark.DataFrame", "pyspark.Series"), QuerySaver),
    "distributed.Future": FutureSaver,
}
