"""What a turn of one step costs the kernel, beyond the same work done by hand in a kernel of its own.

`./dev bench step_cost` runs every case, and `./dev bench step_cost:wide` those whose names start with "wide".
Peak memory is measured on Linux only.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.speed.rows import HEADER, Row
from benchmarks.speed.stage import Stage, agent_and_model, stage
from tests.support.kernel import Ran
from tests.support.model_server import ModelServer, calls, says

READS, CHANGES, FIRST_PAGE = 0.1, 0.5, 0.2  # the targets, in seconds more than by hand
UNDO = 1.0  # the target for /undo, in seconds
NOISE_MB = 20  # A turn allocates a little whatever it does. Each case's data is well above this.
UNDO_MEMORY_MB = 100
IMPORTS = "import datetime, json, os, re, subprocess\nimport numpy as np, pandas as pd, polars as pl"


@dataclass(frozen=True)
class Case:
    setup: str
    cell: str  # what the user runs by hand
    seconds: float
    changed_mb: float = 0  # The step may hold two copies of this.
    call: object = None  # what the model does, if not insert the same cell
    refused: bool = False


# With few rows, read_csv leaves each column in a block of its own, which is the costly form.
WIDE = """
with open("wide.csv", "w") as file:
    print(",".join(f"gene{n}" for n in range(20_000)), file=file)
    for row in range(50):
        print(",".join([f"{row}.5"] * 20_000), file=file)
df = pd.read_csv("wide.csv")
os.remove("wide.csv")
"""
FRAMES = "frames = {f'f{n}': pd.DataFrame(np.ones((1000, 5))) for n in range(1000)}\nvars().update(frames)\ndel frames"
DATES = "df = pd.DataFrame({'day': [datetime.date.fromordinal(730_000 + n % 9000) for n in range(1_000_000)]})"
LISTS = "df = pd.DataFrame({'tags': [[n, n + 1, 'tag'] for n in range(90_000)]})"
RECORDS = "records = [{'id': n, 'name': f'row {n}', 'score': n / 7} for n in range(90_000)]"
ARRAY = "big = np.ones(40_000_000)"
MEMMAP = "np.save('big.npy', np.ones(40_000_000))\nbig = np.load('big.npy', mmap_mode='r+')"
GIGABYTE = "df = pd.DataFrame(np.ones((12_500_000, 10)), columns=list('abcdefghij'))"
POLARS = "df = pl.DataFrame({'a': np.ones(30_000_000, dtype='uint8')})"
FILES = """
for n in range(30_000):
    os.makedirs(f"part{n // 100}", exist_ok=True)
    with open(f"part{n // 100}/{n}.txt", "w") as file:
        file.write(f"line {n}\\n" * 20)
"""
CSV = """
with open("sales.csv", "w", encoding="utf-8") as file:
    file.writelines(f"{n},2026-03-01,Café {n % 97},{n % 1000}.50,paid\\n" for n in range(1_070_000))
"""
NOTEBOOK = """
def write_notebook():
    plot = {"output_type": "display_data", "metadata": {}, "data": {"image/png": "iVBORw0K" * 2500}}
    log = {"output_type": "stream", "name": "stdout", "text": [f"step {n}, loss 0.25\\n" for n in range(200)]}
    cell = {"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": [plot, log], "source": ["fit()"]}
    cells = [{**cell, "id": f"c{n}"} for n in range(2000)]
    with open("big.ipynb", "w") as file:
        json.dump({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, file, indent=1)
write_notebook()
"""
INSERT = """
with open("big.ipynb") as file:
    notebook = json.load(file)
notebook["cells"].append({"cell_type": "markdown", "id": "new", "metadata": {}, "source": ["Done."]})
with open("big.ipynb", "w") as file:
    file.write(json.dumps(notebook, indent=1))
"""
HUGE = "for name in ('huge.txt', 'huge.ipynb'):\n    with open(name, 'w') as file:\n        file.truncate(300_000_000)"
FLOOD = "yes 'one line of a long log' | head -c 200000000"

CASES = {
    "wide_shape": Case(WIDE, "df.shape", READS),
    "wide_add_column": Case(WIDE, "df['total'] = 1", CHANGES),
    "frames": Case(FRAMES, "x = 1", CHANGES),
    "dates_add_column": Case(DATES, "df['one'] = 1", CHANGES, 8),
    "lists_head": Case(LISTS, "df.head()", READS),
    "records_len": Case(RECORDS, "len(records)", READS),
    "array_read": Case(ARRAY, "float(big[0])", READS),
    "memmap_read": Case(MEMMAP, "float(big[0])", READS),
    "gigabyte_read": Case(GIGABYTE, "float(df.a.iloc[:1000].sum())", READS),
    "gigabyte_column": Case(GIGABYTE, "df['a'] = df['a'] * 2", CHANGES, 100),
    "gigabyte_value": Case(GIGABYTE, "df.loc[5, 'b'] = 2", CHANGES, 100),
    "polars_rename": Case(POLARS, "df = df.rename({'a': 'b'})", CHANGES, 30),
    "files_read": Case(FILES, "len('abc')", READS),
    "files_write": Case(FILES, "with open('part0/0.txt', 'w') as file:\n    file.write('new')", CHANGES),
    "files_command": Case(
        FILES, "subprocess.run('touch new', shell=True)", CHANGES, call=calls("run_command", command="touch new")
    ),
    "csv_read": Case(CSV, "open('sales.csv').read(30_000)", FIRST_PAGE, call=calls("read_file", path="sales.csv")),
    "csv_search": Case(
        CSV,
        "[*filter(re.compile('refund').search, open('sales.csv', encoding='utf-8'))]",
        READS,
        call=calls("search_files", pattern="refund"),
    ),
    "notebook_insert": Case(
        NOTEBOOK, INSERT, CHANGES, 54, calls("insert_cell", source="Done.", cell_type="markdown", path="big.ipynb")
    ),
    "notebook_read": Case(
        NOTEBOOK, "len(json.load(open('big.ipynb')))", FIRST_PAGE, call=calls("read_notebook", path="big.ipynb")
    ),
    "command_output": Case(
        "",
        f"len(subprocess.run({FLOOD!r}, shell=True, capture_output=True).stdout)",
        CHANGES,
        call=calls("run_command", command=FLOOD),
    ),
    "refuse_edit": Case(
        HUGE, "pass", FIRST_PAGE, call=calls("edit_file", path="huge.txt", old_str="a", new_str="b"), refused=True
    ),
    "refuse_notebook": Case(HUGE, "pass", FIRST_PAGE, call=calls("read_notebook", path="huge.ipynb"), refused=True),
}


@dataclass(frozen=True)
class Cost:
    seconds: float  # of processor time, in all the kernel's threads
    peak_mb: float | None  # above what the kernel held at the start
    ran: Ran


def cost_of(kernel: Stage, cell: str) -> Cost:
    """Measured from outside, so that the kernel's own handling of the cell and its outputs counts too."""
    process = psutil.Process(kernel.value("os.getpid()"))
    linux = Path(f"/proc/{process.pid}") if sys.platform == "linux" else None
    if linux:
        (linux / "clear_refs").write_text("5")  # Resets the record of the peak.
    resident, started = process.memory_info().rss, sum(process.cpu_times()[:2])
    ran = kernel.run(cell, answers=["y"], timeout=600)  # A file that is too large for undo asks in any mode.
    seconds = sum(process.cpu_times()[:2]) - started
    if not linux:
        return Cost(seconds, None, ran)
    peak = int(re.search(r"VmHWM:\s*(\d+) kB", (linux / "status").read_text())[1]) * 1024
    return Cost(seconds, max(peak - resident, 0) / 1e6, ran)


@contextmanager
def warm_agent() -> Iterator[tuple[Stage, ModelServer]]:
    """An earlier turn has paid for the imports, the SDK's among them."""
    with agent_and_model() as (kernel, server):
        kernel.do(f"{IMPORTS}\nwarm = pd.DataFrame({{'a': [1]}}), pl.DataFrame({{'a': [1]}}), np.ones(3)")
        server.script(
            calls("insert_cell", source="warm[0]['b'] = 2\nwarm[0]"),
            calls("run_command", command="echo café > warm.txt"),
            calls("read_file", path="warm.txt"),
            calls("search_files", pattern="caf"),
            calls("insert_cell", source="Warm.", cell_type="markdown", path="warm.ipynb"),
            says("Done."),
        )
        kernel.do("%agent Warm up.")
        assert not any(result.is_error for result in server.requests[-1].results)
        kernel.do("del warm")
        yield kernel, server


def step(name: str) -> Iterator[Row]:
    case = CASES[name]
    with stage({}) as kernel:
        kernel.do(f"{IMPORTS}\npd.DataFrame({{'a': [1]}})")
        kernel.do(case.setup or "pass")
        by_hand = cost_of(kernel, case.cell)
        assert by_hand.ran.ok, by_hand.ran.error
    with warm_agent() as (kernel, server):
        kernel.do(case.setup or "pass")
        server.script(case.call or calls("insert_cell", source=case.cell), says("Done."))
        ours = cost_of(kernel, "%agent Go on.")
        assert ours.ran.ok, ours.ran.error
        result = server.requests[-1].results[-1]
        assert result.is_error == case.refused, result.text
    detail = f"{ours.seconds:.2f} s; by hand {by_hand.seconds:.2f} s"
    yield Row(f"{name}, more processor time", ours.seconds - by_hand.seconds, "{:.2f} s", detail, case.seconds)
    if ours.peak_mb is not None:
        allowed = 2 * case.changed_mb + NOISE_MB
        detail = f"{ours.peak_mb:.0f} MB; by hand {by_hand.peak_mb:.0f} MB"
        yield Row("  more peak memory", ours.peak_mb - by_hand.peak_mb, "{:.0f} MB", detail, allowed)


def undo_holds(name: str) -> Iterator[Row]:
    """Five times, the agent touches an 80 MB array in a dict, and the user deletes it."""
    resident = "(__import__('gc').collect(), __import__('psutil').Process().memory_info().rss)[1] / 1e6"
    with warm_agent() as (kernel, server):
        kernel.do(f"%config Agent.undo_memory_mb = {UNDO_MEMORY_MB}\nbox = {{}}")
        before = kernel.value(resident)
        for number in range(5):
            kernel.do("box['array'] = np.ones(10_000_000)")
            server.script(calls("insert_cell", source=f"box['round'] = {number}"), says("Done."))
            kernel.do("%agent Go on.")
            assert kernel.value("box['round']") == number
            kernel.do("del box['array']")
        held = kernel.value(resident) - before
    yield Row(f"{name}, memory left held", held, "{:.0f} MB", "after five arrays of 80 MB", UNDO_MEMORY_MB)


def undo_column(name: str) -> Iterator[Row]:
    with warm_agent() as (kernel, server):
        kernel.do(GIGABYTE)
        server.script(calls("insert_cell", source="df['a'] = df['a'] * 2"), says("Done."))
        kernel.do("%agent Go on.")
        assert kernel.value("float(df.a[5])") == 2
        cost = cost_of(kernel, "%agent /undo")
        assert kernel.value("float(df.a[5])") == 1, cost.ran.text
    yield Row(f"{name}, processor time", cost.seconds, "{:.2f} s", "/undo of a replaced column", UNDO)


def long_prompt(name: str) -> Iterator[Row]:
    with warm_agent() as (kernel, server):
        sent = len(server.requests)
        cost = cost_of(kernel, "%%agent\n" + "Ten million characters, as from a paste of a log.\n" * 200_000)
        assert not cost.ran.ok and len(server.requests) == sent
    yield Row(f"{name}, processor time", cost.seconds, "{:.2f} s", "10 million characters", FIRST_PAGE)


MEASURES = dict.fromkeys(CASES, step) | {
    "refuse_prompt": long_prompt,
    "undo_holds": undo_holds,
    "gigabyte_undo": undo_column,
}


def main(starts: list[str]) -> int:
    if unknown := [start for start in starts if not any(name.startswith(start) for name in MEASURES)]:
        sys.exit(f"No case's name starts with {unknown[0]}. Choose from: {', '.join(MEASURES)}")
    print(HEADER, flush=True)
    missed = False
    for name, measure in MEASURES.items():
        if not starts or name.startswith(tuple(starts)):
            for row in measure(name):
                print(row, flush=True)
                missed |= row.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
