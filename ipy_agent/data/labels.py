"""Which labels may go to the model under `share = "schema"`.

A pivot, a transpose or a dict makes labels out of values, and nothing in the result says so. A label therefore goes
only if it is known to be a name: code uses it as one, a prompt quotes it, it heads a column in a file that code reads,
or it belongs to a table that is still as it was loaded.
"""

import ast
import csv
import io
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ipy_agent.core import magic_syntax
from ipy_agent.core.text import count, some
from ipy_agent.data.objects import Kind, first_items, listed, own_library, type_of, user_variables
from ipy_agent.data.tables import Schema, known_schema, table_of
from ipy_agent.kernel.analysis import called_name, magic_in, parse_cell
from ipy_agent.kernel.shell import Shell

WITHHELD = "<label withheld>"
HIDDEN = "<hidden as a secret>"

_HEADER_SAMPLE = 500_000  # characters
_MAX_COLUMNS = 2_000
_MAX_FILES = 20  # of a list of paths
_MAX_CODE = 200_000  # characters of a cell
_LIBRARY_NAMES = re.compile(
    r"index|count|len|size|sum|mean|std|min|max|median|proportion|variable|value|statistic|x|y|right|_merge"
    r"|(level_|column_?|dim_|f|Unnamed: )\d{1,4}"
)
_MISSING = frozenset("na nan n/a #n/a n.a. null none nil missing unknown".split())
_TEXT_TYPE = re.compile(r"object|str|large_string|varchar|categor", re.I)
_NESTED_TYPE = re.compile(r"(struct|record|union)[(<]", re.I)
_FIELD = re.compile(r"[(<,] ?([^,(<:]+):")
_QUOTED = re.compile(r"""`([^`\n]{1,80})`|"([^"\n]{1,80})"|(?<!\w)'([^'\n]{1,80})'""")


@dataclass(frozen=True)
class Sharing:
    """What the model may be told: all values, or only those labels that `is_name`. A label is given as its text."""

    values: bool
    is_name: Callable[[str], bool] = lambda _: False
    catalogs: bool = False  # whether the columns in a database's catalog are known to be names
    may_read: Callable[[Path], bool] = lambda _: False  # whether a source file may be read without asking

    def allows(self, label: str) -> bool:
        return self.values or self.is_name(label)

    def label(self, label: str) -> str:
        return label if self.allows(label) else WITHHELD

    def some(self, labels: Sequence[str], most: int) -> str:
        """The first few labels that may be told, and how many others there are: "age, fare and 3 more"."""
        shown = [label for label in labels if self.allows(label)]
        if len(shown) == len(labels):
            return some(shown, most)
        if not shown:
            return WITHHELD if len(labels) == 1 else f"<{len(labels):,} labels withheld>"
        return f"{', '.join(shown[:most])} and {len(labels) - len(shown[:most]):,} more"

    def columns(self, schema: Schema, width: int | None, room: int) -> str:
        """Names and types in about `room` characters. `schema` may be only the first of `width` columns."""
        shown = [f"{name} ({self.dtype(dtype)})" for name, dtype in schema if self.allows(name)]
        withheld = [self.dtype(dtype) for name, dtype in schema if not self.allows(name)]
        text = listed(shown, room, (width or len(schema)) - len(withheld))
        if not withheld:
            return text
        counted = f"<{count(len(withheld), 'label')} withheld> ({listed(list(dict.fromkeys(withheld)), 100)})"
        return f"{text}, {counted}" if shown else ", ".join(filter(None, [counted, text]))

    def dtype(self, dtype: str) -> str:
        """The dtype as it may be told. The field names of a struct are labels too, and may have to be withheld."""
        if self.values or not (nested := _NESTED_TYPE.search(dtype)):
            return dtype
        fields = _FIELD.findall(dtype)
        is_known = fields and len(fields) == dtype.count(":") and "…" not in dtype and all(map(self.allows, fields))
        return dtype if is_known else f"{dtype[: nested.end(1)]} (fields withheld)"


EVERYTHING = Sharing(values=True)


class KnownNames:
    """Gathers the labels that are known to be names. Nothing is read until `sharing` is called."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._code = _CodeFacts()
        self._unread: set[str] = set()
        self._read: set[int] = set()
        self._columns: set[str] = set()  # the columns of files and loaded tables, without case and punctuation
        self._files: dict[str, tuple[int, int]] = {}

    def saw_code(self, source: str) -> None:
        """Take note of code that the agent runs, which IPython's history may not hold."""
        self._unread.add(source)

    def saw_prompt(self, prompt: str) -> None:
        """Take the words that the user's prompt quotes to be names."""
        self._code.labels.update("".join(groups) for groups in _QUOTED.findall(prompt[:_MAX_CODE]))

    def sharing(self) -> Sharing:
        """What may be told under `schema`, given all the code that has run so far. Call it on the main thread."""
        self._read_code()
        variables = user_variables(self._shell)
        written = self._written(variables)
        for path in _paths(self._code.reads, variables):
            if Path(path).name not in written:
                self._read_file(path)
        for name, calls in self._code.as_loaded().items():
            if name in variables and not any(Path(path).name in written for path in _paths(calls, variables)):
                self._read_table(variables[name], calls)
        return Sharing(False, self._is_name, catalogs=not self._code.fills_tables)

    def header(self, path: Path, start: str) -> tuple[str, list[str]]:
        """The delimiter and the names of a CSV file that begins with `start`. No names if they may be values."""
        self._read_code()
        delimiter, names = _header(start)
        if path.name in self._written(user_variables(self._shell)) and not all(map(self._is_name, filter(None, names))):
            return delimiter, []
        self._learn(names)
        return delimiter, names

    def _is_name(self, label: str) -> bool:
        if label in self._code.labels or _normalized(label) in self._columns or _LIBRARY_NAMES.fullmatch(label):
            return True
        if label.startswith(("(", "'", '"')):  # A tuple from a MultiIndex, or a name that `label` has quoted.
            with suppress(ValueError, SyntaxError):
                parsed = ast.literal_eval(label)
                parts = parsed if type(parsed) is tuple else [parsed]
                return all(type(part) is str and (not part or self._is_name(part)) for part in parts)
        stem, _, suffix = label.rpartition("_")  # As in Fare_mean, or Age_x after a merge.
        return bool(stem and _LIBRARY_NAMES.fullmatch(suffix) and self._is_name(stem))

    def _learn(self, names: Iterable[str]) -> None:
        self._columns.update(filter(None, map(_normalized, names)))

    def _read_code(self) -> None:
        sources, self._unread = [*self._shell.history_manager.input_hist_raw, *self._unread], set()
        for source in sources:
            if hash(source) not in self._read:
                self._read.add(hash(source))
                self._code.read(source)

    def _written(self, variables: dict[str, object]) -> set[str]:
        """The names of the files that code has saved. Their headers may have been made from values."""
        return {Path(path).name for path in _paths(self._code.writes, variables)}

    def _read_file(self, path: str) -> None:
        file = Path(os.path.expanduser(path))  # noqa: PTH111 (unlike Path's, it leaves an unknown ~user alone)
        with suppress(Exception):  # Most of these paths are no file, and a damaged file gives no names.
            status = file.stat()
            if file.is_file() and self._files.get(path) != (state := (status.st_mtime_ns, status.st_size)):
                self._files[path] = state
                self._learn(_file_columns(file))

    def _read_table(self, value: object, calls: list["_FileCall"]) -> None:
        """Learn the columns of a table that `calls` loaded, unless they may really be its first row of data."""
        schema: Schema = ()
        with suppress(Exception):  # Not a table after all, or half built.
            if type_of(value).kind is Kind.TABLE:
                schema = table_of(value).schema(_MAX_COLUMNS)
            elif known := known_schema(value, _MAX_COLUMNS):
                schema = known[1]
        names = [name for name, _ in schema]
        if any(map(_is_number, names)):
            return
        if any(_QUERY.fullmatch(call.name) for call in calls) and self._code.fills_tables:
            return
        if any(_HEADER_READER.search(call.name) for call in calls) and not any(
            not _TEXT_TYPE.match(dtype) and _has_letter(name) for name, dtype in schema
        ):
            return
        self._learn(names)


def _normalized(label: str) -> str:
    """A label without case and punctuation, so that tidying "Unit Price" to unit_price leaves it a known name."""
    return "".join(filter(str.isalnum, label.casefold()))


# The headers of files


def _file_columns(file: Path) -> list[str]:
    suffix = file.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            return _header(stream.read(_HEADER_SAMPLE))[1]
    if suffix == ".parquet" and (arrow := sys.modules.get("pyarrow.parquet")):
        return list(arrow.read_schema(file).names)
    if suffix == ".parquet" and (polars := sys.modules.get("polars")):
        return list(polars.read_parquet_schema(file))
    return []


def _header(start: str) -> tuple[str, list[str]]:
    """A CSV file's delimiter and first row. The row is given only if it is plainly a header, and not more data."""
    delimiter = max(",;\t|", key=start.partition("\n")[0].count)
    try:
        rows = list(islice(filter(None, csv.reader(io.StringIO(start), delimiter=delimiter)), 21))
    except csv.Error:
        return delimiter, []
    names, *body = rows or [[]]
    body = body[:-1] or body  # The last row may be cut short.
    if not all(names[1:]) or any(map(_is_number, names)) or any(len(row) != len(names) for row in body):
        return delimiter, []
    columns = zip(names, zip(*body, strict=True), strict=False)
    over_numbers = [name for name, cells in columns if name and _holds_numbers(cells)]
    return delimiter, names if over_numbers and all(map(_has_letter, over_numbers)) else []


def _holds_numbers(cells: tuple[str, ...]) -> bool:
    return all(_is_number(cell) for cell in cells if cell) and any(map(str.isdigit, "".join(cells)))


def _is_number(text: str) -> bool:
    text = text.strip()
    return text.lstrip("+-").replace(".", "").replace(",", "").isdigit() or text.lower() in _MISSING


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


# What code says about labels

_HEADER_READER = re.compile(r"_(csv|table|fwf|excel)$")  # readers that take the first row for names, even if it is data
_QUERY = re.compile(r"read_(sql\w*|database\w*|gbq)|sql")
_LOADER = re.compile(
    rf"(read|scan)_(csv|table|fwf|excel|parquet|feather|ipc|orc|stata|sas|spss|delta|ndjson)|load_dataset|{_QUERY.pattern}"
)
_READS_A_FILE = re.compile(r"read|scan|load|^(csv|parquet)$")
_WRITES_A_FILE = re.compile(r"(to|write|sink|save)(_\w+)?|\w+Writer")
_FILLS_A_TABLE = re.compile(r"to_sql|to_table|to_view|write_database|create|create_view|register|saveAsTable")
_SQL = re.compile(r"\s*(select|with|from|create|copy|(un)?pivot)\s", re.I)
_SQL_FROM_VALUES = re.compile(r"\b(pivot|crosstab)\b|\bcreate\b.*\bas\b(?!.*\bfrom\s+(read_\w+\()?')", re.I | re.S)
_SQL_STRING = re.compile(r"'([^']*)'")
_HOLDS_LABELS = re.compile(r"col|feature|field|header|schema|^(names|dims|on|by|subset)$|_(names?|vars)$", re.I)
_TAKES_LABELS = re.compile(r"rename\w*|set_axis|select|agg|aggregate|namedtuple|toDF")
_KEEPS_LABELS = frozenset(
    "loc iloc head tail sample query filter where dropna drop_nulls fillna fill_null drop drop_duplicates sort "
    "sort_values sort_index set_index astype convert_dtypes replace copy clone collect lazy compute df fetchdf pl "
    "to_pandas".split()
)
_JOINS = ("merge", "join", "concat")
_ONLY_LOOKS = frozenset("print display len type list repr str".split())
_RELABELS = re.compile(r"insert\w*|pipe|hstack|replace_column|rename")
_BINDS_UNSEEN = ("exec", "globals", "run", "store")


@dataclass(frozen=True)
class _FileCall:
    name: str
    path: tuple[str | ast.Name, ...]  # the strings and variables in its arguments


@dataclass
class _CodeFacts:
    """What all the code that has run says about labels. Order is ignored, since a cell may have failed half way."""

    labels: set[str] = field(default_factory=set)
    reads: list[_FileCall] = field(default_factory=list)
    writes: list[_FileCall] = field(default_factory=list)
    # for each variable, the loader calls and the variables that it was assigned from
    sources: dict[str, list[_FileCall | str]] = field(default_factory=lambda: defaultdict(list))
    relabelled: set[str] = field(default_factory=set)  # variables that may have got labels in any other way
    fills_tables: bool = False  # Code may have made a database table whose column names are values.
    binds_unseen: bool = False  # Code may have bound any variable out of sight, as `exec` and `%run` do.

    def read(self, source: str) -> None:
        tree = parse_cell(source) if len(source) <= _MAX_CODE else None
        if tree is None:
            self.binds_unseen |= len(source) > _MAX_CODE
            return
        parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        try:
            for node, parent in parents.items():
                self._read_labels(node)
                if isinstance(node, ast.Call):
                    self._read_call(node)
                elif isinstance(node, ast.Name) and not self._keeps_labels(node, parent, parents):
                    self.relabelled.add(node.id)
                elif isinstance(node, ast.alias):
                    self.relabelled.add(node.asname or node.name)
        except RecursionError:
            self.binds_unseen = True

    def as_loaded(self) -> dict[str, list[_FileCall]]:
        """The variables whose labels can only have come from a loader, with the calls that loaded them."""
        found: dict[str, list[_FileCall]] = {}
        for name in () if self.binds_unseen else self.sources:
            reached: list[_FileCall | str] = [name]
            for source in reached:  # The list grows during the loop.
                if isinstance(source, str):
                    if source in self.relabelled or source not in self.sources:
                        break
                    reached += [more for more in self.sources[source] if more not in reached]
            else:
                if calls := [source for source in reached if isinstance(source, _FileCall)]:
                    found[name] = calls
        return found

    def _read_labels(self, node: ast.AST) -> None:
        match node:
            case ast.Attribute(attr=name):
                self.labels.add(name)
            case ast.keyword(arg=str(name), value=value):
                self.labels.update([name, *(_strings(value) if _HOLDS_LABELS.search(name) else ())])
            case ast.Assign([ast.Name(name) | ast.Attribute(attr=name)], value) if _HOLDS_LABELS.search(name):
                self.labels.update(_strings(value))
            case ast.Subscript(slice=ast.Constant() | ast.List() | ast.Tuple() as key):
                self.labels.update(_strings(key))
            case ast.Dict(keys=keys):
                self.labels.update(text for key in keys if key for text in _strings(key))
            case ast.Constant(str(text)) if _SQL.match(text):
                self._read_sql(text)

    def _read_sql(self, text: str) -> None:
        bare = _SQL_STRING.sub("", text)
        self.labels.update(re.findall(r"[^\W\d]\w*", bare), re.findall(r'"([^"]+)"', bare))
        self.fills_tables |= bool(_SQL_FROM_VALUES.search(text[:5_000]))
        files = self.writes if text.lstrip()[:4].lower() == "copy" else self.reads
        files += [_FileCall("sql", (path,)) for path in _SQL_STRING.findall(text)[:_MAX_FILES]]

    def _read_call(self, node: ast.Call) -> None:
        call = _call(node)
        if call.name in ("run_cell_magic", "run_line_magic"):
            self._read_magic(*magic_in(node))
            return
        texts = [value.value for value in node.args if isinstance(value, ast.Constant) and type(value.value) is str]
        self.labels.update(texts)
        if _TAKES_LABELS.fullmatch(call.name):
            self.labels.update(text for value in node.args for text in _strings(value))
        if call.name in ("namedtuple", "eval"):
            self.labels.update(re.findall(r"\w+", " ".join(texts)))
        self.binds_unseen |= isinstance(node.func, ast.Name) and call.name in _BINDS_UNSEEN[:2]
        self.fills_tables |= bool(_FILLS_A_TABLE.fullmatch(call.name))
        if _WRITES_A_FILE.fullmatch(call.name):
            self.writes.append(call)
        elif _READS_A_FILE.search(call.name):
            self.reads.append(call)

    def _read_magic(self, name: str = "", line: str = "", body: str = "") -> None:
        """Read the code that a magic such as `%timeit` runs. If that cannot be read, it may have done anything."""
        self.binds_unseen |= name in _BINDS_UNSEEN
        if name in magic_syntax.WRAPPERS:
            for source in (magic_syntax.wrapped_code(name, line), body):
                self.binds_unseen |= parse_cell(source) is None
                self.read(source)
        elif name != "agent":  # Any other cell magic may run its body too, as a profiler's does.
            self.relabelled.update(re.findall(r"\b(\w+) *[\[.=),]", body))

    def _keeps_labels(self, name: ast.Name, parent: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
        """Whether this use of a variable cannot give it new labels. For an assignment, this also notes the sources."""
        if isinstance(name.ctx, ast.Store):
            if not isinstance(parent, ast.Assign) or len(parent.targets) > 1:
                return False
            sources = list(_sources(parent.value))
            self.sources[name.id] += filter(None, sources)
            return None not in sources
        match parent, parents.get(parent):
            case (ast.Subscript(ctx=ast.Store(), slice=key), _) | (
                ast.Attribute(),
                ast.Subscript(ctx=ast.Store(), slice=key),
            ):
                columns = key.elts[-1] if isinstance(key, ast.Tuple) and key.elts else key
                return all(isinstance(part, ast.Constant) for part in getattr(columns, "elts", [columns]))
            case ast.Attribute(attr=method, ctx=context), _:
                return not (isinstance(context, ast.Store) or _RELABELS.fullmatch(method))
            case (ast.Call() as call, _) | (ast.List(), ast.Call() as call):
                return called_name(call) in (*_ONLY_LOOKS, *_JOINS)
        return isinstance(parent, ast.Subscript | ast.Expr | ast.Delete)


def _sources(node: ast.expr) -> Iterator[_FileCall | str | None]:
    """The loaders and variables whose labels this table has. None stands for any other origin."""
    match node:
        case ast.Name(name):
            yield name
        case ast.Subscript(value=table) | ast.Attribute(value=table, attr="loc" | "iloc") | ast.ListComp(elt=table):
            yield from _sources(table)
        case ast.List(elts=tables):
            yield from (source for table in tables for source in _sources(table))
        case ast.Call() if _LOADER.fullmatch(called_name(node)):
            yield _call(node)
        case ast.Call(func=ast.Attribute(value=table, attr=method)) if method in _KEEPS_LABELS:
            yield from _sources(table)
        case ast.Call(func=ast.Attribute(value=owner, attr=method), args=[_, *_] as tables, keywords=options) if (
            method in _JOINS and not any(option.arg in ("keys", "axis", "right", None) for option in options)
        ):
            is_module = isinstance(owner, ast.Name) and owner.id in ("pd", "pl", "pandas", "polars")
            yield from (source for table in (tables if is_module else [owner, *tables]) for source in _sources(table))
        case _:
            yield None


def _call(node: ast.Call) -> _FileCall:
    paths = [
        *node.args[:2],
        *(option.value for option in node.keywords if re.search("path|file|source", option.arg or "")),
    ]
    return _FileCall(called_name(node), tuple(part for path in paths for part in _path_parts(path)))


def _path_parts(node: ast.AST) -> Iterator[str | ast.Name]:
    if isinstance(node, ast.Name):
        yield node
    elif isinstance(node, ast.Constant) and type(node.value) is str:
        yield node.value
    for child in ast.iter_child_nodes(node):
        yield from _path_parts(child)


def _strings(node: ast.AST) -> Iterator[str]:
    return (part for part in _path_parts(node) if isinstance(part, str))


def _paths(calls: Iterable[_FileCall], variables: dict[str, object]) -> set[str]:
    """Every path that the calls may mean: each string alone, and all of them joined."""
    paths: set[str] = set()
    for call in calls:
        parts = [[part] if isinstance(part, str) else _as_paths(variables.get(part.id)) for part in call.path]
        firsts = [texts[0] for texts in parts if texts]
        paths.update(["".join(firsts), "/".join(firsts)], *parts)
    return paths - {""}


def _as_paths(value: object) -> list[str]:
    items = first_items(value, _MAX_FILES) if type_of(value).kind is Kind.SEQUENCE else [value]
    return [str(item) for item in items if (type(item) is str and len(item) < 1000) or own_library(item) == "pathlib"]
