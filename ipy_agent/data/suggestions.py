"""Opening prompts that fit the data at hand."""

import re

from ipy_agent.data.facts import FIGURE_PARTS, Fact
from ipy_agent.data.kinds import Kind
from ipy_agent.data.survey import Survey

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


def suggestions(now: Survey) -> list[str]:
    newest_first = [(name, fact) for name, fact in reversed(list(now.items())) if not name.startswith("_")]
    tables = [(name, fact) for name, fact in newest_first if fact.kind in (Kind.TABLE, Kind.LAZY)]
    models = [name for name, fact in newest_first if fact.kind is Kind.ESTIMATOR and fact.state == "fitted"]
    arrays = [name for name, fact in newest_first if fact.kind in _ARRAYS and fact.state != FIGURE_PARTS]
    prompts = [f"Explain what {name} has learned" for name in models[:1]]
    if tables:
        name, fact = max(tables, key=lambda table: table[1].length or 0)
        prompts = [f"Summarise {name}", _plot(name, fact), *prompts, f"Check {name} for missing values and duplicates"]
    elif arrays:
        prompts = [f"Summarise {arrays[0]}", f"Plot {arrays[0]}", *prompts, _WITHOUT_DATA[1]]
    return (prompts + _WITHOUT_DATA)[:3]


def _plot(name: str, fact: Fact) -> str:
    columns = [(column, dtype) for column, dtype in fact.schema or () if len(column) <= 30]
    number, time, group = (
        next((column for column, dtype in columns if pattern.match(dtype) and not _IDENTIFIER.search(column)), None)
        for pattern in (_NUMBER, _TIME, _GROUP)
    )
    if number and time:
        return f"Plot {number} over {time} in {name}"
    if number and group:
        return f"Compare {number} by {group} in {name}"
    return f"Plot the distribution of {number} in {name}" if number else f"Plot what stands out in {name}"
