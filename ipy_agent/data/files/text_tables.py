"""Profiles of CSV and JSON Lines text, from the start of a file and, if that is not all of it, its end."""

import csv
import io
import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ipy_agent.core.text import count
from ipy_agent.data.files.cell_types import is_typed
from ipy_agent.data.files.grid import table_in
from ipy_agent.data.files.profile import (
    FIRST_ROWS,
    LAST_ROWS,
    MAX_COLUMNS,
    ColumnProfile,
    Remark,
    Row,
    TableProfile,
    about,
)

_SNIFFED = 50_000  # characters from which the separator is judged
_MAX_CELLS = 400_000
_JSON_TYPES = {bool: "boolean", int: "integer", float: "float", str: "text", list: "list", dict: "object"}


@dataclass(frozen=True)
class Excerpt:
    """Whole lines of a file, with LF line ends."""

    start: str
    whole: bool
    end: str = ""
    lines: float = 0  # an estimate for the whole file, if there is one

    def row_count(self, rows_read: int, lines_read: int) -> str:
        """The file's number of rows, in words. `lines_read` includes one for the header."""
        if self.lines and rows_read:
            return about(self.lines * (rows_read + 1) / max(lines_read, 1) - 1)
        return f"more than {count(rows_read, 'row')}"


def csv_table(excerpt: Excerpt) -> TableProfile:
    """The profile of a CSV file. Raises csv.Error for text that is no table."""
    text, remarks = excerpt.start, []
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's convention
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        separator = _separator(text)
    options: dict[str, Any] = {"delimiter": separator or "\0"}
    if separator == " " or (separator and re.search(rf'{re.escape(separator)} +"[^"\n]*"[{separator}\n]', text[:2000])):
        options["skipinitialspace"] = True
    layout = "Separated by runs of spaces" if separator == " " else f"Separator {json.dumps(separator)}"
    remarks.append(Remark(layout if separator else "No separator"))
    for quoting, remark in (
        ({"strict": True}, ""),
        ({"strict": True, "escapechar": "\\"}, "Quotes are escaped by a backslash"),
        ({"quoting": csv.QUOTE_NONE}, "Ambiguous: quotes do not pair up, and are read as ordinary characters"),
    ):
        try:
            grid, lines, whole = _rows(text, options | quoting, whole=excerpt.whole)
        except csv.Error:
            if "quoting" in quoting:
                raise
            continue
        options |= quoting
        remarks += [Remark(remark)] if remark else []
        break
    end: list[Row] = []
    # The end may start inside a quoted field, so it is used only where no field spans lines.
    if not whole and lines == len(grid):
        with suppress(csv.Error):
            end = list(csv.reader((excerpt.end or (text if excerpt.whole else "")).split("\n")[-30:], **options))
    table, rows = table_in(grid, whole=whole, end=end)
    if not whole:
        table.rows = excerpt.row_count(rows, lines)
    table.remarks[:0] = remarks
    return table


def _rows(text: str, options: dict[str, Any], *, whole: bool) -> tuple[list[Row], int, bool]:
    """The rows, the number of lines that they take, and whether they are all that the file holds."""
    stream = io.StringIO(text)
    reader = csv.reader(stream, **options)
    grid: list[Row] = []
    cells = lines = 0
    try:
        for row in reader:
            if cells > _MAX_CELLS:
                return grid, lines, False
            grid.append(row)
            cells, lines = cells + len(row) + 4, reader.line_num  # A row costs about as much time as four cells.
    except csv.Error:
        if whole or stream.read(1) or not grid:  # Otherwise the excerpt merely ends inside a quoted field.
            raise
    return grid, lines, whole


def _separator(text: str) -> str:
    """The separator that gives most rows the same width. In a tie a comma loses, as it may be a decimal mark."""
    lines = text[: text.find("\n", _SNIFFED) + 1 or None].splitlines(keepends=True)[:200]
    if text.startswith("#"):  # Comments, the last of which may be the header.
        lines = lines[next((n for n, line in enumerate(lines) if not line.startswith("#")), 1) - 1 :]
    if all(map(is_typed, filter(str.strip, lines[1:]))) and not any(mark in lines[0] for mark in "\t;|,"):
        return ""
    scores = {}
    for separator in "\t;|, ":
        with suppress(csv.Error):
            rows = [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if any(row)]
            widths = Counter(len(row) for row in rows if len(row) > 1)
            share = max(widths.values(), default=0) / max(len(rows), 1)
            is_aligned = share == 1 and len(rows) > 2 and any(map(is_typed, rows[-1]))
            if widths.total() * 3 > len(rows) and (separator != " " or is_aligned):
                scores[separator] = share
    return max(scores, key=scores.__getitem__, default="," if text.lstrip().startswith('"') else "")


def json_lines_table(excerpt: Excerpt) -> TableProfile:
    """The profile of a JSON Lines file. Raises ValueError unless most lines hold an object."""
    lines = excerpt.start.removesuffix("\n").split("\n")
    filled = list(filter(str.strip, lines))
    records = _records(filled)
    if len(records) * 2 <= len(filled):
        raise ValueError
    seen = Counter(key for record in records for key in record)
    keys = list(seen)[:MAX_COLUMNS]
    types: dict[str, Counter[type]] = {key: Counter() for key in seen}
    for record in records:
        for key, value in record.items():
            if value is not None and value == value:  # NaN is missing too.
                types[key][type(value)] += 1

    def column(key: str) -> ColumnProfile:
        kinds = types[key].keys() - {int} if float in types[key] else types[key].keys()
        kind = " or ".join(sorted(_JSON_TYPES[kind] for kind in kinds))
        return ColumnProfile(key, kind or "empty", len(records) - types[key].total())

    def rows(some: list[dict[str, Any]]) -> list[Row]:
        return [[_as_text(record.get(key)) for key in keys] for record in some]

    last = records[FIRST_ROWS:] if excerpt.whole else _records(excerpt.end.split("\n")[-10:])
    broken = len(filled) - len(records)
    return TableProfile(
        rows=count(len(records), "row") if excerpt.whole else excerpt.row_count(len(records), len(lines) + 1),
        sampled="" if excerpt.whole else f"Sampled: all else is from the first {count(len(records), 'row')}.",
        width=len(seen),
        columns=list(map(column, keys)),
        first=rows(records[:20]),
        last=rows(last[-LAST_ROWS:]),
        remarks=[Remark(f"Left out: {count(broken, 'line')} with no JSON object")] if broken else [],
        # A key that few records have may be a value.
        header=[key for key in keys if seen[key] > max(len(records) / 2, 1)],
    )


def _records(lines: list[str]) -> list[dict[str, Any]]:
    records = []
    for line in lines:
        with suppress(ValueError, RecursionError):
            if isinstance(record := json.loads(line), dict):
                records.append(record)
    return records


def _as_text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
