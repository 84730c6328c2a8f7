"""What verifying found, and its report."""

from dataclasses import dataclass
from typing import Literal

from ipy_agent.core.text import count, visible

MAX_LISTED = 20

Kind = Literal[
    "error",
    "died",
    "input",
    "needs_agent",
    "kernel_only",
    "out_of_order",
    "undefined",
    "deleted",
    "skipped_definition",
    "conditional",
    "changed_in_kernel",
    "history",
    "missing_file",
    "working_directory",
    "missing_module",
    "missing_magic",
    "environment",
    "counts",
    "never_run",
    "leftover",
    "differs",
    "not_compared",
]
_FAILURE, _CAUSES, _OUTPUTS, _NOTES = "", "Causes and hidden state", "Outputs that differ", "Also worth knowing"
_SECTIONS: dict[Kind, str] = {
    "error": _FAILURE,
    "died": _FAILURE,
    "differs": _OUTPUTS,
    "counts": _NOTES,
    "never_run": _NOTES,
    "leftover": _NOTES,
    "not_compared": _NOTES,
}


@dataclass(frozen=True)
class Finding:
    kind: Kind
    text: str  # Markdown that holds none of the user's data
    cell_id: str | None = None
    name: str | None = None  # the variable that it is about
    values: str = ""  # plain text that may hold the user's data: a traceback, or the lines that differ


@dataclass(frozen=True)
class Verification:
    findings: tuple[Finding, ...]
    executed: int  # code cells that ran to their end
    total: int  # code cells to run
    skipped: int  # the agent's own, and those tagged `skip-execution`

    @property
    def ran(self) -> bool:
        """It ran to the end."""
        return self.executed == self.total

    @property
    def ok(self) -> bool:
        """It ran to the end and gave the stored outputs. Hidden state often shows in nothing but a changed result."""
        return self.ran and not any(finding.kind == "differs" for finding in self.findings)

    def report(self, *, values: bool) -> str:
        """Markdown. Without `values` it holds names and kinds of error, but no message and no output."""
        parts = [self._headline()]
        for title in (_FAILURE, _CAUSES, _OUTPUTS, _NOTES):
            findings = [finding for finding in self.findings if _SECTIONS.get(finding.kind, _CAUSES) == title]
            if findings and title:
                parts.append(f"**{title}**")
            parts += [_entry(finding, values, listed=bool(title)) for finding in findings[:MAX_LISTED]]
            if len(findings) > MAX_LISTED:
                parts.append(f"- And {len(findings) - MAX_LISTED:,} more.")
        return "\n\n".join(parts)

    def _headline(self) -> str:
        tally = f"{self.executed:,} of {count(self.total, 'code cell')} ran in a fresh kernel"
        tally += f"; {self.skipped:,} more skipped (the agent's own, or tagged `skip-execution`)" * bool(self.skipped)
        if not self.ran:
            return f"**The notebook does not run from the top.** {tally}."
        if not self.ok:
            return f"**The notebook runs from the top, but gives other outputs than it shows.** {tally}."
        return f"**The notebook runs from the top.** {tally}."


def _entry(finding: Finding, values: bool, listed: bool) -> str:
    text = f"- {finding.text}" if listed else finding.text
    if not (values and finding.values):
        return text
    # An indented block has no fence that its contents could close.
    margin = " " * (6 if listed else 4)
    return text + "\n\n" + "\n".join(margin + line for line in visible(finding.values).split("\n"))
