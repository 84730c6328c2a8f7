"""Finding the paths that a step's code or command names, directly or through a variable.

Undo takes a change to a named path to be the agent's. Nothing here runs the user's code, so some paths are missed. That
costs little: undo then asks before it takes the change back.
"""

from __future__ import annotations

import ast
import copy
import glob
import inspect
import io
import itertools
import os
import re
import sys
import textwrap
import types
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from ipy_agent.core import magic_syntax
from ipy_agent.core.events import Action
from ipy_agent.core.fileio import is_installed
from ipy_agent.kernel.analysis import arguments_of, called_name, magic_in, parse_cell
from ipy_agent.kernel.effects import only_reads_files
from ipy_agent.safety.shell_parser import commands_in
from ipy_agent.safety.shell_programs import Invocation
from ipy_agent.safety.shell_words import literal
from ipy_agent.undo.files.filesystem import resolve_parent

_MAX_VALUES = 2_000  # possible values of one expression
_MAX_PATHS = 20_000
_MAX_PATH_LENGTH = 1_000
_MAX_SOURCES = 30  # the functions and scripts that are followed from one step
_MAX_SCRIPT_BYTES = 200_000
_MAX_PLAIN_CODE = 20_000
_MAX_STEPS = 50_000  # expressions evaluated for one step
_MAX_ROWS = 100_000  # of a column whose values may name files
_UNKNOWN = "\0"  # stands for a part of a path that only running the code would tell

_PATH_MAKERS = ("Path", "PurePath", "str", "fspath", "join", "joinpath", "expanduser", "abspath", "resolve", "absolute")
_ONLY_READS = re.compile(r"(read|load|scan)\w*|is_?(file|dir)|exists|[ir]?glob|iterdir|listdir|stat|print|display|len")
_OVERWRITES = re.compile(r"(to|write|sink)_\w+|save\w*|dump|imwrite")
_OVERWRITES_IN_OS = ("remove", "unlink", "rmtree", "move", "rename", "replace", "copy", "copy2", "copyfile")
_COMPRESSED = (".gz", ".bz2", ".xz")
_OVERWRITES_ITS_PATH = ("write_text", "write_bytes", "unlink", "rename", "replace")  # methods of Path
# Methods of frames, figures and paths that write the one file that they are given.
_WRITES_ONE_FILE = re.compile(r"(to|write)_(csv|json|parquet|pickle|feather|text|bytes)|savefig")
_INTERPRETERS = ("python", "ipython", "bash", "sh", "rscript", "node", "pytest")
_TEXT_METHODS = ("lower", "upper", "title", "strip", "replace")
_PLACEHOLDER = re.compile(r"%[-\d.]*[sdif]|\{[^{}]*\}")
_INTERPOLATED = re.compile(r"\{(\w+)\}|\$(\w+)")
_FILE_IN_TEXT = re.compile(r"[\w./~-]+\.[A-Za-z]\w*")


@dataclass
class NamedPaths:
    """The absolute paths that a step may write to."""

    overwritten: set[str] = field(default_factory=set)  # plainly written over or removed, with all that is in them
    mentioned: set[str] = field(default_factory=set)  # passed to a call or a program that may write to them
    patterns: set[str] = field(default_factory=set)  # for fnmatch, where a part of the name is computed at run time
    complete: bool = False  # The step can change nothing else, as with a file tool.

    @classmethod
    def of_file_tool(cls, paths: Iterable[Path]) -> NamedPaths:
        return cls({form for path in paths for form in _link_and_target(path)}, complete=True)

    def update(self, other: NamedPaths) -> None:
        self.overwritten |= other.overwritten
        self.mentioned |= other.mentioned
        self.patterns |= other.patterns


def named_paths(action: Action, namespace: Mapping[str, object], folder: Path, *, ran: bool = False) -> NamedPaths:
    """The paths that an action names when started in `folder`. Pass `ran` once `namespace` holds its results."""
    finder = _PathFinder(namespace, str(folder), ran)
    with suppress(RecursionError):
        finder.read_commands(action.command, action.code)
        finder.read_python(action.code, namespace)
    return finder.found


def named_in_notebook(sources: list[str], namespace: Mapping[str, object], folder: Path) -> NamedPaths:
    """The paths that a rerun of these cells would name. `namespace` may hold the values from their last run."""
    finder = _PathFinder(namespace, str(folder), ran=True)
    trees = [tree for source in sources if (tree := parse_cell(source))]
    with suppress(RecursionError):
        for source in sources:
            finder.read_commands("", source)
        finder.read_tree(ast.Module([statement for tree in trees for statement in tree.body], []), namespace)
    return finder.found


def files_named(source: str, namespace: Mapping[str, object], folder: Path) -> tuple[frozenset[str], frozenset[str]]:
    """The files that a cell passes to a call and so may read, and those that it plainly writes over."""
    finder, texts = _PathFinder(namespace, str(folder), ran=True), set[str]()
    if (tree := parse_cell(source)) is None:
        return frozenset(), frozenset()
    with suppress(RecursionError):
        finder.read_commands("", source)
        finder.read_tree(tree, namespace)
        values = _Evaluator(tree, namespace, str(folder), ran=True)
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            owner = _name_and_owner(call)[1]
            for argument in filter(None, [owner, *arguments_of(call)]):
                texts.update(_text(item) for value in values.of(argument) for item in (value, *_items(value)))
    texts = {text for text in texts if _UNKNOWN not in text and len(text) <= _MAX_PATH_LENGTH}
    texts |= {word for text in texts if " " in text for word in _FILE_IN_TEXT.findall(text)}  # in SQL, or a magic
    paths = (os.path.join(folder, os.path.expanduser(text)) for text in sorted(texts)[:_MAX_VALUES])
    written = frozenset(finder.found.overwritten)
    return frozenset(os.path.realpath(path) for path in paths if os.path.isfile(path)) - written, written


def writes_only_named_files(code: str, namespace: Mapping[str, object]) -> bool:
    """Whether the code plainly writes nothing but files of fixed names, so that the workspace need not be scanned."""
    if len(code) > _MAX_PLAIN_CODE or (tree := parse_cell(code)) is None:
        return False
    with suppress(RecursionError):
        rest = _WithoutPlainWrites(tree, namespace).visit(copy.deepcopy(tree))
        return only_reads_files(ast.unparse(rest), namespace)
    return False


class _WithoutPlainWrites(ast.NodeTransformer):
    """Replaces each write to a fixed path with a tuple of its arguments, so that the rest can be checked for writes."""

    def __init__(self, tree: ast.Module, namespace: Mapping[str, object]) -> None:
        self._namespace = namespace
        self._bindings = Counter(
            name
            for node in ast.walk(tree)
            if not (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
            for name in (getattr(node, field, None) for field in ("id", "arg", "name", "asname"))
        )
        self._open_files: list[str] = []

    def visit_With(self, node: ast.With) -> ast.AST:
        match node.items:
            case [ast.withitem(ast.Call(ast.Name("open"), [path, *_], keywords) as call, ast.Name(name))]:
                is_builtin = getattr(self._namespace.get("open", open), "__name__", "") == "open"
                is_plain = not self._bindings["open"] and all(keyword.arg != "opener" for keyword in keywords)
                if is_builtin and is_plain and self._bindings[name] == 1 and self._is_fixed(path):
                    self._open_files.append(name)
                    node.items[0].context_expr = _operands(call)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node.func:
            case ast.Attribute(ast.Name(name), "write" | "writelines") if name in self._open_files:
                return _operands(node)
            case ast.Attribute(owner, method) if _WRITES_ONE_FILE.fullmatch(method) and node.args:
                path = owner if method in _OVERWRITES_ITS_PATH else node.args[0]
                if self._is_fixed(path) and all(k.arg and not k.arg.startswith("partition") for k in node.keywords):
                    return _operands(node) if path is owner else _operands(node, owner)
        return node

    def _is_fixed(self, node: ast.expr) -> bool:
        """Whether `node` is a file's name, as a literal or in a variable that the code does not rebind."""
        match node:
            case ast.Constant(str(text)):
                pass
            case ast.Name(name) if not self._bindings[name] and _is(self._namespace.get(name), (str, PurePath)):
                text = _text(self._namespace[name])
            case _:
                return False
        is_path = len(text) <= _MAX_PATH_LENGTH and _UNKNOWN not in text
        return is_path and bool(os.path.splitext(text)[1]) and not os.path.isdir(text)


def _operands(call: ast.Call, *more: ast.expr) -> ast.Tuple:
    return ast.Tuple([*more, *arguments_of(call)], ast.Load())


def _link_and_target(path: str | Path) -> set[str]:
    """The path with and without its last link followed, since a write follows a link and a removal does not."""
    return {resolve_parent(path), os.path.realpath(path)}


class _PathFinder:
    """Collects the paths in commands and Python, following the user's functions and scripts that they run."""

    def __init__(self, namespace: Mapping[str, object], folder: str, ran: bool) -> None:
        self.found = NamedPaths()
        self._namespace, self._folder, self._ran = namespace, folder, ran
        self._followed: set[object] = set()

    def read_commands(self, command: str, code: str) -> None:
        if re.search("[!%]", code):
            code = _INTERPOLATED.sub(self._filled_in, code)
        reading = commands_in(command, code, Path(self._folder))
        scripts = {script for call in reading.calls if (script := self._read_script(call))}
        for use in reading.uses:
            if use.how == "read" or (use.how == "name" and use.word in scripts):
                continue
            for named, target in use.paths():
                overwrites = use.how in ("overwrite", "remove")
                self._keep({str(target)} if use.how == "remove" else _link_and_target(named), overwrites)
                if use.how == "remove":  # gzip and its kin replace the file with one of a related name.
                    stem, extension = os.path.splitext(target)
                    related = {stem} if extension in _COMPRESSED else {f"{target}{end}" for end in _COMPRESSED}
                    self._keep(related, overwrites=False)

    def _filled_in(self, field: re.Match[str]) -> str:
        """IPython puts a variable's value in place of `{name}` and `$name` in a shell command."""
        text = _text(self._namespace.get(field[1] or field[2]))
        return text if re.fullmatch(r"[\w./~ -]+", text) else field[0]

    def _read_script(self, call: Invocation) -> str:
        """Read the Python that a shell command runs. Returns the script's name, which running it does not change."""
        if call.program not in _INTERPRETERS or (call.has("-m") and call.program == "python"):
            return ""
        script = next(iter(call.operands("-c -W -X")), "")
        if call.program.endswith("python") and call.folder:
            here, self._folder = self._folder, str(call.folder)
            for source in (*call.values("-c"), call.stdin or ""):
                self.read_python(literal(source), {})
            self._read_file(script)
            self._folder = here
        return script

    def _read_file(self, name: str) -> None:
        with suppress(OSError, ValueError):
            path = Path(self._folder, name)
            if path.is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES and self._is_new(path):
                self.read_python(path.read_text("utf-8"), {"__file__": str(path)})

    def _is_new(self, source: object) -> bool:
        """Whether a function or script should be followed: each is followed once, up to a limit."""
        is_new = source not in self._followed and len(self._followed) < _MAX_SOURCES
        self._followed.add(source)
        return is_new

    def read_python(self, source: str, namespace: Mapping[str, object]) -> None:
        if source and (tree := parse_cell(source)):
            self.read_tree(tree, namespace)

    def read_tree(self, tree: ast.Module, namespace: Mapping[str, object]) -> None:
        values = _Evaluator(tree, namespace, self._folder, self._ran)
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            self._read_call(call, values, namespace)

    def _read_call(self, call: ast.Call, values: _Evaluator, namespace: Mapping[str, object]) -> None:
        name, owner = _name_and_owner(call)
        if name in _PATH_MAKERS or _ONLY_READS.fullmatch(name):
            return
        if magic := magic_in(call):  # `read_commands` has already read the `!` lines among these.
            self._read_magic(namespace, *magic)
            return
        for function in values.of(call.func):
            self._read_function(function)
        owners = [value for value in values.of(owner) if not _is(value, str)] if owner else []
        is_path_method = any(_is(value, PurePath) for value in owners)
        mode = _mode(call, 0 if is_path_method else 1)
        if name == "open" and not set(mode) & set("wax+" + _UNKNOWN):
            return
        overwrites = mode.startswith("w") if name == "open" else bool(_OVERWRITES.fullmatch(name))
        if name in _OVERWRITES_IN_OS:  # Lists, frames and strings have methods of these names too.
            overwrites = owner is None or is_path_method or ast.unparse(owner) in ("os", "shutil")
        if not any(_is(value, (list, tuple)) for value in owners):  # `paths.append(...)` writes no file.
            self._add(owners, overwrites=name in _OVERWRITES_ITS_PATH or (name == "open" and overwrites), call=name)
        if is_path_method and name.startswith("write_"):
            return
        for position, argument in enumerate(arguments_of(call)):
            is_source = name.startswith("copy") and position == 0
            if not is_source:
                is_target = position < 2 or position == len(call.args)
                self._add(values.of(argument), overwrites=overwrites and is_target and "a" not in mode[:1], call=name)
                if self._ran and overwrites and is_target and any(map(_is_partly_known, values.of(argument))):
                    self._add(values.with_labels.of(argument), overwrites=False, call=name)

    def _read_magic(self, namespace: Mapping[str, object], name: str, line: str, body: str = "") -> None:
        if name in magic_syntax.WRAPPERS and self._is_new((line, body)):
            self.read_python(magic_syntax.wrapped_code(name, line), namespace)
            self.read_python(body, namespace)
        elif name == "run":
            self._read_file(next((word for word in line.split() if word.endswith(".py")), ""))

    def _read_function(self, function: object) -> None:
        """Follow a function of the user's own, from the notebook or from a module beside it."""
        if type(function) is not types.FunctionType:
            return
        file = function.__code__.co_filename
        if is_installed(file) or file.startswith(os.path.dirname(os.__file__)) or not self._is_new(function):
            return
        with suppress(OSError, TypeError, ValueError, SyntaxError):
            self.read_python(textwrap.dedent(inspect.getsource(function.__code__)), function.__globals__)

    def _add(self, values: Iterable[object], *, overwrites: bool, call: str = "") -> None:
        for value in values:
            if _is(value, (list, tuple)):
                self._add([item for item in _items(value) if not _is(item, (list, tuple))], overwrites=False)
            elif (text := _text(value)) and text != _UNKNOWN and len(text) <= _MAX_PATH_LENGTH:
                self._add_text(text, overwrites, call)

    def _add_text(self, text: str, overwrites: bool, call: str) -> None:
        path = os.path.join(self._folder, os.path.expanduser(text) if text.startswith("~/") else text)
        folder, name = os.path.split(path)
        if _UNKNOWN not in path:
            # Only a removal or a move affects all of a folder: `model.save(".")` overwrites a few files at most.
            reaches_all = not os.path.isdir(path) or call in ("rmtree", "move", "rename")
            self._keep(_link_and_target(path), overwrites and reaches_all)
            if call.startswith("save") and "." not in name:  # np.save and savefig add the extension.
                self.found.patterns.add(f"{glob.escape(resolve_parent(path))}.*")
        # A pattern as wide as `*.csv` would match others' files.
        elif _UNKNOWN not in folder and name.partition(".")[0].strip(_UNKNOWN):
            self.found.patterns.add(glob.escape(os.path.join(os.path.realpath(folder), name)).replace(_UNKNOWN, "*"))
        elif _UNKNOWN not in folder:
            self._keep(_link_and_target(folder), overwrites=False)
        if " " in text:  # The text may be a shell command or SQL with file names in it.
            for word in _FILE_IN_TEXT.findall(text):
                self._keep(_link_and_target(os.path.join(self._folder, word)), overwrites=False)

    def _keep(self, paths: set[str], overwrites: bool) -> None:
        found = self.found
        if len(found.overwritten) + len(found.mentioned) < _MAX_PATHS:
            stored = {
                path for path in paths if not path.startswith(("/dev/", "/proc/")) or path.startswith("/dev/shm/")
            }
            (found.overwritten if overwrites else found.mentioned).update(stored)


class _Evaluator:
    """Works out the values that an expression may have, from the assignments in its code and from the namespace.

    `ast.Starred(items)` stands for any one of the items, as the variable of a loop does.
    """

    def __init__(
        self, tree: ast.AST, namespace: Mapping[str, object], folder: str, ran: bool, labels: bool = False
    ) -> None:
        self._tree, self._namespace, self._folder, self._ran, self._labels = tree, namespace, folder, ran, labels
        self._steps = 0
        self._under_way: set[str] = set()
        self._known: dict[str, list[object]] = {}
        self._assigned: dict[str, list[ast.expr]] = defaultdict(list)
        self._bound: set[str] = set()
        for node in ast.walk(tree):
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    self._assigned[name].append(value)
                case ast.For(ast.Name(name), items) | ast.comprehension(ast.Name(name), items):
                    self._assigned[name].append(ast.Starred(items))
                case ast.For(ast.Tuple(targets), items):
                    for name in (target.id for target in targets if isinstance(target, ast.Name)):
                        self._assigned[name].append(ast.Starred(items) if labels else ast.Constant(_UNKNOWN))
                case ast.arguments(_, parameters, _, _, _, _, defaults):
                    for parameter, default in zip(reversed(parameters), reversed(defaults), strict=False):
                        self._assigned[parameter.arg].append(default)
                case ast.Name(name, ast.Store()) | ast.arg(name):
                    self._bound.add(name)

    @cached_property
    def with_labels(self) -> _Evaluator:
        """A slower evaluator that takes a loop over a frame to yield its labels, for a file per column or group."""
        return _Evaluator(self._tree, self._namespace, self._folder, self._ran, labels=True)

    def of(self, node: ast.expr) -> list[object]:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            return [_UNKNOWN]
        return list(itertools.islice(self._evaluate(node), _MAX_VALUES)) or [_UNKNOWN]

    def _evaluate(self, node: ast.expr) -> Iterable[object]:
        match node:
            case ast.Constant(value):
                return [value]
            case ast.Name(name):
                return self._variable(name)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return [[value for item in items[:_MAX_VALUES] for value in self.of(item)]]
            case ast.Starred(items) if self._labels:
                parts = list(ast.walk(items))
                words = {getattr(part, "attr", None) or _text(getattr(part, "value", None)) for part in parts}
                sources = (self._namespace.get(part.id) for part in parts if isinstance(part, ast.Name))
                return (label for source in sources for label in _labels(source, words))
            case ast.Starred(items):
                return (item for value in self.of(items) for item in _items(value))
            case ast.IfExp(_, one, other):
                return self.of(one) + self.of(other)
            case ast.JoinedStr(parts):
                return map("".join, self._texts(parts))
            case ast.FormattedValue(value, _, None):
                return (str(item) if type(item) is int else _text(item) for item in self.of(value))
            case ast.BinOp(left, ast.Add(), right):
                return map("".join, self._texts([left, right]))
            case ast.BinOp(ast.Constant(str(form)), ast.Mod()) | ast.Call(
                ast.Attribute(ast.Constant(str(form)), "format")
            ):
                return [_PLACEHOLDER.sub(_UNKNOWN, form)]
            case ast.BinOp(left, ast.Div(), right):
                return itertools.starmap(PurePath, self._texts([left, right]))
            case ast.Attribute(owner, name):
                return (_attribute(value, name) for value in self.of(owner))
            case ast.Subscript(owner, ast.Constant(key)):
                return (value.get(key, _UNKNOWN) for value in self.of(owner) if type(value) is dict)
            case ast.Call():
                return self._call(node)
        return []

    def _variable(self, name: str) -> list[object]:
        present = [self._namespace[name]] if name in self._namespace else []
        if name in self._under_way or name not in self._bound:
            return present
        if name not in self._known:
            self._under_way.add(name)
            values = [value for node in self._assigned[name] for value in self.of(node)]
            self._under_way.remove(name)
            # Before the code has run, the namespace still holds the value that it is about to replace.
            self._known[name] = values + present if self._ran else values
        return self._known[name]

    def _texts(self, nodes: Iterable[ast.expr]) -> Iterable[tuple[str, ...]]:
        return itertools.product(*(dict.fromkeys(map(_text, self.of(node))) for node in nodes))

    def _call(self, call: ast.Call) -> Iterable[object]:
        name, owner = _name_and_owner(call)
        if owner and name in _TEXT_METHODS:
            return (_string_method(name, texts) for texts in self._texts([owner, *call.args]))
        if name not in (*_PATH_MAKERS, "cwd", "getcwd", "home", "with_suffix", "glob", "iterdir", "sorted", "list"):
            return []
        paths = [value for value in self.of(owner) if _is(value, PurePath)] if owner else []
        operands = (
            (_text(path), *texts) if path else texts for path in paths or [None] for texts in self._texts(call.args)
        )
        if name in ("sorted", "list"):
            return self.of(call.args[0]) if call.args else []
        if name in ("cwd", "getcwd", "home"):
            return [Path.home() if name == "home" else PurePath(self._folder)]
        if name == "with_suffix":
            return (PurePath(os.path.splitext(parts[0])[0] + parts[-1]) for parts in operands if parts)
        if name in ("glob", "iterdir"):
            patterns = (os.path.join(*parts) + ("/*" if name == "iterdir" else "") for parts in operands if parts)
            return (self._matches(pattern) for pattern in itertools.islice(patterns, _MAX_SOURCES))
        return itertools.starmap(PurePath, filter(None, operands))

    def _matches(self, pattern: str) -> list[PurePath]:
        if _UNKNOWN in pattern or pattern.count("*") > 3:  # Deeper patterns can take minutes to match nothing.
            return []
        return list(map(PurePath, itertools.islice(glob.iglob(pattern, root_dir=self._folder), _MAX_VALUES)))


def _name_and_owner(call: ast.Call) -> tuple[str, ast.expr | None]:
    match call.func:
        case ast.Name(name):
            return name, None
        case ast.Attribute(owner, name):
            return name, owner
    return "", None


def _mode(call: ast.Call, position: int) -> str:
    """The mode that is given to `open`, or by keyword to anything."""
    given = [keyword.value for keyword in call.keywords if keyword.arg == "mode"]
    if called_name(call) == "open":
        given += call.args[position : position + 1]
    return _text(getattr(given[0], "value", None)) if given else "r"


def _is(value: object, kinds: type | tuple[type, ...]) -> bool:
    """Like `isinstance`, which would run the `__class__` property of a proxy."""
    return issubclass(type(value), kinds)


def _text(value: object) -> str:
    """The path that a string, a Path or an open file stands for, or else `_UNKNOWN`."""
    with suppress(AttributeError, ValueError):  # The file may have been detached, or be in memory.
        if any(type(value) is kind for kind in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)):
            value = getattr(value, "name")  # noqa: B009
    if type(value) is str or (_is(value, PurePath) and type(value).__module__.startswith("pathlib")):
        if os.name == "nt" and str(value).replace("/", "\\").startswith("\\\\"):
            return _UNKNOWN  # Looking at a network path would log in to its host, before the code is approved.
        with suppress(UnicodeError):  # No file has a name that the file system cannot encode.
            return os.fsdecode(os.fsencode(str(value)))
    return _UNKNOWN


def _items(value: object) -> Iterable[object]:
    if type(value) is list or type(value) is tuple or type(value) is set or type(value) is dict:
        return list(itertools.islice(value, _MAX_VALUES))
    return []


def _is_partly_known(value: object) -> bool:
    return _UNKNOWN in (text := _text(value)) and text != _UNKNOWN


def _string_method(method: str, texts: tuple[str, ...]) -> str:
    """The result of a string method such as `lower`, given the string and the arguments."""
    with suppress(TypeError):
        if all(_UNKNOWN not in text and len(text) <= _MAX_PATH_LENGTH for text in texts):
            return str(getattr(str, method)(*texts))[: _MAX_PATH_LENGTH + 1]
    return _UNKNOWN


def _labels(value: Any, columns: set[str]) -> Iterable[object]:
    """The names of a frame's columns and the values in these `columns`, or the items of an index or a collection."""
    found = list(_items(value))
    if pandas := sys.modules.get("pandas"):
        if type(value) is pandas.Index:
            found = value[:_MAX_VALUES].tolist()
        elif type(value) is pandas.DataFrame:
            found = value.columns[:_MAX_VALUES].tolist()
            for position in [at for at, name in enumerate(found) if type(name) is str and name in columns]:
                found += value.iloc[:_MAX_ROWS, position].tolist()
    return dict.fromkeys(label for label in found if type(label) is str or type(label) is int)


def _attribute(value: object, name: str) -> object:
    if name in ("parent", "stem", "name") and _is(value, PurePath):
        return getattr(PurePath(_text(value)), name)
    return inspect.getattr_static(value, name, _UNKNOWN)
