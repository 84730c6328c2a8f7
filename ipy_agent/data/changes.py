"""What a piece of code did to the data, in words that hold no values."""

from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest

from ipy_agent.core.text import count
from ipy_agent.data.fingerprints import EXACT_BYTES, EXACT_OBJECTS
from ipy_agent.data.labels import EVERYTHING, Sharing
from ipy_agent.data.objects import (
    Kind,
)
from ipy_agent.data.summary import FIGURE_PARTS, Fact, Survey

_NOT_DATA = (Kind.MODULE, Kind.FUNCTION, Kind.CLASS, Kind.FIGURE)
_MAX_NAMED = 5

_Key = tuple[str, int]  # a column's name, and how many before it have the same


@dataclass(frozen=True)
class Change:
    name: str
    text: str  # starts with the name
    is_new: bool = False


def changes(before: Survey, after: Survey, sharing: Sharing = EVERYTHING) -> list[Change]:
    """Changed values are noticed if both surveys were taken with `contents`."""
    found = []
    for name, new in after.items():
        if name not in before:
            if _is_data(new):
                found.append(Change(name, f"{name}: new {_brief(new)}", is_new=True))
        elif (_is_data(before[name]) or _is_data(new)) and (phrases := differences(before[name], new, sharing)):
            found.append(Change(name, f"{name}: {', '.join(phrases)}"))
    return found + [
        Change(name, f"{name}: deleted") for name, old in before.items() if name not in after and _is_data(old)
    ]


def differences(old: Fact, new: Fact, sharing: Sharing) -> list[str]:
    if old == new:
        return []
    if old.type != new.type:
        return [f"{old.title} → {_brief(new)}"]
    phrases = []
    if old.length is not None and new.length is not None and old.length != new.length:
        phrases.append(f"{old.length:,} → {count(new.length, new.unit)}")
    for was, now in ((old.shape, new.shape), map(sharing.dtype, (old.dtype, new.dtype)), (old.state, new.state)):
        if was and now and was != now:
            phrases.append(f"{was} → {now.removeprefix('shape ').removeprefix('dimensions ')}")
    if new.kind is Kind.TABLE and not phrases:
        phrases = _column_differences(old, new, sharing) + _changed_columns(old, new, sharing)
    else:
        phrases += _column_differences(old, new, sharing)
    return phrases or _other_difference(old, new)


def _is_data(fact: Fact) -> bool:
    return fact.kind not in _NOT_DATA and fact.state != FIGURE_PARTS


def _brief(fact: Fact) -> str:
    return ", ".join(filter(None, [fact.title, fact.extent]))


def _keyed(fact: Fact) -> dict[_Key, str]:
    seen: Counter[str] = Counter()
    dtypes = {}
    for name, dtype in fact.schema or ():
        dtypes[name, seen[name]] = dtype
        seen[name] += 1
    return dtypes


def _is_listed_whole(fact: Fact) -> bool:
    return fact.schema is not None and fact.width in (None, len(fact.schema))


def _column_differences(old: Fact, new: Fact, sharing: Sharing) -> list[str]:
    was, now = _keyed(old), _keyed(new)
    noun = "variable" if new.kind is Kind.XARRAY else "column"
    phrases = []
    if _is_listed_whole(old) and _is_listed_whole(new):
        for sign, these, those in (("+", now, was), ("−", was, now)):
            if names := [key for key in these if key not in those]:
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


def _changed_columns(old: Fact, new: Fact, sharing: Sharing) -> list[str]:
    if not (old.digests and new.digests):
        return []
    was, now = _keyed(old), _keyed(new)
    earlier = dict(zip(was, old.digests[:-1], strict=True))
    changed = [
        key
        for key, digest in zip(now, new.digests[:-1], strict=True)
        if was.get(key) == now[key] and _differ(earlier[key], digest)
    ]
    if _differ(old.digests[-1], new.digests[-1]):
        return ["rows reordered or replaced" if changed else "index changed"]
    return [f"values changed in {_listed('column', changed, sharing)}"] if changed else []


def _other_difference(old: Fact, new: Fact) -> list[str]:
    if old.value is not None and new.value is not None:
        return ["value changed"] if old.value != new.value else []
    pairs = list(zip_longest(old.digests, new.digests))
    if new.kind is not Kind.TABLE and any(_differ(*pair) for pair in pairs):
        if new.kind is Kind.SERIES and not _differ(*pairs[0]):
            return ["index changed"]
        return [
            {Kind.SCALAR: "value", Kind.TEXT: "value", Kind.ESTIMATOR: "parameters or fit"}.get(new.kind, "values")
            + " changed"
        ]
    was_compared = bool(pairs) and None not in pairs[0] and _is_small(new)
    return [] if was_compared or old.identity == new.identity else ["replaced"]


def _is_small(fact: Fact) -> bool:
    return (fact.length or 0) <= EXACT_OBJECTS and fact.size <= EXACT_BYTES


def _differ(first: int | None, second: int | None) -> bool:
    return first is not None and second is not None and first != second


def _listed(noun: str, keys: list[_Key], sharing: Sharing) -> str:
    return f"{noun}{'s' * (len(keys) > 1)} {sharing.some([name for name, _ in keys], _MAX_NAMED)}"
