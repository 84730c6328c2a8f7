"""Parsing a cell, magics included, and telling from its source alone which global names it defines, reads and changes.

A step asks about the same cell many times, so `analyse` parses it once. `effects.py` adds what the variables tell.
"""

import ast
import builtins
import functools
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from IPython.core.inputtransformer2 import TransformerManager

from ipy_agent.core import magic_syntax

_MAX_OUTLINED = 20_000  # characters of a source whose names are remembered
_PREDEFINED = frozenset({*vars(builtins), "display", "get_ipython", "exit", "quit", "In", "Out"})
_HISTORY = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|__\w+__")
_MUTATORS = {"append", "extend", "insert", "update", "add", "remove", "pop", "clear", "sort", "reverse", "fit"}
_EXPANDED = re.compile(r"[${]([^\W\d]\w*)")  # as in `!ls $folder`
_OUTPUT_OPTION = re.compile(r"--(?:out|err|proc)[ =](\w+)")  # as in `%%bash --out listing`

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


@dataclass(frozen=True)
class Names:
    defines: frozenset[str] = frozenset()
    uses: frozenset[str] = frozenset()  # read before the cell binds them; built-in names are left out
    mutates: frozenset[str] = frozenset()
    deletes: frozenset[str] = frozenset()
    deferred: frozenset[str] = frozenset()  # the uses that wait until one of the cell's functions is called
    optional: frozenset[str] = frozenset()  # read, but no error if no cell defines them: `sum`, `_`, `!ls $folder`
    functions: Mapping[str, frozenset[str]] = field(default_factory=dict)  # the globals each def or class reads
    opaque: bool = False  # it may define more than can be seen, as `import *` and `%run` do


class CellAnalysis:
    """All that a cell's source tells, each part worked out once. It is shared between callers: do not change it."""

    def __init__(self, source: str) -> None:
        try:
            self.tree = parse_python(_as_python(source))
        except Exception:  # IPython's tokenizer fails in many ways on broken code.
            self.tree = None

    @functools.cached_property
    def statements(self) -> list[tuple[ast.stmt, "NameTracker"]]:
        """Each top-level statement, with the names that it reads and binds. Raises RecursionError if too deep."""
        return [(statement, NameTracker().visit_all(statement)) for statement in (self.tree.body if self.tree else ())]

    @functools.cached_property
    def names(self) -> Names:
        try:
            found = NameTracker().visit_all(self.tree)
        except RecursionError:
            return Names()
        deferred = found.later - found.bound - found.free
        read = found.free | deferred
        predefined = set(filter(is_predefined, read))
        return Names(
            frozenset(found.bound | found.bound_later),
            frozenset(read - predefined),
            frozenset(found.mutated),
            frozenset(found.deleted),
            frozenset(deferred - predefined),
            frozenset(predefined | found.optional),
            found.functions,
            found.opaque,
        )


analyse = functools.lru_cache(maxsize=16)(CellAnalysis)


def parse_cell(source: str) -> ast.Module | None:
    """A cell's syntax tree, with magics as calls. None if it cannot run. The tree is shared: do not change it."""
    return analyse(source).tree


def names_in(source: str) -> Names:
    """The global names of a cell. Code that cannot be parsed has none."""
    return (_outline if len(source) < _MAX_OUTLINED else _outline.__wrapped__)(source)[0]


def imports_in(source: str) -> Mapping[str, tuple[str, str]]:
    """For each name that an import binds: the module, and the member that is taken from it, or ""."""
    return (_outline if len(source) < _MAX_OUTLINED else _outline.__wrapped__)(source)[1]


@functools.lru_cache(maxsize=2048)
def _outline(source: str) -> tuple[Names, dict[str, tuple[str, str]]]:
    """A cell's names and imports. They are cached for a whole notebook, unlike the syntax trees, which are large."""
    analysis, imports = analyse(source), dict[str, tuple[str, str]]()
    for node in ast.walk(analysis.tree) if analysis.tree and "import" in source else ():
        if isinstance(node, ast.Import):
            imports |= {each.asname or each.name.partition(".")[0]: (each.name, "") for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = node.module or ""
            for each in node.names:
                imports[f"{origin}.*" if each.name == "*" else each.asname or each.name] = origin, each.name
    return analysis.names, imports


def is_predefined(name: str) -> bool:
    """Whether Python or IPython provides the name."""
    return name in _PREDEFINED or bool(_HISTORY.fullmatch(name))


# From IPython's syntax to Python's.

_ESCAPED = re.compile(r"[ \t]*+(?:(?:[\w.,*()\[\] \t]++=[ \t]*)?(?:%(?=[a-zA-Z_%])|!(?!=))|\?|[\w.*]+\?+\s*$)")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
# The tokens that decide where a statement ends: comments, strings, line continuations, brackets and line ends.
_TOKEN = re.compile(
    r"""
    \#[^\n]*
    | \"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\\?\Z) | '''(?:\\.|[^\\])*?(?:'''|\\?\Z)
    | "(?:\\.|[^\\"\n])*"? | '(?:\\.|[^\\'\n])*'?
    | \\\r?\n | [][(){}\n]
    """,
    re.VERBOSE | re.DOTALL,
)


def _as_python(source: str) -> str:
    transform = TransformerManager().transform_cell
    if source.lstrip().startswith("%%"):
        return transform(source)
    lines = []
    for line, escaped in logical_lines(source):
        if magic_syntax.LINE.match(line):  # IPython would take one that ends in `?` for a call for help.
            line = f"{indentation(line)}pass\n"
        elif escaped:  # Line by line, because IPython would tokenize the whole cell again for each magic.
            line = indentation(line) + transform(line.lstrip())
        lines.append(line)
    return transform("".join(lines))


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
    for piece in _TOKEN.finditer(source, start):
        depth += (piece[0] in "([{") - (piece[0] in ")]}")
        if piece[0] == "\n" and depth <= 0:
            return piece.end()
    return len(source)


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def parse_python(python: str) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Running the cell gives its warnings, such as for an invalid escape.
        try:
            return ast.parse(python)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


# Following names through a syntax tree.


def root_of(node: ast.AST, *, through_calls: bool = False) -> str | None:
    """The `a` of `a.b[0].c`."""
    while True:
        if isinstance(node, ast.Attribute | ast.Subscript | ast.Await):
            node = node.value
        elif through_calls and isinstance(node, ast.Call):
            node = node.func
        else:
            return node.id if isinstance(node, ast.Name) else None


def called_name(call: ast.Call) -> str:
    """The `f` of `f()` and of `a.b.f()`. Empty for any other call."""
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def arguments_of(call: ast.Call) -> list[ast.expr]:
    """The positional arguments, then the values of the keyword arguments."""
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def magic_in(call: ast.Call) -> list[str]:
    """If `call` is IPython's translation of a magic or a `!` command: its name, its line and any body."""
    match call.func:
        case ast.Attribute(ast.Call(ast.Name("get_ipython")), method):
            texts = [str(argument.value) for argument in call.args if isinstance(argument, ast.Constant)]
            if method in ("run_line_magic", "run_cell_magic") and len(texts) in (2, 3):
                return texts
            if method in ("system", "getoutput") and len(texts) == 1:
                return ["system", *texts]
    return []


class NameTracker(ast.NodeVisitor):
    """Follows the names of one scope, visiting code in the order in which it runs."""

    def __init__(self, bound: Iterable[str] = ()) -> None:
        self.bound = set(bound)
        self.free: set[str] = set()  # read while not bound
        self.later: set[str] = set()  # globals that the functions defined here read when they are called
        self.bound_later: set[str] = set()  # globals that those functions bind, with `global`
        self.optional: set[str] = set()
        self.mutated: set[str] = set()
        self.deleted: set[str] = set()
        self.functions: dict[str, frozenset[str]] = {}
        self.opaque = False
        self._globals: set[str] = set()
        self._walruses: set[str] = set()

    def visit_all(self, *nodes: ast.AST | None) -> "NameTracker":
        for node in filter(None, nodes):
            self.visit(node)
        return self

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
        """Add the reads of an inner scope that runs at once, such as a class body. Its bindings stay inside it."""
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
        self.visit_all(node.value, *node.targets)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self.visit_all(node.value, node.annotation, node.target if node.value else None)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self._read(node.target.id)
        self.visit_all(node.value, node.target)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.visit_all(node.value, node.target)
        self._walruses.add(node.target.id)

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        self.visit_all(node.iter, node.target, *node.body, *node.orelse)

    visit_AsyncFor = visit_For

    def visit_alias(self, node: ast.alias) -> None:
        if node.name == "*":
            self.opaque = True
        else:
            self._bind(node.asname or node.name.partition(".")[0])

    def visit_Global(self, node: ast.Global) -> None:
        self._globals.update(node.names)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> None:
        self.visit_all(node.type)
        self._bind(node.name)
        self.visit_all(*node.body)
        self.bound.discard(node.name or "")

    def visit_MatchAs(self, node: ast.MatchAs | ast.MatchStar | ast.MatchMapping) -> None:
        self.generic_visit(node)
        self._bind(node.rest if isinstance(node, ast.MatchMapping) else node.name)

    visit_MatchStar = visit_MatchMapping = visit_MatchAs

    def visit_ListComp(self, node: Comprehension) -> None:
        inner = NameTracker()
        for loop in node.generators:
            inner.visit_all(loop.iter, loop.target, *loop.ifs)
        inner.visit_all(*([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]))
        inner.later -= inner.bound
        self._absorb(inner)
        self.bound |= inner._walruses

    visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_ListComp

    def visit_FunctionDef(self, node: Function) -> None:
        parameters = [child for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg)]
        self.visit_all(*node.args.defaults, *node.args.kw_defaults)
        inner = NameTracker(parameter.arg for parameter in parameters)
        inner.visit_all(*([node.body] if isinstance(node, ast.Lambda) else node.body))
        outer = (inner.free | inner.later) - ((inner.bound | inner.deleted) - inner._globals)
        self.later |= outer
        self.bound_later |= inner.bound_later | (inner.bound & inner._globals)
        if not isinstance(node, ast.Lambda):
            hints = NameTracker(parameter.name for parameter in getattr(node, "type_params", ()))
            hints.visit_all(*node.decorator_list, node.returns, *(parameter.annotation for parameter in parameters))
            self._absorb(hints)
            self._bind(node.name)
            self.functions[node.name] = frozenset(outer)

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        inner = NameTracker(parameter.name for parameter in getattr(node, "type_params", ()))
        inner.visit_all(*node.decorator_list, *node.bases, *node.keywords, *node.body)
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
            self.visit_all(parse_cell(body))
            self.bound.update(words)
        elif name in magic_syntax.WRAPPERS:
            trees = parse_cell(magic_syntax.wrapped_code(name, line)), parse_cell(body)
            if name == "timeit":  # It runs its code inside a function.
                self._absorb(NameTracker().visit_all(*trees))
            else:
                self.visit_all(*trees)
        elif name == "store" and "-r" in line.split():
            self.bound.update(words)
            self.opaque |= not words
        elif name != "agent":
            self.optional |= set(_EXPANDED.findall(line)) - self.bound
            self.bound.update(_OUTPUT_OPTION.findall(line))
            self.opaque |= name in ("run", "pylab", "cython", "sql", "R")
