"""Which global names a cell defines, reads and changes, told from its source alone."""

import builtins
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ipy_agent.kernel.analysis.scope import Scope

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
