"""The figures in an answer, and whether an output gives one, allowing for rounding, percentages, units and separators.

Signs are ignored, since an answer says "fell by 12%" where the output has -0.12.
"""

import bisect
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from decimal import Decimal
from html import escape, unescape
from typing import Literal

Range = tuple[float, float]

MAX_FIGURES = 500  # in one answer. Later ones are not looked at.
SMALL_COUNT = 20  # A whole number up to this, with no unit, is taken for a count that the model could make by eye.
ROUND = 2  # significant digits. A figure with no more is often a setting, and is in most outputs by chance.
_MAX_ROUNDING = 0.05  # how far a round figure such as 2,000 may lie from its source, as a share. Twice it if hedged.
_SLACK = 1e-9  # for binary fractions

_SCALES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "bn": 1e9, "T": 1e12}
_SCALES_IN_WORDS = {
    r"thousand|tausend|mil|mille": 1e3,
    r"million(?:s|en)?|millones|mio|mn": 1e6,
    r"billions?|milliard(?:s|en?)?|mrd|md": 1e9,
    r"trillions?": 1e12,
}
_MYRIADS = {"千": 1e3, "천": 1e3, "万": 1e4, "萬": 1e4, "만": 1e4, "百万": 1e6, "亿": 1e8, "億": 1e8, "억": 1e8}
_UNSPACED = r"\u0e00-\u0eff\u3005-\u9fff\uac00-\ud7af"  # Thai, Lao, Chinese, Japanese, Korean: a number touches words.
_PERCENT = r"[%％]|percent(?:age points?)?|per cent|prozent|pp"
# Units with a prefix, whose source may be in the plain unit, or the reverse, and what that may differ by.
_UNITS = {
    r"[nµμmkMGT]?(?:g|m|s|t|W|Wh|J|L|l|M|V|A|Hz|Pa|mol)|tonnes?|(?:kilo|milli)\w+|seconds?|lit(?:re|er)s?": (1e3, 1e-3),
    r"c?m|met(?:re|er)s?": (1e2, 1e-2),
    r"min|minutes?|h|hours?|days?": (60, 1 / 60, 3600, 24, 1 / 24),
    r"m|MM|mln": (1e6,),  # as in £1.2m
    r"b|bln": (1e9,),
    r"[kKMGT]i?B": tuple(base**power for base in (1000.0, 1024.0) for power in range(1, 5)),
}

# labextension/static/figures.js reads outputs in the same way, and a test holds the two together.
_DIGITS = r"\d{1,40}(?:[.,'’\u00a0\u202f]\d{1,40}){0,200}"
_IN_OUTPUT = re.compile(
    rf"(?<![A-Za-z\d])({_DIGITS}|(?<!\.)\.\d{{1,40}})(?:[eE]([+-]?\d{{1,3}})|(k|K|M|B|bn|T)(?![A-Za-z]))?", re.ASCII
)
_ENGLISH = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d+)?|\d+|\d*\.\d+")
_CONTINENTAL = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+,\d+|[1-9]\d{0,2}(?:\.\d{3}){2,}|\d+,\d+")
_GROUPING = re.compile(r"['’\u00a0\u202f ]")

_IN_ANSWER = re.compile(
    rf"(?<![.#])(?<![^\W{_UNSPACED}])"
    rf"(?P<digits>[1-9]\d{{0,2}}(?: \d{{3}})+(?:,\d+)?(?!\w|\.\d)|{_DIGITS}|\.\d{{1,40}})"
    r"(?:[eE](?P<power>[+-]?\d{1,3})|\s?(?:[×x·]|\\times)\s?10(?:\^\{?(?P<power2>[+−-]?\d{1,3})\}?|(?P<power3>⁻?[⁰¹²³⁴-⁹]+)))?"
    rf"(?:\s?(?P<percent>(?i:{_PERCENT}))(?![A-Za-z])|\s?(?P<myriad>{'|'.join(_MYRIADS)})"
    rf"|(?P<scale>{'|'.join(_SCALES)}|\sM|\s(?i:{'|'.join(_SCALES_IN_WORDS)}))(?![^\W{_UNSPACED}]))?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t?ember|ober|t)?\b\.?"
_DAYS = r"(?:3[01]|[0-2]?\d)(?:[–-]\d\d?)?"
_NO_FIGURES = re.compile(
    "|".join(
        [
            r"^[ \t]*(?P<fence>```|~~~).*?(?:^[ \t]*(?P=fence)|\Z)",
            r"`(?:(?P<number>[\d .,%$€£+−-]+)|[^`\n]+)`",  # Code, unless it is only a number.
            r"\]\([^])\n]*\)|\bhttps?://\S+",
            r"^[ \t>#]*\d{1,3}[.)][ \t]",  # the number of an item in a list
            r"\b\d{4}-\d\d(?:-\d\d)?\b|\b\d{1,4}/\d\d?/\d{1,4}\b|\b\d\d?:\d\d(?::\d\d)?\b|\d\d?[日号时時分일]",
            r"(?<![\d.])\d\d?\.\d\d?\.\d{1,4}\b(?!\.\d)",
            rf"\b{_MONTH} {_DAYS}\b(?![.,]\d|\s?%)|(?<![\d.,])\b{_DAYS}\.? {_MONTH}",
            r"\b(?:19|20)\d\d[–/-]\d\d\b",
            r"\b(?:week|day|hour|step|cell|line|row|page|table|figure|no\.) \d{1,3}\b(?![.,]\d|\s?%)",
            r"\b(?:lines?|port|(?:exit|status|error) code|HTTP|PEP|RFC|ISO) \d+(?:[–-]\d+)?\b(?![.,]\d|\s?%)",
            r"(?<=\w)\.[a-z]{1,5}:\d+(?:[:–-]\d+)?",  # a place in a file, as in load.py:245
            r"\b(?:version|python|pandas|numpy|scipy|polars|matplotlib|seaborn|\w*learn|\w*torch) \d+(?:\.\d+)+",
            r"(?<=[^\W\d])[-_]\d[\d.]*(?!\d|\s?%)",  # as in ResNet-50
            r"\b(?:p|p-values?|alpha|α)\W{0,3}\s*(?:[<>≤≥]|\\[lg]eq?|below|above|under)\s*0?[.,]0*[15]\b",
            r"(?<![\d.,])[589]\d\s?%[\s-]*(?:\w+ )?(?:(?:CI|IC|KI|HDI)s?\b|confid|konfid|credible|interval|prediction)",
            r"\b\d[05](?:/\d[05])+\b|\b(?:last|next|past|first|top) \d{1,3}\b(?![.,]\d|\s?%)",  # a split, a window
            r"\b(?:per|of|to|je|pro|pour|por) 10{2,3}(?:[,. ]000)*\b(?![.,]\d)",  # a rate, a scale
        ]
    ),
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
_HEDGE = re.compile(
    r"(?:[~≈<>≤≥]|\b(?:about|around|roughly|approx\w*\.?|nearly|almost|some|over|under|above|below|than|least|most|"
    r"near|close to|rund|etwa|knapp|über|environ|près de|plus de|unos|unas|casi|más de))\s*[−+-]?[$€£]?\s*\Z",
    re.IGNORECASE,
)
_SUGGESTION = re.compile(r"(?i)\b(?:try|next step|consider|suggest(?!s| that)|recommend|could|would|might)\b")
_POINTS = re.compile(r"percentage points?|\bpp\b")
_SENTENCE_END = re.compile(r"[.!?;]\s|\n")
_TO = re.compile(r"\s?(?:[–-]|to|and)\s?[$€£]?")
_PLAIN_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻−", "0123456789--")
_TAG_OR_TEXT = re.compile(
    r'<pre\b.*?</pre>|<a\b.*?</a>|<span class="mathjax_process.*?</span>|<[^>]*>|(?P<text>[^<]+)', re.DOTALL
)


@dataclass(frozen=True)
class Figure:
    text: str  # as written, such as "1.2 million"
    ranges: tuple[Range, ...]  # for each way to read it, where its source would lie
    digits: int  # how many are significant


@dataclass(frozen=True)
class CheckedFigure:
    """`source` is "other" for a file, a prompt or an output that is in no cell, and "none" for an unchecked figure."""

    text: str
    source: Literal["cell", "other", "none"]
    cell_id: str = field(default="", repr=False)
    low: float = 0.0  # The cell gives the figure for as long as it shows a number from `low` to `high`.
    high: float = 0.0


class Numbers:
    """The numbers that some outputs show."""

    def __init__(self, values: Iterable[float]) -> None:
        self._values = sorted(values)

    def has(self, low: float, high: float) -> bool:
        at = bisect.bisect_left(self._values, low)
        return at < len(self._values) and self._values[at] <= high

    def giving(self, figure: Figure) -> Range | None:
        """The first of the figure's ranges that holds one of the numbers."""
        return next((each for each in figure.ranges if self.has(*each)), None)

    def rules_out_chance(self, figure: Figure) -> bool:
        """Whether a guess would hardly hit one of them. A table of 600 numbers gives most figures of three digits."""
        return figure.digits > ROUND + math.log10(len(self._values) or 1)


def numbers_in(output: str, typed: Set[float] = frozenset()) -> set[float]:
    """Every way to read each number: "120,340" may be one number, two, or a decimal. `typed` ones are left out."""
    found, echoes = set[float](), Numbers([*typed, *(100 * value for value in typed)])
    for digits, power, scale in set(_IN_OUTPUT.findall(output)):
        readings = _readings(digits)
        values = [value for value, _ in readings]
        if typed and not power and any(value in typed or _is_echo(value, places, echoes) for value, places in readings):
            continue
        if "," in digits:
            values += [float(piece) for piece in digits.split(",") if _ENGLISH.fullmatch(piece)]
        if power:
            values = [float(Decimal(repr(value)).scaleb(int(power))) for value in values]
        found.update(values, (value * _SCALES[scale] for value in values if scale))
    return found - typed


def _is_echo(value: float, decimals: int, typed: Numbers) -> bool:
    """Whether it is a typed number in another format, as 0.457 is printed as 45.7%. A round one may be so by chance."""
    reach = 10.0**-decimals / 2
    return len(f"{value:.{decimals}f}".replace(".", "").strip("0")) > ROUND and typed.has(value - reach, value + reach)


def as_read(markdown: str) -> str:
    """Without the markup that may stand inside a figure, as in `**1.2** million`. `answers.js` does the same."""
    return re.sub(r"[*`]|</?span>|\\(?=[$%])|(?<!\w)_+|_+(?!\w)", "", markdown.replace("{,}", ","))


def figures_in(answer: str) -> list[Figure]:
    """The numbers that state a result, each once. Small counts, years, dates, versions and names are left out."""
    prose = as_read(_NO_FIGURES.sub(lambda found: found["number"] or "¤", answer.replace(r"\%", "%")))
    found: dict[str, Figure] = {}
    for match in _IN_ANSWER.finditer(prose):
        if len(found) == MAX_FIGURES:
            break
        if figure := _figure(match):
            found.setdefault(figure.text, figure)
    return list(found.values())


def _figure(match: re.Match[str]) -> Figure | None:
    """None for a number that is no result."""
    digits, prose = match["digits"], match.string
    before, after = prose[max(match.start() - 120, 0) : match.start()], prose[match.end() : match.end() + 120]
    sentence = f"{_SENTENCE_END.split(before)[-1]} {_SENTENCE_END.split(after)[0]}"
    readings, factors = _readings(digits), _factors(match)
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", digits):  # In German this is thousands.
        readings.append((float(digits.replace(".", "")), 0))
    if not readings or (match["percent"] and readings[0][0] in (0, 100)):
        return None
    value, decimals = readings[0]
    significant = re.sub(r"\D", "", digits).lstrip("0")
    precision = len(significant if decimals else significant.rstrip("0"))
    if factors == [1] and not re.search(r"[$€£¥]\s?\Z", before):
        hyphen = "-?" if digits.isdecimal() else ""
        is_a_name = re.match(rf"{hyphen}[^\W\dx{_UNSPACED}]", after)  # 95th, 3D, 30-day
        is_count_or_year = digits.isdecimal() and (value <= SMALL_COUNT or 1900 <= value <= 2100)
        if is_a_name or is_count_or_year or (precision <= ROUND and _SUGGESTION.search(sentence)):
            return None
        factors += [0.01] if _POINTS.search(sentence) else []
    if (dash := _TO.match(prose, match.end())) and (upper := _IN_ANSWER.match(prose, dash.end())):
        factors += _factors(upper)  # as in 148–170k
    is_hedged = bool(_HEDGE.search(before[-30:]))
    spans = [_rounds_from(*reading, is_hedged=is_hedged) for reading in readings]
    ranges = [(low * factor, high * factor) for low, high in spans for factor in dict.fromkeys(factors)]
    return Figure(match[0], tuple(each for each in ranges if math.isfinite(each[1])), precision)


def _factors(match: re.Match[str]) -> list[float]:
    """What the written number may have to be multiplied by, to give its source."""
    power = (match["power"] or match["power2"] or match["power3"] or "0").translate(_PLAIN_DIGITS)
    factor = float(f"1e{power}")
    if match["percent"]:
        return [factor, factor / 100]
    if scale := match["scale"] or match["myriad"]:  # The table may be in millions already.
        return [factor * _scale_of(scale.strip()), factor]
    after = match.string[match.end() : match.end() + 30]
    others = [each for unit in _UNITS if re.match(rf"\$?\s?(?:{unit})\b", after) for each in _UNITS[unit]]
    is_a_decade = re.match(r"\d{1,3}0s", match[0] + after[:1])
    return [factor * each for each in (1, *(() if is_a_decade else others))]


def _readings(digits: str) -> list[tuple[float, int]]:
    """Each value that the digits may stand for, with its number of decimals."""
    digits, plain = _GROUPING.sub("", digits), []
    if _ENGLISH.fullmatch(digits):
        plain.append(digits.replace(",", ""))
    if _CONTINENTAL.fullmatch(digits):
        plain.append(digits.replace(".", "").replace(",", "."))
    return [(float(text), len(text.partition(".")[2])) for text in plain]


def _scale_of(word: str) -> float:
    in_words = (scale for words, scale in _SCALES_IN_WORDS.items() if re.fullmatch(words, word, re.IGNORECASE))
    return (_SCALES | _MYRIADS).get(word) or next(in_words, 1e6)


def _rounds_from(value: float, decimals: int, *, is_hedged: bool) -> Range:
    """The numbers that would be written as `value`. After "over" or "nearly", they may also have been cut short."""
    step = 10.0**-decimals
    whole = f"{value:.0f}"
    coarse = step if decimals else 10.0 ** (len(whole) - len(whole.rstrip("0")))  # 5,100 may be rounded to hundreds.
    reach = max(step / 2, min(coarse / 2, value * _MAX_ROUNDING)) * (2 if is_hedged else 1)
    return (value - reach) * (1 - _SLACK), (value + reach) * (1 + _SLACK)


def marked_up(html: str, figures: Sequence[CheckedFigure], wrap: Callable[[CheckedFigure, str], str]) -> str:
    """Replace each figure in the text of rendered Markdown by `wrap(figure, its text as HTML)`."""
    by_text = {figure.text: figure for figure in figures}
    if not by_text:
        return html
    pattern = written_as(by_text)

    def pieces(text: str) -> Iterator[str]:
        for position, piece in enumerate(pattern.split(unescape(text))):
            yield wrap(by_text[piece], escape(piece)) if position % 2 else escape(piece)

    return _TAG_OR_TEXT.sub(lambda found: "".join(pieces(found[0])) if found["text"] else found[0], html)


def written_as(texts: Iterable[str]) -> re.Pattern[str]:
    """Finds any of these figures, but not as a part of a longer number."""
    choices = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(rf"(?<![\dA-Za-z])(?<!\d[.,])({choices})(?![.,]?\d)")
