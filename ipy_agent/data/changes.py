"""Saying what a step did to a variable, such as "df: + column age", in words that reveal no values."""

import operator
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ipy_agent.core.introspection import module_name
from ipy_agent.core.text import count
from ipy_agent.data.labels import Sharing
from ipy_agent.data.objects import Kind, own_library
from ipy_agent.data.summary import Summary, summarize
from ipy_agent.data.tables import PandasTable, table_of

_NOT_DATA = (Kind.MODULE, Kind.FUNCTION, Kind.CLASS, Kind.FIGURE)
_MAX_NAMED = 5
_MAX_COLUMNS = 1_000  # For a wider table, changes are not told by column.
_SLICE = 200_000  # values compared at once

_Key = tuple[str, int]  # a column's name, and how many before it have the same
WasWritten = Callable[[object], bool]  # asks undo's snapshot whether a column's own array was written to


@dataclass(frozen=True)
class Outline:
    """A variable before a step: its summary, and references to its columns and index. Nothing is copied."""

    summary: Summary
    value: Any = None
    columns: tuple[Any, ...] | None = None
    index: Any = None


def outline(value: object, *, holding: bool = True) -> Outline:
    """Without `holding`, the outline refers to nothing of the value's, and less can be told of a change."""
    summary = summarize(value, _MAX_COLUMNS)
    if not holding:
        return Outline(summary)
    if summary.kind in (Kind.TABLE, Kind.SERIES):
        with suppress(Exception):  # For a table that cannot be read, the summary has to do.
            table = table_of(value)
            if table.width <= _MAX_COLUMNS:
                columns = (table.column(position) for position in range(table.width))
                stored = tuple(column and column.stored() for column in columns)
                return Outline(summary, value, stored, table.index if isinstance(table, PandasTable) else None)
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

    def text(self, sharing: Sharing) -> str:
        """The line to show, or "" if it is of no interest, as for a function, or a new number that the code shows."""
        if all(summary.kind in _NOT_DATA for summary in (self.old, self.new) if summary):
            return ""
        if self.new is None:
            return f"{self.name}: deleted"
        if self.old is None:
            return f"{self.name}: new {_brief(self.new)}" if self.new.is_shaped else ""
        phrases = differences(self.old, self.new, sharing)
        if self.columns:
            phrases.append(f"values changed in {_listed('column', list(self.columns), sharing)}")
        elif self.what and (not phrases or self.of_index):
            phrases.append(self.what)
        return f"{self.name}: {', '.join(phrases)}" if phrases else ""


def change_of(name: str, before: Outline, value: object, in_place: bool, was_written: WasWritten) -> Change:
    """Describe the change to a variable that is known to have been rebound or changed `in_place`."""
    after = outline(value)
    old, new = before.summary, after.summary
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
