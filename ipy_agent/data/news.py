"""The note that tells the model what is new among the user's variables."""

from collections.abc import Collection

from ipy_agent.data.changes import differences
from ipy_agent.data.facts import FIGURE_PARTS, Fact
from ipy_agent.data.kinds import Kind
from ipy_agent.data.labels import Sharing
from ipy_agent.data.scalars import cut, listed
from ipy_agent.data.survey import Survey

MAX_LENGTH = 2_500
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


def news(before: Survey | None, now: Survey, sharing: Sharing) -> str:
    """What is new, changed or gone since `before`: data first, and within a kind the newest first."""
    before = before or Survey({})
    data: list[tuple[str, Fact, list[str]]] = []
    lists: dict[str, list[str]] = {title: [] for title in _BY_NAME.values()}
    for name, fact in now.items():
        phrases = differences(before[name], fact, sharing) if name in before else []
        if name in before and not phrases:
            continue
        if title := _BY_NAME.get(Kind.FIGURE if fact.state == FIGURE_PARTS else fact.kind):
            lists[title].append(f"{name} = {fact.state}" if fact.kind is Kind.MODULE and fact.state != name else name)
        else:
            data.append((name, fact, phrases))
    lists["Gone"] = [name for name in before if name not in now]
    closing = [f"{title}: {listed(names, _LIST_LENGTH)}" for title, names in lists.items() if names]

    data.reverse()
    data.sort(key=lambda entry: _RANK[entry[1].kind])
    tables = sum(bool(fact.schema) for _, fact, _ in data)
    room = MAX_LENGTH - sum(len(line) + 1 for line in closing) - _LIST_LENGTH - 80
    lines = []
    for position, (name, fact, phrases) in enumerate(data):
        line = cut(_line(name, fact, phrases, _COLUMNS_LENGTH // min(max(tables, 1), 4), sharing), 1_800)
        room -= len(line) + 1
        if room < 0:
            rest = [name for name, _, _ in data[position:]]
            lines.append(f"Left out for room (inspect_variable shows any): {listed(rest, _LIST_LENGTH)}")
            break
        lines.append(line)
    return "\n".join(lines + closing)


def columns_of(now: Survey, names: Collection[str], sharing: Sharing) -> str:
    """A reminder of the columns of the tables among `names`, the newest first."""
    tables = [(name, fact) for name, fact in now.items() if name in names and fact.schema][:-3:-1]
    return " ".join(f"The columns of {name} are {_columns(fact, _REMINDER, sharing)}." for name, fact in tables)


def _line(name: str, fact: Fact, phrases: list[str], column_room: int, sharing: Sharing) -> str:
    if fact.value is not None:
        text = f"{name}: {fact.title} = {fact.value}" if sharing.values else f"{name}: {fact.title}"
    else:
        text = f"{name}: {fact.summary()}"
    if phrases:
        text += f" ({cut(', '.join(phrases), 200)})"
    if fact.schema:
        text += f"\n  {_columns(fact, column_room, sharing)}"
    return text


def _columns(fact: Fact, room: int, sharing: Sharing) -> str:
    schema = fact.schema or ()
    shown = [f"{name} ({sharing.dtype(dtype)})" for name, dtype in schema if sharing.allows(name)]
    withheld = len(schema) - len(shown)
    parts = [
        listed(shown, room, (fact.width or len(schema)) - withheld),
        f"<{withheld:,} labels withheld>" * bool(withheld),
    ]
    return ", ".join(filter(None, parts))
