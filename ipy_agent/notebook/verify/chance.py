"""Following chance and the clock through a notebook, to know which variables and outputs may differ at each run.

The fresh kernel reports each statement that moves a global random generator, whichever library does it. Other sources
are known by name. A wrong guess is cheap: the difference is still reported, but as a note.
"""

import ast
import re
from collections.abc import Collection, Iterator, Sequence

from ipy_agent.kernel.analysis import (
    NameTracker,
    analyse,
    arguments_of,
    called_name,
    imports_in,
    magic_in,
    parse_cell,
    root_of,
)
from ipy_agent.notebook.stale import through_calls

CHANCE, CLOCK, COMMAND = "chance", "the clock", "a shell command"
ORDER = "the order in which Polars gives groups"

_CLOCK_CALL = re.compile(
    r"(time|perf_counter|monotonic|process_time)(_ns)?|(utc)?now|today|default_timer|timeit|(asc|c|local|gm)time"
    r"|get[acm]time|cross_validate"
)
_CLOCK_TEXT = re.compile(r"(?i)^(now|today)$|\bnow\(\)|\bcurrent_(date|time)")
_CHANCE_CALL = re.compile(
    r"uuid[1467]|urandom|token_\w+|randbelow|SystemRandom|mk[ds]?temp|\w*Temporary(File|Directory)|getpid|get_ident"
    r"|id|hash|memory_info|virtual_memory|as_completed|imap_unordered"
)
_CHANCE_TEXT = re.compile(r"(?i)\b(rand|random|uuid)\(\)|\b(using |table)sample\b")
_GENERATOR = re.compile(r"default_rng|RandomState|Random|SeedSequence|PCG64|MT19937|Faker")
_SEED = re.compile(r"\w*seed\w*|random_state|set_?state")
_KEEPS_ORDER = {"list", "tuple", "enumerate", "zip", "iter", "map", "join", "array", "Series", "DataFrame", "fromkeys"}
_UNORDERED = {"group_by", "unique", "value_counts"}  # in Polars, unless it is told to `maintain_order` or to `sort`
_COMMANDS = {"system", "sx", "pip", "conda", "uv", "bash", "sh", "script", "ls", "ll"}  # magics
_FILE_NAME = re.compile(r"[\w./\\-]{1,200}\.[a-z]\w{1,7}")
_SAVES = re.compile(r"shuffle|(to_|save|dump|write)\w*")  # methods that change what their arguments hold or name
_ONLY_SHOWS = {"print", "display"}


class Chance:
    """Tracks which variables depend on chance, the clock or a command. Pass each cell to `follow`, in order."""

    def __init__(self) -> None:
        self.of_names: dict[str, set[str]] = {}  # what each variable or named file depends on, such as CHANCE
        self.inputs: dict[str, set[str]] = {}  # the variables that each was made from, itself included
        self._seeded: dict[str, set[str]] = {}  # for each seeded global generator, the names that seeding it read
        self._siblings: dict[str, set[str]] = {}  # names bound at once, as by `fig, ax = plt.subplots()`
        self._sets: set[str] = set()  # the variables that hold a set
        self._imported: set[str] = set()
        self._has_polars = False
        self._definitions: dict[str, ast.stmt] = {}  # of functions and classes
        self._globals_read: dict[str, frozenset[str]] = {}  # by each of those definitions

    def follow(self, code: str, moved: Sequence[Collection[str]]) -> set[str]:
        """What the cell's output depends on. `moved` has, for each statement, the global generators that it moved."""
        try:
            statements = analyse(code).statements
        except RecursionError:
            return set()
        if len(moved) != len(statements):
            moved = [{generator for each in moved for generator in each}] * len(statements)
        self._imported |= imports_in(code).keys()
        self._has_polars |= any(module == "polars" for module, _ in imports_in(code).values())
        shown: set[str] = set()
        for (statement, names), generators in zip(statements, moved, strict=True):
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._definitions[statement.name] = statement
                self._globals_read[statement.name] = names.functions[statement.name]
            elif not isinstance(statement, ast.Import | ast.ImportFrom):
                shown |= self._follow_statement(statement, names, set(generators))
        return shown

    def _follow_statement(self, statement: ast.stmt, names: NameTracker, moved: set[str]) -> set[str]:
        reads = through_calls(names.free | names.later, self._globals_read)
        called = [self._definitions[name] for name in reads & self._definitions.keys()]
        nodes = [node for tree in (statement, *called) for node in _walk(tree)]
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        if any(_SEED.fullmatch(called_name(call)) and _has_value(call) for call in calls):
            self._seeded |= dict.fromkeys(moved, reads)
        causes = {CHANCE} if moved - self._seeded.keys() else set()
        causes |= {cause for node in nodes if (cause := self._source(node, bool(moved)))}
        texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
        files = set(filter(_FILE_NAME.fullmatch, texts))
        causes = causes.union(*(self.of_names.get(name, ()) for name in reads | files))
        words = {word for call in calls for word in (called_name(call), *(keyword.arg for keyword in call.keywords))}
        causes |= {ORDER} if self._has_polars and words & _UNORDERED else set()
        causes -= {ORDER} if words & {"sort", "sorted", "maintain_order"} else set()
        inputs = (reads - self._imported).union(*(self.inputs.get(name, ()) for name in reads))
        inputs = inputs.union(*(self._seeded.get(generator, ()) for generator in moved))

        changed = names.mutated | {name for node in nodes for name in _maybe_changed(node)} & reads
        changed = changed.union(files, *(self._siblings.get(name, ()) for name in changed))
        is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
        for name in (names.bound | changed) - self._imported:
            is_new = is_assignment and name in names.bound
            self.of_names[name] = causes if is_new else causes | self.of_names.get(name, set())
            self.inputs[name] = {name} | inputs | (set() if is_new else self.inputs.get(name, set()))
        if isinstance(statement, ast.Assign):
            self._siblings |= dict.fromkeys(names.bound, names.bound)
            self._sets = self._sets | names.bound if self._is_set(statement.value) else self._sets - names.bound
        return causes - {CLOCK} if is_assignment and not called else causes  # `start = time.time()` shows nothing.

    def _source(self, node: ast.AST, used_a_global_generator: bool) -> str:
        """CHANCE, CLOCK or COMMAND, if this piece of code brings it in."""
        match node:
            case ast.Constant(str(text)) if len(text) < 10_000:
                return CLOCK if _CLOCK_TEXT.search(text) else CHANCE if _CHANCE_TEXT.search(text) else ""
            case ast.Attribute(attr="cv_results_") | ast.Attribute(ast.Name("time"), "strftime"):
                return CLOCK
            case ast.For(iter=items) | ast.comprehension(iter=items) if self._is_set(items):
                return CHANCE  # Each kernel hashes strings in its own way.
            case ast.Call(args=arguments, keywords=keywords):
                name, magic = called_name(node), magic_in(node)
                reads_clock = _CLOCK_CALL.fullmatch(name) and not (name == "time" and arguments)  # unlike `time(9, 30)`
                if reads_clock or (magic[:1] == ["timeit"] and "-o" in magic[1].split()):
                    return CLOCK
                if magic and magic[0] in _COMMANDS:
                    return COMMAND
                has_seed = used_a_global_generator or any(_SEED.fullmatch(each.arg or "") for each in keywords)
                if (
                    _CHANCE_CALL.fullmatch(name)
                    or (_GENERATOR.fullmatch(name) and not _has_value(node))
                    or (name == "sample" and not has_seed)  # Polars has a generator of its own.
                    or (name in _KEEPS_ORDER and any(map(self._is_set, arguments)))
                ):
                    return CHANCE
        return ""

    def _is_set(self, node: ast.AST) -> bool:
        while isinstance(node, ast.BinOp):
            node = node.left
        match node:
            case ast.Name(name):
                return name in self._sets
            case ast.Call():
                return called_name(node) in ("set", "frozenset", "intersection", "symmetric_difference") or (
                    called_name(node) in ("union", "difference")
                    and root_of(node, through_calls=True) in {"set", *self._sets}
                )
        return isinstance(node, ast.Set | ast.SetComp)


def _walk(tree: ast.AST) -> Iterator[ast.AST]:
    """Every node, also of the code that a magic such as `%%time` runs."""
    for node in ast.walk(tree):
        yield node
        if isinstance(node, ast.Call) and (magic := magic_in(node)) and magic[0] in ("time", "capture", "prun"):
            for inner in filter(None, map(parse_cell, magic[1:])):
                yield from _walk(inner)


def _maybe_changed(node: ast.AST) -> Iterator[str]:
    """The variables that this code may change in place, such as the `rows` of `shuffle(rows)`."""
    match node:
        case ast.Global(names):
            yield from names
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            yield root_of(node) or ""
        case ast.Call(ast.Attribute(owner, method)) if method.startswith(("fit", "append", "add", "update")):
            yield root_of(owner) or ""
        case ast.Expr(ast.Call(ast.Name(name), arguments)) if name not in _ONLY_SHOWS:
            yield from filter(None, map(root_of, arguments))
        case ast.Expr(ast.Call(ast.Attribute(attr=method), arguments)) if _SAVES.fullmatch(method):
            yield from filter(None, map(root_of, arguments))
    match node:  # As in `ax.plot(noise)`. A bare `df.sample(n)` only shows.
        case ast.Expr(ast.Call(ast.Attribute(owner, method), arguments, keywords)) if method != "sample":
            given = [*arguments, *(keyword.value for keyword in keywords)]
            if not all(isinstance(argument, ast.Constant) for argument in given):
                yield root_of(owner) or ""
                yield from (root_of(each.value) or "" for each in keywords if each.arg in ("ax", "out"))


def _has_value(call: ast.Call) -> bool:
    return any(not (isinstance(argument, ast.Constant) and argument.value is None) for argument in arguments_of(call))
