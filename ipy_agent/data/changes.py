"""What a piece of code did to a variable, in words that hold no values. Undo's snapshot says what was written to."""

import operator
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ipy_agent.core.introspection import module_name
from ipy_agent.core.text import count
from ipy_agent.data.labels import Sharing
from ipy_agent.data.objects import Kind, own_library
from ipy_agent.data.summary import FIGURE_PARTS, Fact, fact_of
from ipy_agent.data.tables import PandasTable, table_of

_NOT_DATA = (Kind.MODULE, Kind.FUNCTION, Kind.CLASS, Kind.FIGURE)
_MAX_NAMED = 5
_MAX_COLUMNS = 1_000  # of a table; past it, changes are not told by column
_SLICE = 200_000  # values compared at once

_Key = tuple[str, int]  # a column's name, and how many before it have the same
WasWritten = Callable[[object], bool]


@dataclass(frozen=True)
class Outline:
    """A variable before a step. It copies nothing: the columns are the live ones."""

    fact: Fact
    value: Any = None
    columns: tuple[Any, ...] | None = None
    index: Any = None


def outline(value: object, *, holding: bool = True) -> Outline:
    """Unless `holding`, it keeps nothing alive, and so tells less."""
    fact = fact_of(value, _MAX_COLUMNS)
    if not holding:
        return Outline(fact)
    if fact.kind in (Kind.TABLE, Kind.SERIES):
        with suppress(Exception):  # As in `fact_of`: an unreadable table is still a change.
            table = table_of(value)
            if table.width <= _MAX_COLUMNS:
                columns = (table.column(position) for position in range(table.width))
                stored = tuple(column and column.stored() for column in columns)
                return Outline(fact, value, stored, table.index if isinstance(table, PandasTable) else None)
    return Outline(fact, value)


@dataclass(frozen=True)
class Change:
    """It holds only text and numbers."""

    name: str
    old: Fact | None  # None if the variable is new
    new: Fact | None  # None if it was deleted
    what: str = ""  # for a change that the facts do not show
    columns: tuple[str, ...] = ()  # whose values changed

    def text(self, sharing: Sharing) -> str:
        """Nothing if it is of no interest. That a cell bound a new number or string is plain from its code."""
        if not any(map(_is_data, filter(None, (self.old, self.new)))):
            return ""
        if self.new is None:
            return f"{self.name}: deleted"
        if self.old is None:
            return f"{self.name}: new {_brief(self.new)}" if self.new.is_shaped else ""
        phrases = _differences(self.old, self.new, sharing)
        if self.columns:
            phrases.append(f"values changed in {_listed('column', list(self.columns), sharing)}")
        elif self.what and (not phrases or self.what.startswith(("rows", "index"))):
            phrases.append(self.what)
        return f"{self.name}: {', '.join(phrases)}" if phrases else ""


def change_of(name: str, before: Outline, value: object, in_place: bool, was_written: WasWritten) -> Change:
    """For a variable that is known to have been rebound or changed `in_place`."""
    after = outline(value)
    old, new = before.fact, after.fact
    if old.type != new.type or (old.length != new.length and new.kind in (Kind.TABLE, Kind.SERIES)):
        return Change(name, old, new)
    try:
        if before.columns is not None and after.columns is not None:
            return Change(name, old, new, *_compare_tables(before, after, was_written))
        if not in_place and _same_values(before.value, value):
            return Change(name, old, new)
    except Exception:  # A library may refuse to compare.
        return Change(name, old, new, "changed")
    if new.kind is Kind.ESTIMATOR:
        return Change(name, old, new, "parameters or fit changed" if in_place else "replaced")
    what = "value changed" if new.kind in (Kind.SCALAR, Kind.TEXT) else "values changed" if in_place else "replaced"
    return Change(name, old, new, what)


def _compare_tables(before: Outline, after: Outline, was_written: WasWritten) -> tuple[str, tuple[str, ...]]:
    was, now = _keyed(before.fact), _keyed(after.fact)
    earlier = dict(zip(was, before.columns or (), strict=True))
    changed = tuple(
        key[0]
        for key, column in zip(now, after.columns or (), strict=True)
        if was.get(key) == now[key] and (was_written(earlier[key]) or not _same_values(earlier[key], column))
    )
    if before.index is not after.index and not _same_values(before.index, after.index):
        return "rows reordered or replaced" if changed else "index changed", ()
    if after.fact.kind is Kind.SERIES:
        return "values changed" if changed else "", ()
    return "", changed


def _same_values(old: Any, new: Any) -> bool:
    """False if finding out would run the user's code."""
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


def _differences(old: Fact, new: Fact, sharing: Sharing) -> list[str]:
    if old.type != new.type:
        return [f"{old.title} → {_brief(new)}"]
    phrases = []
    if old.length is not None and new.length is not None and old.length != new.length:
        phrases.append(f"{old.length:,} → {count(new.length, new.unit)}")
    shapes, dtypes = (old.shape_text(sharing), new.shape_text(sharing)), map(sharing.dtype, (old.dtype, new.dtype))
    for was, now in (shapes, dtypes, (old.state, new.state)):
        if was and now and was != now:
            phrases.append(f"{was} → {now.removeprefix('shape ').removeprefix('dimensions ')}")
    return phrases + _column_differences(old, new, sharing)


def _is_data(fact: Fact) -> bool:
    return fact.kind not in _NOT_DATA and fact.state != FIGURE_PARTS


def _brief(fact: Fact) -> str:
    return ", ".join(filter(None, [fact.title, fact.extent]))


def _keyed(fact: Fact) -> dict[_Key, str]:
    seen: Counter[str] = Counter()
    dtypes = {}
    for name, dtype in (("", fact.dtype),) if fact.kind is Kind.SERIES else fact.schema or ():
        dtypes[name, seen[name]] = dtype
        seen[name] += 1
    return dtypes


def _is_listed_whole(fact: Fact) -> bool:
    return fact.schema is not None and fact.width in (None, len(fact.schema))


def _column_differences(old: Fact, new: Fact, sharing: Sharing) -> list[str]:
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
