"""From bytes to a notebook in format 4, or to an error that names the fault.

Jupyter opens a notebook that breaks the schema, so reading asks only for the shape that every notebook has.
"""

import json
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.text import shorten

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
