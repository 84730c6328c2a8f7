"""The state of a session at a glance, for a header."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    model: str
    models: list[str]
    context_used: float | None  # a share of the model's window, if that is known
    cost: float | None
    can_undo: bool
    problem: str  # why no turn can be taken, or ""
