"""Helpers for text: cutting it to size, wording counts, quoting it in Markdown, making it safe to show, and diffs."""

import difflib
import json
import re
from collections import deque
from collections.abc import Sequence

GLYPHS = {"running": "●", "ok": "✓", "failed": "✗", "declined": "⊘", "interrupted": "■", "skipped": "–"}
TODO_GLYPHS = {"pending": "○", "in_progress": "◐", "done": "✓"}
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_FIRST_WORD = re.compile(r"\A\S{1,4000}")
_MAX_COMPARED_LINES = 5000  # difflib's time grows with the square of this
_CONTEXT_LINES = 3
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_HIDING = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    r"\ufeff\ud800-\udfff\U000e0000-\U000e007f]"
)


def clip(text: str, limit: int, hint: str = "") -> str:
    """Keep the start and the end of `text`, in at most `limit` characters, and say how much is missing."""
    if len(text) <= limit:
        return text
    kept = max(limit - len(hint) - 60, 2)
    head, tail = text[: kept // 2], text[-(kept // 2) :]
    missing = len(text) - len(head) - len(tail)
    return f"{head}\n[… {missing:,} characters left out.{hint and ' '}{hint}]\n{tail}"


def shorten(text: str, limit: int = 80) -> str:
    """The first line that is not blank, cut to `limit`, for a title."""
    first, _, rest = text.strip().partition("\n")
    return first[: limit - 1] + "…" if rest or len(first) > limit else first


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[object], most: int) -> str:
    """The first `most` names, and how many more there are: "a, b and 3 more"."""
    first = ", ".join(map(str, names[:most]))
    return f"{first} and {len(names) - most:,} more" if len(names) > most else first


def joined(parts: Sequence[str]) -> str:
    """The parts as a list in prose: "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def capitalised(text: str) -> str:
    """`text` with a capital first letter. Unlike `str.capitalize`, this leaves the other letters as they are."""
    return text[0].upper() + text[1:]


def size(byte_count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if byte_count < 999.5:
            return f"{byte_count:.3g} {unit}"
        byte_count /= 1000
    return f"{byte_count:.3g} TB"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:.4f}" if 0 < cost < 0.01 else f"${cost:.2f}"


def inline_code(text: str) -> str:
    """Markdown that shows `text` as it is, whatever it holds."""
    fence = "`" * (_most_backticks(text) + 1)
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{' '.join(text.splitlines())}{padding}{fence}"


def literal(text: str) -> str:
    """Markdown that shows one line of prose as it is."""
    return re.sub(r"[\\`*_\[\]<>&~|$]", r"\\\g<0>", " ".join(text.split()))


def literal_with_code(text: str) -> str:
    """Like `literal`, but what stands between backticks is shown as code."""
    pieces = re.split("`([^`]+)`", " ".join(text.split()))
    # The dots keep `literal` from stripping the spaces around a piece.
    return "".join(inline_code(piece) if n % 2 else literal(f".{piece}.")[1:-1] for n, piece in enumerate(pieces))


def fenced(text: str, language: str = "") -> str:
    """A Markdown block that shows `text` as it is, whatever it holds."""
    fence = "`" * max(_most_backticks(text) + 1, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _most_backticks(text: str) -> int:
    """The length of the longest run of backticks, which a fence around `text` must exceed."""
    return max(map(len, re.findall("`+", text)), default=0)


def visible(text: str) -> str:
    """Spell out the control and direction characters that could hide or reorder what the user reads."""
    return _HIDING.sub(lambda found: f"⟨U+{ord(found[0]):04X}⟩", text)


def encodable(text: str) -> str:
    """Spell out lone surrogates, which come from odd file names and which no wire format accepts."""
    return text.encode("utf-8", "backslashreplace").decode()


def as_on_screen(output: str) -> str:
    """Program output without colours, and with only the last state of each progress bar."""
    output = _ESCAPE_SEQUENCE.sub("", output)
    if "\r" not in output:
        return output
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n"))


class BoundedText:
    """Collects output of any length in bounded memory, by forgetting its middle."""

    def __init__(self, limit: int = 32_000_000) -> None:
        self._half = limit // 2
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._head_size = self._tail_size = self._forgotten = 0
        self._pieces: list[str] = []

    def add(self, text: str) -> None:
        self._pieces.append(text)
        # A million tiny strings would cost far more memory than their text.
        if len(self._pieces) >= 1000 or len(text) > 1000:
            self._store()

    def _store(self) -> None:
        text, self._pieces = "".join(self._pieces), []
        if start := text[: self._half - self._head_size]:
            self._head.append(start)
            self._head_size += len(start)
        if rest := text[len(start) :]:
            self._tail.append(rest)
            self._tail_size += len(rest)
        while (excess := self._tail_size - self._half) > 0:
            oldest = self._tail.popleft()
            if len(oldest) > excess:
                self._tail.appendleft(oldest[excess:])
            self._tail_size -= min(excess, len(oldest))
            self._forgotten += min(excess, len(oldest))

    def __str__(self) -> str:
        self._store()
        if not self._forgotten:
            return "".join([*self._head, *self._tail])
        # A word that is cut in two may be a secret, and half of one would not be masked.
        head = _FIRST_WORD.sub("", "".join(self._head)[::-1], count=1)[::-1]
        tail = _FIRST_WORD.sub("", "".join(self._tail), count=1)
        forgotten = self._forgotten + self._head_size + self._tail_size - len(head) - len(tail)
        return f"{head}\n[…]\n{tail}\n[A further {forgotten:,} characters from the middle were too many to keep.]"


def bounded(text: str, limit: int) -> str:
    """Both ends of `text`. Unlike `clip`, it cuts between words, so it is safe before secrets are masked."""
    if len(text) <= limit:
        return text
    kept = BoundedText(limit)
    kept.add(text)
    return str(kept)


def is_json(text: str | bytes) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def lines_of(text: str) -> list[str]:
    """The lines with their ends. Unlike str.splitlines, this does not break at form feeds and Unicode separators."""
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
    """The numbers of lines added and removed, as in "+3 −1"."""
    signs = [line[:1] for line in diff_text.split("\n")]
    return f"+{signs.count('+'):,} −{signs.count('-'):,}"
