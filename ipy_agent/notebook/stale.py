"""Which cells depend on which, told from their source alone: those that an edit leaves stale, or that a cell needs."""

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


def last_needed(cells: Sequence[Cell], anchors: Sequence[str], source: str) -> list[str]:
    """If `source` reads names that only cells below the last anchor define: the id of the last cell to change one."""
    positions = {cell.id: position for position, cell in enumerate(cells)}
    start = next((positions[anchor] + 1 for anchor in reversed(anchors) if anchor in positions), len(cells))
    missing, found = set(names_in(source).uses), list[str]()
    for position, cell in enumerate(cells if start < len(cells) else ()):
        if cell.cell_type == "code" and any(name in cell.source for name in missing):
            names = names_in(cell.source)
            if position < start:
                missing -= names.defines
            elif missing & (names.defines | names.mutates):
                found = [cell.id]
    return found


def _through_calls(names: Iterable[str], functions: Mapping[str, frozenset[str]]) -> set[str]:
    """`names`, and the globals that the functions among them read when they are called."""
    reached, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += functions.get(name, ())
    return reached
