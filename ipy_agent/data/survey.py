"""A record of all the user's variables at one moment."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from ipy_agent.core.collector import collector_paused
from ipy_agent.data.facts import Fact, fact_of
from ipy_agent.data.fingerprints import digests
from ipy_agent.data.kinds import Kind, type_of
from ipy_agent.data.namespace import user_variables
from ipy_agent.data.scalars import is_secret
from ipy_agent.kernel.shell import Shell

MAX_DETAILED = 20_000  # variables; older ones are known by type alone
CONTENT_SECONDS = 0.25
_COLUMNS_OF_A_TABLE, _COLUMNS_IN_ALL = 300, 1_500
_COLUMNS_A_TABLE_COSTS = 20
_MORE_WITH_CONTENTS = 10


class Survey(Mapping[str, Fact]):
    """Oldest name first. It holds only text and numbers, so it keeps nothing of the user's alive."""

    def __init__(self, facts: Mapping[str, Fact]) -> None:
        self._facts = dict(facts)

    def __getitem__(self, name: str) -> Fact:
        return self._facts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)


def survey(shell: Shell, *, contents: bool = False) -> Survey:
    """With `contents`, spend up to about CONTENT_SECONDS more, so that `changes` also notices changed values."""
    variables = user_variables(shell)
    scale = _MORE_WITH_CONTENTS if contents else 1
    columns_left = _COLUMNS_IN_ALL * scale
    facts: dict[str, Fact] = {}
    newest_first = reversed(variables.items())
    for name, value in islice(newest_first, MAX_DETAILED):
        fact = fact_of(value, _COLUMNS_OF_A_TABLE * scale if columns_left > 0 else 0)
        if fact.schema is not None or fact.kind is Kind.LAZY:
            columns_left -= _COLUMNS_A_TABLE_COSTS + len(fact.schema or ())
        facts[name] = fact._replace(value=None) if fact.kind is Kind.TEXT and is_secret(name, value) else fact
    facts |= {name: Fact(type_of(value), id(value)) for name, value in newest_first}
    if contents:
        _add_digests(facts, variables)
    return Survey(dict(reversed(facts.items())))


@collector_paused()  # One collection could use up all the time.
def _add_digests(facts: dict[str, Fact], variables: Mapping[str, object]) -> None:
    deadline = time.thread_time() + CONTENT_SECONDS
    # The smallest first, so that one large table cannot use up the time of all the others.
    for name, fact in sorted(facts.items(), key=lambda item: item[1].size // 8 or item[1].length or 0):
        if time.thread_time() > deadline:
            return
        columns = 1 if fact.kind is Kind.SERIES else len(fact.schema or ())
        with suppress(Exception):  # As in `fact_of`: one unreadable table must not cost the rest.
            facts[name] = fact._replace(digests=digests(variables[name], columns, deadline))
