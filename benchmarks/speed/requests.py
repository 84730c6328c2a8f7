"""How much is sent: in the first request, and beyond what the provider can take from its cache."""

from collections.abc import Iterator

from benchmarks.speed import jobs
from benchmarks.speed.rows import Row
from benchmarks.speed.stage import agent_and_model
from tests.support.model_server import says

USAGE = "(lambda usage: (usage.cache_read_tokens, usage.input_tokens))(_turn.usage)"


def measure() -> Iterator[Row]:
    with agent_and_model() as (kernel, server):
        server.script(says("Hello."))
        kernel.do("%agent hi")
        [first] = server.requests
        tools = f"with {len(first.tool_names)} tools"
        yield Row('the first request for "hi"', len(first.raw.encode()) / 1000, "{:.1f} kB", tools, at_most=10)
    with agent_and_model() as (kernel, server):  # A new server has nothing in its cache.
        jobs.write_tables(kernel.folder, jobs.STEPS)
        server.script(*jobs.reading())
        kernel.do(f"import ipy_agent\n_turn = ipy_agent.current().ask({jobs.PROMPT!r})")
        cached, sent = kernel.value(USAGE)
        tokens = f"{cached:,} of {sent:,} tokens"
        yield Row("input from the cache in 20 steps", cached / sent, "{:.1%}", tokens, at_least=0.9)
