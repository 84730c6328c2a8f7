"""Taking prompts and other uses of this package out of a notebook's cells, for export, report and verify."""

import ast
import re
from dataclasses import dataclass

from ipy_agent.core import magic_syntax
from ipy_agent.core.text import lines_of
from ipy_agent.kernel.analysis import NameTracker, indentation, logical_lines, parse_python, root_of

_PACKAGE = "ipy_agent"
_ANSWER = "answer"  # stands for any value that came from the agent
_SET_UP = re.compile(r"\s*(%(re|un)?load_ext\s+ipy_agent\b|%config\s+Agent\b|%%?agent\?|!\s*ipy-agent(?!\S))")
_CELL_MAGIC = re.compile(r"(\s*%%(\w+)[^\n]*\n?)(.*)", re.DOTALL)
_TIMED = re.compile(r"\s*%time(?:it)?\s+(.*)")
_MENTION = re.compile(rf"\b{_PACKAGE}\b|=\s*%agent\b")
_END_OF_STATEMENT = re.compile(r"\s*;?\s*(#.*)?\s*")


@dataclass(frozen=True)
class FoundPrompt:
    text: str
    answered: bool


@dataclass(frozen=True)
class StrippedCell:
    source: str
    prompts: tuple[FoundPrompt, ...] = ()
    needs: frozenset[str] = frozenset()  # the names of the agent's that the remaining code still reads


class AgentCodeStripper:
    """Strips a notebook's code cells. Pass them in order: it remembers which names hold the agent or its answers."""

    def __init__(self) -> None:
        self._names = {_PACKAGE: _PACKAGE}

    def without_agent(self, source: str) -> StrippedCell:
        """The cell without the agent's code. A prompt that stands among other code stays as a comment."""
        headers = ""
        body = source
        while (magic := _CELL_MAGIC.match(body)) and magic[2] in magic_syntax.WRAPPERS:
            headers, body = headers + magic[1], magic[3]
        if whole := magic_syntax.CELL.match(body):
            return StrippedCell("", tuple(_prompts_in(whole[1], whole[2])))
        if magic:  # The body is not Python.
            return StrippedCell(source, needs=frozenset([_PACKAGE] if re.search(r"ipy[-_]agent", body) else []))
        stripped = self._strip_python(body)
        if stripped.source == body:
            return StrippedCell(source, needs=stripped.needs)
        return StrippedCell(stripped.source and headers + stripped.source, stripped.prompts, stripped.needs)

    def _strip_python(self, source: str) -> StrippedCell:
        lines: list[str] = []
        python: list[str] = []  # `lines` with a statement in place of each magic, so that it parses and lines up
        prompts: dict[int, FoundPrompt] = {}
        needs: set[str] = set()
        for text, escaped in logical_lines(source):
            if _is_commented_command(text):
                continue
            if (magic := magic_syntax.LINE.match(text)) and (found := _prompts_in(magic[1])):
                prompts[len(lines)] = found[0]
            pieces = [text] if escaped else lines_of(text)
            lines += pieces
            python += [f"{indentation(text)}{_python_for(text)}\n"] if escaped else pieces
            if escaped and python[-1].strip() == "pass" and _MENTION.search(text) and "install" not in text:
                needs.add(_PACKAGE)

        finder = _StatementFinder(self._names)
        if finder.search(parse_python("".join(python))):
            for node, replacement in reversed(finder.changes):
                _replace(lines, python, node, replacement)
            needs |= finder.needs
        else:  # The cell cannot be parsed, but our magics can still be removed.
            for index, line in enumerate(python):
                if line.strip() == _PACKAGE:
                    lines[index] = indentation(line) and f"{indentation(line)}pass\n"
            needs |= {_PACKAGE} if _MENTION.search("".join(lines)) else set()

        if "".join(lines) == source:
            return StrippedCell(source, needs=frozenset(needs))
        if "".join(lines).strip():
            for index, kept in prompts.items():
                lines[index] = f"{indentation(python[index])}# Prompt: {' '.join(kept.text.split())}\n{lines[index]}"
        return StrippedCell("".join(lines).lstrip("\r\n").rstrip(), tuple(prompts.values()), frozenset(needs))


def _python_for(magic: str) -> str:
    """A Python statement to parse in place of a magic's line."""
    timed = _TIMED.match(magic)
    if any(ours.match(timed[1] if timed else magic) for ours in (magic_syntax.LINE, _SET_UP)):
        return _PACKAGE  # The finder removes this bare name, and so the magic's line.
    if timed and (tree := parse_python(timed[1])) and len(tree.body) == 1:
        return timed[1].strip()
    return "pass"


def _replace(lines: list[str], python: list[str], node: ast.stmt | ast.expr, replacement: str) -> None:
    """Replace a node's text. An empty replacement removes its lines, or leaves `pass` if other code shares them."""
    first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
    before = python[first].encode()[: node.col_offset].decode()
    after = python[last].encode()[node.end_col_offset :].decode()
    if not replacement and before.strip() in ("", "@") and _END_OF_STATEMENT.fullmatch(after):
        new = ""
    else:
        new = f"{before}{replacement or 'pass'}{after}"
    lines[first : last + 1] = [new] + [""] * (last - first)
    if new:  # Another statement on this line may be replaced next.
        python[first] = new


def _prompts_in(line: str, body: str = "") -> list[FoundPrompt]:
    """The prompt in a magic's arguments, without its options. There is none in a command."""
    options, start = magic_syntax.leading_options(line)
    text = "\n".join(filter(None, ["" if start == "--" else start, body.strip("\r\n")]))
    is_prompt = text.strip() and not magic_syntax.COMMAND.match(text)
    return [FoundPrompt(text, "answered" in dict(options))] if is_prompt else []


def _is_commented_command(line: str) -> bool:
    """A command such as `/undo` comments itself out once it has acted."""
    commented = magic_syntax.COMMENTED_LINE.match(line)
    return commented is not None and not _prompts_in(commented[1])


class _StatementFinder:
    """Finds the Python statements that only serve the agent.

    `names` maps each variable that came from the package to its name there, or to _ANSWER. It is updated in place.
    """

    def __init__(self, names: dict[str, str]) -> None:
        self.changes: list[tuple[ast.stmt | ast.expr, str]] = []  # in order; an empty text means removal
        self.needs: set[str] = set()
        self._names = names

    def search(self, tree: ast.Module | None) -> bool:
        """Fill in `changes` and `needs`. False if there is no tree, or it is too deep."""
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
        """The statement's new text: empty to remove it, None to keep it."""
        match statement:
            case ast.Import(aliases) if ours := [alias for alias in aliases if _is_package(alias.name)]:
                self._names |= dict.fromkeys((alias.asname or _PACKAGE for alias in ours), _PACKAGE)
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
            ) if magic == "agent" or (str(magic).endswith("load_ext") and _PACKAGE in "".join(map(ast.unparse, rest))):
                return ""
        self._keep(statement)
        return None

    def _keep(self, node: ast.AST) -> None:
        """Search the blocks of a statement that stays, and note which of the agent's names it reads or rebinds."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            self._definition(node)
            return
        blocks = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
        children = list(ast.iter_child_nodes(node))
        branches = [child for child in children if isinstance(child, ast.ExceptHandler | ast.match_case)]
        scope = NameTracker()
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
        for name in rebound - {_PACKAGE}:
            self._names.pop(name, None)

    def _is_ours(self, value: ast.expr) -> bool:
        return root_of(value, through_calls=True) in self._names

    def _is_tool(self, function: ast.expr) -> bool:
        if isinstance(function, ast.Name):
            return self._names.get(function.id) == "tool"
        return isinstance(function, ast.Attribute) and function.attr == "tool" and self._is_ours(function)


def _is_package(module: str) -> bool:
    return module.partition(".")[0] == _PACKAGE
