"""Putting back the files that `/verify` changes when it reruns the notebook, and reporting which they were."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ipy_agent.core import interrupts
from ipy_agent.core.events import Frontend, Notice
from ipy_agent.core.text import inline_code, literal, some
from ipy_agent.undo.files.named_paths import NamedPaths
from ipy_agent.undo.files.record import FileRecord
from ipy_agent.undo.journal import agrees_to_take_back

_MAX_NAMED = 20


@dataclass
class FileReport:
    lines: list[str] = field(default_factory=list)  # Markdown
    notes: list[str] = field(default_factory=list)  # plain text for the user alone, such as where the trash is

    def markdown(self) -> str:
        return "\n\n**Files**\n\n" + "\n".join(f"- {line}" for line in self.lines) if self.lines else ""


@contextmanager
def files_put_back(record: FileRecord, named: NamedPaths, frontend: Frontend) -> Iterator[FileReport]:
    """Take back what the block does to files. The report is filled in when the block ends.

    After an interrupt or an error, uncertain changes stay without a question, and the report is shown as notices.
    """
    report, agreed, finished = FileReport(), False, False
    try:
        with record.step(named, frontend.tick):
            yield report
        agreed = agrees_to_take_back(record.uncertain(), frontend, "while the notebook ran")
        finished = True
    finally:
        with interrupts.ignored():
            _put_back(record, agreed, report)
        if not finished:
            for line in report.lines + report.notes:
                frontend.show(Notice(line.replace("`", "").replace("\\", "")))


def _put_back(record: FileRecord, agreed: bool, report: FileReport) -> None:
    differences, doubts = record.differences(), record.uncertain()
    if agreed:
        differences, doubts = differences + doubts, []
    reverted = record.revert(uncertain=agreed)
    for label, items in (
        ("Came out different", [item for item in differences if item.kind == "changed"]),
        ("Made by the run", [item for item in differences if item.kind == "added"]),
        ("Deleted by the run", [item for item in differences if item.kind == "removed"]),
        ("Changed meanwhile, perhaps not by the run, and left alone", doubts),
    ):
        if items:
            report.lines.append(f"{label}: {some([inline_code(item.name) for item in items], _MAX_NAMED)}")
    if differences:
        report.lines.append("The run's changes have been taken back" + (", except:" if reverted.left else "."))
    report.lines += map(literal, reverted.left[:_MAX_NAMED])
    report.notes += reverted.notes
