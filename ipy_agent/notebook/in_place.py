"""What a cell changes in place beyond its own statements, and whether doing so twice is harmless."""

import ast
import functools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from ipy_agent.core import magic_syntax
from ipy_agent.kernel.analysis import NameTracker, analyse, magic_in, parse_cell, root_of


@dataclass(frozen=True)
class Mutator:
    """A function that changes some of its arguments, or globals, in place."""

    positional: tuple[str, ...]
    parameters: frozenset[str]
    globals: frozenset[str]


@functools.lru_cache(maxsize=2048)
def mutators_in(source: str) -> Mapping[str, Mutator]:
    found, tree = {}, parse_cell(source) if "def " in source else None
    with suppress(RecursionError):
        for node in tree.body if tree else ():
            if isinstance(node, ast.FunctionDef):
                body = NameTracker().visit_all(*node.body)
                changed = frozenset(body.mutated - body.bound)  # After `df = df.copy()`, the caller's is safe.
                positional = tuple(each.arg for each in (*node.args.posonlyargs, *node.args.args))
                parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
                if changed:
                    found[node.name] = Mutator(positional, changed & parameters, changed - parameters)
    return found


def changed_by_calls(source: str, mutators: Mapping[str, Mutator]) -> frozenset[str]:
    """The globals that the cell's calls change. `mutators` is by the name in the call, such as `helpers.clean`."""
    changed: set[str | None] = set()
    if any(name in source for name in mutators):
        for call in _calls(parse_cell(source)):
            if mutator := mutators.get(ast.unparse(call.func)):
                given = [*zip(mutator.positional, call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
                changed |= {root_of(value) for name, value in given if name in mutator.parameters} | mutator.globals
    return frozenset(filter(None, changed))


def _calls(tree: ast.AST | None) -> Iterator[ast.Call]:
    """The calls that run with the cell, so none in a function's body."""
    waiting = [tree] if tree else []
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Call) and (magic := magic_in(node)) and magic[0] in magic_syntax.WRAPPERS:
            waiting += filter(None, map(parse_cell, magic[1:]))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
            yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            waiting += ast.iter_child_nodes(node)


def overwrites(source: str, earlier: str, name: str) -> bool:
    """Whether `source` leaves no trace of what `earlier` did to `name`, as when both set one column from others."""
    with suppress(RecursionError):
        ours, theirs = _parts_set(source, name), _parts_set(earlier, name)
        return bool(ours and theirs and theirs <= ours)
    return False


def _parts_set(source: str, name: str) -> set[object] | None:
    """The columns or keys that are set before they are read, or "fit". None if it is changed in another way."""
    parts, read = set[object](), set[object]()
    for statement, names in analyse(source).statements:
        match statement:
            case ast.Assign([ast.Subscript(ast.Name(owner), ast.Constant(key))], value) if owner == name:
                read |= _words(value)
                if key in read and key not in parts:
                    return None
                parts.add(key)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner), "fit"))) if owner == name:
                parts.add("fit")
            case _ if name in names.mutated | names.bound:
                return None
            case _:
                read |= _words(statement)
    return parts


def _words(tree: ast.AST) -> set[object]:
    nodes = list(ast.walk(tree))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return {*attributes, *(node.value for node in nodes if isinstance(node, ast.Constant))}
