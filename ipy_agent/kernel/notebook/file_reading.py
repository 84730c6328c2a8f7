"""From bytes to a valid notebook in format 4, or to an error that names the fault."""

import json
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.text import shorten


def decoded(data: bytes, name: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _invalid(name, f"line {line} is not UTF-8, the only encoding that Jupyter opens") from None


def document_in(text: str, name: str) -> tuple[dict[str, Any], int]:
    """The notebook in format 4, and the major format that the text itself is in."""
    text = text.removeprefix("\ufeff")
    try:
        document = json.loads(text)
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
    try:
        if major > 2 and (fault := _schema_fault(document, major, minor)):  # Format 2 has no schema.
            raise _invalid(name, fault)
        return (document if major == 4 else _upgraded(text, name)), major
    except RecursionError:
        raise _invalid(name, "it holds JSON that is nested too deeply") from None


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
        # Jupyter opens a notebook whose ids are missing, so we do too.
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
