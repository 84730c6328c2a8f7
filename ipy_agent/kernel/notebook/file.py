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
from ipy_agent.kernel.notebook import file_json, file_reading
from ipy_agent.kernel.notebook.cell import AGENTS_MARK, OUR_KEY, Cell
from ipy_agent.kernel.notebook.file_reading import CELL_TYPES, mapping_at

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
            text = file_reading.decoded(path.read_bytes(), path.name)
        except OSError as error:
            raise ToolError(f"{path} cannot be read: {error.strerror}.") from None
        if not text or text.isspace():  # as VS Code's New File leaves it
            return replace(cls.new(), name=path.name)
        return cls._from_text(text, path.name)

    @classmethod
    def parse(cls, data: bytes, name: str) -> "NotebookFile":
        _check_size(len(data), name)
        return cls._from_text(file_reading.decoded(data, name), name)

    @classmethod
    def _from_text(cls, text: str, name: str) -> "NotebookFile":
        document, major = file_reading.document_in(text, name)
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
        text = file_json.with_item(self._text, array, index, {key: cell[key] for key in order}, style, depth=1)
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
        span = file_json.members(self._text, array.start)[index]
        if new.keys() != stored[index].keys():  # It lacks a field, so it is written anew.
            return _encoded(file_json.spliced(self._text, {span: style.written(new, depth=2)})), new_id
        fields, pieces = file_json.fields(self._text, span.start), stored[index]["source"]
        changes: dict[file_json.Span, str] = {}
        if isinstance(pieces, str):
            changes[fields["source"]] = style.written(source)
        else:
            # nbformat also splits at form feeds and the like; browsers split at "\n" alone.
            lines = source.splitlines(True) if pieces == old.source.splitlines(True) else _LINE.findall(source)
            changes[fields["source"]] = file_json.with_strings(self._text, fields["source"], lines, style, depth=3)
        changes |= {fields[key]: json.dumps(value) for key, value in cleared.items() if stored[index][key] != value}
        return _encoded(file_json.spliced(self._text, changes)), new_id

    def deleted(self, cell_id: str) -> bytes:
        array, _ = self._layout()
        return _encoded(file_json.without_item(self._text, array, self._index(cell_id, unless_locked="deletable")))

    def _layout(self) -> tuple[file_json.Span, file_json.Style]:
        if self._major < 4:
            raise ToolError(
                f"{self.name} is in notebook format {self._major}, and editing it would rewrite the whole file. "
                "Make a copy in format 4 with `jupyter nbconvert --to notebook`, and edit that."
            )
        top = file_json.fields(self._text, self._text.index("{"))
        return top["cells"], file_json.Style.of(self._text, list(top.values()))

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
        cell_id, raw = raw.get("id"), file_reading.usable(raw)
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
