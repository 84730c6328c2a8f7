"""Finding the table in the rows of a CSV file or a sheet: below any title, above any footnote, without empty rows."""

import re
from collections import Counter
from itertools import pairwise, takewhile

from ipy_agent.core.text import count
from ipy_agent.data.files.cell_types import MARKERS, is_typed, typed_columns
from ipy_agent.data.files.profile import FIRST_ROWS, LAST_ROWS, MAX_COLUMNS, Remark, Row, TableProfile

_TOP = 50  # rows among which the header is looked for
_MAX_FOOTNOTES = 10
_TOTAL = re.compile(r"\s*(grand |sub)?(totals?|totale|totaal|sum|summe|gesamt|合计|合計)\b", re.IGNORECASE)


def table_in(grid: list[Row], *, whole: bool, end: list[Row] | None = None) -> tuple[TableProfile, int]:
    """The table, and how many of its rows `grid` holds. Unless that is `whole`, `end` may be the file's last rows."""
    numbers = [number for number, row in enumerate(grid) if not _is_empty(row)]
    rows = [grid[number] for number in numbers]
    if not rows:
        return TableProfile(rows="empty" if whole else "not read in time"), 0
    remarks = []
    start = _first_row(rows[:_TOP])
    if numbers[start]:
        title = " / ".join(cell for row in rows[:start] for cell in row if cell.strip())
        remarks.append(Remark(f"The table starts below {count(numbers[start], 'row')} of titles or blanks", title))
    rows = rows[start:]
    length = max(len(rows[0]), Counter(map(len, rows)).most_common(1)[0][0])
    width = next(n for n in range(length, 0, -1) if any(n <= len(row) <= length and row[n - 1].strip() for row in rows))
    ending = rows[1:] if whole else [row for row in end or [] if not _is_empty(row)]
    footnotes = _footnotes(ending, grid if whole else end or [], width)
    if footnotes:
        remarks.append(Remark(f"Left out: {count(footnotes, 'row')} of notes below it", ending[-footnotes][0]))
        ending = ending[:-footnotes]
        rows = rows[:-footnotes] if whole else rows
    if blanks := numbers[start + len(rows) - 1] - numbers[start] + 1 - len(rows):
        remarks.append(Remark(f"Left out: {count(blanks, 'empty row')} within it"))
    if margin := next(n for n in range(width) if any(len(row) > n and row[n].strip() for row in rows)):
        remarks.append(Remark(f"Left out: {count(margin, 'empty column')} before it"))
    if len(rows) > 1 and len(rows[0]) == width - 1 and all(len(row) == width for row in rows[1:_TOP]):
        remarks.append(Remark("The first row is one field short: a first column of row labels is assumed"))
        rows[0] = ["", *rows[0]]
    if ragged := [row for row in rows[1:] if len(row) < width or (len(row) > width and not _is_empty(row[width:]))]:
        remarks.append(Remark(f"{count(len(ragged), 'row')} with too few or too many fields, which may shift values"))
    stop = min(width, margin + MAX_COLUMNS)
    names, *body = ((row + [""] * (stop - len(row)))[margin:stop] for row in rows)
    has_header, doubt = _has_header(names, body[:_TOP])
    if doubt:
        remarks.append(Remark(doubt))
    if not has_header:
        names, body = [str(position) for position in range(len(names))], [names, *body]
    elif repeats := body.count(names):
        remarks.append(Remark(f"Left out: {count(repeats, 'repeat')} of the header"))
        body = [row for row in body if row != names]
    if has_header and _is_second_header(body[:_TOP]):
        units = " / ".join(filter(None, body.pop(0)))
        remarks.append(Remark("Ambiguous: the row below the header looks like units or names, and is left out", units))
    last = body[FIRST_ROWS:] if whole else [row[margin:stop] for row in ending]
    if len(body) > 1 and _TOTAL.match(next(filter(None, (last or body)[-1]), "")) and (whole or last):
        remarks.append(Remark("The last row may be a total, and is counted"))
    columns, spelling = typed_columns(names, list(zip(*body, strict=True)) or [()] * len(names))
    table = TableProfile(
        rows=count(len(body), "row") if whole else f"more than {count(len(body), 'row')}",
        sampled="" if whole else f"Sampled: all else is from the first {count(len(body), 'row')}.",
        width=width - margin,
        columns=columns,
        first=body[:20],
        last=last[-LAST_ROWS:],
        remarks=remarks + spelling,
        header=names if has_header and not doubt else [],
        is_grid=True,
        is_regular=not ragged,
    )
    return table, len(body)


def _is_empty(row: Row) -> bool:
    return not "".join(row).strip()


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _extent(row: Row) -> int:
    return next((n for n in range(len(row), 0, -1) if row[n - 1].strip()), 0)


def _first_row(rows: list[Row]) -> int:
    """Where the table starts. A title is much emptier than the table, or narrower than a header below it."""
    comments = len(list(takewhile(lambda row: row[0].startswith("#"), rows)))
    if comments and [any(map(is_typed, row)) for row in rows[comments : comments + 2]] == [False, True]:
        return comments
    usual = Counter(map(len, rows[::-1])).most_common(1)[0][0]
    fullest = max(_filled(row) for row in rows if len(row) == usual)
    for position, (row, below) in enumerate(pairwise(rows)):
        if any(map(is_typed, row[:MAX_COLUMNS])) or _filled(row) * 2 <= fullest:
            continue
        is_widest = all(_extent(above) < _extent(row) or _filled(above) * 2 <= fullest for above in rows[:position])
        if is_widest and _extent(row) >= _extent(below) and any(map(is_typed, below[:MAX_COLUMNS])):
            return position
    for position, row in enumerate(rows):
        lacks_only_an_index_name = not row[0].strip() and _filled(row) == fullest - 1
        is_comment = row[0].startswith("#") and len(row) != usual
        if (_filled(row) * 2 > fullest or lacks_only_an_index_name) and not is_comment:
            return position
    return 0


def _footnotes(rows: list[Row], grid: list[Row], width: int) -> int:
    """How many of the last `rows` are notes: a lone text that is set apart by an empty row, or has no other fields."""
    found, position = 0, len(grid)
    for lone, row in enumerate(reversed(rows[1:][-_MAX_FOOTNOTES:]), 1):
        if width < 2 or _extent(row) > 1 or is_typed(row[0]):
            break
        position = next(n for n in range(position - 1, -1, -1) if grid[n] is row)
        if len(row) == 1 or _is_empty(grid[position - 1]):
            found = lone
    return found


def _is_word_over_numbers(top: str, cells: list[str]) -> bool:
    values = [cell for cell in cells if cell.strip() not in MARKERS]
    return top.strip() not in MARKERS and not is_typed(top) and sum(map(is_typed, values)) * 2 > len(values)


def _is_second_header(body: list[Row]) -> bool:
    """Whether the first row has no number or date, and has words above several columns of them, or just one such."""
    if len(body) < 3 or any(map(is_typed, body[0])):
        return False
    units = sum(_is_word_over_numbers(top, cells) for top, *cells in zip(*body, strict=True))
    return units > 1 or units == sum(cell.strip() not in MARKERS for cell in body[0]) == 1


def _has_header(first: Row, body: list[Row]) -> tuple[bool, str]:
    """Whether the first row holds names, and any doubt about that."""
    typed = [cell for cell in first if is_typed(cell)]
    if any(_is_word_over_numbers(name, cells) for name, *cells in zip(first, *body, strict=True)):
        return True, "The first row is taken as the header, but holds numbers or dates" if typed else ""
    if not typed:
        return True, "The first row is taken as the header, but looks like the others"
    steps = {int(b) - int(a) for a, b in pairwise(typed)} if all(map(str.isdecimal, typed)) else set()
    is_years = all(re.fullmatch(r"(18|19|20)\d\d", cell) for cell in typed) and min(steps, default=0) > 0
    if is_years or (steps == {1} and typed[0] == "0"):
        return True, "Ambiguous: the first row is taken as the header, but may be data"
    return False, "The first row looks like data, so it is counted and the columns are numbered"
