"""What the file tools share: finding the file that a name means, and reading and saving it in its own encoding.

The model always sees text with LF line ends and no byte order mark. The file keeps its encoding, mark and line ends.
"""

import codecs
import difflib
import hashlib
import itertools
import os
import re
import string
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ipy_agent.core.errors import ToolError
from ipy_agent.core.text import compare, encodable, lines_of, shorten, size
from ipy_agent.kernel import compat
from ipy_agent.safety.paths import expand_home, resolve, without_windows_endings
from ipy_agent.safety.secrets import without_private_keys

# Encodings, and whole files

MAX_EDIT_BYTES = 10_000_000
_CANDIDATES = "utf-8 utf-16 utf-16-le utf-16-be utf-32 cp1252 cp932 gb18030 cp949".split()
_WIDE = ("utf-16", "utf-32")
_ASCII = "".join(map(chr, range(32, 127))) + "\n"
_LINE_END = re.compile(r"\r\n|\r|\n")
NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")  # how surrogateescape keeps a byte that does not decode


def encoding_of(data: bytes, given: str = "") -> str:
    """The codec for `data`. A `given` one overrules the guess, unless the data is plainly UTF-16 or UTF-32."""
    found = "utf-8"
    if b"\0" in data or not data.isascii():
        found = codecs.lookup(compat.guess_encoding(data, _CANDIDATES) or found).name
    if found in _WIDE:
        # Name the byte order, so that a byte order mark is an ordinary character and is written back as it was.
        return f"{found}-{'be' if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else 'le'}"
    if not given or found.startswith(_WIDE):
        return found
    name = codec_named(given)
    if data and _ASCII.encode().decode(name, "replace") != _ASCII:
        # An encoding that changes ASCII would scramble a secret, which would then not be masked.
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


def _not_text(path: Path) -> ToolError:
    return ToolError(
        f"{path.name} is not text: its {size(path.stat().st_size)} hold NUL bytes. Open it with run_python."
    )


@dataclass(frozen=True)
class TextFile:
    """A whole file, loaded for editing. Saving it changes no byte outside the edit."""

    name: str
    stored: str = ""  # the text with the file's own line ends, without the byte order mark
    encoding: str = "utf-8"
    mark: str = ""  # the byte order mark, if any
    guessed: bool = False  # whether `encoding` is only a guess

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
            raise _not_text(path)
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
        return with_lf(self.stored)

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
            text = self.mark + self._with_line_ends(with_lf(text.removeprefix("\ufeff")))
        try:
            return text.encode(self.encoding, "strict" if _added(_STRAY_BYTE, self.stored, text) else "surrogateescape")
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{self.name} is saved as {self.encoding}, which cannot hold {text[error.start]!a}. "
                "Use another character, or ask the user whether to convert the file to UTF-8."
            ) from None

    def _with_line_ends(self, text: str) -> str:
        """In a file with mixed line ends, each line keeps its own, and a new line gets the most common one."""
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


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _added(pattern: re.Pattern[str], old: str, new: str) -> str:
    """A match of `pattern` that the edit from `old` to `new` adds, or ""."""
    return next(iter(Counter(pattern.findall(new)) - Counter(pattern.findall(old))), "")


# Reading a file of any size

MAX_SCAN_BYTES = 100_000_000  # the most that is read in search of a match, or of the end of a line
MAX_LINE = 1_000_000  # characters
BLOCK = 100_000  # characters. A private key is far shorter, so it never spans more than two blocks.
_SAMPLE = 1_000_000  # bytes from which the encoding is guessed


class TextScan:
    """Reads a text file a block of lines at a time. `garbled` and `cut` describe the blocks read so far."""

    def __init__(self, path: Path, tick: Callable[[], None], given: str = "") -> None:
        with path.open("rb") as raw:
            sample = start = raw.read(_SAMPLE)
            # ASCII fits every encoding, so the sample is the first piece that holds anything else.
            while sample.isascii() and b"\0" not in sample and raw.tell() < MAX_SCAN_BYTES and raw.peek(1):
                sample = raw.read(_SAMPLE)
            sample += raw.read(4)  # the rest of a character that the piece may end in
        self.encoding = encoding_of(sample, given)
        if "\0" in start[:8192].decode(self.encoding, "replace"):
            raise _not_text(path)
        self.guessed = not given and not self.encoding.startswith("utf")
        self.garbled = False  # whether it shows U+FFFD, as bytes that do not fit the encoding do
        self.cut = False  # whether a line was longer than MAX_LINE
        self._path, self._tick = path, tick

    def blocks(self, offset: int = 0) -> Iterator[str]:
        """Whole lines, with private keys masked. Given a byte `offset`, they start at the next line after it."""
        previous = ""
        for block in self._blocks(offset):
            self.garbled |= "\ufffd" in block
            if "PRIVATE KEY" in block or "PRIVATE KEY" in previous:
                # A key may begin in the previous block, whose lines are dropped again after masking.
                yield without_private_keys(previous + block).split("\n", previous.count("\n"))[-1]
            else:
                yield block
            previous = block

    def lines(self, first: int) -> Iterator[str]:
        """From line number `first` on."""
        to_skip = first - 1
        for block in self.blocks():
            if to_skip <= (ends := block.count("\n")):
                yield from lines_of(block)[to_skip:]
            to_skip = max(to_skip - ends, 0)

    def _blocks(self, offset: int) -> Iterator[str]:
        with self._path.open(encoding=self.encoding, errors="replace") as stream:
            if offset:
                stream.seek(offset - offset % 4)  # between characters, in UTF-16 and UTF-32 too
                stream.readline(MAX_LINE)
            elif stream.read(1) != "\ufeff":
                stream.seek(0)
            while block := stream.read(BLOCK):
                self._tick()
                rest = stream.readline(MAX_LINE)
                too_long = len(rest) == MAX_LINE and not rest.endswith("\n")
                self.cut |= too_long
                yield block + rest + ("\n" if too_long else "")
                for _ in range(MAX_SCAN_BYTES // MAX_LINE if too_long else 0):
                    if stream.readline(MAX_LINE)[-1:] in ("\n", ""):
                        break


# File names

_MAX_NEIGHBOURS = 5000  # entries of a folder that are compared with a name that was not found
_MAX_PATH, _MAX_DEPTH = 4096, 200
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*\x00-\x1f]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|conin\$|conout\$) *(\..*)?", re.IGNORECASE)


def locate(name: str, *, follow: bool = True) -> Path:
    """The absolute path that the model means by `name`. With `follow` off, a link at its end is not resolved."""
    if "\0" in name:
        raise ToolError("A path cannot hold a NUL character.")
    if len(name) > _MAX_PATH or name.replace(os.sep, "/").count("/") > _MAX_DEPTH:
        raise ToolError(f"A path may have {_MAX_PATH:,} characters and {_MAX_DEPTH} folders. Check it.")
    if sys.platform == "win32":
        _require_windows_name(name)
        name = without_windows_endings(name)
    path = _as_stored(Path(expand_home(name)).absolute())
    return resolve(path) if follow or path.name in ("", "..") else resolve(path.parent) / path.name


def _require_windows_name(name: str) -> None:
    """Checked before the disk is asked, since even a look at a network path sends the user's login to that computer."""
    path = Path(name)
    if path.drive.startswith("\\\\"):
        known = (resolve(place).drive.lower() for place in (".", *(f"{letter}:/" for letter in string.ascii_uppercase)))
        if path.drive.lower() not in known:
            raise ToolError(f"{path.drive} is a device, or a network folder with no drive letter. Use a drive letter.")
    for part in path.parts[bool(path.anchor) :]:
        if found := _NOT_ON_WINDOWS.search(part):
            raise ToolError(f"On Windows a file's name cannot hold {found[0]!r}. Use another name.")
        if _WINDOWS_DEVICE.fullmatch(part):
            raise ToolError(f"On Windows {part} names a device, not a file. Use another name.")


def shown(path: Path) -> str:
    """The path as messages give it: relative, if it is in the current folder."""
    here = Path.cwd()
    return encodable(str(path.relative_to(here) if path.is_relative_to(here) else path))


def require_file(path: Path) -> None:
    if path.is_dir():
        raise ToolError(f"{shown(path)} is a folder. Use list_files.")
    require_existing(path)
    if path.is_symlink() and not path.exists():
        raise ToolError(f"{shown(path)} is a link that leads to no file.")
    if not path.is_file():
        raise ToolError(f"{shown(path)} is a device, pipe or socket, not a file.")


def require_existing(path: Path) -> None:
    if not os.path.lexists(path):
        alike = ", ".join(difflib.get_close_matches(path.name, _neighbours(path), cutoff=0.7))
        hint = f"Similar names: {alike}" if alike else "Use list_files to see what does."
        raise ToolError(f"{shown(path)} does not exist. {hint}")


def _neighbours(path: Path) -> list[str]:
    try:
        with os.scandir(path.parent) as entries:
            return [entry.name for entry in itertools.islice(entries, _MAX_NEIGHBOURS)]
    except OSError:
        return []


def _as_stored(path: Path) -> Path:
    """The existing path that looks like `path` but differs in bytes: by macOS accents, odd spaces or non-UTF-8."""

    def looks(name: str) -> str:
        return re.sub(r"\s", " ", unicodedata.normalize("NFC", encodable(name)))

    if os.path.lexists(path) or path.parent == path:
        return path
    path = _as_stored(path.parent) / path.name
    twins = [name for name in _neighbours(path) if looks(name) == looks(path.name)]
    return path.with_name(twins[0]) if len(twins) == 1 else path


# Noticing other people's changes


def fingerprint(path: Path) -> object:
    """A value that changes when the file's contents do, and not when it is only saved again. None if it is missing."""
    if not path.is_file():
        return None
    facts = path.stat()
    if facts.st_size > MAX_EDIT_BYTES:
        return facts.st_size, facts.st_mtime_ns
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


class SeenFiles:
    """What each file held when the agent last saw it, so that it never writes over someone else's change."""

    def __init__(self) -> None:
        self._seen: dict[Path, object] = {}

    def __contains__(self, path: Path) -> bool:
        return path in self._seen

    def note(self, path: Path) -> None:
        self._seen[path] = fingerprint(path)

    def is_current(self, path: Path) -> bool:
        """Whether the agent has seen the file as it is now."""
        return path in self._seen and self._seen[path] == fingerprint(path)

    def require_unchanged(self, path: Path) -> object:
        """Raise ToolError if the file has changed since the agent saw it. Returns its present fingerprint."""
        now = fingerprint(path)
        if now is not None and self._seen.get(path, now) not in (now, None):
            raise ToolError(f"{path.name} changed since you read it. Read it again, and keep those changes.")
        return now


# Source code, which the model may read even when no data values are shared

_CODE_SUFFIXES = frozenset(
    ".py .pyi .pyx .r .jl .m .do .sas .scala .java .c .h .cc .cpp .hpp .cu .f90 .go .rs .rb .pl .js .mjs .jsx .ts .tsx "
    ".css .sh .bash .zsh .ps1 .bat .mk .smk .nf .stan".split()
)
_CODE_NAMES = frozenset(
    "makefile dockerfile snakefile pyproject.toml setup.cfg tox.ini pytest.ini requirements.txt environment.yml "
    "package.json .gitignore agents.md claude.md".split()
)


def is_code(path: Path) -> bool:
    """Only listed names count, since data comes under any name. `.sql` is not listed, because dumps hold data."""
    return path.suffix.lower() in _CODE_SUFFIXES or path.name.lower() in _CODE_NAMES
