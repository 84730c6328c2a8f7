"""The turns that can be undone, and the undone ones that can be redone."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ipy_agent.undo.record import Record

MAX_TURNS = 30


@dataclass
class Entry:
    """`records` are by kind: "cells", "files", "variables", "folder" and "conversation"."""

    prompt: str
    cell_id: str  # the cell that holds the prompt, if one does
    options: dict[str, Any]
    records: dict[str, Record]
    failed: bool = False


@dataclass
class Outcome:
    prompt: str
    restored: dict[str, list[str]] = field(default_factory=dict)
    left: list[str] = field(default_factory=list)


class Journal:
    def __init__(self) -> None:
        self.done: list[Entry] = []
        self.undone: list[Entry] = []
        self._expendable = [self.undone, self.done]  # The turn that needs the room will end all redoing anyway.

    def add(self, entry: Entry) -> None:
        self.done.append(entry)
        del self.done[:-MAX_TURNS]
        self.undone.clear()

    def make_room(self) -> bool:
        """Drop the record that is least likely to be missed."""
        for entries in self._expendable:
            if entries:
                del entries[0]
                return True
        return False

    def undo(self) -> Outcome:
        return self._move(self.done, self.undone)

    def redo(self) -> Outcome:
        return self._move(self.undone, self.done)

    def _move(self, source: list[Entry], target: list[Entry]) -> Outcome:
        entry = source.pop()
        inverse, outcome = replace(entry, records={}), Outcome(entry.prompt)
        usual, self._expendable = self._expendable, [self.done]  # What undo has overwritten must stay redoable.
        try:
            for kind in list(entry.records):
                reverted = entry.records[kind].revert()
                del entry.records[kind]
                inverse.records[kind] = reverted.inverse
                outcome.restored[kind] = reverted.restored
                outcome.left += reverted.left
        finally:
            self._expendable = usual
            # After a failure, each half can still be finished or taken back.
            source += [entry] * bool(entry.records)
            target += [inverse] * bool(inverse.records)
        return outcome
