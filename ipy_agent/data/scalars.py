"""Single values and labels as text, where that takes none of the user's code."""

import re
from collections.abc import Sequence
from typing import Any

from ipy_agent.data.kinds import Kind, library_class, own_library, type_of

_TIME_ZONE_PACKAGES = ("datetime", "zoneinfo", "pytz", "dateutil")
_SECRET_NAME = re.compile(
    r"passw|secret|credential|authoriz|(?<![a-z])(pwd|pw|pass|auth)(?![a-z])|token$|(api|access|private).?key", re.I
)
# These also name ordinary things, such as a column to join on, so the value must look like a credential too.
_DOUBTFUL_NAME = re.compile(r"key|token|dsn|conn|webhook|cookie|(?<![a-z])(pat|salt)(?![a-z])", re.I)
_CREDENTIAL = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])\S{16,}")
_LAST_WORD = re.compile(r"[\w+/=.-]+\Z")
_MAX_INT_BITS = 256
_MAX_LABEL = 80


def literal(value: Any, limit: int = 60) -> str | None:
    """None if the value is not a scalar or a string, or if only the user's code could show it."""
    found = type_of(value)
    if found.kind is Kind.TEXT:
        return _quoted(value, limit)
    if found.kind is not Kind.SCALAR or found.depth:
        return None
    if found.known_as == "str_":
        return _quoted(str(value), limit)
    if found.known_as == "int" and value.bit_length() > _MAX_INT_BITS:
        return f"<int of {value.bit_length():,} bits>"
    if found.library in ("datetime", "pandas") and not is_standard_zone(getattr(value, "tzinfo", None)):
        return None
    return cut(str(value), max(limit, 80))


def is_standard_zone(zone: object) -> bool:
    return zone is None or own_library(zone) in _TIME_ZONE_PACKAGES


def label(value: Any) -> str:
    """A column's name, quoted if it would otherwise hide something, such as a space at its start."""
    if type(value) is str and len(value) <= _MAX_LABEL and value.isprintable() and value == value.strip():
        return value
    if type(value) is tuple:
        return "(" + ", ".join(literal(part) or f"<{type_of(part).name}>" for part in value[:8]) + ")"
    return literal(value, _MAX_LABEL) or f"<{type_of(value).name}>"


def cut(text: str, limit: int) -> str:
    """Never ends inside a word: the masks that hide keys on their way out would not know half of one."""
    return text if len(text) <= limit else _LAST_WORD.sub("", text[:limit]) + "…"


def listed(items: Sequence[str], room: int, total: int | None = None) -> str:
    """As many as fit in `room` characters, and how many of the `total` are left."""
    shown = []
    for item in items:
        room -= len(item) + 2
        if room < 0:
            break
        shown.append(item)
    rest = (total or len(items)) - len(shown)
    return ", ".join(shown + [f"… {rest:,} more"] * (rest > 0))


def is_secret(name: object, value: object) -> bool:
    if type(name) is not str or type_of(value).kind not in (Kind.TEXT, Kind.SERIES):
        return False
    if _SECRET_NAME.search(name[-100:]):
        return True
    return type(value) is str and bool(_DOUBTFUL_NAME.search(name[-100:]) and _CREDENTIAL.search(value[:300]))


def _quoted(value: Any, limit: int) -> str:
    base: Any = library_class(value)
    start = base.__getitem__(value, slice(limit + 1))
    if base is str:
        return repr(cut(str.__str__(start), limit))
    return "b" + ascii(cut(start.decode("latin-1"), limit))
