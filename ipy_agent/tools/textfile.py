"""Text files as people save them: the model sees plain LF text, and the file keeps its own form."""

import codecs
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ipy_agent.core.diff import compare, lines_of
from ipy_agent.core.errors import ToolError
from ipy_agent.core.text import shorten, size

MAX_EDIT_BYTES = 10_000_000
_CANDIDATES = "utf-8 utf-16 utf-16-le utf-16-be utf-32 cp1252 cp932 gb18030 cp949".split()
_WIDE = ("utf-16", "utf-32")
_ASCII = "".join(map(chr, range(32, 127))) + "\n"
_LINE_END = re.compile(r"\r\n|\r|\n")
NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")  # as surrogateescape keeps one


def encoding_of(data: bytes, given: str = "") -> str:
    """The codec for `data`. A `given` one overrules the guess, though not the marks of UTF-16 and UTF-32."""
    found = "utf-8"
    if b"\0" in data or not data.isascii():
        import chardet

        found = chardet.detect(data, max_bytes=len(data), include_encodings=_CANDIDATES)["encoding"] or found
        found = codecs.lookup(found).name
    if found in _WIDE:
        # Name the byte order, so that a byte order mark is an ordinary character and is written back as it was.
        return f"{found}-{'be' if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else 'le'}"
    if not given or found.startswith(_WIDE):
        return found
    name = codec_named(given)
    if data and _ASCII.encode().decode(name, "replace") != _ASCII:
        # Such a reading would also scramble a secret, so that its mask no longer fits.
        raise ToolError(f"The file is not {name} text. Leave out `encoding`, or give another.")
    return name.removesuffix("-sig") if data else name


def codec_named(name: str) -> str:
    try:
        b"\n".decode(name, "replace")  # Unlike a lookup, this refuses codecs that are not for text.
    except (LookupError, ValueError):
        raise ToolError(f"There is no encoding {shorten(name, 40)!r}. Use a name such as utf-8 or cp1252.") from None
    return codecs.lookup(name).name


def doubt_about(encoding: str) -> str:
    return (
        f"The file is not valid UTF-8, and {encoding} is a guess. "
        "If letters look wrong, give `encoding`, such as utf-8, gb18030 or cp1251."
    )


def not_text(path: Path) -> ToolError:
    return ToolError(
        f"{path.name} is not text: its {size(path.stat().st_size)} hold NUL bytes. Open it with run_python."
    )


@dataclass(frozen=True)
class TextFile:
    name: str
    stored: str = ""  # with its own line ends, without the mark
    encoding: str = "utf-8"
    mark: str = ""
    guessed: bool = False

    @classmethod
    def load(cls, path: Path, given: str = "") -> "TextFile":
        if path.stat().st_size > MAX_EDIT_BYTES:
            raise ToolError(f"{path.name} is over {size(MAX_EDIT_BYTES)}, too large to edit. Change it with code.")
        data = path.read_bytes()
        encoding = encoding_of(data, given)
        try:
            text = data.decode(encoding, "surrogateescape")
            exact = not data or text.encode(encoding, "surrogateescape") == data
        except UnicodeError:
            text, exact = "", False
        if "\0" in text:
            raise not_text(path)
        if not exact:
            raise ToolError(
                f"{path.name} is not all {encoding} text, so saving it would change other bytes. "
                "Give the right `encoding`, or change it with code that works on bytes."
            )
        guessed = not given and (not encoding.startswith("utf") or bool(_STRAY_BYTE.search(text)))
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        return cls(path.name, text.removeprefix(mark), encoding, mark, guessed)

    @cached_property
    def text(self) -> str:
        return _with_lf(self.stored)

    @property
    def doubt(self) -> str:
        return doubt_about(self.encoding) if self.guessed else ""

    def bytes_for(self, text: str) -> bytes:
        """The file's bytes once it holds `text`."""
        if self.guessed and (added := _added(NOT_ASCII, self.stored, text)):
            raise ToolError(
                f"Not saved: {shorten(added, 20)!r} could come out as other letters in {self.name}. {self.doubt} "
                f"If they look right, confirm it with encoding={self.encoding!r}."
            )
        if self.stored:
            text = self.mark + self._with_line_ends(_with_lf(text.removeprefix("\ufeff")))
        try:
            return text.encode(self.encoding, "strict" if _added(_STRAY_BYTE, self.stored, text) else "surrogateescape")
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


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _added(pattern: re.Pattern[str], old: str, new: str) -> str:
    """A match that `new` has more of than `old`, or "". What is only carried over keeps its bytes."""
    return next(iter(Counter(pattern.findall(new)) - Counter(pattern.findall(old))), "")
