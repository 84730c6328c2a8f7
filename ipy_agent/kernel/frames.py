"""Where an error arose, in few tokens."""

import re
from collections.abc import Sequence
from traceback import FrameSummary

_MAX_FRAMES = 8
_LIBRARY_FOLDER = re.compile(r".*[/\\](site|dist)-packages[/\\]")


def where(frames: Sequence[FrameSummary]) -> str:
    """Of the frames in installed packages only the last is kept, since the others seldom bear on the mending."""
    kept = [frame for frame in frames[:-1] if not _LIBRARY_FOLDER.match(frame.filename)] + list(frames[-1:])
    if len(kept) > _MAX_FRAMES:
        kept = kept[: _MAX_FRAMES // 2] + kept[-_MAX_FRAMES // 2 :]
    return "".join(map(_entry, kept))


def _entry(frame: FrameSummary) -> str:
    place = f'  File "{_LIBRARY_FOLDER.sub("", frame.filename)}", line {frame.lineno}, in {frame.name}\n'
    return place + (f"    {frame.line}\n" if frame.line else "")
