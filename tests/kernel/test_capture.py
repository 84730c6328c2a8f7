"""The model gets the outputs of its own code, and none of the user's threads and tasks."""

import sys

import pytest

from tests.kernel.helpers import CODE_TOOLS, TICKER, by_hand, cell, turn
from tests.support.model_server import calls, says


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
@pytest.mark.parametrize(("code", "error"), [("print('before')\n1 / 0", "ZeroDivisionError"), ("f(", "SyntaxError")])
def test_an_error_comes_back_plain_without_our_frames(use, tool, argument, code, error):
    streams = sys.stdout.write, sys.stderr.write
    result = use(tool, **{argument: code})
    assert result.is_error
    assert error in result.text
    assert "ipy_agent" not in result.text
    assert "\x1b" not in result.text
    assert (sys.stdout.write, sys.stderr.write) == streams


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_the_users_task_prints_nothing_to_the_model_and_a_cancelled_one_is_an_error(
    warm_kernel, server, tool, argument
):
    by_hand(warm_kernel, f"{TICKER}task = asyncio.create_task(tick())")
    code = "await asyncio.sleep(0.05)\nprint('mine')\ntask.cancel()\nawait task"
    _, [result] = turn(warm_kernel, server, calls(tool, **{argument: code}))
    assert "mine\n" in result
    assert "CancelledError" in result
    assert "tock" not in result


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_a_timer_that_sets_the_next_prints_nothing_to_the_model(warm_kernel, server, tool, argument):
    timer = """
        import threading, time
        beats, going = [], [True]
        def beat(going=going, beats=beats):
            print("beat")
            beats.append(1)
            if going:
                threading.Timer(0.005, beat).start()
        beat()
    """
    by_hand(warm_kernel, timer)
    code = "seen = len(beats)\nwhile len(beats) < seen + 5: time.sleep(0.01)\nprint('mine')"
    _, [result] = turn(warm_kernel, server, calls(tool, **{argument: code}))
    by_hand(warm_kernel, "going.clear()\ntime.sleep(0.05)")
    assert "mine" in result
    assert "beat" not in result.split("\n")


def test_a_thread_pool_or_bash_that_was_started_earlier_prints_for_the_agents_cell(warm_kernel, server):
    by_hand(warm_kernel, "import concurrent.futures as cf\npool = cf.ThreadPoolExecutor(1)\npool.submit(int).result()")
    by_hand(warm_kernel, "%%bash\ntrue")
    ran, results = turn(
        warm_kernel, server, cell("pool.submit(print, 6 * 7).result()"), cell("%%bash\necho $((7 * 7))")
    )
    assert [result.split("\n")[-1] for result in results] == ["42", "49"]
    assert [output["text"] for output in ran.outputs if "text" in output] == ["42\n", "49\n"]


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_an_error_that_ipython_shows_and_does_not_raise_reaches_the_model(
    warm_kernel, server, tmp_path, tool, argument
):
    (tmp_path / "script.py").write_text("{}['absent']\n")
    codes = {
        "class Odd:\n    def __repr__(self): return 1 / 0\nOdd()": "ZeroDivisionError",
        "%run script.py": "KeyError: 'absent'",
    }
    _, results = turn(warm_kernel, server, *[calls(tool, **{argument: code}) for code in codes])
    for result, error in zip(results, codes.values(), strict=True):
        assert error in result
    assert results[-1].count("KeyError") == 1


def test_the_current_figure_is_the_one_that_the_cell_left(use):
    plt = pytest.importorskip("matplotlib.pyplot")
    try:
        result = use("insert_cell", source="import matplotlib.pyplot as plt\nfor n in (5, 6, 5): plt.figure(n)")
        assert (len(result.images), plt.gcf().number) == (2, 5)
    finally:
        plt.close("all")


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_help_goes_to_the_model_and_opens_no_pager(warm_kernel, server, tool, argument):
    server.script(calls(tool, **{argument: "len?"}), says("Done."))
    assert warm_kernel.run("%agent --mode auto Go.").reply["payload"] == []
    assert "number of items" in server.requests[-1].results[0].text
