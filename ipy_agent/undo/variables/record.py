"""All that one turn did to the variables."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from ipy_agent.core.events import Difference
from ipy_agent.undo.record import Reverted
from ipy_agent.undo.variables import forecast
from ipy_agent.undo.variables.budget import Scope
from ipy_agent.undo.variables.hints import Hint
from ipy_agent.undo.variables.ledger import Ledger
from ipy_agent.undo.variables.marks import Marker
from ipy_agent.undo.variables.outcome import Doubt, compare
from ipy_agent.undo.variables.reader import Reader
from ipy_agent.undo.variables.reverting import _conflicts, revert
from ipy_agent.undo.variables.snapshot import ABSENT, Snapshot


class VariableRecord:
    def __init__(self, scope: Scope, ledger: Ledger | None = None) -> None:
        self._scope = scope
        self._ledger = ledger or Ledger(scope)
        self._doubts: dict[str, Doubt] = {}
        self._scratch = Hint()

    @contextlib.contextmanager
    def step(self, code: str) -> Iterator[None]:
        """Wraps one run of the agent's Python. `code` says what to protect first."""
        snapshot = None
        try:
            snapshot = Snapshot(self._scope, code, self._scratch)
        except Exception as error:
            self._failed(error)
        try:
            yield
        finally:
            try:
                if snapshot:
                    self._keep_changes(snapshot)
            except Exception as error:
                self._failed(error)
            except KeyboardInterrupt as error:
                self._failed(error)
                raise
            finally:
                snapshot = None  # The step's traceback may keep this frame alive.

    def _keep_changes(self, snapshot: Snapshot) -> None:
        outcome = compare(snapshot)
        for name, doubt in outcome.doubts.items():
            if not self._ledger.created(name) and (doubt.likely or name not in self._doubts):
                self._doubts[name] = doubt
        unseen = snapshot.hint.bound - outcome.rebound
        if unseen or snapshot.hint.used & self._scratch.bound:
            self._scratch.add(replace(snapshot.hint, bound=unseen))
        self._ledger.add(snapshot, outcome)

    def _failed(self, error: BaseException) -> None:
        sentence = f"A step's changes to variables could not be recorded ({type(error).__name__}), so they stay."
        self._doubts[""] = Doubt(sentence, likely=True)

    def beyond_undo(self, code: str) -> str:
        """A sentence if the code plainly does something that could not be restored, or else nothing."""
        try:
            return forecast.beyond_undo(self._scope, code, self._ledger.created)
        except Exception:
            return ""  # The step itself reports what it could not protect.

    def notes(self) -> list[str]:
        """What the turn changed, or may well have changed, beyond undo."""
        return self._ledger.losses() + [doubt.sentence for doubt in self._open_doubts() if doubt.likely]

    def differences(self) -> list[Difference]:
        changes = sorted(self._ledger.changes.items())
        return [
            Difference(
                name,
                change.what(),
                kind="removed" if change.deleted else "added" if change.before is ABSENT else "changed",
            )
            for name, change in changes
            if name.isidentifier()
        ]

    def uncertain(self) -> list[Difference]:
        return []

    def remains(self) -> list[str]:
        conflicts = _conflicts(self._ledger, Marker(Reader(self._scope.namespace)))
        return [*conflicts.values(), *self.notes()]

    def revert(self, *, uncertain: bool = False) -> Reverted:
        """This empties the record: its memory passes to the inverse."""
        left = self._ledger.losses() + [doubt.sentence for doubt in self._open_doubts()]
        ledger, self._ledger, self._doubts = self._ledger, Ledger(self._scope), {}
        inverse, restored, conflicts = revert(ledger)
        return Reverted(VariableRecord(self._scope, inverse), restored, left=conflicts + left)

    def _open_doubts(self) -> list[Doubt]:
        lost = {name for name, change in self._ledger.changes.items() if change.lost}
        return [doubt for name, doubt in sorted(self._doubts.items()) if name not in lost]
