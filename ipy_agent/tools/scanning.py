"""Going through a text file of any size, a line at a time."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path

from ipy_agent.safety.secrets import without_private_keys
from ipy_agent.tools.textfile import MAX_EDIT_BYTES, encoding_of, not_text

MAX_SCAN_BYTES = 100_000_000  # Past this we do not go looking for the end of a file.


def open_text(path: Path) -> io.TextIOWrapper:
    with path.open("rb") as raw:
        sample = raw.read(MAX_EDIT_BYTES)
    encoding = encoding_of(sample)
    if "\0" in sample[:8192].decode(encoding, "replace"):
        raise not_text(path)
    stream = path.open(encoding=encoding, errors="replace")
    if stream.read(1) != "\ufeff":
        stream.seek(0)
    return stream


def lines_in(stream: io.TextIOWrapper, longest: int, tick: Callable[[], None]) -> Iterator[str]:
    """Lines of bounded length, from a file that may be one endless line."""
    return without_private_keys(_bounded_lines(stream, longest, tick))


def _bounded_lines(stream: io.TextIOWrapper, longest: int, tick: Callable[[], None]) -> Iterator[str]:
    scanned = 0
    while line := stream.readline(longest):
        left_out, piece = 0, line
        while len(piece) == longest and not piece.endswith("\n") and left_out < MAX_SCAN_BYTES:
            piece = stream.readline(longest)
            left_out += len(piece)
        yield (f"{line}[… {left_out:,} more characters; use run_python]\n" if left_out > 1 else line + piece[:left_out])
        scanned += len(line) + left_out
        if scanned > 1_000_000:
            tick()
            scanned = 0
