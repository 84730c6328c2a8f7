"""What one step costs the kernel when the data or the workspace is large.

`step_cost` measures whole turns of one step. `data_note` and `undo_files` time two parts of a step alone, in this
process, so they call the package's internals. Peak memory is measured on Linux only.
"""

import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil

from benchmarks.harness import Row, TimedKernel, scripted_agent, timed_kernel
from ipy_agent.data import EVERYTHING, describe, summarize_variables, variables_note
from ipy_agent.undo.files.named_paths import NamedPaths
from ipy_agent.undo.files.record import FileKeeper
from tests.support.kernel import Ran
from tests.support.model_server import ModelServer, calls, says

# A turn of one step, against the same work done by hand

READ_SECONDS = 0.1  # the target for a step that only reads, in seconds more than by hand
CHANGE_SECONDS = 0.5  # for a step that changes something
PAGE_SECONDS = 0.2  # for the first page of a large file, or a refusal
UNDO_SECONDS = 1.0
NOISE_MB = 20  # Any turn allocates a little. Each case's data is well above this.
UNDO_MEMORY_MB = 100
IMPORTS = "import datetime, json, os, re, subprocess\nimport numpy as np, pandas as pd, polars as pl"


@dataclass(frozen=True)
class Case:
    setup: str
    cell: str  # what the user runs by hand
    seconds: float  # the target
    changed_mb: float = 0  # The step may hold two copies of what it changes.
    call: object = None  # the model's call; by default it inserts `cell`
    refused: bool = False  # whether the call should fail


# read_csv puts each column of a short table in a block of its own, which is the slowest form of a wide frame.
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
    "wide_shape": Case(WIDE, "df.shape", READ_SECONDS),
    "wide_add_column": Case(WIDE, "df['total'] = 1", CHANGE_SECONDS),
    "frames": Case(FRAMES, "x = 1", CHANGE_SECONDS),
    "dates_add_column": Case(DATES, "df['one'] = 1", CHANGE_SECONDS, 8),
    "lists_head": Case(LISTS, "df.head()", READ_SECONDS),
    "records_len": Case(RECORDS, "len(records)", READ_SECONDS),
    "array_read": Case(ARRAY, "float(big[0])", READ_SECONDS),
    "memmap_read": Case(MEMMAP, "float(big[0])", READ_SECONDS),
    "gigabyte_read": Case(GIGABYTE, "float(df.a.iloc[:1000].sum())", READ_SECONDS),
    "gigabyte_column": Case(GIGABYTE, "df['a'] = df['a'] * 2", CHANGE_SECONDS, 100),
    "gigabyte_value": Case(GIGABYTE, "df.loc[5, 'b'] = 2", CHANGE_SECONDS, 100),
    "polars_rename": Case(POLARS, "df = df.rename({'a': 'b'})", CHANGE_SECONDS, 30),
    "files_read": Case(FILES, "len('abc')", READ_SECONDS),
    "files_write": Case(FILES, "with open('part0/0.txt', 'w') as file:\n    file.write('new')", CHANGE_SECONDS),
    "files_command": Case(
        FILES, "subprocess.run('touch new', shell=True)", CHANGE_SECONDS, call=calls("run_command", command="touch new")
    ),
    "csv_read": Case(CSV, "open('sales.csv').read(30_000)", PAGE_SECONDS, call=calls("read_file", path="sales.csv")),
    "csv_search": Case(
        CSV,
        "[*filter(re.compile('refund').search, open('sales.csv', encoding='utf-8'))]",
        READ_SECONDS,
        call=calls("search_files", pattern="refund"),
    ),
    "notebook_insert": Case(
        NOTEBOOK,
        INSERT,
        CHANGE_SECONDS,
        54,
        calls("insert_cell", source="Done.", cell_type="markdown", path="big.ipynb"),
    ),
    "notebook_read": Case(
        NOTEBOOK, "len(json.load(open('big.ipynb')))", PAGE_SECONDS, call=calls("read_notebook", path="big.ipynb")
    ),
    "command_output": Case(
        "",
        f"len(subprocess.run({FLOOD!r}, shell=True, capture_output=True).stdout)",
        CHANGE_SECONDS,
        call=calls("run_command", command=FLOOD),
    ),
    "refuse_edit": Case(
        HUGE, "pass", PAGE_SECONDS, call=calls("edit_file", path="huge.txt", old_str="a", new_str="b"), refused=True
    ),
    "refuse_notebook": Case(HUGE, "pass", PAGE_SECONDS, call=calls("read_notebook", path="huge.ipynb"), refused=True),
}


@dataclass(frozen=True)
class CellCost:
    seconds: float  # of processor time, in all the kernel's threads
    peak_mb: float | None  # above what the kernel held at the start
    ran: Ran


def _cost_of(kernel: TimedKernel, cell: str) -> CellCost:
    """Measure the kernel's process from outside, so that its own handling of the cell and the outputs counts too."""
    process = psutil.Process(kernel.value("os.getpid()"))
    linux = Path(f"/proc/{process.pid}") if sys.platform == "linux" else None
    if linux:
        (linux / "clear_refs").write_text("5")  # Resets VmHWM, the peak of resident memory.
    resident, started = process.memory_info().rss, sum(process.cpu_times()[:2])
    ran = kernel.run(cell, answers=["y"], timeout=600)  # Any mode asks about a file too large for undo.
    seconds = sum(process.cpu_times()[:2]) - started
    if not linux:
        return CellCost(seconds, None, ran)
    peak = int(re.search(r"VmHWM:\s*(\d+) kB", (linux / "status").read_text())[1]) * 1024
    return CellCost(seconds, max(peak - resident, 0) / 1e6, ran)


@contextmanager
def _warm_agent() -> Iterator[tuple[TimedKernel, ModelServer]]:
    """An agent that has taken one turn, so that the measured turn imports nothing, not even the SDK."""
    with scripted_agent() as (kernel, server):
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


def _one_step(name: str) -> Iterator[Row]:
    case = CASES[name]
    with timed_kernel({}) as kernel:
        kernel.do(f"{IMPORTS}\npd.DataFrame({{'a': [1]}})")
        kernel.do(case.setup or "pass")
        by_hand = _cost_of(kernel, case.cell)
        assert by_hand.ran.ok, by_hand.ran.error
    with _warm_agent() as (kernel, server):
        kernel.do(case.setup or "pass")
        server.script(case.call or calls("insert_cell", source=case.cell), says("Done."))
        ours = _cost_of(kernel, "%agent Go on.")
        assert ours.ran.ok, ours.ran.error
        result = server.requests[-1].results[-1]
        assert result.is_error == case.refused, result.text
    detail = f"{ours.seconds:.2f} s; by hand {by_hand.seconds:.2f} s"
    yield Row(f"{name}, more processor time", ours.seconds - by_hand.seconds, "{:.2f} s", detail, case.seconds)
    if ours.peak_mb is not None:
        allowed = 2 * case.changed_mb + NOISE_MB
        detail = f"{ours.peak_mb:.0f} MB; by hand {by_hand.peak_mb:.0f} MB"
        yield Row("  more peak memory", ours.peak_mb - by_hand.peak_mb, "{:.0f} MB", detail, allowed)


def _memory_held_by_undo(name: str) -> Iterator[Row]:
    """Five times over, the agent changes a dict that holds an 80 MB array, and the user then deletes the array."""
    resident = "(__import__('gc').collect(), __import__('psutil').Process().memory_info().rss)[1] / 1e6"
    with _warm_agent() as (kernel, server):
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


def _undo_of_a_column(name: str) -> Iterator[Row]:
    with _warm_agent() as (kernel, server):
        kernel.do(GIGABYTE)
        server.script(calls("insert_cell", source="df['a'] = df['a'] * 2"), says("Done."))
        kernel.do("%agent Go on.")
        assert kernel.value("float(df.a[5])") == 2
        cost = _cost_of(kernel, "%agent /undo")
        assert kernel.value("float(df.a[5])") == 1, cost.ran.text
    yield Row(f"{name}, processor time", cost.seconds, "{:.2f} s", "/undo of a replaced column", UNDO_SECONDS)


def _refused_prompt(name: str) -> Iterator[Row]:
    with _warm_agent() as (kernel, server):
        sent = len(server.requests)
        cost = _cost_of(kernel, "%%agent\n" + "Ten million characters, as from a paste of a log.\n" * 200_000)
        assert not cost.ran.ok and len(server.requests) == sent
    yield Row(f"{name}, processor time", cost.seconds, "{:.2f} s", "10 million characters", PAGE_SECONDS)


MEASURES = dict.fromkeys(CASES, _one_step) | {
    "refuse_prompt": _refused_prompt,
    "undo_holds": _memory_held_by_undo,
    "gigabyte_undo": _undo_of_a_column,
}


def step_cost(*starts: str) -> Iterator[Row]:
    """Run the cases whose names have one of these starts, or all of them."""
    chosen = [name for name in MEASURES if not starts or name.startswith(starts)]
    if not chosen:
        sys.exit(f"No case's name starts with {starts[0]}. Choose from: {', '.join(MEASURES)}")
    for name in chosen:
        yield from MEASURES[name](name)


def undo_variables() -> Iterator[Row]:
    """The cases that show what undo costs for a 1 GB frame, and how much memory it keeps."""
    return step_cost("gigabyte", "undo_holds")


def _milliseconds(action: Callable[[], object], repeats: int = 1) -> float:
    """The median time by the clock."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return 1000 * median(times)


# The note that tells the model about the user's variables

NOTE_MS = 20


def data_note() -> Iterator[Row]:
    """The time to write the note, and for `inspect_variable` to describe the last variable."""

    def measure(what: str, variables: dict[str, object], at_most: float | None = NOTE_MS) -> Row:
        shell = SimpleNamespace(user_ns=variables, user_ns_hidden={})
        note = _milliseconds(lambda: variables_note(None, summarize_variables(shell), EVERYTHING), 15)
        described = _milliseconds(lambda: describe(next(reversed(variables)), shell, EVERYTHING), 3)
        return Row(f"the note on {what}", note, "{:.1f} ms", f"{described:.1f} ms to describe one", at_most)

    yield (few := measure("1,000 mixed variables", _mixed_variables(1_000)))
    yield (many := measure("10,000 mixed variables", _mixed_variables(10_000), at_most=None))
    yield Row("  ten times the variables", many.result / few.result, "{:.1f}×")
    yield measure("1,000 frames", {f"df{n}": _small_frame(n) for n in range(1_000)})
    yield measure("10 million rows", {"df": _long_frame(10_000_000)})
    yield measure("100,000 columns", {"df": pd.DataFrame(np.zeros((100, 100_000)))})


def _mixed_variables(number: int) -> dict[str, object]:
    makers = [int, float, str, lambda n: [n] * 50, lambda n: {n: n}, lambda n: np.ones(99), lambda n: lambda: n]
    makers += [lambda n: object(), lambda n: pd.Series([n]), _small_frame]
    return {f"v{n}": makers[n % len(makers)](n) for n in range(number)}


def _small_frame(n: int) -> pd.DataFrame:
    return pd.DataFrame({"a": [n, n], "b": 1.5, "c": "x", "d": True, "e": pd.Timestamp(0)})


def _long_frame(rows: int) -> pd.DataFrame:
    ids = np.arange(rows)
    shops = pd.Series(["north", "south", "east"]).take(ids % 3).reset_index(drop=True)
    return pd.DataFrame({"id": ids, "price": ids / 7, "shop": shops, "kind": shops.astype("category")})


# Undo's record of the files in the workspace

UNDO_DISK_BYTES = 2_000_000_000
COMMAND_MS = 200


def undo_files() -> Iterator[Row]:
    """What undo adds to a command, which may change any file, in workspaces of three sizes."""
    yield from (few := _undo_rows(1000, large_files=1))
    yield from (many := _undo_rows(10_000, large_files=10, at_most=COMMAND_MS))
    yield Row("  ten times the files", many[0].result / few[0].result, "{:.1f}×")
    yield from _undo_rows(100_000, large_files=10)


def _undo_rows(small_files: int, large_files: int, at_most: float | None = None) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        root, store = Path(scratch, "work"), Path(scratch, "store")
        _write_workspace(root, small_files, large_files)
        keeper = FileKeeper(root, store, lambda: UNDO_DISK_BYTES, lambda: False, lambda path: True)
        record, edited = keeper.record(), root / "edited.txt"

        def step(named: NamedPaths) -> None:
            with record.step(named, lambda: None):
                edited.write_text(str(time.time()))

        def command() -> None:
            step(NamedPaths(mentioned={str(edited)}))

        first = _milliseconds(command)
        pairs = [(_milliseconds(command), _milliseconds(lambda: _stat_all(root))) for _ in range(11)]
        later, scan = map(median, zip(*pairs, strict=True))
        file_tool = _milliseconds(lambda: step(NamedPaths.of_file_tool([edited])), 11)
        stored = sum(path.stat().st_size for path in store.glob("undo/*/[0-9]*"))
        undo = _milliseconds(record.revert)
        notes = " ".join(note[:160] for note in record.notes())
        keeper.close()
    what = f"a command among {small_files:,} files and {large_files / 2:g} GB"
    return [
        Row(what, later, "{:.0f} ms", f"{later / scan:.1f} times one bare scan ({scan:.0f} ms)", at_most),
        Row("  the first such command", first, "{:.0f} ms"),
        Row("  a file tool's step", file_tool, "{:.0f} ms"),
        Row("  undo", undo, "{:.0f} ms"),
        Row("  stored", stored / 1e6, "{:.1f} MB", notes),
    ]


def _write_workspace(root: Path, small_files: int, large_files: int) -> None:
    """The large files are 500 MB each. They are sparse, which changes nothing, since undo never reads them."""
    chance = random.Random(0)
    for number in range(small_files):
        folder = root / f"part{number // 1000}" / f"group{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(chance.randbytes(chance.randint(100, 2000)).hex())
    for number in range(large_files):
        with (root / f"{number}.bin").open("wb") as stream:
            stream.truncate(500_000_000)


def _stat_all(folder: str | Path) -> None:
    for entry in os.scandir(folder):
        entry.stat(follow_symlinks=False)
        if entry.is_dir(follow_symlinks=False):
            _stat_all(entry.path)
