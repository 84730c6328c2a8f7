import pytest

from ipy_agent.notebook.verify import compare
from ipy_agent.notebook.verify.compare import Recording


def printed(text):
    return {"output_type": "stream", "name": "stdout", "text": text}


def shown(data):
    return {"output_type": "display_data", "data": data}


def recorded(*outputs):
    recording = Recording()
    for output in outputs:
        recording.add(1, output["output_type"], output)
    return recording


@pytest.mark.parametrize(
    "stored, now",
    [
        ("<Axes at 0x7f3a2c1d0e50>", "<Axes at 0x10a9b8c70>"),
        (
            "The slowest run took 4 times longer.\n9 ns ± 1 ns per loop (mean ± std. dev. of 7 runs, 1 loop each)",
            "1.2 μs ± 30 ns per loop (mean ± std. dev. of 7 runs, 100 loops each)",
        ),
        ("Done in 3.21 seconds, elapsed: 0.5", "Done in 12 seconds, elapsed: 0.71"),
        ("CPU times: user 2 ms, sys: 0 ns\nWall time: 1min 3s", "CPU times: user 3 ms, sys: 9 μs\nWall time: 58 s"),
        ("5%\r100% [00:03<00:00, 31.2it/s]", "100% [00:01<00:00, 90.00it/s]"),
        ("0:00:01.532000\r\n", "\x1b[1m0:00:02.100000\x1b[0m\n"),
    ],
)
def test_what_changes_on_every_run_is_no_difference(stored, now):
    assert recorded(*map(printed, now)).difference(1, [printed(stored)]) is None


@pytest.mark.parametrize(
    "stored, now",
    [
        (printed("3 samples, 2 sets"), printed("4 samples, 2 sets")),
        (printed("Wall time: 2 s\ntrip lasts 6 s"), printed("Wall time: 2 s\ntrip lasts 30 s")),
        (printed("Peak: 1990s"), printed("Peak: 2000s")),
        (printed("flag 0x1f"), printed("flag 0x2f")),
        (printed("2024-01-01 10:00:00"), printed("2024-01-01 11:00:00")),
        (printed("a\nb"), printed("a")),
        (printed("x" * 500 + "1"), printed("x" * 500 + "2")),
        (shown({"image/png": "AAAA"}), shown({"image/png": "AAAB"})),
        (shown({"text/html": "<b>1</b>"}), shown({"text/html": "<b>2</b>"})),
    ],
)
def test_a_changed_result_is_a_difference(stored, now):
    was, is_now = recorded(now).difference(1, [stored])
    assert was != is_now


def test_cleared_output_and_the_layout_of_an_image_do_not_count():
    recording = recorded(printed("old"), {"output_type": "clear_output", "wait": True}, shown({"image/png": "AABB"}))
    assert recording.difference(1, [shown({"image/png": ["AA\n", "BB\n"]})]) is None


def test_output_past_the_limit_is_not_kept():
    chunk = printed("x" * (compare.MAX_CELL_CHARACTERS // 2))
    assert not recorded(chunk, chunk).is_too_large(1)
    assert recorded(chunk, chunk, chunk).is_too_large(1)
