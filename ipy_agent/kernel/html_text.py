"""The text that a browser would show for HTML or SVG. Tables keep their columns, and scripts give their charts."""

import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from ipy_agent.core.text import bounded
from ipy_agent.kernel.chart_text import charts_in_script

_MAX_PARTS = 300_000  # tags, and the table cells that spans fill
_MAX_SPAN = 200
_MAX_TABLE_DEPTH = 50
_MAX_FRAME_DEPTH = 3
_UNSEEN = {"style", "metadata", "template", "noscript"}
_BLOCKS = re.compile(r"p|div|br|hr|h\d|li|d[dt]|pre|blockquote|caption|summary|section|figcaption|text|title")
_MARKS = {"li": "- ", "sup": "^", "sub": "_"}


def html_text(html: str, frame_depth: int = 0) -> str:
    reader = _TextExtractor(frame_depth)
    try:
        # With no `close`, an unfinished tag at the end is dropped. Python's parser would take quadratic time over it.
        reader.feed(f"{html}<br>")
    except _TooLong:
        return f"{reader.text()}\n[The rest is too long to read.]"
    return reader.text()


class _TooLong(Exception):
    pass


@dataclass
class _TableLayout:
    """Lays cells out in rows. A cell that spans rows is repeated in each, and one that spans columns is padded."""

    around: list[str]  # the text that the table stands in
    rows: list[dict[int, list[str]]] = field(default_factory=list)  # each cell's text, by column
    spanning: dict[int, tuple[int, list[str]]] = field(default_factory=dict)  # by column: the last row, and the text

    def add_row(self) -> None:
        self.spanning = {column: span for column, span in self.spanning.items() if span[0] >= len(self.rows)}
        self.rows.append({column: text for column, (_, text) in self.spanning.items()})

    def add_cell(self, columns: int, rows: int) -> list[str]:
        if not self.rows:
            self.add_row()
        row, text = self.rows[-1], list[str]()
        start = max(len(row) - len(self.spanning), 0)
        while start in row:
            start += 1
        for column in range(start, start + columns):
            row[column] = text if column == start else []
            if rows > 1:
                self.spanning[column] = len(self.rows) + rows - 2, row[column]
        return text

    def text(self) -> str:
        lines = []
        for row in filter(None, self.rows):
            cells = ("".join(row.get(column, ())) for column in range(max(row) + 1))
            lines.append(f"| {' | '.join(' '.join(cell.split()).replace('|', '¦') for cell in cells)} |")
        return "\n".join(["", *lines, ""])


class _TextExtractor(HTMLParser):
    def __init__(self, frame_depth: int) -> None:
        super().__init__()
        self._parts = 0
        self._frame_depth = frame_depth
        self._text: list[str] = []  # of the page, or of the table cell that is open
        self._tables: list[_TableLayout] = []
        self._script: list[str] | None = None
        self._open = dict.fromkeys([*_UNSEEN, "pre", "svg"], 0)

    def text(self) -> str:
        while self._tables:
            self.handle_endtag("table")
        return "\n".join(line.rstrip() for line in "".join(self._text).split("\n") if line.strip())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._count(1)
        attributes = {name: value or "" for name, value in attrs}
        if tag in self._open:
            self._open[tag] += 1
        if _BLOCKS.fullmatch(tag):
            self._text.append("\n")
        if tag in _MARKS:
            self._text.append(_MARKS[tag])
        elif tag == "script":
            self._script = []
        elif tag == "table":
            self._tables.append(_TableLayout(self._text))
        elif tag == "tr" and self._tables:
            self._tables[-1].add_row()
            self._count(max(self._tables[-1].spanning, default=0))
        elif tag in ("td", "th") and self._tables:
            columns, rows = _span(attributes.get("colspan", "")), _span(attributes.get("rowspan", ""), 1_000_000)
            self._count(columns - 1)
            self._text = self._tables[-1].add_cell(columns, rows)
        elif tag == "iframe" and "srcdoc" in attributes and self._frame_depth < _MAX_FRAME_DEPTH:
            self._text.append(f"\n{html_text(attributes['srcdoc'], self._frame_depth + 1) or '[iframe]'}\n")
        elif tag in ("img", "iframe", "audio", "video"):
            source = attributes.get("alt") or attributes.get("src", "")
            self._text.append(f"[{tag}]" if source[:5] in ("", "data:") else f"[{tag}: {bounded(source, 300)}]")
        elif tag == "progress":
            self._text.append(f"[{attributes.get('value', '?')}/{attributes.get('max', '1')}]")

    def handle_endtag(self, tag: str) -> None:
        if self._open.get(tag):
            self._open[tag] -= 1
        if tag == "script" and self._script is not None:
            chart, self._script = charts_in_script("".join(self._script)), None
            self._text.append(chart and f"\n[interactive] {chart}\n")
        elif tag == "table" and self._tables:
            table = self._tables.pop()
            self._text = table.around
            self._text.append(table.text())
        elif _BLOCKS.fullmatch(tag):
            self._text.append("\n")

    def handle_data(self, data: str) -> None:
        if self._script is not None:
            self._script.append(data)
        elif self._open["pre"]:
            self._text.append(data)
        elif not any(self._open[tag] for tag in _UNSEEN):
            words = re.sub(r"\s+", " ", data)
            if words := words.lstrip() if not self._text or self._text[-1].endswith(("\n", " ")) else words:
                self._text.append(words)

    def handle_comment(self, data: str) -> None:
        if self._open["svg"]:  # matplotlib draws letters as paths, and keeps the words in a comment.
            self._text.append(f"\n{data.strip()}\n")

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        # Python's parser raises for a `<![word` that it does not know. A browser takes it for a comment.
        return self.parse_bogus_comment(i)

    def _count(self, parts: int) -> None:
        self._parts += parts
        if self._parts > _MAX_PARTS or len(self._tables) > _MAX_TABLE_DEPTH:
            raise _TooLong


def _span(attribute: str, most: int = _MAX_SPAN) -> int:
    return min(max(int(attribute), 1), most) if re.fullmatch(r"[0-9]{1,9}", attribute) else 1
