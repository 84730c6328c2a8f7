"""Whether a cell gave the same outputs as before, apart from what differs on every run."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from ipy_agent.core.text import as_on_screen
from ipy_agent.kernel.outputs import read_outputs

MAX_CELL_CHARACTERS = 1_000_000
MAX_TOTAL_CHARACTERS = 30_000_000
_OUTPUT_COST = 100  # So that empty outputs cannot pile up either.
_PICTURES = ("image/png", "image/jpeg")
_TEXTS = ("text/plain", "text/markdown", "text/latex", "text/html", "application/json")
_WIDGET = "application/vnd.jupyter.widget-view+json"
_NUMBER = r"(?<![\w.])\d{1,20}(?:\.\d{1,20})?(?:e[-+]?\d+)?"
_SECONDS = r"(?:[nµμum]?s|secs?|(?:milli)?seconds?)\b"
_DECADE = r"[12]\d\d0s"
_DURATION = re.compile(rf"(?!{_DECADE})(?:{_NUMBER}(?:h|min) )*{_NUMBER} ?{_SECONDS}")
# On any other line, a duration may be a result, as in "the trip lasts 6 s".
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
class _Shown:
    text: str
    display_id: str | None


@dataclass
class _CellOutputs:
    printed: list[str] = field(default_factory=list)
    shown: list[_Shown] = field(default_factory=list)
    size: int = 0
    too_large: bool = False
    clear_next: bool = False

    def lines(self) -> list[str]:
        text = "\n".join([as_on_screen("".join(self.printed)), *(shown.text for shown in self.shown)])
        for pattern, replacement in _NOISE:
            text = pattern.sub(replacement, text)
        return [line.rstrip() for line in text.split("\n") if line.strip()]


class Recording:
    """What is comparable of each cell's outputs. Standard error is left out: a warning is given only once."""

    def __init__(self) -> None:
        self._cells: dict[int, _CellOutputs] = {}
        self._displays: dict[str, list[tuple[_CellOutputs, _Shown]]] = {}
        self._capturing: set[str] = set()  # Output widgets, which keep what is shown out of the cell
        self._size = 0

    def add(self, position: int, kind: str, content: Mapping[str, Any]) -> None:
        """Take a kernel's message or a stored output."""
        cell = self._cells.setdefault(position, _CellOutputs())
        display_id = (content.get("transient") or {}).get("display_id")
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
            text = _text_of(content)
            for owner, shown in self._displays.get(str(display_id), []):
                if self._fits(owner, len(text) - len(shown.text)):
                    shown.text = text
        elif kind in ("stream", "display_data", "execute_result", "error"):
            if cell.clear_next:
                self._clear(cell)
            if content.get("name") != "stderr":
                cell.too_large |= "too_large" in content
                self._keep(cell, kind, content, display_id)

    def is_too_large(self, position: int) -> bool:
        return position in self._cells and self._cells[position].too_large

    def difference(self, position: int, stored: Iterable[Mapping[str, Any]]) -> tuple[str, str] | None:
        """The first line that differs, as it is stored and as it is now."""
        before = Recording()
        for output in stored:
            before.add(position, output["output_type"], output)
        if before.is_too_large(position):
            return "[far more output]", "[less output]"
        old, new = (recording._cells.get(position, _CellOutputs()).lines() for recording in (before, self))
        for pair in zip_longest(old, new, fillvalue="[nothing]"):
            if pair[0] != pair[1]:
                column = next(index for index, (a, b) in enumerate(zip_longest(*pair)) if a != b)
                start = max(column - 60, 0)
                was, now = ("…" * bool(start) + line[start : start + 160] for line in pair)
                return was, now
        return None

    def _keep(self, cell: _CellOutputs, kind: str, content: Mapping[str, Any], display_id: str | None) -> None:
        if kind == "stream":
            if self._fits(cell, len(text := "".join(content.get("text", "")))) and text:
                cell.printed.append(text)
            return
        shown = _Shown(f"[{content.get('ename')}]" if kind == "error" else _text_of(content), display_id)
        if self._fits(cell, len(shown.text) + _OUTPUT_COST):
            cell.shown.append(shown)
            if display_id:
                self._displays.setdefault(display_id, []).append((cell, shown))

    def _fits(self, cell: _CellOutputs, size: int) -> bool:
        cell.too_large |= cell.size + size > MAX_CELL_CHARACTERS or self._size + size > MAX_TOTAL_CHARACTERS
        if not cell.too_large:
            cell.size += size
            self._size += size
        return not cell.too_large

    def _clear(self, cell: _CellOutputs) -> None:
        for display_id in {shown.display_id for shown in cell.shown if shown.display_id}:
            if others := [entry for entry in self._displays.pop(display_id) if entry[0] is not cell]:
                self._displays[display_id] = others
        self._size -= cell.size
        vars(cell).update(vars(_CellOutputs()))


def _text_of(output: Mapping[str, Any]) -> str:
    data = output.get("data") or {}
    if _WIDGET in data:
        return "[widget]"
    if picture := next((data[kind] for kind in _PICTURES if kind in data), None):
        return f"[image {hashlib.sha256(''.join(''.join(picture).split()).encode()).hexdigest()[:8]}]"
    texts = {kind: data[kind] for kind in _TEXTS if kind in data}
    return read_outputs([{"output_type": "display_data", "data": texts}])[0]
