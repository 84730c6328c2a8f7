"""Saying what a step did to a variable, such as "df: + column age", in words that reveal no values."""

import functools
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ipy_agent.core.introspection import module_name, one_of_each_type
from ipy_agent.core.text import count, some
from ipy_agent.data.joins import RowOrigin
from ipy_agent.data.labels import Sharing
from ipy_agent.data.objects import Kind, own_library, type_of
from ipy_agent.data.summary import Summary, summarize
from ipy_agent.data.tables import ArrowColumn, PandasTable, PolarsColumn, array_dtype, table_of

_NOT_DATA = (Kind.MODULE, Kind.FUNCTION, Kind.CLASS, Kind.FIGURE)
_MAX_NAMED = 5
_MAX_COLUMNS = 1_000  # For a wider table, changes are not told by column.
_SLICE = 200_000  # values compared at once
# The most values that are checked for being missing: before a step, and for one variable after it.
_COUNTED_BEFORE, _COUNTED_AFTER = 5_000_000, 100_000_000
_OBJECT_COST, _COLUMN_COST = 40, 10_000  # the time for a Python object, and to open a column, in plain values

_Key = tuple[str, int]  # a column's name, and how many before it have the same
WasWritten = Callable[[object], bool]  # asks undo's snapshot whether a column's own array was written to


@dataclass(frozen=True)
class Outline:
    """A variable before a step: its summary, and references to its columns and index. Nothing is copied."""

    summary: Summary
    value: Any = None
    columns: tuple[Any, ...] | None = None
    index: Any = None
    missing: tuple[int | None, ...] = ()  # in each column, if they were counted before the step


def outline(value: object, *, holding: bool = True, counting: bool = False) -> Outline:
    """Outline a value. Without `holding`, the outline keeps no reference to it, and can tell less of a change.

    `counting` is for a table that may be written to in place, after which its missing values could not be counted.
    """
    summary = summarize(value, _MAX_COLUMNS)
    if not holding:
        return Outline(summary)
    if summary.kind in (Kind.TABLE, Kind.SERIES):
        with suppress(Exception):  # For a table that cannot be read, the summary has to do.
            table = table_of(value)
            if table.width <= _MAX_COLUMNS:
                columns = (table.column(position) for position in range(table.width))
                stored = tuple(column and column.stored() for column in columns)
                missing = tuple(map(_MissingCounter(_COUNTED_BEFORE).count, stored)) if counting else ()
                return Outline(summary, value, stored, table.index if isinstance(table, PandasTable) else None, missing)
    return Outline(summary, value)


@dataclass(frozen=True)
class Change:
    """What a step did to one variable. It holds only text and numbers, so it keeps nothing of the user's alive."""

    name: str
    old: Summary | None  # None if the variable is new
    new: Summary | None  # None if it was deleted
    what: str = ""  # a change that the two summaries do not show
    columns: tuple[str, ...] = ()  # whose values changed
    of_index: bool = False  # `what` is about the index, and so is worth saying beside other differences.
    missing: tuple[tuple[str, int], ...] = ()  # the columns that have more missing values, and how many more
    multiplied: tuple[str, int] | None = None  # the table whose rows a join has repeated, and how many it had

    def text(self, sharing: Sharing) -> str:
        """The line to show, or "" if it is of no interest, as for a function, or a new number that the code shows."""
        if all(summary.kind in _NOT_DATA for summary in (self.old, self.new) if summary):
            return ""
        if self.new is None:
            return f"{self.name}: deleted"
        if self.old is None:
            phrases = [f"new {_brief(self.new)}"] if self.new.is_shaped else []
        else:
            phrases = differences(self.old, self.new, sharing)
        if self.columns:
            phrases.append(f"values changed in {_listed('column', list(self.columns), sharing)}")
        elif self.what and (not phrases or self.of_index):
            phrases.append(self.what)
        if self.multiplied:
            phrases.append(f"the join multiplied the {count(self.multiplied[1], 'row')} of {self.multiplied[0]}")
        if self.missing:
            phrases.append(_missing_phrase(self.missing, self.new, sharing))
        return f"{self.name}: {', '.join(phrases)}" if phrases else ""


def change_of(name: str, before: Outline, value: object, in_place: bool, was_written: WasWritten) -> Change:
    """Describe the change to a variable that is known to have been rebound or changed `in_place`."""
    after = outline(value)
    change = _compare(name, before, after, in_place, was_written)
    if before.summary.type != after.summary.type:
        return change
    # With the same rows, a column that has kept its type and its values needs no counting.
    is_by_column = before.summary.length == after.summary.length and after.summary.kind is Kind.TABLE
    was, now = _keyed(before.summary), _keyed(after.summary)
    if is_by_column and not change.what:
        now = {key: dtype for key, dtype in now.items() if was.get(key) != dtype or key[0] in change.columns}
    return replace(change, missing=_new_missing(before, after, now, was_written))


def after_join(change: Change, origin: RowOrigin, left: Outline, value: object, was_written: WasWritten) -> Change:
    """Add how the result of a join differs from the table on its `left`."""
    after = outline(value)
    had, has = left.summary.length, after.summary.length
    if not (left.summary.kind is after.summary.kind is Kind.TABLE) or had is None or has is None:
        return change
    return replace(
        change,
        missing=_new_missing(left, after, _keyed(after.summary), was_written),
        multiplied=(origin.name, had) if has > had and not origin.keeps_unmatched else None,
    )


def _compare(name: str, before: Outline, after: Outline, in_place: bool, was_written: WasWritten) -> Change:
    old, new, value = before.summary, after.summary, after.value
    if old.type != new.type or (old.length != new.length and new.kind in (Kind.TABLE, Kind.SERIES)):
        return Change(name, old, new)
    try:
        if before.columns is not None and after.columns is not None:
            return _compare_tables(Change(name, old, new), before, after, was_written)
        if not in_place and _same_values(before.value, value):
            return Change(name, old, new)
    except Exception:  # A library may refuse to compare.
        return Change(name, old, new, "changed")
    if new.kind is Kind.ESTIMATOR:
        return Change(name, old, new, "parameters or fit changed" if in_place else "replaced")
    what = "value changed" if new.kind in (Kind.SCALAR, Kind.TEXT) else "values changed" if in_place else "replaced"
    return Change(name, old, new, what)


def _compare_tables(change: Change, before: Outline, after: Outline, was_written: WasWritten) -> Change:
    was, now = _keyed(before.summary), _keyed(after.summary)
    earlier = dict(zip(was, before.columns or (), strict=True))
    changed = tuple(
        key[0]
        for key, column in zip(now, after.columns or (), strict=True)
        if was.get(key) == now[key] and (was_written(earlier[key]) or not _same_values(earlier[key], column))
    )
    if before.index is not after.index and not _same_values(before.index, after.index):
        return replace(change, what="rows reordered or replaced" if changed else "index changed", of_index=True)
    if after.summary.kind is Kind.SERIES:
        return replace(change, what="values changed" if changed else "")
    return replace(change, columns=changed)


class _MissingCounter:
    """Counts the missing values of columns, until it has checked about `budget` values."""

    def __init__(self, budget: int) -> None:
        self._left = budget

    def count(self, array: Any) -> int | None:
        """The column's missing values. None if the budget is spent, or its objects could run the user's code."""
        if array is None:
            return None
        library, rows = type_of(array).library, len(array)
        if library in ("polars", "pyarrow"):  # They store the count.
            return (PolarsColumn if library == "polars" else ArrowColumn)(array).missing(slice(None))
        if library == "numpy" and array.dtype.kind in "iub":
            return 0
        is_objects = array.dtype.kind == "O" and not hasattr(array, "_pa_array") and not hasattr(array, "codes")
        if (cost := _COLUMN_COST + rows * (_OBJECT_COST if is_objects else 1)) > self._left:
            return None
        self._left -= cost
        total = 0
        for part in (array[start : start + 5 * _SLICE] for start in range(0, rows, 5 * _SLICE)):
            if array_dtype(part) == "object":
                samples = one_of_each_type(part)
                if any(type_of(one).depth or type_of(one).kind is Kind.OTHER for one in samples):
                    return None
            total += int(sys.modules["pandas"].isna(part).sum())
        return total


def _new_missing(
    before: Outline, after: Outline, wanted: Iterable[_Key], was_written: WasWritten
) -> tuple[tuple[str, int], ...]:
    """Those of the `wanted` columns that have more missing values than before, and how many more."""
    if before.columns is None or after.columns is None:
        return ()
    counter, found = _MissingCounter(_COUNTED_AFTER), []
    positions = {key: position for position, key in enumerate(_keyed(before.summary))}
    columns = dict(zip(_keyed(after.summary), after.columns, strict=True))
    dropped = [position for key, position in positions.items() if key not in columns]

    @functools.cache
    def had(position: int) -> int | None:
        if before.missing and before.missing[position] is not None:
            return before.missing[position]
        column = (before.columns or ())[position]
        return None if was_written(column) else counter.count(column)

    with suppress(Exception):  # A library may refuse to count.
        for key in wanted:
            if not (now := counter.count(columns[key])):
                continue
            if key in positions:
                earlier = had(positions[key])
            else:  # A column that has only been renamed has as many as one that is gone.
                earlier = now if any(had(position) in (now, None) for position in dropped) else 0
            if earlier is not None and now > earlier:
                found.append((key[0], now - earlier))
    return tuple(found)


def _missing_phrase(missing: tuple[tuple[str, int], ...], table: Summary, sharing: Sharing) -> str:
    if table.kind is Kind.SERIES:
        return count(missing[0][1], "new missing value")
    return "new missing values in " + some([f"{sharing.label(name)} ({more:,})" for name, more in missing], _MAX_NAMED)


def _same_values(old: Any, new: Any) -> bool:
    """Whether the two hold the same values. False if finding out would run the user's code."""
    cls, library = type(new), own_library(new)
    if old is new:
        return True
    if any(cls is plain for plain in (str, bytes, int, float, bool)):
        return type(old) is cls and bool(old == new)
    if any(cls is plain for plain in (list, tuple, dict, set)) and type(old) is cls:
        flat = [
            [*one, *one.values()] if cls is dict else sorted(one, key=id) if cls is set else one for one in (old, new)
        ]
        return len(old) == len(new) and all(map(operator.is_, *flat))
    if library != own_library(old) or library not in ("numpy", "pandas", "polars", "pyarrow"):
        return False
    if library == "numpy":
        return cls is type(old) is sys.modules["numpy"].ndarray and _same_array(old, new)
    if str(getattr(new, "dtype", "")).lower() == "object" and not hasattr(new, "levels"):
        return library == "pandas" and _same_array(old.to_numpy(), new.to_numpy())
    return hasattr(new, "equals") and getattr(new, "ndim", 1) == 1 and bool(old.equals(new))


def _same_array(old: Any, new: Any) -> bool:
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return False
    if old.__array_interface__ == new.__array_interface__:
        return True
    for start in range(0, old.size, _SLICE):
        first, second = (
            one[start : start + _SLICE] if one.ndim == 1 else one.flat[start : start + _SLICE] for one in (old, new)
        )
        if first.tobytes() != second.tobytes():
            if old.dtype.kind != "O":
                return False
            cells, others = first.tolist(), second.tolist()
            kinds = {id(cls): cls for cls in map(type, cells + others)}.values()
            if any(cls is not str and cls is not float and module_name(cls) != "datetime" for cls in kinds):
                return False
            if cells != others:
                return False
    return True


def differences(old: Summary, new: Summary, sharing: Sharing) -> list[str]:
    """Phrases for how two summaries of a variable differ in type, size, shape and columns."""
    if old.type != new.type:
        return [f"{old.title} → {_brief(new)}"]
    phrases = []
    if old.length is not None and new.length is not None and old.length != new.length:
        phrases.append(f"{old.length:,} → {count(new.length, new.unit)}")
    if old.shape is not None and new.shape is not None and old.axes(sharing) != new.axes(sharing):
        phrases.append(f"{old.shape_text(sharing)} → {new.axes(sharing)}")
    pairs = (sharing.dtype(old.dtype), sharing.dtype(new.dtype)), (old.state, new.state)
    phrases += [f"{was} → {now}" for was, now in pairs if was and now and was != now]
    return phrases + _column_differences(old, new, sharing)


def _brief(summary: Summary) -> str:
    return ", ".join(filter(None, [summary.title, summary.extent]))


def _keyed(summary: Summary) -> dict[_Key, str]:
    """The dtype of each column, by a key that tells columns of the same name apart."""
    seen: Counter[str] = Counter()
    dtypes = {}
    for name, dtype in (("", summary.dtype),) if summary.kind is Kind.SERIES else summary.schema or ():
        dtypes[name, seen[name]] = dtype
        seen[name] += 1
    return dtypes


def _is_listed_whole(summary: Summary) -> bool:
    return summary.schema is not None and summary.width in (None, len(summary.schema))


def _column_differences(old: Summary, new: Summary, sharing: Sharing) -> list[str]:
    if new.kind is Kind.SERIES:
        return []
    was, now = _keyed(old), _keyed(new)
    noun = "variable" if new.kind is Kind.XARRAY else "column"
    phrases = []
    if _is_listed_whole(old) and _is_listed_whole(new):
        for sign, these, those in (("+", now, was), ("−", was, now)):
            if names := [key[0] for key in these if key not in those]:
                phrases.append(f"{sign} {_listed(noun, names, sharing)}")
        if not phrases and list(was) != list(now):
            phrases.append(f"{noun}s reordered")
    elif old.width is not None and new.width is not None and old.width != new.width:
        phrases.append(f"{old.width:,} → {count(new.width, noun)}")
    elif any(first != second for first, second in zip(was, now, strict=False)):
        phrases.append(f"{noun}s renamed or reordered")
    retyped = [key for key in now if was.get(key, now[key]) != now[key]]
    phrases += [
        f"{noun} {sharing.label(key[0])} {sharing.dtype(was[key])} → {sharing.dtype(now[key])}"
        for key in retyped[:_MAX_NAMED]
    ]
    if len(retyped) > _MAX_NAMED:
        phrases.append(f"{len(retyped) - _MAX_NAMED:,} more retyped")
    return phrases


def _listed(noun: str, names: list[str], sharing: Sharing) -> str:
    return f"{noun}{'s' if len(names) > 1 else ''} {sharing.some(names, _MAX_NAMED)}"
