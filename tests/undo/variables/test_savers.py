"""Every kind of mutation is restored by undo, or else reported."""

from contextlib import suppress

import pytest

from ipy_agent.undo.variables import VariableKeeper
from tests.undo.mutations import MUTATIONS, judge

pytestmark = pytest.mark.filterwarnings("ignore")


class WithoutModel:
    """Takes a notebook's turn, undo and redo straight to the record of variables, which is several times quicker."""

    def __init__(self, notebook):
        self._notebook, self._record = notebook, None

    def __getattr__(self, name):
        return getattr(self._notebook, name)

    def __getitem__(self, expression):
        return self._notebook[expression]

    def turn(self, code):
        self._record = VariableKeeper(self.shell, lambda: self.agent.undo_memory_mb * 1_000_000).record()
        with self._record.step(code), suppress(Exception):
            exec(code, self.shell.user_ns)

    def undo(self):
        reverted = self._record.revert()
        self._record = reverted.inverse
        return reverted

    redo = undo


def check(mutation, notebook):
    if not mutation.can_run():
        pytest.skip("its library is not installed")
    assert judge(mutation, notebook) == ("restored" if mutation.restorable else "reported")


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.name)
def test_a_mutation_is_restored_or_else_reported(mutation, notebook):
    is_a_setting = mutation.name in ("random: global", "random: numpy's global")  # Another record restores these.
    check(mutation, notebook if is_a_setting else WithoutModel(notebook))


@pytest.mark.slow
@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.name)
def test_a_mutation_in_a_whole_turn_is_restored_or_else_reported(mutation, notebook):
    check(mutation, notebook)


def test_92_in_100_kinds_of_mutation_are_restorable():
    assert len(MUTATIONS) >= 148
    assert sum(mutation.restorable for mutation in MUTATIONS) >= 0.92 * len(MUTATIONS)
