"""What differs in an output at every run, and so is no difference: addresses, ids, run times and the like."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime

_NUMBER = r"(?<![\w.])\d{1,20}(?:\.\d{1,20})?(?:e[-+]?\d{1,3})?"
_SECONDS = r"(?:[nµμum]?s|secs?|(?:milli)?seconds?)\b"
_DECADE = r"[12]\d\d0s"
_DURATION = re.compile(rf"(?!{_DECADE})((?:{_NUMBER}(?:h|min) )*)({_NUMBER}) ?({_SECONDS})")
_BARE_DURATION = re.compile(rf"(?i)((?:elapsed|took|time)[:= ]+)({_NUMBER})(?![\w.:])")
_FRACTIONS = {"n": 1e-9, "µ": 1e-6, "μ": 1e-6, "u": 1e-6, "m": 1e-3}  # by a unit's first letter
_ON_RUN_TIME = re.compile(
    r"(?i)time|\b(?:elapsed|took|total|done|finished|completed|ran|executed|loaded|trained|fitted)\b"
)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d|(?:\w{3}, )?\d\d \w{3} \d{4}|\d\d:\d\d:\d\d(?:[.,]\d+)?")
_FLOAT = re.compile(r"(-?(?<![\w.])\d{1,20}\.\d{1,20}(?:e[-+]?\d{1,3})?)")
_ITEM = r"""(?:'[^'\n]{0,200}'|"[^"\n]{0,200}"|\([^(){}\n]{0,200}\)|[\w.-]{1,40})"""
_NOISE: list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = [
    (re.compile(r"\b0x[0-9a-fA-F]{6,16}\b"), "0x…"),
    (re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"), "<id>"),
    (re.compile(r"(?<=[/\\])tmp[a-z0-9_]{8}\b"), "tmp…"),
    (re.compile(r"ipykernel_\d+[/\\]\d+\.py|<ipython-input-\d+-\w+>|\bIn ?\[\d+\]"), "<cell>"),
    (re.compile(r"(?<=\bid=)(['\"])p?\d+\1"), "<id>"),  # Bokeh numbers its objects as it makes them.
    (re.compile(r"^The \S+ extension is already loaded.*\n.*", re.MULTILINE), ""),
    (re.compile(r"^The slowest run took .*\n?", re.MULTILINE), ""),
    (re.compile(r"\(mean ± std\. dev\. of [^()\n]{1,60}\)"), ""),
    # Progress bars, and the heading of a statsmodels summary.
    (
        re.compile(rf"(?:{_NUMBER}|\?) ?(?:[kMG]?\w+/s|s/\w+)(?=[\],])|\[[\d:]+(?:<[\d:?]+|(?=, +[\d.]+ ?\w+/\w))"),
        "<time>",
    ),
    (re.compile(r"^Time: {4,}\d\d:\d\d:\d\d|\b0:\d\d:\d\d\.\d{6}\b", re.MULTILINE), "<time>"),
    (  # The lines of %time, %timeit and Keras.
        re.compile(r"^(?:CPU times:|Wall time:|(?=.*(?:per loop|s/(?:step|epoch)\b))).*", re.MULTILINE),
        lambda line: _DURATION.sub("<time>", line[0]),
    ),
    (  # A set, whose order depends on how the kernel hashes strings.
        re.compile(rf"\{{{_ITEM}(?:,\s+{_ITEM}){{1,2000}}\}}"),
        lambda items: "{" + ", ".join(sorted(re.findall(_ITEM, items[0]))) + "}",
    ),
]


def without_noise(text: str) -> str:
    for pattern, replacement in _NOISE:
        text = pattern.sub(replacement, text)
    return text


def same_but_for_noise(stored: str, now: str, seconds: float, reads_clock: bool) -> bool:
    """Whether two lines differ only in today's date and time, the last digits of floats, or true run times.

    A run time fits in the `seconds` that the code has just taken, so "the trip took 30 s" is a result. Also, either the
    cell's code reads the clock, or the line speaks of time, as a library's would.
    """
    days = (datetime.now(UTC), datetime.now().astimezone())
    if any(f"{day:{form}}" in now for day in days for form in ("%Y-%m-%d", "%d %b %Y")):
        stored, now = (_MOMENT.sub("<time>", line) for line in (stored, now))
    if (reads_clock or _ON_RUN_TIME.search(now)) and _longest_duration(now) <= seconds:
        stored, now = (_BARE_DURATION.sub(r"\1<time>", _DURATION.sub("<time>", line)) for line in (stored, now))
        stored, now = (" ".join(line.split()) for line in (stored, now))
    old, new = _FLOAT.split(stored), _FLOAT.split(now)
    return old[::2] == new[::2] and all(
        math.isclose(float(a), float(b), rel_tol=1e-12, abs_tol=1e-14)
        for a, b in zip(old[1::2], new[1::2], strict=True)
    )


def _longest_duration(line: str) -> float:
    """The longest duration in the line, in seconds, taking each as the least value that rounds to it."""
    found = [
        (60 if minutes else 0) + _unrounded(number) * _FRACTIONS.get(unit[0], 1)
        for minutes, number, unit in _DURATION.findall(line)
    ]
    found += [_unrounded(number) for _, number in _BARE_DURATION.findall(_DURATION.sub("", line))]
    return max(found, default=0)


def _unrounded(number: str) -> float:
    return float(number) - 0.5 / 10.0 ** len(number.partition(".")[2])
