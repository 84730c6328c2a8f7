"""What read_file gives for a data file: a profile of each table in it, as far as `share` allows."""

import csv
import io
import json
import lzma
import re
import zipfile
import zlib
from importlib import import_module
from pathlib import Path

from ipy_agent.core.errors import ToolError
from ipy_agent.core.text import count, shorten, size, some
from ipy_agent.data import EVERYTHING, Sharing
from ipy_agent.data.files.profile import Remark, TableProfile, describe
from ipy_agent.data.files.stored_tables import read_stored
from ipy_agent.data.files.text_tables import Excerpt, csv_table, json_lines_table
from ipy_agent.safety.secrets import without_private_keys
from ipy_agent.tools.base import Context, Output
from ipy_agent.tools.text_files import TextScan, doubt_about, encoding_of, shown, with_lf

_CSV = (".csv", ".tsv", ".tab", ".psv")
_JSON_LINES = (".jsonl", ".ndjson")
_MAYBE_CSV = (".txt", ".dat")
_COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zip": "zipfile", ".zst": "zstd"}
_STORED = ".xlsx .xlsm .xls .ods .parquet .pq .sqlite .sqlite3 .db .db3 .duckdb .ddb".split()
TABLE_SUFFIX = re.compile(
    rf"(?:(?:{'|'.join(map(re.escape, _CSV + _JSON_LINES))})(?:{'|'.join(map(re.escape, _COMPRESSED))})?"
    rf"|{'|'.join(map(re.escape, _STORED))})(?![a-z0-9_]|\.[a-z0-9])",
    re.IGNORECASE,
)

_TABLE_BYTES = 1940  # 2 kB, with the closing line
_WHOLE_BYTES = 2_000_000  # A larger file is sampled.
_SAMPLE_BYTES = 500_000
_PROBES, _PROBE_BYTES = 100, 40_000  # the pieces of a large file whose lines are counted
_FEWEST_ROWS = 50  # A shorter .txt file is given as it is.


def is_data_file(path: Path) -> bool:
    """Whether the name says that the file holds tables."""
    return any(found.end() == len(path.name) for found in TABLE_SUFFIX.finditer(path.name))


def is_stored(path: Path) -> bool:
    """Whether the name is that of a workbook, a Parquet file or a database."""
    return path.suffix.lower() in _STORED


def profile(context: Context, path: Path, encoding: str, *, wants_lines: bool) -> Output | None:
    """None if the file holds no table, or if it has the lines that the model wants."""
    suffix = path.suffix.lower()
    if is_stored(path):
        return _stored_profile(context, path)
    if is_data_file(path) and suffix in _COMPRESSED:
        return _text_profile(context, path, encoding)
    if (is_data_file(path) or suffix in _MAYBE_CSV) and not (wants_lines and context.values):
        return _text_profile(context, path, encoding)
    return None


def _stored_profile(context: Context, path: Path) -> Output | None:
    file = read_stored(path, context.frontend.tick)
    detail = f" {shorten(context.mask(file.detail), 200)}" if context.values and file.detail else ""
    if file.fault and not file.tables:
        raise ToolError(f"{shown(path)} has no profile: {file.fault}.{detail} Or open it with run_python.")
    if not file.format:
        return None
    title = f"{shown(path)} ({file.format}, {size(path.stat().st_size)})"
    sharing = _sharing(context, path, file.tables)
    if file.format == "Parquet":
        [table] = file.tables
        return _output(context, [_described(context, table, title, sharing)], table.rows)

    def name_of(name: str, kind: str) -> str:
        # A sheet is often named after a value, and so is a table that code has made.
        is_known = sharing.allows(name) or (re.fullmatch(r"Sheet ?\d*", name) if kind == "Sheet" else sharing.catalogs)
        return json.dumps(shorten(context.mask(name), 100), ensure_ascii=False) if is_known else "<name withheld>"

    kind = "Sheet" if file.tables and file.tables[0].kind == "Sheet" else "Table"
    total = count(len(file.tables) + len(file.others), kind.lower())
    room = min(_TABLE_BYTES - len(title.encode()), (context.room - 2000) // max(len(file.tables), 1))
    parts = [f"{title}: {total}."]
    for table in file.tables:
        heading = f"{table.kind} {name_of(table.name, kind)}"
        parts.append(_described(context, table, heading, sharing, max(room, 300)))
    if file.others:
        parts.append(f"Not read: {some([name_of(name, kind) for name in file.others[:1000]], 50)}.")
    if file.fault:
        parts.append(f"The rest was not read: {file.fault}.{detail}")
    return _output(context, parts, total)


def _text_profile(context: Context, path: Path, given: str) -> Output | None:
    compression = _COMPRESSED.get(path.suffix.lower(), "")
    suffix = Path(path.stem if compression else path.name).suffix.lower()
    if compression:
        excerpt, encoding = _decompressed(context, path, compression, given)
    else:
        context.seen_files.note(path)
        excerpt, encoding = _excerpt(context, path, given)
    if not excerpt.start.strip() or (suffix in _MAYBE_CSV and excerpt.start.count("\n") < _FEWEST_ROWS):
        return None
    try:
        table = json_lines_table(excerpt) if suffix in _JSON_LINES else csv_table(excerpt)
    except (csv.Error, ValueError):
        return None
    if suffix in _MAYBE_CSV and not (table.header and table.width > 1 and table.is_regular):
        return None
    if not given and not encoding.startswith("utf"):
        table.remarks.insert(0, Remark(doubt_about(encoding).removesuffix(".")))
    elif "\ufffd" in excerpt.start + excerpt.end:
        table.remarks.insert(0, Remark(f"Some bytes may not be {encoding}. `encoding` can name another"))
    facts = ["JSON Lines" if suffix in _JSON_LINES else "CSV", compression and "compressed", encoding]
    title = f"{shown(path)} ({', '.join(filter(None, facts))}, {size(path.stat().st_size)})"
    parts = [_described(context, table, title, _sharing(context, path, [table]))]
    if context.values and not (compression or context.small_model):
        parts.append("[For raw lines, give `offset`.]")
    return _output(context, parts, table.rows)


def _described(context: Context, table: TableProfile, title: str, sharing: Sharing, room: int = _TABLE_BYTES) -> str:
    """A small model gets no rows. It would take a minute to read them, and then answer from those few."""
    return describe(table, title, sharing, context.mask, room, rows=not context.small_model)


def _excerpt(context: Context, path: Path, given: str) -> tuple[Excerpt, str]:
    try:
        encoding = TextScan(path, context.frontend.tick, given).encoding
    except ToolError:
        if context.values:
            raise
        return Excerpt("", True), ""
    total = path.stat().st_size
    with path.open("rb") as stream:
        if total <= _WHOLE_BYTES:
            text = _decoded(stream.read(_WHOLE_BYTES), encoding)
            return Excerpt(text, True, lines=text.count("\n")), encoding
        start = _decoded(stream.read(_SAMPLE_BYTES), encoding)
        # Lines are counted all through the file, since rows often grow longer as it goes on.
        line_ends, step = 0, total // _PROBES // 4 * 4
        for probe in range(_PROBES):
            stream.seek(probe * step)
            line_ends += with_lf(stream.read(min(step, _PROBE_BYTES)).decode(encoding, "replace")).count("\n")
        stream.seek((total - _SAMPLE_BYTES // 5) // 4 * 4)  # between characters, in UTF-16 and UTF-32 too
        end = _decoded(stream.read(_SAMPLE_BYTES), encoding).partition("\n")[2]
    lines = line_ends * total / (_PROBES * min(step, _PROBE_BYTES))
    start = start.rpartition("\n")[0]
    if line_ends < _PROBES * 10:  # Lines this long are seldom hit, so the first ones give the better estimate.
        below_header = start.partition("\n")[2].encode(encoding, "replace")
        lines = total * start.count("\n") / max(len(below_header), 1)
    return Excerpt(start, False, end, lines), encoding


def _decompressed(context: Context, path: Path, module: str, given: str) -> tuple[Excerpt, str]:
    try:
        if module == "zstd":
            file = read_stored(path, context.frontend.tick, _WHOLE_BYTES + 1)
            if file.fault:
                raise ToolError(f"{shown(path)} has no profile: {file.fault}. Or open it with run_python.")
            data = file.decompressed.encode("latin-1")
        elif module == "zipfile":
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
                if len(names) != 1:
                    raise ToolError(f"{shown(path)} holds {count(len(names), 'file')}. Open it with run_python.")
                with archive.open(names[0]) as member:
                    data = member.read(_WHOLE_BYTES + 1)
        else:
            with import_module(module).open(path) as stream:
                data = stream.read(_WHOLE_BYTES + 1)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ToolError(
            f"{shown(path)} cannot be decompressed ({type(error).__name__}). It may be damaged, or misnamed."
        ) from None
    encoding = encoding_of(data, given)
    text, whole = _decoded(data, encoding), len(data) <= _WHOLE_BYTES
    if "\0" in text:
        return Excerpt("", True), encoding
    return Excerpt(text, True, lines=text.count("\n")) if whole else Excerpt(text.rpartition("\n")[0], False), encoding


def _decoded(data: bytes, encoding: str) -> str:
    return without_private_keys(with_lf(data.decode(encoding, "replace").removeprefix("\ufeff")))


def _sharing(context: Context, path: Path, tables: list[TableProfile]) -> Sharing:
    """What may be told of `tables`, once `KnownNames` has learned those headers that plainly hold names."""
    if context.values:
        return EVERYTHING
    sharing = context.frontend.on_main(context.sharing)
    for table in tables:
        if table.header and table.is_regular and (table.kind != "Table" or sharing.catalogs):
            context.known_names.header(path, _as_plain_csv(table))
    return sharing


def _as_plain_csv(table: TableProfile) -> str:
    """The header over a row with a number wherever a column cannot hold words, which is how `KnownNames` knows it."""
    is_text = {column.name: column.type in ("text", "empty", "boolean") for column in table.columns}
    names = table.header
    stream = io.StringIO()
    csv.writer(stream).writerows([names, ["text" if table.is_grid and is_text[name] else "1" for name in names]])
    return stream.getvalue()


def _output(context: Context, parts: list[str], summary: str) -> Output:
    if context.values:
        return Output("\n".join(parts), summary)
    return Output.plain("\n".join([*parts, "[Values are not shared.]"]), summary)
