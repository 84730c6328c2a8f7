"""What a cell may do to variables and files, judged before it runs from its source and its variables' types.

Undo uses this to choose what to snapshot. Code is *plain* if everything that it calls is known: built-in functions,
and the data libraries on their own types. Plain code changes only what it visibly writes to. Any doubt makes code
not plain, which costs a larger snapshot and nothing else.
"""

import ast
import builtins
import collections
import dis
import functools
import inspect
import itertools
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ipy_agent.core import magic_syntax
from ipy_agent.core.introspection import (
    ABSENT,
    class_attribute,
    class_name,
    members,
    module_name,
    one_of_each_type,
    package,
)
from ipy_agent.kernel.analysis import analyse, arguments_of, called_name, magic_in, parse_cell, root_of

_MAX_CODE = 200_000  # characters; longer code is taken to touch everything
_SAMPLED_ITEMS = 2_000
_SCANNED_ITEMS = 20_000  # items whose type alone is looked at
_SAMPLED_TABLES = 10
_SAMPLED_COLUMNS = 20


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_LIBRARIES = _words("""
    numpy pandas polars pyarrow math statistics decimal fractions datetime json re string textwrap pprint time
    matplotlib seaborn
""")
_BUILTINS = _words("""
    abs all any ascii bin bool bytes callable chr complex dict dir display divmod enumerate filter float format
    frozenset hasattr hash hex id int isinstance issubclass iter len list map max min next oct ord pow print range repr
    reversed round set slice sorted str sum tuple type zip
""")
# A method is known if one of these types has it. Any other may belong to anything, such as a model stored in a table.
_DATA_TYPES = _words("""
    builtins.str builtins.bytes builtins.float builtins.int builtins.list builtins.dict builtins.set collections.Counter
    datetime.datetime datetime.timedelta re.Pattern re.Match numpy.ndarray pandas.DataFrame pandas.Series
    pandas.MultiIndex pandas.DatetimeIndex pandas.Timestamp pandas.Categorical pandas.Series.str pandas.DataFrame.plot
    pandas.core.groupby.DataFrameGroupBy pandas.core.resample.Resampler polars.DataFrame polars.LazyFrame polars.Series
    polars.Expr polars.expr.string.ExprStringNameSpace pyarrow.Table matplotlib.axes.Axes matplotlib.figure.Figure
""")
_CONTAINERS: tuple[Any, ...] = (list, tuple, set, frozenset, dict, collections.Counter, collections.OrderedDict)

_MUTATOR = re.compile(
    r"append(left)?|extend(left)?|insert|remove|pop(left|item)?|clear|sort|reverse|rotate|update|setdefault|add|discard"
    r"|subtract|\w+_update|move_to_end|fill|put|resize|partition|set(field|flags|diag)|byteswap|isetitem|scatter"
    r"|insert_column|replace_column|drop_in_place|(partial_)?fit(_transform|_predict)?|__(set|del|i)\w+"
)
# These methods surely change a list, a set or an array. On a frame or a plot they may only read.
_AMBIGUOUS_MUTATORS = _words("add subtract sort partition clear scatter")
_MUTABLE_LIBRARIES = _words("builtins collections numpy")
_TORCH_MUTATOR = re.compile(r"[a-z]\w*[a-z]_")
_WRITES_FIRST_ARGUMENT = re.compile(
    r"shuffle|copyto|put(mask|_along_axis)?|place|fill_diagonal|at|heap(ify|push|pop)|insort|setattr|delattr"
)
_WRITING_OPTION = re.compile(r"in_?place|copy|overwrite\w*")
_RAW_ACCESS = _words("array values to_numpy asarray _values _mgr __array__")
_FILE_WRITER = re.compile(
    r"to_(?!(list|dict|numpy|frame|series|datetime|numeric|timedelta|period|pandas)$)\w+|(im)?save\w*|write\w*|sink_\w+"
    r"|tofile|dump|\w*open\w*|memmap|\w*Writer|\w*Store|\w*Pages|print_\w+|\w*(sql|database|pickle)\w*"
)
_SQL_WRITE = re.compile(
    r"(?:^|;|\))\s*(?:insert\s+(?:or\s+\w+\s+)?into|update\s+\S+\s+set|delete\s+from|(?:replace|merge)\s+into"
    r"|(?:create|drop|alter)\s+(?:\w+\s+){0,3}(?:table|view|index|schema|database|trigger)|truncate\s)",
    re.IGNORECASE,
)
_SENDING_METHODS = _words("write writelines truncate commit executemany sendall")
_ADVANCING_METHODS = _words("send throw close __next__ get_chunk read readline readlines")
_CONSUMERS = _words("next list tuple set dict sorted sum min max any all deque Counter enumerate zip map filter islice")
_REACHES_ANY_VARIABLE = re.compile(r"globals|locals|vars|eval|exec|get_ipython|__main__|Out|_oh|_{1,3}|_\d+")
_MAGIC_ON_ANY_VARIABLE = re.compile(r"run|reset\w*|xdel|store|rerun")
_NEW_VALUE = ast.Constant | ast.JoinedStr | ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp | ast.SetComp


@dataclass(frozen=True)
class Use:
    """Something that the code visibly does to a variable."""

    name: str
    how: str  # "binds", "writes", "advances" (an iterator) or "sends" (through a file or a connection)
    method: str = ""
    direct: bool = True  # to the variable itself, not to something inside it
    at_once: bool = True  # not in a function that the code only defines


@dataclass
class Effects:
    """What a piece of code may do. The names are those of global variables."""

    reads: set[str] = field(default_factory=set)  # read before the code has bound them
    binds: set[str] = field(default_factory=set)  # bound or deleted
    uses: list[Use] = field(default_factory=list)
    shallow: set[str] = field(default_factory=set)  # the object may change, but nothing inside it
    deep: set[str] = field(default_factory=set)  # anything inside may change
    words: set[str] = field(default_factory=set)  # the names of all attributes and variables
    plain: bool = True
    writes: bool = False  # it shows some sign of changing an object
    anything: bool = False  # it can reach variables without naming them
    awaits: bool = False

    @property
    def raw(self) -> bool:
        """Whether the code may reach a frame's arrays directly, which bypasses pandas' copy-on-write."""
        return not self.words.isdisjoint(_RAW_ACCESS)

    def written(self) -> set[str]:
        return {use.name for use in self.uses if use.how in ("binds", "writes")}

    def may_change(self, name: str) -> bool:
        return self.anything or name in self.binds or name in self.shallow or name in self.deep


def effects_of(code: str, namespace: Mapping[str, Any]) -> Effects:
    """The effects of a cell. It looks at the types of the variables that the cell names, and runs no user's code."""
    if len(code) > _MAX_CODE:
        return Effects(plain=False, anything=True)
    try:
        names = {name for _, scope in analyse(code).statements for name in scope.free | scope.later | scope.bound}
        kinds = frozenset((name, _kind_of(_value_of(name, namespace))) for name in names)
        return _visited(code, kinds, len(sys.modules)).effects_with(namespace)
    except RecursionError:
        return Effects(plain=False, anything=True)


def only_reads_files(code: str, namespace: Mapping[str, Any]) -> bool:
    """Whether the code plainly writes no file and starts no program."""
    effects = effects_of(code, namespace)
    # A write to an array may reach a file that the array is mapped from.
    return effects.plain and not effects.deep and not any(map(_FILE_WRITER.fullmatch, effects.words))


@functools.lru_cache(maxsize=2048)
def effects_of_function(code: types.CodeType) -> Effects:
    """The effects of a function, from its bytecode, since it may have no source. Do not change the shared result."""
    effects = Effects(plain=False, words=set(code.co_names))
    writes = any(_MUTATOR.fullmatch(word) for word in code.co_names)
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS", "IMPORT_NAME"):
            effects.reads.add(step.argval)
        elif step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            effects.binds.add(step.argval)
        writes |= step.opname in ("STORE_SUBSCR", "STORE_ATTR", "STORE_SLICE", "DELETE_SUBSCR", "DELETE_ATTR")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = effects_of_function(constant)
            effects.reads |= inner.reads
            effects.binds |= inner.binds
            effects.words |= inner.words
            effects.uses += inner.uses
            writes |= inner.writes
        writes |= isinstance(constant, tuple) and "inplace" in constant  # Bytecode holds keyword names as a tuple.
    effects.uses += [Use(name, "binds", at_once=False) for name in effects.binds]
    effects.uses += [Use(name, "writes", direct=False, at_once=False) for name in effects.reads if writes]
    effects.writes = writes
    effects.deep, effects.anything = (
        effects.reads,
        any(map(_REACHES_ANY_VARIABLE.fullmatch, effects.reads - {"vars", "locals"})),
    )
    return effects


@dataclass(frozen=True)
class _Write:
    """A place where the code changes an object."""

    root: str  # the `a` of `a.b[0]`; empty for the result of a call
    shallow: bool  # nothing inside the root changes
    direct: bool  # to the root itself


class _ValueKind(NamedTuple):
    """What `_EffectsVisitor` needs to know of a variable. Unlike the value, it can be kept in a cache."""

    path: str  # of a module, a class or a function
    package: str
    is_frame: bool
    is_container: bool


def _kind_of(value: object) -> _ValueKind:
    library = package(type(value))
    is_frame = library == "pandas" and class_name(type(value)) == "DataFrame"
    return _ValueKind(_path_of(value), library, is_frame, _is_container(value))


def _value_of(name: str, namespace: Mapping[str, Any]) -> object:
    return namespace.get(name, vars(builtins).get(name))


@functools.lru_cache(maxsize=16)
def _visited(code: str, kinds: frozenset[tuple[str, _ValueKind]], _module_count: int) -> "_EffectsVisitor":
    """The visit of a cell, cached since a step needs it often. It reads loaded libraries, so an import renews it."""
    visitor = _EffectsVisitor(dict(kinds))
    visitor.visit_cell(code)
    return visitor


class _EffectsVisitor(ast.NodeVisitor):
    def __init__(self, kinds: Mapping[str, _ValueKind]) -> None:
        self._kinds = collections.defaultdict(lambda: _kind_of(None), kinds)
        self._effects = Effects()
        self._surely_bound: set[str] = set()  # by the statements visited so far
        self._aliases: set[str] = set()  # bound by the code to what may be part of an older variable
        self._imports: dict[str, str] = {}  # the dotted path of each name that the code imports
        self._functions: set[str] = set()  # that the code defines
        self._methods: set[str] = set()  # that the code calls
        self._indirect_methods: set[str] = set()  # called on something other than a variable
        self._written: list[_Write] = []
        self._called: set[ast.expr] = set()
        self._at_once = True

    def visit_cell(self, code: str) -> None:
        cell, effects = analyse(code), self._effects
        if cell.tree is None:
            self._note_unknown_code(code)
        for statement, scope in cell.statements:
            effects.reads |= (scope.free | scope.later | scope.optional) - self._surely_bound
            effects.binds |= scope.bound | scope.bound_later | scope.deleted
            effects.anything |= scope.opaque
            known = len(effects.uses)
            self.visit(statement)
            # Only the uses of older global variables count, not those of locals or of the cell's own new values.
            effects.uses[known:] = [
                use
                for use in effects.uses[known:]
                if use.name not in self._surely_bound and use.name in scope.free | scope.later
            ]
            effects.uses += [Use(name, "binds") for name in sorted((scope.bound | scope.deleted) - self._surely_bound)]
            if not isinstance(statement, ast.If | ast.Try | ast.While | ast.Match):
                self._surely_bound |= scope.bound

    def effects_with(self, namespace: Mapping[str, Any]) -> Effects:
        """Decide from the variables' present values whether the code is plain, and how deeply each may change."""
        seen = self._effects
        effects = replace(seen, reads={*seen.reads}, binds={*seen.binds}, uses=[*seen.uses], words={*seen.words})
        effects.shallow, effects.deep = set(), set()
        effects.anything |= any(map(_REACHES_ANY_VARIABLE.fullmatch, effects.reads))
        values = (_value_of(name, namespace) for name in effects.reads)
        effects.plain &= not effects.anything
        effects.plain = effects.plain and self._knows_methods(namespace) and all(map(_is_data, values))
        effects.writes = bool(self._written)
        for write in self._written:
            (effects.shallow if write.shallow else effects.deep).add(write.root)
        if not effects.plain or any(map(self._may_reach_others, self._written)):
            effects.deep |= effects.reads
        effects.deep &= effects.reads
        effects.shallow = (effects.shallow & effects.reads) - effects.deep
        return effects

    def _may_reach_others(self, write: _Write) -> bool:
        """Whether the write may land in a variable other than its root."""
        if write.root in self._aliases:
            return True
        if write.shallow:
            return False
        # The code may first have put that variable inside the root, by binding the root or by another write.
        return write.root in self._effects.binds or (not write.direct and len(self._written) > 1)

    def _note_unknown_code(self, text: str) -> None:
        """Code that cannot be followed may read any variable whose name is a word in it."""
        self._effects.plain = False
        self._effects.reads.update(re.findall(r"[^\W\d]\w*", text))

    def _knows_methods(self, namespace: Mapping[str, Any]) -> bool:
        """Whether each method that the code calls is a data library's, and could not be one of a user's class."""
        if self._indirect_methods:
            classes = [value for value in list(namespace.values()) if issubclass(type(value), type)]
            users = [cls for cls in classes if package(cls) not in _LIBRARIES and package(cls) != "collections"]
            if any(method in members(cls) for cls in users for method in self._indirect_methods):
                return False
        return all(map(_is_data_method, self._methods))

    def _use(self, target: ast.AST, how: str, method: str = "") -> None:
        if name := root_of(target, through_calls=how == "sends"):
            self._effects.uses.append(Use(name, how, method, isinstance(target, ast.Name), self._at_once))

    def _write(self, target: ast.AST, method: str = "", *, to_columns: bool = False) -> None:
        name = root_of(target) or ""
        if not name:  # The result of a call may be part of any of its arguments.
            self._aliases.add(name)
        kind, is_direct = self._kinds[name], isinstance(target, ast.Name)
        if method not in _AMBIGUOUS_MUTATORS or (is_direct and kind.package in _MUTABLE_LIBRARIES):
            self._use(target, "writes", method)
        is_whole = kind.is_container or (kind.is_frame and to_columns) or name not in self._effects.reads
        self._written.append(_Write(name, is_direct and is_whole, is_direct))

    def _path(self, node: ast.AST) -> str:
        """`numpy.random.seed` for `np.random.seed`. Empty unless it starts at a module or a library's function."""
        if isinstance(node, ast.Attribute):
            return f"{start}.{node.attr}" if (start := self._path(node.value)) else ""
        if not isinstance(node, ast.Name) or node.id in self._aliases:
            return ""
        return self._imports.get(node.id) or self._kinds[node.id].path

    def visit_Name(self, node: ast.Name) -> None:
        self._effects.words.add(node.id)
        if isinstance(node.ctx, ast.Store):
            self._aliases.add(node.id)
        else:
            self._note_passed_on(node)

    def _note_passed_on(self, node: ast.Name | ast.Attribute) -> None:
        """Code that passes a writing function on, as in `map(np.random.shuffle, rows)`, is not plain."""
        name = self._path(node).rpartition(".")[2] or getattr(node, "attr", "")
        if node not in self._called and _writes_first_argument(name, is_method=not self._path(node)):
            self._effects.plain = False

    def visit_arg(self, node: ast.arg) -> None:
        self._aliases.add(node.arg)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit(node.value)
        for target in node.targets:
            if not (isinstance(target, ast.Name) and isinstance(node.value, _NEW_VALUE)):
                self.visit(target)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._write(node.target, "+=")
        self.visit(node.value)
        if not isinstance(node.target, ast.Name):
            self.visit(node.target)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        self._effects.words.add(node.attr)
        self._note_passed_on(node)
        if not isinstance(node.ctx, ast.Load):
            self._write(node.value, to_columns=node.attr in ("columns", "index"))
        elif _MUTATOR.fullmatch(node.attr) and not self._path(node.value):
            self._write(node.value, node.attr)
        elif _MUTATOR.fullmatch(node.attr) and isinstance(_resolve(self._path(node.value)), type):
            self._effects.plain = False  # as in `list.append(rows, 1)`
        self.visit(node.value)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._write(node.value, to_columns=type(getattr(node.slice, "value", None)) is str)
        self.generic_visit(node)

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            path = start + alias.name
            top = path.partition(".")[0]
            self._imports[alias.asname or alias.name.partition(".")[0]] = path if start or alias.asname else top
            self._effects.plain &= top in _LIBRARIES
            self._effects.words.update(path.split("."))

    visit_ImportFrom = visit_Import

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> None:
        if isinstance(node, ast.FunctionDef):
            self._functions.add(node.name)
            self._effects.plain &= not node.decorator_list
        outer, self._at_once = self._at_once, False
        self.generic_visit(node)
        self._at_once = outer

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> None:
        self._effects.plain = False
        self._effects.awaits |= isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith)
        self.generic_visit(node)

    visit_AsyncFunctionDef = visit_Await = visit_AsyncFor = visit_AsyncWith = visit_Match = visit_ClassDef

    def visit_For(self, node: ast.For | ast.comprehension | ast.Starred) -> None:
        if isinstance(source := node.value if isinstance(node, ast.Starred) else node.iter, ast.Name):
            self._use(source, "advances")
        self.generic_visit(node)

    visit_comprehension = visit_Starred = visit_For

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> None:
        """Visit the `for` clauses first, since their variables may shadow a module's name."""
        for part in sorted(ast.iter_child_nodes(node), key=lambda part: part not in node.generators):
            self.visit(part)

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_Call(self, node: ast.Call) -> None:
        if magic := magic_in(node):
            return self._magic(*magic)
        path, function, name = self._path(node.func), node.func, called_name(node)
        if path:
            self._effects.plain &= _is_known(path)
            self._effects.words.add(path.rpartition(".")[2])
        elif isinstance(function, ast.Attribute):
            self._methods.add(name)
            if not isinstance(function.value, ast.Name) or function.value.id in self._aliases:
                self._indirect_methods.add(name)
            if _TORCH_MUTATOR.fullmatch(name):
                self._write(function.value, name)
        else:
            self._effects.plain &= name in self._functions and name not in self._aliases
        self._called.add(function)
        for target in _written_arguments(node, path, name):
            self._write(target)
        self._note_streams(node, name)
        self._note_code_in_text(node, name)
        self.generic_visit(node)
        return None

    def _note_code_in_text(self, node: ast.Call, name: str) -> None:
        """pandas calls what a string names, as in `df.apply("pop", item="a")` or `df.query("a > @rows.pop()")`."""
        text = getattr(node.args[0], "value", None) if node.args else None
        if type(text) is not str:
            return
        is_method = name in ("apply", "agg", "aggregate") and _MUTATOR.fullmatch(text)
        if is_method or (name in ("eval", "query") and re.search(r"@[\w.]+[(\[]", text)):
            self._note_unknown_code(text)

    def _note_streams(self, node: ast.Call, name: str) -> None:
        """Note what undo cannot take back: a write through a file or a connection, and a read from an iterator."""
        if isinstance(node.func, ast.Attribute):
            constants = (part for first in node.args[:1] for part in ast.walk(first) if isinstance(part, ast.Constant))
            if name in _SENDING_METHODS or _SQL_WRITE.search(" x ".join(str(constant.value) for constant in constants)):
                self._use(node.func.value, "sends")
            elif name in _ADVANCING_METHODS:
                self._use(node.func.value, "advances")
        for argument in arguments_of(node):
            if name in ("to_sql", "write_database"):
                self._use(argument, "sends")
            elif name in _CONSUMERS and isinstance(argument, ast.Name):
                self._use(argument, "advances")

    def _magic(self, name: str, line: str, body: str = "") -> None:
        self._effects.anything |= bool(_MAGIC_ON_ANY_VARIABLE.fullmatch(name))
        self._effects.plain &= name in ("time", "timeit", "capture")
        if name not in magic_syntax.WRAPPERS:
            self._note_unknown_code(f"{line} {body}")
            return
        for code in (magic_syntax.wrapped_code(name, line), body):
            if tree := parse_cell(code):
                self.visit(tree)


def _writes_first_argument(name: str, *, is_method: bool) -> bool:
    """Among methods only `rng.shuffle` writes to its argument: `array.put`, for one, writes to the array itself."""
    return name == "shuffle" if is_method else bool(_WRITES_FIRST_ARGUMENT.fullmatch(name))


def _written_arguments(call: ast.Call, path: str, name: str) -> Iterator[ast.expr]:
    """The operands that a call may change, through `out=`, `inplace=`, `copy=False` or by its nature."""
    receiver = [call.func.value] if isinstance(call.func, ast.Attribute) and not path else []
    by_keyword = [keyword.value for keyword in call.keywords if not isinstance(keyword.value, ast.Constant)]
    for option, value in _options(call, receiver, path, name):
        is_off = isinstance(value, ast.Constant) and value.value is (option == "copy")
        if option in ("out", "target"):
            yield value
        elif option is None or (_WRITING_OPTION.fullmatch(option) and not is_off):
            yield from receiver or call.args or by_keyword
    if _writes_first_argument(path.rpartition(".")[2] or name, is_method=bool(receiver)):
        yield from call.args[:1] or by_keyword


def _options(call: ast.Call, receiver: list[ast.expr], path: str, name: str) -> Iterator[tuple[str | None, ast.expr]]:
    """The arguments with their names, which is None for `**options`. numpy also takes its options by position."""
    yield from ((keyword.arg, keyword.value) for keyword in call.keywords)
    has_star = any(isinstance(argument, ast.Starred) for argument in call.args)
    if (receiver or path.startswith("numpy.")) and (len(call.args) > 1 or has_star):
        names = _positional_names(_resolve(f"numpy.ndarray.{name}" if receiver else path))
        if has_star and "out" in names:  # Any of them may be in that place.
            yield from (("out", argument) for argument in call.args)
        yield from zip(names, [*receiver, *call.args], strict=False)


def _positional_names(function: Any) -> list[str]:
    if hasattr(function, "nin"):  # a ufunc
        return ["in"] * int(function.nin) + ["out"] * int(function.nout)
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]


def _resolve(path: str) -> Any:
    """What a dotted path stands for, if its library is loaded."""
    first, *rest = path.split(".")
    found = sys.modules.get(first)
    for name in rest:
        found = vars(found).get(name) if type(found) is types.ModuleType else getattr(found, name, None)
    return found


def _path_of(value: object) -> str:
    """The dotted path of a module, a class or a function. Empty for any other value."""
    cls = type(value)
    if cls is types.ModuleType:
        return str(vars(value).get("__name__"))
    if issubclass(cls, type):
        return f"{module_name(value)}.{class_name(value)}"  # type: ignore[arg-type]
    is_bound = cls is types.BuiltinFunctionType and type(value.__self__) is not types.ModuleType  # type: ignore[attr-defined]
    if (cls is types.FunctionType or cls is types.BuiltinFunctionType) and not is_bound:
        return f"{value.__module__}.{value.__name__}"  # type: ignore[attr-defined]
    return ""


def _is_known(path: str) -> bool:
    top, name = path.partition(".")[0], path.rpartition(".")[2]
    if path.startswith("numpy.ma."):  # Its functions that change an array look like any other.
        return False
    return top in _LIBRARIES or (top in ("builtins", "IPython") and name in _BUILTINS) or path == "collections.Counter"


def _is_data_method(name: str) -> bool:
    classes = (cls for cls in map(_resolve, _DATA_TYPES) if isinstance(cls, type))
    return any(class_attribute(cls, name) is not ABSENT for cls in classes)


# Telling plain data from objects that may run the user's code.


def _is_container(value: object) -> bool:
    return any(type(value) is container for container in _CONTAINERS)


def _is_data(value: object) -> bool:
    """Whether using the value runs only known code, as far as a sample of its contents shows."""
    level: list[Any] = [value, *_items_by_type(value)]
    room, tables_left = _SAMPLED_ITEMS, _SAMPLED_TABLES
    while level and room > 0:
        room -= len(level)
        containers = list(filter(_is_container, level))
        if not all(_runs_no_unknown_code(item) for item in level if not _is_container(item)):
            return False
        share = max(room // (2 * len(containers) or 1), 1)
        tables = [item for item in level if _is_table(item)][:tables_left]
        tables_left -= len(tables)
        level = [item for container in containers for item in itertools.islice(_items(container), share)]
        level += [cell for table in tables for cell in _some_objects_in(table)]
    return True


def _items_by_type(value: object) -> Iterable[Any]:
    """One item of each type in a container, so that the sample does not miss a rare one."""
    items = list(itertools.islice(_items(value), _SCANNED_ITEMS)) if _is_container(value) else []
    return one_of_each_type(items)


def _is_table(value: object) -> bool:
    cls = type(value)
    return package(cls) in ("numpy", "pandas") and class_name(cls) in ("ndarray", "Series", "DataFrame")


def _some_objects_in(table: Any) -> list[Any]:
    """The first and last cells of the columns that hold Python objects."""
    if not table.size:
        return []
    if package(type(table)) == "numpy":
        return [table.flat[0], table.flat[-1]] if table.dtype == object else []
    if table.ndim == 1:
        return [table.iat[0], table.iat[-1]] if table.dtype == object else []
    if table.shape[1] > _SAMPLED_ITEMS:  # Merely listing so many dtypes takes longer than the step.
        return [table.iat[row, column] for column in (0, -1) for row in (0, -1)]
    objects = _resolve("numpy.object_")
    columns = (position for position, dtype in enumerate(table.dtypes) if dtype.type is objects)
    return [table.iat[row, column] for column in itertools.islice(columns, _SAMPLED_COLUMNS) for row in (0, -1)]


def _items(container: Any) -> Iterable[Any]:
    return dict.values(container) if isinstance(container, dict) else container


def _runs_no_unknown_code(value: object) -> bool:
    cls = type(value)
    if path := _path_of(value):
        return _is_known(path)
    if any(class_attribute(cls, method) is not ABSENT for method in ("__next__", "__call__", "close", "spawn", "seed")):
        return False
    is_value = any(cls is known for known in (str, bytes, int, float, bool, complex, range, slice, types.NoneType))
    return is_value or package(cls) in _LIBRARIES
