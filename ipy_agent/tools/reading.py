"""read_file."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action
from ipy_agent.core.text import count, size
from ipy_agent.core.tool import Output, Steps
from ipy_agent.kernel import images
from ipy_agent.tools.cells import read_notebook
from ipy_agent.tools.context import Context
from ipy_agent.tools.naming import locate, require_file, shown
from ipy_agent.tools.scanning import MAX_SCAN_BYTES, lines_in, open_text
from ipy_agent.tools.withholding import TABLE_SAMPLE, data_file_outline, is_code

_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"}


def read_file(
    context: Context,
    /,
    path: str,
    offset: Annotated[int, Field(ge=0)] | None = None,
    limit: Annotated[int, Field(ge=1)] | None = None,
) -> Steps:
    """Read a text file or look at an image. `offset` is the first line, from 1, and `limit` a number of lines."""
    target = locate(path)
    if target.suffix == ".ipynb":
        return (yield from read_notebook(context, path=path))
    yield Action("read", f"Read {shown(target)}", paths=(target,))
    require_file(target)
    if context.values or is_code(target):
        output = _read(context, target, offset or 1, limit)
        return output if context.values else replace(output, bare=output.text)
    start = ""
    with suppress(ToolError), open_text(target) as stream:
        start = stream.read(TABLE_SAMPLE)
    return Output.plain(data_file_outline(target, start), "values withheld")


def _read(context: Context, target: Path, first: int, limit: int | None) -> Output:
    byte_count = target.stat().st_size
    if target.suffix.lower() in _IMAGE_SUFFIXES:
        if byte_count > MAX_SCAN_BYTES:
            raise ToolError(f"This image is over {size(MAX_SCAN_BYTES)}. Make a smaller copy.")
        return Output(f"[image {target.name}]", size(byte_count), (images.prepare(target.read_bytes()),))
    context.ledger.note(target)  # Before reading, so that a change in between counts as unseen.
    budget = context.room
    with open_text(target) as stream:
        lines = islice(lines_in(stream, budget // 2, context.frontend.tick), first - 1, limit and first - 1 + limit)
        text, shown_lines = _excerpt(lines, first, budget, to_the_end=byte_count <= MAX_SCAN_BYTES)
        if limit and shown_lines == limit and stream.read(1):
            text += f"[More follows. Go on with offset={first + limit}.]"
        if not stream.encoding.startswith("utf"):
            text += f"\n[Not UTF-8: read as {stream.encoding}, which is a guess.]"
    empty = "[The file is empty.]" if first == 1 else f"[The file has fewer than {first:,} lines.]"
    return Output(text or empty, count(shown_lines, "line"))


def _excerpt(lines: Iterator[str], first: int, budget: int, *, to_the_end: bool) -> tuple[str, int]:
    """As many lines as fit: most from the start, the rest from the end."""
    head: list[str] = []
    tail: deque[str] = deque()
    used = skipped = 0
    for line in lines:
        used += len(line)
        if not tail and not skipped and used <= budget * 3 // 4:
            head.append(line)
            continue
        if not to_the_end:
            return "".join(head) + f"[The file is large. Go on with offset={first + len(head)}.]", len(head)
        tail.append(line)
        while used > budget and tail:
            used -= len(tail.popleft())
            skipped += 1
    start = first + len(head)
    gap = f"[… lines {start:,} to {start + skipped - 1:,} left out. Read them with offset={start}.]\n"
    return "".join([*head, gap if skipped else "", *tail]), len(head) + len(tail)
