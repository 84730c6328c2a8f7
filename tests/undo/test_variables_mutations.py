import pytest

from tests.undo.mutations import MUTATIONS, judge


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.name)
def test_a_mutation_is_restored_or_else_reported(mutation, notebook):
    if not mutation.can_run():
        pytest.skip("its library is not installed")
    assert judge(mutation, notebook) == ("restored" if mutation.restorable else "reported")


def test_92_in_100_kinds_of_mutation_are_restorable():
    assert len(MUTATIONS) >= 148
    assert sum(mutation.restorable for mutation in MUTATIONS) >= 0.92 * len(MUTATIONS)
