"""What the records of files, cells and variables have in common."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

from ipy_agent.core.events import Difference, Frontend, Question
from ipy_agent.safety.gate import APPROVING

_MAX_LISTED = 200


@dataclass
class Reverted:
    inverse: Record  # takes the revert back, which is what /redo does
    restored: list[str] = field(default_factory=list)  # the names of what came back
    removed: list[str] = field(default_factory=list)  # the names of what went, because the turn had added it
    left: list[str] = field(default_factory=list)  # a sentence for each thing that did not come back, and why
    notes: list[str] = field(default_factory=list)  # other sentences for the report, such as where the trash is
    rest: Record | None = None  # what failed for a reason that can pass, such as a full disk, to be tried again


class Record(Protocol):
    """All that one turn did to one kind of thing. Every method is called on the kernel's main thread, except
    `differences`, and only `revert` changes anything."""

    def differences(self) -> list[Difference]:
        """What the agent added, changed and removed. Nothing uncertain is among these."""

    def uncertain(self) -> list[Difference]:
        """What changed during a step, but cannot be tied to the agent. The user is asked about these."""

    def remains(self) -> list[str]:
        """A dry run: a sentence, with the reason, for each of the agent's own changes that `revert` would leave."""

    def revert(self, *, uncertain: bool = False) -> Reverted:
        """Put back what can be put back, and never overwrite what someone else has changed since.

        What `uncertain()` lists is put back too if `uncertain` is true. Otherwise it stays, and the caller says so.
        """


def agrees_to_take_back(uncertain: list[Difference], frontend: Frontend, when: str) -> bool:
    """Ask one question about all that is uncertain. False if there is nothing to ask, or nobody to answer."""
    if not uncertain:
        return False
    lines = [f"{item.name}: {item.what}" for item in uncertain[:_MAX_LISTED]]
    if len(uncertain) > _MAX_LISTED:
        lines.append(f"and {len(uncertain) - _MAX_LISTED:,} more")
    warning = f"These changed {when}, but you or another program may have changed them. A no keeps just these."
    answer = frontend.ask(Question("Take these back too?", "\n".join(lines), warning=warning))
    return (answer or "").strip().lower() in APPROVING
