"""Comparing a cell's new outputs with its stored ones, ignoring what differs on every run, such as timings."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any
from weakref import WeakValueDictionary

from ipy_agent.core.text import as_on_screen
from ipy_agent.kernel.outputs import text_of_display, without_blobs

_MAX_CELL_CHARACTERS = 1_000_000
_MAX_TOTAL_CHARACTERS = 30_000_000
_OUTPUT_COST = 100  # characters counted for each display, so that empty ones cannot pile up either
_PICTURES = ("image/png", "image/jpeg")
_TEXTS = ("text/plain", "text/markdown", "text/latex", "text/html", "application/json")
_WIDGET = "application/vnd.jupyter.widget-view+json"
_NUMBER = r"(?<![\w.])\d{1,20}(?:\.\d{1,20})?(?:e[-+]?\d+)?"
_SECONDS = r"(?:[nµμum]?s|secs?|(?:milli)?seconds?)\b"
_DECADE = r"[12]\d\d0s"
_DURATION = re.compile(rf"(?!{_DECADE})(?:{_NUMBER}(?:h|min) )*{_NUMBER} ?{_SECONDS}")
# A line that reports a run time. On any other line, a duration may be a result, as in "the trip lasts 6 s".
_LINE_ON_RUN_TIME = re.compile(
    r"(?im)^(?=.*(?:\b(?:wall|cpu|run|total|execution|training|fit) ?times?\b|^\W*time\b|\b(?:elapsed|took|eta)\b"
    r"|\b(?:done|finished|completed|ran|executed|loaded|trained|fitted) in\b|per loop|/(?:step|epoch|batch)\b)).*"
)
_NOISE: list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = [
    (re.compile(r"\b0x[0-9a-fA-F]{6,16}\b"), "0x…"),
    (re.compile(r"ipykernel_\d+[/\\]\d+\.py|<ipython-input-\d+-\w+>|\bIn ?\[\d+\]"), "<cell>"),
    (re.compile(r"^The slowest run took .*\n?", re.MULTILINE), ""),
    (re.compile(r"\(mean ± std\. dev\. of [^()\n]{1,60}\)"), ""),
    (re.compile(rf"{_NUMBER} ?(?:it/s|s/it)|\[[\d:]+<[\d:?]+|\b\d:\d\d:\d\d\.\d+"), "<time>"),
    (_LINE_ON_RUN_TIME, lambda line: _DURATION.sub("<time>", line[0])),
    (re.compile(rf"(?i)\b((?:elapsed|took|(?:wall|run|elapsed|execution) ?time)[:= ]+){_NUMBER}"), r"\1<time>"),
]


@dataclass
class _Display:
    text: str
    cell: "_CellOutputs"  # whose size limit it counts against


@dataclass
class _CellOutputs:
    printed: list[str] = field(default_factory=list)
    shown: list[_Display] = field(default_factory=list)
    size: int = 0
    too_large: bool = False
    clear_next: bool = False

    def lines(self) -> list[str]:
        text = "\n".join([as_on_screen("".join(self.printed)), *(shown.text for shown in self.shown)])
        for pattern, replacement in _NOISE:
            text = pattern.sub(replacement, text)
        return [line.rstrip() for line in text.split("\n") if line.strip()]


class OutputRecorder:
    """Keeps each cell's outputs as text. Standard error is left out, since Python gives a warning only once."""

    def __init__(self) -> None:
        self._cells: dict[int, _CellOutputs] = {}
        self._displays = WeakValueDictionary[str, _Display]()  # by display id, while a cell shows them
        self._capturing: set[str] = set()  # the Output widgets that now keep outputs out of the cell
        self._size = 0

    def add(self, position: int, kind: str, content: Mapping[str, Any]) -> None:
        """Take a kernel's message or a stored output."""
        cell = self._cells.setdefault(position, _CellOutputs())
        if kind == "comm_msg":
            match content:
                case {"comm_id": widget, "data": {"state": {"msg_id": request}}}:
                    (self._capturing.add if request else self._capturing.discard)(widget)
        elif self._capturing:
            return
        elif kind == "clear_output":
            cell.clear_next = True
            if not content.get("wait"):
                self._clear(cell)
        elif kind == "update_display_data":
            self._update(content)
        elif kind in ("stream", "display_data", "execute_result", "error"):
            if cell.clear_next:
                self._clear(cell)
            if content.get("name") != "stderr":
                cell.too_large |= "too_large" in content
                self._keep(cell, kind, content)

    def is_too_large(self, position: int) -> bool:
        return position in self._cells and self._cells[position].too_large

    def difference(self, position: int, stored: Iterable[Mapping[str, Any]]) -> tuple[str, str] | None:
        """The first line that differs, as it is stored and as it is now."""
        before = OutputRecorder()
        for output in stored:
            before.add(position, output["output_type"], output)
        if before.is_too_large(position):
            return "[far more output]", "[less output]"
        old, new = (recorder._cells.get(position, _CellOutputs()).lines() for recorder in (before, self))
        for pair in zip_longest(old, new, fillvalue="[nothing]"):
            if pair[0] != pair[1]:
                column = next(index for index, (a, b) in enumerate(zip_longest(*pair)) if a != b)
                start = max(column - 60, 0)
                was, now = (("…" if start else "") + line[start : start + 160] for line in pair)
                return was, now
        return None

    def _keep(self, cell: _CellOutputs, kind: str, content: Mapping[str, Any]) -> None:
        if kind == "stream":
            if self._fits(cell, len(text := "".join(content.get("text", "")))) and text:
                cell.printed.append(text)
            return
        text = f"[{content.get('ename')}]" if kind == "error" else _text_of(content)
        if self._fits(cell, len(text) + _OUTPUT_COST):
            cell.shown.append(self._update(content) or _Display(text, cell))
            if display_id := _display_id(content):
                self._displays[display_id] = cell.shown[-1]

    def _update(self, content: Mapping[str, Any]) -> _Display | None:
        """Give the display with this id its new text, in every cell that shows it. None if there is no such display."""
        if display := self._displays.get(_display_id(content)):
            text = _text_of(content)
            if self._fits(display.cell, len(text) - len(display.text)):
                display.text = text
        return display

    def _fits(self, cell: _CellOutputs, size: int) -> bool:
        cell.too_large |= cell.size + size > _MAX_CELL_CHARACTERS or self._size + size > _MAX_TOTAL_CHARACTERS
        if not cell.too_large:
            cell.size += size
            self._size += size
        return not cell.too_large

    def _clear(self, cell: _CellOutputs) -> None:
        self._size -= cell.size
        vars(cell).update(vars(_CellOutputs()))


def _display_id(content: Mapping[str, Any]) -> str:
    return str((content.get("transient") or {}).get("display_id") or "")


def _text_of(output: Mapping[str, Any]) -> str:
    data = output.get("data") or {}
    if _WIDGET in data:
        return "[widget]"
    if picture := next((data[kind] for kind in _PICTURES if kind in data), None):
        return f"[image {hashlib.sha256(''.join(''.join(picture).split()).encode()).hexdigest()[:8]}]"
    return without_blobs(as_on_screen(text_of_display({kind: data[kind] for kind in _TEXTS if kind in data})))
