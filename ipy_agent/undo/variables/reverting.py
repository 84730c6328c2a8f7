"""Putting back what a ledger holds, while making the ledger that takes that back."""

from __future__ import annotations

import functools

from ipy_agent.undo.variables.graph import THOROUGH, walk
from ipy_agent.undo.variables.hints import hint_of_cell
from ipy_agent.undo.variables.ledger import Change, Earlier, Ledger
from ipy_agent.undo.variables.marks import Marker
from ipy_agent.undo.variables.reader import Reader
from ipy_agent.undo.variables.snapshot import ABSENT
from ipy_agent.undo.variables.state import State


def revert(ledger: Ledger) -> tuple[Ledger, list[str], list[str]]:
    """The inverse, the names restored, and a sentence for each that was left alone."""
    reader, namespace = Reader(ledger.scope.namespace), ledger.scope.namespace
    marker = Marker(reader)
    left = _conflicts(ledger, marker)
    changes = {name: change for name, change in ledger.changes.items() if not change.lost and name not in left}
    keys = set[int]().union(*(change.keys for change in changes.values()))
    overwritten = {name: ledger.value(name) for name in changes}
    # Keys must be as they were before they are hashed again.
    states = sorted((ledger.earlier[key].state for key in keys), key=lambda state: state.part.hashes_items)
    present = {id(state.obj): reader.read(state.obj) for state in states}
    failed = {id(state.obj) for state in states if not _write(reader, state, present[id(state.obj)])}
    for name, change in changes.items():
        if change.before is ABSENT:
            namespace.pop(name, None)
        elif change.rebound:
            namespace[name] = change.before
        if not failed.isdisjoint(change.keys):
            left[name] = f"`{name}` came back only in part: something in it refused to be changed."
    changed_in_place = [change.before for change in changes.values() if change.keys]
    for state in walk(reader, changed_in_place + [state.obj for state in states], THOROUGH).states.values():
        reader.forget_caches(state)

    inverse, marker = Ledger(ledger.scope), marker.across(present)
    inverse.earlier = {key: Earlier(state, marker.of_object(state.obj)) for key, state in present.items()}
    for name, change in changes.items():
        after = marker.mark(change.before)
        inverse.changes[name] = Change(overwritten[name], after, change.rebound, change.before is ABSENT, change.keys)
    inverse.weigh(reader, list(changes), set[int]().union(*marker.reached.values()))
    return inverse, sorted(changes.keys() - left.keys()), [left[name] for name in sorted(left)]


def _write(reader: Reader, state: State, present: State) -> bool:
    try:
        state.part.trade_data(state, present)
        reader.write(state)
    except Exception:
        return False
    return True


def _conflicts(ledger: Ledger, marker: Marker) -> dict[str, str]:
    changes = {name: change for name, change in ledger.changes.items() if not change.lost}
    moved = {key for key, earlier in ledger.earlier.items() if marker.of_object(earlier.state.obj) != earlier.after}
    left = {
        name: f"`{name}` was left as it is, because it has been changed since."
        for name, change in changes.items()
        if not marker.matches(ledger.value(name), change.after) or change.conflict or not moved.isdisjoint(change.keys)
    }
    # A repeated `import` or `n = 5` binds the very same object, so only the cell tells that it is now the user's.
    bound_since = functools.cache(lambda cell: hint_of_cell(cell).bound)
    for name, change in changes.items():
        cells = ledger.scope.users_cells(change.made) if change.rebound else ()
        if any(name in cell and name in bound_since(cell) for cell in cells):
            left.setdefault(name, f"`{name}` was left as it is, because a cell of yours has set it since.")
    # A variable stays whole, so whatever it shares with others stays too.
    pending = list(left)
    while pending:
        name = pending.pop()
        marker.mark(ledger.value(name), changes[name].after.effort)
        staying = marker.reached.get(id(ledger.value(name)), set())
        for other, change in changes.items():
            if other not in left and not staying.isdisjoint(change.keys):
                left[other] = f"`{other}` was left as it is, because it shares data with `{name}`."
                pending.append(other)
    return left
