"""Profiles of workbooks, Parquet files and databases, from what `reader.py` finds in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ipy_agent.core.fileio import package_folders
from ipy_agent.core.text import count
from ipy_agent.data.files.cell_types import StoredNumber
from ipy_agent.data.files.grid import table_in
from ipy_agent.data.files.profile import FIRST_ROWS, ColumnProfile, Remark, TableProfile, about

_MAX_SECONDS = 5  # The reader paces itself. This stops a library that cannot be paced.
_TICK = 0.1


@dataclass
class StoredFile:
    format: str = ""  # empty if the file is in none that is known
    tables: list[TableProfile] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # the names of tables past the limit
    fault: str = ""  # why reading stopped. It holds nothing from the file, unlike `detail`.
    detail: str = ""
    decompressed: str = ""  # the start of a Zstandard file, a character for each byte


def read_stored(path: Path, tick: Callable[[], None], decompressed_bytes: int = 0) -> StoredFile:
    file = StoredFile()
    if sys.platform == "win32":  # The reader would take a file that another program has locked for a damaged one.
        path.open("rb").close()
    for found in _run_reader(path, tick, decompressed_bytes):
        if "name" in found or "columns" in found:
            table = _sheet(found) if "grid" in found else _typed(found) if "columns" in found else TableProfile()
            table.name, table.kind = found.get("name", ""), found.get("kind", "")
            table.remarks[:0] = map(Remark, found.get("remarks", []))
            file.tables.append(table)
        else:
            vars(file).update(found)
    return file


def _run_reader(path: Path, tick: Callable[[], None], decompressed_bytes: int) -> list[dict[str, Any]]:
    # The reader sees installed packages only: neither the current folder nor PYTHONPATH, which may lead to the user's.
    packages = package_folders()
    program = [sys.executable, "-P", str(Path(__file__).with_name("reader.py"))]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            [*program, str(path), str(decompressed_bytes), *packages],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        ) as process,
    ):
        output, fault = b"", f"it took over {_MAX_SECONDS} s"
        try:
            for _ in range(round(_MAX_SECONDS / _TICK)):
                try:
                    output = process.communicate(timeout=_TICK)[0]
                except subprocess.TimeoutExpired as waiting:
                    output = waiting.output or b""
                    tick()
                else:
                    fault = "its library crashed, so it may be damaged" if process.returncode else ""
                    break
        finally:
            process.kill()
    found = [json.loads(line) for line in output.split(b"\n")[:-1] if line.startswith(b'{"')]
    return [*found, {"fault": fault}] if fault else found


def _sheet(found: dict[str, Any]) -> TableProfile:
    width = max(map(len, found["grid"]), default=0)
    grid = [
        [cell if isinstance(cell, str) else StoredNumber(cell) for cell in row] + [""] * (width - len(row))
        for row in found["grid"]
    ]
    table, rows = table_in(grid, whole=found["whole"])
    if not found["whole"] and rows and found.get("stated", 0) > len(grid):
        # A sheet's stated size includes rows that are only formatted.
        table.rows = about(found["stated"] - len(grid) + rows).replace("about", "up to about")
    return table


def _typed(found: dict[str, Any]) -> TableProfile:
    rows, read = found["rows"], found["read"]
    missing = found["missing"] + [0] * len(found["columns"])
    counted = f"more than {count(read, 'row')}" if rows is None else count(rows, "row")
    return TableProfile(
        rows=counted,
        sampled="" if rows == read else f"Sampled: missing counts are from the first {count(read, 'row')}.",
        width=len(found["columns"]),
        columns=[ColumnProfile(name, kind, n) for (name, kind), n in zip(found["columns"], missing, strict=False)],
        first=found["first"],
        last=found["last"][::-1][: None if rows is None else max(rows - FIRST_ROWS, 0)][::-1],
        remarks=[Remark("Too large to count at once. Its highest rowid", str(found["highest_rowid"]))]
        if rows is None and found.get("highest_rowid")
        else [],
        header=[name for name, _ in found["columns"]],
    )
