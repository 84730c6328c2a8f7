"""Taking the agent's lines out of a text while keeping the user's."""

from typing import NamedTuple

from ipy_agent.core.diff import compare, lines_of


class _Hunk(NamedTuple):
    start: int
    stop: int
    lines: tuple[str, ...]

    @property
    def in_place(self) -> bool:
        return self.stop - self.start == len(self.lines)


def merge(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """Apply both sets of changes to `base`. None if they overlap, or meet where their order is in doubt."""
    # Latin-1 maps bytes to characters one to one, so any encoding and any line ending comes through as it was.
    lines, *versions = (lines_of(data.decode("latin-1")) for data in (base, one, other))
    hunks = {
        _Hunk(start, stop, tuple(version[new_start:new_stop]))
        for version in versions
        for kind, start, stop, new_start, new_stop in compare(lines, version)
        if kind != "equal" and (start < stop or new_start < new_stop)
    }
    merged: list[str] = []
    previous = _Hunk(0, 0, ())
    for hunk in sorted(hunks):
        if hunk.start < previous.stop or (hunk.start == previous.stop and not (hunk.in_place or previous.in_place)):
            return None
        merged += [*lines[previous.stop : hunk.start], *hunk.lines]
        previous = hunk
    merged += lines[previous.stop :]
    if not all(line.endswith(("\n", "\r")) for line in merged[:-1]):
        return None
    return "".join(merged).encode("latin-1")
