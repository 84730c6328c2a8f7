"""What a cell plainly does to variables that exist before it runs. It errs towards too little."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ipy_agent.undo.variables.hints import MUTATING_FUNCTIONS, SQL_WRITE, parse

_CONSUMERS = {"next", "list", "tuple", "set", "dict", "sorted", "sum", "min", "max", "any", "all", "deque", "Counter"}
_LAZY_CONSUMERS = {"enumerate", "zip", "map", "filter", "islice"}
_SENDERS = {"to_sql", "write_database"}


@dataclass(frozen=True)
class Use:
    name: str
    how: Literal["rebinds", "writes", "calls", "iterates", "sends"]
    method: str = ""  # for "calls"
    direct: bool = True  # on the variable itself, rather than on something inside it


def uses_in(code: str) -> list[Use]:
    found: list[Use] = []
    rebound: set[str] = set()
    tree = parse(code)
    for statement in tree.body if tree else ():
        uses = [use for node in _executed(statement) for use in _uses(node) if use.name not in rebound]
        own = {use.name for use in uses if use.how == "rebinds"}
        # A loop or a `with` binds its names before its body uses them.
        found += [use for use in uses if use.how == "rebinds" or use.name not in own or not hasattr(statement, "body")]
        rebound |= own
    return found


def _executed(statement: ast.AST) -> Iterator[ast.AST]:
    pending = [statement]
    while pending:
        node = pending.pop()
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef):
            yield node
            own_names = node.target if isinstance(node, ast.comprehension) else None
            pending += [child for child in ast.iter_child_nodes(node) if child is not own_names]


def _uses(node: ast.AST) -> Iterator[Use]:
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
            yield Use(name, "rebinds")
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            yield from _on(node.value, "writes")
        case ast.AugAssign(target=ast.Name() as target):
            yield from _on(target, "writes")
        case ast.For(iter=source) | ast.comprehension(iter=source) | ast.Starred(value=source):
            yield from _iterated(source)
        case ast.Call():
            yield from _call(node)


def _call(call: ast.Call) -> Iterator[Use]:
    function = call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if isinstance(call.func, ast.Attribute):
        receiver = call.func.value
        yield from _on(receiver, "calls", function)
        if getattr(keywords.get("inplace"), "value", None) is True:
            yield from _on(receiver, "writes")
        texts = [node.value for first in call.args[:1] for node in ast.walk(first) if isinstance(node, ast.Constant)]
        if texts and SQL_WRITE.search(" x ".join(text for text in texts if isinstance(text, str))):
            through_cursor = isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Attribute)
            yield from _on(receiver.func if through_cursor else receiver, "sends")  # type: ignore[attr-defined]
    if "out" in keywords:
        yield from _on(keywords["out"], "writes")
    if function in _SENDERS:
        for argument in (*call.args, *keywords.values()):
            yield from _on(argument, "sends")
    elif call.args and MUTATING_FUNCTIONS.fullmatch(function):
        yield from _on(call.args[0], "writes")
    elif call.args and function in _CONSUMERS:
        yield from _iterated(call.args[0])


def _iterated(source: ast.expr) -> Iterator[Use]:
    match source:
        case ast.Name(id=name):
            yield Use(name, "iterates")
        case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function)) if function in _LAZY_CONSUMERS:
            for argument in source.args:
                yield from _iterated(argument)


def _on(target: ast.expr, how: Literal["writes", "calls", "sends"], method: str = "") -> Iterator[Use]:
    root = target
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    if isinstance(root, ast.Name):
        yield Use(root.id, how, method, direct=root is target)
