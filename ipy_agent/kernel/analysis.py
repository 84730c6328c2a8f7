"""Just enough of IPython's syntax to take a cell apart without moving any of its lines."""

import ast
import builtins
import functools
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from IPython.core.inputtransformer2 import TransformerManager

from ipy_agent.core import magic_syntax

_ESCAPED = re.compile(r"[ \t]*+(?:(?:[\w.,*()\[\] \t]++=[ \t]*)?(?:%(?=[a-zA-Z_%])|!(?!=))|\?|[\w.*]+\?+\s*$)")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_PIECE = re.compile(
    r"""
    \#[^\n]*
    | \"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\\?\Z) | '''(?:\\.|[^\\])*?(?:'''|\\?\Z)
    | "(?:\\.|[^\\"\n])*"? | '(?:\\.|[^\\'\n])*'?
    | \\\r?\n | [][(){}\n]
    """,
    re.VERBOSE | re.DOTALL,
)


def logical_lines(source: str) -> Iterator[tuple[str, bool]]:
    """Each statement's text, which may span lines, and whether it is a magic, a shell command or a call for help."""
    start = 0
    while line := _LINE.match(source, start):
        end, escaped = line.end(), bool(_ESCAPED.match(line[0]))
        if not escaped:
            end = _end_of_statement(source, start)
        elif not magic_syntax.LINE.match(line[0]):
            while source.endswith(("\\\n", "\\\r\n"), start, end) and (line := _LINE.match(source, end)):
                end = line.end()
        yield source[start:end], escaped
        start = end


def _end_of_statement(source: str, start: int) -> int:
    depth = 0
    for piece in _PIECE.finditer(source, start):
        depth += (piece[0] in "([{") - (piece[0] in ")]}")
        if piece[0] == "\n" and depth <= 0:
            return piece.end()
    return len(source)


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def parsed(python: str) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as for an invalid escape: the user has seen it already.
        try:
            return ast.parse(python)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


@functools.lru_cache(maxsize=16)
def parse_cell(source: str) -> ast.Module | None:
    """A cell's syntax tree, with magics as calls. None if it cannot run. The tree is shared: do not change it."""
    try:
        return parsed(_as_python(source))
    except Exception:  # IPython's tokenizer fails in many ways on broken code.
        return None


def _as_python(source: str) -> str:
    transform = TransformerManager().transform_cell
    if source.lstrip().startswith("%%"):
        return transform(source)
    lines = []
    for line, escaped in logical_lines(source):
        if magic_syntax.LINE.match(line):  # IPython would take one that ends in `?` for a call for help.
            line = f"{indentation(line)}pass\n"
        elif escaped:  # One at a time, or IPython reads the whole cell again for each.
            line = indentation(line) + transform(line.lstrip())
        lines.append(line)
    return transform("".join(lines))


# Which global names a cell defines, reads and changes, told from its source alone.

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
    scope = NameTracker()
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


# Following names through code in the order in which it runs.

_MUTATORS = {"append", "extend", "insert", "update", "add", "remove", "pop", "clear", "sort", "reverse", "fit"}
_EXPANDED = re.compile(r"[${]([^\W\d]\w*)")
_OUTPUT_OPTION = re.compile(r"--(?:out|err|proc)[ =](\w+)")

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def root_of(node: ast.AST, *, through_calls: bool = False) -> str | None:
    """The `a` of `a.b[0].c`."""
    while True:
        if isinstance(node, ast.Attribute | ast.Subscript | ast.Await):
            node = node.value
        elif through_calls and isinstance(node, ast.Call):
            node = node.func
        else:
            return node.id if isinstance(node, ast.Name) else None


def magic_in(call: ast.Call) -> list[str]:
    """The name, the line and any body, if IPython made this call of a magic or a shell command."""
    match call.func:
        case ast.Attribute(ast.Call(ast.Name("get_ipython")), method):
            texts = [str(argument.value) for argument in call.args if isinstance(argument, ast.Constant)]
            if method in ("run_line_magic", "run_cell_magic") and len(texts) in (2, 3):
                return texts
            if method in ("system", "getoutput") and len(texts) == 1:
                return ["system", *texts]
    return []


class NameTracker(ast.NodeVisitor):
    def __init__(self, bound: Iterable[str] = ()) -> None:
        self.bound = set(bound)
        self.free: set[str] = set()  # read while not bound
        self.later: set[str] = set()  # read from outside by the functions made here
        self.bound_later: set[str] = set()  # by those functions, with `global`
        self.optional: set[str] = set()
        self.mutated: set[str] = set()
        self.deleted: set[str] = set()
        self.functions: dict[str, frozenset[str]] = {}
        self.opaque = False
        self._globals: set[str] = set()
        self._walruses: set[str] = set()

    def read_cell(self, source: str) -> None:
        if tree := parse_cell(source):
            self.visit(tree)

    def _all(self, *nodes: ast.AST | None) -> None:
        for node in filter(None, nodes):
            self.visit(node)

    def _read(self, name: str) -> None:
        if name not in self.bound:
            self.free.add(name)

    def _bind(self, name: str | None) -> None:
        if name:
            self.bound.add(name)
            self.deleted.discard(name)

    def _mutate(self, node: ast.AST) -> None:
        if name := root_of(node):
            self.mutated.add(name)

    def _absorb(self, inner: "NameTracker") -> None:
        """Take in a scope that runs at once and keeps its bindings to itself."""
        self.free |= inner.free - self.bound
        self.later |= inner.later
        self.bound_later |= inner.bound_later
        self.mutated |= inner.mutated - inner.bound

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self._bind(node.id)
            return
        self._read(node.id)
        self.opaque |= node.id in ("exec", "globals")
        if isinstance(node.ctx, ast.Del):
            self.bound.discard(node.id)
            self.deleted.add(node.id)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._mutate(node)
        self.generic_visit(node)

    visit_Subscript = visit_Attribute

    def visit_Assign(self, node: ast.Assign) -> None:
        self._all(node.value, *node.targets)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._all(node.value, node.annotation, node.target if node.value else None)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self._read(node.target.id)
        self._all(node.value, node.target)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self._all(node.value, node.target)
        self._walruses.add(node.target.id)

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        self._all(node.iter, node.target, *node.body, *node.orelse)

    visit_AsyncFor = visit_For

    def visit_alias(self, node: ast.alias) -> None:
        if node.name == "*":
            self.opaque = True
        else:
            self._bind(node.asname or node.name.partition(".")[0])

    def visit_Global(self, node: ast.Global) -> None:
        self._globals.update(node.names)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> None:
        self._all(node.type)
        self._bind(node.name)
        self._all(*node.body)
        self.bound.discard(node.name or "")

    def visit_MatchAs(self, node: ast.MatchAs | ast.MatchStar | ast.MatchMapping) -> None:
        self.generic_visit(node)
        self._bind(node.rest if isinstance(node, ast.MatchMapping) else node.name)

    visit_MatchStar = visit_MatchMapping = visit_MatchAs

    def visit_ListComp(self, node: Comprehension) -> None:
        inner = NameTracker()
        for loop in node.generators:
            inner._all(loop.iter, loop.target, *loop.ifs)
        inner._all(*([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]))
        inner.later -= inner.bound
        self._absorb(inner)
        self.bound |= inner._walruses

    visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_ListComp

    def visit_FunctionDef(self, node: Function) -> None:
        parameters = [child for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg)]
        self._all(*node.args.defaults, *node.args.kw_defaults)
        inner = NameTracker(parameter.arg for parameter in parameters)
        inner._all(*([node.body] if isinstance(node, ast.Lambda) else node.body))
        outer = (inner.free | inner.later) - ((inner.bound | inner.deleted) - inner._globals)
        self.later |= outer
        self.bound_later |= inner.bound_later | (inner.bound & inner._globals)
        if not isinstance(node, ast.Lambda):
            hints = NameTracker(parameter.name for parameter in getattr(node, "type_params", ()))
            hints._all(*node.decorator_list, node.returns, *(parameter.annotation for parameter in parameters))
            self._absorb(hints)
            self._bind(node.name)
            self.functions[node.name] = frozenset(outer)

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        inner = NameTracker(parameter.name for parameter in getattr(node, "type_params", ()))
        inner._all(*node.decorator_list, *node.bases, *node.keywords, *node.body)
        self._absorb(inner)
        self._bind(node.name)
        self.functions[node.name] = frozenset(inner.later)

    def visit_Expr(self, node: ast.Expr) -> None:
        match node.value:
            case ast.Call(ast.Attribute(owner, method)) if method in _MUTATORS:
                self._mutate(owner)
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        if magic := magic_in(node):
            return self._magic(*magic)
        for keyword in node.keywords:
            if keyword.arg == "inplace" and getattr(keyword.value, "value", None) is True:
                self._mutate(node.func)
        self.generic_visit(node)
        return None

    def _magic(self, name: str, line: str, body: str = "") -> None:
        words = [word for word in line.split() if word.isidentifier()]
        if name == "capture":
            self.read_cell(body)
            self.bound.update(words)
        elif name in magic_syntax.WRAPPERS:
            scope = NameTracker() if name == "timeit" else self
            scope.read_cell(magic_syntax.WRAPPER_OPTIONS.sub("", line, count=1))
            scope.read_cell(body)
            if scope is not self:
                self._absorb(scope)
        elif name == "store" and "-r" in line.split():
            self.bound.update(words)
            self.opaque |= not words
        elif name != "agent":
            self.optional |= set(_EXPANDED.findall(line)) - self.bound
            self.bound.update(_OUTPUT_OPTION.findall(line))
            self.opaque |= name in ("run", "pylab", "cython", "sql", "R")
