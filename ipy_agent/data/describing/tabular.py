"""Tables and series: each column's type, gaps and range, and a few rows."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ipy_agent.data.columns import Column, PandasColumn, array_dtype
from ipy_agent.data.containers import windows
from ipy_agent.data.describing.preview import fitting, named, preview, type_counts
from ipy_agent.data.kinds import Kind, type_of
from ipy_agent.data.scalars import is_secret, label, listed
from ipy_agent.data.tables import PandasTable, Table, table_of

_DETAILED_COLUMNS, _NAMED_COLUMNS, _COUNTED_COLUMNS = 40, 300, 20_000
_SCANNED_CELLS = 50_000_000  # in all, by the library's own code
_READ_CELLS = 400_000  # in all, as Python objects
_READ_ROWS = 100_000
_SHOWN_COLUMNS = 14


def details(value: object, values: bool) -> Iterator[str]:
    table = table_of(value)
    is_series = type_of(value).kind is Kind.SERIES
    index = table.index if isinstance(table, PandasTable) and type_of(value).known_as != "Index" else None
    if index is not None:
        yield _index(index)
    schema = table.schema(_COUNTED_COLUMNS)
    share = max(min(table.width, _DETAILED_COLUMNS), 1)
    scanned = windows(table.rows, _SCANNED_CELLS // share)
    read = windows(table.rows, min(_READ_CELLS // share, _READ_ROWS))
    room, position = 3_000 if values else 4_000, 0
    for name, dtype in schema[:_DETAILED_COLUMNS]:
        column = table.column(position)
        remarks = _profile(column, scanned, read, values and not is_secret(name, "")) if column and table.rows else []
        line = "; ".join(remarks if is_series else [f"  {name}: {dtype}", *remarks])
        if (room := room - len(line)) < 0:
            break
        position += 1
        if line:
            yield line
    if rest := schema[position:]:
        names = [f"{name} ({dtype})" for name, dtype in rest[:_NAMED_COLUMNS]]
        yield f"Further columns: {listed(names, 1_000, table.width - position)}"
        counts = [f"{dtype} ({number:,})" for dtype, number in Counter(dtype for _, dtype in schema).most_common()]
        yield f"Types of {len(schema):,} columns: {listed(counts, 200)}"
    if len(read) > 1:
        yield "Figures marked ~ come from a sample spread over the rows."
    if values and table.rows and table.width:
        yield from _rows(table, index)


def _index(index: Any) -> str:
    names = ", ".join(label(name) for name in index.names if name is not None)
    levels = index.levels if index.nlevels > 1 else [index]
    return f"Index: {type_of(index).name} of {', '.join(map(array_dtype, levels))}" + (
        f", named {names}" if names else ""
    )


def _profile(column: Column, scanned: list[slice], read: list[slice], values: bool) -> list[str]:
    """No count of distinct values without `values`: that there is only one can tell much."""
    counts = [column.missing(rows) for rows in scanned]
    ends = [column.extremes(rows) for rows in scanned] if values else [None]
    cells: list[Any] = []
    if counts[0] is None or (values and ends[0] is None):
        cells = [cell for rows in read for cell in column.cells(rows)]
    present = [cell for cell in cells if not _is_missing(cell)]
    remarks = []
    if counts[0] is None:
        remarks += [f"holds {type_counts(present)}"] * bool(present) + _missing(len(cells) - len(present), read)
    else:
        remarks += _missing(sum(filter(None, counts)), scanned)
    if found := [end for pair in ends for end in pair or ()]:
        remarks.append(f"{_mark(scanned)}{_cell(min(found))} to {_cell(max(found))}")
    elif values and present:
        remarks += _frequent(present, _mark(read))
    return remarks


def _mark(rows: list[slice]) -> str:
    return "~" * (len(rows) > 1)


def _is_missing(cell: Any) -> bool:
    found = type_of(cell)
    if found.kind is not Kind.SCALAR or found.depth:
        return False
    return cell is None or found.name in ("NAType", "NaTType") or (found.name.startswith("float") and cell != cell)


def _missing(number: int, rows: list[slice]) -> list[str]:
    if not number:
        return []
    share = 100 * number / sum(part.stop - part.start for part in rows)
    return [f"~{share:.3g}% missing" if len(rows) > 1 else f"{number:,} missing ({share:.3g}%)"]


def _frequent(cells: list[Any], mark: str) -> list[str]:
    counts = Counter(cell for cell in cells if _is_countable(cell))
    if not counts:
        return []
    top = counts.most_common(4)
    distinct = f"{len(counts):,} distinct" + f" in {len(cells):,} sampled" * bool(mark)
    if top[0][1] == 1:
        return [distinct]
    shares = (f"{_cell(cell)} {f'~{number / len(cells):.0%}' if mark else f'×{number:,}'}" for cell, number in top)
    return [f"{distinct}: {', '.join(shares)}"]


def _is_countable(cell: Any) -> bool:
    if type(cell) is str:
        return len(cell) < 10_000
    return type_of(cell).kind is Kind.SCALAR and not preview(cell, True).startswith("<")


def _cell(value: Any, name: str = "") -> str:
    found = type_of(value)
    if found.kind is Kind.SCALAR and not found.depth and found.name.startswith("float"):
        return f"{value:.7g}"
    text = named(name, value, True, 30)
    return text.removesuffix(" 00:00:00") if found.kind is Kind.SCALAR else text


def _rows(table: Table, index: Any) -> Iterator[str]:
    names = [name or "value" for name, _ in table.schema(_SHOWN_COLUMNS)]
    columns = [table.column(position) for position in range(len(names))]
    shown = f", first {len(names)} columns" if len(names) < table.width else ""
    if index is not None:
        names, columns = ["(index)", *names], [PandasColumn(index), *columns]
    most = 20 if table.width <= 2 else 6
    positions = range(table.rows) if table.rows <= most else [*range(most - 2), table.rows - 2, table.rows - 1]
    yield f"{'All rows' if table.rows <= most else f'First {most - 2} and last 2 rows'}{shown}:"
    yield "  " + " | ".join(names)
    lines = (
        "  "
        + " | ".join(
            _cell(column.cells(slice(row, row + 1))[0], name) if column else "?"
            for name, column in zip(names, columns, strict=True)
        )
        for row in positions
    )
    yield from fitting(lines, len(positions), 1_200)
