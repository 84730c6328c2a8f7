"""The table of speed targets, which `./dev bench` prints. docs/figures.md gives the method of each row."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from statistics import median

from benchmarks.harness import CellTime, Row, TimedKernel, ratio, scripted_agent, timed_kernel
from tests.support.model_server import ModelServer, calls, reply, says

Script = list[object]  # the model's replies, one for each request


def _clock_and_processor(
    what: str, pairs: list[tuple[CellTime, CellTime]], pick: Callable[..., float], at_most: float
) -> Iterator[Row]:
    """Two rows that compare our time with the baseline's. `pick` reduces each side's rounds to one number."""
    ours, baseline = zip(*pairs, strict=True)
    yield ratio(what, pick(t.clock for t in ours), pick(t.clock for t in baseline), at_most)
    yield ratio("  in processor time", pick(t.processor for t in ours), pick(t.processor for t in baseline), at_most)


def _time_script(kernel: TimedKernel, server: ModelServer, script: Script, cell: str) -> CellTime:
    """Time a cell that plays the whole script, and check that each of its calls worked."""
    server.requests.clear()
    server.script(*script)
    taken = kernel.time(cell)
    assert [result.is_error for result in server.requests[-1].results] == [False] * (len(script) - 1)
    return taken


# Loading the extension

LOAD_ROUNDS = 3
RESIDENT_BYTES = "__import__('psutil').Process().memory_info().rss"


def load_extension() -> Iterator[Row]:
    """`%load_ext ipy_agent` against `import anthropic`, each as the first cell of a new kernel."""

    def first_cell(code: str) -> tuple[CellTime, float]:
        with timed_kernel({"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}) as kernel:
            before = kernel.value(RESIDENT_BYTES)
            return kernel.time(code), (kernel.value(RESIDENT_BYTES) - before) / 2**20

    with tempfile.TemporaryDirectory() as bytecode:
        rounds = [(*first_cell("%load_ext ipy_agent"), *first_cell("import anthropic")) for _ in range(1 + LOAD_ROUNDS)]
    our_times, our_mib, sdk_times, sdk_mib = zip(*rounds[1:], strict=True)  # The first round compiles the bytecode.
    pairs = list(zip(our_times, sdk_times, strict=True))
    yield from _clock_and_processor("%load_ext / import anthropic", pairs, min, at_most=0.1)
    yield Row(
        "%load_ext, memory added", max(our_mib), "{:.1f} MiB", f"import anthropic adds {max(sdk_mib):.0f} MiB", 10
    )


# A whole turn

TURN_ROUNDS = 9
STEPS = 20
PROMPT = "Find out why March is low."
ANSWER = "March is low because **one shop** reported nothing for nine days.\n\n- `north`: 22 days\n- `south`: 31 days"
MAKE_FRAME = "import pandas as pd\nsales = pd.DataFrame({'price': range(10_000)})"
BARE_LOOP = "get_ipython().meta.bare"


def whole_turn() -> Iterator[Row]:
    """A warm turn of 20 steps against a bare loop over the SDK. The two alternate in one kernel."""

    def compare(what: str, script: Script, setup: str, at_most: float) -> Iterator[Row]:
        def timed(cell: str) -> CellTime:
            kernel.do(setup)
            return _time_script(kernel, server, script, cell)

        timed(f"%agent {PROMPT}")  # Each side has one turn to warm up.
        kernel.do("from benchmarks import bare_loop")
        kernel.do(f"{BARE_LOOP} = bare_loop.BareLoop({server.requests[0].body}, vars())")
        timed(f"{BARE_LOOP}.turn()")
        pairs = [(timed(f"%agent {PROMPT}"), timed(f"{BARE_LOOP}.turn()")) for _ in range(TURN_ROUNDS)]
        return _clock_and_processor(what, pairs, median, at_most)

    with scripted_agent() as (kernel, server):
        yield from compare("20 steps reading files / bare SDK loop", _read_files(kernel, STEPS), "%agent /reset", 1.5)
        setup = f"%agent /reset\n{MAKE_FRAME}"
        yield from compare("20 steps running cells, with undo / bare loop", _run_cells(STEPS), setup, 2)


def _read_files(kernel: TimedKernel, steps: int) -> Script:
    """Write tables of 2 kB, and return a turn that reads one in each step before it answers."""
    for number in range(steps):
        rows = [f"2026-03-{row % 28 + 1:02},shop {number},{row * 37 % 101}.50,{row}\n" for row in range(70)]
        (kernel.folder / f"sales{number}.csv").write_text("".join(["day,shop,price,units\n", *rows]))
    return _calls_then_answer([("read_file", {"path": f"sales{number}.csv"}) for number in range(steps - 1)])


def _run_cells(steps: int) -> Script:
    """Each cell changes a frame in place, so that undo has something to keep."""
    source = "sales['c{0}'] = sales.price * {0}\nprint(sales['c{0}'].sum())"
    return _calls_then_answer([("insert_cell", {"source": source.format(number)}) for number in range(steps - 1)])


def _calls_then_answer(tool_calls: list[tuple[str, dict[str, str]]]) -> Script:
    return [*(reply("I will look at the next part.", [call]) for call in tool_calls), says(ANSWER)]


# From running a cell to its request

FIRST_REQUEST_ROUNDS = 60
CLIENT = "get_ipython().meta.client"
SDK_CALL = f"""
with {CLIENT}.messages.stream(model="claude-sonnet-5-5", max_tokens=9, messages=[dict(role="user", content="hi")]) as _:
    print(_.get_final_text())
"""


def first_request() -> Iterator[Row]:
    """The time from running a cell until its request has arrived, for %%agent and for one plain SDK call."""

    def delay(cell: str) -> float:
        time.sleep(0.02)  # Lets the threads of the previous cell finish.
        server.script(says("Hello."))
        started = time.perf_counter()
        assert "Hello." in kernel.do(cell).text
        return server.requests[-1].arrived - started

    def one_round(number: int) -> tuple[float, float]:
        if number % 3 == 0:  # The plain call sends no history, so ours is kept short.
            kernel.do("%agent /reset")
        return delay("%%agent\nhi"), delay(SDK_CALL)

    with scripted_agent() as (kernel, server):
        kernel.do(f"import anthropic\n{CLIENT} = anthropic.Anthropic()")
        one_round(0)  # to warm up
        agent, sdk = zip(*map(one_round, range(FIRST_REQUEST_ROUNDS)), strict=True)
    yield ratio("cell to request, warm / one SDK call", median(agent), median(sdk), at_most=1.3)


# What is sent to the model, and to the page

CHUNK_SECONDS = 0.04  # With 400 chunks in an answer, this is 250 tokens a second.
ANSWER_BYTES = 16_000
PROSE = (
    "## March\n\nSales fell by **12%** in March, because the `north` shop reported nothing for nine days. "
    "The other shops were level, so the fall says more about the records than about demand.\n\n"
    "| shop | days |\n| - | - |\n| north | 22 |\n| south | 31 |\n\n"
    "```python\ndays = sales.groupby('shop').day.nunique()\n```\n\n"
)
CODE = "total = sales[sales.shop == 'north'].price.sum() / len(days)  # for each day\n"
LONG_ANSWERS = {
    "a 16 kB answer, messages to the page": (PROSE * 100)[:ANSWER_BYTES],
    "  as one block of code": f"```python\n{CODE * 300}"[: ANSWER_BYTES - 4] + "\n```",
}


def request_size() -> Iterator[Row]:
    """The size of the first request, and the share of a long turn's input that the provider's cache can serve."""
    with scripted_agent() as (kernel, server):
        server.script(says("Hello."))
        kernel.do("%agent hi")
        [first] = server.requests
        tools = f"with {len(first.tool_names)} tools"
        yield Row('the first request for "hi"', len(first.raw.encode()) / 1000, "{:.1f} kB", tools, at_most=10)
    with scripted_agent() as (kernel, server):  # A new server has nothing in its cache.
        server.script(*_read_files(kernel, STEPS))
        kernel.do(f"import ipy_agent\n_turn = ipy_agent.current().ask({PROMPT!r})")
        cached, sent = kernel.value("_turn.usage.cache_read_tokens, _turn.usage.input_tokens")
        tokens = f"{cached:,} of {sent:,} tokens"
        yield Row("input from the cache in 20 steps", cached / sent, "{:.1%}", tokens, at_least=0.9)


def page_traffic() -> Iterator[Row]:
    """The size of all the messages that the kernel sends to the page while a long answer streams."""
    with scripted_agent() as (kernel, server):
        for what, answer in LONG_ANSWERS.items():
            server.script(says(answer, delay=CHUNK_SECONDS))
            messages = kernel.do("%agent Explain.").messages
            size = sum(len(json.dumps(message, default=str)) for message in messages)
            yield Row(what, size / 1000, "{:.0f} kB", f"{len(messages)} messages", at_most=500)


# Ten times the work

SCALING_ROUNDS = 3
DONE = says("Done.")
# Sends finished requests by the SDK's cheapest way, and prints the processor time that this took.
RESEND = """
def _resend():
    import anthropic, json, time
    with open("../requests.jsonl") as saved, anthropic.Anthropic() as client:
        bodies, started = [*map(json.loads, saved)], time.process_time()
        for body in bodies:
            client.post("/v1/messages", content=json.dumps(body, ensure_ascii=False).encode(), cast_to=bytes)
        print(time.process_time() - started)
_resend()
del _resend
"""

Workload = Callable[[TimedKernel, int], Script]  # prepares the kernel for a size, and returns the turn to time


def _edit_long_notebook(kernel: TimedKernel, size: int) -> Script:
    output = {"output_type": "stream", "name": "stdout", "text": "1\n" * 20}
    cell = {"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": [output]}
    content = [{**cell, "id": f"c{n}", "source": f"x{n + 1} = x{n} + 1"} for n in range(size)]
    notebook = {"cells": content, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    (kernel.folder / "long.ipynb").write_text(json.dumps(notebook, indent=1))
    return [
        calls("read_notebook", path="long.ipynb"),
        calls("read_notebook", path="long.ipynb", cell_ids=["c1"]),
        calls("edit_cell", path="long.ipynb", cell_id="c1", source="x2 = 0"),
        DONE,
    ]


def _change_one_of_many_variables(kernel: TimedKernel, size: int) -> Script:
    kernel.do(
        f"%reset_selective -f ^v\nvars().update({{f'v{{n}}': [n, str(n), {{n: n}}][n % 3] for n in range({size})}})"
    )
    return [calls("insert_cell", source="v2[0] = 1"), DONE]


def _search_many_files(kernel: TimedKernel, size: int) -> Script:
    for number in range(size):
        file = kernel.folder / f"part{number // 50}" / f"{number}.txt"
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"line {number}\n" * 50)
    return [calls("search_files", pattern="absent"), calls("run_command", command="date +%N > now"), DONE]


def _print_many_lines(kernel: TimedKernel, size: int) -> Script:
    code = f"for n in range({size}): print(n, 'is the number of this line')"
    return [calls("run_python", code=code), calls("run_command", command=f"seq {size * 10}"), DONE]


WORKLOADS: dict[str, tuple[Workload, int]] = {
    "steps": (_read_files, 20),
    "cells": (_edit_long_notebook, 200),
    "variables": (_change_one_of_many_variables, 1000),
    "files": (_search_many_files, 500),
    "output": (_print_many_lines, 10_000),
}


def scaling() -> Iterator[Row]:
    """The kernel's processor time for a turn with ten times the steps, cells, variables, files or output."""
    for name, (workload, size) in WORKLOADS.items():
        with scripted_agent() as small, scripted_agent() as large:
            rounds = [
                (_processor_seconds(*small, workload, size), _processor_seconds(*large, workload, size * 10))
                for _ in range(1 + SCALING_ROUNDS)
            ]
        few, many = map(median, zip(*rounds[1:], strict=True))  # The first round warms each kernel.
        yield ratio(f"ten times the {name} ({size:,} → {size * 10:,})", many, few, at_most=12)


def _processor_seconds(kernel: TimedKernel, server: ModelServer, workload: Workload, size: int) -> float:
    script = workload(kernel, size)
    kernel.do("%agent /reset")
    seconds = _time_script(kernel, server, script, "%agent --max-steps 1000 Go on.").processor
    if workload is not _read_files:
        return seconds
    # Any agent must send the whole history at each step, which grows with the square of the steps. Take that off.
    (kernel.folder.parent / "requests.jsonl").write_text("\n".join(request.raw for request in server.requests))
    server.script(*script)
    return seconds - float(kernel.do(RESEND).text)
