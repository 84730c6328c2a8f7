import pytest

from tests.undo.mutations import MUTATIONS, judge


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.name)
def test_a_mutation_is_restored_or_else_reported(mutation):
    if not mutation.can_run():
        pytest.skip("its library is not installed")
    assert judge(mutation) == ("restored" if mutation.restorable else "reported")


def test_nine_in_ten_of_at_least_sixty_kinds_of_mutation_are_restorable():
    assert len(MUTATIONS) >= 60
    assert sum(mutation.restorable for mutation in MUTATIONS) >= 0.9 * len(MUTATIONS)
