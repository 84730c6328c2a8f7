"""Ten times the steps, cells, variables, files or output, in the kernel's processor time for a whole turn."""

import json
import statistics
from collections.abc import Callable, Iterator

from benchmarks.speed import jobs
from benchmarks.speed.rows import Row, ratio
from benchmarks.speed.stage import Stage, agent_and_model
from tests.support.model_server import ModelServer, calls, says

ROUNDS = 3
TURN = "%agent --max-steps 1000 Go on."
DONE = says("Done.")
# The cheapest way through the SDK, handed finished requests: what any agent pays for sending the history again.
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

Job = Callable[[Stage, int], list[object]]  # prepares the kernel for a size, and gives the model's steps


def steps(kernel: Stage, size: int) -> list[object]:
    jobs.write_tables(kernel.folder, size)
    return jobs.reading(size)


def cells(kernel: Stage, size: int) -> list[object]:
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


def variables(kernel: Stage, size: int) -> list[object]:
    kernel.do(
        f"%reset_selective -f ^v\nvars().update({{f'v{{n}}': [n, str(n), {{n: n}}][n % 3] for n in range({size})}})"
    )
    return [calls("insert_cell", source="v2[0] = 1"), DONE]


def files(kernel: Stage, size: int) -> list[object]:
    for number in range(size):
        file = kernel.folder / f"part{number // 50}" / f"{number}.txt"
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"line {number}\n" * 50)
    return [calls("search_files", pattern="absent"), calls("run_command", command="date +%N > now"), DONE]


def output(kernel: Stage, size: int) -> list[object]:
    code = f"for n in range({size}): print(n, 'is the number of this line')"
    return [calls("run_python", code=code), calls("run_command", command=f"seq {size * 10}"), DONE]


JOBS: dict[Job, int] = {steps: 20, cells: 200, variables: 1000, files: 500, output: 10_000}


def own_time(kernel: Stage, server: ModelServer, job: Job, size: int) -> float:
    script = job(kernel, size)
    kernel.do("%agent /reset")
    server.requests.clear()
    server.script(*script)
    seconds = kernel.time(TURN).processor
    assert [result.is_error for result in server.requests[-1].results] == [False] * (len(script) - 1)
    return seconds - (sdk_time(kernel, server, script) if job is steps else 0)


def sdk_time(kernel: Stage, server: ModelServer, script: list[object]) -> float:
    (kernel.folder.parent / "requests.jsonl").write_text("\n".join(request.raw for request in server.requests))
    server.script(*script)
    return float(kernel.do(RESEND).text)


def measure() -> Iterator[Row]:
    for job, size in JOBS.items():
        with agent_and_model() as small, agent_and_model() as large:
            rounds = [(own_time(*small, job, size), own_time(*large, job, size * 10)) for _ in range(1 + ROUNDS)]
        few, many = map(statistics.median, zip(*rounds[1:], strict=True))  # The first round warms each kernel.
        yield ratio(f"ten times the {job.__name__} ({size:,} → {size * 10:,})", many, few, at_most=12)
