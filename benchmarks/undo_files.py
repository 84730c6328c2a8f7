"""What undo adds to a step that may change any file: python benchmarks/undo_files.py

The workspace has 10,000 small files and 5 GB in 10 large ones. The large ones are sparse, and undo never reads them.
"""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from ipy_agent.undo.files.named_paths import NamedPaths
from ipy_agent.undo.files.record import FileKeeper

BUDGET = 2_000_000_000


def fill(root: Path, small_files: int, large_files: int) -> None:
    chance = random.Random(0)
    for number in range(small_files):
        folder = root / f"part{number // 1000}" / f"group{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(chance.randbytes(chance.randint(100, 2000)).hex())
    for number in range(large_files):
        with (root / f"{number}.bin").open("wb") as stream:
            stream.truncate(500_000_000)


def bare_walk(folder: str | Path) -> None:
    for entry in os.scandir(folder):
        entry.stat(follow_symlinks=False)
        if entry.is_dir(follow_symlinks=False):
            bare_walk(entry.path)


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def measure(small_files: int, large_files: int) -> float:
    with tempfile.TemporaryDirectory() as base:
        root, store = Path(base, "work"), Path(base, "store")
        fill(root, small_files, large_files)
        keeper = FileKeeper(root, store, lambda: BUDGET, lambda: False, lambda path: True)
        record, edited = keeper.record(), root / "edited.txt"

        def step(paths: list[Path] | None = None) -> None:
            named = NamedPaths.of_file_tool(paths) if paths else NamedPaths(mentioned={str(edited)})
            with record.step(named, lambda: None):
                edited.write_text(str(time.time()))

        first = milliseconds(step)
        pairs = [(milliseconds(step), milliseconds(lambda: bare_walk(root))) for _ in range(11)]
        later, walk = map(statistics.median, zip(*pairs, strict=True))
        named = statistics.median(milliseconds(lambda: step([edited])) for _ in range(11))
        stored = [path.stat().st_size for path in store.glob("undo/*/[0-9]*")]
        print(f"{small_files:,} small files and {large_files / 2:g} GB in sparse large files")
        print(f"  first step        {first:7.0f} ms")
        print(
            f"  later steps       {later:7.0f} ms, {later / walk:.1f} times one bare scandir and stat ({walk:.0f} ms)"
        )
        print(f"  file tool's step  {named:7.0f} ms")
        print(f"  undo              {milliseconds(record.revert):7.0f} ms")
        print(f"  stored            {sum(stored) / 1e6:7.1f} MB")
        for note in record.notes():
            print(f"  {note[:160]}")
        keeper.close()
        return float(later)


if __name__ == "__main__":
    tenth, usual = measure(1000, 1), measure(10_000, 10)
    print(f"Ten times the files: {usual / tenth:.1f} times as long. The target for 10,000 is 200 ms a step.\n")
    measure(100_000, 10)
