"""Which later cells an edit leaves out of date, told from their source alone."""

from collections.abc import Iterable, Mapping, Sequence

from ipy_agent.kernel.analysis import names_in
from ipy_agent.notebook.base import Cell


def stale_after(cells: Sequence[Cell], cell_id: str) -> list[Cell]:
    """The later code cells that depend on what that cell defines or mutates, directly or through others."""
    changed: set[str] = set()
    functions: dict[str, frozenset[str]] = {}
    stale = []
    for cell in cells:
        if cell.cell_type != "code":
            continue
        names = names_in(cell.source)
        if cell.id == cell_id:
            changed = {*names.defines, *names.mutates}
        elif changed and changed & _through_calls(names.uses | names.optional, functions):
            stale.append(cell)
            changed |= names.defines | names.mutates
        else:
            changed -= names.defines
        for name in names.defines:
            functions.pop(name, None)
        functions |= names.functions
    return stale


def orphaned(cells: Sequence[Cell], old_source: str) -> list[str]:
    """The names that `old_source` defined, and that some cell now reads before any cell defines them."""
    old = names_in(old_source)
    lost, needed = set(old.defines - old.uses), set[str]()
    for cell in cells:
        if cell.cell_type == "code" and any(name in cell.source for name in lost):
            names = names_in(cell.source)
            needed |= lost & (names.uses - names.deferred)
            lost -= names.defines
    return sorted(needed)


def _through_calls(names: Iterable[str], functions: Mapping[str, frozenset[str]]) -> set[str]:
    """`names`, and the globals that the functions among them read when they are called."""
    reached, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += functions.get(name, ())
    return reached
