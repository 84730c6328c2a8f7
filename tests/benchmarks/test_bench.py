"""`./dev bench`. No test here depends on a time."""

import inspect

import pytest

from benchmarks.__main__ import BENCHMARKS, main, rows_of
from benchmarks.harness import Row, print_table


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_benchmark_can_be_imported(name):
    assert inspect.isgenerator(rows_of(name))


@pytest.mark.parametrize("name", ["data_note", "undo_files"])
def test_the_benchmarks_that_call_internals_still_run(name):
    assert " ms" in str(next(rows_of(name)))


def test_a_missed_target_is_marked_and_fails_the_run(capsys):
    met, no_target = Row("met", 0.95, "{:.0%}", at_least=0.9), Row("no target", 7, "{} s")

    assert print_table([met, no_target]) == 0
    assert print_table([Row("missed", 3, "{} s", at_most=2), met]) == 1
    assert capsys.readouterr().out.splitlines()[-2].split() == ["missed", "≤", "2", "s", "3", "s", "MISS"]


def test_an_unknown_name_is_refused_with_the_choices(capsys):
    with pytest.raises(SystemExit):
        main(["pannel"])
    assert "panel" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="wide_shape"):
        main(["step_cost:narrow"])
