"""Hidden state: what the notebook leans on, but does not make when it is run from the top."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from ipy_agent.core.text import inline_code, shorten, some
from ipy_agent.kernel.analysis.names import is_given
from ipy_agent.notebook.verify.steps import Step
from ipy_agent.notebook.verify.verdict import Finding, Kind

_MAX_NAMED = 10
_OUTPUT_HISTORY = re.compile(r"_\d+")


class HiddenState:
    def __init__(self, steps: Sequence[Step], live: Collection[str] | None) -> None:
        self.steps = steps
        self._live = None if live is None else set(live)
        self._definers: dict[str, list[Step]] = {}
        self._deleters: dict[str, list[Step]] = {}
        for step in steps:
            for name in step.names.defines:
                self._definers.setdefault(name, []).append(step)
            for name in step.names.deletes:
                self._deleters.setdefault(name, []).append(step)

    def why_missing(self, name: str, step: Step) -> Finding:
        kind, reason = self._reason(name, step)
        return Finding(kind, f"{step.title} needs {inline_code(shorten(name))}, {reason}", step.cell.id, name)

    def _reason(self, name: str, step: Step) -> tuple[Kind, str]:
        definers = self._definers.get(name, [])
        earlier = [other for other in definers if other.position < step.position]
        ran = [other for other in earlier if other.runs]
        deleters = [other for other in self._deleters.get(name, []) if other.runs and other.position < step.position]
        if any(name in other.needs_agent for other in self.steps):
            return "needs_agent", "which comes from the agent, and the agent is skipped. Put the result in a cell."
        if deleters and ran and deleters[-1].position >= ran[-1].position:
            return "deleted", f"which {deleters[-1]} deletes. Move the `del` further down."
        if ran:
            return "conditional", f"but the line of {ran[-1]} that defines it was not reached."
        if earlier:
            return "skipped_definition", f"which only {earlier[-1]} defines, and that is tagged `skip-execution`."
        if later := [other for other in definers if other.position > step.position]:
            return "out_of_order", f"which is defined only later, in {later[0]}. Move that definition up."
        if _OUTPUT_HISTORY.fullmatch(name):
            return "history", "the output of an earlier run. Give that value a name in a cell."
        nowhere = "no cell above defines" if definers else "no cell defines"
        if self._live and name in self._live:
            origin = "It came from scratch code, or from a cell since changed or deleted"
            return "kernel_only", f"which lives in the kernel but which {nowhere}. {origin}: define it in a cell."
        return "undefined", f"which {nowhere}. Define or import it above."

    def foreseen(self, failed: Step | None, fresh: Collection[str]) -> Iterator[Finding]:
        """What the run did not get as far as to show. `fresh` holds the names that it ended with."""
        known, opaque = set(fresh), False
        for step in self.steps:
            if not step.runs:
                continue
            ahead = failed is not None and step.position >= failed.position
            opaque |= ahead and step.names.opaque
            for name in sorted(step.names.uses - known):
                if name in step.names.deferred or not ahead:
                    # A function may use what a later cell defines, and the run has proved the other uses.
                    suspect = name in step.names.deferred and name not in self._definers and name in (self._live or ())
                else:
                    suspect = not opaque
                if suspect:
                    known.add(name)
                    yield self.why_missing(name, step)
            if ahead:
                known |= step.names.defines

    def notes(self, fresh: Collection[str] | None, named: Collection[str | None]) -> Iterator[Finding]:
        """`fresh` is None unless the run reached the end."""
        steps = [step for step in self.steps if step.runs]
        counted = [(step.cell.execution_count, step) for step in steps if step.cell.execution_count is not None]
        if late := [step for (count, step), (following, _) in pairwise(counted) if count > following]:
            text = f"The execution counts are out of order: {some(late, _MAX_NAMED)} last ran after the next code cell."
            yield Finding("counts", text, late[0].cell.id)
        if counted and (never := [step for step in steps if not step.has_run_before]):
            yield Finding(
                "never_run", f"Never run in the notebook as it stands: {some(never, _MAX_NAMED)}.", never[0].cell.id
            )
        if self._live and fresh is not None:
            extra = self._live.difference(fresh, self._definers, named)
            if names := [inline_code(shorten(name)) for name in sorted(extra) if not is_given(name) and name[0] != "_"]:
                text = f"In the kernel but defined by no cell, so gone after a restart: {some(names, _MAX_NAMED)}."
                yield Finding("leftover", text)
