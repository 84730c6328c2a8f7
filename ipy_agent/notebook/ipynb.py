"""Reading and editing `.ipynb` files.

Jupyter opens a notebook that breaks the schema, so reading asks only for the shape that every notebook has.

An edit writes one cell anew, in the file's own JSON style, and keeps the text of all others. Dumping the whole file
would respell what Python did not write: VS Code has `1e-7` for Python's `1e-07`, and some tools escape `<` or `/`.
"""

import hashlib
import json
import re
import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.text import shorten, size
from ipy_agent.notebook.base import AGENTS_MARK, OUR_KEY, TOP, Cell

MAX_BYTES = 250_000_000
_CELL_TYPES = ("code", "markdown", "raw")
_DAMAGED = {"output_type": "display_data", "metadata": {}, "data": {"text/plain": "[an output that is damaged]"}}
_USABLE_ID = re.compile(r"\S{1,100}")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass(frozen=True, repr=False)
class NotebookFile:
    """A notebook as it was read. The methods that change it return new bytes, and write nothing."""

    name: str
    document: dict[str, Any]  # in format 4, whatever the file is in; only to be read
    cells: list[Cell]
    _text: str
    _major: int  # the format of the file itself

    @classmethod
    def load(cls, path: Path) -> "NotebookFile":
        try:
            if not path.is_file():
                raise ToolError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
            if (byte_count := path.stat().st_size) > MAX_BYTES:
                raise ToolError(
                    f"{path.name} is {size(byte_count)}, and the limit for a notebook is {size(MAX_BYTES)}. "
                    "Clearing its outputs would make it smaller."
                )
            text = _decoded(path.read_bytes(), path.name)
        except OSError as error:
            raise ToolError(f"{path} cannot be read: {error.strerror}.") from None
        if not text or text.isspace():  # as VS Code's New File leaves it
            return replace(cls.new(), name=path.name)
        return cls._from_text(text, path.name)

    @classmethod
    def _from_text(cls, text: str, name: str) -> "NotebookFile":
        document, major = _document_in(text, name)
        return cls(name, document, _cells_with_ids(document["cells"]), text, major)

    @classmethod
    def new(cls) -> "NotebookFile":
        from nbformat import v4

        kernel = {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"}
        empty = v4.new_notebook(metadata={"kernelspec": kernel, "language_info": {"name": "python"}})
        return cls._from_text(f"{v4.writes(empty)}\n", "the new notebook")

    @classmethod
    def holding(cls, cells: list[Cell]) -> bytes:
        """The bytes of a new notebook with these cells' sources."""
        data = b""
        for cell in cells:
            file = cls._from_text(data.decode(), "the new notebook") if data else cls.new()
            data, _ = file.inserted(cell.source, cell.cell_type, None)
        return data

    @property
    def has_cell_ids(self) -> bool:
        return bool(self.document.get("nbformat_minor", 0) >= 5)

    @property
    def language(self) -> str:
        metadata = _mapping_at(self.document, "metadata")
        kernel, info = _mapping_at(metadata, "kernelspec"), _mapping_at(metadata, "language_info")
        return str(kernel.get("language") or info.get("name") or "python").lower()

    def inserted(self, source: str, cell_type: str, after: str | None) -> tuple[bytes, str]:
        """The new bytes and the new cell's id. `after` is an id, TOP, or None for the end."""
        text = self._editable()
        index = len(self.cells) if after is None else 0 if after == TOP else self._index(after) + 1
        stored = self.document["cells"]
        as_string = stored and all(isinstance(cell.get("source"), str) for cell in stored)
        cell: dict[str, Any] = {"cell_type": cell_type, "metadata": {OUR_KEY: AGENTS_MARK}}
        cell["source"] = source if as_string else _LINE.findall(source)
        if cell_type == "code":
            cell |= {"execution_count": None, "outputs": []}
        if self.has_cell_ids:
            cell["id"] = secrets.token_hex(4)
        order = next((list(other) for other in stored if other.keys() == cell.keys()), sorted(cell))
        text.cells.insert(index, text.dumps({key: cell[key] for key in order}))
        return text.to_bytes(), _cells_with_ids([*stored[:index], cell, *stored[index:]])[index].id

    def edited(self, cell_id: str, source: str) -> tuple[bytes, str]:
        """The new bytes and the cell's id afterwards, which changes if it was derived from the source."""
        text = self._editable()
        index = self._index(cell_id, unless_locked="editable")
        old, stored = self.cells[index], self.document["cells"]
        if old.cell_type not in _CELL_TYPES:
            raise ToolError(f"Cell {cell_id} is of a type from a later Jupyter. Ask the user to change it there.")
        if "\r" not in source and 0 < old.source.count("\r\n") == old.source.count("\n"):
            source = source.replace("\n", "\r\n")
        if source == old.source:
            return text.to_bytes(), cell_id
        new = {**stored[index], "source": _stored_like(stored[index].get("source", ""), source)}
        if old.cell_type == "code":
            new |= {"execution_count": None, "outputs": []}
        text.cells[index] = _with_escapes_of(text.cells[index], text.dumps(new), text.dumps)
        return text.to_bytes(), _cells_with_ids([*stored[:index], new, *stored[index + 1 :]])[index].id

    def deleted(self, cell_id: str) -> bytes:
        text = self._editable()
        del text.cells[self._index(cell_id, unless_locked="deletable")]
        return text.to_bytes()

    def moved(self, cell_ids: list[str], after: str) -> bytes:
        text = self._editable()
        moving = [self._index(cell_id) for cell_id in cell_ids]
        staying = sorted(set(range(len(self.cells))).difference(moving))
        start = 0 if after == TOP else staying.index(self._index(after)) + 1
        text.cells = [text.cells[index] for index in (*staying[:start], *moving, *staying[start:])]
        return text.to_bytes()

    def _editable(self) -> "_NotebookText":
        if self._major < 4:
            raise ToolError(
                f"{self.name} is in notebook format {self._major}, and editing it would rewrite the whole file. "
                "Make a copy in format 4 with `jupyter nbconvert --to notebook`, and edit that."
            )
        return _NotebookText(self._text)

    def _index(self, cell_id: str, unless_locked: str = "") -> int:
        index = next((index for index, cell in enumerate(self.cells) if cell.id == cell_id), None)
        if index is None:
            raise ToolError(f"{self.name} has no cell {shorten(cell_id)!r}. Read the notebook again for its ids.")
        if unless_locked and self.cells[index].metadata.get(unless_locked) is False:
            raise ToolError(f"Cell {cell_id} is marked as not {unless_locked}. Leave it, or ask the user to unlock it.")
        return index


def _cells_with_ids(stored: list[dict[str, Any]]) -> list[Cell]:
    """A cell with no usable id gets a hash of its contents, so that it keeps its id when other cells move."""
    taken, twins, cells = set(), Counter[str](), []
    for raw in stored:
        cell_id, raw = raw.get("id"), _repaired(raw)
        if not isinstance(cell_id, str) or cell_id in taken or not _USABLE_ID.fullmatch(cell_id):
            contents = json.dumps([raw["cell_type"], "".join(raw["source"]), OUR_KEY in raw["metadata"]])
            digest = hashlib.sha256(contents.encode()).hexdigest()[:8]
            twins[digest] += 1
            cell_id = digest if twins[digest] == 1 else f"{digest}-{twins[digest]}"
        taken.add(cell_id)
        cells.append(Cell.from_json(raw, cell_id))
    return cells


def _stored_like(old: str | list[str], source: str) -> str | list[str]:
    """`source` in the form of the old source: one string, or a list of lines."""
    if isinstance(old, str):
        return source
    # nbformat also splits at form feeds and the like; browsers split at "\n" alone.
    return source.splitlines(True) if old == "".join(old).splitlines(True) else _LINE.findall(source)


# Reading and checking.


def _decoded(data: bytes, name: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _invalid(name, f"line {line} is not UTF-8, the only encoding that Jupyter opens") from None


def _document_in(text: str, name: str) -> tuple[dict[str, Any], int]:
    """The notebook in format 4, and the major format that the text itself is in."""
    document = _json_in(text, name)
    major = document["nbformat"]
    document = document if major == 4 else _upgraded(text.removeprefix("\ufeff"), name)
    if not isinstance(document.get("cells"), list):
        raise _invalid(name, 'it has no list of "cells"')
    for number, cell in enumerate(document["cells"], 1):
        if not isinstance(cell, dict) or not isinstance(cell.get("cell_type"), str):
            raise _invalid(name, f"cell {number} has no cell_type")
        if cell["cell_type"] in _CELL_TYPES and not _is_text(cell.get("source", "")):
            raise _invalid(name, f"the source of cell {number} is not text")
    return document, major


def require_valid(data: bytes, name: str) -> None:
    """Raise ToolError unless `data` keeps to the schema. What the model writes is held to it, unlike what is read."""
    document = _json_in(_decoded(data, name), name)
    major, minor = document["nbformat"], document.get("nbformat_minor", 0)
    try:
        if major > 2 and (fault := _schema_fault(document, major, minor)):  # Format 2 has no schema.
            raise _invalid(name, fault)
    except RecursionError:
        raise _invalid(name, "it holds JSON that is nested too deeply") from None


def _repaired(cell: dict[str, Any]) -> dict[str, Any]:
    """A cell in which each missing or damaged field has a stand-in of the right type."""
    known = cell["cell_type"] in _CELL_TYPES  # A cell of a type from a later Jupyter may hold anything.
    outputs, number = cell.get("outputs") if known else None, cell.get("execution_count")
    return {
        "cell_type": cell["cell_type"],
        "source": cell.get("source", "") if known else "",
        "metadata": _mapping_at(cell, "metadata"),
        "attachments": _mapping_at(cell, "attachments"),
        "execution_count": number if type(number) is int else None,
        "outputs": [out if _is_output(out) else _DAMAGED for out in outputs] if isinstance(outputs, list) else [],
    }


def _mapping_at(holder: dict[str, Any], key: str) -> dict[str, Any]:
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
    except TypeError:  # nbformat itself fails while it describes this fault.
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
    except Exception as error:  # The converters do not check their input, so they fail in many ways.
        raise _invalid(name, f"its old format cannot be converted ({shorten(str(error), 200)})") from None
    for cell in document["cells"]:
        cell.pop("id", None)  # The converter's ids are random, so they would differ at each reading.
    return document


def _invalid(name: str, fault: str) -> ToolError:
    return ToolError(f"{name} is not a valid notebook: {fault}. Mend that first, or restore an earlier copy.")


# Writing.

_SEPARATOR = re.compile(r"[ \t\r\n,:]*")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
# An odd run of backslashes, then u. Starting with a literal makes the search about twenty times quicker.
_ESCAPED_NON_ASCII = re.compile(r"\\(?<!\\\\)(?:\\\\)*u(?!00[0-7])")


class _NotebookText:
    """A notebook's JSON, cut into the text of each cell. Change `cells`, then call `to_bytes`."""

    def __init__(self, text: str) -> None:
        top = _items_at(text, text.index("{"))  # keys and values, by turns
        array = {json.loads(text[key]): value for key, value in zip(top[::2], top[1::2], strict=True)}["cells"]
        spans = _items_at(text, array.start)
        self.cells = [text[span] for span in spans]

        # The style is that of the last top-level key.
        gap, self._colon = text[top[-3].stop : top[-2].start].partition(",")[2], text[top[-2].stop : top[-1].start]
        self._newline = next((end for end in ("\r\n", "\n", "\r") if end in gap), "")
        self._indent = gap.rpartition(self._newline)[2] if self._newline else ""
        self._comma = "," if self._newline else f",{gap}"
        self._ascii_only = text.removeprefix("\ufeff").isascii() and bool(_ESCAPED_NON_ASCII.search(text))

        self._before, self._after = text[: array.start], text[array.stop :]
        self._opening = text[array.start : spans[0].start] if spans else f"[{self._margin(2)}"
        self._closing = text[spans[-1].stop : array.stop] if spans else f"{self._margin(1)}]"
        self._between = text[spans[0].stop : spans[1].start] if len(spans) > 1 else self._comma + self._margin(2)

    def dumps(self, value: object) -> str:
        """JSON in the file's style, indented as a cell is."""
        indent = self._indent if self._newline else None
        text = json.dumps(value, indent=indent, separators=(self._comma, self._colon), ensure_ascii=self._ascii_only)
        return text.replace("\n", self._margin(2))

    def to_bytes(self) -> bytes:
        array = f"{self._opening}{self._between.join(self.cells)}{self._closing}" if self.cells else "[]"
        # For a lone surrogate, backslashreplace gives JSON's own escape.
        return f"{self._before}{array}{self._after}".encode("utf-8", "backslashreplace")

    def _margin(self, depth: int) -> str:
        return self._newline + self._indent * depth


def _items_at(text: str, start: int) -> list[slice]:
    """Where each item of the array or object that opens at `start` is, in valid JSON. A key counts as an item."""
    decoder, items, end = json.JSONDecoder(), [], start + 1
    while (separator := _SEPARATOR.match(text, end)) and text[separator.end()] not in "]}":
        _, end = decoder.raw_decode(text, separator.end())
        items.append(slice(separator.end(), end))
    return items


def _with_escapes_of(old: str, new: str, dumps: Callable[[object], str]) -> str:
    """The JSON `new`, in which each string that is also in `old` keeps the escapes that it has there."""
    spellings = {dumps(json.loads(string)): string for string in _STRING.findall(old) if "\\" in string}
    return _STRING.sub(lambda string: spellings.get(string[0], string[0]), new)
