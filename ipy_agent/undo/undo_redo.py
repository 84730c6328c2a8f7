"""/undo and /redo: moving through the journal of turns, and telling the user what a turn or an undo changed."""

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ipy_agent.core import interrupts
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Difference, Host, Notice, TurnChanged
from ipy_agent.core.fileio import state_folder
from ipy_agent.core.text import count, inline_code, joined, literal_with_code, shorten, some
from ipy_agent.kernel.scratch import Scratch
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook.base import KernelNotebook
from ipy_agent.safety.paths import holds_secrets
from ipy_agent.settings import Settings
from ipy_agent.undo.cells import CellRecord, CurrentNotebook
from ipy_agent.undo.files.record import FileKeeper
from ipy_agent.undo.global_state import never_stranded
from ipy_agent.undo.journal import Entry, Journal, Outcome, agrees_to_take_back
from ipy_agent.undo.modules import ModuleRecord
from ipy_agent.undo.recorder import Recorder
from ipy_agent.undo.variables import VariableKeeper

_MEGABYTE = 1_000_000
_MAX_NAMED = 12
_MAX_DIFFERENCES = 50
_NOUNS = {"files": "file", "cells": "cell", "variables": "variable", "settings": "setting"}


class UndoHistory:
    def __init__(self, settings: Settings, shell: Shell) -> None:
        self.journal = Journal()
        self.offers_undo = True  # False where the process ends with its one turn
        self._settings, self._shell = settings, shell
        self._current = CurrentNotebook()
        self._file_keepers: dict[str, FileKeeper] = {}  # by workspace
        self._variables = VariableKeeper(shell, lambda: settings.undo_memory_mb * _MEGABYTE)

    def recorder(self, frontend: Host, notebook: KernelNotebook, scratch: Scratch) -> Recorder:
        """A recorder for a new turn. It takes no snapshot until the first call that could change something."""
        shell = self._shell
        return Recorder(
            CellRecord(self._current, notebook.changes),
            self._files().record(),
            self._variables.record(),
            ModuleRecord(shell),
            frontend,
            open_notebooks={*notebook.own_files, *notebook.other_files},
            namespace=lambda: shell.user_ns | scratch.values,
        )

    def add(self, entry: Entry, recorder: Recorder) -> None:
        """Put a finished turn in the journal, and tell the user what it changed."""
        records = recorder.by_kind()
        cells = recorder.cells.written()
        self.journal.add(replace(entry, records=records | entry.records, ended=time.monotonic(), cells=cells))
        found = {kind: record.differences() for kind, record in records.items()}
        found["uncertain"] = [
            replace(item, what=f"{item.what}, perhaps not by the agent") for item in recorder.files.uncertain()
        ]
        if summary := _turn_summary(found):
            listed = tuple(item for kind in found for item in found[kind][:_MAX_DIFFERENCES])
            recorder.frontend.show(TurnChanged(summary, listed, entry.turn if self.offers_undo else ""))
        for note in [*recorder.files.notes(), *recorder.variables.notes()][:_MAX_NAMED]:
            recorder.frontend.show(Notice(note, "warning"))
        # The recorder may live until the next garbage collection. It must not keep copies that the journal drops.
        recorder.files, recorder.variables = recorder.files.another(), self._variables.record()

    def move(self, notebook: KernelNotebook, frontend: Host, turns: int, *, redo: bool) -> str:
        """Undo or redo, and return the report. What fails for now stays in the journal, as an `unfinished` entry."""
        entries, verb = (self.journal.undone, "redo") if redo else (self.journal.done, "undo")
        if not entries:
            raise AgentError(f"There is nothing to {verb}.")
        if len(entries) < turns:
            raise AgentError(f"There is only {count(len(entries), 'turn')} to {verb}.")
        uncertain = frontend.on_main(lambda: _uncertain(entries[-turns:]))
        agreed = agrees_to_take_back(uncertain, frontend, "while the agent worked")
        reports = []
        for turns_left in range(turns, 0, -1):
            if not entries:  # The rest were dropped to make room for redo's copies.
                break
            skip_if_it_fails = entries[-1].unfinished and turns_left > 1
            outcome = frontend.on_main(lambda: self._move_one(notebook, redo=redo, uncertain=agreed))
            reports.append(_undo_report("Redid" if redo else "Undid", outcome))
            if outcome.unfinished and skip_if_it_fails:
                entries.pop()
            elif outcome.unfinished:
                onward = f" `/{verb} 2` goes on to the next turn even if it fails." if len(entries) > 1 else ""
                reports.append(f"Mend the cause, and `/{verb}` tries the rest again.{onward}")
                break
        if uncertain and not agreed:
            names = _names([item.name for item in uncertain])
            reports.append(f"Left alone, as it may not be the agent's work: {names}")
        return "\n\n".join(reports)

    def _move_one(self, notebook: KernelNotebook, *, redo: bool, uncertain: bool) -> Outcome:
        moved_to: list[str] = []
        self._current.notebook = notebook
        try:
            with interrupts.ignored(), never_stranded(moved_to):  # An interrupt could leave half an array restored.
                outcome = self.journal.redo(uncertain=uncertain) if redo else self.journal.undo(uncertain=uncertain)
        finally:
            self._current.notebook = None
        outcome.restored.setdefault("folder", []).extend(moved_to)
        return outcome

    def _files(self) -> FileKeeper:
        settings = self._settings
        if settings.workspace not in self._file_keepers:
            self._file_keepers[settings.workspace] = FileKeeper(
                Path(settings.workspace),
                state_folder(),
                lambda: settings.undo_disk_mb * _MEGABYTE,
                self.journal.make_room,
                shows_diff=lambda path: not holds_secrets(path),
            )
        return self._file_keepers[settings.workspace]


def _uncertain(entries: list[Entry]) -> list[Difference]:
    found = (item for entry in entries for record in entry.records.values() for item in record.uncertain())
    return list({item.name: item for item in found}.values())


def _names(names: list[str]) -> str:
    return some(list(map(inline_code, names)), _MAX_NAMED)


def _undo_report(verb: str, outcome: Outcome) -> str:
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


def _turn_summary(found: dict[str, list[Difference]]) -> str:
    """One line that counts the changes by kind."""
    sentences = []
    things = [(noun, item) for kind, noun in _NOUNS.items() for item in found[kind]]
    things = [("folder" if noun == "file" and item.name.endswith("/") else noun, item) for noun, item in things]
    for change in ("added", "changed", "moved", "removed"):
        numbers = Counter(noun for noun, item in things if item.kind == change)
        if tallies := [count(number, noun) for noun, number in numbers.items()]:
            sentences.append(f"{change.capitalize()} {joined(tallies)}.")
    if found["folder"]:
        sentences.append("Moved to another folder.")
    if doubts := found["uncertain"]:
        sentences.append(f"{count(len(doubts), 'other file' if found['files'] else 'file')} changed meanwhile.")
    return " ".join(sentences)
