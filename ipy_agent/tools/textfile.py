"""Text files as people save them: the model sees plain LF text, and the file keeps its own form."""

import codecs
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ipy_agent.core.diff import compare, lines_of
from ipy_agent.core.errors import ToolError
from ipy_agent.core.text import size

MAX_EDIT_BYTES = 10_000_000
_LINE_END = re.compile(r"\r\n|\r|\n")


def encoding_of(data: bytes) -> str:
    if data.isascii() and b"\0" not in data:
        return "utf-8"
    import chardet

    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
    )
    name = codecs.lookup(found["encoding"] or "utf-8").name
    # Name the byte order, so that a byte order mark is an ordinary character and is written back as it was.
    order = "be" if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "le"
    if name in ("utf-16", "utf-32"):
        return f"{name}-{order}"
    return name.removesuffix("-sig")


def not_text(path: Path) -> ToolError:
    return ToolError(f"{path.name} is not text ({size(path.stat().st_size)}). Open it with run_python.")


@dataclass(frozen=True)
class TextFile:
    name: str
    stored: str = ""  # with its own line ends, without the mark
    encoding: str = "utf-8"
    mark: str = ""

    @classmethod
    def load(cls, path: Path) -> "TextFile":
        if path.stat().st_size > MAX_EDIT_BYTES:
            raise ToolError(f"{path.name} is over {size(MAX_EDIT_BYTES)}, too large to edit. Change it with code.")
        data = path.read_bytes()
        encoding = encoding_of(data)
        text = data.decode(encoding, "replace")
        if "\0" in text:
            raise not_text(path)
        if text.encode(encoding, "replace") != data:
            raise ToolError(
                f"{path.name} is not all {encoding} text, so saving it would change other bytes. "
                "Change it with code that works on bytes."
            )
        return cls(path.name, text.removeprefix("\ufeff"), encoding, "\ufeff" * text.startswith("\ufeff"))

    @property
    def text(self) -> str:
        return _LINE_END.sub("\n", self.stored)

    def bytes_for(self, text: str) -> bytes:
        """The file's bytes once it holds `text`."""
        if self.stored:
            text = self.mark + self._with_line_ends(_LINE_END.sub("\n", text.removeprefix("\ufeff")))
        try:
            return text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{self.name} is saved as {self.encoding}, which cannot hold {text[error.start]!a}. "
                "Use another character, or ask the user whether to convert the file to UTF-8."
            ) from None

    def _with_line_ends(self, text: str) -> str:
        ends = Counter(_LINE_END.findall(self.stored))
        if len(ends) <= 1:
            return text.replace("\n", next(iter(ends), "\n"))
        stored, new = lines_of(self.stored), lines_of(text)
        result = []
        for kind, start, stop, new_start, new_stop in compare(lines_of(self.text), new):
            if kind == "equal":
                result += stored[start:stop]
                continue
            for offset, line in enumerate(new[new_start:new_stop]):
                replaced = _LINE_END.search(stored[start + offset]) if start + offset < stop else None
                result.append(line.replace("\n", replaced[0] if replaced else ends.most_common(1)[0][0]))
        return "".join(result)
