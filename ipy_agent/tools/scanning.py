"""Going through a text file of any size, a block of lines at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path

from ipy_agent.core.diff import lines_of
from ipy_agent.safety.secrets import without_private_keys
from ipy_agent.tools.textfile import encoding_of, not_text

MAX_SCAN_BYTES = 100_000_000  # Past this we do not go looking for the end of a file, or of a line.
MAX_LINE = 1_000_000
BLOCK = 100_000  # characters; far more than a private key holds
_SAMPLE = 1_000_000


class TextScan:
    """`garbled` and `cut` tell of the blocks that have been read so far."""

    def __init__(self, path: Path, tick: Callable[[], None], given: str = "") -> None:
        with path.open("rb") as raw:
            sample = start = raw.read(_SAMPLE)
            # ASCII fits every encoding, so the sample is the first piece that holds anything else.
            while sample.isascii() and b"\0" not in sample and raw.tell() < MAX_SCAN_BYTES and raw.peek(1):
                sample = raw.read(_SAMPLE)
            sample += raw.read(4)  # the rest of a character that the piece may end in
        self.encoding = encoding_of(sample, given)
        if "\0" in start[:8192].decode(self.encoding, "replace"):
            raise not_text(path)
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
                lines = list(without_private_keys((previous + block).split("\n")))
                yield "\n".join(lines[previous.count("\n") :])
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
