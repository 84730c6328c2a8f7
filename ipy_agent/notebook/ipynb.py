"""A notebook that is not open anywhere. Each change gives new bytes in which only the changed lines differ."""

import hashlib
import json
import re
import secrets
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.text import shorten, size
from ipy_agent.notebook.base import AGENTS_MARK, OUR_KEY, Cell


@dataclass(frozen=True)
class Span:
    start: int
    end: int


@dataclass(frozen=True)
class Member(Span):
    """A value in an object or an array."""

    key: str
    gap: str  # the white space before it, or before its key
    colon: str


@dataclass(frozen=True)
class Style:
    """How a text is laid out."""

    newline: str  # empty when it is all on one line
    indent: str
    comma: str
    colon: str
    ascii_only: bool

    @classmethod
    def of(cls, text: str, top: list[Member]) -> "Style":
        gap = top[-1].gap
        newline = next((end for end in ("\r\n", "\n", "\r") if end in gap), "")
        return cls(
            newline,
            gap.rpartition(newline)[2] if newline else "",
            "," if newline else f",{gap}",
            top[-1].colon,
            text.removeprefix("\ufeff").isascii() and bool(_ESCAPED_NON_ASCII.search(text)),
        )

    def written(self, value: Any, depth: int = 0) -> str:
        text = json.dumps(
            value,
            indent=self.indent if self.newline else None,
            separators=(self.comma, self.colon),
            ensure_ascii=self.ascii_only,
        )
        return text.replace("\n", self.newline + self.indent * depth)

    def gap(self, depth: int) -> str:
        """What follows a comma at this depth."""
        return self.newline + self.indent * depth if self.newline else self.comma[1:]


MAX_BYTES = 250_000_000
_USABLE_ID = re.compile(r"\S{1,100}")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass(frozen=True, repr=False)
class NotebookFile:
    name: str
    document: dict[str, Any]  # in format 4, whatever the file is in; only to be read
    cells: list[Cell]
    _text: str
    _major: int

    @classmethod
    def load(cls, path: Path) -> "NotebookFile":
        try:
            if not path.is_file():
                raise ToolError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
            _check_size(path.stat().st_size, path.name)
            text = decoded(path.read_bytes(), path.name)
        except OSError as error:
            raise ToolError(f"{path} cannot be read: {error.strerror}.") from None
        if not text or text.isspace():  # as VS Code's New File leaves it
            return replace(cls.new(), name=path.name)
        return cls._from_text(text, path.name)

    @classmethod
    def parse(cls, data: bytes, name: str) -> "NotebookFile":
        _check_size(len(data), name)
        return cls._from_text(decoded(data, name), name)

    @classmethod
    def _from_text(cls, text: str, name: str) -> "NotebookFile":
        document, major = document_in(text, name)
        return cls(name, document, _named(document["cells"]), text, major)

    @classmethod
    def new(cls) -> "NotebookFile":
        from nbformat import v4

        kernel = {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"}
        empty = v4.new_notebook(metadata={"kernelspec": kernel, "language_info": {"name": "python"}})
        return cls.parse(f"{v4.writes(empty)}\n".encode(), "the new notebook")

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(mapping_at(self.document, "metadata"))

    @property
    def has_cell_ids(self) -> bool:
        return bool(self.document.get("nbformat_minor", 0) >= 5)

    @property
    def language(self) -> str:
        kernel, info = mapping_at(self.metadata, "kernelspec"), mapping_at(self.metadata, "language_info")
        return str(kernel.get("language") or info.get("name") or "python").lower()

    def inserted(self, source: str, cell_type: str, after: str | None) -> tuple[bytes, str]:
        """The new bytes and the new cell's id. `after` is an id, "top", or None for the end."""
        array, style = self._layout()
        if cell_type not in CELL_TYPES:
            raise ToolError(f"There is no cell type {shorten(cell_type)!r}. Use code, markdown or raw.")
        index = len(self.cells) if after is None else 0 if after == "top" else self._index(after) + 1
        stored = self.document["cells"]
        as_string = stored and all(isinstance(cell.get("source"), str) for cell in stored)
        cell: dict[str, Any] = {"cell_type": cell_type, "metadata": {OUR_KEY: AGENTS_MARK}}
        cell["source"] = source if as_string else _LINE.findall(source)
        if cell_type == "code":
            cell |= {"execution_count": None, "outputs": []}
        if self.has_cell_ids:
            cell["id"] = secrets.token_hex(4)
        order = next((list(other) for other in stored if other.keys() == cell.keys()), sorted(cell))
        text = with_item(self._text, array, index, {key: cell[key] for key in order}, style, depth=1)
        return _encoded(text), _named([*stored[:index], cell, *stored[index:]])[index].id

    def edited(self, cell_id: str, source: str) -> tuple[bytes, str]:
        """The new bytes and the cell's id afterwards: a made-up id follows the source."""
        array, style = self._layout()
        index = self._index(cell_id, unless_locked="editable")
        old, stored = self.cells[index], self.document["cells"]
        if old.cell_type not in CELL_TYPES:
            raise ToolError(f"Cell {cell_id} is of a type from a later Jupyter. Ask the user to change it there.")
        if "\r" not in source and 0 < old.source.count("\r\n") == old.source.count("\n"):
            source = source.replace("\n", "\r\n")
        if source == old.source:
            return _encoded(self._text), cell_id
        cleared: dict[str, Any] = {"execution_count": None, "outputs": []} if old.cell_type == "code" else {}
        new = {**stored[index], "source": source, **cleared}
        new_id = _named([*stored[:index], new, *stored[index + 1 :]])[index].id
        span = members(self._text, array.start)[index]
        if new.keys() != stored[index].keys():  # It lacks a field, so it is written anew.
            return _encoded(spliced(self._text, {span: style.written(new, depth=2)})), new_id
        fields, pieces = members_by_key(self._text, span.start), stored[index]["source"]
        changes: dict[Span, str] = {}
        if isinstance(pieces, str):
            changes[fields["source"]] = style.written(source)
        else:
            # nbformat also splits at form feeds and the like; browsers split at "\n" alone.
            lines = source.splitlines(True) if pieces == old.source.splitlines(True) else _LINE.findall(source)
            changes[fields["source"]] = with_strings(self._text, fields["source"], lines, style, depth=3)
        changes |= {fields[key]: json.dumps(value) for key, value in cleared.items() if stored[index][key] != value}
        return _encoded(spliced(self._text, changes)), new_id

    def deleted(self, cell_id: str) -> bytes:
        array, _ = self._layout()
        return _encoded(without_item(self._text, array, self._index(cell_id, unless_locked="deletable")))

    def _layout(self) -> tuple[Span, Style]:
        if self._major < 4:
            raise ToolError(
                f"{self.name} is in notebook format {self._major}, and editing it would rewrite the whole file. "
                "Make a copy in format 4 with `jupyter nbconvert --to notebook`, and edit that."
            )
        top = members_by_key(self._text, self._text.index("{"))
        return top["cells"], Style.of(self._text, list(top.values()))

    def _index(self, cell_id: str, unless_locked: str = "") -> int:
        index = next((index for index, cell in enumerate(self.cells) if cell.id == cell_id), None)
        if index is None:
            raise ToolError(f"{self.name} has no cell {shorten(cell_id)!r}. Read the notebook again for its ids.")
        if unless_locked and self.cells[index].metadata.get(unless_locked) is False:
            raise ToolError(f"Cell {cell_id} is marked as not {unless_locked}. Leave it, or ask the user to unlock it.")
        return index


def _named(stored: list[dict[str, Any]]) -> list[Cell]:
    """A cell with no id of its own is named after its contents, and numbered only among its exact twins."""
    taken, twins, cells = set(), Counter[str](), []
    for raw in stored:
        cell_id, raw = raw.get("id"), usable(raw)
        if not isinstance(cell_id, str) or cell_id in taken or not _USABLE_ID.fullmatch(cell_id):
            contents = json.dumps([raw["cell_type"], "".join(raw["source"]), OUR_KEY in raw["metadata"]])
            digest = hashlib.sha256(contents.encode()).hexdigest()[:8]
            twins[digest] += 1
            cell_id = digest if twins[digest] == 1 else f"{digest}-{twins[digest]}"
        taken.add(cell_id)
        cells.append(Cell.from_json(raw, cell_id))
    return cells


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")  # For a lone surrogate, that is JSON's own escape.


def _check_size(byte_count: int, name: str) -> None:
    if byte_count > MAX_BYTES:
        raise ToolError(
            f"{name} is {size(byte_count)}, and the limit for a notebook is {size(MAX_BYTES)}. "
            "Clearing its outputs would make it smaller."
        )


# From bytes to a notebook in format 4, or to an error that names the fault.
#
# Jupyter opens a notebook that breaks the schema, so reading asks only for the shape that every notebook has.

CELL_TYPES = ("code", "markdown", "raw")
_UNREADABLE = {"output_type": "display_data", "metadata": {}, "data": {"text/plain": "[an output that is damaged]"}}


def decoded(data: bytes, name: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _invalid(name, f"line {line} is not UTF-8, the only encoding that Jupyter opens") from None


def document_in(text: str, name: str) -> tuple[dict[str, Any], int]:
    """The notebook in format 4, and the major format that the text itself is in."""
    document = _json_in(text, name)
    major = document["nbformat"]
    document = document if major == 4 else _upgraded(text.removeprefix("\ufeff"), name)
    if not isinstance(document.get("cells"), list):
        raise _invalid(name, 'it has no list of "cells"')
    for number, cell in enumerate(document["cells"], 1):
        if not isinstance(cell, dict) or not isinstance(cell.get("cell_type"), str):
            raise _invalid(name, f"cell {number} has no cell_type")
        if cell["cell_type"] in CELL_TYPES and not _is_text(cell.get("source", "")):
            raise _invalid(name, f"the source of cell {number} is not text")
    return document, major


def require_valid(data: bytes, name: str) -> None:
    """For what the model writes, which is held to the schema."""
    document = _json_in(decoded(data, name), name)
    major, minor = document["nbformat"], document.get("nbformat_minor", 0)
    try:
        if major > 2 and (fault := _schema_fault(document, major, minor)):  # Format 2 has no schema.
            raise _invalid(name, fault)
    except RecursionError:
        raise _invalid(name, "it holds JSON that is nested too deeply") from None


def usable(cell: dict[str, Any]) -> dict[str, Any]:
    """A cell with every field of the type that its readers expect."""
    known = cell["cell_type"] in CELL_TYPES  # One of a future type may hold anything.
    outputs, number = cell.get("outputs") if known else None, cell.get("execution_count")
    return {
        "cell_type": cell["cell_type"],
        "source": cell.get("source", "") if known else "",
        "metadata": mapping_at(cell, "metadata"),
        "execution_count": number if type(number) is int else None,
        "outputs": [out if _is_output(out) else _UNREADABLE for out in outputs] if isinstance(outputs, list) else [],
    }


def mapping_at(holder: dict[str, Any], key: str) -> dict[str, Any]:
    found = holder.get(key)
    return found if isinstance(found, dict) else {}


def _is_output(output: object) -> bool:
    match output:
        case {"output_type": "stream", "name": _, "text": text}:
            return _is_text(text)
        case {"output_type": "error", "ename": _, "traceback": lines}:
            return _is_text(lines)
        case {"output_type": str(), "data": dict(data)}:
            return all(_is_text(value) for kind, value in data.items() if kind.startswith(("text/", "image/")))
    return False


def _is_text(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and set(map(type, value)) <= {str})


def _json_in(text: str, name: str) -> dict[str, Any]:
    text = text.removeprefix("\ufeff")
    try:
        document: dict[str, Any] = json.loads(text)
    except json.JSONDecodeError as error:
        raise _invalid(name, _json_fault(text, error)) from None
    except (RecursionError, ValueError):
        raise _invalid(name, "it holds JSON that is nested too deeply, or a number that is too long") from None
    major = document.get("nbformat") if isinstance(document, dict) else None
    if type(major) is not int or major not in (2, 3, 4):
        raise _invalid(name, 'it is JSON, but has no "nbformat" of 2, 3 or 4')
    minor = document.get("nbformat_minor", 0)
    if type(minor) is not int or minor < 0:
        raise _invalid(name, '"nbformat_minor" is not a whole number')
    return document


def _json_fault(text: str, error: json.JSONDecodeError) -> str:
    if not text.strip():
        return "it is empty"
    if text.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer, whose contents `git lfs pull` would fetch"
    if text.startswith("<<<<<<<", error.pos):
        return f"line {error.lineno} starts a merge conflict"
    return f"it is not JSON ({error.msg}: line {error.lineno}, column {error.colno})"


def _schema_fault(document: dict[str, Any], major: int, minor: int) -> str:
    from nbformat.validator import iter_validate

    if major == 4 and minor >= 5 and isinstance(document.get("cells"), list):
        # Jupyter opens a notebook whose ids are missing, so we allow that.
        cells = [{"id": "missing", **cell} if isinstance(cell, dict) else cell for cell in document["cells"]]
        document = {**document, "cells": cells}
    try:
        error = next(iter_validate(document, version=major, version_minor=minor), None)
    except TypeError:  # nbformat stumbles while it words this fault.
        return "a cell_type or an output_type is not text"
    if error is None:
        return ""
    path = list(error.relative_path)
    place = []
    if path[:1] == ["cells"] and len(path) > 1:
        place, path = [f"cell {path[1] + 1}"], path[2:]
    if path:
        place.append("/".join(map(str, path)))
    # The library's message starts with the faulty value, which may be a whole output.
    message = error.message.replace(repr(error.instance), "it", 1) if error.validator != "required" else error.message
    if error.validator == "oneOf":
        message = f"it is of no kind that format {major}.{minor} knows"
    return shorten(f"in {', '.join(place)}: {message}" if place else message, 300)


def _upgraded(text: str, name: str) -> dict[str, Any]:
    import nbformat

    try:
        document: dict[str, Any] = json.loads(json.dumps(nbformat.convert(nbformat.reader.reads(text), 4)))
    except Exception as error:  # The converters take the shape of their input on trust.
        raise _invalid(name, f"its old format cannot be converted ({shorten(str(error), 200)})") from None
    for cell in document["cells"]:
        cell.pop("id", None)  # These are random, so they would differ at each reading.
    return document


def _invalid(name: str, fault: str) -> ToolError:
    return ToolError(f"{name} is not a valid notebook: {fault}. Mend that first, or restore an earlier copy.")


# Changing one part of a JSON text, in that text's own style, and no other byte of it.

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n]*")
_COLON = re.compile(r"\s*:\s*")
# An odd run of backslashes, then u. Starting with a literal makes the search about twenty times quicker.
_ESCAPED_NON_ASCII = re.compile(r"\\(?<!\\\\)(?:\\\\)*u(?!00[0-7])")


def members(text: str, start: int) -> list[Member]:
    """The members of the object or array that opens at `start`, in a text known to be valid."""
    found: list[Member] = []
    position = start + 1
    while True:
        gap = _matched(_SPACE, text, position)
        position += len(gap)
        if text[position] in "]}":
            return found
        key = colon = ""
        if text[start] == "{":
            key, position = _DECODER.raw_decode(text, position)
            colon = _matched(_COLON, text, position)
            position += len(colon)
        _, end = _DECODER.raw_decode(text, position)
        found.append(Member(position, end, key, gap, colon))
        position = end + len(_matched(_SPACE, text, end))
        position += text[position] == ","


def members_by_key(text: str, start: int) -> dict[str, Member]:
    return {member.key: member for member in members(text, start)}


def spliced(text: str, changes: dict[Span, str]) -> str:
    for span in sorted(changes, key=lambda span: -span.start):
        text = f"{text[: span.start]}{changes[span]}{text[span.end :]}"
    return text


def with_strings(text: str, array: Span, strings: list[str], style: Style, depth: int) -> str:
    """The array's text once it holds `strings`. Those that it held before keep their spelling."""
    old = members(text, array.start)
    if not old or not strings:
        return style.written(strings, depth)
    usual_gap = old[-1].gap if len(old) > 1 or old[0].gap else style.comma[1:]
    spellings = {json.loads(text[item.start : item.end]): text[item.start : item.end] for item in old}
    gaps = {json.loads(text[item.start : item.end]): item.gap for item in old[1:]}
    parts = [
        (gaps.get(string, usual_gap) if index else old[0].gap) + (spellings.get(string) or style.written(string))
        for index, string in enumerate(strings)
    ]
    return f"[{','.join(parts)}{text[old[-1].end : array.end]}"


def with_item(text: str, array: Span, index: int, value: Any, style: Style, depth: int) -> str:
    """The whole text, with `value` put into the array at `index`."""
    items = members(text, array.start)
    if not items:
        return spliced(text, {array: style.written([value], depth)})
    new, comma = style.written(value, depth + 1), f",{style.gap(depth + 1)}"
    if index < len(items):
        return spliced(text, {Span(items[index].start, items[index].start): new + comma})
    return spliced(text, {Span(items[-1].end, items[-1].end): comma + new})


def without_item(text: str, array: Span, index: int) -> str:
    items = members(text, array.start)
    if len(items) == 1:
        return spliced(text, {array: "[]"})
    if index + 1 < len(items):
        return spliced(text, {Span(items[index].start, items[index + 1].start): ""})
    return spliced(text, {Span(items[index - 1].end, items[index].end): ""})


def _matched(pattern: re.Pattern[str], text: str, position: int) -> str:
    match = pattern.match(text, position)
    return match[0] if match else ""
