"""What each mode lets the agent do."""

from dataclasses import dataclass

from ipy_agent.core.events import Effect


@dataclass(frozen=True)
class Mode:
    meaning: str
    free: frozenset[Effect]  # the effects that need no approval
    asks: bool  # True if it asks about any other effect, False if it refuses them


MODES = {
    "read-only": Mode("reads, and changes and runs nothing", frozenset({"read"}), asks=False),
    "suggest": Mode("reads, and adds cells for the user to run", frozenset({"read", "add_cell"}), asks=False),
    "ask": Mode("asks before it edits, deletes or runs anything", frozenset({"read"}), asks=True),
    "edits": Mode(
        "edits freely, and asks before it deletes or runs anything",
        frozenset({"read", "add_cell", "edit"}),
        asks=True,
    ),
    "auto": Mode(
        "edits, deletes and runs without asking",
        frozenset({"read", "add_cell", "edit", "delete", "command", "code"}),
        asks=True,
    ),
}
