"""Telling, before code runs, that undo will not be able to take it back."""

from __future__ import annotations

from collections.abc import Callable

from ipy_agent.core.text import size
from ipy_agent.undo.variables import opaque, tables
from ipy_agent.undo.variables.budget import Scope
from ipy_agent.undo.variables.graph import THOROUGH, walk
from ipy_agent.undo.variables.hints import MUTATORS
from ipy_agent.undo.variables.reader import Reader
from ipy_agent.undo.variables.snapshot import TOO_MANY, is_resized
from ipy_agent.undo.variables.state import Part
from ipy_agent.undo.variables.uses import Use, uses_in

_ADVANCING = {"send", "throw", "close", "__next__", "get_chunk", "read", "readline", "readlines"}
_WRITING = {"write", "writelines", "truncate", "commit", "executemany", "sendall"}
# A frame's `add` or `sort` gives a new frame.
_PANDAS_MUTATORS = {"insert", "pop", "update"}
_POLARS_MUTATORS = {"append", "extend", "insert_column", "replace_column", "drop_in_place", "scatter"}


def beyond_undo(scope: Scope, code: str, created: Callable[[str], bool]) -> str:
    """Undo just deletes a variable that the turn `created`, whatever has been done to it."""
    reader, own = Reader(scope.namespace), set(scope.names()) & scope.namespace.keys()
    room = scope.budget.allowance(scope.budget.held())
    effort, counted = THOROUGH, dict[int, int]()
    problems: dict[str, str] = {}
    complete: dict[str, bool] = {}
    for use in uses_in(code):
        if use.name not in own or use.name in problems:
            continue
        name, obj = use.name, scope.namespace[use.name]
        layout = reader.layout(obj)
        part = layout.part if layout else Part()
        if created(name) and part is not opaque.CONNECTION:
            continue
        if part.noun:
            if action := _action_on_opaque(use, part):
                problems[name] = f"{action} `{name}`, which is {part.noun}"
        elif is_resized(use, obj):
            problems[name] = f"resizes `{name}` in place"
        elif use.how == "rebinds" or _changes(use, part):
            if name not in complete:
                graph = walk(reader, [obj], effort)
                if sum((counted | graph.sizes).values()) > room:
                    verb = "replaces or deletes" if use.how == "rebinds" else "changes"
                    held = size(sum(graph.sizes.values()))
                    problems[name] = f"{verb} `{name}` ({held}), and undo has room for {size(max(room, 0))}"
                    continue
                effort, counted, complete[name] = effort.less(graph), counted | graph.sizes, graph.complete
            if use.how != "rebinds" and not complete[name]:
                problems[name] = f"changes `{name}`, which {TOO_MANY}"
    return f"This cannot be undone: it {'; it '.join(problems.values())}." if problems else ""


def _action_on_opaque(use: Use, part: Part) -> str:
    if part in (opaque.CONNECTION, opaque.FILE) and (use.how == "sends" or use.method in _WRITING):
        return "writes through"
    if part.noun in (opaque.ITERATOR.noun, opaque.FILE.noun) and (use.how == "iterates" or use.method in _ADVANCING):
        return "uses up"
    return ""


def _changes(use: Use, part: Part) -> bool:
    if use.how != "calls":
        return use.how == "writes"
    if isinstance(part, tables.Frame):
        return use.direct and use.method in _PANDAS_MUTATORS
    if isinstance(part, tables.Polars):
        return use.direct and use.method in _POLARS_MUTATORS
    # Inside a container, `add` may well be a frame's.
    return bool(MUTATORS.fullmatch(use.method)) and (use.direct or use.method not in ("add", "sort", "partition"))
