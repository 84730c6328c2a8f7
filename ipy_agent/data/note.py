"""What is said about all the variables together: the model's note of what is new, and the suggested prompts."""

import functools
import importlib.metadata
import platform
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice
from types import FunctionType
from typing import Any

from ipy_agent.core.fileio import is_installed
from ipy_agent.core.introspection import instance_dict, package
from ipy_agent.data.changes import differences
from ipy_agent.data.describe_python import BRACKETS
from ipy_agent.data.labels import Sharing
from ipy_agent.data.objects import Kind, cut, first_items, listed, scalar_text, type_of, user_variables
from ipy_agent.data.summary import FITTED, Summary, summarize
from ipy_agent.kernel.shell import Shell
from ipy_agent.safety.secret_names import is_secret, is_secret_name

Summaries = Mapping[str, Summary]  # by variable, the oldest first

MAX_DETAILED = 20_000  # variables; older ones are known by type alone
_COLUMNS_OF_A_TABLE, _COLUMNS_IN_ALL = 300, 1_500
_COLUMNS_A_TABLE_COSTS = 20  # Opening a table takes as long as listing this many columns.
_CONTAINERS = (Kind.SEQUENCE, Kind.SET, Kind.MAPPING, Kind.ARRAY)
_MAX_SHORT = 500  # the newest variables, among which a short container is written out
_SHORT_ITEMS, _SHORT_LENGTH = 12, 120


def summarize_variables(shell: Shell) -> Summaries:
    """Summarize every variable. Columns are listed for the newest tables only, and a secret's value never."""
    variables = user_variables(shell)
    columns_left = _COLUMNS_IN_ALL
    summaries: dict[str, Summary] = {}
    newest_first = reversed(variables.items())
    for name, value in islice(newest_first, MAX_DETAILED):
        summary = summarize(value, _COLUMNS_OF_A_TABLE if columns_left > 0 else 0)
        if summary.schema is not None or summary.kind is Kind.LAZY:
            columns_left -= _COLUMNS_A_TABLE_COSTS + len(summary.schema or ())
        if summary.kind is Kind.TEXT and is_secret(name, value):
            summary = summary._replace(value=None)
        elif summary.kind in _CONTAINERS and len(summaries) < _MAX_SHORT and not is_secret_name(name):
            with suppress(Exception):  # An item may be half built.
                summary = summary._replace(value=_short_text(value))
        summaries[name] = summary
    summaries |= {name: Summary(type_of(value), id(value)) for name, value in newest_first}
    return dict(reversed(summaries.items()))


def _short_text(value: Any, depth: int = 0) -> str | None:
    """All of a short value. None if a part would be cut or left out, or if a text in it names a secret."""
    found = type_of(value)
    if found.kind not in _CONTAINERS:
        text = None if is_secret_name(value) else scalar_text(value, _SHORT_LENGTH)
        return None if text is None or "…" in text else text
    if found.depth or depth > 1:  # A subclass, such as a named tuple, may have a field that names a secret.
        return None
    if found.kind is Kind.ARRAY:
        is_short = value.ndim == 1 and value.size <= _SHORT_ITEMS and value.dtype.kind in "biuf"
        return _short_text(value.tolist(), depth) if is_short else None
    if not 0 < len(value) <= _SHORT_ITEMS:
        return None
    items = first_items(value, _SHORT_ITEMS)
    entries = [[_short_text(part, depth + 1) for part in (item if type(value) is dict else [item])] for item in items]
    if any(None in entry for entry in entries):
        return None
    brackets = BRACKETS[found.known_as]
    text = brackets[0] + ", ".join(": ".join(map(str, entry)) for entry in entries) + brackets[1]
    return text if len(text) <= _SHORT_LENGTH else None


_MAX_LIBRARIES = 15
_VERSION = re.compile(r"\d+(\.\d+)+[\w.+-]{0,20}")


def versions(shell: Shell) -> dict[str, str]:
    """The versions of Python and of the installed libraries that the variables come from. Nothing is imported."""
    found = {"Python": platform.python_version()}
    for name in dict.fromkeys(map(_package_of, user_variables(shell).values())):
        stored = instance_dict(sys.modules.get(name))
        is_library = type(file := stored.get("__file__")) is str and is_installed(file)
        if not is_library or name in ("ipy_agent", "IPython") or len(found) > _MAX_LIBRARIES:
            continue
        # Some libraries work out `__version__` only when asked.
        version = stored.get("__version__") or _installed_version(name)
        if issubclass(type(version), str) and (match := _VERSION.match(version)):
            found[name] = match[0]
    return found


def _package_of(value: Any) -> str:
    kind = type_of(value).kind
    if kind is Kind.MODULE or type(value) is FunctionType:
        name = instance_dict(value).get("__name__") if kind is Kind.MODULE else value.__module__
        return name.partition(".")[0] if type(name) is str else ""
    return package(value if kind is Kind.CLASS else type(value))


@functools.cache
def _installed_version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return ""


# The note that tells the model what is new

_NOTE_LENGTH = 2_500
_LIST_LENGTH = 220
_COLUMNS_LENGTH = 1_200  # shared among the tables
_REMINDER = 500
_BY_NAME = {Kind.MODULE: "Modules", Kind.FUNCTION: "Functions", Kind.CLASS: "Classes", Kind.FIGURE: "Figures"}
_RANKS = (
    (Kind.TABLE, Kind.LAZY, Kind.XARRAY, Kind.DATABASE),
    (Kind.SERIES, Kind.ARRAY, Kind.TENSOR, Kind.SPARSE, Kind.ESTIMATOR, Kind.NETWORK),
    (Kind.SEQUENCE, Kind.SET, Kind.MAPPING),
    (Kind.SCALAR, Kind.TEXT, Kind.OTHER),
)
_RANK = {kind: rank for rank, kinds in enumerate(_RANKS) for kind in kinds}


def variables_note(before: Summaries | None, now: Summaries, sharing: Sharing) -> str:
    """The lines for what is new, changed or gone since `before`: data first, and within a kind the newest first."""
    before = before or {}
    data: list[tuple[str, Summary, list[str]]] = []
    lists: dict[str, list[str]] = {title: [] for title in _BY_NAME.values()}
    for name, summary in now.items():
        phrases = _changes(before[name], summary, sharing) if name in before else []
        if name in before and not phrases:
            continue
        if title := _BY_NAME.get(summary.kind):
            lists[title].append(
                f"{name} = {summary.state}" if summary.kind is Kind.MODULE and summary.state != name else name
            )
        else:
            data.append((name, summary, phrases))
    lists["Gone"] = [name for name in before if name not in now]
    closing = [f"{title}: {listed(names, _LIST_LENGTH)}" for title, names in lists.items() if names]

    data.reverse()
    data.sort(key=lambda entry: _RANK[entry[1].kind])
    tables = sum(bool(summary.schema) for _, summary, _ in data)
    room = _NOTE_LENGTH - sum(len(line) + 1 for line in closing) - _LIST_LENGTH - 80
    lines = []
    for position, (name, summary, phrases) in enumerate(data):
        line = cut(_line(name, summary, phrases, _COLUMNS_LENGTH // min(max(tables, 1), 4), sharing), 1_800)
        room -= len(line) + 1
        if room < 0:
            rest = [name for name, _, _ in data[position:]]
            lines.append(f"Left out for room (inspect_variable shows any): {listed(rest, _LIST_LENGTH)}")
            break
        lines.append(line)
    return "\n".join(lines + closing)


def columns_of(now: Summaries, names: Collection[str], sharing: Sharing) -> str:
    """Sentences that list the columns of the two newest tables among `names`, for a model that has used a wrong one."""
    tables = [(name, summary) for name, summary in now.items() if name in names and summary.schema][:-3:-1]
    return " ".join(
        f"The columns of {name} are {sharing.columns(summary.schema or (), summary.width, _REMINDER)}."
        for name, summary in tables
    )


def _changes(old: Summary, new: Summary, sharing: Sharing) -> list[str]:
    """How a variable differs, as far as two summaries show. Comparing contents would take too long for the note."""
    if old == new:
        return []
    if phrases := differences(old, new, sharing):
        return phrases
    if old.value is not None and new.value is not None:
        return ["value changed"] if old.value != new.value else []
    return [] if old.identity == new.identity else ["replaced"]


def _line(name: str, summary: Summary, phrases: list[str], column_room: int, sharing: Sharing) -> str:
    if summary.value is not None and sharing.values:
        text = f"{name}: {summary.text(sharing) if summary.is_shaped else summary.title} = {summary.value}"
    elif summary.value is not None and summary.kind not in _CONTAINERS:
        text = f"{name}: {summary.title}"
    else:
        text = f"{name}: {summary.text(sharing)}"
    if phrases:
        text += f" ({cut(', '.join(phrases), 200)})"
    if summary.schema:
        text += f"\n  {sharing.columns(summary.schema, summary.width, column_room)}"
    return text


# Opening prompts that fit the data

_WITHOUT_DATA = [
    "Find the data files in this folder and load one",
    "Explain what this notebook does",
    "Make a small example dataset and plot it",
]
_NUMBER = re.compile(r"u?int\d|float|double|decimal|\w*(int|integer)$", re.I)
_TIME = re.compile(r"date|timestamp", re.I)
_GROUP = re.compile(r"categor|enum|dictionary|bool|str|large_string|object|varchar", re.I)
_IDENTIFIER = re.compile(r"(?i:(^|[_ ])(id|key|index|name|year)$|^unnamed)|[a-z]I[dD]$|^\d+$")
_ARRAYS = (Kind.SERIES, Kind.ARRAY, Kind.TENSOR, Kind.SPARSE, Kind.XARRAY)


def suggestions(now: Summaries) -> list[str]:
    newest_first = [(name, summary) for name, summary in reversed(list(now.items())) if not name.startswith("_")]
    tables = [(name, summary) for name, summary in newest_first if summary.kind in (Kind.TABLE, Kind.LAZY)]
    models = [name for name, summary in newest_first if summary.kind is Kind.ESTIMATOR and summary.state == FITTED]
    arrays = [name for name, summary in newest_first if summary.kind in _ARRAYS]
    prompts = [f"Explain what {name} has learned" for name in models[:1]]
    if tables:
        name, summary = max(tables, key=lambda table: table[1].length or 0)
        prompts = [
            f"Summarise {name}",
            _plot(name, summary),
            *prompts,
            f"Check {name} for missing values and duplicates",
        ]
    elif arrays:
        prompts = [f"Summarise {arrays[0]}", f"Plot {arrays[0]}", *prompts, _WITHOUT_DATA[1]]
    return (prompts + _WITHOUT_DATA)[:3]


def _plot(name: str, summary: Summary) -> str:
    columns = [(column, dtype) for column, dtype in summary.schema or () if len(column) <= 30]
    number, time, group = (
        next((column for column, dtype in columns if pattern.match(dtype) and not _IDENTIFIER.search(column)), None)
        for pattern in (_NUMBER, _TIME, _GROUP)
    )
    if number and time:
        return f"Plot {number} over {time} in {name}"
    if number and group:
        return f"Compare {number} by {group} in {name}"
    return f"Plot the distribution of {number} in {name}" if number else f"Plot what stands out in {name}"
