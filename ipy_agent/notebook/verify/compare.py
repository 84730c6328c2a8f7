"""Comparing a cell's new outputs with its stored ones, ignoring what differs on every run, such as timings."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any
from weakref import WeakValueDictionary

from ipy_agent.core.text import as_on_screen
from ipy_agent.kernel.outputs import PLOTLY_MIME, text_of_display, without_blobs
from ipy_agent.kernel.widgets import WIDGET_VIEW
from ipy_agent.notebook.verify.noise import same_but_for_noise, without_noise

_MAX_CELL_CHARACTERS = 1_000_000
_MAX_TOTAL_CHARACTERS = 30_000_000
_OUTPUT_COST = 100  # characters counted for each display, so that empty ones cannot pile up either
_PICTURES = ("image/png", "image/jpeg")
# What a Plotly trace says of the data. Drawing it in a page changes other keys, and the layout, in the stored output.
_PLOTLY_DATA = re.compile(
    r"type|name|[xyzr]|theta|lat|lon|locations|values?|labels|parents|text|cells|open|close|bdata"
)


@dataclass(frozen=True)
class DifferingLine:
    """The first line in which a cell's new output differs from its stored one."""

    stored: str
    now: str
    only_in_order: bool = False


@dataclass
class _Display:
    text: str
    cell: "_CellOutputs"  # the cell whose size limit this display counts against


@dataclass
class _CellOutputs:
    printed: list[str] = field(default_factory=list)
    shown: list[_Display] = field(default_factory=list)
    size: int = 0
    too_large: bool = False
    clear_next: bool = False

    def text(self) -> str:
        return "\n".join([as_on_screen("".join(self.printed)).rstrip("\n"), *(shown.text for shown in self.shown)])

    def lines(self) -> list[str]:
        return [line.rstrip() for line in without_noise(self.text()).split("\n") if line.strip()]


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

    def difference(
        self, position: int, stored: Iterable[Mapping[str, Any]], seconds: float, reads_clock: bool
    ) -> DifferingLine | None:
        """`seconds` is the longest run time that the cell can show. `reads_clock` is whether its code does."""
        before = OutputRecorder()
        for output in stored:
            before.add(position, output["output_type"], output)
        if before.is_too_large(position):
            return DifferingLine("[far more output]", "[less output]")
        old, new = (recorder._cells.get(position, _CellOutputs()).lines() for recorder in (before, self))
        for pair in zip_longest(old, new, fillvalue="[nothing]"):
            if pair[0] != pair[1] and not same_but_for_noise(*pair, seconds, reads_clock):
                column = next(index for index, (a, b) in enumerate(zip_longest(*pair)) if a != b)
                start = max(column - 60, 0)
                was, now = (("…" if start else "") + line[start : start + 160] for line in pair)
                return DifferingLine(was, now, sorted(old) == sorted(new))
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
    if WIDGET_VIEW in data:
        return "[widget]"
    if isinstance(figure := data.get(PLOTLY_MIME), dict):
        checksum = hashlib.sha256(json.dumps(_plotly_data(_as_saved(figure.get("data")))).encode()).hexdigest()
        return f"[Plotly chart of data {checksum[:8]}]"
    if picture := next((data[kind] for kind in _PICTURES if kind in data), None):
        return f"[image {hashlib.sha256(''.join(''.join(picture).split()).encode()).hexdigest()[:8]}]"
    bundle = {kind: _as_saved(data[kind]) if kind.endswith("json") else data[kind] for kind in sorted(data)}
    return without_blobs(as_on_screen(text_of_display(bundle)))


def _as_saved(value: object) -> Any:
    """JSON as it comes back from a page and a file, which sort its keys and write 1.0 as 1."""
    try:
        text = json.dumps(value, sort_keys=True)
        return json.loads(text, parse_float=lambda digits: int(n) if (n := float(digits)).is_integer() else n)
    except (TypeError, ValueError, RecursionError):
        return None


def _plotly_data(value: object, depth: int = 0) -> object:
    if isinstance(value, dict) and depth < 10:
        return {key: _plotly_data(item, depth + 1) for key, item in value.items() if _PLOTLY_DATA.fullmatch(key)}
    return [_plotly_data(item, depth + 1) for item in value] if isinstance(value, list) and depth < 10 else value
