"""The journal of the turns that can be undone or redone, and the `Record` that each keeps of its changes."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from ipy_agent.core.events import Difference, Frontend, Question

MAX_TURNS = 30
_MAX_LISTED = 200


class Record(Protocol):
    """All that one turn did to one kind of thing, such as files.

    Only `revert` changes anything. Every method but `differences` is called on the kernel's main thread.
    """

    def differences(self) -> list[Difference]:
        """What the agent added, changed and removed. Nothing uncertain is among these."""

    def uncertain(self) -> list[Difference]:
        """What changed during a step, but cannot be tied to the agent. The user is asked about these."""

    def revert(self, *, uncertain: bool = False) -> Reverted:
        """Put back what can be put back, and never overwrite what someone else has changed since.

        What `uncertain()` lists is put back too if `uncertain` is true. Otherwise it stays, and the caller says so.
        """


@dataclass
class Reverted:
    inverse: Record  # takes the revert back, which is what /redo does
    restored: list[str] = field(default_factory=list)  # the names of what came back
    removed: list[str] = field(default_factory=list)  # the names of what went, because the turn had added it
    left: list[str] = field(default_factory=list)  # a sentence for each thing that did not come back, and why
    notes: list[str] = field(default_factory=list)  # other sentences for the report, such as where the trash is
    rest: Record | None = None  # what failed for a reason that can pass, such as a full disk, to be tried again


@dataclass
class Entry:
    """One turn. `records` are by kind: those of `Recorder.by_kind`, and "conversation"."""

    prompt: str
    cell_id: str  # the cell that holds the prompt, if one does
    options: dict[str, Any]
    records: dict[str, Record]
    failed: bool = False
    origin: Literal["prompt", "rerun", "outside"] = "prompt"  # The last is an outside agent's piece of work.
    ended: float = 0  # by `time.monotonic`
    cells: set[str] = field(default_factory=set)  # the ids of those that it added or edited
    unfinished: bool = False  # An undo or redo failed in part, and this is the part that is still to do.
    turn: str = field(default_factory=lambda: os.urandom(8).hex())  # the same in both halves of a turn undone in part


@dataclass
class Outcome:
    """What one undo or redo did. The names are by kind."""

    prompt: str
    restored: dict[str, list[str]] = field(default_factory=dict)
    removed: dict[str, list[str]] = field(default_factory=dict)
    left: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unfinished: bool = False


class Journal:
    def __init__(self) -> None:
        self.done: list[Entry] = []
        self.undone: list[Entry] = []
        # `make_room` drops undone turns first, since the new turn that needs the room ends all redoing anyway.
        self._expendable = [self.undone, self.done]

    def add(self, entry: Entry) -> None:
        """An entry that is added again, as it has grown, takes its own place."""
        self.done[:] = [*(other for other in self.done if other.turn != entry.turn), entry]
        del self.done[:-MAX_TURNS]
        self.undone.clear()

    def make_room(self) -> bool:
        """Drop the turn that is least likely to be missed, to free its copies. False if there is none."""
        for entries in self._expendable:
            if entries:
                del entries[0]
                return True
        return False

    def undo(self, *, uncertain: bool = False) -> Outcome:
        return self._move(self.done, self.undone, uncertain)

    def redo(self, *, uncertain: bool = False) -> Outcome:
        return self._move(self.undone, self.done, uncertain)

    def _move(self, source: list[Entry], target: list[Entry], uncertain: bool) -> Outcome:
        entry = source.pop()
        outcome = Outcome(entry.prompt)
        continues = target and target[-1].turn == entry.turn
        inverse = replace(target.pop(), unfinished=False) if continues else replace(entry, records={}, unfinished=False)
        # While we undo, no undone turn may be dropped for room: its copies are all that is left of what we overwrite.
        usual, self._expendable = self._expendable, [self.done]
        try:
            for kind in list(entry.records):
                reverted = entry.records[kind].revert(uncertain=uncertain)
                if reverted.rest:
                    entry.records[kind] = reverted.rest
                else:
                    del entry.records[kind]
                earlier = inverse.records.get(kind)
                inverse.records[kind] = _Pair(earlier, reverted.inverse) if earlier else reverted.inverse
                outcome.restored[kind], outcome.removed[kind] = reverted.restored, reverted.removed
                outcome.left += reverted.left
                outcome.notes += reverted.notes
        finally:
            self._expendable = usual
            # After a failure the turn is in both lists, so that the move can be finished or taken back.
            if entry.records:
                outcome.unfinished = entry.unfinished = True
                source.append(entry)
            if inverse.records:
                target.append(inverse)
        return outcome


@dataclass(frozen=True)
class _Pair:
    """The two parts of an undo that took two tries, which one /redo takes back."""

    first: Record
    second: Record

    def differences(self) -> list[Difference]:
        return self.first.differences() + self.second.differences()

    def uncertain(self) -> list[Difference]:
        return self.first.uncertain() + self.second.uncertain()

    def revert(self, *, uncertain: bool = False) -> Reverted:
        one, other = self.second.revert(uncertain=uncertain), self.first.revert(uncertain=uncertain)
        return Reverted(
            _Pair(one.inverse, other.inverse),
            one.restored + other.restored,
            one.removed + other.removed,
            one.left + other.left,
            one.notes + other.notes,
            _Pair(other.rest, one.rest) if one.rest and other.rest else one.rest or other.rest,
        )


def parts_of(record: Record | None) -> list[Record]:
    """A record is one part, unless it comes from an undo that took several tries."""
    if isinstance(record, _Pair):
        return parts_of(record.first) + parts_of(record.second)
    return [record] if record else []


def agrees_to_take_back(uncertain: list[Difference], frontend: Frontend, when: str) -> bool:
    """Ask one question about all the changes that may not be the agent's. False if there are none."""
    if not uncertain:
        return False
    lines = [f"{item.name}: {item.what}" for item in uncertain[:_MAX_LISTED]]
    if len(uncertain) > _MAX_LISTED:
        lines.append(f"and {len(uncertain) - _MAX_LISTED:,} more")
    warning = f"These changed {when}, but you or another program may have changed them. A no keeps just these."
    answer = frontend.ask(Question("Take these back too?", "\n".join(lines), warning=warning))
    return answer.approved
