"""What a streamed answer of 16 kB sends to the page."""

import json
from collections.abc import Iterator

from benchmarks.speed.rows import Row
from benchmarks.speed.stage import agent_and_model
from tests.support.model_server import says

SIZE = 16_000
DELAY = 0.04  # between 400 chunks: 250 tokens a second
SECTION = (
    "## March\n\nSales fell by **12%** in March, because the `north` shop reported nothing for nine days. "
    "The other shops were level, so the fall says more about the records than about demand.\n\n"
    "| shop | days |\n| - | - |\n| north | 22 |\n| south | 31 |\n\n"
    "```python\ndays = sales.groupby('shop').day.nunique()\n```\n\n"
)
CODE = "total = sales[sales.shop == 'north'].price.sum() / len(days)  # for each day\n"
ANSWERS = {
    "a 16 kB answer, messages to the page": (SECTION * 100)[:SIZE],
    "  as one block of code": f"```python\n{CODE * 300}"[: SIZE - 4] + "\n```",
}


def measure() -> Iterator[Row]:
    with agent_and_model() as (kernel, server):
        for what, answer in ANSWERS.items():
            server.script(says(answer, delay=DELAY))
            messages = kernel.do("%agent Explain.").messages
            size = sum(len(json.dumps(message, default=str)) for message in messages)
            yield Row(what, size / 1000, "{:.0f} kB", f"{len(messages)} messages", at_most=500)
