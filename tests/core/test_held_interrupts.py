"""An interrupt waits for a safe point. No public call can place a signal that exactly, so most use the module."""

import signal

import pytest

from ipy_agent.core import interrupts
from tests.support.model_server import calls, hangs, says


def press():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(autouse=True)
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize("safe_point", [interrupts.deliver, lambda: interrupts.allowed().__enter__()])
def test_a_held_interrupt_waits_for_a_safe_point_and_a_double_click_counts_once(safe_point):
    done = []
    with interrupts.held():
        press()
        press()
        done.append("work")
        with pytest.raises(KeyboardInterrupt):
            safe_point()
        press()
        interrupts.deliver()
        done.append("tidying")
    assert done == ["work", "tidying"]


def test_an_interrupt_that_met_no_safe_point_is_raised_at_the_end():
    done = []
    with pytest.raises(KeyboardInterrupt), interrupts.held():
        press()
        done.append("work")
    assert done == ["work"]


def test_a_second_interrupt_stops_work_that_has_no_safe_point(monkeypatch):
    monkeypatch.setattr(interrupts, "SAME_PRESS_SECONDS", 0)
    with interrupts.held():
        press()
        with pytest.raises(KeyboardInterrupt):
            press()


def test_what_code_prints_before_a_long_wait_is_shown(warm_kernel, server):
    server.script(calls("run_python", code="import time\nprint('begun'.upper())\ntime.sleep(600)"))
    assert not warm_kernel.run("%agent --mode auto Go.", interrupt_when=lambda ran: "BEGUN" in ran.html).ok


def test_a_stopped_command_leaves_no_spinner(warm_kernel, server):
    server.script(*[says("Words. " * 500)] * 3, hangs())
    for _ in range(3):
        warm_kernel.run("%agent Talk.")
    stopped = warm_kernel.run("%agent /compact", interrupt_when=lambda ran: "Compacting" in ran.text)
    assert stopped.text.startswith("Stopped")
    assert "animateTransform" not in stopped.html
