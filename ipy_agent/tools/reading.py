"""read_file."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ipy_agent.core.diff import lines_of
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action
from ipy_agent.core.text import count, size
from ipy_agent.core.tool import Output, Steps
from ipy_agent.kernel import images
from ipy_agent.tools.cells import read_notebook
from ipy_agent.tools.context import Context
from ipy_agent.tools.naming import locate, require_file, shown
from ipy_agent.tools.scanning import BLOCK, MAX_LINE, MAX_SCAN_BYTES, TextScan
from ipy_agent.tools.textfile import doubt_about
from ipy_agent.tools.withholding import TABLE_SAMPLE, data_file_outline, is_code

_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"}
_MAX_COUNTED_BYTES = 10_000_000  # The lines of a larger file are not counted: its end is read directly.


def read_file(
    context: Context,
    /,
    path: str,
    offset: Annotated[int, Field(ge=0)] | None = None,
    limit: Annotated[int, Field(ge=1)] | None = None,
    encoding: str = "",
) -> Steps:
    """Read a text file or look at an image. `offset` is the first line, from 1, and `limit` a number of lines.
    In all file tools, `encoding` overrules a guess."""
    target = locate(path)
    if target.suffix == ".ipynb":
        return (yield from read_notebook(context, path=path))
    yield Action("read", f"Read {shown(target)}", paths=(target,))
    require_file(target)
    if context.values or is_code(target):
        output = _read(context, target, offset or 1, limit, encoding)
        return output if context.values else replace(output, bare=output.text)
    start = doubt = ""
    with suppress(ToolError):
        scan = TextScan(target, context.frontend.tick, encoding)
        start = next(scan.blocks(), "")[:TABLE_SAMPLE]
        doubt = _doubt(scan)
    return Output.plain(data_file_outline(target, start, context.known_names), "values withheld").noting(doubt)


def _read(context: Context, target: Path, first: int, limit: int | None, encoding: str) -> Output:
    byte_count = target.stat().st_size
    if target.suffix.lower() in _IMAGE_SUFFIXES:
        if byte_count > MAX_SCAN_BYTES:
            raise ToolError(f"This image is over {size(MAX_SCAN_BYTES)}. Make a smaller copy.")
        return Output(f"[image {target.name}]", size(byte_count), (images.prepare(target.read_bytes()),))
    context.ledger.note(target)  # Before reading, so that a change in between counts as unseen.
    scan = TextScan(target, context.frontend.tick, encoding)
    longest = context.room // 2
    lines = (context.mask(line) if len(line) > longest else line for line in scan.lines(first))
    head, more = _fitting(lines, context.room, longest, limit)
    tail: list[str] = []
    gap = ""
    if more and limit:
        gap = f"[More follows. Go on with offset={first + len(head)}.]"
    elif more:
        head, _ = _fitting(head, context.room * 3 // 4)
        tail, gap = _ending(scan, byte_count, first + len(head), context.room // 4)
    empty = "[The file is empty.]" if first == 1 else f"[The file has fewer than {first:,} lines.]"
    text = "".join([*head, gap, *tail])
    return Output(text or empty, count(len(head) + len(tail), "line")).noting(_doubt(scan))


def _fitting(
    lines: Iterable[str], budget: int, longest: int = MAX_LINE, limit: int | None = None
) -> tuple[list[str], bool]:
    """As many lines as fit, each cut to `longest`, and whether more may follow."""
    taken: list[str] = []
    for line in lines:
        left_out = len(line.removesuffix("\n")) - longest
        shown = f"{line[:longest]}[… at least {left_out:,} more characters; use run_python]\n" if left_out > 0 else line
        budget -= len(shown)
        if budget < 0 or len(taken) == limit:
            return taken, True
        taken.append(shown)
        if len(line) >= MAX_LINE:  # Its end may be far off.
            return taken, True
    return taken, False


def _ending(scan: TextScan, byte_count: int, first: int, budget: int) -> tuple[list[str], str]:
    """The last lines that fit, none of them before line `first`, and the remark that goes above them."""
    counted = byte_count <= _MAX_COUNTED_BYTES
    last_blocks: deque[str] = deque(maxlen=2)
    line_count = 0
    for block in scan.blocks(0 if counted else byte_count - 8 * BLOCK):
        last_blocks.append(block)
        line_count += block.count("\n") + (not block.endswith("\n"))
    tail = _fitting(reversed(lines_of("".join(last_blocks)[-budget - 1 :])), budget)[0]
    if not counted:
        return tail[::-1], f"[… much of {size(byte_count)} left out. Go on with offset={first}.]\n"
    tail = tail[: max(line_count - first + 1, 0)]
    last = line_count - len(tail)
    gap = f"[… lines {first:,} to {last:,} left out. Read them with offset={first}.]\n"
    return tail[::-1], gap if last >= first else ""


def _doubt(scan: TextScan) -> str:
    if scan.guessed:
        return doubt_about(scan.encoding)
    if scan.garbled:
        return f"It holds \ufffd, which may stand for bytes that are not {scan.encoding}. `encoding` can name another."
    return ""
