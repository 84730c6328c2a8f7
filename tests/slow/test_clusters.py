"""Data in a real Dask cluster and a real Spark session, which are too large to be development dependencies."""

import shutil

import pytest

from tests.support.environments import CHECKOUT, environment, run_tests

# The pandas API on Spark does not run on pandas 3.
PACKAGES = ["dask[dataframe]", "distributed", "pyspark==4.3.0", "pandas==2.*", "pytest", "pytest-timeout"]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return environment(tmp_path_factory.mktemp("clusters"), CHECKOUT, *PACKAGES)


def test_nothing_of_ours_starts_a_task_in_a_dask_cluster(python):
    run_tests(python, "tests/undo/dask_cases.py")


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java 17 or newer")
def test_nothing_of_ours_starts_a_job_in_spark(python):
    run_tests(python, "tests/undo/spark_cases.py")
