"""Stopping a real kernel at every point of a turn. The server refuses a history with an unanswered call."""

import pytest

from tests.support.kernel import has_ended
from tests.support.model_server import calls, fails, hangs, reply, says

SLEEP = "sleep 60 & echo $! > draft; mv draft pid; wait"


def stop_then_go_on(kernel, server, when, mode="auto", **options):
    stopped = kernel.run(f"%agent --mode {mode} Go.", interrupt_when=when, **options)
    assert "KeyboardInterrupt" in stopped.error
    assert "ipy_agent/" not in stopped.error
    assert "Interrupted ·" in stopped.text
    assert "animateTransform" not in stopped.html, "a spinner was left turning"
    server.script(says("Hello."))
    assert "Hello." in kernel.run("%%agent\nsay hi").text
    return server.requests[-1]


def test_an_interrupted_command_is_gone_and_has_one_result(warm_kernel, server, tmp_path):
    server.script(calls("run_command", command=SLEEP))
    [result] = stop_then_go_on(warm_kernel, server, lambda _: (tmp_path / "pid").exists()).results
    assert "interrupted" in result.text
    assert has_ended(int((tmp_path / "pid").read_text()))


def test_an_interrupt_in_the_second_of_three_calls_answers_each_once(warm_kernel, server, tmp_path):
    (tmp_path / "a.txt").touch()
    write = ("write_file", {"path": "c.txt", "content": "c"})
    server.script(reply(calls=[("list_files", {}), ("run_command", {"command": SLEEP}), write]))
    listing, slept, written = stop_then_go_on(warm_kernel, server, lambda _: (tmp_path / "pid").exists()).results
    assert "a.txt" in listing.text
    assert "interrupted" in slept.text
    assert written.text.startswith("Not run")
    assert not (tmp_path / "c.txt").exists()


@pytest.mark.parametrize(("tool", "argument"), [("run_python", "code"), ("insert_cell", "source")])
@pytest.mark.parametrize("wait", ["time.sleep(60)", "await asyncio.sleep(60)"])
def test_running_code_can_be_interrupted(warm_kernel, server, tmp_path, tool, argument, wait):
    server.script(calls(tool, **{argument: f"import asyncio, time\nopen('begun', 'w').close()\n{wait}"}))
    [result] = stop_then_go_on(warm_kernel, server, lambda _: (tmp_path / "begun").exists()).results
    assert "interrupted" in result.text


def test_an_interrupt_while_the_model_is_silent_drops_the_request_and_its_prompt(warm_kernel, server):
    server.script(hangs())
    request = stop_then_go_on(warm_kernel, server, lambda _: server.hanging.is_set())
    assert server.abandoned.wait(30)
    assert "Go." not in request.prompts


def test_the_wait_before_a_retry_is_shown_and_can_be_interrupted(warm_kernel, server):
    server.script(fails(429, headers={"retry-after": "50"}))
    stop_then_go_on(warm_kernel, server, lambda ran: "Retrying in 50 s" in ran.text and "Waiting to" in ran.text)
    assert len(server.requests) == 2


def test_an_interrupt_at_a_question_runs_nothing(warm_kernel, server, tmp_path):
    server.script(calls("write_file", path="c.txt", content="c"))
    [result] = stop_then_go_on(warm_kernel, server, lambda ran: ran.questions, mode="ask", answers=[None]).results
    assert "interrupted" in result.text
    assert not (tmp_path / "c.txt").exists()


SWALLOWING = {
    "caught": "try:\n    open('begun', 'w').close()\n    time.sleep(60)\nexcept KeyboardInterrupt:\n    pass",
    "finaliser": "class Slow:\n    def __del__(self):\n        open('begun', 'w').close(); time.sleep(60)\nSlow();",
}


@pytest.mark.parametrize(("tool", "argument"), [("run_python", "code"), ("insert_cell", "source")])
@pytest.mark.parametrize("way", SWALLOWING)
def test_code_that_swallows_the_interrupt_finishes_and_the_turn_stops(
    warm_kernel, server, tmp_path, tool, argument, way
):
    code = f"import time\n{SWALLOWING[way]}\nopen('saved', 'w').close()"
    server.script(calls(tool, **{argument: code}))
    stop_then_go_on(warm_kernel, server, lambda _: (tmp_path / "begun").exists())
    assert (tmp_path / "saved").exists()
    assert len(server.requests) == 2
