"""Comparing two texts by lines."""

import difflib
import re

_MAX_COMPARED_LINES = 5000  # difflib's time grows with the square of this
_CONTEXT_LINES = 3
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def lines_of(text: str) -> list[str]:
    """Unlike str.splitlines, this does not break at form feeds and Unicode separators."""
    return _LINE.findall(text)


def compare(old: list[str], new: list[str]) -> list[tuple[str, int, int, int, int]]:
    """difflib's opcodes, in time that stays near linear for long files."""
    shared = min(len(old), len(new))
    head = next((i for i in range(shared) if old[i] != new[i]), shared)
    tail = next((i for i in range(shared - head) if old[-1 - i] != new[-1 - i]), shared - head)
    old_end, new_end = len(old) - tail, len(new) - tail
    middle: list[tuple[str, int, int, int, int]]
    if max(old_end, new_end) - head <= _MAX_COMPARED_LINES:
        opcodes = difflib.SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_opcodes()
        middle = [(kind, a + head, b + head, c + head, d + head) for kind, a, b, c, d in opcodes]
    elif old_end == new_end:
        middle = [("equal" if old[i] == new[i] else "replace", i, i + 1, i, i + 1) for i in range(head, old_end)]
    else:
        middle = [("replace", head, old_end, head, new_end)]
    return [("equal", 0, head, 0, head), *middle, ("equal", old_end, len(old), new_end, len(new))]


def diff(before: str, after: str, *, whole: bool = False) -> str:
    """Every changed line, marked + or -, with a few lines around it or the `whole` text."""
    old, new = lines_of(before), lines_of(after)
    rows: list[tuple[str, int, str]] = []
    for kind, start, stop, new_start, new_stop in compare(old, new):
        rows += [(" " if kind == "equal" else "-", i, old[i]) for i in range(start, stop)]
        if kind != "equal":
            rows += [("+", start, line) for line in new[new_start:new_stop]]
    changed = [i for i, (sign, _, _) in enumerate(rows) if whole or sign != " "]
    wanted = {i + offset for i in changed for offset in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
    lines = []
    for i, (sign, number, line) in enumerate(rows):
        if i in wanted:
            if i and i - 1 not in wanted:
                lines.append(f"@@ line {number + 1} @@")
            lines.append(sign + line.rstrip("\r\n"))
    return "\n".join(lines)


def tally(diff_text: str) -> str:
    signs = [line[:1] for line in diff_text.split("\n")]
    return f"+{signs.count('+'):,} −{signs.count('-'):,}"
