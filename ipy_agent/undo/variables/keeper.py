"""The source of a session's variable records."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ipy_agent.undo.variables.budget import Budget, Scope
from ipy_agent.undo.variables.record import VariableRecord


class VariableKeeper:
    def __init__(
        self,
        namespace: dict[str, Any],
        names: Callable[[], Iterable[str]],
        budget: Callable[[], int],
        free_memory: Callable[[], int],
        make_room: Callable[[], bool],
        users_cells: Callable[[float], Iterable[str]] = lambda _: (),
    ) -> None:
        """`make_room` drops the oldest record, never the one in use, and says whether there was one."""
        self._scope = Scope(namespace, names, Budget(budget, free_memory, make_room), users_cells)

    def record(self) -> VariableRecord:
        return VariableRecord(self._scope)

    def held(self) -> int:
        """The bytes that all living records count towards the budget."""
        return self._scope.budget.held()
