"""Running code by hand and through the agent, in a real kernel."""

import textwrap

from tests.support.model_server import calls, says

CODE_TOOLS = [("run_python", "code"), ("insert_cell", "source")]
TICKER = """
import asyncio
ticks = []
async def tick():
    while True:
        ticks.append(1)
        print("tock")
        await asyncio.sleep(0.005)
"""


def by_hand(kernel, code):
    ran = kernel.run(textwrap.dedent(code))
    assert ran.ok, ran.error
    return ran


def turn(kernel, server, *steps):
    """The user approves each step. Returns what the prompt's cell shows, and the text of each result."""
    server.script(*steps, says("Done."))
    ran = kernel.run("%agent Go.", answers=["y"] * len(steps))
    assert ran.ok, ran.error
    return ran, [result.text for result in server.requests[-1].results[-len(steps) :]]


def cell(source):
    return calls("insert_cell", source=source)


def scratch(code):
    return calls("run_python", code=code)
