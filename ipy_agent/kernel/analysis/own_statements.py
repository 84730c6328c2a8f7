"""Finding the Python statements that only serve the agent."""

import ast

from ipy_agent.kernel.analysis.scope import Scope, root_of

PACKAGE = "ipy_agent"
_ANSWER = "answer"


class Finder:
    """`names` maps each name that stands for something of the agent's to what it was imported as, and is updated."""

    def __init__(self, names: dict[str, str]) -> None:
        self.changes: list[tuple[ast.stmt | ast.expr, str]] = []  # in order; an empty text means removal
        self.needs: set[str] = set()
        self._names = names

    def search(self, tree: ast.Module | None) -> bool:
        """False if the code could not be followed."""
        try:
            self._block(tree.body if tree else [], may_be_empty=True)
        except RecursionError:
            return False
        self.changes.sort(key=lambda change: (change[0].lineno, change[0].col_offset))
        return tree is not None

    def _block(self, statements: list[ast.stmt], may_be_empty: bool = False) -> None:
        found = [(statement, self._replacement(statement)) for statement in statements]
        if found and not may_be_empty and all(text == "" for _, text in found):
            found[0] = statements[0], "pass"
        self.changes += [(statement, text) for statement, text in found if text is not None]

    def _replacement(self, statement: ast.stmt) -> str | None:
        match statement:
            case ast.Import(aliases) if ours := [alias for alias in aliases if _is_package(alias.name)]:
                self._names |= dict.fromkeys((alias.asname or PACKAGE for alias in ours), PACKAGE)
                others = [alias for alias in aliases if alias not in ours]
                return ast.unparse(ast.Import(others)) if others else ""
            case ast.ImportFrom(str(module), aliases, 0) if _is_package(module):
                for alias in aliases:
                    names = ("Agent", "AgentError", "current", "tool") if alias.name == "*" else (alias.name,)
                    self._names |= {alias.asname or name: name for name in names}
                return ""
            case ast.Assign(targets, ast.Call(function, [wrapped])) if self._is_tool(function):
                return " = ".join(map(ast.unparse, [*targets, wrapped]))
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value) if (
                self._is_ours(value)
            ):
                self._names[name] = _ANSWER
                return ""
            case ast.Assign([ast.Attribute() | ast.Subscript() as value]) | ast.Expr(value) if self._is_ours(value):
                return ""
            case ast.Expr(ast.Call(ast.Name("print" | "display"), [value])) if self._is_ours(value):
                return ""
            case ast.Expr(
                ast.Call(ast.Attribute(_, "run_line_magic" | "run_cell_magic"), [ast.Constant(magic), *rest])
            ) if magic == "agent" or (str(magic).endswith("load_ext") and PACKAGE in "".join(map(ast.unparse, rest))):
                return ""
        self._keep(statement)
        return None

    def _keep(self, node: ast.AST) -> None:
        """Look inside something that stays."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            self._definition(node)
            return
        blocks = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
        children = list(ast.iter_child_nodes(node))
        branches = [child for child in children if isinstance(child, ast.ExceptHandler | ast.match_case)]
        scope = Scope()
        if blocks[0] or branches:
            for child in children:
                if not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
                    scope.visit(child)
        else:
            scope.visit(node)
        self.needs |= (scope.free | scope.later) & self._names.keys()
        self._forget(scope.bound)
        self._block(blocks[0])
        for branch in branches:
            self._keep(branch)
        self._block(blocks[1])
        self._block(blocks[2])

    def _definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        self.changes += [(decorator, "") for decorator in node.decorator_list if self._is_ours(decorator)]
        outer, self._names = self._names, dict(self._names)
        if not isinstance(node, ast.ClassDef):
            self._forget({child.arg for child in ast.walk(node.args) if isinstance(child, ast.arg)})
        else:
            self.needs |= {root_of(base) or "" for base in node.bases} & self._names.keys()
        self._block(node.body)
        self._names = outer
        self._forget({node.name})

    def _forget(self, rebound: set[str]) -> None:
        for name in rebound - {PACKAGE}:
            self._names.pop(name, None)

    def _is_ours(self, value: ast.expr) -> bool:
        return root_of(value, through_calls=True) in self._names

    def _is_tool(self, function: ast.expr) -> bool:
        if isinstance(function, ast.Name):
            return self._names.get(function.id) == "tool"
        return isinstance(function, ast.Attribute) and function.attr == "tool" and self._is_ours(function)


def _is_package(module: str) -> bool:
    return module.partition(".")[0] == PACKAGE
