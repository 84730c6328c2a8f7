"""What is said about all the variables together: the model's note of what is new, and the suggested prompts."""

import re
from collections.abc import Collection, Mapping
from itertools import islice

from ipy_agent.data.changes import differences
from ipy_agent.data.labels import Sharing
from ipy_agent.data.objects import Kind, cut, listed, type_of, user_variables
from ipy_agent.data.summary import FITTED, Summary, summarize
from ipy_agent.kernel.shell import Shell
from ipy_agent.safety.secret_names import is_secret

Summaries = Mapping[str, Summary]  # by variable, the oldest first

MAX_DETAILED = 20_000  # variables; older ones are known by type alone
_COLUMNS_OF_A_TABLE, _COLUMNS_IN_ALL = 300, 1_500
_COLUMNS_A_TABLE_COSTS = 20  # Opening a table takes as long as listing this many columns.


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
        summaries[name] = (
            summary._replace(value=None) if summary.kind is Kind.TEXT and is_secret(name, value) else summary
        )
    summaries |= {name: Summary(type_of(value), id(value)) for name, value in newest_first}
    return dict(reversed(summaries.items()))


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
    if summary.value is not None:
        text = f"{name}: {summary.title} = {summary.value}" if sharing.values else f"{name}: {summary.title}"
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
