"""The types of columns whose cells are text, and how their numbers and dates are written.

What could be read in two ways, such as 1,234 or 01/02/2024, is called ambiguous unless other cells settle it.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from ipy_agent.core.text import count
from ipy_agent.data.files.profile import ColumnProfile, Remark


class StoredNumber(str):
    """A cell that a workbook holds as a number, so that its spelling is Python's and leaves no doubt."""


# What pandas reads as missing. Other markers count only among numbers or dates, where they cannot be a value.
_MISSING = frozenset(["", *"NA N/A n/a #N/A #NA <NA> NaN nan -NaN -nan NULL null None".split()])
_ALSO_MISSING = frozenset("- -- – — . .. ... ? na n.a. N.A. NaT \\N missing".split())
MARKERS = _MISSING | _ALSO_MISSING
_BOOLEANS = frozenset("true false True False TRUE FALSE".split())
_SHAPE = str.maketrans("12345678", "99999999")  # Many cells have one shape, which is then matched once.
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩]|(?:EUR|USD|GBP|CHF)"


def _number(decimal: str, groups: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|[1-9]\d?(?:[{groups}]\d\d)+[{groups}]\d{{3}}|\d+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    before, after = rf"\(?[+−-]?(?:(?:{_CURRENCY}) ?)?[+−-]?", rf"(?: ?(?:%|{_CURRENCY}))?[-)]?"
    return re.compile(rf"{before}{digits}{after}|[+-]?[iI]nf", re.ASCII)


_SPACES = " \u00a0\u202f'’"
_NUMBERS = {".": _number(".", f",{_SPACES}"), ",": _number(",", f".{_SPACES}")}
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|[+-]\d\d:?(?:\d\d)?))?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY_OR_MONTH_FIRST = re.compile(r"^(\d\d?)([./-])(\d\d?)\2(?:\d{4}|\d\d)\b", re.MULTILINE)
_DATE = re.compile(
    rf"(?:\d{{4}}([./-])\d\d?\1\d\d?|\d\d?([./-])\d\d?\2(?:\d{{4}}|\d\d)"
    rf"|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:,?[T ]{_TIME})?"
)
_YEAR_FIRST = re.compile(r"^\d{4}[./-](\d\d?)[./-](\d\d?)", re.MULTILINE)


def is_typed(cell: str) -> bool:
    """Whether the cell is a number or a date."""
    cell = cell.strip().replace("\u00a0", " ").replace("\u202f", " ")
    return len(cell) < 60 and any(pattern.fullmatch(cell) for pattern in (*_NUMBERS.values(), _DATE))


def typed_columns(names: Sequence[str], cells: Sequence[Sequence[str]]) -> tuple[list[ColumnProfile], list[Remark]]:
    """Each column's type and missing count, and remarks on how the table as a whole writes its values."""
    surveys = [_Survey(column) for column in cells]
    marks = {survey.marks[0] for survey in surveys if len(survey.marks) == 1 and survey.holds(survey.marks[0])}
    columns = [survey.column(name, marks) for name, survey in zip(names, surveys, strict=True)]
    remarks = []
    if marks:
        remarks.append(
            Remark(f'Decimal mark "{min(marks)}"' if len(marks) == 1 else "The decimal mark differs by column")
        )
    if markers := sorted({marker for survey in surveys for marker in survey.markers} - {""}):
        remarks.append(Remark(f"Counted as missing, besides empty cells: {' '.join(markers)}"))
    return columns, remarks


class _Survey:
    """The distinct cells of one column."""

    def __init__(self, cells: Sequence[str]) -> None:
        self._counts = Counter(map(str.strip, cells))
        self._kinds = set(map(type, cells))
        self.markers = self._counts.keys() & _MISSING
        self._values = self._counts.keys() - MARKERS
        self._text = "\0".join(self._values).replace("\u00a0", " ").replace("\u202f", " ")
        self._shapes = set(self._text.translate(_SHAPE).split("\0")) if self._values else set()
        self._as_text = {cell.strip() for cell in cells if type(cell) is str} & self._values
        self.marks = [mark for mark, number in _NUMBERS.items() if self._all(number)]  # the decimal marks that fit
        if not self._as_text:
            self.marks = self.marks[:1]

    def holds(self, mark: str) -> bool:
        """Whether cells that are text use this mark."""
        return bool(self._as_text) and mark in self._text

    def column(self, name: str, tables_marks: Collection[str]) -> ColumnProfile:
        kind, remark = "", None
        if self.marks:
            kind, remark = self._number(tables_marks)
        elif self._all(_DATE):
            kind, remark = self._date()
        if kind:
            self.markers |= self._counts.keys() & _ALSO_MISSING
        else:
            kind, remark = self._other()
        return ColumnProfile(name, kind, sum(self._counts[marker] for marker in self.markers), remark)

    def _all(self, pattern: re.Pattern[str]) -> bool:
        return bool(self._shapes) and all(len(shape) < 60 and pattern.fullmatch(shape) for shape in self._shapes)

    def _number(self, tables_marks: Collection[str]) -> tuple[str, Remark | None]:
        shapes, marks = "\0".join(self._shapes), self.marks
        if len(marks) == 2 and len(tables_marks) == 1:
            marks = list(tables_marks)
        if len(marks) == 2 and (used := re.search("[.,]", shapes)):
            example = min(value for value in self._values if used[0] in value)
            return "number", Remark(f'ambiguous, "{used[0]}" may mark decimals or thousands', example)
        if re.search(r"(?:^|\0)0\d", shapes) and shapes.replace("\0", "").isdigit():
            return "digits", Remark("with leading zeros")
        signs = {
            "decimal comma": marks == [","] and len(tables_marks) > 1 and "," in shapes,
            "with currency signs": re.search(_CURRENCY, shapes),
            "with %": "%" in shapes,
            "negatives in brackets": "(" in shapes,
            "minus as − or at the end": re.search(r"−|-(?:\0|$)", shapes),
            "stored as text": self._as_text and StoredNumber in self._kinds,
        }
        notes = [sign for sign, is_found in signs.items() if is_found]
        if group := re.search(rf"\d((?!{re.escape(marks[0])})[.,{_SPACES}])\d", shapes):
            notes.insert(0, f'thousands marked by "{group[1]}"')
        is_whole = not re.search(rf"[{marks[0]}]|\d[eE]|nf", shapes)
        return "integer" if is_whole else "float", Remark(", ".join(notes)) if notes else None

    def _date(self) -> tuple[str, Remark | None]:
        kind, lines = "datetime" if ":" in self._text else "date", self._text.replace("\0", "\n")
        if any(int(month) > 12 or int(day) > 31 for month, day in set(_YEAR_FIRST.findall(lines))):
            return "", None
        pairs = {(int(first), int(second)) for first, _, second in _DAY_OR_MONTH_FIRST.findall(lines)}
        if not pairs:
            return kind, None
        if any(min(pair) > 12 or max(pair) > 31 or 0 in pair for pair in pairs):
            return "", None
        day_first, month_first = (any(pair[place] > 12 for pair in pairs) for place in (0, 1))
        if (day_first and month_first) or not all(map(_DAY_OR_MONTH_FIRST.match, self._shapes)):
            return kind, Remark("in mixed formats")
        if day_first or month_first:
            return kind, Remark("day first" if day_first else "month first")
        return kind, Remark("ambiguous, day or month may be first", min(self._values))

    def _other(self) -> tuple[str, Remark | None]:
        if not self._counts.keys() - _MISSING:
            return "empty", None
        if self._counts.keys() - _MISSING <= _BOOLEANS:
            return "boolean", None
        # A few words among numbers make a reader take the whole column for text.
        filled = sum(self._counts[value] for value in self._values)
        if not any(map(is_typed, [value for value in self._counts if value in self._values][:5])):
            return "text", None
        shapes = {shape for shape in self._shapes if not is_typed(shape)}
        words = [value for value in self._values if value.translate(_SHAPE) in shapes]
        if not words:
            return "text", Remark("numbers or dates in mixed or unknown formats", min(self._values))
        if (odd := sum(self._counts[word] for word in words)) * 2 < filled:
            return "text", Remark(f"numbers or dates, but for {count(odd, 'cell')}", min(words))
        return "text", None
