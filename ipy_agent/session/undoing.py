"""A session's undo: opening a record for each turn, and going back and forth through them."""

import functools
import weakref
from dataclasses import dataclass, replace
from pathlib import Path

from ipy_agent import data
from ipy_agent.core import interrupts
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Difference, Host, Notice, TurnChanged
from ipy_agent.core.folders import state_folder
from ipy_agent.core.text import count, inline_code, joined, literal, shorten, some
from ipy_agent.kernel.activity import activity
from ipy_agent.kernel.notebook.desk import Desk
from ipy_agent.kernel.notebook.live import put
from ipy_agent.kernel.shell import Shell
from ipy_agent.safety.paths import holds_secrets
from ipy_agent.session.settings import Settings
from ipy_agent.tools.recording import Recorder
from ipy_agent.undo.cells import CellRecord, Pages
from ipy_agent.undo.files import FileKeeper
from ipy_agent.undo.folder import never_stranded
from ipy_agent.undo.journal import Entry, Journal, Outcome
from ipy_agent.undo.record import Record
from ipy_agent.undo.variables import VariableKeeper

_MEGABYTE = 1_000_000
_MAX_NAMED = 12
_MAX_DIFFERENCES = 50
_NOUNS = {"files": "file", "cells": "cell", "variables": "variable"}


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
            "folder": self.recorder.folder,
        }


class Undoing:
    def __init__(self, settings: Settings, shell: Shell) -> None:
        self.journal = Journal()
        self.lasts = True  # False where the process ends with its one turn
        self._settings, self._pages = settings, Pages()
        self._file_keepers: dict[str, FileKeeper] = {}  # by workspace
        self._variables = VariableKeeper(
            shell.user_ns,
            lambda: data.user_variables(shell),
            lambda: settings.undo_memory_mb * _MEGABYTE,
            data.free_memory,
            self.journal.make_room,
            activity.succeeded_since,
        )

    def open(self, frontend: Host) -> OpenRecord:
        """Takes no snapshot: that waits for the first action that could change something."""
        files = self._files().record()
        files.ignore([state_folder()])  # It may lie in the workspace, if that is a home folder.
        return OpenRecord(Recorder(files, self._variables.record(), frontend), CellRecord(self._pages))

    def close(self, record: OpenRecord, entry: Entry) -> None:
        """Keep the turn, and tell the user what it changed."""
        self.journal.add(replace(entry, records=record.by_kind | entry.records))
        recorder = record.recorder
        found = {kind: part.differences() for kind, part in record.by_kind.items()}
        if summary := _summary(found):
            listed = tuple(item for kind in found for item in found[kind][:_MAX_DIFFERENCES])
            recorder.frontend.show(TurnChanged(summary + " /undo takes this turn back." * self.lasts, listed))
        for note in [*recorder.files.notes(), *recorder.variables.notes()][:_MAX_NAMED]:
            recorder.frontend.show(Notice(note, "warning"))

    def go(self, desk: Desk, frontend: Host, turns: int, *, back: bool) -> str:
        """Undo or redo, and return the report."""
        journal, verb = self.journal, "undo" if back else "redo"
        entries = journal.done if back else journal.undone

        def move() -> Outcome:
            moved_to: list[str] = []
            with interrupts.ignored(), never_stranded(moved_to):  # Half of an array must never be restored.
                outcome = journal.undo() if back else journal.redo()
            outcome.restored.setdefault("folder", []).extend(moved_to)
            return outcome

        if (available := len(entries)) < turns:
            raise AgentError(
                f"There is nothing to {verb}."
                if not available
                else f"There is only {count(available, 'turn')} to {verb}."
            )
        self._pages.put = functools.partial(put, desk.page) if desk.page else None
        try:
            # Making room may drop a record on the way.
            outcomes = [frontend.on_main(move) for _ in range(turns) if entries]
        finally:
            self._pages.put = None
        return "\n\n".join(_report("Undid" if back else "Redid", outcome) for outcome in outcomes)

    def _files(self) -> FileKeeper:
        settings = self._settings
        if settings.workspace not in self._file_keepers:
            keeper = self._file_keepers[settings.workspace] = FileKeeper(
                Path(settings.workspace),
                state_folder() / "undo",
                lambda: settings.undo_disk_mb * _MEGABYTE,
                self.journal.make_room,
                shows_diff=lambda path: not holds_secrets(path),
            )
            weakref.finalize(self, keeper.close)
        return self._file_keepers[settings.workspace]


def _report(verb: str, outcome: Outcome) -> str:
    lines = [f"{verb} {inline_code(shorten(outcome.prompt, 70))}.\n"]
    for kind in (*_NOUNS, "folder"):
        if names := outcome.restored.get(kind):
            lines.append(f"- {kind.capitalize()}: {some(list(map(inline_code, names)), _MAX_NAMED)}")
    lines += [f"- **Not restored:** {literal(sentence)}" for sentence in outcome.left[:_MAX_DIFFERENCES]]
    if len(outcome.left) > _MAX_DIFFERENCES:
        lines.append(f"- **Not restored:** {len(outcome.left) - _MAX_DIFFERENCES:,} more.")
    return "\n".join(lines).strip()


def _summary(found: dict[str, list[Difference]]) -> str:
    sentences = []
    for verb, is_new in (("Added", True), ("Changed", False)):
        numbers = {noun: sum(item.is_new == is_new for item in found[kind]) for kind, noun in _NOUNS.items()}
        if tallies := [count(number, noun) for noun, number in numbers.items() if number]:
            sentences.append(f"{verb} {joined(tallies)}.")
    return " ".join(sentences + ["Moved to another folder."] * len(found["folder"]))
