"""A short text for a chart that the browser draws from JSON, as Plotly's, Vega's and Bokeh's are.

It keeps the titles, axes and data in the specification's own structure, and drops the styling.
"""

import base64
import json
import re
import struct
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ipy_agent.core.text import bounded

_MAX_TEXT = 6000
_MAX_STRING = 300
_MAX_DEPTH = 30
_MAX_LISTED = 32  # values of an array, or members of a list or object, that are all given
_MAX_ARRAY_BYTES = 32_000_000
_MAX_LITERALS = 200  # places in a script at which JSON is tried
_JSON_START = re.compile(r'(?:\[\s*)?\{\s*"')
# A key is styling only if it holds the kind of value given here, so a column called "width" or "config" is kept.
_STYLE_OBJECT = re.compile(
    r"template|config|toolbar|ticker|formatter|view|selected|roots|\w+_(policy|scale)|(nonselection|muted)_glyph"
)
_STYLE_SCALAR = re.compile(
    r"\$schema|version|(doc)?id|anchor|[xy]axis|hovertemplate|showlegend|textposition|legendgroup|tracegroupgap"
    r"|responsive|\w*(color|alpha|width|height)"
)
_STYLE_LIST = re.compile(r"colorscale|root_ids")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_STRUCT_CODES = dict(zip(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"], "bBhHiIqQfd", strict=True))


def chart_text(specification: object) -> str:
    return bounded(_digest(specification, 0), _MAX_TEXT)


def charts_in_script(script: str) -> str:
    """The `chart_text` of each specification that a script holds as a JSON literal. Empty if it holds none."""
    return bounded(" ".join(filter(None, (_digest(found, 0) for found in _json_literals(script)))), _MAX_TEXT)


def _json_literals(script: str) -> Iterator[object]:
    decoder, position = json.JSONDecoder(), 0
    for _ in range(_MAX_LITERALS):
        if not (start := _JSON_START.search(script, position)):
            return
        try:
            found, position = decoder.raw_decode(script, start.start())
            yield found
        except (ValueError, RecursionError):
            position = start.end()


def _digest(value: Any, depth: int) -> str:
    """A part of a specification as text, without its styling. Empty if nothing else is left."""
    if depth > _MAX_DEPTH:
        return "…"
    value = _decoded(value)
    if isinstance(value, dict):
        members = ((key, _digest(item, depth + 1)) for key, item in value.items() if not _is_style(str(key), item))
        parts = [f"{key}: {text}" for key, text in islice(members, 10 * _MAX_LISTED) if text]
        more = ", …" if next(members, None) else ""
        return f"{{{', '.join(parts)}{more}}}" if parts else ""
    if isinstance(value, list | tuple):
        return _list_digest(value, depth)
    return "" if value is None or value == "" else _scalar(value)


def _list_digest(items: list[Any] | tuple[Any, ...], depth: int) -> str:
    first = items[:_MAX_LISTED]
    are_rows = all(isinstance(item, dict) for item in items) and all(map(_is_record, first))
    if items and are_rows and not all(row.keys() == {"id"} for row in first):  # A lone id refers to another object.
        names = dict.fromkeys(name for row in first for name in row)
        return _digest({name: [row.get(name) for row in items] for name in islice(names, 10 * _MAX_LISTED)}, depth + 1)

    def listed(some: list[Any] | tuple[Any, ...]) -> str:
        texts = (_digest(item, depth + 1) if _is_nested(item) else _scalar(item) for item in some)
        return ", ".join(filter(None, texts))

    if len(items) <= _MAX_LISTED:
        return f"[{text}]" if (text := listed(items)) else ""
    numbers = [item for item in items if isinstance(item, int | float) and item == item]
    extent = f", from {_scalar(min(numbers))} to {_scalar(max(numbers))}" if numbers else ""
    return f"[{listed(items[:8])}, …, {listed(items[-4:])}] ({len(items):,} items{extent})"


def _is_nested(value: object) -> bool:
    return isinstance(value, dict | list | tuple)


def _is_record(row: dict[str, Any]) -> bool:
    return not any(map(_is_nested, row.values()))


def _is_style(key: str, value: object) -> bool:
    if isinstance(value, dict):
        return bool(_STYLE_OBJECT.fullmatch(key)) and value.get("type") != "ndarray"
    if key == "domain" and value == [0, 1]:
        return True
    return bool((_STYLE_LIST if _is_nested(value) else _STYLE_SCALAR).fullmatch(key))


def _scalar(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}" if abs(value) >= 1e6 else f"{value:.8g}"
    return json.dumps(bounded(value, _MAX_STRING) if isinstance(value, str) else value, ensure_ascii=False, default=str)


def _decoded(value: Any) -> Any:
    """Plain data in place of the wrappers in which arrays, mappings and objects are serialised."""
    try:
        match value:
            case {"bdata": str(encoded), "dtype": str(dtype)}:
                shape = str(value.get("shape", "")).split(",")
                return _numbers(encoded, dtype, int(shape[-1]) if len(shape) > 1 else 0)
            case {"array": {"data": str(encoded)}, "dtype": str(dtype), "shape": [*sides]}:
                return _numbers(encoded, dtype, sides[-1] if len(sides) > 1 else 0)
            case {"type": "ndarray", "array": [*items]}:
                return items
            case {"type": "map", "entries": [*entries]}:
                return dict(entries)
            case {"type": "object", "name": str(name)}:
                return {name: value.get("attributes")}
            case dict() if len(value) == 1 and _UUID.fullmatch(str(*value)):  # Its key would differ at each run.
                return next(iter(value.values()))
    except (ValueError, TypeError, KeyError, zlib.error, struct.error):
        return "[data that cannot be read]"
    return value


def _numbers(encoded: str, dtype: str, row_length: int) -> list[Any]:
    """A little-endian array in base64, which may be gzipped. `dtype` is spelled as "f8" or as "float64"."""
    raw = base64.b64decode(encoded)
    if raw.startswith(b"\x1f\x8b\x08"):
        unzip = zlib.decompressobj(wbits=31)
        raw = unzip.decompress(raw, _MAX_ARRAY_BYTES + 1)
    if len(raw) > _MAX_ARRAY_BYTES:
        return ["[too many values to read]"]
    if spelled := re.fullmatch(r"(u|i|f)[a-z]+(\d+)", dtype):
        dtype = f"{spelled[1]}{int(spelled[2]) // 8}"
    code = "?" if dtype == "bool" else _STRUCT_CODES[dtype[:2]]
    flat = list(struct.unpack(f"<{len(raw) // struct.calcsize('<' + code)}{code}", raw))
    return [flat[start : start + row_length] for start in range(0, len(flat), row_length)] if row_length else flat
