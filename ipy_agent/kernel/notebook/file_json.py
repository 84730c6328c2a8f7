"""Changing one part of a JSON text, in that text's own style, and no other byte of it."""

import json
import re
from dataclasses import dataclass
from typing import Any

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n]*")
_COLON = re.compile(r"\s*:\s*")
# An odd run of backslashes, then u. Starting with a literal makes the search about twenty times quicker.
_ESCAPED_NON_ASCII = re.compile(r"\\(?<!\\\\)(?:\\\\)*u(?!00[0-7])")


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


def fields(text: str, start: int) -> dict[str, Member]:
    return {member.key: member for member in members(text, start)}


def spliced(text: str, changes: dict[Span, str]) -> str:
    for span in sorted(changes, key=lambda span: -span.start):
        text = f"{text[: span.start]}{changes[span]}{text[span.end :]}"
    return text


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
