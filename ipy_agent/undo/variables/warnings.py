"""The warning before code that will do something to a variable that undo cannot take back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ipy_agent.core.text import size
from ipy_agent.kernel.effects import Effects, Use
from ipy_agent.undo.variables import savers
from ipy_agent.undo.variables.graph import QUICK, THOROUGH, Walker, saver_of
from ipy_agent.undo.variables.library_savers import FrameSaver
from ipy_agent.undo.variables.snapshot import ALWAYS_FITS, TOO_MANY, is_resized


def beyond_undo(effects: Effects, namespace: dict[str, Any], created: set[str], room: Callable[[], int]) -> str:
    """The warning, or "". Variables that the turn `created` need none, since undo just deletes them."""
    quick, taken = Walker(namespace, QUICK), dict[int, int]()
    problems: dict[str, str] = {}
    for use in effects.uses:
        if not use.at_once or use.name not in namespace or use.name in problems:
            continue
        name, obj = use.name, namespace[use.name]
        saver = saver_of(type(obj))
        if name in created and not isinstance(saver, savers.ConnectionSaver):
            continue
        if saver and saver.opaque_name:
            if action := _action_on_opaque(use, saver):
                problems[name] = f"{action} `{name}`, which is {saver.opaque_name}"
        elif is_resized(effects, name, obj):
            problems[name] = f"resizes `{name}` in place"
        elif isinstance(saver, FrameSaver) and name in effects.shallow - effects.binds:
            continue  # Only the list of its columns is saved.
        elif use.how in ("binds", "writes") and id(obj) not in taken:
            graph = quick.walk([obj])
            taken[id(obj)] = 0 if name in effects.shallow - effects.binds else graph.size
            if taken[id(obj)] > ALWAYS_FITS and sum(taken.values()) > room():
                verb = "replaces or deletes" if use.how == "binds" else "changes"
                problems[name] = f"{verb} `{name}` ({size(taken.pop(id(obj)))}), and undo has room for {size(room())}"
            elif use.how == "writes" and (graph.objects > THOROUGH.objects / 2 or graph.items > THOROUGH.items / 2):
                walker = Walker(namespace, THOROUGH)
                if walker.state(obj).stride != 1 or (name in effects.deep and not walker.walk([obj]).complete):
                    problems[name] = f"changes `{name}`, which {TOO_MANY}"
    return f"This cannot be undone: it {'; it '.join(problems.values())}." if problems else ""


def _action_on_opaque(use: Use, saver: savers.Saver) -> str:
    if use.how == "sends" and isinstance(saver, savers.ConnectionSaver | savers.FileSaver):
        return "writes through"
    return "uses up" if use.how == "advances" and isinstance(saver, savers.IteratorSaver | savers.FileSaver) else ""
