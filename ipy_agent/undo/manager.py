"""A session's undo: opening a record for each turn, and going back and forth through them."""

import time
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ipy_agent.core import interrupts
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Difference, Host, Notice, TurnChanged
from ipy_agent.core.fileio import state_folder
from ipy_agent.core.text import count, inline_code, joined, literal_with_code, shorten, some
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook.base import Cell, Slot
from ipy_agent.notebook.frontends import Notebooks
from ipy_agent.notebook.jupyterlab import Page, put
from ipy_agent.safety.paths import holds_secrets
from ipy_agent.settings import Settings
from ipy_agent.undo.cells import CellRecord, Pages
from ipy_agent.undo.files.record import FileKeeper, FileRecord
from ipy_agent.undo.global_state import never_stranded
from ipy_agent.undo.journal import Entry, Journal, Outcome, Record, agrees_to_take_back
from ipy_agent.undo.recorder import Recorder
from ipy_agent.undo.variables import VariableKeeper

_MEGABYTE = 1_000_000
_MAX_NAMED = 12
_MAX_DIFFERENCES = 50
_NOUNS = {"files": "file", "cells": "cell", "variables": "variable", "settings": "setting"}


@dataclass(frozen=True)
class OpenRecord:
    recorder: Recorder
    cells: CellRecord

    @property
    def by_kind(self) -> dict[str, Record]:
        return {
            "cells": self.cells,
            "files": self.recorder.files,
            "variables": self.recorder.variables,
            "settings": self.recorder.settings,
            "folder": self.recorder.folder,
        }


class Undoing:
    def __init__(self, settings: Settings, shell: Shell) -> None:
        self.journal = Journal()
        self.lasts = True  # False where the process ends with its one turn
        self._settings, self._pages = settings, Pages()
        self._file_keepers: dict[str, FileKeeper] = {}  # by workspace
        self._variables = VariableKeeper(shell, lambda: settings.undo_memory_mb * _MEGABYTE)

    def open(self, frontend: Host) -> OpenRecord:
        """Takes no snapshot: that waits for the first action that could change something."""
        return OpenRecord(Recorder(self.file_record(), self._variables.record(), frontend), CellRecord(self._pages))

    def file_record(self) -> FileRecord:
        return self._files().record()

    def close(self, record: OpenRecord, entry: Entry) -> None:
        """Keep the turn, and tell the user what it changed."""
        records = record.by_kind | entry.records
        self.journal.add(replace(entry, records=records, ended=time.monotonic(), cells=record.cells.written()))
        recorder = record.recorder
        found = {kind: part.differences() for kind, part in record.by_kind.items()}
        found["uncertain"] = [
            replace(item, what=f"{item.what}, perhaps not by the agent") for item in recorder.files.uncertain()
        ]
        if summary := _summary(found):
            listed = tuple(item for kind in found for item in found[kind][:_MAX_DIFFERENCES])
            recorder.frontend.show(TurnChanged(summary + " /undo takes this turn back." * self.lasts, listed))
        for note in [*recorder.files.notes(), *recorder.variables.notes()][:_MAX_NAMED]:
            recorder.frontend.show(Notice(note, "warning"))
        # The turn's objects wait for a garbage collection, and would keep the copies of a dropped record.
        recorder.files, recorder.variables = recorder.files.another(), self._variables.record()

    def go(self, notebooks: Notebooks, frontend: Host, turns: int, *, back: bool) -> str:
        """Undo or redo, and return the report. What fails for now stays in the journal, as an `unfinished` entry."""
        journal, verb = self.journal, "undo" if back else "redo"
        entries = journal.done if back else journal.undone
        if not entries:
            raise AgentError(f"There is nothing to {verb}.")
        if len(entries) < turns:
            raise AgentError(f"There is only {count(len(entries), 'turn')} to {verb}.")

        def move(uncertain: bool) -> Outcome:
            moved_to: list[str] = []
            with interrupts.ignored(), never_stranded(moved_to):  # Half of an array must never be restored.
                outcome = journal.undo(uncertain=uncertain) if back else journal.redo(uncertain=uncertain)
            outcome.restored.setdefault("folder", []).extend(moved_to)
            return outcome

        reports = []
        with self._reaching(notebooks):
            doubts = frontend.on_main(lambda: _uncertain(entries[-turns:]))
            agreed = agrees_to_take_back(doubts, frontend, "while the agent worked")
            for turns_to_go in range(turns, 0, -1):
                if not entries:  # Making room has dropped the rest.
                    break
                passing_over = entries[-1].unfinished and turns_to_go > 1
                outcome = frontend.on_main(lambda: move(agreed))
                reports.append(_report("Undid" if back else "Redid", outcome))
                if outcome.unfinished and passing_over:
                    entries.pop()
                elif outcome.unfinished:
                    onward = f" `/{verb} 2` goes on to the next turn even if it fails." if len(entries) > 1 else ""
                    reports.append(f"Mend the cause, and `/{verb}` tries the rest again.{onward}")
                    break
        if doubts and not agreed:
            reports.append(f"Left alone, as it may not be the agent's work: {_names([item.name for item in doubts])}")
        return "\n\n".join(reports)

    @contextmanager
    def _reaching(self, notebooks: Notebooks) -> Iterator[None]:
        self._pages.current = _InPage(notebooks.page) if notebooks.page else None
        try:
            yield
        finally:
            self._pages.current = None

    def _files(self) -> FileKeeper:
        settings = self._settings
        if settings.workspace not in self._file_keepers:
            keeper = self._file_keepers[settings.workspace] = FileKeeper(
                Path(settings.workspace),
                state_folder(),
                lambda: settings.undo_disk_mb * _MEGABYTE,
                self.journal.make_room,
                shows_diff=lambda path: not holds_secrets(path),
            )
            weakref.finalize(self, keeper.close)
        return self._file_keepers[settings.workspace]


@dataclass(frozen=True)
class _InPage:
    page: Page

    def put(self, slot: Slot, expected: str | None) -> Slot:
        return put(self.page, slot, expected)

    def sources(self, notebook: str) -> dict[str, str]:
        cells = map(Cell.from_json, self.page.ask("read", path=notebook, outputs=[]))
        return {cell.id: cell.source for cell in cells}


def _uncertain(entries: list[Entry]) -> list[Difference]:
    found = (item for entry in entries for record in entry.records.values() for item in record.uncertain())
    return list({item.name: item for item in found}.values())


def _names(names: list[str]) -> str:
    return some(list(map(inline_code, names)), _MAX_NAMED)


def _report(verb: str, outcome: Outcome) -> str:
    lines = [f"{verb} {inline_code(shorten(outcome.prompt, 70))}.\n"]
    for kind in (*_NOUNS, "folder"):
        for label, names in (("restored", outcome.restored), ("removed", outcome.removed)):
            if names.get(kind):
                lines.append(f"- {kind.capitalize()} {label}: {_names(names[kind])}")
    lines += [f"- **Not restored:** {literal_with_code(sentence)}" for sentence in outcome.left[:_MAX_DIFFERENCES]]
    if len(outcome.left) > _MAX_DIFFERENCES:
        lines.append(f"- **Not restored:** {len(outcome.left) - _MAX_DIFFERENCES:,} more.")
    lines += [f"- {literal_with_code(sentence)}" for sentence in outcome.notes[:_MAX_NAMED]]
    return "\n".join(lines).strip()


def _summary(found: dict[str, list[Difference]]) -> str:
    sentences = []
    things = [(noun, item) for kind, noun in _NOUNS.items() for item in found[kind]]
    things = [("folder" if noun == "file" and item.name.endswith("/") else noun, item) for noun, item in things]
    for change in ("added", "changed", "removed"):
        numbers = Counter(noun for noun, item in things if item.kind == change)
        if tallies := [count(number, noun) for noun, number in numbers.items()]:
            sentences.append(f"{change.capitalize()} {joined(tallies)}.")
    if found["folder"]:
        sentences.append("Moved to another folder.")
    if doubts := found["uncertain"]:
        sentences.append(f"{count(len(doubts), 'other file' if found['files'] else 'file')} changed meanwhile.")
    return " ".join(sentences)
