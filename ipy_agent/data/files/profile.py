"""What is known of one table in a data file, and the few lines that tell it."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile, zip_longest

from ipy_agent.core.text import count, encodable, visible
from ipy_agent.data.labels import HIDDEN, WITHHELD, Sharing
from ipy_agent.safety.secret_names import Suspicion, is_secret, is_secret_name, suspicion_of

Row = list[str]
Mask = Callable[[str], str]

MAX_COLUMNS = 2000  # that are looked at
FIRST_ROWS, LAST_ROWS = 3, 2


@dataclass(frozen=True)
class Remark:
    text: str  # holds no value
    example: str = ""  # left out where values are not shared


@dataclass
class ColumnProfile:
    name: str
    type: str
    missing: int | None = None
    remark: Remark | None = None


@dataclass
class TableProfile:
    name: str = ""  # of a sheet, or of a database's table or view
    kind: str = ""  # "Sheet", "Table" or "View". Empty where the file is the table.
    rows: str = ""  # the count in words, which say how sure it is
    sampled: str = ""  # what was worked out from only some rows, as a sentence
    width: int = 0
    columns: list[ColumnProfile] = field(default_factory=list)
    first: list[Row] = field(default_factory=list)  # more than are shown, to judge names and secrets by
    last: list[Row] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    header: Row = field(default_factory=list)  # the names, unless there is a sign that they are values
    is_grid: bool = False  # whether the header is only a row of cells, which the format does not mark
    is_regular: bool = True  # whether all rows have the same fields


def describe(table: TableProfile, title: str, sharing: Sharing, mask: Mask, room: int, *, rows: bool) -> str:
    """The profile in at most `room` bytes. Columns come before `rows`, which get what is left."""

    def quoted(text: str, most: int) -> str:
        return visible(json.dumps(_cut(mask(text), most), ensure_ascii=False))

    def worded(remark: Remark) -> str:
        return f"{remark.text}: {quoted(remark.example, 60)}" if remark.example and sharing.values else remark.text

    def entry(position: int, column: ColumnProfile) -> str:
        name = quoted(column.name, 100) if sharing.allows(column.name) else WITHHELD
        # An enum's members and a struct's fields are values.
        kind = _cut(mask(column.type), 80) if sharing.values else re.split(r"[(<\[]", column.type)[0][:40]
        remark = column.remark and (column.remark.text if position in secret else worded(column.remark))
        missing = f", {column.missing:,} missing" if column.missing else ""
        return f"{name} {kind} ({remark}){missing}" if remark else f"{name} {kind}{missing}"

    secret, has_rows = _secret_columns(table), rows and sharing.values and bool(table.first)
    shape = ", ".join(filter(None, [table.rows, count(table.width, "column") if table.width else ""]))
    lines = [" ".join(filter(None, [f"{title}:", shape and f"{shape}.", table.sampled]))]
    lines += _fitting([f"{worded(remark)}." for remark in table.remarks], room * 2 // 5)
    if table.columns:
        entries = [entry(position, column) for position, column in enumerate(table.columns[: room // 8])]
        for_rows = room // 8 if has_rows else 0
        lines.append(f"Columns: {_listed(entries, table.width, room - _bytes(lines) - for_rows - 10)}")
    if has_rows:
        lines += _sample(table, secret, mask, room - _bytes(lines))
    return encodable("\n".join(lines)).encode()[:room].decode(errors="ignore")


def _listed(entries: list[str], width: int, room: int) -> str:
    if len(entries) == width and _bytes(entries) + len(entries) <= room:
        return "; ".join(entries)
    kept = _fitting([f"{entry};" for entry in entries], room - 20)
    return " ".join([*kept, f"and {width - len(kept):,} more"])


def _sample(table: TableProfile, secret: set[int], mask: Mask, room: int) -> list[str]:
    """The first and last rows. As room gets short there are fewer, and then each is cut."""
    for first, last in ((FIRST_ROWS, LAST_ROWS), (2, 1), (1, 1)):
        groups = {"First rows:": table.first[:first], "Last rows:": table.last[-last:]}
        lines = [
            line
            for heading, rows in groups.items()
            for line in [heading, *(_row(row, secret, mask) for row in rows)]
            if rows
        ]
        if _bytes(lines) <= room:
            return lines
    each = (room - 40) // 2
    if each < 30:
        return []
    return [line if _bytes([line]) <= each else f"{line.encode()[:each].decode(errors='ignore')}…" for line in lines]


def _row(row: Row, secret: set[int], mask: Mask) -> str:
    cells = []
    for position, cell in enumerate(row[:200]):
        # A table of settings has a secret's name in the cell before it.
        before = row[position - 1] if position else ""
        is_setting = len(before.split()) <= 2 and suspicion_of(before) >= Suspicion.CERTAIN and is_secret(before, cell)
        text = HIDDEN if cell and (position in secret or is_setting) else _cut(mask(cell), 60)
        cells.append(visible(json.dumps(text, ensure_ascii=False) if re.search(r"[|\n\t]", text) else text))
    return " | ".join(cells) + (" | …" if len(row) > len(cells) else "")


def _secret_columns(table: TableProfile) -> set[int]:
    cells = zip_longest(*table.first, *table.last, fillvalue="")
    return {
        position
        for position, (column, values) in enumerate(zip(table.columns, cells, strict=False))
        if is_secret_name(column.name)
        and any(is_secret(column.name, cell) for cell in (*values, column.remark.example if column.remark else ""))
    }


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _bytes(lines: Sequence[str]) -> int:
    return sum(len(encodable(line).encode()) + 1 for line in lines)


def _fitting(lines: list[str], room: int) -> list[str]:
    totals = accumulate(_bytes([line]) for line in lines)
    return lines[: len(list(takewhile(lambda total: total <= room, totals)))]


def about(rows: float) -> str:
    """An estimated number of rows in words, rounded to three digits."""
    return f"about {float(f'{rows:.3g}'):,.0f} rows"
