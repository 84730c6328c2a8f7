"""The kernel and browser tests again, on IPython 8, ipykernel 6, pandas 2 and JupyterLab 4.2."""

import subprocess

import pytest

from tests.support.environments import CHECKOUT, environment

OLDER = ["ipython==8.18.*", "ipykernel==6.29.*", "pandas==2.*", "jupyterlab==4.2.*", "notebook==7.2.*"]
FOR_TESTS = ["pytest", "pytest-timeout", "pytest-xdist", "playwright", "matplotlib", "nbclient", "tqdm"]
TESTS = [
    "tests/browser/test_live_cells.py::test_cells_appear_in_order_with_native_outputs_and_counts",
    "tests/browser/test_live_cells.py::test_a_new_cell_stays_drawn_when_the_page_measures_it_in_an_idle_moment",
    "tests/browser/test_live_cells.py::test_typing_goes_on_undisturbed_and_an_interrupt_stops_cell_and_turn",
    "tests/browser/test_replay.py",
    "tests/core/test_interrupts.py",
    "tests/test_prompt.py",
    "tests/tools/test_everyday_tasks.py",
    "tests/undo/test_undo_redo.py",
    "tests/tools/test_cells.py",
    "tests/kernel/test_scratch.py",
    "tests/ui/test_magic.py",
]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_older_versions_pass_the_kernel_and_browser_tests(tmp_path):
    python = environment(tmp_path / "older", "--compile-bytecode", CHECKOUT, *OLDER, *FOR_TESTS)
    options = ["-q", "-m", "slow or not slow", "-n", "2", "--dist", "loadfile", "--tb=short", "--show-capture=no"]
    command = [python, "-m", "pytest", *options, *TESTS]
    finished = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout[-8000:]
