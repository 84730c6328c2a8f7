"""Which global names a cell defines, reads and changes, told from its source alone."""

import builtins
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ipy_agent.kernel.analysis.scope import Scope
from ipy_agent.kernel.notebook.cell import Cell

# Python and IPython provide these.
_GIVEN = frozenset({*vars(builtins), "display", "get_ipython", "exit", "quit", "In", "Out"})
_HISTORY = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|__\w+__")


@dataclass(frozen=True)
class Names:
    defines: frozenset[str] = frozenset()
    uses: frozenset[str] = frozenset()  # read before the cell binds them; built-in names are left out
    mutates: frozenset[str] = frozenset()
    deletes: frozenset[str] = frozenset()
    deferred: frozenset[str] = frozenset()  # the uses that wait until one of the cell's functions is called
    optional: frozenset[str] = frozenset()  # read, but no error if no cell defines them: `sum`, `_`, `!ls $folder`
    functions: Mapping[str, frozenset[str]] = field(default_factory=dict)  # and classes: the globals that each reads
    opaque: bool = False  # it may define more than can be seen, as `import *` and `%run` do


def names_in(source: str) -> Names:
    """Code that cannot be parsed has no names."""
    scope = Scope()
    try:
        scope.read_cell(source)
    except RecursionError:
        return Names()
    deferred = scope.later - scope.bound - scope.free
    read = scope.free | deferred
    given = set(filter(is_given, read))
    return Names(
        frozenset(scope.bound | scope.bound_later),
        frozenset(read - given),
        frozenset(scope.mutated),
        frozenset(scope.deleted),
        frozenset(deferred - given),
        frozenset(given | scope.optional),
        scope.functions,
        scope.opaque,
    )


def is_given(name: str) -> bool:
    return name in _GIVEN or bool(_HISTORY.fullmatch(name))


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
    """What `old_source` defined, and the cells now read before any of them defines it."""
    old = names_in(old_source)
    lost, needed = set(old.defines - old.uses), set[str]()
    for cell in cells:
        if cell.cell_type == "code" and any(name in cell.source for name in lost):
            names = names_in(cell.source)
            needed |= lost & (names.uses - names.deferred)
            lost -= names.defines
    return sorted(needed)


def _through_calls(names: Iterable[str], functions: Mapping[str, frozenset[str]]) -> set[str]:
    """A function from an earlier cell reads its globals when it is called."""
    reached, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += functions.get(name, ())
    return reached
