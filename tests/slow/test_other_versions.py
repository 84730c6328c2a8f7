"""Kernel and browser tests again: on IPython 8, ipykernel 6, pandas 2 and JupyterLab 4.2, and with collaboration."""

import pytest

from tests.support.environments import CHECKOUT, environment, run_tests

OLDER = ["ipython==8.18.*", "ipykernel==6.29.*", "pandas==2.*", "jupyterlab==4.2.*", "notebook==7.2.*"]
FOR_TESTS = ["pytest", "pytest-timeout", "pytest-xdist", "playwright", "matplotlib", "nbconvert", "openai", "tqdm"]
EVERY_TEST_ON_TWO_CORES = ["-m", "slow or not slow", "-n", "2", "--dist", "loadfile"]
IN_THE_PAGE = [
    "tests/browser/test_rework.py::test_six_cells_move_in_one_call_with_their_outputs_and_undo_moves_them_back",
    "tests/browser/test_dock.py::test_one_click_reaches_the_first_prompt_and_buttons_ask_about_cells_and_mend_them",
    "tests/browser/test_questions.py::test_nine_calls_take_one_click_and_the_turn_folds_to_a_line_with_undo",
    "tests/browser/test_survival.py::test_a_double_run_is_one_turn_with_its_question_in_view",
    "tests/browser/test_survival.py::test_a_reload_at_any_moment_keeps_the_question_the_turn_and_the_users_typing",
]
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
    "tests/tools/test_stale_cells.py",
    "tests/kernel/test_user_modules.py",
    "tests/kernel/test_scratch.py",
    "tests/ui/test_magic.py",
]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_older_versions_pass_the_kernel_and_browser_tests(tmp_path):
    python = environment(tmp_path / "older", "--compile-bytecode", CHECKOUT, *OLDER, *FOR_TESTS, "plotly")
    run_tests(python, *EVERY_TEST_ON_TWO_CORES, *IN_THE_PAGE, *TESTS)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_page_works_with_jupyter_collaboration(tmp_path):
    packages = ["jupyter-collaboration", "jupyterlab", "notebook", *FOR_TESTS]
    python = environment(tmp_path / "shared", "--compile-bytecode", CHECKOUT, *packages)
    run_tests(python, *EVERY_TEST_ON_TWO_CORES, *IN_THE_PAGE, "tests/browser/test_collaboration.py")
