"""Undo of variables on pandas 2, which has no copy-on-write unless it is asked for."""

import pytest

from tests.support.environments import CHECKOUT, environment, run_tests

PACKAGES = ["pandas==2.*", "polars", "scikit-learn", "xarray", "networkx", "sqlalchemy", "ipykernel"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_on_pandas_2_undo_restores_and_names_what_it_does_on_pandas_3(tmp_path):
    python = environment(tmp_path / "pandas2", CHECKOUT, *PACKAGES, "pytest", "pytest-timeout")
    run_tests(python, "tests/undo/variables", "tests/undo/test_differential.py")
