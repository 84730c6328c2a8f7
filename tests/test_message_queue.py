"""Turns on the agent's own thread, with no cell and no panel."""

from tests.support.model_server import calls, hangs, says

FRONT_END = """
import threading, ipy_agent
from ipy_agent.core import events
from ipy_agent.notebook.base import FrontendInfo

class FrontEnd:
    heard, idle = [], threading.Event()
    def show(self, event):
        self.heard.append(event)
        (self.idle.set if event == events.QueueChanged(busy=False) else self.idle.clear)()
    def ask(self, question):
        return events.Answer("approve")
    def tick(self):
        pass

front_end = FrontEnd()
def send(text):
    ipy_agent.current().queue.send(text, front_end, FrontendInfo("no page"))
def heard(kind):
    return [event for event in front_end.heard if type(event).__name__ == kind]
"""


def until(kernel, condition):
    """Each look is a cell of its own, since the turn needs the kernel in between."""
    assert any(kernel.value(f"__import__('time').sleep(0.05) or bool({condition})") for _ in range(600))


def test_messages_run_in_order_with_approvals_while_the_kernel_stays_free(warm_kernel, server):
    server.script(calls("insert_cell", source="total = 6 * 7"), says("It is 42."))
    assert warm_kernel.run(FRONT_END + "send('Work it out.'); send('/undo')").ok
    until(warm_kernel, "front_end.idle.is_set()")
    assert warm_kernel.value("[event.text for event in heard('MessageStarted')]") == ["Work it out.", "/undo"]
    assert warm_kernel.value("heard('TurnEnded')[0].turn.text") == "It is 42."
    assert "Variables removed: `total`" in warm_kernel.value("heard('Report')[0].markdown")


def test_a_stop_hands_back_the_waiting_messages_but_never_a_key(warm_kernel, server):
    server.script(hangs())
    assert warm_kernel.run(FRONT_END + "send('Think.'); send('/cost'); send('/setkey fake-key-8888')").ok
    until(warm_kernel, "heard('TurnStarted')")
    warm_kernel.run("ipy_agent.current().queue.stop()")
    until(warm_kernel, "front_end.idle.is_set()")
    assert warm_kernel.value("heard('TurnEnded')[0].outcome") == "interrupted"
    assert warm_kernel.value("heard('MessagesReturned')[0].texts") == ("/cost",)
    assert "fake-key-8888" not in warm_kernel.value("repr(front_end.heard)")
