"""Finding the tables that a cell makes by a join, and the table that each started from."""

import ast
from typing import NamedTuple

from ipy_agent.kernel.analysis import analyse

_JOINS = ("merge", "join")
# These methods add no rows. After any other, such as `explode`, more rows say nothing of the join.
_ADD_NO_ROWS = frozenset(
    """
    assign astype copy drop drop_duplicates drop_nulls dropna fill_null fillna filter query rename reset_index select
    set_index sort sort_index sort_values with_columns lazy collect
    """.split()
)


class RowOrigin(NamedTuple):
    """Where a table's rows came from."""

    name: str  # of the variable on the left of the first join
    as_before: bool  # whether that is the variable as it was before the cell, and not as the cell leaves it
    joined: bool = False
    keeps_unmatched: bool = False  # It is a right or outer join, which can add rows without repeating any.


def joins_in(code: str) -> dict[str, RowOrigin]:
    """The origin of each variable that the top level of the cell assigns from a join."""
    origins: dict[str, RowOrigin] = {}
    bound: set[str] = set()
    if not any(word in code for word in _JOINS):
        return origins
    for statement, scope in analyse(code).statements:
        found = {}
        match statement:
            case ast.Assign(targets=[ast.Name(id=target)]) | ast.AnnAssign(target=ast.Name(id=target)):
                if origin := _origin(statement.value, origins, bound):
                    found[target] = origin
        bound |= scope.bound
        kept = {name: origin for name, origin in origins.items() if name not in scope.bound} | found
        origins = {name: origin for name, origin in kept.items() if origin.as_before or origin.name not in scope.bound}
    return {name: origin for name, origin in origins.items() if origin.joined}


def _origin(node: ast.AST | None, origins: dict[str, RowOrigin], bound: set[str]) -> RowOrigin | None:
    match node:
        case ast.Name(id=name):
            return origins.get(name) or RowOrigin(name, as_before=name not in bound)
        case ast.Subscript(value=inner, slice=ast.List() | ast.Compare() | ast.BinOp()):
            return _origin(inner, origins, bound)
        case ast.Call(func=ast.Attribute(value=inner, attr=method)) if method in _ADD_NO_ROWS:
            return _origin(inner, origins, bound)
        case ast.Call(func=ast.Attribute(value=inner, attr=method)) if method in _JOINS:
            if isinstance(inner, ast.Name) and inner.id in ("pd", "pandas"):
                inner = [*node.args, *(option.value for option in node.keywords if option.arg == "left"), inner][0]
            if left := _origin(inner, origins, bound):
                return left._replace(joined=True, keeps_unmatched=left.keeps_unmatched or _keeps_unmatched(node))
    return None


def _keeps_unmatched(join: ast.Call) -> bool:
    """Whether it is a right or outer join, or may be one because its kind is computed."""
    named = [option.value for option in join.keywords if option.arg in ("how", "join_type", None)]
    if not all(isinstance(how, ast.Constant) for how in named):
        return True
    words = (str(how.value).partition(" ")[0] for how in [*named, *join.args] if isinstance(how, ast.Constant))
    return any(word in ("right", "outer", "full") for word in words)
