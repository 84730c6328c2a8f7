"""`endure` checks the kernel after every turn. These check that the faults really happened, and the long-run trend."""

import pytest

from tests.endurance.trial import MAX_GROWTH, endure

FAULTS = ("interrupts anywhere", "interrupts in a wait", "dropped streams", "429 replies", "529 replies")
WORK = ("writes refused", "answered", "undos checked", "summaries")


def test_a_few_turns_with_every_fault_leave_nothing_broken_or_behind(tmp_path):
    outcome = endure(tmp_path, turns=25, seed=3)
    assert [name for name in FAULTS + WORK if not outcome.counts[name]] == []


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_memory_levels_off_in_200_turns_with_faults(tmp_path):
    outcome = endure(tmp_path, turns=200, seed=2)
    assert [name for name in FAULTS + WORK if outcome.counts[name] < 10] == []
    assert [name for name, most in MAX_GROWTH.items() if outcome.growth(name) > most] == []
